//! The compression methods besides deflate that Python's zipfile, 7-Zip and others write. They are only read.

use std::io::Read;

use crate::{
    codec::{Wrapper, lzma_member},
    error::Result,
};

#[derive(Clone, Copy)]
pub(super) enum Method {
    Lzma,
    /// The member is a whole file of this kind.
    Wrapped(Wrapper),
}

impl Method {
    pub(super) fn of(number: u16) -> Option<Self> {
        match number {
            12 => Some(Self::Wrapped(Wrapper::Bzip2)),
            14 => Some(Self::Lzma),
            93 => Some(Self::Wrapped(Wrapper::Zstd)),
            95 => Some(Self::Wrapped(Wrapper::Xz)),
            _ => None,
        }
    }

    /// The contents of a member that should have `len` bytes.
    pub(super) fn decoder(self, stored: impl Read + Send + 'static, len: u64) -> Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Lzma => lzma_member(stored, len)?,
            Self::Wrapped(wrapper) => Box::new(wrapper.unwrap(stored)?),
        })
    }
}
