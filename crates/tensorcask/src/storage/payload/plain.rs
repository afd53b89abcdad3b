//! Payloads that need no decoding: a source, and memory.

use std::sync::Arc;

use super::{Access, Pass, Payload, Reader, Region};
use crate::{buffer::Buffer, error::Result, parallel::Job, storage::Source};

struct Sourced(Arc<dyn Source>);

struct InMemory(Buffer);

impl Region {
    pub(crate) fn of_source(source: Arc<dyn Source>) -> Result<Self> {
        let len = source.size()?;
        Ok(Self::new(Sourced(source), len))
    }

    pub(crate) fn empty() -> Self {
        Self::of_buffer(Buffer::from_vec(Vec::<u64>::new()))
    }

    pub(crate) fn of_buffer(buffer: Buffer) -> Self {
        let len = buffer.len() as u64;
        Self::new(InMemory(buffer), len)
    }
}

impl Payload for Sourced {
    fn access(&self) -> Access {
        Access::Random
    }

    fn reader(self: Arc<Self>, _: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(self)
    }
}

impl Reader for Sourced {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        if dst.is_empty() { Ok(()) } else { Ok(self.0.read_at(offset, dst)?) }
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> Result<()> {
        Ok(self.0.read_many(reads)?)
    }

    fn finish(&self, _: &Job) -> Result<()> {
        Ok(())
    }
}

impl Payload for InMemory {
    fn access(&self) -> Access {
        Access::Random
    }

    fn memory(&self) -> Option<Buffer> {
        Some(self.0.clone())
    }

    fn reader(self: Arc<Self>, _: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(self)
    }
}

impl Reader for InMemory {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        dst.copy_from_slice(&self.0.bytes()[offset as usize..][..dst.len()]);
        Ok(())
    }

    fn direct(&self) -> Option<&[u8]> {
        Some(self.0.bytes())
    }

    fn finish(&self, _: &Job) -> Result<()> {
        Ok(())
    }
}
