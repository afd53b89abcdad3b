//! Python's keys can be anything; ours are text or integers.

use super::{Unfolder, holds_tensor, types::of_object};
use crate::{
    error::Result,
    formats::torch::pickle::Id,
    tree::{Key, Map, PythonTypes, Value, python_types::attach},
};

/// `key`, or if that is taken, as `"1"` is by `1`, `key` with a suffix.
fn free_key(map: &Map, key: Key) -> Key {
    let text = key.to_string();
    if map.get(&text).is_none() {
        return key;
    }
    // Counting on from the number would let one run of taken keys slow down every later entry.
    let mut free = format!("{text}#{}", map.len());
    while map.get(&free).is_some() {
        free.push('#');
    }
    free.into()
}

/// Adds an entry without replacing one.
pub(in crate::formats::torch) fn insert_anew(map: &mut Map, key: Key, value: Value) {
    map.insert(free_key(map, key), value);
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

/// The key that stands for `original` in the tree. One that holds a tensor has none.
pub(super) fn key_for(original: &Value) -> Option<Key> {
    match original.as_number().and_then(|number| number.as_int()) {
        Some(number) => Some(Key::Int(number)),
        None => (!holds_tensor(original)).then(|| spelling(original).into()),
    }
}

fn is_same(key: &Key, original: &Value) -> bool {
    match key {
        Key::Str(text) => original.as_str() == Some(text),
        Key::Int(_) => original.as_number().is_some(),
    }
}

impl Unfolder<'_> {
    /// The key as Python has it, and its types.
    pub(super) fn original_key(&mut self, id: Id) -> Result<(Value, PythonTypes)> {
        self.apart(|this| this.value(id))
    }

    pub(super) fn add_entries(&mut self, entries: &[[Id; 2]], map: &mut Map) -> Result<()> {
        let (mut originals, mut original_types) = (Map::new(), PythonTypes::new());
        let mut has_tensor_keys = false;
        for &[key, value] in entries {
            let (original, types) = self.original_key(key)?;
            let Some(key) = key_for(&original) else {
                // As in the state of an optimizer that was pickled whole.
                let position = map.len() as i64;
                let value = self.child(&format!("{position}/value").into(), '/', value)?;
                insert_anew(map, Key::Int(position), Map::from_iter([("key", original), ("value", value)]).into());
                has_tensor_keys = true;
                continue;
            };
            let key = free_key(map, key);
            if !(is_same(&key, &original) && types.is_empty()) {
                original_types.extend_below(&format!("/{key}"), &types);
                originals.insert(key.clone(), original);
            }
            let value = self.child(&key, '/', value)?;
            map.insert(key, value);
        }
        let mut description = if has_tensor_keys { of_object("dict with tensors as keys") } else { Map::new() };
        attach(&mut description, "keys", originals, &original_types);
        if description.is_empty() { Ok(()) } else { self.describe(description) }
    }
}
