//! A dataset as a lazy tensor.

use super::{
    chunks,
    dataspace::Dataspace,
    datatype::{Class, Datatype, Fix},
    filters::{self, Filter},
    header::{Header, kind},
    layout::{self, Storage},
    object::Objects,
    strings,
};
use crate::{
    buffer::Buffer,
    dtype::DType,
    engine::{ChunkBatch, ChunkSource, Grid, LazyTensor, Missing, StoredSize},
    error::{Error, Result, bail, err},
    layout::{Boxes, Layout},
    limits::Limits,
    parallel::Job,
    storage::Region,
    tensor::Tensor,
};

pub(super) struct Dataset {
    pub(super) datatype: Datatype,
    /// `None` if it is empty, and has not even a shape.
    pub(super) space: Option<Dataspace>,
    pub(super) storage: Storage,
    pub(super) filters: Vec<Filter>,
    /// One stored element, or nothing for zeros.
    fill: Vec<u8>,
    is_external: bool,
}

fn fill_bytes(objects: &Objects, header: &Header) -> Result<Vec<u8>> {
    let (new, old) = (header.data(kind::FILL_VALUE)?, header.data(kind::OLD_FILL_VALUE)?);
    let Some(message) = new.or(old) else { return Ok(Vec::new()) };
    let mut fields = objects.reader.fields(message, "a fill value");
    let is_defined = match new {
        None => true,
        Some(_) if fields.version(1..=3)? < 3 => fields.take(3)?[2] != 0,
        Some(_) => fields.u8()? & 32 != 0,
    };
    let len = if is_defined { fields.u32()?.cast_signed().max(0) } else { 0 };
    Ok(fields.take(len as usize)?.into())
}

impl Dataset {
    pub(super) fn parse(objects: &Objects, header: &Header) -> Result<Self> {
        let lacks = |what: &str| err!(Corrupt, "it lacks its {what}; the file is damaged");
        let reader = &objects.reader;
        let datatype = header.get(kind::DATATYPE).ok_or_else(|| lacks("datatype"))?;
        Ok(Self {
            datatype: objects.datatype(&datatype.data, datatype.is_shared)?,
            space: Dataspace::parse(reader, header.data(kind::DATASPACE)?.ok_or_else(|| lacks("dataspace"))?)?,
            storage: layout::parse(reader, header.data(kind::LAYOUT)?.ok_or_else(|| lacks("layout"))?)?,
            filters: header.data(kind::FILTERS)?.map_or(Ok(Vec::new()), |message| filters::parse(reader, message))?,
            fill: fill_bytes(objects, header)?,
            is_external: header.get(kind::EXTERNAL_FILES).is_some(),
        })
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.space.as_ref().map_or(&[], |space| &space.shape)
    }

    pub(super) fn is_unlimited(&self, axis: usize) -> bool {
        self.space.as_ref().is_some_and(|space| space.max_shape.get(axis) == Some(&None))
    }

    /// The largest shape that it may get, if it can outgrow its shape and its first chunk.
    pub(super) fn room_to_grow(&self) -> Option<&[Option<u64>]> {
        let (Some(space), Storage::Chunked(chunking)) = (&self.space, &self.storage) else { return None };
        let mut axes = space.shape.iter().zip(&space.max_shape).zip(&chunking.lens);
        let can_grow = axes.any(|((&len, max), &chunk)| max.is_none_or(|max| max > len.max(chunk) as u64));
        can_grow.then_some(&space.max_shape)
    }

    fn fill_value(&self, item: &Datatype, dtype: &DType) -> Result<Option<Tensor>> {
        if self.fill.is_empty() {
            return Ok(None);
        } else if self.fill.len() != self.datatype.size {
            bail!(Corrupt, "its fill value has {} bytes, and its datatype {}", self.fill.len(), self.datatype.size);
        }
        let mut first = self.fill[..item.size].to_vec();
        if self.fill.chunks(item.size).any(|other| other != first) {
            bail!(Unsupported, "its fill value is an array of different values; read it with h5py");
        }
        item.fix(&mut first);
        Tensor::from_bytes(first, dtype.clone(), &[]).map(Some)
    }

    /// The elements as the file has them, but in this machine's byte order. An array type adds its axes.
    pub(super) fn stored(&self, objects: &Objects) -> Result<LazyTensor> {
        self.stored_as(objects, &self.datatype)
    }

    /// The addresses that a dataset of references holds.
    pub(super) fn addresses(&self, objects: &Objects) -> Result<LazyTensor> {
        let size = self.datatype.size;
        let dtype =
            DType::from_numpy_code(&format!("u{size}")).ok_or_else(|| err!(Corrupt, "a reference has {size} bytes"))?;
        self.stored_as(objects, &Datatype { size, class: Class::Plain(dtype, Fix::None) })?.cast(DType::UInt64)
    }

    fn stored_as(&self, objects: &Objects, datatype: &Datatype) -> Result<LazyTensor> {
        let Some(space) = &self.space else { bail!(Corrupt, "it has no shape") };
        let (file, (inner_shape, item)) = (objects.file(), datatype.unnested());
        let (dtype, layout) = (item.stored_dtype()?, Layout::row_major(&[&space.shape[..], &inner_shape].concat())?);
        file.limits.check_rank(layout.shape().len())?;
        let (fill, len) = (self.fill_value(item, &dtype)?, dtype.size_of(layout.count() as u64)?);
        let bytes = match &self.storage {
            _ if self.is_external => {
                bail!(
                    Unsupported,
                    "its bytes lie in an external file, which is not followed; h5repack can bring them in"
                )
            }
            Storage::Virtual => bail!(Unsupported, "it is a virtual dataset, which is not read; open its source files"),
            Storage::Chunked(chunking) => {
                let missing = fill.map_or(Missing::Zeros, Missing::Fill);
                let tensor = chunks::tensor(file, space, datatype, (chunking, &self.filters), missing);
                return tensor.map_err(Error::into_corrupt);
            }
            Storage::Compact(bytes) if bytes.len() as u64 == len => Region::of_buffer(Buffer::copy_of(bytes)?),
            Storage::Compact(bytes) => bail!(Corrupt, "it has {} bytes, where {len} are expected", bytes.len()),
            Storage::Contiguous(_) if len == 0 => Region::empty(),
            Storage::Contiguous(Some(address)) => file.part(*address, len, "a dataset")?,
            Storage::Contiguous(None) => return unwritten(dtype, layout.shape(), fill, &file.limits),
        };
        let tensor = LazyTensor::dense(&item.fixed(bytes), 0, dtype, layout)?;
        fill.into_iter().try_fold(tensor, LazyTensor::with_fill_value)
    }

    /// The tensor that the [`stored`](Self::stored) elements stand for.
    pub(super) fn decoded(&self, objects: &Objects, stored: LazyTensor) -> Result<LazyTensor> {
        strings::decoded(&objects.reader, &mut objects.heap.borrow_mut(), self.datatype.unnested().1, stored)
    }
}

struct NoChunks;

impl ChunkSource for NoChunks {
    fn batch<'a>(&'a self, _: &'a [u64], _: &'a Job) -> Result<ChunkBatch<'a>> {
        Ok(Box::new(|_| Ok(None)))
    }

    fn stored_size(&self, _: u64, _: &Job) -> Result<Option<StoredSize>> {
        Ok(Some(StoredSize::default()))
    }
}

/// A tensor that is all `fill`, or else zeros. It may be of any size, since that is checked when it is read.
pub(super) fn unwritten(dtype: DType, shape: &[usize], fill: Option<Tensor>, limits: &Limits) -> Result<LazyTensor> {
    let (grid, missing) = (Grid::Boxes(Boxes::new(shape, Vec::new())?), fill.map_or(Missing::Zeros, Missing::Fill));
    LazyTensor::chunked(dtype, grid, missing, NoChunks, limits)
}
