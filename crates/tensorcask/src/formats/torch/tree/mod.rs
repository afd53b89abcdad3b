//! Unfolds the graph of a pickle into a tree in which every tensor has a name.

mod keys;
mod modules;
mod objects;
mod tensors;
mod types;

use std::collections::HashMap;

pub(super) use keys::insert_anew;
use types::of_object;

use super::{
    constants::constant,
    container::Storages,
    pickle::{Collection, Id, Node, Pickle},
    tensors::Tensors,
};
use crate::{
    error::{Result, bail},
    formats::Document,
    limits::Limits,
    storage::Region,
    tree::{Key, Map, PythonTypes, Value},
};

/// The key of the tensors that no path leads to, such as those that only a hook holds.
const UNPLACED: &str = "__unplaced__";
/// The metadata key of those attributes of modules and tensors that hold no tensor.
pub(super) const ATTRIBUTES: &str = "attributes";

/// A container that the walk is within.
struct Open {
    id: Id,
    path_len: usize,
    is_instance: bool,
    /// The depth of the outermost container that something within this one refers to.
    leads_back_to: usize,
}

struct Unfolder<'a> {
    pickle: &'a Pickle,
    limits: &'a Limits,
    tensors: Tensors<'a>,
    /// What the names of the current value's children start with.
    path: String,
    open: Vec<Open>,
    /// Instances without tensors that are part of a cycle, each with the outermost container of that, and its path.
    /// They are unfolded once within that container, and not once for every way round.
    looped: HashMap<Id, (Id, String)>,
    /// The attributes of tensors that hold tensors, by their whole names, until the nearest map takes them.
    beside: Vec<(String, Value)>,
    attributes: Map,
    types: PythonTypes,
}

pub(super) fn unfold(pickle: &Pickle, storages: &Storages, stem: &str, limits: &Limits) -> Result<Document> {
    let mut unfolder = Unfolder {
        pickle,
        limits,
        tensors: Tensors::new(pickle, storages, limits),
        path: String::new(),
        open: Vec::new(),
        looped: HashMap::new(),
        beside: Vec::new(),
        attributes: Map::new(),
        types: PythonTypes::new(),
    };
    let mut root = unfolder.value(pickle.root)?;
    // Backwards, since a tensor is made after its parts, and claims them.
    let mut unplaced = Vec::new();
    for id in pickle.ids().rev() {
        if unfolder.tensors.is_unclaimed(id) {
            unplaced.extend(unfolder.tensors.get(id)?);
        }
    }
    unplaced.reverse();
    unfolder.beside.extend((!unplaced.is_empty()).then(|| (UNPLACED.into(), unplaced.into())));
    if !unfolder.beside.is_empty() {
        if root.as_map().is_none() {
            unfolder.types = PythonTypes::new();
            unfolder.describe(of_object("tensor or list whose tensors have tensors as attributes"))?;
        }
        let mut map = root.into_map(stem);
        unfolder.take_beside(0, &mut map);
        root = map.into();
    }
    // A budget that ran out while a tensor was made has so far failed only that tensor.
    unfolder.tensors.budget.spend(0, 0)?;
    let attributes = Some(unfolder.attributes).filter(|attributes| !attributes.is_empty());
    let metadata = attributes.map(|map| (ATTRIBUTES, map)).into_iter().collect();
    unfolder.types.set_torch(true);
    Ok(Document { metadata, types: unfolder.types, ..Document::of(root) })
}

fn holds_tensor(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().any(holds_tensor),
        Value::Map(map) => map.iter().any(|(_, value)| holds_tensor(value)),
        _ => value.tensor().is_some(),
    }
}

/// An integer that is too wide for a number is kept as hexadecimal text.
fn long(bytes: &[u8]) -> Value {
    let is_negative = bytes.last().is_some_and(|&top| top >= 0x80);
    let mut word = [if is_negative { 0xFF } else { 0 }; 16];
    let (low, high) = bytes.split_at(bytes.len().min(16));
    word[..low.len()].copy_from_slice(low);
    match high {
        [] => i128::from_le_bytes(word).into(),
        [0] => u128::from_le_bytes(word).into(),
        _ => {
            let mut carry = true;
            let mut negate = |byte: u8| {
                let sum;
                (sum, carry) = (!byte).overflowing_add(carry.into());
                sum
            };
            let magnitude: Vec<u8> = bytes.iter().map(|&byte| if is_negative { negate(byte) } else { byte }).collect();
            let digits: String = magnitude.iter().rev().map(|byte| format!("{byte:02x}")).collect();
            format!("{}0x{}", if is_negative { "-" } else { "" }, digits.trim_start_matches('0')).into()
        }
    }
}

impl Unfolder<'_> {
    fn text(&mut self, text: impl Into<String>) -> Result<Value> {
        let text = text.into();
        self.tensors.budget.spend(0, text.len() as u64).map(|()| text.into())
    }

    fn bytes(&mut self, bytes: &Region) -> Result<Value> {
        self.tensors.budget.spend(0, bytes.len())?;
        bytes.head(usize::MAX).map(Value::Bytes)
    }

    /// A constant, a class or a function, by its name.
    fn global(&mut self, name: String) -> Result<Value> {
        self.describe(match constant(&name) {
            Some(_) => types::of_type("constant"),
            None => of_object(&format!("reference to {name}")),
        })?;
        self.text(name)
    }

    fn value(&mut self, id: Id) -> Result<Value> {
        let pickle = self.pickle;
        self.tensors.budget.spend_named(&self.path)?;
        match pickle.node(id) {
            Node::None => Ok(Value::Null),
            Node::Bool(flag) => Ok((*flag).into()),
            Node::Int(number) => Ok((*number).into()),
            Node::Float(number) => Ok((*number).into()),
            Node::Long(bytes) => {
                self.tensors.budget.spend(0, 2 * bytes.len() as u64)?;
                match long(bytes) {
                    text @ Value::Str(_) => self.typed(text, "int"),
                    number => Ok(number),
                }
            }
            Node::Str(text) => self.text(&**text),
            Node::Bytes(bytes) => self.bytes(bytes),
            Node::ByteArray(bytes) => self.bytes(bytes).and_then(|bytes| self.typed(bytes, "bytearray")),
            Node::Global(..) | Node::Persistent(_) => match pickle.global(id) {
                Some((module, name)) => self.global(format!("{module}.{name}")),
                None => self.tensor(id).map(Option::unwrap_or_default),
            },
            Node::Sequence(collection, items) => {
                let list = self.enter(id, false, |this| this.list(items))?;
                match collection {
                    Collection::List => Ok(list),
                    Collection::Tuple => self.typed(list, "tuple"),
                    Collection::Set => self.typed(list, "set"),
                    Collection::FrozenSet => self.typed(list, "frozenset"),
                }
            }
            Node::Dict(entries) => {
                self.enter(id, false, |this| this.map(|this, map| this.add_entries(entries.as_chunks().0, map)))
            }
            Node::Object(object) => {
                let is_instance = !matches!(pickle.global(object.callee), Some(("collections", _)));
                self.enter(id, is_instance, |this| this.object(id, object))
            }
        }
    }

    /// The text that stands for a container which is being unfolded, or is in a cycle that is.
    fn reference(&mut self, id: Id) -> Result<Option<Value>> {
        let position = |id| self.open.iter().position(|open| open.id == id);
        let (at, path) = match (position(id), self.looped.get(&id)) {
            (Some(at), _) if !self.open[at..].iter().any(|open| open.is_instance) => {
                bail!(
                    LimitExceeded,
                    "a list or a dict in the pickle refers to itself, and so is over the nesting limit"
                )
            }
            (Some(at), _) => (Some(at), &self.path[..self.open[at].path_len]),
            (None, Some((outermost, path))) => {
                let is_same_visit = |&at: &usize| path.starts_with(&self.path[..self.open[at].path_len]);
                (position(*outermost).filter(is_same_visit), &**path)
            }
            (None, None) => (None, ""),
        };
        let Some(at) = at else { return Ok(None) };
        let text = format!("<reference to /{}>", &path[..path.len().saturating_sub(1)]);
        self.open[at + 1..].iter_mut().for_each(|open| open.leads_back_to = open.leads_back_to.min(at));
        self.describe(of_object("reference to an object that holds it"))?;
        self.text(text).map(Some)
    }

    /// Unfolds a container. A way back that leads through an instance, such as a link to a parent, becomes text: what
    /// it points at has its name already.
    fn enter(&mut self, id: Id, is_instance: bool, unfold: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        if let Some(reference) = self.reference(id)? {
            return Ok(reference);
        }
        let depth = self.open.len();
        self.limits.check_nesting(depth + 1)?;
        self.open.push(Open { id, path_len: self.path.len(), is_instance, leads_back_to: depth });
        let value = unfold(self)?;
        let outermost = self.open.pop().and_then(|open| self.open.get(open.leads_back_to));
        if let Some(outermost) = outermost.filter(|_| is_instance && !holds_tensor(&value)) {
            self.tensors.budget.spend(0, self.path.len() as u64)?;
            self.looped.insert(id, (outermost.id, self.path.clone()));
        }
        Ok(value)
    }

    /// The value under `key`, whose own children follow after `joint` in names.
    fn child(&mut self, key: &Key, joint: char, id: Id) -> Result<Value> {
        let len = self.path.len();
        self.path.push_str(&key.to_string());
        self.path.push(joint);
        let value = self.value(id);
        self.path.truncate(len);
        value
    }

    fn list(&mut self, items: &[Id]) -> Result<Value> {
        (0..).zip(items).map(|(at, &item)| self.child(&Key::Int(at), '/', item)).collect::<Result<_>>().map(Value::List)
    }

    fn take_beside(&mut self, from: usize, map: &mut Map) {
        for (name, value) in self.beside.drain(from..) {
            insert_anew(map, name[self.path.len()..].into(), value);
        }
    }

    fn map(&mut self, fill: impl FnOnce(&mut Self, &mut Map) -> Result<()>) -> Result<Value> {
        let (mut map, from) = (Map::new(), self.beside.len());
        fill(self, &mut map)?;
        self.take_beside(from, &mut map);
        Ok(map.into())
    }
}
