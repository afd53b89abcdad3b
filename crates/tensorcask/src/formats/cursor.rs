//! Reads an index whose length shows only as it is parsed.

use std::io::{self, BufReader, Read};

use crate::{
    error::{Result, bail},
    limits::Limits,
    storage::{Access, Region},
};

const BUFFER: usize = 16 << 10;

pub(crate) struct Cursor {
    region: Region,
    stream: BufReader<Box<dyn Read>>,
    position: u64,
    /// The bytes that were passed over, and so are no part of the index.
    skipped: u64,
    limits: Limits,
}

fn stream_from(region: &Region, start: u64) -> Result<BufReader<Box<dyn Read>>> {
    let rest = region.part(start, region.len().saturating_sub(start))?;
    Ok(BufReader::with_capacity(BUFFER, Box::new(rest.stream()?)))
}

impl Cursor {
    pub(super) fn new(region: &Region, limits: &Limits) -> Result<Self> {
        Ok(Self { region: region.clone(), stream: stream_from(region, 0)?, position: 0, skipped: 0, limits: *limits })
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// Fails unless `len` more bytes follow.
    pub(super) fn expect(&self, len: u64) -> Result<()> {
        let (at, end) = (self.position, self.region.len());
        if len > end - at {
            bail!(Truncated, "truncated: {len} bytes are needed at offset {at}, but it ends at {end}");
        }
        Ok(())
    }

    fn advance(&mut self, len: u64) -> Result<()> {
        self.expect(len)?;
        self.position += len;
        self.limits.check_index(self.position - self.skipped).map(drop)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.advance(N as u64)?;
        let mut bytes = [0; N];
        self.stream.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn bytes(&mut self, len: u64) -> Result<Vec<u8>> {
        self.advance(len)?;
        let mut bytes = vec![0; len as usize];
        self.stream.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Passes over data that may be read later.
    pub(super) fn skip(&mut self, len: u64) -> Result<Region> {
        let part = self.region.part(self.position, len)?;
        self.position += len;
        self.skipped += len;
        // Starting anew would decode a compressed region from its beginning.
        if len <= BUFFER as u64 || self.region.access() == Access::Sequential {
            io::copy(&mut self.stream.by_ref().take(len), &mut io::sink())?;
        } else {
            self.stream = stream_from(&self.region, self.position)?;
        }
        Ok(part)
    }
}
