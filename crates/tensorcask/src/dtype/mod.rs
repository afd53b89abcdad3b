//! Element types.

mod kinds;
mod names;
mod quantization;
mod record;
mod time;

pub use quantization::Quantization;
pub use record::{Field, Record};
pub use time::TimeUnit;

use crate::error::{Result, bail, err};

/// The type of a tensor's elements. Byte order is no part of it: tensors in memory are native-endian.
///
/// ```
/// use tensorcask::{DType, DTypeKind};
///
/// let dtype: DType = "bf16".parse()?;
/// assert_eq!((dtype.to_string(), dtype.kind(), dtype.item_size()), ("bfloat16".into(), DTypeKind::Float, Some(2)));
/// assert_eq!((DType::Float4E2M1Fn.block(), DType::Float4E2M1Fn.size_of(10)?), ((2, 1), 5));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the plain numeric variants are their own description")]
pub enum DType {
    /// One byte; any value but 0 is true.
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float16,
    BFloat16,
    Float32,
    Float64,
    /// NumPy's `float128` on x86: 80 bits in a slot of 16 bytes. Carried, never computed on.
    LongDouble,
    Complex64,
    Complex128,
    /// Two [`LongDouble`](Self::LongDouble)s. Carried, never computed on.
    ComplexLongDouble,
    Float8E3M4,
    Float8E4M3,
    Float8E4M3Fn,
    Float8E4M3Fnuz,
    Float8E4M3B11Fnuz,
    Float8E5M2,
    Float8E5M2Fnuz,
    Float8E8M0Fnu,
    /// Four in three bytes. Carried, never computed on.
    Float6E2M3Fn,
    /// Four in three bytes. Carried, never computed on.
    Float6E3M2Fn,
    /// Two in a byte, the low nibble first.
    Float4E2M1Fn,
    /// So many UTF-32 characters, padded with NULs.
    Str(u32),
    /// So many bytes of text, padded with NULs.
    Bytes(u32),
    /// So many bytes with no meaning.
    Void(u32),
    /// A signed 64-bit count of units since 1970.
    DateTime(TimeUnit),
    /// A signed 64-bit count of units.
    TimeDelta(TimeUnit),
    /// Named fields at fixed offsets.
    Record(Record),
    /// Blocks of quantized floats.
    Quantized(Quantization),
    /// Two in a byte, the low nibble first.
    Int4,
    /// Two in a byte, the low nibble first.
    UInt4,
    /// Four in a byte, the lowest bits first.
    Int2,
    /// Four in a byte, the lowest bits first.
    UInt2,
}

/// The family that a [`DType`] belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants are their own description")]
pub enum DTypeKind {
    Bool,
    Int,
    UInt,
    Float,
    Complex,
    Str,
    Bytes,
    Void,
    DateTime,
    TimeDelta,
    Record,
    Quantized,
}

impl DType {
    /// The family of this type.
    pub fn kind(&self) -> DTypeKind {
        use DType::*;
        match self {
            Bool => DTypeKind::Bool,
            Int2 | Int4 | Int8 | Int16 | Int32 | Int64 => DTypeKind::Int,
            UInt2 | UInt4 | UInt8 | UInt16 | UInt32 | UInt64 => DTypeKind::UInt,
            Float16 | BFloat16 | Float32 | Float64 | LongDouble | Float8E3M4 | Float8E4M3 | Float8E4M3Fn
            | Float8E4M3Fnuz | Float8E4M3B11Fnuz | Float8E5M2 | Float8E5M2Fnuz | Float8E8M0Fnu | Float6E2M3Fn
            | Float6E3M2Fn | Float4E2M1Fn => DTypeKind::Float,
            Complex64 | Complex128 | ComplexLongDouble => DTypeKind::Complex,
            Str(_) => DTypeKind::Str,
            Bytes(_) => DTypeKind::Bytes,
            Void(_) => DTypeKind::Void,
            DateTime(_) => DTypeKind::DateTime,
            TimeDelta(_) => DTypeKind::TimeDelta,
            Record(_) => DTypeKind::Record,
            Quantized(_) => DTypeKind::Quantized,
        }
    }

    /// The smallest run of whole bytes, as (elements, bytes): `(1, 4)` for float32, `(32, 18)` for q4_0.
    pub fn block(&self) -> (usize, usize) {
        use DType::*;
        match self {
            Bool | Int8 | UInt8 | Float8E3M4 | Float8E4M3 | Float8E4M3Fn | Float8E4M3Fnuz | Float8E4M3B11Fnuz
            | Float8E5M2 | Float8E5M2Fnuz | Float8E8M0Fnu => (1, 1),
            Int16 | UInt16 | Float16 | BFloat16 => (1, 2),
            Int32 | UInt32 | Float32 => (1, 4),
            Int64 | UInt64 | Float64 | Complex64 | DateTime(_) | TimeDelta(_) => (1, 8),
            LongDouble | Complex128 => (1, 16),
            ComplexLongDouble => (1, 32),
            Float6E2M3Fn | Float6E3M2Fn => (4, 3),
            Float4E2M1Fn | Int4 | UInt4 => (2, 1),
            Int2 | UInt2 => (4, 1),
            Str(chars) => (1, (*chars as usize).saturating_mul(4)),
            Bytes(bytes) | Void(bytes) => (1, *bytes as usize),
            Record(record) => (1, record.size()),
            Quantized(quantization) => quantization.block(),
        }
    }

    /// The bytes of one element, or `None` if elements share bytes.
    pub fn item_size(&self) -> Option<usize> {
        let (elements, bytes) = self.block();
        (elements == 1).then_some(bytes)
    }

    /// The bytes that `count` elements take.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the elements do not fill whole blocks, and `LimitExceeded` if the size overflows.
    pub fn size_of(&self, count: u64) -> Result<u64> {
        let (elements, bytes) = self.block();
        let blocks = if elements == 1 { count } else { count / elements as u64 };
        if blocks * elements as u64 != count {
            bail!(InvalidArgument, "{self} comes in blocks of {elements} elements, which {count} do not fill");
        }
        let size = blocks.checked_mul(bytes as u64).filter(|&size| size <= i64::MAX as u64);
        size.ok_or_else(|| err!(LimitExceeded, "the size of {count} elements of {self} overflows"))
    }

    /// As [`size_of`](Self::size_of), but elements of under a byte may end within their last block.
    pub(crate) fn padded_size_of(&self, count: u64) -> Result<u64> {
        let multiple = if self.is_sub_byte() { self.block().0 as u64 } else { 1 };
        self.size_of(count.checked_next_multiple_of(multiple).unwrap_or(count))
    }

    /// Whether each element is a few bits of its own, which is not so in a quantized block.
    pub(crate) fn is_sub_byte(&self) -> bool {
        self.is_packed() && self.kind() != DTypeKind::Quantized
    }

    /// The type in which the values of a packed one are shown, which holds them all.
    pub(crate) fn shown_as(&self) -> Self {
        if matches!(self.kind(), DTypeKind::Int | DTypeKind::UInt) { Self::Int32 } else { Self::Float32 }
    }

    /// Whether elements share bytes.
    pub(crate) fn is_packed(&self) -> bool {
        self.block().0 > 1
    }

    /// The size of the units whose bytes are reversed to change byte order; 1 where there is nothing to reverse.
    /// Records are swapped field by field.
    pub(crate) fn swap_unit(&self) -> usize {
        match self.kind() {
            DTypeKind::Complex => self.block().1 / 2,
            DTypeKind::Str => 4,
            DTypeKind::Bytes | DTypeKind::Void | DTypeKind::Record => 1,
            _ => self.item_size().unwrap_or(1),
        }
    }

    /// The multiple that the address of an element must be.
    pub(crate) fn alignment(&self) -> usize {
        self.swap_unit()
    }
}
