//! Questions about the family of a dtype.

use super::{DType, DTypeKind};

/// ```
/// use tensorcask::DType;
///
/// assert!(DType::BFloat16.is_float() && !DType::Complex64.is_float() && DType::Complex64.is_complex());
/// assert!(DType::Int4.is_integer() && DType::Int4.is_signed_integer() && DType::UInt8.is_unsigned_integer());
/// assert!(DType::Bool.is_bool() && !DType::Bool.is_numeric() && DType::Str(8).is_string());
/// let blocks: DType = "q4_0".parse()?;
/// assert!(blocks.is_quantized() && blocks.is_numeric() && !blocks.is_float());
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl DType {
    /// Whether this is `Bool`.
    pub fn is_bool(&self) -> bool {
        self.kind() == DTypeKind::Bool
    }

    /// Whether this is an integer, signed or not.
    pub fn is_integer(&self) -> bool {
        self.is_signed_integer() || self.is_unsigned_integer()
    }

    /// Whether this is a signed integer.
    pub fn is_signed_integer(&self) -> bool {
        self.kind() == DTypeKind::Int
    }

    /// Whether this is an unsigned integer.
    pub fn is_unsigned_integer(&self) -> bool {
        self.kind() == DTypeKind::UInt
    }

    /// Whether this is a real float of any width. Complex and quantized types are not.
    pub fn is_float(&self) -> bool {
        self.kind() == DTypeKind::Float
    }

    /// Whether this is a complex number.
    pub fn is_complex(&self) -> bool {
        self.kind() == DTypeKind::Complex
    }

    /// Whether this comes in blocks of quantized floats.
    pub fn is_quantized(&self) -> bool {
        self.kind() == DTypeKind::Quantized
    }

    /// Whether this is an integer, a float, a complex number or quantized. As in NumPy, a bool is not.
    pub fn is_numeric(&self) -> bool {
        self.is_integer() || self.is_float() || self.is_complex() || self.is_quantized()
    }

    /// Whether this is text, of characters or of bytes.
    pub fn is_string(&self) -> bool {
        matches!(self.kind(), DTypeKind::Str | DTypeKind::Bytes)
    }
}
