//! The constants, classes and functions that a pickle may name and still be written again. None runs foreign code.

use super::pickle::Name;

const DTYPES: &str = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 \
    complex32 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu \
    float4_e2m1fn_x2 qint8 quint8 qint32 quint4x2 quint2x4";
const SCHEMES: &str = "per_tensor_affine per_tensor_symmetric per_channel_affine per_channel_symmetric \
    per_channel_affine_float_qparams";
const BUILTIN_CLASSES: &str = "bool int float str list tuple dict set";

/// The module and the name of the constant that `text`, such as `torch.float16`, stands for.
pub(super) fn constant(text: &str) -> Option<Name<'_>> {
    let (module, name) = text.split_once('.')?;
    let is_in = |names: &str| names.split(' ').any(|known| known == name);
    let is_known = match module {
        "torch" => is_in(DTYPES) || is_in(SCHEMES),
        "builtins" => is_in(BUILTIN_CLASSES),
        _ => false,
    };
    is_known.then_some((module, name))
}

pub(super) fn is_path_class(name: &str) -> bool {
    matches!(name, "PosixPath" | "WindowsPath" | "PurePosixPath" | "PureWindowsPath")
}
