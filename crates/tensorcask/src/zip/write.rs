//! Writes zip files with aligned members, from pieces that were checksummed and compressed in parallel.

use std::ops::Range;

use crc32fast::Hasher;

use super::{
    DATA_DESCRIPTOR, DEFLATED, END_OF_DIRECTORY, HAS_DESCRIPTOR, LOCAL_HEADER, LOCAL_HEADER_LEN, STORED, sozip,
};
use crate::{
    codec::deflate::compress_chunk,
    error::{Result, bail},
    storage::Output,
};

/// The raw size of the independent chunks of a deflated member.
pub(crate) const CHUNK: usize = 256 << 10;
const ALIGNMENT: u64 = 64;
/// The extra field that Android's zipalign pads with.
const PADDING_FIELD: u16 = 0xD935;
const MIN_PADDING: usize = 6;
const ZIP64_FIELD: u16 = 1;
const UTF8_NAME: u16 = 1 << 11;
/// 1980-01-01, the earliest date, so that the same input gives the same bytes.
const DATE: u16 = 0x21;
const FULL: u64 = u32::MAX as u64;
/// A member this large gets 64-bit sizes, with room for deflate to make it larger.
const LARGE: u64 = FULL - FULL / 8;

/// With the two records of zip64.
pub(super) const MAX_END_RECORD: u64 = 98;

/// The checksum, and perhaps the compressed form, of a piece of a member.
#[derive(Default)]
pub(crate) struct Encoded {
    pub(crate) crc: Hasher,
    pub(crate) deflated: Vec<u8>,
    ends: Vec<usize>,
}

impl Encoded {
    /// Adds a [`CHUNK`] of the member, or its shorter last one.
    pub(crate) fn deflate(&mut self, raw: &[u8], level: Option<u32>, is_last: bool) {
        self.crc.update(raw);
        compress_chunk(raw, level, is_last, &mut self.deflated);
        self.ends.push(self.deflated.len());
    }
}

#[derive(Default)]
struct Member {
    name: Vec<u8>,
    comment: &'static str,
    method: u16,
    flags: u16,
    len: u64,
    stored_len: u64,
    crc: Hasher,
    offset: u64,
}

/// Little-endian fields, one after the other.
macro_rules! fields {
    ($($value:expr),* $(,)?) => { [$(&$value.to_le_bytes()[..]),*].concat() };
}

/// An extra field of `len` bytes in all, or nothing if none is that short.
fn padding_field(len: usize) -> Vec<u8> {
    if len < MIN_PADDING {
        return Vec::new();
    }
    let mut field = fields![PADDING_FIELD, len as u16 - 4, ALIGNMENT as u16];
    field.resize(len, 0);
    field
}

pub(super) fn needs_zip64(count: u64, directory: &Range<u64>) -> bool {
    count >= 0xFFFF || directory.start >= FULL || directory.end - directory.start >= FULL
}

/// What follows a directory of `count` entries.
pub(super) fn end_record(count: u64, directory: &Range<u64>) -> Vec<u8> {
    let (start, len) = (directory.start, directory.end - directory.start);
    let mut records = Vec::new();
    if needs_zip64(count, directory) {
        let record = fields![44u64, 45u16, 45u16, 0u32, 0u32, count, count, len, start];
        records = [b"PK\x06\x06", &record[..], b"PK\x06\x07", &fields![0u32, directory.end, 1u32]].concat();
    }
    let count = count.min(0xFFFF) as u16;
    let end = fields![0u16, 0u16, count, count, len.min(FULL) as u32, start.min(FULL) as u32, 0u16];
    [&records[..], END_OF_DIRECTORY, &end].concat()
}

impl Member {
    fn is_large(&self) -> bool {
        self.len >= LARGE
    }

    /// The fields that the local and the central header share, up to the length of the name.
    fn common(&self, is_zip64: bool, crc: u32, (stored_len, len): (u64, u64)) -> Vec<u8> {
        let version: u16 = if is_zip64 { 45 } else { 20 };
        fields![
            version,
            self.flags,
            self.method,
            0u16,
            DATE,
            crc,
            stored_len as u32,
            len as u32,
            self.name.len() as u16
        ]
    }

    fn local_header(&self, aligned: bool) -> Vec<u8> {
        let (crc, sizes) = match self.flags & HAS_DESCRIPTOR {
            0 => (self.crc.clone().finalize(), (self.stored_len, self.len)),
            _ => (0, (0, 0)),
        };
        let mut extra = if self.is_large() { fields![ZIP64_FIELD, 16u16, sizes.1, sizes.0] } else { Vec::new() };
        let end = self.offset + (LOCAL_HEADER_LEN + self.name.len() + extra.len()) as u64;
        if aligned && !end.is_multiple_of(ALIGNMENT) {
            extra.extend(padding_field(((end + MIN_PADDING as u64).next_multiple_of(ALIGNMENT) - end) as usize));
        }
        let common = self.common(self.is_large(), crc, if self.is_large() { (FULL, FULL) } else { sizes });
        [LOCAL_HEADER, &common[..], &fields![extra.len() as u16], &self.name, &extra].concat()
    }

    fn central_header(&self, padding: usize) -> Vec<u8> {
        let sizes = if self.is_large() { (FULL, FULL) } else { (self.stored_len, self.len) };
        let mut wide = if self.is_large() { fields![self.len, self.stored_len] } else { Vec::new() };
        if self.offset >= FULL {
            wide.extend(self.offset.to_le_bytes());
        }
        let mut extra = if wide.is_empty() { wide } else { [fields![ZIP64_FIELD, wide.len() as u16], wide].concat() };
        let common = self.common(!extra.is_empty(), self.crc.clone().finalize(), sizes);
        extra.extend(padding_field(padding));
        let (made_on_unix, plain_file) = (0x032Du16, 0o100644u32 << 16);
        let (comment, offset) = (self.comment.as_bytes(), self.offset.min(FULL) as u32);
        let rest = fields![extra.len() as u16, comment.len() as u16, 0u16, 0u16, plain_file, offset];
        [b"PK\x01\x02", &fields![made_on_unix][..], &common, &rest, &self.name, &extra, comment].concat()
    }
}

#[derive(Default)]
pub(crate) struct ZipWriter {
    /// Where the zip file starts in the output.
    start: u64,
    directory: Vec<u8>,
    count: u64,
    member: Member,
    has_header: bool,
    chunk_ends: Vec<u64>,
}

impl ZipWriter {
    /// For a zip file that is a range of the output, from `start` on.
    pub(crate) fn starting_at(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    pub(crate) fn check_name(name: &str) -> Result<()> {
        // The name of the index is a little longer.
        if name.len() > u16::MAX as usize - 16 || name.contains('\0') {
            bail!(Lossy, "a name in a zip file can hold no NUL, and at most 65,519 bytes; rename it");
        }
        Ok(())
    }

    /// Starts a member of `len` bytes.
    pub(crate) fn begin(&mut self, name: &str, len: u64, deflated: bool) {
        let (method, flags) = (if deflated { DEFLATED } else { STORED }, if name.is_ascii() { 0 } else { UTF8_NAME });
        self.member = Member { name: name.into(), method, flags, len, ..Member::default() };
        self.has_header = false;
        self.chunk_ends.clear();
    }

    /// Sets what the directory says about the member that has just begun.
    pub(crate) fn comment(&mut self, comment: &'static str) {
        self.member.comment = comment;
    }

    /// Writes the next piece of the member: its `raw` parts, or their deflated form.
    pub(crate) fn write(
        &mut self,
        raw: [&[u8]; 2],
        encoded: Encoded,
        is_last: bool,
        output: &mut Output<'_>,
    ) -> Result<()> {
        let member = &mut self.member;
        let is_stored = member.method == STORED;
        let parts = if is_stored { raw } else { [&encoded.deflated[..], &[]] };
        self.chunk_ends.extend(encoded.ends.iter().map(|&end| member.stored_len + end as u64));
        member.stored_len += (parts[0].len() + parts[1].len()) as u64;
        member.crc.combine(&encoded.crc);
        let had_header = std::mem::replace(&mut self.has_header, true);
        if !had_header {
            member.offset = output.position() - self.start;
            if !is_last && !output.can_patch() {
                member.flags |= HAS_DESCRIPTOR;
            }
            output.write(&member.local_header(is_stored))?;
        }
        parts.iter().try_for_each(|part| output.write(part))?;
        if !is_last {
            return Ok(());
        }
        if member.flags & HAS_DESCRIPTOR != 0 {
            let sizes = match member.is_large() {
                true => fields![member.stored_len, member.len],
                false => fields![member.stored_len as u32, member.len as u32],
            };
            output.write(&[DATA_DESCRIPTOR, &fields![member.crc.clone().finalize()][..], &sizes].concat())?;
        } else if had_header {
            output.patch(self.start + member.offset, &member.local_header(is_stored))?;
        }
        self.directory.extend(member.central_header(0));
        self.count += 1;
        if self.chunk_ends.len() > 1 {
            let index = sozip::index(CHUNK, member.len, &self.chunk_ends);
            let (name, flags, len) = (sozip::index_name(&member.name), member.flags & UTF8_NAME, index.len() as u64);
            let mut hidden = Member { name, flags, len, stored_len: len, ..Member::default() };
            hidden.crc.update(&index);
            output.write(&[hidden.local_header(false), index].concat())?;
        }
        Ok(())
    }

    /// The entries of the members so far.
    pub(super) fn directory(&self) -> &[u8] {
        &self.directory
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// Makes the last entry longer by `len` bytes, unless those are too few for a field.
    pub(super) fn pad_directory(&mut self, len: usize) {
        self.directory.truncate(self.directory.len() - self.member.central_header(0).len());
        self.directory.extend(self.member.central_header(len));
    }

    pub(crate) fn finish(self, output: &mut Output<'_>) -> Result<()> {
        let start = output.position() - self.start;
        output.write(&self.directory)?;
        output.write(&end_record(self.count, &(start..start + self.directory.len() as u64)))
    }
}

#[cfg(test)]
mod tests {
    use std::{io, sync::Arc};

    use super::*;
    use crate::{
        limits::Limits,
        storage::{
            Region, Source,
            recorder::{Recorder, Step},
        },
        zip::Zip,
    };

    /// Bytes that follow this many zeros.
    struct Late(u64, Vec<u8>);

    impl Source for Late {
        fn size(&self) -> io::Result<u64> {
            Ok(self.0 + self.1.len() as u64)
        }

        fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
            for (at, byte) in (offset..).zip(buffer) {
                *byte = at.checked_sub(self.0).map_or(0, |at| self.1[at as usize]);
            }
            Ok(())
        }
    }

    #[test]
    fn sizes_and_offsets_past_4_gib_get_zip64_records() {
        let (start, recorder, mut zip) = (4_700_000_000, Recorder::default(), ZipWriter::default());
        let mut output = Output::medium(&recorder, start);
        zip.begin("large", 5 << 30, true);
        zip.write([&[], &[]], Encoded { deflated: vec![0; 9], ..Encoded::default() }, true, &mut output).unwrap();
        zip.begin("small", 3, false);
        zip.write([b"a", b"bc"], Encoded::default(), true, &mut output).unwrap();
        zip.finish(&mut output).unwrap();
        output.flush().unwrap();

        let Some(Step::Write(_, bytes)) = recorder.steps.take().pop() else { panic!("there should be one write") };
        let zip = Zip::open(&Region::of_source(Arc::new(Late(start, bytes))).unwrap(), &Limits::new()).unwrap();
        let [large, small] = &zip.entries[..] else { panic!("there should be two entries") };
        assert_eq!((large.len, large.stored_len, large.header_offset), (5 << 30, 9, start));
        assert_eq!(zip.member(small).unwrap().contents.read(0, 3).unwrap(), b"abc");
    }
}
