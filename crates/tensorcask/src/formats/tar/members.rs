//! The files in a tar archive, one after the other. An archive that ends without its end marker is cut.

use super::{
    Feed,
    header::{BLOCK, Header, Kind, Overrides, padding, until_nul},
    split_name,
};
use crate::{
    error::{Error, Result, bail, err},
    formats::detect,
    storage::Region,
};

/// No name or set of PAX records comes near this.
const MAX_EXTENSION_LEN: u64 = 16 << 20;

/// Programs pad an archive to whole records: of this many blocks, or if asked to, of one of the other sizes.
const USUAL_RECORD: u64 = 20;
const OTHER_RECORDS: [u64; 12] = [4, 8, 10, 16, 32, 64, 126, 128, 256, 512, 1024, 2048];
const MAX_BLANKS: u64 = 2 + 2048;

/// Whether so many blocks of zeros are what a program ends an archive of `blocks` blocks with. Any others stand where
/// members were. Holes are aligned as the other records are, so those count only for the last archive in a file.
fn is_end_marker(blanks: u64, blocks: u64, is_last: bool) -> bool {
    let pads = |record: u64| blocks.is_multiple_of(record) && blanks < 2 + record;
    // `tar --concatenate` keeps the end of what it adds, and writes another.
    let is_usual = blocks.is_multiple_of(USUAL_RECORD) && blanks < 2 * (2 + USUAL_RECORD);
    blanks == 2 || (blanks > 2 && is_usual) || (is_last && (blanks == 1 || OTHER_RECORDS.into_iter().any(pads)))
}

/// How far from the end [`last_name`] looks, one after the other.
const TAILS: [u64; 3] = [64 << 10, 512 << 10, 4 << 20];

/// Where a regular file or a link lies in the archive.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    /// Of its first header.
    pub(crate) start: u64,
    pub(crate) data: u64,
    pub(crate) len: u64,
    pub(crate) is_link: bool,
}

pub(crate) struct Members {
    feed: Feed,
    /// Of the member last given.
    name: String,
    /// What is left of that member, with its padding.
    unread: u64,
    /// Whether the feed ends between two members, and not where the archive does.
    is_part: bool,
    /// Where the current one of joined archives starts.
    archive_start: u64,
    /// How many links and devices were passed.
    specials: u64,
}

impl Members {
    pub(crate) fn new(feed: Feed) -> Self {
        Self { feed, name: String::new(), unread: 0, is_part: false, archive_start: 0, specials: 0 }
    }

    /// Reads a run of members from within an archive.
    pub(crate) fn of_part(feed: Feed) -> Self {
        Self { is_part: true, ..Self::new(feed) }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn position(&self) -> u64 {
        self.feed.position()
    }

    /// A sentence about the members that were passed for not being files.
    pub(crate) fn warning(&self) -> Option<String> {
        let hint = "tar stores files in their place with --dereference --hard-dereference";
        (self.specials > 0)
            .then(|| format!("skipped {} of the members, which are links or devices; {hint}", self.specials))
    }

    /// Names the member last given in an error.
    pub(crate) fn annotate(&self, error: Error) -> Error {
        error.in_tensor(&self.name)
    }

    /// The contents of the member that [`next`](Self::next) has just given.
    pub(crate) fn read(&mut self, member: Member) -> Result<Vec<u8>> {
        self.unread -= member.len;
        self.feed.take(member.len).map_err(|error| self.annotate(error))
    }

    /// The next regular file; `None` once all of the feed has been read.
    pub(crate) fn next(&mut self) -> Result<Option<Member>> {
        loop {
            match self.next_with_links()? {
                Some(member) if member.is_link => {}
                member => return Ok(member),
            }
        }
    }

    /// The next regular file or link.
    pub(crate) fn next_with_links(&mut self) -> Result<Option<Member>> {
        self.feed.skip(std::mem::take(&mut self.unread)).map_err(|error| self.annotate(error))?;
        self.find_file().map_err(|error| match self.name.is_empty() {
            true => error,
            false => error.context(format_args!("after the member {:?}", self.name)),
        })
    }

    /// Checks the run of zeros that has just been passed.
    fn end_archive(&mut self, blanks: u64, is_last: bool) -> Result<()> {
        let (end, len) = (self.position(), blanks * BLOCK as u64);
        let start = std::mem::replace(&mut self.archive_start, end);
        // If the file as a whole is padded as usual, and its last archive is not, the marker before that is a hole.
        let is_padded_as_one = start > 0 && end.is_multiple_of(USUAL_RECORD * BLOCK as u64);
        // A part was checked when its place was found.
        if self.is_part || is_end_marker(blanks, (end - start) / BLOCK as u64, is_last && !is_padded_as_one) {
            return Ok(());
        }
        let zeros = format!("{len} zeros stand at byte {}, where members should", end - len);
        match is_last {
            true => bail!(Truncated, "truncated: {zeros}, as in an unfinished download"),
            false => bail!(Corrupt, "{zeros}"),
        }
    }

    fn find_file(&mut self) -> Result<Option<Member>> {
        let (mut start, mut overrides) = (self.position(), Overrides::default());
        // Archives that were joined have end markers between them.
        let (mut blanks, mut marker) = (0, None);
        loop {
            let at = self.position();
            let bytes = self.feed.peek(BLOCK)?;
            let Some(header) = bytes.first_chunk().map(Header) else {
                let is_end = bytes.iter().all(|&byte| byte == 0) && (blanks > 0 || self.is_part && at == start);
                return if is_end {
                    self.end_archive(blanks, true).map(|()| None)
                } else {
                    Err(cut_at_header(bytes, at))
                };
            };
            if blanks > MAX_BLANKS {
                bail!(
                    Truncated,
                    "truncated: over a mebibyte of zeros stands where members should, as in an unfinished download"
                );
            } else if header.is_blank() && at == start {
                self.feed.skip(BLOCK as u64)?;
                (start, blanks) = (self.position(), blanks + 1);
                continue;
            } else if at == 0 && !header.has_magic() && !header.is_intact() {
                return Err(no_tar(bytes));
            } else if !header.is_intact() {
                bail!(Checksum, "the tar header at byte {at} does not match its checksum");
            } else if blanks > 0 {
                marker = Some(at - blanks * BLOCK as u64);
                self.end_archive(std::mem::take(&mut blanks), false)?;
                continue;
            }
            let kind = header.kind();
            let len = match kind {
                Kind::Folder | Kind::Link | Kind::Special => 0,
                Kind::File => overrides.size.map_or_else(|| header.size(), Ok)?,
                _ => header.size()?,
            };
            let padded = len.saturating_add(padding(len).len() as u64);
            match kind {
                Kind::Sparse | Kind::File if kind == Kind::Sparse || overrides.is_sparse => {
                    bail!(Unsupported, "the next member is stored sparse; make the archive without tar's --sparse")
                }
                Kind::File | Kind::Link => {
                    let name = overrides.name.unwrap_or_else(|| {
                        let mut name = Vec::new();
                        header.push_name(&mut name);
                        name
                    });
                    let name = String::from_utf8(name).unwrap_or_else(|error| escaped(error.as_bytes()));
                    if let Some(marker) = marker.filter(|_| is_one_sample(&self.name, &name)) {
                        bail!(Corrupt, "zeros stand at byte {marker}, within a sample, where members should");
                    }
                    self.name = name;
                    self.specials += u64::from(kind == Kind::Link);
                    self.feed.skip(BLOCK as u64)?;
                    self.unread = padded;
                    return Ok(Some(Member { start, data: self.position(), len, is_link: kind == Kind::Link }));
                }
                Kind::Records | Kind::LongName if len > MAX_EXTENSION_LEN => {
                    bail!(LimitExceeded, "the tar header at byte {at} has an extension of {len} bytes")
                }
                Kind::Records | Kind::LongName => {
                    self.feed.skip(BLOCK as u64)?;
                    let text = self.feed.take(len)?;
                    self.feed.skip(padded - len)?;
                    match kind {
                        Kind::Records => overrides.read_records(&text)?,
                        _ => overrides.name = Some(until_nul(&text).to_vec()),
                    }
                }
                Kind::Other => self.feed.skip(padded.saturating_add(BLOCK as u64))?,
                _ => {
                    self.specials += u64::from(kind == Kind::Special);
                    self.feed.skip(BLOCK as u64)?;
                    overrides = Overrides::default();
                }
            }
            if !matches!(kind, Kind::Records | Kind::LongName) && overrides.name.is_none() && overrides.size.is_none() {
                start = self.position();
            }
        }
    }
}

/// Whether these are different fields under one key.
fn is_one_sample(first: &str, second: &str) -> bool {
    split_name(first).zip(split_name(second)).is_some_and(|(first, second)| first.0 == second.0 && first.1 != second.1)
}

/// The name in the last header of a sample's member, if one lies near the end of the file. It is only a hint: data can
/// look like a header.
pub(crate) fn last_name(file: &Region) -> Result<Option<String>> {
    let len = file.len() / BLOCK as u64 * BLOCK as u64;
    let mut end = len;
    for start in TAILS.map(|tail| len.saturating_sub(tail)) {
        let bytes = file.read(start, (end - start) as usize)?;
        let headers = bytes.as_chunks().0.iter().rev().map(Header);
        for header in headers.filter(|header| header.has_magic() && header.is_intact() && header.kind() == Kind::File) {
            let mut name = Vec::new();
            header.push_name(&mut name);
            let name = escaped(&name);
            if !header.may_be_cut() && split_name(&name).is_some() {
                return Ok(Some(name));
            }
        }
        end = start;
    }
    Ok(None)
}

fn no_tar(head: &[u8]) -> Error {
    detect::impostor(head).unwrap_or_else(|| {
        err!(UnknownFormat, "this is no tar file: it starts with \"{}\"", head[..head.len().min(16)].escape_ascii())
    })
}

fn cut_at_header(rest: &[u8], at: u64) -> Error {
    let impostor = if at == 0 { detect::impostor(rest) } else { None };
    impostor.unwrap_or_else(|| match rest {
        [] => err!(Truncated, "truncated: the archive stops at byte {at}, without an end marker"),
        _ => err!(Truncated, "truncated: the archive stops within the tar header at byte {at}"),
    })
}

/// A name that is not UTF-8, spelled so that different names stay different.
fn escaped(name: &[u8]) -> String {
    name.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
