//! A pickled `nn.Module` becomes what its `state_dict()` would be, plus the other tensors that it holds.

use super::{Unfolder, holds_tensor, insert_anew};
use crate::{
    error::Result,
    formats::torch::pickle::Id,
    tree::{Key, Map, Value},
};

/// The attributes whose entries are the module's own.
const REGISTRIES: [&str; 3] = ["_parameters", "_buffers", "_modules"];
/// `Module.__init__` sets the registries, so they are among the first attributes.
const SEARCHED: usize = 256;

impl<'a> Unfolder<'a> {
    /// The attributes of an object, if it is a module.
    pub(super) fn module_attributes(&self, id: Id) -> Option<&'a [[Id; 2]]> {
        let pickle = self.pickle;
        let object = pickle.object(id).filter(|object| object.items.is_empty() && object.entries.is_empty())?;
        let &[state] = &object.states[..] else { return None };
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
    fn add_member(&mut self, [key, id]: [Id; 2], is_registered: bool, map: &mut Map) -> Result<()> {
        let key = match self.key(key)? {
            Ok(key) => key,
            Err(_) => return self.add_entries(&[[key, id]], map),
        };
        let (is_module, known) = (self.module_attributes(id).is_some(), self.tensors.count());
        let value = self.child(&key, if is_module { '.' } else { '/' }, id)?;
        // Such as the list in which an LSTM has its parameters once more.
        let is_repeat = !is_registered && key.to_string().starts_with('_') && self.tensors.count() == known;
        match value {
            _ if is_repeat => {}
            Value::Map(members) if is_module => {
                members
                    .into_entries()
                    .for_each(|(name, value)| insert_anew(map, format!("{key}.{name}").into(), value));
            }
            value if holds_tensor(&value) => insert_anew(map, key, value),
            value => self.keep_attribute(&key, value),
        }
        Ok(())
    }

    pub(super) fn add_module(&mut self, attributes: &[[Id; 2]], map: &mut Map) -> Result<()> {
        let pickle = self.pickle;
        self.tensors.budget.spend(attributes.len(), 0)?;
        let mut others = Vec::new();
        for &[key, id] in attributes {
            let name = pickle.str(key).unwrap_or_default();
            match REGISTRIES.contains(&name).then(|| pickle.entries(id)).flatten() {
                Some(members) => members.into_iter().try_for_each(|member| self.add_member(member, true, map))?,
                // Hooks lead to the rest of the program. A tensor that only they hold is listed as unplaced.
                None if name.starts_with('_') && name.ends_with("_hooks") => {}
                None => others.push([key, id]),
            }
        }
        others.into_iter().try_for_each(|member| self.add_member(member, false, map))
    }
}
