//! A tensor's chunks, as one payload.

use std::{
    io::{self, Read},
    ops::Range,
};

use crate::{
    buffer::with_scratch,
    codec::deflate::{
        Inflater,
        frame::{Checksum, Frame},
        inflate_chunk,
    },
    error::Result,
    storage::{Chunks, Pass, Region},
};

/// A row is never split, so a chunk can have any size. One that is larger than this is streamed.
const MAX_IN_MEMORY: u64 = 8 << 20;
/// Room for the optional fields of a gzip header.
const MAX_HEADER_LEN: usize = 68 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Chunk {
    pub(super) offset: u64,
    pub(super) stored_len: u64,
    pub(super) raw_len: u64,
}

impl Chunk {
    fn is_small(&self) -> bool {
        self.raw_len.max(self.stored_len) <= MAX_IN_MEMORY
    }
}

/// The chunks lie within `file`, none is empty, and the sum of their sizes does not overflow.
pub(super) fn payload(file: &Region, chunks: &[Chunk], frame: Option<Frame>, verify: bool) -> Result<Region> {
    let stored = |chunk: &Chunk| file.part(chunk.offset, chunk.stored_len);
    let parts: Result<Vec<_>> = match frame {
        None => chunks.iter().map(stored).collect(),
        Some(frame) => (chunks.chunk_by(|this, next| this.is_small() && next.is_small()))
            .map(|run| match run {
                [large] if !large.is_small() => Ok(streamed(stored(large)?, large.raw_len, frame, verify)),
                small => Ok(Small::region(file, small, frame)),
            })
            .collect(),
    };
    Region::joined(parts?)
}

struct Small {
    file: Region,
    frame: Frame,
    /// Each with its end among the raw bytes.
    chunks: Vec<(Chunk, u64)>,
}

impl Small {
    fn region(file: &Region, chunks: &[Chunk], frame: Frame) -> Region {
        let mut len = 0;
        let with_end = |chunk: &Chunk| {
            len += chunk.raw_len;
            (*chunk, len)
        };
        let chunks = chunks.iter().map(with_end).collect();
        Region::chunked(Self { file: file.clone(), frame, chunks }, len)
    }

    fn at(&self, offset: u64) -> (Chunk, u64) {
        self.chunks[self.chunks.partition_point(|&(_, end)| end <= offset)]
    }
}

impl Chunks for Small {
    fn bounds(&self, offset: u64) -> Result<Range<u64>> {
        let (chunk, end) = self.at(offset);
        Ok(end - chunk.raw_len..end)
    }

    fn decode(&self, start: u64, dst: &mut [u8], pass: Pass<'_>) -> Result<()> {
        let (chunk, _) = self.at(start);
        with_scratch(chunk.stored_len as usize, |stored| {
            self.file.in_job(pass.job).read_into(chunk.offset, stored)?;
            let stream = self.frame.stream_in(stored, chunk.stored_len)?;
            let (stream, trailer) = stored[stream.start as usize..].split_at((stream.end - stream.start) as usize);
            inflate_chunk(stream, dst)?;
            if pass.verify { Checksum::of(self.frame, dst).check(trailer) } else { Ok(()) }
        })
    }
}

fn streamed(stored: Region, raw_len: u64, frame: Frame, verify: bool) -> Region {
    Region::sequential(raw_len, move |job| {
        let stored = stored.in_job(job);
        let stream = frame.stream_in(&stored.head(MAX_HEADER_LEN)?, stored.len())?;
        let inflater = Inflater::new(stored.part(stream.start, stream.end - stream.start)?.stream()?);
        if !verify {
            return Ok(Box::new(inflater));
        }
        let trailer = stored.read(stream.end, (stored.len() - stream.end) as usize)?;
        Ok(Box::new(Checking { inner: inflater, checksum: Checksum::new(frame), trailer }))
    })
}

/// Fails at the end of the stream if the trailer does not match.
struct Checking<R> {
    inner: R,
    checksum: Checksum,
    trailer: Vec<u8>,
}

impl<R: Read> Read for Checking<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(buffer)?;
        self.checksum = self.checksum.with(&buffer[..len]);
        if len == 0 && !buffer.is_empty() {
            self.checksum.check(&self.trailer)?;
        }
        Ok(len)
    }
}
