//! Single elements as text.

use super::{Element, element};
use crate::{
    dtype::{DType, DTypeKind, Record, TimeUnit},
    kernels::Cast,
};

const MAX_DIGITS: usize = 8;
/// Longer strings, raw bytes and fields are cut.
const MAX_ITEMS: usize = 200;
const MAX_RECORD_LEN: usize = 5000;

fn widened<T: Element>(dtype: &DType, bytes: &[u8]) -> Option<T> {
    let mut wide = [0; 8];
    Cast::between(dtype, &T::DTYPE)?.run(bytes, &mut wide[..size_of::<T>()]);
    Some(element::read(&wide[..size_of::<T>()]))
}

/// A real float, as the `f64` with the fewest digits that stands for it.
pub(super) fn float_of(dtype: &DType, bytes: &[u8]) -> Option<f64> {
    match dtype {
        DType::Float64 => Some(element::read(bytes)),
        DType::LongDouble => Some(long_double(bytes)),
        _ if dtype.kind() == DTypeKind::Float => {
            let value: f32 = widened(dtype, bytes)?;
            let back = Cast::between(&DType::Float32, dtype)?;
            let stands_for_it = |short: &f64| {
                let mut narrow = [0; 4];
                back.run(&(*short as f32).to_ne_bytes(), &mut narrow[..bytes.len()]);
                // Whole numbers keep all their digits: 65504, not 65500.
                narrow[..bytes.len()] == *bytes && (value.abs() >= 1e8 || (short - f64::from(value)).abs() < 0.5)
            };
            let min_digits = if bytes.len() == 1 { 5 } else { 0 };
            let mut shortened = (min_digits..9).filter_map(|digits| format!("{value:.digits$e}").parse().ok());
            Some(shortened.find(stands_for_it).unwrap_or(value.into()))
        }
        _ => None,
    }
}

/// The nearest `f64` to an x86 80-bit float, good for showing only.
fn long_double(bytes: &[u8]) -> f64 {
    let (mantissa, head): (u64, u16) = (element::read(&bytes[..8]), element::read(&bytes[8..10]));
    let size = match head & 0x7fff {
        0x7fff if mantissa << 1 == 0 => f64::INFINITY,
        0x7fff => f64::NAN,
        exponent => mantissa as f64 / 2f64.powi(63) * 2f64.powi(i32::from(exponent) - 16383),
    };
    if head >> 15 == 1 { -size } else { size }
}

/// One notation and number of digits for all the floats of a tensor.
pub(super) struct FloatStyle {
    scientific: bool,
    digits: usize,
}

impl FloatStyle {
    pub(super) fn fitting(values: &[f64]) -> Self {
        let sizes = values.iter().map(|value| value.abs()).filter(|size| size.is_finite() && *size > 0.0);
        let (min, max) = sizes.clone().fold((f64::MAX, 0f64), |(min, max), size| (min.min(size), max.max(size)));
        let scientific = max >= 1e8 || min < 1e-4 || max / min > 1e3;
        let digits = |size| Self::split(scientific, size).0.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        Self { scientific, digits: sizes.map(digits).max().unwrap_or(0) }
    }

    /// The digits, with a point and no zeros at the end, and the exponent.
    fn split(scientific: bool, value: f64) -> (String, i32) {
        let text = if scientific { format!("{value:.MAX_DIGITS$e}") } else { format!("{value:.MAX_DIGITS$}") };
        let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        (digits.trim_end_matches('0').into(), exponent.parse().unwrap_or(0))
    }

    pub(super) fn text(&self, value: f64) -> String {
        if !value.is_finite() {
            return value.to_string().to_lowercase();
        }
        let (digits, exponent) = Self::split(self.scientific, value);
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        let width = self.digits;
        if self.scientific {
            format!("{whole}.{fraction:0<width$}e{exponent:+03}")
        } else {
            format!("{whole}.{fraction:<width$}")
        }
    }
}

fn float_text(value: f64) -> String {
    format!("{value:?}").to_lowercase()
}

fn cut(items: usize) -> &'static str {
    if items > MAX_ITEMS { "..." } else { "" }
}

pub(super) fn scalar_text(dtype: &DType, bytes: &[u8]) -> String {
    let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let known = match dtype {
        DType::Bool => Some(if used > 0 { "True" } else { "False" }.into()),
        DType::Complex64 => complex_text(&DType::Float32, bytes),
        DType::Complex128 => complex_text(&DType::Float64, bytes),
        DType::ComplexLongDouble => complex_text(&DType::LongDouble, bytes),
        DType::Str(_) => {
            let len = used.div_ceil(4);
            let chars = bytes.chunks_exact(4).take(len.min(MAX_ITEMS));
            let text: String = chars.map(|unit| char::from_u32(element::read(unit)).unwrap_or('\u{fffd}')).collect();
            Some(format!("'{}{}'", text.escape_debug(), cut(len)))
        }
        DType::Bytes(_) => Some(format!("b'{}{}'", bytes[..used.min(MAX_ITEMS)].escape_ascii(), cut(used))),
        DType::DateTime(_) | DType::TimeDelta(_) if element::read::<i64>(bytes) == i64::MIN => Some("'NaT'".into()),
        DType::DateTime(unit) => Some(format!("'{}'", date_text(element::read(bytes), unit))),
        DType::TimeDelta(_) => Some(element::read::<i64>(bytes).to_string()),
        DType::Record(record) => Some(record_text(record, bytes)),
        _ => match dtype.kind() {
            DTypeKind::Int => widened::<i64>(dtype, bytes).map(|value| value.to_string()),
            DTypeKind::UInt => widened::<u64>(dtype, bytes).map(|value| value.to_string()),
            _ => float_of(dtype, bytes).map(float_text),
        },
    };
    known.unwrap_or_else(|| {
        let hex: String = bytes.iter().take(MAX_ITEMS).map(|byte| format!("\\x{byte:02X}")).collect();
        format!("b'{hex}{}'", cut(bytes.len()))
    })
}

fn complex_text(part: &DType, bytes: &[u8]) -> Option<String> {
    let (real, imaginary) = bytes.split_at(bytes.len() / 2);
    let (real, imaginary) = (float_of(part, real)?, float_of(part, imaginary)?);
    let sign = if imaginary.is_sign_negative() { '-' } else { '+' };
    Some(format!("{}{sign}{}j", float_text(real), float_text(imaginary.abs())))
}

fn record_text(record: &Record, bytes: &[u8]) -> String {
    let fields = record.fields().iter().map(|field| {
        let (item, count) = (field.dtype().block().1, field.shape().iter().product::<usize>());
        // Elements of no size could otherwise multiply without bound.
        let shown = count.min(if item == 0 { 1 } else { MAX_ITEMS });
        let element = |at: usize| scalar_text(field.dtype(), &bytes[field.offset() + at * item..][..item]);
        let text = listed((0..shown).map(element));
        if field.shape().is_empty() { text } else { format!("[{text}{}]", cut(count)) }
    });
    format!("({})", listed(fields))
}

/// Records within records multiply their fields, so the text ends when it is long.
fn listed(items: impl Iterator<Item = String>) -> String {
    let mut text = String::new();
    for (number, item) in items.enumerate() {
        text += if number == 0 { "" } else { ", " };
        if text.len() > MAX_RECORD_LEN {
            return text + "...";
        }
        text += &item;
    }
    text
}

fn date_text(count: i64, unit: &TimeUnit) -> String {
    let count = i128::from(count) * i128::from(unit.multiple());
    let (per_day, digits): (i128, usize) = match unit.base() {
        "Y" => return format!("{:04}", 1970 + count),
        "M" => return format!("{:04}-{:02}", 1970 + count.div_euclid(12), count.rem_euclid(12) + 1),
        "W" => return day_text(count * 7),
        "D" => return day_text(count),
        "h" => return format!("{}T{:02}", day_text(count.div_euclid(24)), count.rem_euclid(24)),
        "m" => (24 * 60, 0),
        base => match ["s", "ms", "us", "ns", "ps", "fs", "as"].iter().position(|&known| known == base) {
            Some(step) => (86_400 * 1000i128.pow(step as u32), 3 * step),
            None => return count.to_string(),
        },
    };
    let (day, time) = (day_text(count.div_euclid(per_day)), count.rem_euclid(per_day));
    let per_minute = per_day / (24 * 60);
    let mut text = format!("{day}T{:02}:{:02}", time / per_minute / 60, time / per_minute % 60);
    if per_minute > 1 {
        text += &format!(":{:02}", time % per_minute / (per_minute / 60));
    }
    if digits > 0 {
        text += &format!(".{:0digits$}", time % (per_minute / 60));
    }
    text
}

/// The Gregorian date that lies `days` after 1970-01-01.
fn day_text(days: i128) -> String {
    // The calendar repeats every 400 years, and one such cycle began in 2000.
    const CYCLE: i128 = 146_097;
    const DAYS_TO_2000: i128 = 10_957;
    let mut year = 2000 + (days - DAYS_TO_2000).div_euclid(CYCLE) * 400;
    let mut day = (days - DAYS_TO_2000).rem_euclid(CYCLE);
    let leap = |year: i128| i128::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
    while day >= 365 + leap(year) {
        day -= 365 + leap(year);
        year += 1;
    }
    let lengths = [31, 28 + leap(year), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let mut month = 0;
    while day >= lengths[month] {
        day -= lengths[month];
        month += 1;
    }
    format!("{year:04}-{:02}-{:02}", month + 1, day + 1)
}
