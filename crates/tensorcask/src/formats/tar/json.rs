//! JSON as Python writes it, which may have `NaN` and `Infinity`.

use serde_json::Value as Json;

use crate::{
    error::{Result, err},
    formats::detect::without_byte_order_mark,
    limits::Limits,
    tree::{Value, from_json},
};

const SPECIAL: [(&str, f64); 3] = [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];
/// Starts the string that stands in for such a number: a noncharacter, which no text for interchange has.
const MARK: char = '\u{FDD0}';

pub(super) fn parse(text: &[u8], limits: &Limits) -> Result<Value> {
    limits.check_index(text.len() as u64)?;
    let text = without_byte_order_mark(text);
    let first_error = match serde_json::from_slice::<Json>(text) {
        Ok(json) => return Ok(from_json(json)),
        Err(error) => error,
    };
    let json = serde_json::from_slice(&with_specials_quoted(text));
    let mut value = from_json(json.map_err(|_| err!(Corrupt, "it is no JSON: {first_error}"))?);
    value.retain_leaves("", &mut |_, leaf| {
        let word = leaf.as_str().and_then(|text| text.strip_prefix(MARK));
        if let Some(&(_, number)) = SPECIAL.iter().find(|(special, _)| word == Some(special)) {
            *leaf = number.into();
        }
        Ok(true)
    })?;
    Ok(value)
}

fn with_specials_quoted(mut text: &[u8]) -> Vec<u8> {
    let (mut quoted, mut in_string) = (Vec::with_capacity(text.len()), false);
    while let Some(&byte) = text.first() {
        if !in_string && let Some((word, _)) = SPECIAL.iter().find(|(word, _)| text.starts_with(word.as_bytes())) {
            quoted.extend(format!("\"{MARK}{word}\"").bytes());
            text = &text[word.len()..];
            continue;
        }
        in_string ^= byte == b'"';
        let (step, rest) = text.split_at(if byte == b'\\' { text.len().min(2) } else { 1 });
        quoted.extend_from_slice(step);
        text = rest;
    }
    quoted
}
