//! Bounds on what a file may make us do.

use crate::error::{Result, bail, err};

/// The most that deflate expands a byte to. A file may decode to so many times its size.
pub(crate) const MAX_EXPANSION_RATIO: u64 = 1032;
/// Without compression, no format has more than one value in a byte.
const NODES_PER_BYTE: u64 = 4;
const REPEATED_PER_BYTE: u64 = 256;

/// Bounds on what a file may claim. Going past one is an error of kind
/// [`LimitExceeded`](crate::ErrorKind::LimitExceeded).
///
/// ```
/// use tensorcask::{ErrorKind, Format, Limits, OpenOptions, Tensor, WriteOptions};
///
/// let roomy = Limits::new().index_bytes(1 << 30).nodes(50_000_000).expanded_bytes(8 << 30);
/// assert_eq!(roomy.named("rank", 1)?, roomy.rank(1));
///
/// let matrix = WriteOptions::new().format(Format::Npy).to_bytes(&Tensor::from_vec(vec![1], &[1, 1])?)?;
/// let refusal = OpenOptions::new().limits(Limits::new().rank(1).nesting(8)).open_bytes(matrix).unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::LimitExceeded);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub(crate) index_bytes: u64,
    pub(crate) rank: usize,
    pub(crate) nesting: usize,
    pub(crate) nodes: u64,
    pub(crate) expanded_bytes: u64,
    /// The stored size of the file that they are applied to. A small one gets only a share of the limits.
    file_len: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}

impl Limits {
    /// The default limits.
    pub const fn new() -> Self {
        Self {
            index_bytes: 256 << 20,
            rank: 64,
            nesting: 128,
            nodes: 10_000_000,
            expanded_bytes: 256 << 20,
            file_len: u64::MAX,
        }
    }

    /// The size of a header or an index. The default is 256 MiB. Text that is stored once and stands in many names may
    /// take a sixteenth of it, and 256 bytes more for each stored byte.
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

    /// The number of tensors and other values in a file. The default is 10 million. A small file may unpack to a 32nd
    /// of it, and to four more for each stored byte.
    pub const fn nodes(mut self, count: u64) -> Self {
        self.nodes = count;
        self
    }

    /// The size of what is not backed by stored bytes: a broadcast view, a sparse tensor made dense, or what a whole file
    /// unfolds to beyond 1032 times its size, which is deflate's best. The default is 256 MiB.
    pub const fn expanded_bytes(mut self, bytes: u64) -> Self {
        self.expanded_bytes = bytes;
        self
    }

    /// Sets the limit that has the name of one of the methods above, for programs that take limits as text.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if no limit has that name.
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

    pub(crate) fn for_file(self, file_len: u64) -> Self {
        Self { file_len, ..self }
    }

    /// The most bytes that the file may unfold to.
    pub(crate) fn max_expanded_bytes(&self) -> u64 {
        self.file_len.saturating_mul(MAX_EXPANSION_RATIO).saturating_add(self.expanded_bytes)
    }

    /// For text that a file stores once, and that is held many times.
    pub(crate) fn check_repeated(&self, bytes: u64) -> Result<()> {
        if bytes > self.file_len.saturating_mul(REPEATED_PER_BYTE).saturating_add(self.index_bytes / 16) {
            bail!(
                limit = "index_bytes",
                "its names take {bytes} bytes, more than the index_bytes limit allows so small a file"
            );
        }
        Ok(())
    }

    pub(crate) fn check_index(&self, bytes: u64) -> Result<usize> {
        match usize::try_from(bytes) {
            Ok(size) if bytes <= self.index_bytes => Ok(size),
            _ => {
                bail!(
                    limit = "index_bytes",
                    "an index of {bytes} bytes is over the index_bytes limit of {}",
                    self.index_bytes
                )
            }
        }
    }

    pub(crate) fn check_rank(&self, axes: usize) -> Result<()> {
        if axes > self.rank {
            bail!(limit = "rank", "{axes} axes are over the rank limit of {}", self.rank);
        }
        Ok(())
    }

    pub(crate) fn check_nesting(&self, depth: usize) -> Result<()> {
        if depth > self.nesting {
            bail!(limit = "nesting", "values lie deeper than the nesting limit of {}", self.nesting);
        }
        Ok(())
    }

    pub(crate) fn check_nodes(&self, count: u64) -> Result<()> {
        if count > self.nodes {
            bail!(limit = "nodes", "there are more entries than the nodes limit of {}", self.nodes);
        }
        self.check_unpacked_nodes(count)
    }

    /// For values that are not nodes of the tree, and matter only if compression has made them out of nothing.
    pub(crate) fn check_unpacked_nodes(&self, count: u64) -> Result<()> {
        let max = self.file_len.saturating_mul(NODES_PER_BYTE).saturating_add(self.nodes / 32);
        if count > max {
            bail!(
                limit = "nodes",
                "it unpacks to more than the {max} values that the nodes limit allows so small a file"
            );
        }
        Ok(())
    }

    /// Looks at JSON before it is parsed, since a value takes 40 times the room of its text.
    pub(crate) fn check_json(&self, text: &[u8]) -> Result<()> {
        let add = |count: u64, part| {
            let count = count + max_json_values(part);
            self.check_unpacked_nodes(count).map(|()| count)
        };
        self.check_unpacked_nodes(text.len() as u64).or_else(|_| text.chunks(1 << 20).try_fold(0, add).map(drop))
    }

    pub(crate) fn check_expanded(&self, bytes: u64) -> Result<()> {
        if bytes > self.expanded_bytes {
            bail!(
                limit = "expanded_bytes",
                "expanding to {bytes} bytes is over the expanded_bytes limit of {}",
                self.expanded_bytes
            );
        }
        Ok(())
    }
}

/// Each value but the first follows one of these bytes.
pub(crate) fn max_json_values(text: &[u8]) -> u64 {
    text.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count() as u64
}

/// `max` is what [`Limits::max_expanded_bytes`] gave, or the sum of several such.
pub(crate) fn check_expansion(bytes: u64, max: u64) -> Result<()> {
    if bytes > max {
        bail!(
            limit = "expanded_bytes",
            "the file unfolds to more than the {max} bytes that its size and the expanded_bytes limit allow"
        );
    }
    Ok(())
}

/// The bytes in `2GB`, `1.5GiB`, `500M` or a plain number. Units without an `i` are decimal.
///
/// # Errors
///
/// `InvalidArgument` if the text is no such size.
///
/// # Examples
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
