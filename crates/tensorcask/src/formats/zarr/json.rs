//! JSON as Python writes it, with `NaN`, the infinities and integers of any size.
//!
//! While it is in memory, such a *token* is a string with a mark in front.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::de::DeserializeOwned;
pub(super) use serde_json::{Value as Json, json};

use crate::{
    error::{Result, err},
    formats::detect::without_byte_order_mark,
    tree::{Map, Value, from_json},
};

pub(super) type Object = serde_json::Map<String, Json>;

/// A noncharacter, which Unicode sets aside for such use.
const MARK: char = '\u{FDD0}';

fn is_token(word: &str) -> bool {
    let digits = word.strip_prefix('-').unwrap_or(word);
    let is_integer = !digits.is_empty() && !digits.starts_with('0') && digits.bytes().all(|it| it.is_ascii_digit());
    let is_wide = is_integer && word.parse::<i64>().is_err() && word.parse::<u64>().is_err();
    is_wide || matches!(word, "NaN" | "Infinity" | "-Infinity")
}

pub(super) fn token(word: &str) -> Json {
    format!("{MARK}{word}").into()
}

/// The word, if `json` is a token.
pub(super) fn as_token(json: &Json) -> Option<&str> {
    json.as_str()?.strip_prefix(MARK).filter(|word| is_token(word))
}

/// Hands each string, with its quotes, and each bare word to `replace`.
fn rewrite(text: &[u8], replace: impl Fn(&str) -> Option<String>) -> Vec<u8> {
    let (mut out, mut at) = (Vec::with_capacity(text.len()), 0);
    let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    while at < text.len() {
        let mut end = at + text[at..].iter().take_while(is_in_word).count().max(1);
        if text[at] == b'"' {
            while end < text.len() && text[end] != b'"' {
                end += if text[end] == b'\\' { 2 } else { 1 };
            }
            end = text.len().min(end + 1);
        }
        let part = &text[at..end];
        match (part.len() >= 3).then(|| replace(str::from_utf8(part).ok()?)).flatten() {
            Some(new) => out.extend_from_slice(new.as_bytes()),
            None => out.extend_from_slice(part),
        }
        at = end;
    }
    out
}

pub(super) fn parse(text: &[u8]) -> Result<Object> {
    let strict = rewrite(without_byte_order_mark(text), |word| is_token(word).then(|| token(word).to_string()));
    serde_json::from_slice(&strict).map_err(|error| match error.is_eof() {
        true => err!(Truncated, "truncated: the JSON ends early"),
        false => err!(Corrupt, "it is no JSON object: {error}"),
    })
}

pub(super) fn print(object: &Object) -> Vec<u8> {
    let unmark = |text: &str| {
        let word = text.strip_prefix('"')?.strip_prefix(MARK)?.strip_suffix('"')?;
        is_token(word).then(|| word.to_owned())
    };
    rewrite(&serde_json::to_vec_pretty(object).expect("JSON can be printed"), unmark)
}

pub(super) fn to_value(json: &Json) -> Value {
    match (json, as_token(json)) {
        (_, Some(word)) => {
            let integer = word.parse::<i128>().map(Value::from).or_else(|_| word.parse::<u128>().map(Value::from));
            integer.unwrap_or_else(|_| word.parse::<f64>().unwrap_or(f64::NAN).into())
        }
        (Json::Array(items), _) => Value::List(items.iter().map(to_value).collect()),
        (Json::Object(entries), _) => entries.iter().map(|(key, it)| (&**key, to_value(it))).collect::<Map>().into(),
        (scalar, _) => from_json(scalar.clone()),
    }
}

/// What Zarr calls a float that JSON has no number for.
pub(super) fn float_name(number: f64) -> Option<&'static str> {
    match number {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => number.is_nan().then_some("NaN"),
    }
}

/// The entry `key`, where a missing one counts as null.
pub(super) fn field<T: DeserializeOwned>(object: &Object, key: &str) -> Result<T> {
    let json = object.get(key).unwrap_or(&Json::Null);
    T::deserialize(json).map_err(|error| match json {
        Json::Null => err!(Corrupt, "its metadata lacks {key:?}"),
        _ => err!(Corrupt, "its metadata has a bad {key:?}: {error}"),
    })
}

/// The name and the configuration of a codec, a data type or another extension of version 3.
pub(super) fn named(json: &Json) -> Result<(String, Object)> {
    match json {
        Json::String(name) => Ok((name.clone(), Object::new())),
        Json::Object(object) => {
            Ok((field(object, "name")?, field::<Option<_>>(object, "configuration")?.unwrap_or_default()))
        }
        other => Err(err!(Corrupt, "its metadata has {} where a name belongs", excerpt(other))),
    }
}

/// For messages.
pub(super) fn excerpt(json: &Json) -> String {
    json.to_string().chars().filter(|&letter| letter != MARK).take(60).collect()
}

pub(super) fn into_object(json: Json) -> Object {
    if let Json::Object(object) = json { object } else { Object::new() }
}

pub(super) fn to_base64(bytes: &[u8]) -> Json {
    STANDARD.encode(bytes).into()
}

pub(super) fn from_base64(json: &Json) -> Option<Vec<u8>> {
    STANDARD.decode(json.as_str()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_come_back_as_they_were() {
        let text = r#"{"a":[NaN,-Infinity,18446744073709551615,18446744073709551616,-1e-7],"NaN":"\" NaN \\"}"#;
        let object = parse(text.as_bytes()).unwrap();
        assert_eq!(to_value(&object["a"][3]), Value::from(1u128 << 64));
        assert_eq!(object["NaN"], "\" NaN \\");
        let printed = String::from_utf8(print(&object)).unwrap();
        assert_eq!(printed.split_whitespace().collect::<String>(), text.replace(' ', ""));
    }
}
