//! One sample: a key, and a value for each field.

use std::sync::Arc;

use crate::{
    error::{Result, bail},
    tensor::Tensor,
    tree::Value,
};

pub(super) type Fields = Vec<(String, Value)>;

/// The members of a shard that share a key. The tensors of a sample that was read are in memory.
///
/// ```
/// use tensorcask::{Tensor, dataset::Sample};
///
/// let sample = Sample::new("0007").with("x.npy", Tensor::from_vec(vec![1u8, 2], &[2])?).with("txt", "a cat");
/// assert_eq!((sample.key(), sample.shard()), ("0007", ""));
/// assert_eq!((sample.tensor("x.npy")?.len(), sample.get("txt")), (2, Some(&"a cat".into())));
/// assert_eq!(sample.into_fields().map(|(field, _)| field).collect::<Vec<_>>(), ["x.npy", "txt"]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sample {
    pub(super) key: String,
    pub(super) shard: Option<Arc<str>>,
    pub(super) fields: Fields,
}

impl Sample {
    /// A sample without fields, to be written.
    pub fn new(key: impl Into<String>) -> Self {
        Self { key: key.into(), shard: None, fields: Vec::new() }
    }

    /// Sets a field, such as `x.npy` or `cls`. Its extension says how it is stored.
    #[must_use]
    pub fn with(mut self, field: impl Into<String>, value: impl Into<Value>) -> Self {
        let field = field.into();
        match self.fields.iter_mut().find(|(known, _)| *known == field) {
            Some((_, old)) => *old = value.into(),
            None => self.fields.push((field, value.into())),
        }
        self
    }

    /// The members' name up to the first dot of its last part.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The name of the shard that it was read from, or else nothing.
    pub fn shard(&self) -> &str {
        self.shard.as_deref().unwrap_or_default()
    }

    /// The value of a field, or at a path within one, such as `npz/mask` or `json/label`.
    pub fn get(&self, path: &str) -> Option<&Value> {
        get(&self.fields, path)
    }

    /// The tensor that [`get`](Self::get) finds. One that is in memory is not copied.
    ///
    /// # Errors
    ///
    /// Fails if there is no such field, or if it is no tensor.
    pub fn tensor(&self, path: &str) -> Result<Tensor> {
        tensor(&self.fields, path).map_err(|error| error.in_tensor(&self.key).in_file(self.shard()))
    }

    /// The fields with their values, in the order of the shard.
    pub fn into_fields(self) -> impl ExactSizeIterator<Item = (String, Value)> {
        self.fields.into_iter()
    }
}

pub(super) fn get<'a>(fields: &'a Fields, path: &str) -> Option<&'a Value> {
    let (field, within) = path.split_once('/').map_or((path, None), |(field, within)| (field, Some(within)));
    let (_, value) = fields.iter().find(|(known, _)| known == field)?;
    within.map_or(Some(value), |within| value.get(within))
}

pub(super) fn names(fields: &Fields) -> Vec<&str> {
    fields.iter().map(|(field, _)| field.as_str()).collect()
}

pub(super) fn tensor(fields: &Fields, path: &str) -> Result<Tensor> {
    match get(fields, path) {
        Some(Value::Tensor(tensor)) => tensor.view().or_else(|_| tensor.load_aligned()),
        Some(other) => bail!(TypeMismatch, "{path:?} is {}, not a tensor", other.describe()),
        None => bail!(NoSuchTensor, "nothing is called {path:?}; the fields are {:?}", names(fields)),
    }
}
