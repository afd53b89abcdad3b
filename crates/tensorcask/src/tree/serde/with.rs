//! What to name in `#[serde(with = "…")]`: to compress the tensors under a field, or to store a field as a tensor.
//!
//! ```
//! use tensorcask::{Tensor, with};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Checkpoint {
//!     #[serde(with = "with::Auto")]
//!     weights: Vec<Tensor>,
//!     #[serde(with = "with::Deflate::<9>")]
//!     mask: Tensor,
//!     #[serde(with = "with::AsTensor")]
//!     losses: Vec<f32>,
//! }
//! ```
//!
//! The setting nearest to a tensor counts: its own [`with_compression`](crate::LazyTensor::with_compression), then
//! the fields around it from the inside out, then the [`WriteOptions`](crate::WriteOptions::compression).

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::{
    fault::{describe, mismatch, raise},
    handles::{Compressing, LAZY},
    impls::{deserialize_as, tensor_of},
};
use crate::{
    buffer::try_vec,
    codec::Compression,
    error::Result,
    tensor::{Element, Tensor},
    tree::Value,
};

/// Serializes `value` with a compression for all tensors in it, for a `serialize_with` function of your own.
///
/// # Errors
///
/// Fails if the level is out of range, or if the serializer does.
///
/// # Examples
///
/// ```
/// fn smallest<S: serde::Serializer>(mask: &tensorcask::Tensor, serializer: S) -> Result<S::Ok, S::Error> {
///     tensorcask::with::compression(tensorcask::Compression::Deflate(Some(9)), mask, serializer)
/// }
///
/// #[derive(serde::Serialize)]
/// struct Frame(#[serde(serialize_with = "smallest")] tensorcask::Tensor);
///
/// let frame = Frame(tensorcask::Tensor::from_vec(vec![false; 100_000], &[100_000])?);
/// assert!(tensorcask::WriteOptions::new().format(tensorcask::Format::Cask).to_bytes(&frame)?.len() < 1000);
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub fn compression<T: Serialize + ?Sized, S: Serializer>(
    compression: Compression,
    value: &T,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    compression.check_level().map_err(|error| raise(error, ser::Error::custom))?;
    let _compressing = Compressing::with(compression);
    value.serialize(serializer)
}

macro_rules! codecs {
    ($($(#[$doc:meta])* $name:ident $(<$level:ident>)? => $compression:expr,)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        #[non_exhaustive]
        pub struct $name $(<const $level: i32>)?;

        impl $(<const $level: i32>)? $name $(<$level>)? {
            /// Serializes the field, with this compression for all tensors in it.
            ///
            /// # Errors
            ///
            /// Fails if the serializer does.
            pub fn serialize<T: Serialize + ?Sized, S: Serializer>(field: &T, serializer: S) -> Result<S::Ok, S::Error> {
                compression($compression, field, serializer)
            }

            /// Deserializes the field as usual, since a file says how it is compressed.
            ///
            /// # Errors
            ///
            /// Fails if what is stored does not fit the field.
            pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
                T::deserialize(deserializer)
            }
        }
    )*};
}

codecs! {
    /// [`Compression::None`], within a field or a file that is compressed.
    Uncompressed => Compression::None,
    /// [`Compression::Auto`].
    Auto => Compression::Auto,
    /// [`Compression::Max`].
    Max => Compression::Max,
    /// [`Compression::Lz4`].
    Lz4 => Compression::Lz4,
    /// [`Compression::Deflate`] at a level, as in `Deflate::<9>`.
    Deflate<LEVEL> => Compression::Deflate(Some(LEVEL)),
    /// [`Compression::Gzip`] at a level, as in `Gzip::<9>`.
    Gzip<LEVEL> => Compression::Gzip(Some(LEVEL)),
    /// [`Compression::Zlib`] at a level, as in `Zlib::<9>`.
    Zlib<LEVEL> => Compression::Zlib(Some(LEVEL)),
    /// [`Compression::Zstd`] at a level, as in `Zstd::<19>`.
    Zstd<LEVEL> => Compression::Zstd(Some(LEVEL)),
}

/// Stores a [`Typed`] field as a tensor, and checks its dtype and rank on loading.
#[derive(Debug)]
#[non_exhaustive]
pub struct AsTensor;

impl AsTensor {
    /// Serializes a copy of the field's elements as a tensor.
    ///
    /// # Errors
    ///
    /// Fails if the serializer does.
    pub fn serialize<T: Typed, S: Serializer>(field: &T, serializer: S) -> Result<S::Ok, S::Error> {
        field.to_tree().map_err(|error| raise(error, ser::Error::custom))?.serialize(serializer)
    }

    /// Reads a tensor into the field's own memory.
    ///
    /// # Errors
    ///
    /// Fails if what is stored does not fit the field.
    pub fn deserialize<'de, T: Typed, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        deserialize_as(LAZY, deserializer, |value| T::from_tree(&value))
    }
}

mod sealed {
    use super::{Result, Value};

    #[allow(unreachable_pub, reason = "a sealed trait must be public, and out of reach")]
    pub trait Sealed: Sized {
        fn to_tree(&self) -> Result<Value>;
        fn from_tree(value: &Value) -> Result<Self>;
    }
}

/// What [`AsTensor`] can store: a `Vec` or an array of an [`Element`], an owned ndarray with the feature
/// `ndarray-0_17`, or an `Option` of one of these.
pub trait Typed: sealed::Sealed {}

impl<T: sealed::Sealed> Typed for T {}

fn tensor_from<T: Element>(elements: &[T], shape: &[usize]) -> Result<Value> {
    let mut copy = try_vec(elements.len())?;
    copy.extend_from_slice(elements);
    Ok(Tensor::from_vec(copy, shape)?.into())
}

/// The elements and the shape of a tensor of `T` whose shape `fits`, which `shapes` puts into words.
fn elements_of<'a, T: Element>(
    value: &'a Value,
    shapes: &str,
    fits: impl FnOnce(&[usize]) -> bool,
) -> Result<(Vec<T>, &'a [usize])> {
    let asked = format!("a tensor of {} with {shapes}", T::DTYPE);
    let tensor = tensor_of(value, &asked)?;
    if *tensor.dtype() != T::DTYPE || !fits(tensor.shape()) {
        return Err(tensor.annotate(mismatch(describe(value), asked)));
    }
    let mut elements = try_vec(tensor.len())?;
    elements.resize(tensor.len(), T::default());
    match T::as_bytes_mut(&mut elements) {
        Some(bytes) => tensor.read_into(bytes)?,
        None => elements = tensor.load()?.to_vec()?,
    }
    Ok((elements, tensor.shape()))
}

impl<T: Element> sealed::Sealed for Vec<T> {
    fn to_tree(&self) -> Result<Value> {
        tensor_from(self, &[self.len()])
    }

    fn from_tree(value: &Value) -> Result<Self> {
        Ok(elements_of(value, "rank 1", |shape| shape.len() == 1)?.0)
    }
}

impl<T: Element, const N: usize> sealed::Sealed for [T; N] {
    fn to_tree(&self) -> Result<Value> {
        tensor_from(self, &[N])
    }

    fn from_tree(value: &Value) -> Result<Self> {
        let (elements, _) = elements_of::<T>(value, &format!("shape [{N}]"), |shape| shape == [N])?;
        Ok(std::array::from_fn(|position| elements[position]))
    }
}

impl<T: sealed::Sealed> sealed::Sealed for Option<T> {
    fn to_tree(&self) -> Result<Value> {
        self.as_ref().map_or(Ok(Value::Null), T::to_tree)
    }

    fn from_tree(value: &Value) -> Result<Self> {
        (*value != Value::Null).then(|| T::from_tree(value)).transpose()
    }
}

#[cfg(feature = "ndarray-0_17")]
impl<T: Element, D: ndarray::Dimension> sealed::Sealed for ndarray::Array<T, D> {
    fn to_tree(&self) -> Result<Value> {
        Ok(Tensor::try_from(self.to_owned())?.into())
    }

    fn from_tree(value: &Value) -> Result<Self> {
        let ranks = D::NDIM.map_or("any rank".into(), |rank| format!("rank {rank}"));
        let (elements, shape) = elements_of(value, &ranks, |shape| D::NDIM.is_none_or(|rank| rank == shape.len()))?;
        let array = ndarray::ArrayD::from_shape_vec(shape, elements).and_then(|array| array.into_dimensionality());
        array.map_err(|error| mismatch(describe(value), format_args!("an ndarray ({error})")))
    }
}
