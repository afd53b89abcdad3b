//! The elements of a small tensor, such as an attribute, as plain values.

use tensorcask::{DType, DTypeKind, LazyTensor, Map, Tensor, Value, s};

/// A larger tensor is only described.
const MAX_BYTES: u64 = 16 << 20;

/// A scalar, or lists of them. A complex number is a pair, and a record a map. `None` if it is large or unreadable.
pub(crate) fn values_of(tensor: &LazyTensor) -> Option<Value> {
    if tensor.byte_len().max(tensor.len() as u64) > MAX_BYTES {
        return None;
    }
    nested(&tensor.load().ok()?)
}

fn nested(tensor: &Tensor) -> Option<Value> {
    match tensor.shape() {
        [] => scalar(tensor),
        _ if tensor.is_empty() => Some(Value::List(Vec::new())),
        [len, ..] => {
            (0..*len as i64).map(|at| nested(&tensor.slice(s![at]).ok()?)).collect::<Option<_>>().map(Value::List)
        }
    }
}

fn scalar(tensor: &Tensor) -> Option<Value> {
    let bytes = tensor.as_bytes().ok()?;
    let parts = |dtype| nested(&Tensor::from_bytes(bytes.to_vec(), dtype, &[2]).ok()?);
    Some(match (tensor.dtype(), tensor.dtype().kind()) {
        (DType::Bool, _) => Value::Bool(bytes != [0]),
        (_, DTypeKind::Int) => tensor.cast(DType::Int64).ok()?.get::<i64>(&[]).ok()?.into(),
        (_, DTypeKind::UInt) => tensor.cast(DType::UInt64).ok()?.get::<u64>(&[]).ok()?.into(),
        (_, DTypeKind::Float) if let Ok(float) = tensor.get_f64(&[]) => float.into(),
        (DType::Complex64, _) => parts(DType::Float32)?,
        (DType::Complex128, _) => parts(DType::Float64)?,
        (DType::Str(_), _) => {
            let letters = bytes.as_chunks().0.iter().map(|unit| char::from_u32(u32::from_ne_bytes(*unit)));
            letters.collect::<Option<String>>()?.trim_end_matches('\0').into()
        }
        (DType::Bytes(_), _) if let Ok(text) = str::from_utf8(bytes) => text.trim_end_matches('\0').into(),
        (DType::Bytes(_) | DType::Void(_), _) => Value::Bytes(bytes.into()),
        (DType::Record(record), _) => {
            let field = |name: &str| Some((name.to_owned(), nested(&tensor.field(name).ok()?)?));
            record.fields().iter().map(|each| field(each.name())).collect::<Option<Map>>()?.into()
        }
        _ => tensor.to_string().trim_matches('\'').into(),
    })
}
