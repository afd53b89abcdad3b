//! The few types in which all numeric dtypes are computed on.

use std::borrow::Cow;

use bytemuck::Pod;

use crate::{
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{Result, err},
    kernels::Cast,
};

/// The narrowest of float32, float64, int64, uint64 and complex128 that holds every value of `dtype`.
pub(super) fn working_dtype(dtype: &DType) -> Option<DType> {
    let working = match dtype {
        DType::Int64 | DType::UInt64 => dtype.clone(),
        DType::Int32 | DType::UInt32 | DType::Float64 => DType::Float64,
        _ if dtype.kind() == DTypeKind::Complex => DType::Complex128,
        _ => DType::Float32,
    };
    Cast::between(dtype, &working).map(|_| working)
}

pub(super) fn is_integer(dtype: &DType) -> bool {
    matches!(dtype.kind(), DTypeKind::Bool | DTypeKind::Int | DTypeKind::UInt)
}

/// The tensor in its [`working_dtype`].
pub(super) fn numbers(tensor: &LazyTensor) -> Result<LazyTensor> {
    let dtype = tensor.dtype();
    match (working_dtype(dtype), dtype.kind()) {
        (Some(working), _) => tensor.cast(working),
        (None, DTypeKind::Float | DTypeKind::Complex | DTypeKind::Quantized) => {
            Err(tensor.annotate(err!(Unsupported, "{dtype} is carried, but cannot be computed on")))
        }
        (None, _) => Err(tensor.annotate(err!(TypeMismatch, "{dtype} is not a number type"))),
    }
}

/// The bytes as elements, which are copied only if they are misaligned.
pub(super) fn typed<T: Pod>(bytes: &[u8]) -> Cow<'_, [T]> {
    bytemuck::try_cast_slice(bytes).map_or_else(|_| bytemuck::pod_collect_to_vec(bytes).into(), Cow::from)
}

/// The nearest floats to elements of a working dtype; the magnitudes of complex ones.
pub(super) fn reals<'a>(working: &DType, bytes: &'a [u8]) -> Cow<'a, [f64]> {
    fn each<T: Pod>(bytes: &[u8], real: impl Fn(T) -> f64) -> Cow<'static, [f64]> {
        typed(bytes).iter().copied().map(real).collect()
    }
    match working {
        DType::Float32 => each::<f32>(bytes, f64::from),
        DType::Int64 => each(bytes, |value: i64| value as f64),
        DType::UInt64 => each(bytes, |value: u64| value as f64),
        DType::Complex128 => {
            each(bytes, |[re, im]: [f64; 2]| if re.is_nan() || im.is_nan() { f64::NAN } else { re.hypot(im) })
        }
        _ => typed(bytes),
    }
}
