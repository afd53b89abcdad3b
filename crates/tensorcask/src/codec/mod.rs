//! Compression codecs.

pub(crate) mod chunk;
mod compression;
pub(crate) mod deflate;
mod wrapper;

pub use compression::Compression;
pub(crate) use wrapper::{GZIP_HEADER, Wrapper, Wrapping};
