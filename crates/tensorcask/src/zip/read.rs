//! The directory of a zip file, and its members as payloads.

use std::{io, ops::Range};

use rawzip::{ErrorKind, MAX_CENTRAL_DIRECTORY_RECORD_SIZE, ReaderAt, ZipLocator};

use super::{DEFLATED, HAS_DESCRIPTOR, LOCAL_HEADER, LOCAL_HEADER_LEN, STORED, method::Method, number, sozip};
use crate::{
    codec::deflate::Inflater,
    error::{Error, Result, bail, err},
    limits::{Limits, check_expansion},
    parallel::Job,
    storage::Region,
};

/// No deflate stream grows by more than this.
const MAX_INFLATION: u64 = 1032;
/// The bytes of an entry of the directory before its name.
const CENTRAL_HEADER_LEN: usize = 46;
const END_RECORD_LEN: u64 = 22;
/// The end record, with the longest comment.
pub(super) const END_RECORD_REACH: u64 = END_RECORD_LEN + 0xFFFF;

#[derive(Clone)]
pub(crate) struct Zip {
    pub(super) file: Region,
    /// In the order of the directory, with folders and repeated names.
    pub(crate) entries: Vec<Entry>,
    /// Its entries, without the end record.
    directory: Range<u64>,
    /// Whether the end record has one.
    pub(crate) has_comment: bool,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) crc: u32,
    /// The size of the contents.
    pub(crate) len: u64,
    pub(crate) comment: Vec<u8>,
    raw_name: Vec<u8>,
    method: u16,
    flags: u16,
    pub(super) stored_len: u64,
    pub(super) header_offset: u64,
    /// Set if the member takes what the file unfolds to past its limit.
    refusal: Option<Error>,
}

/// The contents of an entry.
pub(crate) struct Member {
    /// Without the CRC; see [`checked`](Self::checked).
    pub(crate) contents: Region,
    /// The same bytes, in the form that is cheapest for reading the first few.
    pub(crate) start: Region,
    crc: u32,
}

impl Member {
    /// The contents, with their CRC.
    pub(crate) fn checked(&self) -> Region {
        self.contents.clone().with_crc32(self.crc)
    }
}

struct Positioned<'a>(&'a Region);

impl ReaderAt for Positioned<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.0.len().saturating_sub(offset).min(buffer.len() as u64) as usize;
        if len > 0 {
            self.0.read_into(offset, &mut buffer[..len])?;
        }
        Ok(len)
    }
}

fn directory_error(error: rawzip::Error) -> Error {
    match error.into_kind() {
        ErrorKind::MissingEndOfCentralDirectory | ErrorKind::Eof => {
            err!(Truncated, "truncated: the directory at the end of the zip file is missing or cut")
        }
        ErrorKind::IO(error) => error.into(),
        other => err!(Corrupt, "the zip directory is damaged: {other}"),
    }
}

/// Other methods than deflate can make gigabytes of a few bytes, so their members are held to a sum.
fn bound_expansion(entries: &mut [Entry], limits: &Limits) {
    let mut total = 0u64;
    for entry in entries.iter_mut().filter(|entry| Method::of(entry.method).is_some()) {
        match check_expansion(total.saturating_add(entry.len), limits.max_expanded_bytes()) {
            Ok(()) => total = total.saturating_add(entry.len),
            Err(error) => entry.refusal = Some(error),
        }
    }
}

impl Entry {
    pub(crate) fn is_folder(&self) -> bool {
        self.name.ends_with('/') && self.len == 0
    }

    pub(crate) fn stored_len(&self) -> u64 {
        self.stored_len
    }

    pub(crate) fn is_compressed(&self) -> bool {
        self.method != STORED
    }
}

impl Zip {
    pub(crate) fn open(file: &Region, limits: &Limits) -> Result<Self> {
        let mut buffer = vec![0; MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
        let locator = ZipLocator::new().max_search_space(END_RECORD_REACH);
        let located = locator.locate_in_reader(Positioned(file), &mut buffer, file.len());
        let archive = located.map_err(|(_, error)| directory_error(error))?;
        limits.check_index(archive.eocd_offset().saturating_sub(archive.directory_offset()))?;
        let (mut entries, mut directory) = (Vec::new(), archive.directory_offset()..archive.directory_offset());
        let mut records = archive.entries(&mut buffer);
        while let Some(record) = records.next_entry().map_err(directory_error)? {
            let raw_name = record.file_path().as_ref().to_vec();
            let variable =
                raw_name.len() + record.extra_fields().remaining_bytes().len() + record.comment().as_bytes().len();
            directory.end += (CENTRAL_HEADER_LEN + variable) as u64;
            entries.push(Entry {
                // Many writers leave out the flag for UTF-8, so it is not asked; other names keep their bytes apart.
                name: String::from_utf8(raw_name.clone())
                    .unwrap_or_else(|_| raw_name.iter().map(|&byte| byte as char).collect()),
                raw_name,
                comment: record.comment().as_bytes().to_vec(),
                crc: record.crc32(),
                len: record.uncompressed_size_hint(),
                method: record.compression_method().as_u16(),
                flags: record.flags().bits(),
                stored_len: record.compressed_size_hint(),
                header_offset: record.local_header_offset(),
                refusal: None,
            });
            limits.check_nodes(entries.len() as u64)?;
        }
        // Writers without zip64 let the count wrap.
        if entries.len() as u16 != archive.entries_hint() as u16 {
            bail!(Corrupt, "the zip directory holds {} entries but counts {}", entries.len(), archive.entries_hint());
        }
        // A cut file can end in a member that is a zip file itself, whose directory must not pass for this one's.
        if entries.iter().all(|entry| entry.header_offset > 0) && file.head(4)? == LOCAL_HEADER {
            bail!(Truncated, "truncated or damaged: the zip directory that was found does not list the first member");
        }
        let claimed = entries.iter().fold(0u64, |sum, entry| sum.saturating_add(entry.stored_len));
        if claimed > file.len() {
            bail!(Corrupt, "the zip members claim {claimed} bytes, more than the file has");
        }
        bound_expansion(&mut entries, limits);
        let has_comment = archive.end_offset() > archive.eocd_offset() + END_RECORD_LEN;
        Ok(Self { file: file.clone(), entries, directory, has_comment })
    }

    pub(super) fn directory(&self) -> Range<u64> {
        self.directory.clone()
    }

    /// Where the last member ends, with its seek index. `None` unless its header and all entries agree on that.
    pub(super) fn members_end(&self) -> Result<Option<u64>> {
        let Some((last, others)) = self.entries.split_last() else { return Ok(None) };
        // The start of the contents, if a header with this name lies at `offset`, and their size by that header.
        let contents = |offset: u64, name: &[u8]| -> Result<Option<(u64, u64)>> {
            let len = LOCAL_HEADER_LEN + name.len();
            if offset.saturating_add(len as u64) > self.directory.start {
                return Ok(None);
            }
            let header = self.file.read(offset, len)?;
            let is_named = header.starts_with(LOCAL_HEADER) && header.ends_with(name);
            Ok(is_named.then(|| (offset + len as u64 + number(&header[28..30]), number(&header[18..22]))))
        };
        let Some((start, len)) = contents(last.header_offset, &last.raw_name)? else { return Ok(None) };
        let is_last = others.iter().all(|entry| entry.header_offset.saturating_add(entry.stored_len) < start);
        if !is_last || last.flags & HAS_DESCRIPTOR != 0 || ![last.stored_len, u32::MAX.into()].contains(&len) {
            return Ok(None);
        }
        let end = start + last.stored_len;
        let index = contents(end, &sozip::index_name(&last.raw_name))?;
        Ok(Some(index.map_or(end, |(start, len)| start + len)).filter(|&end| end <= self.directory.start))
    }

    /// The same file, as if it had just this entry.
    pub(crate) fn only(&self, number: usize) -> Self {
        Self {
            file: self.file.clone(),
            entries: vec![self.entries[number].clone()],
            directory: 0..0,
            has_comment: false,
        }
    }

    /// The same directory for another view of the file.
    pub(crate) fn with_file(self, file: Region) -> Self {
        Self { file, ..self }
    }

    /// Says that the start of every member will be read, and the seek index after a deflated one.
    pub(crate) fn prefetch_headers(&self, job: &Job) {
        for entry in self.entries.iter().take_while(|_| self.file.prefetches()) {
            let reach = entry.raw_name.len() as u64 * 2 + if entry.is_compressed() { 8192 } else { 1024 };
            self.file.prefetch(entry.header_offset..entry.header_offset.saturating_add(reach), job);
            if entry.is_compressed() {
                let end = entry.header_offset.saturating_add(entry.stored_len);
                self.file.prefetch(end..end.saturating_add(reach + entry.len / 4096), job);
            }
        }
    }

    pub(crate) fn prefetches(&self) -> bool {
        self.file.prefetches()
    }

    /// Says that `job` will read all of a member.
    pub(crate) fn prefetch_member(&self, entry: &Entry, job: &Job) {
        let reach = (entry.raw_name.len() as u64 + 1024).saturating_add(entry.stored_len);
        self.file.prefetch(entry.header_offset..entry.header_offset.saturating_add(reach), job);
    }

    /// As [`member`](Self::member), where reading its header is a part of `job`.
    pub(crate) fn member_in(&self, entry: &Entry, job: &Job) -> Result<Member> {
        entry.member_at(&self.file.in_job(job), entry.header_offset)
    }

    pub(crate) fn member(&self, entry: &Entry) -> Result<Member> {
        entry.member_at(&self.file, entry.header_offset)
    }
}

impl Entry {
    /// The member whose local header lies at `offset` of `file`, which may be a part of the zip file.
    pub(super) fn member_at(&self, file: &Region, offset: u64) -> Result<Member> {
        if self.flags & 1 != 0 {
            bail!(Unsupported, "the zip member is encrypted");
        } else if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        let header = file.read(offset, LOCAL_HEADER_LEN + self.raw_name.len())?;
        if !header.starts_with(LOCAL_HEADER) || header[LOCAL_HEADER_LEN..] != self.raw_name {
            bail!(Corrupt, "the zip member's header does not match the directory");
        }
        let start = offset + LOCAL_HEADER_LEN as u64 + number(&header[26..28]) + number(&header[28..30]);
        let stored = file.part(start, self.stored_len)?;
        match self.method {
            STORED if self.len == self.stored_len => {
                Ok(Member { start: stored.clone(), contents: stored, crc: self.crc })
            }
            DEFLATED if self.len / MAX_INFLATION <= self.stored_len => {
                let follows = (start + stored.len(), self.flags & HAS_DESCRIPTOR != 0);
                let chunked = sozip::open(file, follows, &self.raw_name, &stored, self.len);
                let deflated = stored.clone();
                let start = Region::sequential(self.len, move |job| {
                    Ok(Box::new(Inflater::new(deflated.in_job(job).stream()?)))
                });
                Ok(Member {
                    contents: chunked.unwrap_or_else(|| start.clone()).stored_in(stored),
                    start,
                    crc: self.crc,
                })
            }
            STORED | DEFLATED => {
                bail!(Corrupt, "the zip member claims {} bytes, which its {} cannot hold", self.len, self.stored_len)
            }
            other => {
                let Some(method) = Method::of(other) else {
                    bail!(
                        Unsupported,
                        "the zip member uses compression method {other}; deflate, bzip2, LZMA, xz and zstd are read"
                    );
                };
                let (packed, len) = (stored.clone(), self.len);
                let start = Region::sequential(len, move |job| method.decoder(packed.in_job(job).stream()?, len));
                Ok(Member { contents: start.clone().stored_in(stored), start, crc: self.crc })
            }
        }
    }
}
