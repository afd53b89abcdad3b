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
    fault::raise,
    handles::Compressing,
    typed::{Load, Store},
};
use crate::{codec::Compression, error::Result};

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

/// Stores the arrays in a [`Typed`] field as tensors, and checks their dtype and rank on loading. Other serde formats,
/// such as JSON, get the field as they would without the attribute.
#[derive(Debug)]
#[non_exhaustive]
pub struct AsTensor;

impl AsTensor {
    /// Serializes a copy of each array as a tensor; an `ArcArray` is shared.
    ///
    /// # Errors
    ///
    /// Fails if the serializer does.
    pub fn serialize<T: Storable + ?Sized, S: Serializer>(field: &T, serializer: S) -> Result<S::Ok, S::Error> {
        field.store(serializer)
    }

    /// Reads each tensor into the field's own memory.
    ///
    /// # Errors
    ///
    /// Fails if what is stored does not fit the field.
    pub fn deserialize<'de, T: Typed, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        T::load(deserializer)
    }
}

/// What [`AsTensor`] can store and load: a `Vec`, a boxed slice or an array of a [`Row`](crate::Row); an `Array` or an
/// `ArcArray` with the feature `ndarray-0_17`; and an `Option`, a `Vec`, a `HashMap` or a `BTreeMap` of these.
pub trait Typed: Storable + Load {}

impl<T: Store + Load> Typed for T {}

/// What [`AsTensor`] can store: all that is [`Typed`], references to that, slices and ndarray views.
pub trait Storable: Store {}

impl<T: Store + ?Sized> Storable for T {}
