//! Payloads that can only be decoded from their start.

use std::{
    io::{ErrorKind, Read},
    sync::{Arc, Mutex},
};

use super::{Access, CACHE_PIECE, Pass, Payload, Reader, Region};
use crate::{
    buffer::with_scratch,
    error::{Result, bail, err},
    parallel::{Job, lock},
};

type Decoder = Box<dyn Read + Send>;

type StartDecoder = dyn Fn(&Job) -> Result<Decoder> + Send + Sync;

struct Sequential {
    start: Box<StartDecoder>,
    len: u64,
}

struct Following {
    payload: Arc<Sequential>,
    /// The decoder, and how far it has come.
    state: Mutex<Option<(Decoder, u64)>>,
    job: Job,
}

impl Region {
    /// The output of the decoder that `start` makes, which must be exactly `len` bytes.
    pub(crate) fn sequential(len: u64, start: impl Fn(&Job) -> Result<Decoder> + Send + Sync + 'static) -> Self {
        Self::new(Sequential { start: Box::new(start), len }, len)
    }
}

impl Payload for Sequential {
    fn access(&self) -> Access {
        Access::Sequential
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(Following { payload: self, state: Mutex::new(None), job: pass.job.clone() }))
    }
}

fn fill(decoder: &mut Decoder, dst: &mut [u8]) -> Result<()> {
    decoder.read_exact(dst).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => err!(Truncated, "truncated: the compressed data ends before its stated size"),
        _ => error.into(),
    })
}

impl Reader for Following {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        if dst.is_empty() {
            return Ok(());
        }
        let mut state = lock(&self.state);
        let (mut decoder, mut position) = match state.take() {
            Some(current) if current.1 <= offset => current,
            _ => ((self.payload.start)(&self.job)?, 0),
        };
        while position < offset {
            let len = (offset - position).min(CACHE_PIECE as u64);
            with_scratch(len as usize, |skipped| fill(&mut decoder, skipped))?;
            position += len;
        }
        fill(&mut decoder, dst)?;
        position += dst.len() as u64;
        // Reading on to the end also makes a decoder check its own trailer.
        if position < self.payload.len {
            *state = Some((decoder, position));
        } else if decoder.read(&mut [0])? != 0 {
            bail!(Corrupt, "the compressed data is longer than its stated size of {position} bytes");
        }
        Ok(())
    }

    fn finish(&self, _: &Job) -> Result<()> {
        Ok(())
    }
}
