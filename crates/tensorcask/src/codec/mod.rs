//! Compression codecs.

#[allow(dead_code, unused_imports)]
pub(crate) mod chunk;
mod compression;
pub(crate) mod deflate;

pub use compression::Compression;
