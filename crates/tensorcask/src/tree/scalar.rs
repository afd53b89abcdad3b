//! One format keeps a number as a scalar, and the next as a tensor or a list of one element. This reads them alike.

use super::Value;
use crate::{
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{Result, bail, err},
};

impl Value {
    /// The bool, number, text or bytes that this is, or that is the only element of a tensor or a list.
    ///
    /// # Errors
    ///
    /// `TypeMismatch` for anything else, or if a [read](crate#errors) fails.
    ///
    /// # Examples
    ///
    /// ```
    /// assert_eq!(tensorcask::Value::from([0.5f32]).to_scalar()?, 0.5.into());
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn to_scalar(&self) -> Result<Self> {
        match self {
            Self::Bool(_) | Self::Number(_) | Self::Str(_) | Self::Bytes(_) => Ok(self.clone()),
            Self::List(items) if items.len() == 1 => items[0].to_scalar(),
            Self::Tensor(tensor) => only_element(tensor).map_err(|error| tensor.annotate(error)),
            Self::Unreadable(error) => Err(error.clone()),
            other => bail!(TypeMismatch, "{} is no scalar", other.describe()),
        }
    }
}

fn only_element(tensor: &LazyTensor) -> Result<Value> {
    let widened = |dtype| tensor.cast(dtype)?.load();
    Ok(match tensor.dtype().kind() {
        _ if tensor.len() != 1 => bail!(TypeMismatch, "a tensor of shape {:?} is no scalar", tensor.shape()),
        DTypeKind::Bool => tensor.load()?.get::<bool>(&[])?.into(),
        DTypeKind::Int => widened(DType::Int64)?.get::<i64>(&[])?.into(),
        DTypeKind::UInt => widened(DType::UInt64)?.get::<u64>(&[])?.into(),
        DTypeKind::Float => widened(DType::Float64)?.get::<f64>(&[])?.into(),
        DTypeKind::Str => {
            let loaded = tensor.load()?;
            let letters = loaded.as_bytes()?.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_le_bytes(code)));
            let text: Option<String> = letters.collect();
            text.ok_or_else(|| err!(Corrupt, "the text is not Unicode"))?.trim_end_matches('\0').into()
        }
        DTypeKind::Bytes => {
            let mut bytes = tensor.load()?.as_bytes()?.to_vec();
            bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
            Value::Bytes(bytes)
        }
        _ => bail!(TypeMismatch, "an element of {} is no bool, real number or text", tensor.dtype()),
    })
}
