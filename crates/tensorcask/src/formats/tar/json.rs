//! JSON as Python writes it, which may have `NaN`, `Infinity` and integers over 64 bits.

use serde_json::Value as Json;

use crate::{
    error::{Result, err},
    formats::detect::without_byte_order_mark,
    limits::Limits,
    tree::{Number, Value, from_json},
};

const SPECIAL: [(&str, f64); 3] = [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];
/// Starts the string that stands in for such a number: a noncharacter, which no text for interchange has.
const MARK: char = '\u{FDD0}';

pub(super) fn parse(text: &[u8], limits: &Limits) -> Result<Value> {
    limits.check_index(text.len() as u64)?;
    limits.check_json(text)?;
    let text = without_byte_order_mark(text);
    let first_error = match serde_json::from_slice::<Json>(text) {
        Ok(json) if !may_be_rounded(&json) => return Ok(from_json(json)),
        other => other.err(),
    };
    let json = serde_json::from_slice(&with_specials_quoted(text));
    let mut value = from_json(json.map_err(|error| err!(Corrupt, "it is no JSON: {}", first_error.unwrap_or(error)))?);
    value.retain_leaves("", &mut |_, leaf| {
        if let Some(word) = leaf.as_str().and_then(|text| text.strip_prefix(MARK)) {
            *leaf = special(word)?.into();
        }
        Ok(true)
    })?;
    Ok(value)
}

/// serde_json reads an integer over 64 bits as a float.
fn may_be_rounded(json: &Json) -> bool {
    match json {
        Json::Number(number) => number.is_f64() && number.as_f64().is_some_and(|it| it.abs() >= i64::MAX as f64),
        Json::Array(items) => items.iter().any(may_be_rounded),
        Json::Object(entries) => entries.values().any(may_be_rounded),
        _ => false,
    }
}

fn special(word: &str) -> Result<Number> {
    let named = SPECIAL.iter().find(|(name, _)| word == *name).map(|&(_, number)| number.into());
    let integer = || word.parse::<i128>().map(Number::from).or_else(|_| word.parse::<u128>().map(Number::from)).ok();
    named.or_else(integer).ok_or_else(|| err!(Unsupported, "an integer has over 128 bits; decode the field yourself"))
}

/// The length of the word or the number that `text` starts with, and whether it needs a stand-in.
fn token(text: &[u8]) -> (usize, bool) {
    let len = text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
    let digits = text[..len].strip_prefix(b"-").unwrap_or(&text[..len]);
    let is_long = digits.len() > 18 && digits.iter().all(u8::is_ascii_digit);
    (len, is_long || SPECIAL.iter().any(|(name, _)| name.as_bytes() == &text[..len]))
}

fn with_specials_quoted(mut text: &[u8]) -> Vec<u8> {
    let (mut quoted, mut in_string) = (Vec::with_capacity(text.len()), false);
    while let Some(&byte) = text.first() {
        if !in_string && let (len @ 1.., is_special) = token(text) {
            let (word, rest) = text.split_at(len);
            match is_special {
                true => quoted.extend(format!("\"{MARK}{}\"", word.escape_ascii()).bytes()),
                false => quoted.extend_from_slice(word),
            }
            text = rest;
            continue;
        }
        in_string ^= byte == b'"';
        let (step, rest) = text.split_at(if byte == b'\\' { text.len().min(2) } else { 1 });
        quoted.extend_from_slice(step);
        text = rest;
    }
    quoted
}
