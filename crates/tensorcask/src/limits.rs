//! Bounds on what a file may make us do.

use crate::error::{Result, bail, err};

/// Bounds on what a file may claim. Going past one is an error of kind
/// [`LimitExceeded`](crate::ErrorKind::LimitExceeded).
///
/// ```
/// let roomy = tensorcask::Limits::new().index_bytes(1 << 30).nodes(50_000_000);
/// assert_ne!(roomy, tensorcask::Limits::default());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub(crate) index_bytes: u64,
    pub(crate) rank: usize,
    pub(crate) nesting: usize,
    pub(crate) nodes: u64,
    pub(crate) expanded_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}

impl Limits {
    /// The default limits.
    pub const fn new() -> Self {
        Self { index_bytes: 256 << 20, rank: 64, nesting: 128, nodes: 10_000_000, expanded_bytes: 1 << 30 }
    }

    /// The size of a header or an index. The default is 256 MiB.
    pub const fn index_bytes(mut self, bytes: u64) -> Self {
        self.index_bytes = bytes;
        self
    }

    /// The number of axes of a tensor. The default is 64.
    pub const fn rank(mut self, axes: usize) -> Self {
        self.rank = axes;
        self
    }

    /// The depth of lists, maps and records within each other. The default is 128.
    pub const fn nesting(mut self, depth: usize) -> Self {
        self.nesting = depth;
        self
    }

    /// The number of tensors and other values in a file. The default is 10 million.
    pub const fn nodes(mut self, count: u64) -> Self {
        self.nodes = count;
        self
    }

    /// The size of a tensor that no stored bytes vouch for: a broadcast view, or a sparse tensor made dense.
    /// The default is 1 GiB.
    pub const fn expanded_bytes(mut self, bytes: u64) -> Self {
        self.expanded_bytes = bytes;
        self
    }

    /// Sets the limit that has the name of one of the methods above, for programs that take limits as text.
    pub fn named(self, name: &str, value: u64) -> Result<Self> {
        let count = usize::try_from(value).unwrap_or(usize::MAX);
        Ok(match name {
            "index_bytes" => self.index_bytes(value),
            "rank" => self.rank(count),
            "nesting" => self.nesting(count),
            "nodes" => self.nodes(value),
            "expanded_bytes" => self.expanded_bytes(value),
            _ => bail!(
                InvalidArgument,
                "unknown limit {name:?}; there are index_bytes, rank, nesting, nodes and expanded_bytes"
            ),
        })
    }

    pub(crate) fn check_index(&self, bytes: u64) -> Result<usize> {
        match usize::try_from(bytes) {
            Ok(size) if bytes <= self.index_bytes => Ok(size),
            _ => {
                bail!(LimitExceeded, "an index of {bytes} bytes is over the index_bytes limit of {}", self.index_bytes)
            }
        }
    }

    pub(crate) fn check_rank(&self, axes: usize) -> Result<()> {
        if axes > self.rank {
            bail!(LimitExceeded, "{axes} axes are over the rank limit of {}", self.rank);
        }
        Ok(())
    }

    pub(crate) fn check_nesting(&self, depth: usize) -> Result<()> {
        if depth > self.nesting {
            bail!(LimitExceeded, "values lie deeper than the nesting limit of {}", self.nesting);
        }
        Ok(())
    }

    pub(crate) fn check_nodes(&self, count: u64) -> Result<()> {
        if count > self.nodes {
            bail!(LimitExceeded, "there are more entries than the nodes limit of {}", self.nodes);
        }
        Ok(())
    }

    pub(crate) fn check_expanded(&self, bytes: u64) -> Result<()> {
        if bytes > self.expanded_bytes {
            bail!(
                LimitExceeded,
                "expanding to {bytes} bytes is over the expanded_bytes limit of {}",
                self.expanded_bytes
            );
        }
        Ok(())
    }
}

/// The bytes in `2GB`, `1.5GiB`, `500M` or a plain number. Units without an `i` are decimal.
///
/// ```
/// let sizes = ["7", "2GB", "2 GiB", "1.1k", "10M", "5b"].map(|text| tensorcask::parse_size(text).unwrap());
/// assert_eq!(sizes, [7, 2_000_000_000, 2 << 30, 1100, 10_000_000, 5]);
/// assert!(["", "GB", "-1", "2XB", "99EB", "nan", "inf"].iter().all(|bad| tensorcask::parse_size(bad).is_err()));
/// ```
pub fn parse_size(text: &str) -> Result<u64> {
    let parse = || {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (number, unit) = (number.trim(), unit.to_ascii_lowercase());
        let unit = unit.strip_suffix('b').unwrap_or(&unit);
        let (base, prefix) = unit.strip_suffix('i').map_or((1000u64, unit), |prefix| (1024, prefix));
        let scale = base.pow(["", "k", "m", "g", "t", "p", "e"].iter().position(|known| *known == prefix)? as u32);
        match number.parse::<u64>() {
            Ok(whole) => whole.checked_mul(scale),
            Err(_) => Some((number.parse::<f64>().ok()? * scale as f64).round())
                .filter(|bytes| (0.0..u64::MAX as f64).contains(bytes))
                .map(|bytes| bytes as u64),
        }
    };
    parse().ok_or_else(|| err!(InvalidArgument, "{text:?} is no size; write one such as 4096, 500MB or 2GiB"))
}
