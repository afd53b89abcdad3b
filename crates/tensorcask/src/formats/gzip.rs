//! A gzip wrapper around a file of any format. Those of bzip2, xz and zstd are only read.

use super::{Document, Format, Input};
use crate::{
    codec::{Compression, GZIP_HEADER, Wrapper},
    engine::{Item, stream},
    error::Result,
    parallel::Job,
    storage::{Output, Spool},
    zip::CHUNK,
};

/// A wrapper states no reliable size and cannot be sliced, so the file is unpacked once, to memory or a temporary file.
pub(super) fn read(input: &Input<'_>, wrapper: Wrapper) -> Result<(Format, Document)> {
    let inner = Spool::drain(input.unpack(wrapper, &input.file)?, &input.settings.workers.job(0))?;
    let (format, mut contents) = input.member(input.name.clone(), inner)?.read()?;
    let compression = if wrapper == Wrapper::Gzip { Compression::Gzip(None) } else { Compression::Zstd(None) };
    contents.provenance.has_checksums |= wrapper.has_checksum(&input.head);
    Ok((format, Document { compression, ..contents }))
}

/// Writes the items as one gzip member, compressed on all threads.
pub(super) fn write(mut items: Vec<Item>, level: Option<u32>, job: &Job, output: &mut Output<'_>) -> Result<()> {
    items.iter_mut().for_each(|item| item.grain = CHUNK);
    let (mut crc, mut len) = (crc32fast::Hasher::new(), 0u32);
    output.write(&GZIP_HEADER)?;
    let encode = |piece: &crate::engine::Piece<'_>| super::zipped::deflate(piece, level, piece.item + 1 == items.len());
    stream(&items, job, super::zipped::DEFLATE_EFFORT, encode, |piece, encoded| {
        crc.combine(&encoded.crc);
        len = len.wrapping_add(piece.len() as u32);
        output.write(&encoded.deflated)
    })?;
    output.write(&[crc.finalize().to_le_bytes(), len.to_le_bytes()].concat())
}
