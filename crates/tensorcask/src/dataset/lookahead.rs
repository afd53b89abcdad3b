//! Looks for samples that lie apart before a stream hands out a part of one.
//!
//! Reading all headers first would take a third longer for small members, and a seek apiece for large ones. So that is
//! done only for a shard that shows a sign: samples with different fields, or a last member with a field of its own.

use std::sync::Arc;

use super::{reader::ShardReader, shard::ShardFile};
use crate::{
    error::{ErrorKind, Result},
    formats::tar::{Members, last_name, split_name},
    parallel::Job,
};

/// So many samples at the start of a plain shard are looked at in any case.
const FIRST_SAMPLES: u64 = 64;
/// How far a compressed or remote shard is looked into, since all of that is decompressed or fetched twice.
const MAX_COSTLY_BYTES: u64 = 4 << 20;

pub(super) struct Lookahead {
    shard: ShardFile,
    name: Arc<str>,
    job: Job,
}

impl Lookahead {
    /// Looks at the start and the end of a shard. Returns what [`finish`](Self::finish) can still look at, if anything.
    pub(super) fn start(shard: ShardFile, name: Arc<str>, job: Job) -> Result<Option<Self>> {
        let lookahead = Self { shard, name, job };
        let is_open = only_scattered(lookahead.survey())?;
        Ok(is_open.then_some(lookahead))
    }

    /// Reads all headers.
    pub(super) fn finish(self) -> Result<()> {
        only_scattered(self.reader().and_then(|mut reader| self.read_until(&mut reader, |_| false))).map(drop)
    }

    fn reader(&self) -> Result<ShardReader> {
        Ok(ShardReader::new(Members::new(self.shard.feed()?), self.name.clone()))
    }

    /// Returns whether the shard goes on.
    fn read_until(&self, reader: &mut ShardReader, is_far_enough: impl Fn(&ShardReader) -> bool) -> Result<bool> {
        while !is_far_enough(reader) && reader.next(false)?.is_some() {
            self.job.advance(0)?;
        }
        Ok(!reader.is_at_end())
    }

    /// Returns whether there are headers left that are cheap to read.
    fn survey(&self) -> Result<bool> {
        let (mut reader, is_plain) = (self.reader()?, self.shard.wrapper.is_none());
        let is_cheap = is_plain && !self.shard.file.prefetches();
        let is_far_enough = |reader: &ShardReader| {
            let is_regular = is_plain && reader.count >= FIRST_SAMPLES && !reader.seen.is_mixed();
            is_regular || (!is_cheap && reader.sample_end() >= MAX_COSTLY_BYTES)
        };
        if !(self.read_until(&mut reader, is_far_enough)? && is_plain) {
            return Ok(false);
        }
        // The end shows fields that were packed one after the other, or added later.
        let last = last_name(&self.shard.file)?;
        let last_field = last.as_deref().and_then(split_name).map(|(_, field)| field);
        if last_field.map_or(is_cheap, |field| !reader.seen.has_field(&field)) {
            return self.read_until(&mut reader, |_| false);
        }
        Ok(is_cheap)
    }
}

/// Damage is left to the stream, which gives the samples before it.
fn only_scattered(outcome: Result<bool>) -> Result<bool> {
    match outcome {
        Err(error) if !matches!(error.kind(), ErrorKind::Lossy | ErrorKind::Cancelled) => Ok(false),
        outcome => outcome,
    }
}
