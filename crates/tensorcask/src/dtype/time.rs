//! The units of dates and durations.

use std::fmt;

const BASES: [&str; 13] = ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"];

/// The step of a date or a duration, as NumPy has it. Get one by parsing a dtype.
///
/// ```
/// let tensorcask::DType::TimeDelta(unit) = "<m8[15m]".parse()? else { unreachable!() };
/// assert_eq!((unit.multiple(), unit.base()), (15, "m"));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimeUnit {
    multiple: u32,
    /// 0 for no unit, else one more than the position in `BASES`.
    base: u8,
}

impl TimeUnit {
    /// How many of the base make one step.
    pub fn multiple(&self) -> u32 {
        self.multiple
    }

    /// NumPy's name of the base, from `Y` to `as`; empty for a type without a unit.
    pub fn base(&self) -> &'static str {
        self.base.checked_sub(1).map_or("", |at| BASES[at as usize])
    }

    /// Parses what follows `M8`: nothing, or such as `[15m]`.
    pub(super) fn from_suffix(suffix: &str) -> Option<Self> {
        if suffix.is_empty() {
            return Some(Self { multiple: 1, base: 0 });
        }
        let unit = suffix.strip_prefix('[')?.strip_suffix(']')?;
        let (digits, base) = unit.split_at(unit.find(|c: char| !c.is_ascii_digit())?);
        let multiple = if digits.is_empty() { 1 } else { digits.parse().ok().filter(|&n| n > 0)? };
        Some(Self { multiple, base: BASES.iter().position(|&known| known == base)? as u8 + 1 })
    }

    pub(super) fn suffix(&self) -> String {
        if self.base == 0 { String::new() } else { format!("[{self}]") }
    }
}

impl fmt::Display for TimeUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.multiple != 1 {
            write!(f, "{}", self.multiple)?;
        }
        f.write_str(self.base())
    }
}
