//! What tells one state of a remote file from another.

use reqwest::header::{self, HeaderMap};

#[derive(Clone, Debug, Default)]
pub(super) struct Version {
    /// Unknown only if the server sends the whole file without a length.
    pub(super) size: Option<u64>,
    pub(super) etag: Option<String>,
    /// A weak ETag may stay when the bytes change. Some servers call the same one weak at first, and strong later.
    pub(super) is_weak: bool,
    pub(super) modified: Option<String>,
    /// Whether the file is what the bytes unpack to.
    pub(super) is_gzipped: bool,
}

/// Returns `true` if a file of this name has to be unpacked. A `.gz` that is said to be encoded is meant as it is.
pub(super) fn is_gzipped(content_encoding: Option<&str>, name: &str) -> bool {
    let is_gzip = |encoding: &str| ["gzip", "x-gzip"].iter().any(|gzip| encoding.eq_ignore_ascii_case(gzip));
    content_encoding.is_some_and(is_gzip) && !name.ends_with(".gz") && !name.ends_with(".tgz")
}

impl Version {
    pub(super) fn of_headers(headers: &HeaderMap, size: Option<u64>, name: &str) -> Self {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        Self {
            size,
            etag: text(header::ETAG).map(|etag| etag.trim_start_matches("W/").into()),
            is_weak: text(header::ETAG).is_some_and(|etag| etag.starts_with("W/")),
            modified: text(header::LAST_MODIFIED).map(Into::into),
            is_gzipped: is_gzipped(text(header::CONTENT_ENCODING), name),
        }
    }

    fn is_strong(&self) -> bool {
        self.etag.is_some() && !self.is_weak
    }

    /// All but the size, as text.
    pub(super) fn tag(&self) -> String {
        let modified = self.modified.as_deref().filter(|_| !self.is_strong());
        self.etag.as_deref().into_iter().chain(modified).collect()
    }
}

/// Mirrors may give one file different times, so the time counts only without a strong ETag.
impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        (self.size, &self.etag, self.is_gzipped) == (other.size, &other.etag, other.is_gzipped)
            && ((self.is_strong() && other.is_strong()) || self.modified == other.modified)
    }
}
