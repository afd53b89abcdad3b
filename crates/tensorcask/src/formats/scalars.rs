//! Scalars, and lists of them, as the arrays that NumPy makes of them.

use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, err},
    tensor::Tensor,
    tree::{TAG, Value},
};

/// NumPy's limit.
const MAX_RANK: usize = 64;
/// How many times the bytes of the strings an array may take, in which each is as wide as the longest.
const MAX_PADDING: usize = 64;

/// The scalars of nested lists whose lengths agree, in row-major order.
fn flatten<'a>(value: &'a Value, shape: &[usize], scalars: &mut Vec<&'a Value>) -> Option<()> {
    match (value, shape) {
        (Value::List(items), [len, inner @ ..]) if items.len() == *len => {
            items.iter().try_for_each(|item| flatten(item, inner, scalars))
        }
        (Value::Bool(_) | Value::Number(_) | Value::Str(_) | Value::Bytes(_), []) => {
            scalars.push(value);
            Some(())
        }
        _ => None,
    }
}

fn integer<T: TryFrom<i128> + TryFrom<u128> + From<bool>>(value: &Value) -> Option<T> {
    value.as_bool().map(T::from).or_else(|| value.as_number()?.as_int())
}

fn exact_float(value: &Value) -> Option<f64> {
    match value.as_number() {
        Some(number) if number.is_float() => Some(number.as_f64()),
        _ => integer::<i64>(value).filter(|number| number.unsigned_abs() <= 1 << 53).map(|number| number as f64),
    }
}

/// Strings of `unit` bytes a character, padded to one width. One that ends in a zero would lose it.
fn padded(strings: Vec<Vec<u8>>, unit: usize, dtype: fn(u32) -> DType, shape: &[usize]) -> Option<Tensor> {
    let width = strings.iter().map(Vec::len).max()?.max(unit);
    let total: usize = strings.iter().map(|string| string.len() + unit).sum();
    if width * strings.len() > MAX_PADDING * total || strings.iter().any(|string| string.ends_with(&[0; 4][..unit])) {
        return None;
    }
    let mut bytes = vec![0; width * strings.len()];
    for (string, place) in strings.iter().zip(bytes.chunks_mut(width)) {
        place[..string.len()].copy_from_slice(string);
    }
    Tensor::from_bytes(bytes, dtype(u32::try_from(width / unit).ok()?), shape).ok()
}

/// The array that holds `value` exactly, if there is one.
pub(crate) fn to_array(value: &Value) -> Option<LazyTensor> {
    let (mut shape, mut first) = (Vec::new(), Some(value));
    while let Some(Value::List(items)) = first.filter(|_| shape.len() < MAX_RANK) {
        shape.push(items.len());
        first = items.first();
    }
    let mut scalars = Vec::new();
    flatten(value, &shape, &mut scalars)?;
    fn all<T>(scalars: &[&Value], convert: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
        scalars.iter().map(|scalar| convert(scalar)).collect()
    }
    let utf32 = |text: &str| text.chars().flat_map(|letter| u32::from(letter).to_le_bytes()).collect();
    let tensor = if scalars.is_empty() {
        Tensor::zeros(DType::Float64, &shape).ok()
    } else if let Some(flags) = all(&scalars, Value::as_bool) {
        Tensor::from_vec(flags, &shape).ok()
    } else if let Some(integers) = all(&scalars, integer::<i64>) {
        Tensor::from_vec(integers, &shape).ok()
    } else if let Some(integers) = all(&scalars, integer::<u64>) {
        Tensor::from_vec(integers, &shape).ok()
    } else if let Some(floats) = all(&scalars, exact_float) {
        Tensor::from_vec(floats, &shape).ok()
    } else if let Some(texts) = all(&scalars, |scalar| scalar.as_str().map(utf32)) {
        padded(texts, 4, DType::Str, &shape)
    } else {
        padded(all(&scalars, |scalar| scalar.as_bytes().map(<[u8]>::to_vec))?, 1, DType::Bytes, &shape)
    };
    tensor.map(LazyTensor::from)
}

/// Replaces a tree that is one scalar or list of scalars, perhaps under a name, by its array.
pub(super) fn to_lone_array(root: &mut Value) {
    let only = root.as_map().filter(|map| map.len() == 1).and_then(|map| map.iter().next());
    if let Some(array) = to_array(only.map_or(root, |(_, value)| value)) {
        *root = array.into();
    }
}

/// Replaces each scalar and each list of scalars in the tree by an array, where one holds it exactly.
pub(super) fn to_arrays(value: &mut Value) {
    if let Some(array) = to_array(value) {
        *value = array.into();
    } else if value.as_map().is_none_or(|map| map.get(TAG).is_none()) {
        value.children_mut().for_each(to_arrays);
    }
}

impl Value {
    /// The tensor that this is, in its [dense form](Self::to_dense), or the one that NumPy would make of a scalar or of
    /// nested lists of them.
    ///
    /// # Errors
    ///
    /// `TypeMismatch` if no tensor holds the value exactly, or the reason why it is unreadable.
    ///
    /// # Examples
    ///
    /// ```
    /// use tensorcask::{Tensor, Value};
    ///
    /// assert_eq!(Value::from_iter([1, 2]).to_tensor()?.load()?, Tensor::from([1i64, 2]));
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn to_tensor(&self) -> Result<LazyTensor> {
        let refusal = || err!(TypeMismatch, "this is {}, which no tensor can hold", self.describe());
        self.to_dense().unwrap_or_else(|| to_array(self).ok_or_else(refusal))
    }
}
