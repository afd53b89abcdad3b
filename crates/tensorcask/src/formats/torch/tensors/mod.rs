//! What the calls in a pickle that make tensors would give, as lazy tensors.

mod nested;
mod numpy;
pub(super) mod quantized;
mod storage;
mod strided;

use std::collections::{HashMap, HashSet};

use storage::Storage;

use super::{
    budget::Budget,
    container::Storages,
    pickle::{Id, Name, Pickle},
};
use crate::{
    engine::LazyTensor,
    error::{Error, ErrorKind, Result, bail, err},
    limits::Limits,
    sparse::{SparseLayout, SparseTensor},
    storage::Region,
    tree::{Map, Value},
};

const UTILS: &str = "torch._utils";

/// A function and its arguments.
type Call<'a> = (Name<'a>, &'a [Id]);

/// The ways in which a node can hold a tensor's data.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Storage,
    Strided,
    Quantized,
    Sparse,
    Nested,
    Meta,
    Array,
}

pub(super) struct Tensors<'a> {
    pickle: &'a Pickle,
    storages: &'a Storages,
    limits: &'a Limits,
    pub(super) budget: Budget,
    /// Each node gives one tensor, however many names it has.
    made: HashMap<Id, Value>,
    /// How each quantized tensor is quantized.
    schemes: HashMap<Id, Map>,
    /// The storages that something has asked for.
    used: HashSet<Id>,
    /// Storages with their bytes swapped, by key and unit, so that tied tensors stay tied.
    swapped: HashMap<(&'a str, usize), Region>,
    /// The storages that lie within bytes of the pickle.
    embedded: HashMap<Id, Result<Storage<'a>>>,
    /// The bytes that a string stands for.
    decoded: HashMap<Id, Option<Region>>,
}

fn malformed(what: &str) -> Error {
    err!(Corrupt, "the pickle gives it {what} that is malformed")
}

impl<'a> Tensors<'a> {
    pub(super) fn new(pickle: &'a Pickle, storages: &'a Storages, limits: &'a Limits) -> Self {
        let (made, schemes, used, swapped, embedded, decoded) = Default::default();
        Self {
            pickle,
            storages,
            limits,
            budget: Budget::new(pickle, limits),
            made,
            schemes,
            used,
            swapped,
            embedded,
            decoded,
        }
    }

    /// The call that makes a node. For a subclass of `Tensor`, it is the one that makes the data.
    pub(super) fn call(&self, id: Id) -> Option<Call<'a>> {
        match self.pickle.call(id)? {
            (("torch._tensor", "_rebuild_from_type" | "_rebuild_from_type_v2"), &[function, _class, args, _state]) => {
                Some((self.pickle.global(function)?, self.pickle.sequence(args)?))
            }
            call => Some(call),
        }
    }

    pub(super) fn kind(&self, id: Id) -> Option<Kind> {
        if self.is_storage(id) {
            return Some(Kind::Storage);
        }
        match self.call(id)?.0 {
            (UTILS, "_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3") => Some(Kind::Strided),
            (UTILS, "_rebuild_qtensor") => Some(Kind::Quantized),
            (UTILS, "_rebuild_sparse_tensor" | "_rebuild_sparse_csr_tensor") => Some(Kind::Sparse),
            (UTILS, "_rebuild_nested_tensor") => Some(Kind::Nested),
            (UTILS, "_rebuild_meta_tensor_no_storage") => Some(Kind::Meta),
            _ => self.is_array(id).then_some(Kind::Array),
        }
    }

    /// Whether the node holds data that nothing has asked for.
    pub(super) fn is_unclaimed(&self, id: Id) -> bool {
        self.kind(id).is_some() && !self.made.contains_key(&id) && !self.used.contains(&id)
    }

    /// The tensor that a node makes, readable or not; `None` if it makes none.
    pub(super) fn get(&mut self, id: Id) -> Result<Option<Value>> {
        let Some(kind) = self.kind(id) else { return Ok(None) };
        let value = match self.made.get(&id) {
            Some(value) => value.clone(),
            None => match self.make(id, kind) {
                Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled) => return Err(error),
                made => self.made.entry(id).insert_entry(made.unwrap_or_else(Value::Unreadable)).get().clone(),
            },
        };
        match &value {
            Value::Unreadable(error) => self.budget.spend(0, error.reason().len() as u64)?,
            Value::Map(parts) => self.budget.spend(parts.len(), 0)?,
            Value::List(parts) => self.budget.spend(parts.len(), 0)?,
            _ => {}
        }
        Ok(Some(value))
    }

    /// How a tensor that has been made is quantized, if it is.
    pub(super) fn quantization(&mut self, id: Id) -> Result<Option<Map>> {
        let scheme = self.schemes.get(&id).cloned();
        let scales = scheme.as_ref().and_then(|scheme| scheme.get("scales")?.as_bytes());
        self.budget.spend_loaded(scales.map_or(0, |scales| scales.len() as u64 / 4))?;
        Ok(scheme)
    }

    fn make(&mut self, id: Id, kind: Kind) -> Result<Value> {
        let (name, args) = self.call(id).unwrap_or_default();
        match kind {
            Kind::Storage => self.whole_storage(id).map(Value::from),
            Kind::Strided => self.strided(name.1, args).map(Value::from),
            Kind::Quantized => {
                let (tensor, scheme) = self.quantized(args)?;
                self.schemes.insert(id, scheme.to_map());
                Ok(tensor.into())
            }
            Kind::Sparse => self.sparse(args).map(Value::from),
            Kind::Nested => self.nested(args).map(Value::List),
            Kind::Array => self.array(id),
            Kind::Meta => bail!(Unsupported, "it was saved from the meta device, so it has a shape but no data"),
        }
    }

    /// A plain tensor that is a part of another. Parts have no parts, so this never recurses further.
    fn part(&mut self, id: Id) -> Result<LazyTensor> {
        let value = if self.kind(id) == Some(Kind::Strided) { self.get(id)? } else { None };
        value.as_ref().and_then(Value::tensor).ok_or_else(|| malformed("a part"))?.cloned()
    }

    /// A shape or strides: a tuple of integers, or a `torch.Size`.
    fn sizes<T: TryFrom<i64>>(&self, id: Id) -> Result<Vec<T>> {
        let id = if let Some((("torch", "Size"), &[tuple])) = self.pickle.call(id) { tuple } else { id };
        let items = self.pickle.sequence(id).ok_or_else(|| malformed("a shape"))?;
        self.limits.check_rank(items.len())?;
        items.iter().map(|&item| self.pickle.int(item).ok_or_else(|| malformed("a shape or a stride"))).collect()
    }

    fn sparse(&mut self, args: &[Id]) -> Result<SparseTensor> {
        let pickle = self.pickle;
        let &[layout, parts] = args else { return Err(malformed("a list of arguments")) };
        let layout = match pickle.call(layout) {
            Some((("torch.serialization", "_get_layout"), &[name])) => pickle.str(name),
            _ => pickle.global(layout).map(|(_, name)| name),
        };
        let layout = layout.and_then(|name| name.strip_prefix("torch.").unwrap_or(name).strip_prefix("sparse_"));
        let layout = layout.filter(|name| name.len() == 3).ok_or_else(|| malformed("a sparse layout"))?;
        match (layout.parse()?, pickle.sequence(parts).unwrap_or_default()) {
            (SparseLayout::Coo, &[indices, values, shape, ..]) => {
                let (indices, values) = (self.part(indices), self.part(values));
                SparseTensor::coo(&self.sizes(shape)?, indices?, values?)
            }
            (layout, &[indptr, indices, values, shape]) => {
                let (indptr, indices, values) = (self.part(indptr), self.part(indices), self.part(values));
                SparseTensor::compressed(layout, &self.sizes(shape)?, indptr?, indices?, values?)
            }
            _ => Err(malformed("a list of sparse parts")),
        }
    }
}
