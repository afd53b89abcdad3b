//! The Rust types that stand for dtypes.

use crate::dtype::DType;

mod sealed {
    #[allow(unreachable_pub, reason = "a sealed trait must be public, and out of reach")]
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Default + Send + Sync {
        /// A stand-in with the same serde form, which other crates' types have only with a feature of theirs.
        type Serde: serde::Serialize + serde::de::DeserializeOwned + Clone;

        fn to_serde(&self) -> Self::Serde;

        fn from_serde(stand_in: Self::Serde) -> Self;

        /// The elements as bytes to be written to, unless some bit patterns are no element.
        fn as_bytes_mut(_: &mut [Self]) -> Option<&mut [u8]> {
            None
        }
    }
}

/// A Rust type that is the element of a dtype: `bool`, the integers up to 64 bits, `f32` and `f64`; with the
/// feature `half-2` also `f16` and `bf16`, and with `num-complex-0_4` `Complex<f32>` and `Complex<f64>`.
/// `usize` and `isize` are the integers of their width.
///
/// ```
/// use tensorcask::{DType, Element, Tensor};
///
/// fn vector<T: Element>(elements: &[T]) -> tensorcask::Result<Tensor> {
///     Tensor::from_vec(elements.to_vec(), &[elements.len()])
/// }
/// assert_eq!(vector(&[1u16, 2])?.dtype(), &DType::UInt16);
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub trait Element: sealed::Sealed {
    /// The dtype of a tensor of such elements.
    const DTYPE: DType;
}

macro_rules! element {
    ($rust:ty => $dtype:expr, $serde:ty, $to:expr, $from:expr) => {
        impl sealed::Sealed for $rust {
            type Serde = $serde;

            fn to_serde(&self) -> $serde {
                $to(*self)
            }

            fn from_serde(stand_in: $serde) -> Self {
                $from(stand_in)
            }

            fn as_bytes_mut(elements: &mut [Self]) -> Option<&mut [u8]> {
                Some(bytemuck::cast_slice_mut(elements))
            }
        }
        impl Element for $rust {
            const DTYPE: DType = $dtype;
        }
    };
}

macro_rules! elements {
    ($($rust:ty => $dtype:expr),*) => {$(
        element!($rust => $dtype, $rust, std::convert::identity, std::convert::identity);
    )*};
}

impl sealed::Sealed for bool {
    type Serde = Self;

    fn to_serde(&self) -> Self {
        *self
    }

    fn from_serde(flag: Self) -> Self {
        flag
    }
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

elements!(f32 => DType::Float32, f64 => DType::Float64);
elements!(i8 => DType::Int8, i16 => DType::Int16, i32 => DType::Int32, i64 => DType::Int64);
elements!(u8 => DType::UInt8, u16 => DType::UInt16, u32 => DType::UInt32, u64 => DType::UInt64);
#[cfg(target_pointer_width = "64")]
elements!(isize => DType::Int64, usize => DType::UInt64);
#[cfg(target_pointer_width = "32")]
elements!(isize => DType::Int32, usize => DType::UInt32);

#[cfg(feature = "half-2")]
mod halves {
    use half::{bf16, f16};

    use super::{DType, Element, sealed};

    element!(f16 => DType::Float16, u16, f16::to_bits, f16::from_bits);
    element!(bf16 => DType::BFloat16, u16, bf16::to_bits, bf16::from_bits);
}

#[cfg(feature = "num-complex-0_4")]
mod complex {
    use num_complex::Complex;

    use super::{DType, Element, sealed};

    fn to_pair<T>(number: Complex<T>) -> (T, T) {
        (number.re, number.im)
    }

    fn from_pair<T>((re, im): (T, T)) -> Complex<T> {
        Complex { re, im }
    }

    element!(Complex<f32> => DType::Complex64, (f32, f32), to_pair, from_pair);
    element!(Complex<f64> => DType::Complex128, (f64, f64), to_pair, from_pair);
}

/// The element in `bytes`. Only a bool can have a bad bit pattern, and any but 0 means true.
pub(crate) fn read<T: Element>(bytes: &[u8]) -> T {
    bytemuck::checked::try_pod_read_unaligned(bytes).unwrap_or_else(|_| bytemuck::checked::pod_read_unaligned(&[1]))
}
