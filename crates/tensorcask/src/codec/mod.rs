//! Compression codecs.

pub(crate) mod deflate;
