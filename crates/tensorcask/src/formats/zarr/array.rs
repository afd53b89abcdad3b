//! An array of a store as a lazy tensor.

use std::{
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use super::{
    chunks::{Elements, Opener},
    codecs::Encoding,
    data_type::{DataType, Strings},
    fill,
    json::{Json, from_base64},
    metadata::{ArrayMetadata, is_chunk_name},
    strings,
    version_check::VersionCheck,
};
use crate::{
    dtype::{DType, DTypeKind},
    engine::{ChunkBatch, ChunkSource, Grid, LazyTensor, Missing, StoredSize},
    error::{Result, bail},
    parallel::Job,
    storage::{Fetches, Region, Span, Store},
    tensor::Tensor,
};

/// Of a larger chunk that is not compressed, only the ranges that are needed are fetched.
const MAX_PLAIN_FETCHED_WHOLE: u64 = 4 << 20;
/// What zstd makes of a byte at best.
const MAX_RATIO: u64 = 32 << 10;
const CHUNKS_PER_SCAN: usize = 1024;
/// Looking for an absent chunk counts as so many bytes.
const ABSENT_CHUNK_BYTES: u64 = 1024;

/// The files of an array.
pub(super) struct StoredArray {
    pub(super) store: Arc<dyn Store>,
    pub(super) path: String,
    pub(super) metadata: ArrayMetadata,
    pub(super) opener: Opener,
}

impl StoredArray {
    /// The part of a chunk's file that is needed first.
    fn first_span(&self) -> Span {
        let Encoding { shape, pipeline, sharding, .. } = &self.metadata.encoding;
        match (sharding, &self.metadata.data_type) {
            (Some(sharding), _) if pipeline.is_plain() && sharding.index_is_first => Span::First(sharding.index_len()),
            (Some(sharding), _) if pipeline.is_plain() => Span::Last(sharding.index_len()),
            (None, DataType::Fixed(dtype, _)) => {
                let len = shape.iter().fold(dtype.block().1, |len, &side| len.saturating_mul(side));
                let is_ranged = pipeline.is_plain() && len as u64 > MAX_PLAIN_FETCHED_WHOLE;
                Span::First(if is_ranged { 1 } else { pipeline.max_encoded_len(len) as u64 })
            }
            _ => Span::First(MAX_PLAIN_FETCHED_WHOLE),
        }
    }

    pub(super) fn fetch<'a>(&'a self, indices: &[u64], job: &'a Job) -> Fetches<'a> {
        let ArrayMetadata { grid, keys, .. } = &self.metadata;
        let keys = indices.iter().map(|&index| keys.key(&self.path, &grid.coordinates(index))).collect();
        self.store.get_many(keys, self.first_span(), job)
    }

    /// The length of the longest string, for which all chunks are read. `absent` counts those that are not there.
    fn longest_string(&self, strings: Strings, absent: &AtomicU64, job: &Job) -> Result<usize> {
        let (count, longest) = (self.metadata.grid.chunk_count(), AtomicUsize::new(0));
        let measure = |encoding: &Encoding, stored: Region| {
            let decoded = self.opener.decode(&encoding.pipeline, &stored, job)?;
            strings::for_each(decoded.bytes(), encoding.shape.iter().product(), |string| {
                if string.len() > longest.load(Relaxed) {
                    longest.fetch_max(strings.width(string)?, Relaxed);
                }
                Ok(())
            })
        };
        for start in (0..count).step_by(CHUNKS_PER_SCAN) {
            let indices: Vec<u64> = (start..count).take(CHUNKS_PER_SCAN).collect();
            let fetches = self.fetch(&indices, job);
            job.for_each_on(job.threads(), (0..indices.len()).collect(), |position| match fetches(position)? {
                Some(file) => self.opener.for_each_chunk(&self.metadata.encoding, file.bytes, job, &mut { measure }),
                None => self.opener.limits.check_expanded(absent.fetch_add(ABSENT_CHUNK_BYTES, Relaxed)),
            })?;
        }
        Ok(longest.into_inner())
    }

    /// The dtype of the tensor, and its fill value if it has one.
    fn element_type(&self, absent: &AtomicU64, job: &Job) -> Result<(DType, Option<Tensor>)> {
        let json = &self.metadata.fill_value;
        match &self.metadata.data_type {
            DataType::Fixed(dtype, _) if json.is_null() => Ok((dtype.clone(), None)),
            DataType::Fixed(dtype, swap) => {
                let mut fill = fill::parse(json, dtype)?;
                if let Some(swap) = swap.as_ref().filter(|_| dtype.kind() == DTypeKind::Record) {
                    swap.apply(fill.as_bytes_mut()?);
                }
                Ok((dtype.clone(), Some(fill)))
            }
            &DataType::Variable(strings) => {
                let of_fill = match (strings, json) {
                    (Strings::Text, Json::String(text)) => text.chars().count(),
                    (Strings::Bytes, Json::Array(bytes)) => bytes.len(),
                    _ => from_base64(json).map_or(0, |bytes| bytes.len()),
                };
                let dtype = strings.dtype(self.longest_string(strings, absent, job)?.max(of_fill))?;
                let fill = (json.is_string() || json.is_array()).then(|| fill::parse(json, &dtype)).transpose()?;
                Ok((dtype, fill))
            }
        }
    }

    /// Reads no chunk, unless the array holds strings of any length.
    pub(super) fn into_tensor(self, version_check: VersionCheck, absent: &AtomicU64, job: &Job) -> Result<LazyTensor> {
        let (dtype, fill) = self.element_type(absent, job)?;
        let strings = if let DataType::Variable(strings) = self.metadata.data_type { Some(strings) } else { None };
        let (missing, opener) = (fill.map_or(Missing::Zeros, Missing::Fill), self.opener);
        let elements = Arc::new(Elements { dtype: dtype.clone(), strings, missing: missing.clone(), opener });
        let (grid, inner_shape) = (Grid::Regular(self.metadata.grid.clone()), self.metadata.encoding.inner_shape());
        let chunks = Chunks { array: self, elements, inner_shape, version_check };
        LazyTensor::chunked(dtype, grid, missing, chunks, &opener.limits)
    }
}

struct Chunks {
    array: StoredArray,
    elements: Arc<Elements>,
    inner_shape: Vec<usize>,
    version_check: VersionCheck,
}

impl Chunks {
    /// What a chunk of `len` stored bytes may stand for. Padding makes strings any size, so they get no credit.
    fn decoded_len(&self, encoding: &Encoding, len: u64) -> u64 {
        let item = if self.elements.strings.is_some() { 0 } else { self.elements.dtype.block().1 as u64 };
        let bytes = encoding.shape.iter().fold(item, |bytes, &side| bytes.saturating_mul(side as u64));
        bytes.min(len.saturating_mul(MAX_RATIO))
    }

    /// Adds up the files of the array until they are `enough`. Shards count by their chunks only if they are opened.
    fn add_up(&self, opens_shards: bool, enough: u64, job: &Job) -> Result<Option<StoredSize>> {
        let StoredArray { store, path, metadata: ArrayMetadata { encoding, .. }, opener } = &self.array;
        let mut size = StoredSize::default();
        let is_listed = store.walk(path, job, &mut |key, len| {
            job.advance(0)?;
            if !key.split('/').all(is_chunk_name) {
                return Ok(ControlFlow::Continue(()));
            }
            size.encoded = size.encoded.saturating_add(len);
            let mut add = |encoding: &Encoding, len: u64| {
                size.decoded = size.decoded.saturating_add(self.decoded_len(encoding, len));
            };
            if encoding.sharding.is_none() {
                add(encoding, len);
            } else if opens_shards
                && let Some(file) = store.get(&super::join(path, key), self.array.first_span(), job)?
            {
                opener.for_each_chunk(encoding, file.bytes, job, &mut |inner, stored| {
                    add(inner, stored.len());
                    Ok(())
                })?;
            }
            Ok(if size.allowance() >= enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(is_listed.then_some(size))
    }
}

impl ChunkSource for Chunks {
    fn batch<'a>(&'a self, indices: &'a [u64], job: &'a Job) -> Result<ChunkBatch<'a>> {
        let fetches = self.array.fetch(indices, job);
        Ok(Box::new(move |position| match fetches(position)? {
            Some(file) if file.bytes.len() == 0 => bail!(Truncated, "truncated: its file is empty"),
            Some(file) => self.elements.chunk(&self.array.metadata.encoding, file.bytes, job).map(Some),
            None => Ok(None),
        }))
    }

    fn stored_size(&self, enough: u64, job: &Job) -> Result<Option<StoredSize>> {
        match self.add_up(false, enough, job)? {
            Some(size) if size.allowance() < enough && self.array.metadata.encoding.sharding.is_some() => {
                self.add_up(true, enough, job)
            }
            size => Ok(size),
        }
    }

    fn finish(&self, job: &Job) -> Result<()> {
        self.version_check.check(&*self.array.store, job)
    }

    fn prefetches(&self) -> bool {
        self.array.store.is_remote()
    }

    fn inner_chunk_shape(&self) -> Option<&[usize]> {
        Some(&self.inner_shape)
    }
}
