//! The tree that the flat keys of a checkpoint stand for.
//!
//! torch records only paths, in which integer keys have become text and empty dicts have vanished. So a checkpoint of
//! ours also has a *skeleton*: a .cask file of the whole document, with each item's key in the place of the item.

use indexmap::IndexMap;

use crate::{
    buffer::Buffer,
    error::{Result, bail},
    formats::{Document, Format, Input},
    parallel::Job,
    storage::{Output, Region},
    tree::{Key, Map, PythonTypes, Value},
};

/// A list may lack so many items, as it does where they were empty dicts. With more, it becomes a map.
const MAX_HOLES: usize = 16;

/// What was read for a key.
pub(super) struct Leaf {
    pub(super) path: Vec<Key>,
    pub(super) value: Value,
    pub(super) types: PythonTypes,
}

/// The name of the value at `path`.
pub(super) fn name_of(path: &[Key]) -> String {
    path.iter().map(Key::to_string).collect::<Vec<_>>().join("/")
}

enum Node {
    Leaf(Value),
    Branch(IndexMap<Key, Node>),
}

impl Node {
    /// Returns `false` if another value is in the way.
    fn insert(&mut self, path: &[Key], value: Value) -> bool {
        match (self, path) {
            (Self::Branch(children), [last]) => children.insert(last.clone(), Self::Leaf(value)).is_none(),
            (Self::Branch(children), [first, rest @ ..]) => {
                children.entry(first.clone()).or_insert_with(|| Self::Branch(IndexMap::new())).insert(rest, value)
            }
            _ => false,
        }
    }

    fn into_value(self) -> Value {
        let children = match self {
            Self::Leaf(value) => return value,
            Self::Branch(children) => children,
        };
        let position = |key: &Key| match key {
            Key::Int(at) => usize::try_from(*at).ok().filter(|&at| at < children.len() + MAX_HOLES),
            Key::Str(_) => None,
        };
        let positions: Vec<usize> = children.keys().map(position).collect::<Option<_>>().unwrap_or_default();
        let Some(&last) = positions.iter().max() else {
            let mut map: Map = children.into_iter().map(|(key, child)| (key, child.into_value())).collect();
            restore_integer_keys(&mut map);
            return map.into();
        };
        let mut items = vec![Value::Null; last + 1];
        for (at, child) in positions.into_iter().zip(children.into_values()) {
            items[at] = child.into_value();
        }
        items.into()
    }
}

/// With text for these keys, `load_state_dict` would pass over an optimizer's state and a scheduler's milestones.
fn restore_integer_keys(state_dict: &mut Map) {
    let parameters =
        state_dict.get("param_groups").and_then(|groups| groups.as_list()?.first()?.get("params")?.as_list());
    let name = match parameters.and_then(|parameters| parameters.first()) {
        Some(Value::Number(_)) => "state",
        _ if state_dict.get("last_epoch").is_some() => "milestones",
        _ => return,
    };
    let Some(entries) = state_dict.get(name).and_then(Value::as_map) else { return };
    let numbered = |(key, value): (&Key, &Value)| {
        let number: i64 = key.as_str()?.parse().ok()?;
        (number.to_string() == key.to_string()).then(|| (Key::Int(number), value.clone()))
    };
    if let Some(entries) = entries.iter().map(numbered).collect::<Option<Map>>() {
        state_dict.insert(name, entries);
    }
}

/// The document that the paths of `leaves` make up.
pub(super) fn by_paths(leaves: IndexMap<String, Leaf>) -> Result<Document> {
    let (mut root, mut types) = (Node::Branch(IndexMap::new()), PythonTypes::new());
    types.set_torch(true);
    for Leaf { path, value, types: own } in leaves.into_values() {
        if !root.insert(&path, value) {
            bail!(Corrupt, "the index puts two values at or above {:?}", name_of(&path));
        }
        types.extend_below(&format!("/{}", name_of(&path)), &own);
    }
    Ok(Document { types, ..Document::of(root.into_value()) })
}

/// The document as it was saved. `None` if the skeleton does not fit `leaves`, as after another program has edited them.
pub(super) fn by_skeleton(input: &Input<'_>, skeleton: Vec<u8>, leaves: &IndexMap<String, Leaf>) -> Option<Document> {
    let file = input.member(String::new(), Region::of_buffer(Buffer::from_vec(skeleton))).ok()?;
    let mut document = Format::Cask.handler().read(&file).ok()?;
    let mut unused: hashbrown::HashMap<&str, &Value> = leaves.iter().map(|(key, leaf)| (&**key, &leaf.value)).collect();
    let root = filled(&document.root, &mut |key| unused.remove(key).cloned()).filter(|_| unused.is_empty())?;
    document.root = root;
    Some(document)
}

fn filled(skeleton: &Value, item: &mut dyn FnMut(&str) -> Option<Value>) -> Option<Value> {
    match skeleton {
        Value::Str(key) => item(key),
        Value::List(items) => items.iter().map(|child| filled(child, item)).collect::<Option<_>>().map(Value::List),
        Value::Map(map) => {
            let entries = map.iter().map(|(key, child)| Some((key.clone(), filled(child, item)?)));
            entries.collect::<Option<_>>().map(Value::Map)
        }
        _ => None,
    }
}

/// The bytes of a skeleton.
pub(super) fn to_skeleton(document: &Document) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut output = Output::memory(&mut bytes);
    (Format::Cask.plan(document)?.write)(&mut output, &Job::detached())?;
    output.flush()?;
    drop(output);
    Ok(bytes)
}
