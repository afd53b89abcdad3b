//! Reads the index, and checks that the file can hold what it claims.

use std::{ops::Range, sync::Arc};

use super::{Index, Slots, Stored, dtype, field, tag};
use crate::{
    codec::Compression,
    engine::LazyTensor,
    error::{Error, ErrorKind, Result, bail, err},
    formats::{
        Document, Input, MetadataDTypes, Provenance,
        cask::{
            anchor::{Anchor, HEADER_LEN},
            grid::StoredGrid,
            payload,
            room::Room,
            run::Run,
            wire::{Cursor, newer},
        },
    },
    layout::Layout,
    limits::Limits,
    storage::Region,
    tensor::Tensor,
    tree::{Key, Map, Value},
};

/// Room for more entries than this is taken only as they turn out to be there.
const MAX_PREALLOCATION: usize = 1 << 12;

struct Decoder<'a> {
    file: &'a Region,
    limits: &'a Limits,
    nodes: u64,
    dtypes: dtype::Reader<'a>,
    /// What a tie can refer to.
    numbered: Vec<Result<LazyTensor>>,
    tensors: Vec<(LazyTensor, Stored)>,
    has_unknown_fields: bool,
}

impl Index {
    pub(in crate::formats::cask) fn read(input: &Input<'_>) -> Result<(Document, Self)> {
        let (anchor, bytes) = Anchor::find(input)?;
        let mut decoder = Decoder {
            file: &input.file,
            limits: input.limits(),
            nodes: 0,
            dtypes: dtype::Reader::default(),
            numbered: Vec::new(),
            tensors: Vec::new(),
            has_unknown_fields: false,
        };
        let mut cursor = Cursor(&bytes);
        let (root, metadata) = (decoder.value(&mut cursor, 0)?, decoder.map(&mut cursor, 1)?);
        let mut document =
            Document { root, metadata, provenance: Provenance::checksummed(true), ..Document::default() };
        let mut slots = Slots::of_new_file(&anchor);
        while let Some((id, mut body)) = cursor.field()? {
            match id {
                field::COMPRESSION => document.compression = decoder.compression(body)?.unwrap_or_default(),
                field::PYTHON_TYPES => document.types = decoder.plain_map(body)?.into(),
                field::METADATA_DTYPES => document.metadata_dtypes = MetadataDTypes::from_map(decoder.plain_map(body)?),
                field::ATTRIBUTES => document.attributes = decoder.map(&mut body, 0)?,
                field::SLOTS => slots = Slots::read(body, &anchor)?,
                _ => decoder.skip_field(id)?,
            }
        }
        let Decoder { tensors, has_unknown_fields, .. } = decoder;
        let index = Self { anchor, slots, tensors, has_unknown_fields };
        index.check_places()?;
        Ok((document, index))
    }

    /// No byte may serve twice. That ties what a file can claim to its size, and keeps appends off live data.
    fn check_places(&self) -> Result<()> {
        let mut places = vec![self.slots.current.clone()];
        places.extend(Some(self.slots.spare.clone()).filter(|spare| !spare.is_empty()));
        self.tensors.iter().flat_map(|(_, stored)| stored.places()).for_each(|place| places.push(place));
        places.sort_by_key(|place| place.start);
        let mut taken = HEADER_LEN;
        for Range { start, end } in places {
            if end > self.anchor.end {
                bail!(Corrupt, "the index names the bytes {start}..{end} of a file of {}", self.anchor.end);
            } else if start < taken {
                bail!(Corrupt, "the index gives the bytes from {start} on to two owners");
            }
            taken = end;
        }
        Ok(())
    }
}

impl<'a> Decoder<'a> {
    fn skip_field(&mut self, id: u64) -> Result<()> {
        self.has_unknown_fields = true;
        if id % 2 == 1 { Ok(()) } else { Err(newer(format_args!("the field {id} of the index"))) }
    }

    fn compression(&mut self, mut body: Cursor<'_>) -> Result<Option<Compression>> {
        let compression = body.text()?.parse().ok();
        self.has_unknown_fields |= compression.is_none();
        Ok(compression)
    }

    /// A map of types, which has no tensors.
    fn plain_map(&mut self, mut body: Cursor<'a>) -> Result<Map> {
        let tensors = self.numbered.len();
        let types = self.map(&mut body, 0)?;
        if self.numbered.len() > tensors {
            bail!(Corrupt, "a tensor stands among the Python types or the dtypes of the metadata");
        }
        Ok(types)
    }

    /// The number of entries of a list or a map at `depth`.
    fn entries(&mut self, cursor: &mut Cursor<'_>, depth: usize) -> Result<usize> {
        self.limits.check_nesting(depth)?;
        let count = cursor.count()?;
        self.nodes += count as u64;
        self.limits.check_nodes(self.nodes)?;
        Ok(count)
    }

    fn value(&mut self, cursor: &mut Cursor<'a>, depth: usize) -> Result<Value> {
        let of_tensor = |tensor: &Result<LazyTensor>| tensor.clone().map_or_else(Value::Unreadable, Value::Tensor);
        Ok(match cursor.byte()? {
            tag::NULL => Value::Null,
            tag::FALSE => false.into(),
            tag::TRUE => true.into(),
            tag::NATURAL => cursor.varint::<u128>()?.into(),
            tag::NEGATIVE => (-1 - cursor.varint::<i128>()?).into(),
            tag::FLOAT => f64::from_bits(cursor.u64()?).into(),
            tag::TEXT => cursor.text()?.into(),
            tag::BYTES => Value::Bytes(cursor.blob()?.into()),
            tag::LIST => {
                let count = self.entries(cursor, depth + 1)?;
                let mut items = Vec::with_capacity(count.min(MAX_PREALLOCATION));
                for _ in 0..count {
                    items.push(self.value(cursor, depth + 1)?);
                }
                items.into()
            }
            tag::MAP => self.map(cursor, depth + 1)?.into(),
            tag::TENSOR => {
                let tensor = match self.tensor(Cursor(cursor.blob()?), depth) {
                    Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
                    tensor => tensor,
                };
                let value = of_tensor(&tensor);
                self.numbered.push(tensor);
                value
            }
            tag::TIE => {
                let tensor = self.numbered.get(cursor.varint::<usize>()?);
                of_tensor(tensor.ok_or_else(|| err!(Corrupt, "a tie refers to no earlier tensor"))?)
            }
            unknown => {
                cursor.blob()?;
                Value::Unreadable(newer(format_args!("the kind {unknown} of value")))
            }
        })
    }

    fn map(&mut self, cursor: &mut Cursor<'a>, depth: usize) -> Result<Map> {
        let count = self.entries(cursor, depth)?;
        let mut map = Map::with_capacity(count.min(MAX_PREALLOCATION));
        for _ in 0..count {
            let key = match cursor.byte()? {
                tag::TEXT => Key::from(cursor.text()?),
                tag::NATURAL => Key::Int(cursor.varint()?),
                tag::NEGATIVE => Key::Int(-1 - cursor.varint::<i64>()?),
                other => bail!(Corrupt, "a value of kind {other} stands as the key of a map"),
            };
            if map.insert(key, self.value(cursor, depth)?).is_some() {
                bail!(Corrupt, "a map of the index has a key twice");
            }
        }
        Ok(map)
    }

    fn tensor(&mut self, mut cursor: Cursor<'a>, depth: usize) -> Result<LazyTensor> {
        let dtype = self.dtypes.read(&mut cursor, self.limits, depth)?;
        let shape = dtype::read_shape(&mut cursor, self.limits)?;
        let runs: Arc<[Run]> = match cursor.count()? {
            1 => [Run::read(&mut cursor)?].into(),
            count => {
                let mut runs = Vec::with_capacity(count.min(MAX_PREALLOCATION));
                for _ in 0..count {
                    runs.push(Run::read(&mut cursor)?);
                }
                runs.into()
            }
        };
        let (mut compression, mut grid, mut dim_names, mut fill_value, mut room) = (None, None, None, None, None);
        while let Some((id, mut body)) = cursor.field()? {
            match id {
                field::COMPRESSION => compression = self.compression(body)?,
                field::GRID => {
                    grid = Some(Arc::new(StoredGrid::read(body, &dtype, &shape).map_err(Error::into_corrupt)?))
                }
                field::ROOM => room = Some(Room::read(body)?),
                field::FILL_VALUE => fill_value = Some(body.0),
                field::DIM_NAMES => dim_names = Some(shape.iter().map(|_| body.text()).collect::<Result<Vec<_>>>()?),
                _ => self.skip_field(id)?,
            }
        }
        let mut tensor = match &grid {
            Some(_) if !runs.is_empty() => bail!(Corrupt, "a tensor has both runs and a grid"),
            Some(grid) => grid.tensor(self.file, dtype, &shape, self.limits).map_err(Error::into_corrupt)?,
            None => {
                let (bytes, layout) = (payload::region(self.file, runs.clone()), Layout::row_major(&shape)?);
                if dtype.padded_size_of(layout.count() as u64).ok() != Some(bytes.len()) {
                    bail!(Corrupt, "a tensor claims to be {dtype} of shape {shape:?}, but holds {} bytes", bytes.len());
                }
                LazyTensor::dense(&bytes, 0, dtype, layout)?
            }
        };
        if let Some(bytes) = fill_value {
            if tensor.dtype().item_size() != Some(bytes.len()) {
                bail!(Corrupt, "a fill value of {} bytes is no {}", bytes.len(), tensor.dtype());
            }
            let value = Tensor::from_bytes(bytes.to_vec(), tensor.dtype().clone(), &[])?;
            tensor = tensor.with_fill_value(value)?;
        }
        if let Some(names) = dim_names {
            tensor = tensor.with_dim_names(names)?;
        }
        self.tensors.push((tensor.clone(), Stored { runs, grid, compression, room }));
        Ok(tensor)
    }
}
