//! The Rust types that stand for dtypes.

use crate::dtype::DType;

mod sealed {
    #[allow(unreachable_pub, reason = "a sealed trait must be public, and out of reach")]
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Default + Send + Sync {
        /// The elements as bytes to be written to, unless some bit patterns are no element.
        fn as_bytes_mut(_: &mut [Self]) -> Option<&mut [u8]> {
            None
        }
    }
}

/// A Rust type that is the element of a dtype: `bool`, the integers up to 64 bits, `f32` and `f64`; with the
/// feature `half-2` also `f16` and `bf16`, and with `num-complex-0_4` `Complex<f32>` and `Complex<f64>`.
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

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {
            fn as_bytes_mut(elements: &mut [Self]) -> Option<&mut [u8]> {
                Some(bytemuck::cast_slice_mut(elements))
            }
        }
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

impl sealed::Sealed for bool {}
impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

elements!(f32 => Float32, f64 => Float64);
elements!(i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64);
elements!(u8 => UInt8, u16 => UInt16, u32 => UInt32, u64 => UInt64);
#[cfg(feature = "half-2")]
elements!(half::f16 => Float16, half::bf16 => BFloat16);
#[cfg(feature = "num-complex-0_4")]
elements!(num_complex::Complex<f32> => Complex64, num_complex::Complex<f64> => Complex128);

/// The element in `bytes`. Only a bool can have a bad bit pattern, and any but 0 means true.
pub(super) fn read<T: Element>(bytes: &[u8]) -> T {
    bytemuck::checked::try_pod_read_unaligned(bytes).unwrap_or_else(|_| bytemuck::checked::pod_read_unaligned(&[1]))
}
