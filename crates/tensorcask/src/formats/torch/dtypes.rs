//! PyTorch's names for dtypes.

use crate::{
    dtype::DType,
    error::{Result, err},
};

/// The storage of bytes that the newer dtypes share.
pub(super) const UNTYPED_STORAGE: &str = "UntypedStorage";

/// Each dtype with its name in `torch`, and the class of its storages if it has one of its own.
const DTYPES: &[(DType, &str, Option<&str>)] = &[
    (DType::Float32, "float32", Some("FloatStorage")),
    (DType::BFloat16, "bfloat16", Some("BFloat16Storage")),
    (DType::Float16, "float16", Some("HalfStorage")),
    (DType::Float64, "float64", Some("DoubleStorage")),
    (DType::Int64, "int64", Some("LongStorage")),
    (DType::Int32, "int32", Some("IntStorage")),
    (DType::Int16, "int16", Some("ShortStorage")),
    (DType::Int8, "int8", Some("CharStorage")),
    (DType::UInt8, "uint8", Some("ByteStorage")),
    (DType::Bool, "bool", Some("BoolStorage")),
    (DType::Complex64, "complex64", Some("ComplexFloatStorage")),
    (DType::Complex128, "complex128", Some("ComplexDoubleStorage")),
    (DType::UInt16, "uint16", None),
    (DType::UInt32, "uint32", None),
    (DType::UInt64, "uint64", None),
    (DType::Float8E4M3Fn, "float8_e4m3fn", None),
    (DType::Float8E4M3Fnuz, "float8_e4m3fnuz", None),
    (DType::Float8E5M2, "float8_e5m2", None),
    (DType::Float8E5M2Fnuz, "float8_e5m2fnuz", None),
    (DType::Float8E8M0Fnu, "float8_e8m0fnu", None),
    (DType::Float4E2M1Fn, "float4_e2m1fn_x2", None),
];

pub(in crate::formats) fn by_name(name: &str) -> Result<DType> {
    let found = DTYPES.iter().find(|(_, known, _)| *known == name);
    found.map(|(dtype, ..)| dtype.clone()).ok_or_else(|| err!(Unsupported, "the dtype torch.{name} is not read"))
}

/// What a storage of this class counts its length in.
pub(super) fn by_storage(class: &str) -> Result<DType> {
    match class {
        UNTYPED_STORAGE | "_UntypedStorage" | "QUInt8Storage" | "QUInt4x2Storage" | "QUInt2x4Storage" => {
            Ok(DType::UInt8)
        }
        "QInt8Storage" => Ok(DType::Int8),
        "QInt32Storage" => Ok(DType::Int32),
        _ => {
            let found = DTYPES.iter().find(|(.., storage)| *storage == Some(class));
            found.map(|(dtype, ..)| dtype.clone()).ok_or_else(|| err!(Unsupported, "the storage {class} is unknown"))
        }
    }
}

/// The name of the dtype, and that of its storage class.
pub(in crate::formats) fn names(dtype: &DType) -> Option<(&'static str, Option<&'static str>)> {
    DTYPES.iter().find(|(known, ..)| known == dtype).map(|&(_, name, storage)| (name, storage))
}
