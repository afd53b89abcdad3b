//! The names of dtypes, in both directions.

use std::{fmt, str::FromStr};

use super::{DType, Quantization, TimeUnit};
use crate::error::{Error, Result, bail, err};

/// Each type that takes no parameter, with its long name, its short name and NumPy's code.
const NAMED: &[(DType, &str, &str, &str)] = &[
    (DType::Float32, "float32", "f32", "f4"),
    (DType::Float64, "float64", "f64", "f8"),
    (DType::Float16, "float16", "f16", "f2"),
    (DType::BFloat16, "bfloat16", "bf16", ""),
    (DType::Bool, "bool", "bool", "b1"),
    (DType::Int8, "int8", "int8", "i1"),
    (DType::Int16, "int16", "i16", "i2"),
    (DType::Int32, "int32", "i32", "i4"),
    (DType::Int64, "int64", "i64", "i8"),
    (DType::UInt8, "uint8", "uint8", "u1"),
    (DType::UInt16, "uint16", "u16", "u2"),
    (DType::UInt32, "uint32", "u32", "u4"),
    (DType::UInt64, "uint64", "u64", "u8"),
    (DType::LongDouble, "float128", "f128", "f16"),
    (DType::Complex64, "complex64", "c64", "c8"),
    (DType::Complex128, "complex128", "c128", "c16"),
    (DType::ComplexLongDouble, "complex256", "c256", "c32"),
    (DType::Float8E3M4, "float8_e3m4", "f8_e3m4", ""),
    (DType::Float8E4M3, "float8_e4m3", "f8_e4m3ieee", ""),
    (DType::Float8E4M3Fn, "float8_e4m3fn", "f8_e4m3", ""),
    (DType::Float8E4M3Fnuz, "float8_e4m3fnuz", "f8_e4m3fnuz", ""),
    (DType::Float8E4M3B11Fnuz, "float8_e4m3b11fnuz", "f8_e4m3b11fnuz", ""),
    (DType::Float8E5M2, "float8_e5m2", "f8_e5m2", ""),
    (DType::Float8E5M2Fnuz, "float8_e5m2fnuz", "f8_e5m2fnuz", ""),
    (DType::Float8E8M0Fnu, "float8_e8m0fnu", "f8_e8m0", ""),
    (DType::Float6E2M3Fn, "float6_e2m3fn", "f6_e2m3", ""),
    (DType::Float6E3M2Fn, "float6_e3m2fn", "f6_e3m2", ""),
    (DType::Float4E2M1Fn, "float4_e2m1fn", "f4_e2m1", ""),
    (DType::Int4, "int4", "int4", ""),
    (DType::UInt4, "uint4", "uint4", ""),
    (DType::Int2, "int2", "int2", ""),
    (DType::UInt2, "uint2", "uint2", ""),
];

impl DType {
    fn names(&self) -> Option<&'static (DType, &'static str, &'static str, &'static str)> {
        NAMED.iter().find(|(dtype, ..)| dtype == self)
    }

    /// NumPy's code without the byte order, such as `f4` or `U5`; `None` for records and the types NumPy lacks.
    pub(crate) fn numpy_code(&self) -> Option<String> {
        Some(match self {
            Self::Str(chars) => format!("U{chars}"),
            Self::Bytes(bytes) => format!("S{bytes}"),
            Self::Void(bytes) => format!("V{bytes}"),
            Self::DateTime(unit) => format!("M8{}", unit.suffix()),
            Self::TimeDelta(unit) => format!("m8{}", unit.suffix()),
            _ => self.names().map(|names| names.3).filter(|code| !code.is_empty())?.to_owned(),
        })
    }

    /// The inverse of [`numpy_code`](Self::numpy_code), which also knows NumPy's long names and one-letter codes.
    pub(crate) fn from_numpy_code(code: &str) -> Option<Self> {
        let code = match code {
            "" => return None,
            "?" => "b1",
            "b" => "i1",
            "B" => "u1",
            "h" => "i2",
            "H" => "u2",
            "i" => "i4",
            "I" => "u4",
            "q" => "i8",
            "Q" => "u8",
            "e" | "half" => "f2",
            "f" | "single" => "f4",
            "d" | "double" => "f8",
            "F" => "c8",
            "D" => "c16",
            other => other,
        };
        if let Some((dtype, ..)) = NAMED.iter().find(|(_, long, _, numpy)| code == *numpy || code == *long) {
            return Some(dtype.clone());
        }
        let after = |short: &str, long: &str| code.strip_prefix(short).or_else(|| code.strip_prefix(long));
        if let Some(suffix) = after("M8", "datetime64") {
            return TimeUnit::from_suffix(suffix).map(Self::DateTime);
        }
        if let Some(suffix) = after("m8", "timedelta64") {
            return TimeUnit::from_suffix(suffix).map(Self::TimeDelta);
        }
        let (letter, digits) = code.split_at_checked(1)?;
        let count = digits.parse().ok().filter(|_| !digits.starts_with('+'))?;
        match letter {
            "U" => Some(Self::Str(count)),
            "S" | "a" => Some(Self::Bytes(count)),
            "V" => Some(Self::Void(count)),
            _ => None,
        }
    }
}

/// Prints the NumPy or ml_dtypes name (`float32`), or with `{:#}` the short one (`f32`).
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.names()) {
            (_, Some((_, long, short, _))) => f.pad(if f.alternate() { short } else { long }),
            (Self::Record(_), _) => f.pad("record"),
            (Self::Quantized(quantization), _) => f.pad(quantization.name()),
            _ => {
                let order = if self.swap_unit() > 1 { '<' } else { '|' };
                f.pad(&format!("{order}{}", self.numpy_code().unwrap_or_default()))
            }
        }
    }
}

/// Takes long names (`float32`), short names in any case (`f32`, `BF16`) and NumPy's codes (`f4`, `<U5`).
///
/// A bare `i8` or `u8` is refused, since it has 8 bits in Rust and 8 bytes in NumPy. Otherwise a bare name counts bits
/// (`f16` is float16), and one with a byte order counts bytes (`<i8` is int64). `f8` is float64.
impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is = |name: &str| name.eq_ignore_ascii_case(text);
        let found = match text.strip_prefix(['<', '>', '=', '|']) {
            Some(code) => Self::from_numpy_code(code),
            None if matches!(text, "i8" | "u8") => {
                let int = if text == "i8" { "int" } else { "uint" };
                bail!(InvalidArgument, "{text:?} is {int}8 in Rust and {int}64 in NumPy; write the full name");
            }
            // safetensors' names, which must not pass for NumPy's `U8` and `f4`.
            None if text == "I8" => Some(Self::Int8),
            None if text == "U8" => Some(Self::UInt8),
            None if text == "F4" => Some(Self::Float4E2M1Fn),
            None => (NAMED.iter().find(|(_, long, short, _)| is(long) || is(short)).map(|names| names.0.clone()))
                .or_else(|| Quantization::all().find(|q| is(q.name())).map(Self::Quantized))
                .or_else(|| Self::from_numpy_code(text)),
        };
        found.ok_or_else(|| err!(InvalidArgument, "unknown dtype {text:?}; try a name such as float32, bf16 or <U5"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_parses_back() {
        let others = ["<U5", "|S3", "|V2", "<M8[ns]", "<m8[15m]", "<m8", "q4_k"].map(|name| {
            let dtype: DType = name.parse().unwrap();
            assert_eq!(dtype.to_string(), name);
            dtype
        });
        for dtype in NAMED.iter().map(|names| &names.0).chain(&others) {
            assert_eq!(&dtype.to_string().parse::<DType>().unwrap(), dtype);
            assert_eq!(&format!("{dtype:#}").parse::<DType>().unwrap(), dtype);
        }
    }

    #[test]
    fn bits_and_bytes_are_told_apart() {
        let cases = [
            ("I8", DType::Int8),
            ("<i8", DType::Int64),
            ("f16", DType::Float16),
            ("<f16", DType::LongDouble),
            ("f4", DType::Float32),
            ("F4", DType::Float4E2M1Fn),
            ("F32", DType::Float32),
            ("U8", DType::UInt8),
            ("<U8", DType::Str(8)),
        ];
        for (name, dtype) in cases {
            assert_eq!(name.parse::<DType>().unwrap(), dtype, "{name}");
        }
        for bad in ["", "<", "i8", "u8", "record", "U+3", "M8[3]", "M8[0s]", "é3"] {
            assert!(bad.parse::<DType>().is_err(), "{bad}");
        }
    }
}
