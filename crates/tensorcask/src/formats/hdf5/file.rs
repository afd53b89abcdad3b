//! The superblock, and bounded reads of the structures that it leads to.

use std::{
    cell::{Cell, OnceCell},
    sync::{Arc, atomic::AtomicU64},
};

use super::{
    fields::{Fields, Sizes},
    lookup3::lookup3,
};
use crate::{
    codec::sums_agree,
    error::{Error, ErrorKind, Result, bail},
    formats::Input,
    limits::Limits,
    parallel::Job,
    storage::{self, Access, Pass, Region},
};

pub(super) const SIGNATURE: &[u8; 8] = b"\x89HDF\r\n\x1A\n";
const MIN_USER_BLOCK: u64 = 512;
/// Where each look costs a request, a file of another name is searched only this far.
const MAX_CHEAP_USER_BLOCK: u64 = 64 << 10;
/// A sound file has each structure read about once. Those of a damaged one can lead to the same bytes without end.
const MAX_READS_PER_BYTE: u64 = 8;
/// Fewer structures are read one by one, so that remote storage keeps them for the next call.
const MIN_PREFETCHED: usize = 3;

/// Where the superblock lies: at the start, or after a user block of 512 bytes times a power of two.
pub(in crate::formats) fn find_superblock(input: &Input<'_>, is_expected: bool) -> Option<u64> {
    if input.head.starts_with(SIGNATURE) {
        return Some(0);
    }
    let is_cheap = !input.file.prefetches() && input.file.access() == Access::Random;
    let end = if is_cheap || is_expected { input.file.len() } else { input.file.len().min(MAX_CHEAP_USER_BLOCK + 1) };
    let places = std::iter::successors(Some(MIN_USER_BLOCK), |place| place.checked_mul(2));
    let has_signature = |&place: &u64| input.file.read(place, SIGNATURE.len()).is_ok_and(|bytes| bytes == SIGNATURE);
    places.take_while(|&place| place < end).find(has_signature)
}

/// An open file.
pub(super) struct File {
    /// From the superblock on, which is where addresses count from.
    region: Region,
    pub(super) sizes: Sizes,
    /// The address of the root group.
    pub(super) root: u64,
    pub(super) has_user_block: bool,
    pub(super) limits: Limits,
    pub(super) verify: bool,
    /// The bytes that the chunks of its datasets are known to take.
    pub(super) chunk_bytes: AtomicU64,
}

impl File {
    pub(super) fn open(input: &Input<'_>) -> Result<Arc<Self>> {
        let Some(start) = find_superblock(input, true) else {
            if SIGNATURE.starts_with(&input.head) {
                bail!(Truncated, "truncated: it ends within HDF5's signature");
            }
            bail!(UnknownFormat, "unknown format: it lacks HDF5's signature");
        };
        let mut region = input.file.part(start, input.file.len() - start)?;
        if region.access() != Access::Random {
            let verify = !input.settings.skips_checksums;
            region = region.spooled(Pass { whole: true, verify, job: &input.settings.workers.job(0) })?;
        }
        let mut file = Self {
            region,
            sizes: Sizes::USUAL,
            root: 0,
            has_user_block: start > 0,
            limits: *input.limits(),
            verify: !input.settings.skips_checksums,
            chunk_bytes: AtomicU64::new(0),
        };
        file.read_superblock()?;
        Ok(Arc::new(file))
    }

    fn read_superblock(&mut self) -> Result<()> {
        let start = self.region.read(0, 16)?;
        let version = start[8];
        let (sizes_at, fixed_len) = match version {
            0 => (13, 24),
            1 => (13, 28),
            2 | 3 => (9, 12),
            _ => bail!(Unsupported, "its superblock has the unknown version {version}"),
        };
        let (address, length) = (usize::from(start[sizes_at]), usize::from(start[sizes_at + 1]));
        if ![address, length].iter().all(|size| matches!(size, 2 | 4 | 8)) {
            bail!(Corrupt, "its superblock claims addresses of {address} bytes and lengths of {length}");
        }
        self.sizes = Sizes { address, length };
        let len = fixed_len + 4 * address + if version < 2 { length + address } else { 4 };
        let bytes = self.region.read(0, len)?;
        let mut fields = self.fields(&bytes[fixed_len..], "the superblock");
        let (base, _, end) = (fields.address()?, fields.optional_address()?, fields.address()?);
        if version < 2 {
            if fields.optional_address()?.is_some() {
                bail!(Unsupported, "it is a part of a family of files, or of a split one; join them with h5repart");
            }
            fields.length()?;
        } else {
            self.check_sum(&bytes, "the superblock")?;
        }
        self.root = fields.address()?;
        let (claimed, found) = (end.saturating_sub(base), self.region.len());
        if claimed > found {
            bail!(Truncated, "truncated: it has {found} bytes, but its superblock says {claimed}");
        }
        Ok(())
    }

    pub(super) fn len(&self) -> u64 {
        self.region.len()
    }

    pub(super) fn prefetches(&self) -> bool {
        self.region.prefetches()
    }

    pub(super) fn fields<'a>(&self, bytes: &'a [u8], what: &'static str) -> Fields<'a> {
        Fields::new(bytes, self.sizes, what)
    }

    /// The file has been found to be whole, so what lies outside it is damage and no cut.
    pub(super) fn part(&self, address: u64, len: u64, what: &str) -> Result<Region> {
        if address.checked_add(len).is_none_or(|end| end > self.len()) {
            bail!(Corrupt, "{what} of {len} bytes at {address} lies past the end of the file");
        }
        self.region.part(address, len)
    }

    /// Checks a structure that ends in its checksum.
    pub(super) fn check_sum(&self, bytes: &[u8], what: &str) -> Result<()> {
        let (covered, stored) = bytes.split_last_chunk().unwrap_or((&[], &[0; 4]));
        self.check_sum_of(covered, u32::from_le_bytes(*stored), what)
    }

    pub(super) fn check_sum_of(&self, covered: &[u8], stored: u32, what: &str) -> Result<()> {
        if self.verify && !sums_agree(lookup3(covered), stored) {
            bail!(Checksum, "the checksum of {what} does not match; the file is damaged");
        }
        Ok(())
    }
}

/// One pass over the structures of a file, in which the work is bounded by the file's size.
pub(super) struct Reader {
    pub(super) file: Arc<File>,
    job: Job,
    storage: Arc<dyn storage::Reader>,
    spent: Cell<u64>,
    /// The first error of the storage. A look for a mark takes any error for its absence.
    failure: OnceCell<Error>,
}

impl Reader {
    pub(super) fn new(file: &Arc<File>, job: &Job) -> Result<Self> {
        let storage = file.region.reader(Pass { whole: false, verify: file.verify, job })?;
        Ok(Self { file: file.clone(), job: job.clone(), storage, spent: Cell::new(0), failure: OnceCell::new() })
    }

    pub(super) fn sizes(&self) -> Sizes {
        self.file.sizes
    }

    pub(super) fn job(&self) -> &Job {
        &self.job
    }

    pub(super) fn fields<'a>(&self, bytes: &'a [u8], what: &'static str) -> Fields<'a> {
        self.file.fields(bytes, what)
    }

    pub(super) fn spent(&self) -> u64 {
        self.spent.get()
    }

    /// Counts bytes that were read or copied. Once it has failed, it keeps failing.
    pub(super) fn spend(&self, bytes: u64) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        let max = self.file.len().saturating_mul(MAX_READS_PER_BYTE).saturating_add(self.file.limits.index_bytes / 16);
        if self.spent.get() > max {
            bail!(LimitExceeded, "its structures lead to more bytes than the index_bytes limit allows so small a file");
        }
        Ok(())
    }

    /// Whether nothing more can be read after `error`, so that it must not pass for that of one object.
    pub(super) fn is_fatal(&self, error: &Error) -> bool {
        matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled) || self.spend(0).is_err()
    }

    pub(super) fn read(&self, address: u64, len: u64, what: &str) -> Result<Vec<u8>> {
        let bytes = self.read_uncounted(address, len, what)?;
        self.spend(len)?;
        Ok(bytes)
    }

    /// For those who bound their reads in another way.
    pub(super) fn read_uncounted(&self, address: u64, len: u64, what: &str) -> Result<Vec<u8>> {
        self.file.part(address, len, what)?;
        let mut bytes = vec![0; self.file.limits.check_index(len)?];
        let read = self.job.advance(0).and_then(|()| self.storage.read(address, &mut bytes));
        read.map_err(|error| self.failure.get_or_init(|| error).clone())?;
        Ok(bytes)
    }

    /// Reads a structure of `len` bytes, and checks the checksum that follows them.
    pub(super) fn read_checked(&self, address: u64, len: u64, what: &str) -> Result<Vec<u8>> {
        let mut bytes = self.read(address, len.saturating_add(4), what)?;
        self.file.check_sum(&bytes, what)?;
        bytes.truncate(bytes.len() - 4);
        Ok(bytes)
    }

    /// Says that these structures, each given by its address and about its length, are read next.
    pub(super) fn prefetch(&self, places: impl Iterator<Item = (u64, u64)>) {
        if !self.file.prefetches() {
            return;
        }
        let places: Vec<_> = places.collect();
        if places.len() >= MIN_PREFETCHED {
            for (address, len) in places {
                self.file.region.prefetch(address..address.saturating_add(len), &self.job);
            }
        }
    }

    /// Fails if any read has, or if the file has been written to since it was opened.
    pub(super) fn finish(&self) -> Result<()> {
        self.spend(0)?;
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        self.storage.finish(&self.job)
    }
}
