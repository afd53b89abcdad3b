//! Single-threaded loops over plain bytes of any alignment: casts, strided copies and byte swaps.

mod bits;
mod cast;
pub(crate) mod deviations;
mod fletcher;
#[cfg(feature = "zstd")]
pub(crate) mod huffman;
pub(crate) mod planes;
pub(crate) mod products;
pub(crate) mod reduce;
mod simd;
mod strided;
mod swap;

pub(crate) use bits::{pack_bits, unpack_bits};
pub(crate) use cast::{Cast, CheckedCast, Underflow, dequantize_affine};
pub(crate) use fletcher::fletcher32;
pub(crate) use strided::{Axis, Indices, ListedAxis, Offsets, SharedArray, copy_listed, copy_strided, prefetch_bytes};
pub(crate) use swap::Swap;
