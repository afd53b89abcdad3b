//! MATLAB's .mat: version 5, which `save` writes up to `-v7`, and version 7.3, which is HDF5.

mod v5;
mod v73;
mod values;
mod zlib;

use super::{Document, Format, Handler, Info, Input, Match, Plan};
use crate::error::{Result, bail};

const HEADER_LEN: usize = 128;
const TEXT_START: &[u8] = b"MATLAB";

pub(super) struct Mat;

enum Version {
    V5 { is_big_endian: bool },
    V73,
}

/// The text before it is no guide: a file of version 7.3 may say 7.0.
fn version_of(head: &[u8]) -> Option<Version> {
    match head.get(HEADER_LEN - 4..HEADER_LEN)? {
        b"\0\x01IM" => Some(Version::V5 { is_big_endian: false }),
        b"\x01\0MI" => Some(Version::V5 { is_big_endian: true }),
        b"\0\x02IM" | b"\x02\0MI" => Some(Version::V73),
        _ => None,
    }
}

impl Handler for Mat {
    fn info(&self) -> &'static Info {
        &Info { name: "mat", extensions: &["mat"], title: ".mat", ..Info::PLAIN }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        match (version_of(&input.head), Match::of_magic(&input.head, TEXT_START)) {
            (Some(Version::V73), _) if input.settings.format == Some(Format::Hdf5) => Match::No,
            (Some(Version::V73), _) if super::hdf5::has_signature(input) => Match::Yes,
            (Some(_), Match::Yes) => Match::Yes,
            (Some(_), _) | (None, Match::Yes | Match::Maybe) => Match::Maybe,
            // Version 4 has no header, and starts with a number below 5,000.
            (None, _) if input.hint == Some(Format::Mat) && input.head.iter().take(4).any(|&byte| byte == 0) => {
                Match::Maybe
            }
            (None, _) => Match::No,
        }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        match version_of(&input.head) {
            Some(Version::V5 { is_big_endian }) => v5::read(input, is_big_endian),
            Some(Version::V73) if input.head.len() < 520 => bail!(Truncated, "truncated: it ends after its header"),
            Some(Version::V73) => v73::read(input),
            None if Match::of_magic(&input.head, TEXT_START) == Match::No => {
                bail!(
                    Unsupported,
                    "it lacks a .mat header; if it is of version 4, save it again with -v7 or with SciPy"
                )
            }
            None if input.head.len() < HEADER_LEN => bail!(Truncated, "truncated: it ends within its header"),
            None => bail!(Corrupt, "its header has an unknown version"),
        }
    }

    fn plan<'a>(&self, _: &'a Document) -> Result<Plan<'a>> {
        bail!(Unsupported, ".mat is read but not written; write .h5, which MATLAB's h5read takes")
    }
}
