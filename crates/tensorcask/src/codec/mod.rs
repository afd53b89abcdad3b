//! Compression codecs.

pub(crate) mod chunk;
pub(crate) mod deflate;
