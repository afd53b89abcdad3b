//! Objects: the classes that stand for plain values, and all others as inert data.

use super::{
    Unfolder, holds_tensor, insert_anew,
    keys::key_for,
    types::{of_object, of_type},
};
use crate::{
    error::Result,
    formats::torch::{
        constants::{constant, is_path_class},
        pickle::{Id, Name, Object},
    },
    tree::{
        Key, Map, Value,
        python_types::{ORDERED_DICT, attach},
    },
};

/// The key of the class or the function of an object that has no attributes to show.
const CLASS: &str = "__class__";
/// The attribute in which a state dict has the versions of its modules.
const VERSIONS: &str = "_metadata";

fn is_namespace(class: Name<'_>) -> bool {
    matches!(class, ("argparse", "Namespace") | ("types", "SimpleNamespace"))
}

impl Unfolder<'_> {
    pub(super) fn object(&mut self, id: Id, object: &Object) -> Result<Value> {
        if let Some(tensor) = self.tensor(id)? {
            Ok(tensor)
        } else if let Some(plain) = self.pickle.call(id).map_or(Ok(None), |(name, args)| self.plain(id, name, args))? {
            Ok(plain)
        } else if let Some(attributes) = self.module_attributes(id) {
            // What it stands for is a state dict, which has no `Parameter`s.
            let (state_dict, _) = self.apart(|this| this.map(|this, map| this.add_module(attributes, map)))?;
            self.describe_object(object.callee)?;
            Ok(state_dict)
        } else {
            self.describe_instance(id, object)?;
            self.instance(id, object)
        }
    }

    /// The value of a class that has a plain one.
    fn plain(&mut self, id: Id, name: Name<'_>, args: &[Id]) -> Result<Option<Value>> {
        let pickle = self.pickle;
        let (value, description) = match (name, args) {
            _ if let Some(bytes) = self.tensors.bytes(id) => {
                let is_mutable = name == ("builtins", "bytearray");
                (Some(self.bytes(&bytes)?), is_mutable.then(|| of_type("bytearray")))
            }
            _ if let Some(elements) = self.tensors.objects(id) => {
                (Some(self.value(elements)?), Some(of_object("NumPy array of objects")))
            }
            (("builtins", name @ ("set" | "frozenset")), &[items]) => (Some(self.value(items)?), Some(of_type(name))),
            (("collections", "Counter"), &[counts]) => {
                (Some(self.value(counts)?), Some(of_type("collections.Counter")))
            }
            (("torch", "Size"), &[lengths]) => (Some(self.value(lengths)?), Some(of_type("torch.Size"))),
            (("torch.serialization", "_get_layout"), &[name]) => {
                (Some(self.value(name)?), Some(of_type("torch.layout")))
            }
            (("torch.jit._pickle", _), &[contents, ..]) => (Some(self.value(contents)?), None),
            (("builtins", "complex"), &[real, imag]) => {
                let parts = pickle.float(real).zip(pickle.float(imag));
                let parts = parts.map(|(real, imag)| Map::from_iter([("real", real), ("imag", imag)]).into());
                (parts, Some(of_type("complex")))
            }
            (("torch", "device"), &[kind, ref index @ ..]) => {
                let index = index.first().and_then(|&index| pickle.int::<u32>(index));
                let index = index.map(|index| format!(":{index}")).unwrap_or_default();
                let text = pickle.str(kind).map(|kind| self.text(format!("{kind}{index}"))).transpose()?;
                (text, Some(of_type("torch.device")))
            }
            (("pathlib", class), _) => {
                let name = format!("pathlib.{class}");
                (self.path_text(args)?, Some(if is_path_class(class) { of_type(&name) } else { of_object(&name) }))
            }
            (("numpy._core.multiarray", "scalar"), &[dtype, data]) => match self.tensors.scalar(dtype, data) {
                Ok((value, dtype)) => {
                    let description = Map::from_iter([("type", "numpy.generic".into()), ("dtype", dtype.to_string())]);
                    (Some(value), Some(description))
                }
                Err(_) => (None, None),
            },
            (("numpy", "dtype"), _) => match self.tensors.numpy_dtype(id, 0) {
                Ok((dtype, _)) => (Some(self.text(dtype.to_string())?), Some(of_type("numpy.dtype"))),
                Err(_) => (None, None),
            },
            _ => (None, None),
        };
        if let (Some(_), Some(description)) = (&value, description) {
            self.describe(description)?;
        }
        Ok(value)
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
    pub(super) fn add_state(&mut self, owner: Id, state: Id, map: &mut Map) -> Result<()> {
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
            for [key, value] in entries {
                if is_state_dict && pickle.str(key) == Some(VERSIONS) {
                    self.describe_versions(value)?;
                    continue;
                } else if is_state_dict {
                    self.describe(of_object("collections.OrderedDict with attributes"))?;
                }
                let Some(key) = key_for(&self.original_key(key)?.0) else {
                    self.add_entries(&[[key, value]], map)?;
                    continue;
                };
                let value = self.child(&key, '/', value)?;
                // Dicts whose entries are attributes too have each twice.
                if map.get(&key.to_string()) != Some(&value) {
                    insert_anew(map, key, value);
                }
            }
        }
        Ok(())
    }

    /// The versions of the modules that a state dict came from are no entry of it, but a part of its type.
    fn describe_versions(&mut self, versions: Id) -> Result<()> {
        let (versions, types) = self.apart(|this| this.child(&VERSIONS.into(), '/', versions))?;
        if holds_tensor(&versions) {
            self.beside.push((format!("{}{VERSIONS}", self.path), versions));
            return self.describe(of_object("state dict with tensors in its _metadata"));
        }
        let mut description = self.types.get(&self.type_path()).cloned().unwrap_or_default();
        attach(&mut description, "attributes", Map::from_iter([(VERSIONS, versions)]), &types);
        self.describe(description)
    }

    /// Of the standard library's containers the type is recorded; of any other class, only that there was one.
    fn describe_instance(&mut self, id: Id, object: &Object) -> Result<()> {
        let pickle = self.pickle;
        let description = match pickle.call(id) {
            Some((("collections", "OrderedDict"), _)) => Some(of_type(ORDERED_DICT)),
            Some((("collections", "Counter"), [])) => Some(of_type("collections.Counter")),
            Some((("collections", "deque"), args)) => {
                let maxlen = args.get(1).and_then(|&maxlen| pickle.int::<u64>(maxlen));
                let mut description = of_type("collections.deque");
                description.extend(maxlen.map(|maxlen| ("maxlen", maxlen)));
                Some(description)
            }
            Some((("collections", "defaultdict"), [])) => Some(of_type("collections.defaultdict")),
            Some((("collections", "defaultdict"), &[factory])) => {
                let factory = pickle.global(factory).map(|(module, name)| format!("{module}.{name}"));
                let factory = factory.filter(|factory| constant(factory).is_some());
                factory.map(|factory| Map::from_iter([("type", "collections.defaultdict"), ("factory", &*factory)]))
            }
            Some(((module, name), [])) if is_namespace((module, name)) => Some(of_type(&format!("{module}.{name}"))),
            Some((("copyreg", "_reconstructor"), &[class, ..])) => match pickle.global(class) {
                Some(("argparse", "Namespace")) => Some(of_type("argparse.Namespace")),
                _ => return self.describe_object(class),
            },
            _ => None,
        };
        match description {
            Some(description) => self.describe(description),
            None => self.describe_object(object.callee),
        }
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
            if !has_names && !name.is_some_and(|name| name.0 == "collections" || is_namespace(name)) {
                map.insert(CLASS, this.apart(|this| this.child(&CLASS.into(), '/', object.callee))?.0);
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
