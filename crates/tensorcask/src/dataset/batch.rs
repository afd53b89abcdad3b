//! Samples stacked into arrays.

use super::sample::{self, Fields, Sample};
use crate::{
    engine::LazyTensor,
    error::{Result, bail},
    formats::tar::{Coding, without_gzip},
    layout::tuple_text,
    tensor::Tensor,
    tree::{Map, Number, Value},
};

/// Samples side by side. Tensors are stacked along a new first axis, also those within a field such as `npz`.
/// Numbers become an int64 or float64 tensor. Text, bytes and JSON become lists.
///
/// ```
/// use tensorcask::dataset::{Batch, Sample};
///
/// let batch = Batch::stack(vec![Sample::new("a").with("cls", 3), Sample::new("b").with("cls", 1)])?;
/// assert_eq!(batch.keys(), ["a", "b"]);
/// assert_eq!(batch.tensor("cls")?.to_vec::<i64>()?, [3, 1]);
/// assert!(batch.get("txt").is_none());
/// assert_eq!(batch.into_fields().len(), 1);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Batch {
    keys: Vec<String>,
    fields: Fields,
}

impl Batch {
    /// Stacks samples that have the same fields, with tensors of the same dtype and shape.
    ///
    /// # Errors
    ///
    /// Fails if there are no samples, or if they differ in their fields, dtypes or shapes.
    pub fn stack(samples: Vec<Sample>) -> Result<Self> {
        let Some(first) = samples.first() else { bail!(InvalidArgument, "there are no samples to stack") };
        let mut columns: Vec<(String, Vec<Value>)> =
            first.fields.iter().map(|(field, _)| (field.clone(), Vec::with_capacity(samples.len()))).collect();
        let mut keys: Vec<String> = Vec::with_capacity(samples.len());
        for sample in samples {
            let place = |field: &str| sample.fields.iter().position(|(known, _)| known == field);
            if sample.fields.len() != columns.len() || columns.iter().any(|(field, _)| place(field).is_none()) {
                let (ours, theirs) = (sample::names(&sample.fields), columns.iter().map(|column| &column.0));
                let (key, theirs) = (&sample.key, theirs.collect::<Vec<_>>());
                bail!(
                    TypeMismatch,
                    "cannot stack {:?}, with the fields {theirs:?}, and {key:?}, with {ours:?}",
                    keys[0]
                );
            }
            for (field, value) in sample.fields {
                if let Some((_, values)) = columns.iter_mut().find(|(known, _)| *known == field) {
                    values.push(value);
                }
            }
            keys.push(sample.key);
        }
        let stack = |(field, values): (String, Vec<Value>)| {
            let stacked = match Coding::of(without_gzip(&field).0) {
                Coding::Json if !values.iter().any(has_tensors) => Value::List(values),
                _ => stack_values(values, &keys).map_err(|error| error.in_tensor(&field))?,
            };
            Ok((field, stacked))
        };
        Ok(Self { fields: columns.into_iter().map(stack).collect::<Result<_>>()?, keys })
    }

    /// The key of each sample.
    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// The stacked values of a field, or at a path within one.
    pub fn get(&self, path: &str) -> Option<&Value> {
        sample::get(&self.fields, path)
    }

    /// The tensor that [`get`](Self::get) finds, without a copy.
    ///
    /// # Errors
    ///
    /// Fails if there is no such field, or if it is no tensor.
    pub fn tensor(&self, path: &str) -> Result<Tensor> {
        sample::tensor(&self.fields, path)
    }

    /// The fields with their stacked values.
    pub fn into_fields(self) -> impl ExactSizeIterator<Item = (String, Value)> {
        self.fields.into_iter()
    }
}

fn has_tensors(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().any(has_tensors),
        // One that stands for something more, such as a sparse tensor, would lose its meaning.
        Value::Map(map) => map.tag().is_none() && map.iter().any(|(_, value)| has_tensors(value)),
        other => other.as_tensor().is_some(),
    }
}

fn describe(value: &Value) -> String {
    match value {
        Value::Tensor(tensor) => format!("{} of shape {}", tensor.dtype(), tuple_text(tensor.shape())),
        Value::List(items) => format!("a list of {}", items.len()),
        Value::Map(map) => format!("a map of {:?}", map.iter().map(|(key, _)| key.to_string()).collect::<Vec<_>>()),
        other => other.describe().into(),
    }
}

fn are_alike(first: &Value, other: &Value) -> bool {
    match (first, other) {
        (Value::Tensor(a), Value::Tensor(b)) => a.dtype() == b.dtype() && a.shape() == b.shape(),
        (Value::List(a), Value::List(b)) => a.len() == b.len(),
        (Value::Map(a), Value::Map(b)) => {
            a.len() == b.len() && a.iter().all(|(key, _)| b.get(&key.to_string()).is_some())
        }
        _ => false,
    }
}

fn stack_values(values: Vec<Value>, keys: &[String]) -> Result<Value> {
    if !values.iter().any(has_tensors) {
        return Ok(stack_numbers(&values)?.map_or(Value::List(values), Value::from));
    }
    if let Some(at) = values.iter().skip(1).position(|other| !are_alike(&values[0], other)) {
        let [first, other] = [0, at + 1].map(|at| format!("{} in {:?}", describe(&values[at]), keys[at]));
        bail!(TypeMismatch, "cannot stack {first} and {other}; take samples one by one, and pad them");
    }
    let within = |key: String| stack_values(values.iter().filter_map(|value| value.get(&key).cloned()).collect(), keys);
    Ok(match &values[0] {
        Value::Tensor(first) => stack_tensors(first, &values)?.into(),
        Value::Map(map) => {
            map.iter().map(|(key, _)| Ok((key.clone(), within(key.to_string())?))).collect::<Result<Map>>()?.into()
        }
        list => Value::List(
            (0..list.as_list().map_or(0, <[_]>::len)).map(|at| within(at.to_string())).collect::<Result<_>>()?,
        ),
    })
}

/// `None` unless all are numbers that one dtype holds.
fn stack_numbers(values: &[Value]) -> Result<Option<Tensor>> {
    let Some(numbers) = values.iter().map(Value::as_number).collect::<Option<Vec<_>>>() else { return Ok(None) };
    if numbers.iter().any(|number| number.is_float()) {
        let is_exact = |number: &Number| number.is_float() || number.as_int() == Some(number.as_f64() as i128);
        let floats: Option<Vec<f64>> = numbers.iter().map(|number| is_exact(number).then(|| number.as_f64())).collect();
        return floats.map(|floats| Tensor::from_vec(floats, &[values.len()])).transpose();
    }
    let integers: Option<Vec<i64>> = numbers.iter().map(|number| number.as_int()).collect();
    integers.map(|integers| Tensor::from_vec(integers, &[values.len()])).transpose()
}

fn stack_tensors(first: &LazyTensor, values: &[Value]) -> Result<Tensor> {
    let row = first.dtype().size_of(first.len() as u64)? as usize;
    let mut stacked = Tensor::zeros(first.dtype().clone(), &[&[values.len()], first.shape()].concat())?;
    let tensors = values.iter().filter_map(Value::as_tensor);
    for (place, tensor) in stacked.as_bytes_mut()?.chunks_exact_mut(row.max(1)).zip(tensors) {
        match tensor.view() {
            Ok(tensor) if tensor.is_row_major() => place.copy_from_slice(tensor.as_bytes()?),
            _ => tensor.read_into(place)?,
        }
    }
    Ok(stacked)
}
