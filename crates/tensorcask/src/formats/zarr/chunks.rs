//! The stored bytes of a chunk or a shard as a lazy tensor.

use std::{collections::HashSet, sync::Arc};

use super::{
    codecs::{Encoding, Sharding},
    data_type::Strings,
    shard::Shard,
    strings,
};
use crate::{
    buffer::{Buffer, memory_size},
    codec::pipeline::Pipeline,
    dtype::DType,
    engine::{ChunkBatch, ChunkSource, Grid, LazyTensor, Missing, StoredSize},
    error::{ErrorKind, Result},
    limits::{Limits, check_expansion},
    parallel::Job,
    storage::{Pass, Region},
};

/// How chunks are opened, whatever their elements.
#[derive(Clone, Copy)]
pub(super) struct Opener {
    pub(super) limits: Limits,
    pub(super) verify: bool,
}

impl Opener {
    /// Decodes bytes whose size only they know.
    pub(super) fn decode(&self, pipeline: &Pipeline, stored: &Region, job: &Job) -> Result<Buffer> {
        let mut encoded = Vec::new();
        stored.for_each_piece(Pass { whole: true, verify: self.verify, job }, |piece| {
            encoded.extend_from_slice(piece);
            Ok(())
        })?;
        let max_len = self.limits.for_file(stored.len()).max_expanded_bytes();
        let mut room_len = stored.len().saturating_mul(8).max(16 << 10);
        loop {
            let mut room = Buffer::zeroed(memory_size(room_len.min(max_len))?)?;
            match pipeline.decode_up_to(&encoded, room.fresh_mut(), self.verify) {
                // Too little room looks like damage.
                Err(error) if error.kind() == ErrorKind::Corrupt && room_len < max_len => room_len *= 8,
                decoded => return decoded.map(|len| room.slice(0..len)),
            }
        }
    }

    pub(super) fn shard(&self, encoding: &Encoding, sharding: &Sharding, stored: Region, job: &Job) -> Result<Shard> {
        let stored = match encoding.pipeline.is_plain() {
            true => stored,
            false => Region::of_buffer(self.decode(&encoding.pipeline, &stored, job)?),
        };
        Shard::open(sharding, stored, self.verify, job)
    }

    /// Visits the innermost chunks that `stored` holds. Those that share their bytes count once.
    pub(super) fn for_each_chunk(
        &self,
        encoding: &Encoding,
        stored: Region,
        job: &Job,
        visit: &mut dyn FnMut(&Encoding, Region) -> Result<()>,
    ) -> Result<()> {
        let Some(sharding) = &encoding.sharding else { return visit(encoding, stored) };
        let (shard, mut offsets) = (self.shard(encoding, sharding, stored, job)?, HashSet::new());
        for index in 0..sharding.grid.chunk_count() {
            if let Some((_, inner)) = shard.chunk(index)?.filter(|(offset, _)| offsets.insert(*offset)) {
                self.for_each_chunk(&sharding.inner, inner, job, visit)?;
            }
        }
        Ok(())
    }
}

/// What all chunks of an array have in common.
pub(super) struct Elements {
    pub(super) dtype: DType,
    /// Set if they are stored with a length each.
    pub(super) strings: Option<Strings>,
    pub(super) missing: Missing,
    pub(super) opener: Opener,
}

impl Elements {
    pub(super) fn chunk(self: &Arc<Self>, encoding: &Encoding, stored: Region, job: &Job) -> Result<LazyTensor> {
        let (dtype, limits) = (self.dtype.clone(), &self.opener.limits);
        let Some(sharding) = &encoding.sharding else {
            return match self.strings {
                Some(strings) => self.strings_in(strings, encoding, &stored, job),
                None => LazyTensor::encoded(stored, &encoding.pipeline, dtype, &encoding.shape, limits),
            };
        };
        let shard = self.opener.shard(encoding, sharding, stored, job)?;
        let inner_shape = sharding.inner.inner_shape();
        let chunks = InnerChunks { elements: self.clone(), sharding: sharding.clone(), shard, inner_shape };
        let grid = Grid::Regular(sharding.grid.clone());
        let tensor = LazyTensor::chunked(dtype, grid, self.missing.clone(), chunks, limits)?;
        if sharding.order.is_sorted() {
            return Ok(tensor);
        }
        let mut inverse = sharding.order.clone();
        sharding.order.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
        tensor.permute(&inverse)
    }

    fn strings_in(&self, strings: Strings, encoding: &Encoding, stored: &Region, job: &Job) -> Result<LazyTensor> {
        let layout = encoding.pipeline.layout(&encoding.shape)?;
        let len = self.dtype.size_of(layout.count() as u64)?;
        check_expansion(len, self.opener.limits.for_file(stored.len()).max_expanded_bytes())?;
        let (decoded, mut padded) =
            (self.opener.decode(&encoding.pipeline, stored, job)?, Buffer::zeroed(memory_size(len)?)?);
        let mut elements = padded.fresh_mut().chunks_exact_mut(self.dtype.block().1);
        strings::for_each(decoded.bytes(), layout.count(), |string| {
            elements.next().map_or(Ok(()), |element| strings.place(string, element))
        })?;
        LazyTensor::dense(&Region::of_buffer(padded), 0, self.dtype.clone(), layout)
    }
}

struct InnerChunks {
    elements: Arc<Elements>,
    sharding: Arc<Sharding>,
    shard: Shard,
    inner_shape: Vec<usize>,
}

impl ChunkSource for InnerChunks {
    fn batch<'a>(&'a self, indices: &'a [u64], job: &'a Job) -> Result<ChunkBatch<'a>> {
        Ok(Box::new(move |position| {
            let stored = self.shard.chunk(indices[position])?;
            stored.map(|(_, stored)| self.elements.chunk(&self.sharding.inner, stored, job)).transpose()
        }))
    }

    /// Only the array that the shard is a part of is asked.
    fn stored_size(&self, _: u64, _: &Job) -> Result<Option<StoredSize>> {
        Ok(None)
    }

    fn prefetches(&self) -> bool {
        self.shard.stored.prefetches()
    }

    fn inner_chunk_shape(&self) -> Option<&[usize]> {
        Some(&self.inner_shape)
    }
}
