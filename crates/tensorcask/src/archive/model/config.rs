//! A model's config.json. It is edited as text, so that all else in it stays byte for byte.

use std::{collections::BTreeMap, ops::Range};

use serde_json::value::RawValue;

use crate::{
    dtype::DType,
    error::{Result, err},
};

pub(super) const CONFIG: &str = "config.json";
/// transformers has had both names.
const DTYPE_KEYS: [&str; 2] = ["dtype", "torch_dtype"];
const QUANTIZATION_KEYS: [&str; 2] = ["quantization_config", "compression_config"];
/// Names the file of the weights, where that is not the usual one.
const WEIGHTS_KEY: &str = "transformers_weights";
/// How deep the configs of a model's parts may lie.
const MAX_DEPTH: usize = 4;

/// Returns `true` if a model can be made in `dtype`.
pub(super) fn is_model_dtype(dtype: &DType) -> bool {
    matches!(dtype, DType::Float16 | DType::BFloat16 | DType::Float32 | DType::Float64)
}

/// Returns `true` if two configs describe the same model, whose weights either would load.
pub(super) fn differ_only_in_dtype(first: &[u8], second: &[u8]) -> bool {
    let [first, second] = [first, second].map(|bytes| {
        let mut config = Config::parse(bytes.into()).ok()?;
        config.set_dtype(&DType::Float32);
        Some(config.text)
    });
    first.is_some() && first == second
}

#[derive(Clone)]
pub(super) struct Config {
    text: String,
}

/// A JSON object: where it starts, and where the value of each key lies.
struct Object {
    start: usize,
    values: BTreeMap<String, Range<usize>>,
}

impl Config {
    pub(super) fn parse(bytes: Vec<u8>) -> Result<Self> {
        let text = String::from_utf8(bytes).map_err(|_| err!(Corrupt, "it is not UTF-8"))?;
        // transformers refuses a byte order mark.
        let config = Self { text: text.trim_start_matches('\u{feff}').into() };
        config.object(0..config.text.len()).map_err(|error| err!(Corrupt, "it is no JSON object: {error}"))?;
        Ok(config)
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    fn object(&self, range: Range<usize>) -> serde_json::Result<Object> {
        // Python writes these two, which JSON lacks. Numbers of the same length take their place.
        let masked = self.text[range.clone()].replace("Infinity", "11111111").replace("NaN", "111");
        let values: BTreeMap<String, &RawValue> = serde_json::from_str(&masked)?;
        let place = |value: &RawValue| {
            let start = range.start + (value.get().as_ptr().addr() - masked.as_ptr().addr());
            start..start + value.get().len()
        };
        let start = range.start + masked.find('{').unwrap_or(0);
        Ok(Object { start, values: values.into_iter().map(|(key, value)| (key, place(value))).collect() })
    }

    /// The config itself, and then those of the model's parts, such as `text_config`.
    fn objects(&self) -> Vec<Object> {
        let mut found: Vec<Object> = self.object(0..self.text.len()).into_iter().collect();
        let mut level = 0..found.len();
        for _ in 0..MAX_DEPTH {
            let children = found[level.clone()].iter().flat_map(|object| &object.values);
            let parts =
                children.filter(|(key, _)| !QUANTIZATION_KEYS.contains(&key.as_str())).filter_map(|(key, at)| {
                    let part = self.object(at.clone()).ok()?;
                    (key.ends_with("_config") || part.values.contains_key("model_type")).then_some(part)
                });
            let parts: Vec<_> = parts.collect();
            level = found.len()..found.len() + parts.len();
            found.extend(parts);
        }
        found
    }

    fn get(&self, key: &str) -> Option<&str> {
        Some(&self.text[self.object(0..self.text.len()).ok()?.values.remove(key)?])
    }

    pub(super) fn is_of_transformers(&self) -> bool {
        self.get("model_type").is_some()
    }

    pub(super) fn is_of_diffusers(&self) -> bool {
        self.get("_class_name").is_some()
    }

    /// The file that transformers takes the weights from in place of the usual ones.
    pub(super) fn weights_file(&self) -> Option<String> {
        serde_json::from_str(self.get(WEIGHTS_KEY)?).ok()
    }

    pub(super) fn forget_weights_file(&mut self) {
        self.remove(WEIGHTS_KEY);
    }

    pub(super) fn forget_quantization(&mut self) {
        QUANTIZATION_KEYS.iter().for_each(|key| self.remove(key));
    }

    /// Applies changes that do not overlap.
    fn replace(&mut self, mut changes: Vec<(Range<usize>, String)>) {
        changes.sort_by_key(|(range, _)| range.start);
        let (mut text, mut done) = (String::new(), 0);
        for (range, new) in changes {
            text.extend([&self.text[done..range.start], &new]);
            done = range.end;
        }
        self.text = text + &self.text[done..];
    }

    fn remove(&mut self, key: &str) {
        let entry_in = |object: &Object| {
            let end = object.values.get(key)?.end;
            let previous_end = object.values.values().map(|value| value.end).filter(|&other| other < end).max();
            // The first entry goes with the comma after it, and any other with the one before.
            let comma = self.text[end..].find([',', '}']).filter(|&at| self.text[end + at..].starts_with(','));
            Some(previous_end.map_or(object.start + 1..comma.map_or(end, |at| end + at + 1), |start| start..end))
        };
        let changes = self.objects().iter().filter_map(entry_in).map(|range| (range, String::new())).collect();
        self.replace(changes);
    }

    /// Sets the dtype wherever one is named. A config of transformers that names none gets one.
    pub(super) fn set_dtype(&mut self, dtype: &DType) {
        let (objects, new) = (self.objects(), format!("\"{dtype}\""));
        let values = objects.iter().flat_map(|object| DTYPE_KEYS.iter().filter_map(|key| object.values.get(*key)));
        let is_float =
            |at: &&Range<usize>| self.text[(*at).clone()].contains("float") || &self.text[(*at).clone()] == "null";
        let mut changes: Vec<_> = values.filter(is_float).map(|at| (at.clone(), new.clone())).collect();
        if self.is_of_transformers() && DTYPE_KEYS.iter().all(|key| self.get(key).is_none()) {
            let first = objects[0].start + 1;
            let rest = &self.text[first..];
            let indent = &rest[..rest.len() - rest.trim_start().len()];
            changes.push((first..first, format!("{indent}\"dtype\": {new},")));
        }
        self.replace(changes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str) -> String {
        let mut config = Config::parse(text.into()).unwrap();
        config.forget_quantization();
        config.set_dtype(&DType::BFloat16);
        config.text
    }

    #[test]
    fn only_the_dtypes_and_the_quantization_change() {
        let cases = [
            (
                r#"{"a": [1e-05, -Infinity, NaN], "dtype": "float32"}"#,
                r#"{"a": [1e-05, -Infinity, NaN], "dtype": "bfloat16"}"#,
            ),
            (
                "\u{feff}{\r\n \"model_type\": \"é\"\r\n}",
                "{\r\n \"dtype\": \"bfloat16\",\r\n \"model_type\": \"é\"\r\n}",
            ),
            (r#"{"quantization_config": {"dtype": "float16"} , "b": 1}"#, r#"{ "b": 1}"#),
            (r#"{"b": "}", "quantization_config": {}, "a": 2}"#, r#"{"b": "}", "a": 2}"#),
            (
                r#"{"text_config": {"torch_dtype": null, "quantization_config": 1}, "labels": {"dtype": "float"}}"#,
                r#"{"text_config": {"torch_dtype": "bfloat16"}, "labels": {"dtype": "float"}}"#,
            ),
            (r#"{"vision_config": {"quantization_config": 1}, "b": 1}"#, r#"{"vision_config": {}, "b": 1}"#),
        ];
        for (before, after) in cases {
            assert_eq!(edited(before), after);
        }
        assert!(Config::parse("[]".into()).is_err() && Config::parse("{\"a\": ".into()).is_err());
    }
}
