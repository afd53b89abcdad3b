//! Python's keys can be anything; ours are text or integers.

use super::{Unfolder, holds_tensor};
use crate::{
    error::Result,
    formats::torch::pickle::Id,
    tree::{Key, Map, Value},
};

/// Adds an entry without replacing one: a key that is taken, as `"1"` is by `1`, gets a suffix.
pub(in crate::formats::torch) fn insert_anew(map: &mut Map, key: Key, value: Value) {
    let text = key.to_string();
    if map.get(&text).is_none() {
        map.insert(key, value);
        return;
    }
    // Counting on from the number would let one run of taken keys slow down every later entry.
    let mut free = format!("{text}#{}", map.len());
    while map.get(&free).is_some() {
        free.push('#');
    }
    map.insert(free, value);
}

/// A value much as Python prints it.
fn spelling(value: &Value) -> String {
    let joined = |parts: Vec<String>| format!("({})", parts.join(", "));
    match value {
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(number) => number.to_string(),
        Value::Str(text) => text.clone(),
        Value::Bytes(bytes) => format!("b'{}'", bytes.escape_ascii()),
        Value::List(items) => joined(items.iter().map(spelling).collect()),
        Value::Map(map) => joined(map.iter().map(|(_, value)| spelling(value)).collect()),
        _ => "None".into(),
    }
}

impl Unfolder<'_> {
    /// The key that a node gives, or else its value, if that holds a tensor and so must be kept as it is.
    pub(super) fn key(&mut self, id: Id) -> Result<Result<Key, Value>> {
        Ok(match self.value(id)? {
            Value::Str(text) => Ok(text.into()),
            value if holds_tensor(&value) => Err(value),
            value => Ok(value.as_number().and_then(|it| it.as_int()).map_or_else(|| spelling(&value).into(), Key::Int)),
        })
    }

    pub(super) fn entry(&mut self, [key, value]: [Id; 2], position: usize) -> Result<(Key, Value)> {
        match self.key(key)? {
            Ok(key) => self.child(&key, '/', value).map(|value| (key, value)),
            // As in the state of an optimizer that was pickled whole.
            Err(key) => {
                let value = self.child(&format!("{position}/value").into(), '/', value)?;
                Ok((Key::Int(position as i64), Map::from_iter([("key", key), ("value", value)]).into()))
            }
        }
    }

    pub(super) fn add_entries(&mut self, entries: &[[Id; 2]], map: &mut Map) -> Result<()> {
        entries
            .iter()
            .try_for_each(|&entry| self.entry(entry, map.len()).map(|(key, value)| insert_anew(map, key, value)))
    }
}
