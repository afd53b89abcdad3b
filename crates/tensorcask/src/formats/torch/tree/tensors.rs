//! Tensors, out of whatever wraps them, with their classes and attributes.

use super::{
    Unfolder, holds_tensor,
    types::{of_object, of_type},
};
use crate::{
    error::{Result, err},
    formats::torch::{dtypes, pickle::Id, tensors::Kind},
    tree::{Map, Value, python_types::attach},
};

const UTILS: &str = "torch._utils";
const TENSOR: &str = "torch.Tensor";
const PARAMETER: &str = "torch.nn.Parameter";

impl Unfolder<'_> {
    /// The tensor that a node makes, if it makes one.
    pub(super) fn tensor(&mut self, id: Id) -> Result<Option<Value>> {
        let pickle = self.pickle;
        let (class, state) = match pickle.call(id) {
            Some((("torch._tensor", _), &[_, class, _, state])) => (Some(class), Some(state)),
            Some(((UTILS, "_rebuild_parameter_with_state"), &[_, _, _, state])) => (None, Some(state)),
            _ => (None, None),
        };
        let tensor = match self.tensors.call(id) {
            Some(((UTILS, "_rebuild_parameter" | "_rebuild_parameter_with_state"), &[data, ref rest @ ..]))
            | Some((("torch.nn.parameter", "Parameter"), &[data, ref rest @ ..])) => {
                let requires_grad = rest.first().is_none_or(|&flag| pickle.is_true(flag));
                let tensor = self.value(data)?;
                if tensor.tensor().is_some() || tensor.is_sparse() {
                    self.describe(Map::from_iter([
                        ("type", Value::from(PARAMETER)),
                        ("requires_grad", requires_grad.into()),
                    ]))?;
                }
                tensor
            }
            // Devices without storages save a copy, which may be of a wider dtype.
            Some((
                (
                    UTILS,
                    "_rebuild_device_tensor_from_cpu_tensor"
                    | "_rebuild_device_tensor_from_numpy"
                    | "_rebuild_xla_tensor",
                ),
                &[data, dtype, ..],
            )) => match (self.apart(|this| this.value(data))?.0, pickle.global(dtype)) {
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
                self.describe_subclass(class)?;
                let empty =
                    || Value::Unreadable(err!(Unsupported, "it is of a subclass of Tensor that stores no data"));
                return Ok(Some(if holds_tensor(&parts) { parts } else { empty() }));
            }
            _ => {
                let Some(tensor) = self.tensors.get(id)? else { return Ok(None) };
                self.describe_tensor(id, &tensor)?;
                tensor
            }
        };
        if let Some(state) = state {
            self.add_attributes(id, state)?;
        }
        if class.is_some_and(|class| pickle.global(class) != Some(("torch", "Tensor"))) {
            self.describe_subclass(class)?;
        }
        Ok(Some(tensor))
    }

    fn describe_subclass(&mut self, class: Option<Id>) -> Result<()> {
        match class {
            Some(class) => self.describe_object(class),
            None => self.describe(of_object("subclass of torch.Tensor")),
        }
    }

    /// Records whatever sets the tensor that a node has made apart from a plain one.
    fn describe_tensor(&mut self, id: Id, tensor: &Value) -> Result<()> {
        let pickle = self.pickle;
        let (_, args) = self.tensors.call(id).unwrap_or_default();
        let is_set = |flag: Option<&Id>| flag.is_some_and(|&flag| pickle.is_true(flag));
        let of_tensor = |key: &str, value: Value| Map::from_iter([("type", TENSOR.into()), (key, value)]);
        let description = match self.tensors.kind(id) {
            Some(Kind::Strided) if is_set(args.get(4)) => of_tensor("requires_grad", true.into()),
            Some(Kind::Quantized) => match self.tensors.quantization(id)? {
                Some(scheme) => of_tensor("quantization", scheme.into()),
                None => return Ok(()),
            },
            Some(Kind::Sparse) if is_set(args.get(1).and_then(|&parts| pickle.sequence(parts)?.get(3))) => {
                of_tensor("is_coalesced", true.into())
            }
            Some(Kind::Array) if tensor.as_map().is_some() => of_object("numpy.ma.MaskedArray"),
            Some(Kind::Array) => of_type("numpy.ndarray"),
            Some(Kind::Nested) => of_object("nested tensor"),
            // In the tar form, every tensor is referred to as a storage is.
            Some(Kind::Storage) if !self.tensors.is_listed(id) => of_object("torch.Storage"),
            _ => return Ok(()),
        };
        self.describe(description)
    }

    /// Attributes that hold tensors get names beside the tensor. The others become a part of its type.
    fn add_attributes(&mut self, id: Id, state: Id) -> Result<()> {
        let (attributes, mut types) = self.apart(|this| this.map(|this, map| this.add_state(id, state, map)))?;
        let (mut plain, mut beside) = (Map::new(), Map::new());
        for (key, value) in attributes.into_map("state").into_entries() {
            if holds_tensor(&value) {
                self.beside.push((format!("{}{key}", self.path), value));
                beside.insert(key, Value::Null);
            } else {
                self.keep_attribute(&key, value.clone());
                plain.insert(key, value);
            }
        }
        let path = self.type_path();
        types.retain(|inner, description| {
            let is_beside = inner.split('/').nth(1).is_some_and(|attribute| beside.get(attribute).is_some());
            if is_beside {
                self.types.insert(format!("{path}{inner}"), description.clone());
            }
            !is_beside
        });
        let mut description = self.types.get(&path).cloned().unwrap_or_else(|| of_type(TENSOR));
        attach(&mut description, "attributes", plain, &types);
        if !beside.is_empty() {
            let names: Vec<Value> = beside.iter().map(|(name, _)| name.to_string().into()).collect();
            description.insert("tensor_attributes", names);
        }
        self.describe(description)
    }
}
