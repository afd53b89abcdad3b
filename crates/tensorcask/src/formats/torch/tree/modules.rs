//! A pickled `nn.Module` becomes what its `state_dict()` would be, plus the other tensors that it holds.

use std::collections::HashSet;

use super::{Unfolder, holds_tensor, insert_anew, keys::key_for};
use crate::{
    engine::ByIdentity,
    error::Result,
    formats::torch::pickle::Id,
    tree::{Key, Map, Value},
};

/// The attributes whose entries are the module's own.
const REGISTRIES: [&str; 3] = ["_parameters", "_buffers", "_modules"];
/// `Module.__init__` sets the registries, so they are among the first attributes.
const SEARCHED: usize = 256;

/// What a module holds so far.
struct Members<'a> {
    map: &'a mut Map,
    /// Its own parameters and buffers.
    own: HashSet<ByIdentity>,
}

impl Members<'_> {
    /// Whether every tensor in the value is one of the module's own.
    fn has_all_of(&self, value: &Value) -> bool {
        match value {
            Value::List(items) => items.iter().all(|item| self.has_all_of(item)),
            Value::Map(map) => map.iter().all(|(_, value)| self.has_all_of(value)),
            Value::Tensor(tensor) => self.own.contains(&ByIdentity(tensor.clone())),
            other => other.tensor().is_none(),
        }
    }
}

impl<'a> Unfolder<'a> {
    /// The attributes of an object, if it is a module.
    pub(super) fn module_attributes(&self, id: Id) -> Option<&'a [[Id; 2]]> {
        let pickle = self.pickle;
        let object = pickle.object(id).filter(|object| object.items.is_empty() && object.entries.is_empty())?;
        let state = match (pickle.call(id), &object.states[..]) {
            (Some((("torch.fx.graph_module", "reduce_graph_module"), &[body, ..])), []) => body,
            (_, &[state]) => state,
            _ => return None,
        };
        let attributes = pickle.dict(state)?;
        let has = |name: &&str| attributes.iter().take(SEARCHED).any(|&[key, _]| pickle.str(key) == Some(name));
        let is_script = pickle.global(object.callee).is_some_and(|(module, _)| module.starts_with("__torch__"));
        (is_script || REGISTRIES.iter().all(has)).then_some(attributes)
    }

    /// Keeps an attribute that holds no tensor in the metadata, unless it says nothing about the model.
    pub(super) fn keep_attribute(&mut self, key: &Key, value: Value) {
        let (key, is_empty) = (key.to_string(), value.is_container() && value.is_leaf());
        if !(is_empty || matches!(value, Value::Null) || key.starts_with('_') || key == "training") {
            insert_anew(&mut self.attributes, format!("{}{key}", self.path).into(), value);
        }
    }

    /// Adds a parameter, a buffer, a submodule or another attribute.
    fn add_member(&mut self, [key, id]: [Id; 2], is_registered: bool, members: &mut Members<'_>) -> Result<()> {
        let Some(key) = key_for(&self.original_key(key)?.0) else {
            return self.add_entries(&[[key, id]], members.map);
        };
        let is_module = self.module_attributes(id).is_some();
        let value = self.child(&key, if is_module { '.' } else { '/' }, id)?;
        let is_private = !is_registered && key.to_string().starts_with('_');
        match value {
            Value::Map(inner) if is_module => {
                for (name, value) in inner.into_entries() {
                    insert_anew(members.map, format!("{key}.{name}").into(), value);
                }
            }
            // Such as the list in which an LSTM has its parameters once more.
            value if is_private && value.is_container() && members.has_all_of(&value) => {}
            value if holds_tensor(&value) => {
                members.own.extend(value.as_tensor().cloned().map(ByIdentity));
                insert_anew(members.map, key, value);
            }
            value => self.keep_attribute(&key, value),
        }
        Ok(())
    }

    pub(super) fn add_module(&mut self, attributes: &[[Id; 2]], map: &mut Map) -> Result<()> {
        let pickle = self.pickle;
        self.tensors.budget.spend(attributes.len(), 0)?;
        let (mut others, members) = (Vec::new(), &mut Members { map, own: HashSet::new() });
        for &[key, id] in attributes {
            let name = pickle.str(key).unwrap_or_default();
            match REGISTRIES.contains(&name).then(|| pickle.entries(id)).flatten() {
                Some(entries) => entries.into_iter().try_for_each(|member| self.add_member(member, true, members))?,
                // Hooks lead to the rest of the program. A tensor that only they hold is listed as unplaced.
                None if name.starts_with('_') && name.ends_with("_hooks") => {}
                None => others.push([key, id]),
            }
        }
        others.into_iter().try_for_each(|member| self.add_member(member, false, members))
    }
}
