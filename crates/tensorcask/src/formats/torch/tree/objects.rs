//! Objects: tensors, the classes that stand for plain values, and all others as inert data.

use super::{Unfolder, holds_tensor, insert_anew};
use crate::{
    error::{Result, err},
    formats::torch::{
        dtypes,
        pickle::{Id, Name, Object},
    },
    tree::{Key, Map, Value},
};

const UTILS: &str = "torch._utils";
/// The key of the class or the function of an object that has no attributes to show.
const CLASS: &str = "__class__";

impl Unfolder<'_> {
    pub(super) fn object(&mut self, id: Id, object: &Object) -> Result<Value> {
        if let Some(tensor) = self.tensor(id)? {
            Ok(tensor)
        } else if let Some(plain) = self.pickle.call(id).map_or(Ok(None), |(name, args)| self.plain(id, name, args))? {
            Ok(plain)
        } else if let Some(attributes) = self.module_attributes(id) {
            self.map(|this, map| this.add_module(attributes, map))
        } else {
            self.instance(id, object)
        }
    }

    /// A tensor, out of whatever wraps it.
    fn tensor(&mut self, id: Id) -> Result<Option<Value>> {
        let state = match self.pickle.call(id) {
            Some((("torch._tensor", _) | (UTILS, "_rebuild_parameter_with_state"), &[_, _, _, state])) => Some(state),
            _ => None,
        };
        let tensor = match self.tensors.call(id) {
            Some(((UTILS, "_rebuild_parameter" | "_rebuild_parameter_with_state"), &[data, ..]))
            | Some((("torch.nn.parameter", "Parameter"), &[data, ..])) => self.value(data)?,
            // Devices without storages save a copy, which may be of a wider dtype.
            Some((
                (
                    UTILS,
                    "_rebuild_device_tensor_from_cpu_tensor"
                    | "_rebuild_device_tensor_from_numpy"
                    | "_rebuild_xla_tensor",
                ),
                &[data, dtype, ..],
            )) => match (self.value(data)?, self.pickle.global(dtype)) {
                (Value::Tensor(copy), Some((_, dtype))) => dtypes::by_name(dtype)
                    .and_then(|dtype| copy.cast(dtype))
                    .map_or_else(Value::Unreadable, Value::from),
                (other, _) => other,
            },
            Some((
                (UTILS, "_rebuild_wrapper_subclass") | ("torch.nested._internal.nested_tensor", "_rebuild_njt"),
                _,
            )) => {
                let parts = self.map(|this, map| state.map_or(Ok(()), |state| this.add_state(id, state, map)))?;
                let empty =
                    || Value::Unreadable(err!(Unsupported, "it is of a subclass of Tensor that stores no data"));
                return Ok(Some(if holds_tensor(&parts) { parts } else { empty() }));
            }
            _ => match self.tensors.get(id)? {
                Some(tensor) => tensor,
                None => return Ok(None),
            },
        };
        if let Some(state) = state {
            let attributes = self.map(|this, map| this.add_state(id, state, map))?;
            for (key, value) in attributes.into_map("state").into_entries() {
                match holds_tensor(&value) {
                    true => self.beside.push((format!("{}{key}", self.path), value)),
                    false => self.keep_attribute(&key, value),
                }
            }
        }
        Ok(Some(tensor))
    }

    /// The value of a class that has a plain one.
    fn plain(&mut self, id: Id, name: Name<'_>, args: &[Id]) -> Result<Option<Value>> {
        let pickle = self.pickle;
        if let Some(bytes) = self.tensors.bytes(id) {
            return self.bytes(&bytes).map(Some);
        } else if let Some(elements) = self.tensors.objects(id) {
            return self.value(elements).map(Some);
        }
        Ok(match (name, args) {
            (("builtins", "set" | "frozenset") | ("collections", "Counter") | ("torch", "Size"), &[contents])
            | (("torch.serialization", "_get_layout"), &[contents])
            | (("torch.jit._pickle", _), &[contents, ..]) => Some(self.value(contents)?),
            (("builtins", "complex"), &[real, imag]) => {
                let parts = pickle.float(real).zip(pickle.float(imag));
                parts.map(|(real, imag)| Map::from_iter([("real", real), ("imag", imag)]).into())
            }
            (("torch", "device"), &[kind, ref index @ ..]) => {
                let index = index.first().and_then(|&index| pickle.int::<u32>(index));
                let index = index.map(|index| format!(":{index}")).unwrap_or_default();
                pickle.str(kind).map(|kind| self.text(format!("{kind}{index}"))).transpose()?
            }
            (("pathlib", _), _) => self.path_text(args)?,
            (("numpy._core.multiarray", "scalar"), &[dtype, data]) => self.tensors.scalar(dtype, data).ok(),
            (("numpy", "dtype"), _) => match self.tensors.numpy_dtype(id, 0) {
                Ok((dtype, _)) => Some(self.text(dtype.to_string())?),
                Err(_) => None,
            },
            _ => None,
        })
    }

    fn path_text(&mut self, parts: &[Id]) -> Result<Option<Value>> {
        let mut path = String::new();
        for &part in parts {
            let Some(part) = self.pickle.str(part) else { return Ok(None) };
            self.tensors.budget.spend(1, part.len() as u64)?;
            if !path.is_empty() && !path.ends_with(['/', '\\']) {
                path.push('/');
            }
            path.push_str(part);
        }
        Ok(Some(if path.is_empty() { ".".into() } else { path.into() }))
    }

    /// Adds the attributes in the state of the object `owner`.
    fn add_state(&mut self, owner: Id, state: Id, map: &mut Map) -> Result<()> {
        let pickle = self.pickle;
        // A class with `__slots__` has a pair: its `__dict__`, and the slots.
        let parts = match pickle.sequence(state) {
            Some(parts @ &[first, slots])
                if pickle.dict(slots).is_some() && (pickle.is_none(first) || pickle.dict(first).is_some()) =>
            {
                parts
            }
            _ => &[state],
        };
        let is_state_dict = matches!(pickle.call(owner), Some((("collections", "OrderedDict"), _)));
        for &part in parts.iter().filter(|&&part| part != owner && !pickle.is_none(part)) {
            let Some(entries) = pickle.entries(part) else {
                let key = "state".into();
                let value = self.child(&key, '/', part)?;
                insert_anew(map, key, value);
                continue;
            };
            self.tensors.budget.spend(entries.len(), 0)?;
            // The versions of the modules that a state_dict came from are no entry of it.
            for entry in entries.into_iter().filter(|&[key, _]| !is_state_dict || pickle.str(key) != Some("_metadata"))
            {
                let (key, value) = self.entry(entry, map.len())?;
                // Dicts whose entries are attributes too have each twice.
                if map.get(&key.to_string()) != Some(&value) {
                    insert_anew(map, key, value);
                }
            }
        }
        Ok(())
    }

    /// Any other object: its arguments and items by position, then its entries and attributes by name.
    fn instance(&mut self, id: Id, object: &Object) -> Result<Value> {
        let pickle = self.pickle;
        let (name, ordered) = (pickle.global(object.callee), pickle.entries(id));
        let args = match (name, pickle.sequence(object.args).unwrap_or(std::slice::from_ref(&object.args))) {
            _ if ordered.is_some() => &[],
            (Some(("collections", "defaultdict")), _) | (Some(("collections", "deque")), []) => &[][..],
            (Some(("collections", "deque")), &[items, ..]) => pickle.sequence(items).unwrap_or_default(),
            (Some(("copyreg", "_reconstructor")), [_, _, base]) if pickle.is_none(*base) => &[],
            (Some(("copyreg", "_reconstructor")), [_, _, base]) => std::slice::from_ref(base),
            (_, args) => args,
        };
        let entries = ordered.as_deref().unwrap_or(object.entries.as_chunks().0);
        let positional = [args, &object.items].concat();
        let has_names = !entries.is_empty() || !object.states.is_empty();
        let is_row =
            name == Some(("collections", "deque")) || !object.items.is_empty() || (object.is_new && !args.is_empty());
        if is_row && !has_names {
            return self.list(&positional);
        }
        self.map(|this, map| {
            if !has_names && !matches!(name, Some(("collections", _))) {
                map.insert(CLASS, this.child(&CLASS.into(), '/', object.callee)?);
            }
            for (at, item) in (0..).zip(positional) {
                map.insert(at, this.child(&Key::Int(at), '/', item)?);
            }
            this.add_entries(entries, map)?;
            this.tensors.budget.spend(object.states.len(), 0)?;
            object.states.iter().try_for_each(|&state| this.add_state(id, state, map))
        })
    }
}
