//! A gzip wrapper around a file of any format.

use std::io::BufReader;

use flate2::bufread::MultiGzDecoder;

use super::{Contents, Format, Input};
use crate::{
    codec::Compression,
    engine::{Item, stream},
    error::{ErrorKind, Result, err},
    parallel::Job,
    storage::{Output, Spool},
    zip::CHUNK,
};

/// Deflate, no name, no time, unknown system.
pub(super) const HEADER: [u8; 10] = [0x1F, 0x8B, 8, 0, 0, 0, 0, 0, 0, 255];

pub(super) fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(&HEADER[..2])
}

/// Gzip states no reliable size and cannot be sliced, so the file is inflated once, to memory or a temporary file.
pub(super) fn read(input: &Input<'_>) -> Result<(Format, Contents)> {
    let decoder = MultiGzDecoder::new(BufReader::with_capacity(CHUNK, input.file.stream()?));
    let inflated = Spool::drain(decoder, &input.settings.workers.job(0)).map_err(|error| {
        let is_damage = error.io_error().is_some_and(|io| io.kind() == std::io::ErrorKind::InvalidInput);
        match error.kind() {
            ErrorKind::Truncated => err!(Truncated, "truncated: the gzip stream ends early"),
            _ if is_damage && error.reason().contains("checksum") => err!(Checksum, "{}", error.reason()),
            _ if is_damage => err!(Corrupt, "{}", error.reason()),
            _ => error,
        }
    })?;
    let (format, contents) = input.member(input.name.clone(), inflated)?.read()?;
    Ok((format, Contents { compression: Compression::Gzip(None), has_checksums: true, ..contents }))
}

/// Writes the items as one gzip member, compressed on all threads.
pub(super) fn write(mut items: Vec<Item>, level: Option<u32>, job: &Job, output: &mut Output<'_>) -> Result<()> {
    items.iter_mut().for_each(|item| item.grain = CHUNK);
    let (mut crc, mut len) = (crc32fast::Hasher::new(), 0u32);
    output.write(&HEADER)?;
    let encode = |piece: &crate::engine::Piece<'_>| super::zipped::deflate(piece, level, piece.item + 1 == items.len());
    stream(&items, job, super::zipped::DEFLATE_EFFORT, encode, |piece, encoded| {
        crc.combine(&encoded.crc);
        len = len.wrapping_add(piece.len() as u32);
        output.write(&encoded.deflated)
    })?;
    output.write(&[crc.finalize().to_le_bytes(), len.to_le_bytes()].concat())
}
