//! Tells a file's format from its contents, and says what it is when it has none.

use super::{Document, Format, Input, Match, gzip, shards};
use crate::{
    codec::Wrapper,
    error::{Error, Result, err},
};

pub(super) fn sure_format(input: &Input<'_>) -> Option<Format> {
    Format::ALL.iter().copied().find(|format| format.handler().probe(input) == Match::Yes)
}

impl Input<'_> {
    /// The format that this is beyond doubt, and not within a wrapper.
    pub(crate) fn sure_format(&self) -> Option<Format> {
        sure_format(self)
    }

    /// Whether this is something other than a WebDataset shard or an index of them. The name decides for a compressed
    /// file, and for one that is damaged or unknown.
    pub(crate) fn is_other_than_tar(&self) -> bool {
        let is_named_otherwise = self.hint.is_some_and(|hint| hint != Format::Tar);
        match sure_format(self) {
            _ if Format::Tar.handler().probe(self) == Match::Yes => false,
            Some(_) => true,
            None => is_named_otherwise || self.folder().is_some() || shards::is_index(&self.head),
        }
    }
}

pub(super) fn read(input: &Input<'_>) -> Result<(Format, Document)> {
    let read_as = |format: Format| Ok((format, format.handler().read(input)?));
    let mut possible = Vec::new();
    for &format in Format::ALL {
        match format.handler().probe(input) {
            Match::Yes => return read_as(format),
            Match::Maybe => possible.push(format),
            Match::No => {}
        }
    }
    if let Some(wrapper) = Wrapper::of(&input.head) {
        return gzip::read(input, wrapper);
    }
    if let Some(error) = impostor(&input.head) {
        return Err(error);
    }
    if shards::is_index(&input.head) {
        return shards::read(input);
    }
    match input.hint.filter(|hint| possible.contains(hint)).or(possible.first().copied()) {
        Some(format) => read_as(format),
        None => Err(err!(
            UnknownFormat,
            "unknown format: it starts with \"{}\", which is none of {}",
            input.head[..input.head.len().min(16)].escape_ascii(),
            Format::names()
        )),
    }
}

pub(super) fn is_page(head: &[u8]) -> bool {
    let text = without_byte_order_mark(head).trim_ascii_start().to_ascii_lowercase();
    ["<!doctype", "<html", "<head", "<body", "<!--", "<?xml"].iter().any(|sign| text.starts_with(sign.as_bytes()))
}

/// What a failed download leaves in the place of a tensor file, and near relatives of the formats.
pub(super) fn impostor(head: &[u8]) -> Option<Error> {
    let text = without_byte_order_mark(head).trim_ascii_start().to_ascii_lowercase();
    let starts = |signs: &[&str]| signs.iter().any(|sign| text.starts_with(sign.as_bytes()));
    if head.is_empty() {
        Some(err!(Truncated, "the file is empty"))
    } else if starts(&["version https://git-lfs", "version https://hawser"]) {
        Some(err!(UnknownFormat, "this is a Git LFS pointer, not the data; fetch it with `git lfs pull`"))
    } else if is_page(head) {
        Some(err!(UnknownFormat, "this is an HTML or XML page, not the data; the download has probably failed"))
    } else if head.starts_with(b"\x0E\x03\x13\x01") {
        Some(err!(Unsupported, "this is an HDF4 file, which is not read; convert it with h4toh5 first"))
    } else if head.starts_with(b"FEA1") {
        Some(err!(Unsupported, "this is a Feather V1 file, which is not read; write it as V2 with pyarrow first"))
    } else {
        None
    }
}

/// Whether a member of an archive is named as those that macOS adds: resource forks, and Finder's settings.
pub(super) fn is_macos_metadata(path: &str) -> bool {
    let mut parts = path.as_bytes().rsplit(|&byte| byte == b'/');
    let last = parts.next().unwrap_or_default();
    last.starts_with(b"._") || last == b".DS_Store" || parts.any(|folder| folder == b"__MACOSX")
}

pub(super) fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text)
}
