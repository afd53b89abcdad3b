//! How a tensor is stored: in one piece, or in chunks that may be compressed.

use super::{
    bytes::Bytes,
    datatype::{self, MAX_RANK, VARIABLE_LEN},
};
use crate::{
    codec::{
        Compression,
        deflate::frame::Frame,
        pipeline::{
            Codec, Pipeline,
            steps::{Checksum, Deflate, Shuffle, Zstd},
        },
    },
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    formats::hdf5::{Dialect, filters},
    layout::{RegularGrid, tuple_text},
};

/// What the library keeps of a dataset's chunks by default, and so the size of those that we choose.
const USUAL_CHUNK_LEN: u64 = 1 << 20;
/// A chunk that is longer than its tensor is stored at full size, so one past this size is cut to the tensor.
const MAX_ROOMY_CHUNK_LEN: u64 = 16 << 20;
const DEFAULT_ZSTD_LEVEL: i32 = 3;
/// What a file says where our encoder has suited its effort to the data.
const NOMINAL_DEFLATE_LEVEL: u32 = 4;
/// A fill value is a message, which has 16 bits for its length.
const MAX_FILL_LEN: usize = 65_000;

pub(super) struct Dataset {
    /// `None` for one without elements or a shape.
    pub(super) shape: Option<Vec<usize>>,
    /// `None` if nothing is stored.
    pub(super) tensor: Option<LazyTensor>,
    pub(super) datatype: Bytes,
    /// The size of a stored element.
    pub(super) item: usize,
    pub(super) fill: Option<Vec<u8>>,
    pub(super) chunking: Option<Chunking>,
}

pub(super) struct Chunking {
    pub(super) grid: RegularGrid,
    /// The bytes of a chunk before its filters.
    pub(super) chunk_len: u64,
    /// Each with its parameters.
    pub(super) filters: Vec<(u16, Vec<u32>)>,
    pub(super) pipeline: Pipeline,
    /// How long the first axes may get, with `None` for unlimited. It is empty unless the dataset is resizable.
    pub(super) room: Vec<Option<u64>>,
}

fn byte_len(shape: &[usize], item: usize) -> u64 {
    shape.iter().fold(item as u64, |len, &side| len.saturating_mul(side as u64))
}

/// Chunks of whole rows, as far as those fit.
fn usual_chunks(shape: &[usize], item: usize) -> Vec<usize> {
    let shape = Vec::from_iter(shape.iter().map(|&len| len.max(1)));
    let side = |(axis, &len): (usize, &usize)| {
        let max = (USUAL_CHUNK_LEN / byte_len(&shape[axis + 1..], item)).max(1) as usize;
        len.div_ceil(len.div_ceil(max))
    };
    shape.iter().enumerate().map(side).collect()
}

impl Chunking {
    fn new(tensor: &LazyTensor, item: usize, compression: Compression, room: Vec<Option<u64>>) -> Result<Option<Self>> {
        let is_plain = compression == Compression::None || tensor.is_empty();
        let mut chunk_shape = match tensor.chunks() {
            Some(chunks) => chunks.to_vec(),
            None if (is_plain && room.is_empty()) || tensor.rank() == 0 => return Ok(None),
            None => usual_chunks(tensor.shape(), item),
        };
        if byte_len(&chunk_shape, item) > MAX_ROOMY_CHUNK_LEN {
            chunk_shape.iter_mut().zip(tensor.shape()).for_each(|(side, &len)| *side = len.clamp(1, *side));
        }
        let chunk_len = byte_len(&chunk_shape, item);
        if chunk_len > u64::from(u32::MAX) / 8 * 7 {
            bail!(
                Unsupported,
                "HDF5 cannot hold chunks of {}, for their size; choose smaller ones",
                tuple_text(&chunk_shape)
            );
        }
        let grid = RegularGrid::new(tensor.shape(), &chunk_shape)?;
        let mut chunking = Self { grid, chunk_len, filters: Vec::new(), pipeline: Pipeline::default(), room };
        let is_shuffled = compression != Compression::None && item > 1 && !matches!(tensor.dtype(), DType::Bytes(_));
        if is_shuffled {
            chunking = chunking.then(filters::SHUFFLE, &[item as u32], Shuffle { item });
        }
        // Deflate has a checksum of its own.
        let checked = |chunking: Self| chunking.then(filters::FLETCHER32, &[], Checksum::FLETCHER32);
        Ok(Some(match compression {
            Compression::Zstd(level) => {
                let level = level.unwrap_or(DEFAULT_ZSTD_LEVEL);
                checked(chunking.then(filters::ZSTD, &[level.cast_unsigned()], Zstd { level }))
            }
            Compression::Lz4 => checked(chunking.then(filters::LZ4, &[0], filters::Lz4Blocks)),
            other => match other.as_deflate("HDF5")? {
                Some(None) if is_shuffled => {
                    chunking.then(filters::DEFLATE, &[NOMINAL_DEFLATE_LEVEL], filters::DeflatedPlanes { item })
                }
                Some(level) => {
                    let nominal = level.unwrap_or(NOMINAL_DEFLATE_LEVEL);
                    chunking.then(filters::DEFLATE, &[nominal], Deflate { frame: Frame::Zlib, level })
                }
                None => chunking,
            },
        }))
    }

    /// `None` stands for unlimited. No chunk may be longer than its dataset can be.
    pub(super) fn max_shape(&self) -> impl Iterator<Item = Option<u64>> {
        let least = self.grid.shape().iter().zip(self.grid.chunk_shape()).map(|(&len, &side)| len.max(side) as u64);
        least
            .enumerate()
            .map(|(axis, least)| self.room.get(axis).map_or(Some(least), |max| max.map(|max| max.max(least))))
    }

    fn then(mut self, id: u16, parameters: &[u32], codec: impl Codec + 'static) -> Self {
        self.filters.push((id, parameters.into()));
        Self { pipeline: self.pipeline.then(codec), ..self }
    }
}

impl Dataset {
    pub(super) fn of(
        tensor: &LazyTensor,
        of_file: Compression,
        dialect: Dialect,
        room: Vec<Option<u64>>,
    ) -> Result<Self> {
        if tensor.rank() > MAX_RANK {
            bail!(Lossy, "HDF5 cannot hold more than {MAX_RANK} axes; write .cask");
        }
        let datatype = datatype::of(tensor.dtype(), dialect)?;
        let is_text = matches!(tensor.dtype(), DType::Str(_));
        let item = if is_text { VARIABLE_LEN } else { tensor.dtype().block().1 };
        let compression = match tensor.compression().unwrap_or(of_file).check_level()? {
            // The library allows no checksum on elements of variable length.
            Compression::Zstd(_) | Compression::Lz4 if is_text => Compression::Auto,
            Compression::Lz4 if dialect == Dialect::Netcdf => {
                bail!(Unsupported, "NetCDF has no lz4; use deflate or zstd")
            }
            compression => compression,
        };
        let fill = tensor.fill_value().filter(|_| !is_text && item <= MAX_FILL_LEN);
        Ok(Self {
            shape: Some(tensor.shape().into()),
            tensor: Some(tensor.clone()),
            datatype,
            item,
            fill: fill.map(|fill| fill.as_bytes().map(Vec::from)).transpose()?,
            chunking: Chunking::new(tensor, item, compression, room)?,
        })
    }

    /// One of which nothing is stored.
    pub(super) fn unwritten(shape: Option<Vec<usize>>) -> Result<Self> {
        let datatype = datatype::of(&DType::Float32, Dialect::Hdf5)?;
        Ok(Self { shape, tensor: None, datatype, item: 4, fill: None, chunking: None })
    }

    /// The scale of an unlimited dimension without coordinates. It is empty, since NetCDF asks its users for the length.
    pub(super) fn unlimited_scale() -> Result<Self> {
        let (grid, pipeline) = (RegularGrid::new(&[0], &[1])?, Pipeline::default());
        let chunking = Chunking { grid, chunk_len: 4, filters: Vec::new(), pipeline, room: vec![None] };
        Ok(Self { chunking: Some(chunking), ..Self::unwritten(Some(vec![0]))? })
    }

    pub(super) fn is_unlimited(&self, axis: usize) -> bool {
        self.chunking.as_ref().is_some_and(|chunking| chunking.room.get(axis) == Some(&None))
    }

    /// The bytes of its elements, if they are stored in one piece.
    pub(super) fn byte_len(&self) -> u64 {
        self.shape.as_ref().map_or(0, |shape| byte_len(shape, self.item))
    }

    pub(super) fn is_text(&self) -> bool {
        self.tensor.as_ref().is_some_and(|tensor| matches!(tensor.dtype(), DType::Str(_)))
    }

    /// Whether the bytes that it takes are known before it is read.
    pub(super) fn has_known_size(&self) -> bool {
        !self.is_text() && self.chunking.as_ref().is_none_or(|chunking| chunking.filters.is_empty())
    }
}
