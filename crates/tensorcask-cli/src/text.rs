//! Numbers and values as people write them.

use tensorcask::{DType, LazyTensor, Number, Value};

use crate::plain;

const PREFIXES: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];

/// A size in decimal units, to three digits: `154 MB`, `3.07 kB`.
pub(crate) fn size(bytes: u64) -> String {
    let (mut value, mut prefix) = (bytes as f64, 0);
    while value >= 999.5 {
        (value, prefix) = (value / 1000.0, prefix + 1);
    }
    let decimals = if prefix == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}B", PREFIXES[prefix])
}

/// A count with its thousands set apart: `124,439,808`.
pub(crate) fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// A float to four digits, or an integer in full.
pub(crate) fn figure(number: Number) -> String {
    format!("{number:.4}")
}

/// `1 tensor`, `1,000 tensors`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A value on one line, cut short after about `room` characters.
pub(crate) fn value(value: &Value, room: usize) -> String {
    let sequence = |items: &mut dyn Iterator<Item = String>, len: usize, brackets: [char; 2]| {
        let mut text = String::from(brackets[0]);
        for (number, item) in items.enumerate() {
            text += if number == 0 { "" } else { ", " };
            if number > 0 && text.len() + item.len() > room {
                return format!("{text}…{} ({})", brackets[1], counted(len as u64, "item"));
            }
            text += &item;
        }
        format!("{text}{}", brackets[1])
    };
    match value {
        Value::Null => "null".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => number.to_string(),
        Value::Str(text) => match text.char_indices().nth(room) {
            None => format!("{text:?}"),
            Some((end, _)) => format!("{:?}… ({})", &text[..end], size(text.len() as u64)),
        },
        Value::Bytes(bytes) => match bytes.get(..room / 4).filter(|head| head.len() < bytes.len()) {
            None => format!("b\"{}\"", bytes.escape_ascii()),
            Some(head) => format!("b\"{}\"… ({})", head.escape_ascii(), size(bytes.len() as u64)),
        },
        Value::List(items) => {
            sequence(&mut items.iter().map(|item| self::value(item, room / 2)), items.len(), ['[', ']'])
        }
        Value::Map(map) => {
            let mut entries = map.iter().map(|(key, item)| format!("{key}: {}", self::value(item, room / 2)));
            sequence(&mut entries, map.len(), ['{', '}'])
        }
        Value::Tensor(tensor) if let Some(values) = elements(tensor, room) => {
            format!("{} ({})", self::value(&values, room), tensor.dtype())
        }
        Value::Tensor(tensor) => format!("<{} {}>", tensor.dtype(), tensor.shape_text()),
        Value::Unreadable(error) => format!("<{}>", error.reason()),
        other => format!("{other:?}"),
    }
}

/// The elements of a tensor, unless there are more than there is room for. Floats have no more digits than they need.
fn elements(tensor: &LazyTensor, room: usize) -> Option<Value> {
    fn shortened(value: &Value) -> Value {
        match value {
            Value::Number(number) => (number.as_f64() as f32).to_string().parse().map_or(value.clone(), f64::into),
            Value::List(items) => Value::List(items.iter().map(shortened).collect()),
            other => other.clone(),
        }
    }
    let values = plain::values_of(Some(tensor).filter(|tensor| tensor.len() <= room)?)?;
    Some(if matches!(tensor.dtype(), DType::Float32 | DType::Complex64) { shortened(&values) } else { values })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_print_with_three_digits() {
        let sizes = [0, 999, 1000, 9_996, 999_499, 999_500, u64::MAX].map(size);
        assert_eq!(sizes, ["0 B", "999 B", "1.00 kB", "10.0 kB", "999 kB", "1.00 MB", "18.4 EB"]);
    }
}
