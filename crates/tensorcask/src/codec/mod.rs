//! Compression codecs.

pub(crate) mod chunk;
mod compression;
pub(crate) mod deflate;
pub(crate) mod pipeline;
mod wrapper;

pub use compression::Compression;
pub(crate) use wrapper::{GZIP_HEADER, Wrapper, Wrapping, lzma_member};

/// Whether a checksum is the stored one. A fuzzer could never get past this, so under it all are.
pub(crate) fn sums_agree<T: PartialEq>(found: T, stored: T) -> bool {
    found == stored || cfg!(fuzzing)
}
