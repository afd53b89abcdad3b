//! Shards: inner chunks side by side, and an index with the offset and the length of each.

use std::io::Write;

use super::codecs::Sharding;
use crate::{
    buffer::{memory_size, try_vec},
    error::{Result, bail},
    parallel::Job,
    storage::{FolderWriter, NewFile, Region},
};

const ENTRY_LEN: u64 = 16;
const ABSENT: [u64; 2] = [u64::MAX; 2];
/// A larger shard is not held in memory.
const MAX_HELD: usize = 4 << 20;

impl Sharding {
    /// The bytes that the index takes in a shard.
    pub(super) fn index_len(&self) -> u64 {
        let entries = usize::try_from(self.grid.chunk_count().saturating_mul(ENTRY_LEN)).unwrap_or(usize::MAX);
        self.index.max_encoded_len(entries) as u64
    }
}

/// A shard whose index has been read.
pub(super) struct Shard {
    pub(super) stored: Region,
    index: Vec<u8>,
}

impl Shard {
    pub(super) fn open(sharding: &Sharding, stored: Region, verify: bool, job: &Job) -> Result<Self> {
        let len = sharding.index_len();
        let Some(rest) = stored.len().checked_sub(len) else {
            bail!(Truncated, "truncated: the shard has {} bytes, and its index alone takes {len}", stored.len());
        };
        let encoded = stored.in_job(job).read(if sharding.index_is_first { 0 } else { rest }, memory_size(len)?)?;
        let mut index = vec![0; (sharding.grid.chunk_count() * ENTRY_LEN) as usize];
        sharding.index.decode(&encoded, &mut index, verify).map_err(|error| error.context("the index of the shard"))?;
        Ok(Self { stored, index })
    }

    /// The offset and the stored bytes of an inner chunk. `None` if it is absent.
    pub(super) fn chunk(&self, index: u64) -> Result<Option<(u64, Region)>> {
        let entry = &self.index[(index * ENTRY_LEN) as usize..][..ENTRY_LEN as usize];
        match bytemuck::pod_read_unaligned(entry) {
            ABSENT => Ok(None),
            [offset, len] => match self.stored.part(offset, len) {
                Ok(chunk) => Ok(Some((offset, chunk))),
                Err(error) => Err(error.context("the index of the shard points past its end")),
            },
        }
    }
}

/// Writes one shard, whose chunks may come in any order.
pub(super) struct ShardWriter<'a> {
    sharding: &'a Sharding,
    folder: &'a dyn FolderWriter,
    key: String,
    index: Vec<[u64; 2]>,
    /// Where the next chunk goes.
    offset: u64,
    held: Vec<u8>,
    file: Option<Box<dyn NewFile>>,
}

impl<'a> ShardWriter<'a> {
    pub(super) fn new(sharding: &'a Sharding, folder: &'a dyn FolderWriter, key: String) -> Result<Self> {
        let count = memory_size(sharding.grid.chunk_count())?;
        let mut index = try_vec(count)?;
        index.resize(count, ABSENT);
        let offset = if sharding.index_is_first { sharding.index_len() } else { 0 };
        Ok(Self { sharding, folder, key, index, offset, held: Vec::new(), file: None })
    }

    pub(super) fn add(&mut self, index: u64, chunk: &[u8]) -> Result<()> {
        self.index[index as usize] = [self.offset, chunk.len() as u64];
        self.offset += chunk.len() as u64;
        if self.sharding.index_is_first || self.held.len() + chunk.len() <= MAX_HELD {
            self.held.extend_from_slice(chunk);
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.folder.create(&self.key)?),
        };
        file.write_all(&self.held)?;
        self.held.clear();
        Ok(file.write_all(chunk)?)
    }

    pub(super) fn finish(mut self) -> Result<()> {
        let mut index = Vec::new();
        let entries: &[u8] = bytemuck::cast_slice(&self.index);
        self.sharding.index.encode(entries, 1, &[entries.len()], &mut index)?;
        match self.sharding.index_is_first {
            true => drop(self.held.splice(..0, index)),
            false => self.held.extend(index),
        }
        match self.file {
            Some(mut file) => {
                file.write_all(&self.held)?;
                file.finish().map(drop)
            }
            None => self.folder.put(&self.key, self.held),
        }
    }
}
