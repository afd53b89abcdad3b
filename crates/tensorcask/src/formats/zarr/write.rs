//! Writes boxes of arrays as chunks and shards.

use super::{
    array::StoredArray,
    codecs::{Encoding, Sharding},
    data_type::DataType,
    fill,
    metadata::ArrayMetadata,
    shard::ShardWriter,
};
use crate::{
    engine::{ChunkedItem, LazyTensor, RawChunk, stream_chunks},
    error::Result,
    layout::{Bounds, Dims, Index},
    limits::MAX_EXPANSION_RATIO,
    parallel::Job,
    storage::FolderWriter,
    tensor::Tensor,
};

const COMPRESSION_EFFORT: u64 = 8;
/// A reader refuses to make up many more fill values than this and what the stored chunks allow, so no more are left out.
const MAX_UNBACKED_FILL: u64 = 128 << 20;
/// Looking for a chunk counts as at least so many bytes.
const MIN_CHUNK_BYTES: u64 = 1024;

/// Elements to write. They start at the corner of a chunk, and end at the edge of one or of the array.
#[derive(Clone)]
pub(super) struct Part<'a> {
    pub(super) path: &'a str,
    pub(super) metadata: &'a ArrayMetadata,
    pub(super) origin: Dims<usize>,
    pub(super) tensor: LazyTensor,
    /// Whether chunks that hold only the tensor's fill value may be left out.
    pub(super) skips_fill: bool,
    /// The array as it is stored, if its shards have chunks before the first row of the part.
    pub(super) old: Option<&'a StoredArray>,
}

impl Encoding {
    /// Returns `true` if [`write`] can make such chunks.
    pub(super) fn is_writable(&self) -> bool {
        let is_simple = |it: &Sharding| self.pipeline.is_plain() && it.order.is_sorted() && it.inner.sharding.is_none();
        !self.traits.is_read_only && self.sharding.as_deref().is_none_or(is_simple)
    }

    fn innermost(&self) -> &Self {
        self.sharding.as_ref().map_or(self, |sharding| &sharding.inner)
    }
}

impl<'a> Part<'a> {
    fn bounds(&self) -> Bounds {
        self.origin.iter().zip(self.tensor.shape()).map(|(&start, len)| start..start + len).collect()
    }

    /// Returns `true` if the chunks of each shard follow each other in the row-major order of the part.
    fn fills_shards_in_turn(&self) -> bool {
        let (Encoding { shape, .. }, chunk) = (&self.metadata.encoding, &self.metadata.encoding.innermost().shape);
        let bounds = self.bounds();
        let has_several_chunks = |axis: &usize| shape[*axis].min(bounds[*axis].len()) > chunk[*axis];
        let is_in_one_shard = |axis: usize| bounds[axis].start / shape[axis] == (bounds[axis].end - 1) / shape[axis];
        (0..shape.len()).find(has_several_chunks).is_none_or(|first| (first + 1..shape.len()).all(is_in_one_shard))
    }

    /// The part itself, or else what it has of each shard.
    fn split(self, job: &Job) -> Result<Vec<Self>> {
        if self.tensor.is_empty() || self.fills_shards_in_turn() {
            return Ok(vec![self]);
        }
        // No slice covers a checksum over all of the tensor.
        if self.tensor.is_from_a_file() || self.old.is_some() {
            LazyTensor::verify_all([self.tensor.clone()], job)?;
        }
        let piece = |bounds: Bounds| {
            let within = bounds.iter().zip(&self.origin).map(|(side, at)| Index::from(side.start - at..side.end - at));
            let (tensor, origin) = (self.tensor.slice(&within.collect::<Vec<_>>())?, bounds.iter().map(|it| it.start));
            Ok(Self { tensor, origin: origin.collect(), ..self.clone() })
        };
        self.metadata.grid.split(&self.bounds()).map(piece).collect()
    }

    /// What pads the chunks at the edges.
    fn fill_value(&self) -> Result<Tensor> {
        match &self.metadata.data_type {
            DataType::Fixed(dtype, None) if !self.metadata.fill_value.is_null() => {
                fill::parse(&self.metadata.fill_value, dtype)
            }
            _ => self.tensor.fill_value().cloned().map_or_else(|| Tensor::zeros(self.tensor.dtype().clone(), &[]), Ok),
        }
    }

    fn encode(&self, chunk: &RawChunk<'_>) -> Result<Vec<u8>> {
        let (pipeline, item) = (&self.metadata.encoding.innermost().pipeline, self.tensor.dtype().block().1);
        let mut encoded = Vec::new();
        match self.metadata.data_type {
            DataType::Fixed(..) => pipeline.encode(chunk.bytes, item, chunk.shape, &mut encoded)?,
            DataType::Variable(strings) => {
                let mut ordered = Vec::new();
                pipeline.filtered(|_| false).encode(chunk.bytes, item, chunk.shape, &mut ordered)?;
                pipeline.encode_bytes(&strings.encode(&ordered, item)?, &mut encoded)?;
            }
        }
        Ok(encoded)
    }

    /// Starts a shard with the old chunks that come before the part, as they are.
    fn start_shard(
        &self,
        sharding: &'a Sharding,
        index: u64,
        folder: &'a dyn FolderWriter,
        job: &Job,
    ) -> Result<ShardWriter<'a>> {
        let ArrayMetadata { grid, keys, encoding, .. } = self.metadata;
        let mut writer = ShardWriter::new(sharding, folder, keys.key(self.path, &grid.coordinates(index)))?;
        let Some(old) = self.old else { return Ok(writer) };
        let kept_rows = self.origin[0].saturating_sub(grid.bounds(index)[0].start);
        if kept_rows > 0
            && let Some(file) = old.fetch(&[index], job)(0)?
        {
            let shard = old.opener.shard(encoding, sharding, file.bytes, job)?;
            for inner in
                (0..sharding.grid.chunk_count()).take_while(|&it| sharding.grid.bounds(it)[0].start < kept_rows)
            {
                if let Some((_, stored)) = shard.chunk(inner)? {
                    writer.add(inner, &stored.in_job(job).head(usize::MAX)?)?;
                }
            }
        }
        Ok(writer)
    }
}

/// A chunk after it has been encoded.
struct Encoded {
    /// `None` if the thread that made them has written them.
    bytes: Option<Vec<u8>>,
    len: u64,
    /// Its decoded size, if it may be left out.
    fill_len: Option<u64>,
}

pub(super) fn write(parts: Vec<Part<'_>>, folder: &dyn FolderWriter, job: &Job) -> Result<()> {
    let parts: Vec<_> = parts.into_iter().map(|part| part.split(job)).collect::<Result<Vec<_>>>()?.concat();
    let fills: Vec<_> = parts.iter().map(Part::fill_value).collect::<Result<_>>()?;
    let mut items = Vec::new();
    for (part, fill) in parts.iter().zip(&fills) {
        let tensor = part.tensor.clone().with_fill_value(fill.clone())?;
        items.push(ChunkedItem::new(&tensor, &part.metadata.encoding.innermost().shape)?);
    }
    items.iter_mut().for_each(|item| item.pads_edges = true);
    let corner_of = |number: usize, index: u64| -> Dims<usize> {
        items[number].grid().bounds(index).iter().zip(&parts[number].origin).map(|(side, at)| side.start + at).collect()
    };
    let put = |part: &Part<'_>, corner: Dims<usize>, bytes: Vec<u8>| {
        let ArrayMetadata { grid, keys, .. } = part.metadata;
        folder.put(&keys.key(part.path, &grid.coordinates(grid.index_at(corner))), bytes)
    };
    let encode = |chunk: &RawChunk<'_>| {
        let (part, fill) = (&parts[chunk.item], fills[chunk.item].as_bytes()?);
        let is_fill = part.skips_fill && chunk.is_all(fill);
        let bytes = part.encode(chunk)?;
        let (len, fill_len) = (bytes.len() as u64, is_fill.then_some(MIN_CHUNK_BYTES.max(chunk.bytes.len() as u64)));
        if is_fill || part.metadata.encoding.sharding.is_some() {
            return Ok(Encoded { bytes: Some(bytes), len, fill_len });
        }
        put(part, corner_of(chunk.item, chunk.index), bytes).map(|()| Encoded { bytes: None, len, fill_len })
    };
    // The shard that is being written, by the number of its part and its index.
    let mut open: Option<((usize, u64), ShardWriter<'_>)> = None;
    // The fill values that the chunks of each part allow, and those that all may have beyond that.
    let (mut backed, mut unbacked) = (vec![0u64; parts.len()], MAX_UNBACKED_FILL);
    let store = |number: usize, index: u64, Encoded { bytes, len, fill_len }| {
        let (part, corner) = (&parts[number], corner_of(number, index));
        let budgets = [&mut backed[number], &mut unbacked];
        if let Some((fill_len, budget)) =
            fill_len.and_then(|it| Some((it, budgets.into_iter().find(|left| **left >= it)?)))
        {
            *budget -= fill_len;
            return Ok(());
        }
        backed[number] = backed[number].saturating_add(len.saturating_mul(MAX_EXPANSION_RATIO));
        let (Some(bytes), ArrayMetadata { grid, encoding, .. }) = (bytes, part.metadata) else { return Ok(()) };
        let Some(sharding) = &encoding.sharding else { return put(part, corner, bytes) };
        let shard = (number, grid.index_at(corner.iter().copied()));
        open.take_if(|(known, _)| *known != shard).map_or(Ok(()), |(_, writer)| writer.finish())?;
        let (_, writer) = match &mut open {
            Some(open) => open,
            none => none.insert((shard, part.start_shard(sharding, shard.1, folder, job)?)),
        };
        writer.add(sharding.grid.index_at(corner.iter().zip(&encoding.shape).map(|(at, len)| at % len)), &bytes)
    };
    let is_compressed = parts.iter().any(|part| part.metadata.encoding.traits.is_compressed);
    stream_chunks(&items, job, if is_compressed { COMPRESSION_EFFORT } else { 1 }, encode, store)?;
    open.map_or(Ok(()), |(_, writer)| writer.finish())
}
