//! Version 5: a row of elements, each a type, a length and data. An array is an element that holds further ones.

use std::ops::Range;

use super::{HEADER_LEN, values, zlib};
use crate::{
    buffer::memory_size,
    codec::Compression,
    dtype::DType,
    engine::LazyTensor,
    error::{Error, ErrorKind, Result, bail, err},
    formats::{Document, Input, Provenance, hdf5::name_of},
    layout::Layout,
    limits::{Limits, MAX_EXPANSION_RATIO},
    storage::{Region, Spool, Swap},
    tree::{Map, Value},
};

/// Types of element.
const UINT8: u32 = 2;
const ARRAY: u32 = 14;
const COMPRESSED: u32 = 15;
const UTF8: u32 = 16;
/// Classes of array. The numeric ones follow each other.
const CELL: u8 = 1;
const STRUCT: u8 = 2;
const OBJECT: u8 = 3;
const CHAR: u8 = 4;
const SPARSE: u8 = 5;
const FIRST_NUMBER: u8 = 6;
const FUNCTION: u8 = 16;
const OPAQUE: u8 = 17;
/// Flags of an array.
const LOGICAL: u32 = 0x200;
const COMPLEX: u32 = 0x800;

struct Element {
    kind: u32,
    data: Region,
}

/// Reads the elements of a region in turn.
struct Elements {
    region: Region,
    position: u64,
    is_big_endian: bool,
}

impl Elements {
    fn within(&self, region: Region) -> Self {
        Self { region, position: 0, is_big_endian: self.is_big_endian }
    }

    fn word(&self, bytes: [u8; 4]) -> u32 {
        if self.is_big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
    }

    /// The type of the next element, and where its data lies.
    fn next_tag(&mut self) -> Result<(u32, Range<u64>)> {
        let (mut tag, start) = ([[0; 4]; 2], self.position);
        let present = self.region.len().saturating_sub(start).clamp(4, 8) as usize;
        self.region.read_into(start, &mut tag.as_flattened_mut()[..present])?;
        let [kind, len] = tag.map(|word| self.word(word));
        self.position += 8;
        // Up to four bytes of data share the tag.
        if kind >> 16 != 0 {
            return Ok((kind & 0xFFFF, start + 4..start + 4 + u64::from(kind >> 16).min(4)));
        }
        self.position += u64::from(len).next_multiple_of(if kind == COMPRESSED { 1 } else { 8 });
        Ok((kind, start + 8..start + 8 + u64::from(len)))
    }

    fn next(&mut self) -> Result<Element> {
        let (kind, place) = self.next_tag()?;
        Ok(Element { kind, data: self.region.part(place.start, place.end - place.start)? })
    }

    /// The numbers of an element, in one row.
    fn numbers(&self, element: &Element) -> Result<LazyTensor> {
        let dtype = match element.kind {
            1 => DType::Int8,
            UINT8 | UTF8 => DType::UInt8,
            3 => DType::Int16,
            4 | 17 => DType::UInt16,
            5 => DType::Int32,
            6 | 18 => DType::UInt32,
            7 => DType::Float32,
            9 => DType::Float64,
            12 => DType::Int64,
            13 => DType::UInt64,
            other => bail!(Corrupt, "it has an element of the type {other}, where numbers should be"),
        };
        let item = dtype.block().1;
        if !element.data.len().is_multiple_of(item as u64) {
            bail!(Corrupt, "its {} bytes are not whole elements of {dtype}", element.data.len());
        }
        let layout = Layout::row_major(&[memory_size(element.data.len())? / item])?;
        let data = element.data.clone().swapped(Swap::Units(if self.is_big_endian { item } else { 1 }));
        LazyTensor::dense(&data, 0, dtype, layout)
    }

    fn next_numbers(&mut self) -> Result<LazyTensor> {
        let element = self.next()?;
        self.numbers(&element)
    }

    fn next_bytes(&mut self, limits: &Limits) -> Result<Vec<u8>> {
        let data = self.next()?.data;
        data.read(0, limits.check_index(data.len())?)
    }

    fn next_words(&mut self, limits: &Limits) -> Result<Vec<u32>> {
        Ok(self.next_bytes(limits)?.as_chunks().0.iter().map(|word| self.word(*word)).collect())
    }
}

/// What stands before the contents of an array.
struct Header {
    flags: u32,
    shape: Vec<usize>,
    name: String,
}

impl Header {
    fn read(elements: &mut Elements, limits: &Limits) -> Result<Self> {
        let flags = *elements.next_words(limits)?.first().ok_or_else(|| err!(Corrupt, "an array lacks its flags"))?;
        let lens = if flags as u8 == OPAQUE { Vec::new() } else { elements.next_words(limits)? };
        limits.check_rank(lens.len())?;
        let shape = lens.into_iter().map(|len| len as usize).collect();
        Ok(Self { flags, shape, name: name_of(&elements.next_bytes(limits)?) })
    }

    fn class(&self) -> u8 {
        self.flags as u8
    }

    /// The class is what counts: MATLAB stores whole numbers in the smallest type that holds them.
    fn dtype(&self) -> Option<DType> {
        let class = if self.class() == SPARSE { 0 } else { self.class().checked_sub(FIRST_NUMBER)? };
        let (_, dtype) = values::NUMBERS.get(usize::from(class))?;
        Some(if self.flags & LOGICAL != 0 { DType::Bool } else { dtype.clone() })
    }
}

struct Parser<'a> {
    limits: &'a Limits,
    nodes: u64,
    name_bytes: u64,
}

impl Parser<'_> {
    fn count(&mut self, nodes: usize) -> Result<()> {
        self.nodes = self.nodes.saturating_add(nodes as u64);
        self.limits.check_nodes(self.nodes)
    }

    /// The array whose contents follow its header in `elements`.
    fn array(&mut self, header: &Header, elements: &mut Elements, depth: usize) -> Result<Value> {
        self.limits.check_nesting(depth)?;
        let (shape, layout) = (&header.shape[..], Layout::column_major(&header.shape)?);
        match (header.class(), header.dtype()) {
            (SPARSE, Some(dtype)) => sparse(header, elements, &dtype),
            (_, Some(dtype)) => {
                let real = elements.next_numbers()?;
                let flat = with_imaginary(header, elements, real, &dtype)?;
                if flat.len() != layout.count() {
                    bail!(Corrupt, "it has {} elements, where its shape has {}", flat.len(), layout.count());
                }
                Ok(flat.recut(flat.dtype().clone(), layout)?.into())
            }
            (CHAR, _) => self.text(elements, shape),
            (CELL, _) => {
                self.count(layout.count().saturating_mul(shape.len().saturating_sub(1)))?;
                let items = (0..layout.count()).map(|_| self.item(elements, depth + shape.len().max(2) - 1));
                values::cells(items.collect::<Result<_>>()?, shape)
            }
            (STRUCT, _) => self.structs(elements, &layout, depth),
            (OBJECT, _) => elements.next().and_then(|_| self.structs(elements, &layout, depth)),
            (FUNCTION, _) => Err(values::opaque("function_handle")),
            (OPAQUE, _) => {
                elements.next().and_then(|_| Err(values::opaque(&name_of(&elements.next_bytes(self.limits)?))))
            }
            (other, _) => bail!(Corrupt, "it is of the unknown class {other}"),
        }
    }

    /// The next array of a cell or a struct.
    fn item(&mut self, elements: &mut Elements, depth: usize) -> Result<Value> {
        self.count(1)?;
        let element = elements.next()?;
        if element.kind != ARRAY {
            bail!(Corrupt, "it has an element of the type {}, where an array should be", element.kind);
        } else if element.data.len() == 0 {
            return Ok(LazyTensor::dense(&element.data, 0, DType::Float64, Layout::row_major(&[0, 0])?)?.into());
        }
        let mut inner = elements.within(element.data);
        match Header::read(&mut inner, self.limits).and_then(|header| self.array(&header, &mut inner, depth)) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(Value::Unreadable(error)),
            other => other,
        }
    }

    fn structs(&mut self, elements: &mut Elements, layout: &Layout, depth: usize) -> Result<Value> {
        let width = elements.next_words(self.limits)?.first().map_or(1, |&width| width.max(1) as usize);
        let names = elements.next_bytes(self.limits)?;
        self.count(names.len() / width)?;
        let name = |padded: &[u8]| name_of(padded.split(|&byte| byte == 0).next().unwrap_or_default());
        let (names, rank): (Vec<_>, _) = (names.chunks(width).map(name).collect(), layout.shape().len());
        self.count(layout.count().saturating_mul(rank))?;
        let mut items = Vec::new();
        for _ in 0..layout.count() {
            let mut fields = Map::with_capacity(names.len());
            for (number, name) in names.iter().enumerate() {
                self.name_bytes += name.len() as u64;
                self.limits.check_repeated(self.name_bytes)?;
                // Long names can be cut to the same one.
                let name = if fields.get(name).is_some() { format!("_{number}_{name}") } else { name.clone() };
                fields.insert(name, self.item(elements, depth + if layout.count() == 1 { 1 } else { rank + 1 })?);
            }
            items.push(fields.into());
        }
        values::structs(items, layout.shape())
    }

    fn text(&mut self, elements: &mut Elements, shape: &[usize]) -> Result<Value> {
        let element = elements.next()?;
        let len = self.limits.check_index(element.data.len())?;
        if element.kind != UTF8 {
            return values::text(&elements.numbers(&element)?.cast(DType::UInt32)?.load()?.to_vec()?, shape);
        }
        let text = String::from_utf8_lossy(&element.data.read(0, len)?).into_owned();
        // MATLAB counts UTF-16 units, and SciPy characters.
        let units: Vec<u32> = match text.chars().count() == shape.iter().product::<usize>() {
            true => text.chars().map(Into::into).collect(),
            false => text.encode_utf16().map(Into::into).collect(),
        };
        values::text(&units, shape)
    }
}

/// The numbers of an array as a row of `dtype`. If it is complex, the imaginary parts are the next element.
fn with_imaginary(header: &Header, elements: &mut Elements, real: LazyTensor, dtype: &DType) -> Result<LazyTensor> {
    let real = real.cast(dtype.clone())?;
    if header.flags & COMPLEX == 0 {
        return Ok(real);
    }
    let (imaginary, count) = (elements.next_numbers()?.cast(dtype.clone())?, real.len());
    if imaginary.len() != count {
        bail!(Corrupt, "it has {count} real parts and {} imaginary ones", imaginary.len());
    }
    let pairs = LazyTensor::concat_along(1, &[real.reshape(&[count, 1])?, imaginary.reshape(&[count, 1])?])?;
    pairs.recut(values::complex_of(dtype)?, Layout::row_major(&[count])?)
}

fn sparse(header: &Header, elements: &mut Elements, dtype: &DType) -> Result<Value> {
    let (rows, starts, mut data) = (elements.next_numbers()?, elements.next_numbers()?, elements.next()?);
    let count = values::stored_count(&starts)?;
    // MATLAB calls the bytes of a logical matrix doubles.
    if *dtype == DType::Bool && !elements.numbers(&data).is_ok_and(|numbers| numbers.len() >= count) {
        data.kind = UINT8;
    }
    let real = elements.numbers(&data)?;
    values::sparse(&header.shape, starts, count, rows, with_imaginary(header, elements, real, dtype)?)
}

/// Where the contents of a variable are.
enum Contents {
    At(Region),
    InSpool(Range<u64>),
}

/// Looks at the start of a compressed variable. A plain array stays where it is, to be inflated when it is read.
/// Any other has structure all through, so it is inflated to the spool.
fn open_compressed(
    input: &Input<'_>,
    outer: &Elements,
    stored: &Region,
    spool: &mut Spool,
) -> Result<(Header, Result<Contents>)> {
    let verify = !input.settings.skips_checksums;
    let (kind, place) = outer.within(zlib::inflated(stored, 8, false)?).next_tag()?;
    if kind != ARRAY || place.end / MAX_EXPANSION_RATIO > stored.len() {
        bail!(Corrupt, "a compressed variable is no array, or claims more than its {} bytes can hold", stored.len());
    }
    let array = |end: u64, verify: bool| zlib::inflated(stored, end, verify)?.part(place.start, end - place.start);
    let mut elements = outer.within(array(place.end, false)?);
    let header = Header::read(&mut elements, input.limits())?;
    let mut contents = || {
        let is_plain = header.dtype().is_some() && header.class() != SPARSE && header.flags & COMPLEX == 0;
        if is_plain && !header.name.is_empty() {
            let (_, data) = elements.next_tag()?;
            if data.end - data.start > 4 {
                return Ok(Contents::At(array((place.start + data.end).min(place.end), verify)?));
            }
        }
        let job = input.settings.workers.job(0);
        Ok(Contents::InSpool(spool.append(array(place.end, verify)?.stream()?, &job)?))
    };
    let contents = contents();
    Ok((header, contents))
}

/// An error in one variable leaves the others readable. The file has been found to be whole, so it is no cut.
fn unreadable(error: Error) -> Result<Value> {
    match error.kind() {
        ErrorKind::Io | ErrorKind::Cancelled => Err(error),
        ErrorKind::Truncated => Ok(Value::Unreadable(err!(Corrupt, "it is damaged: {}", error.reason()))),
        _ => Ok(Value::Unreadable(error.into_corrupt())),
    }
}

pub(super) fn read(input: &Input<'_>, is_big_endian: bool) -> Result<Document> {
    let mut parser = Parser { limits: input.limits(), nodes: 0, name_bytes: 0 };
    let mut elements = Elements { region: input.file.clone(), position: HEADER_LEN as u64, is_big_endian };
    let (mut variables, mut spool, mut are_compressed) = (Vec::new(), Spool::default(), true);
    while elements.position < input.file.len() {
        parser.count(1)?;
        let element = elements.next()?;
        are_compressed &= element.kind == COMPRESSED;
        let (header, contents) = match element.kind {
            COMPRESSED => open_compressed(input, &elements, &element.data, &mut spool)?,
            ARRAY => (
                Header::read(&mut elements.within(element.data.clone()), input.limits())?,
                Ok(Contents::At(element.data)),
            ),
            other => bail!(Corrupt, "it has an element of the type {other}, where a variable should be"),
        };
        // The variable without a name holds the insides of MATLAB's objects. Damage may have taken another's name.
        if header.name.is_empty() {
            contents?;
        } else {
            variables.push((header.name, contents));
        }
    }
    let (spool, mut root) = (spool.into_region()?, Map::new());
    for (name, contents) in variables {
        let read = || {
            let mut elements = elements.within(match contents? {
                Contents::At(region) => region,
                Contents::InSpool(place) => spool.part(place.start, place.end - place.start)?,
            });
            parser.array(&Header::read(&mut elements, input.limits())?, &mut elements, 1)
        };
        root.insert(name, read().or_else(unreadable)?);
    }
    let are_compressed = are_compressed && !root.is_empty();
    let compression = if are_compressed { Compression::Zlib(None) } else { Compression::None };
    Ok(Document { compression, provenance: Provenance::checksummed(are_compressed), ..Document::of(root) })
}
