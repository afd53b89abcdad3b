//! Compression codecs.

pub(crate) mod chunk;
mod compression;
pub(crate) mod deflate;

pub use compression::Compression;
