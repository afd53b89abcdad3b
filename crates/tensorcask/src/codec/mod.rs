//! Compression codecs.

pub(crate) mod chunk;
mod compression;
pub(crate) mod deflate;
#[cfg(feature = "arrow")]
pub(crate) mod zstd_stream;

pub use compression::Compression;
