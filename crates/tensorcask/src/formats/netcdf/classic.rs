//! Classic NetCDF: a big-endian header, the variables of a fixed size, and then the records.
//!
//! A record has one step along the unlimited dimension of each variable that has it.

use crate::{
    buffer::memory_size,
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{
        Document, Input, Provenance,
        cursor::Cursor,
        hdf5::{name_of, netcdf_attribute},
    },
    layout::Layout,
    limits::Limits,
    storage::{Region, Swap},
    tensor::Tensor,
    tree::Map,
};

pub(super) const MAGIC: &[u8] = b"CDF";
const DIMENSIONS: u32 = 10;
const VARIABLES: u32 = 11;
const ATTRIBUTES: u32 = 12;
/// By their numbers, from 1.
const TYPES: [DType; 11] = {
    use DType::*;
    [Int8, Bytes(1), Int16, Int32, Float32, Float64, UInt8, UInt16, UInt32, Int64, UInt64]
};

struct Dimension {
    name: String,
    /// 0 for the unlimited one.
    len: usize,
}

struct Variable {
    name: String,
    /// The numbers of its dimensions.
    dimensions: Vec<usize>,
    attributes: Map,
    dtype: DType,
    start: u64,
    has_records: bool,
    /// Of all of it, or of one record.
    len: u64,
}

struct Parser<'a> {
    cursor: Cursor,
    version: u8,
    limits: &'a Limits,
    nodes: u64,
}

impl Parser<'_> {
    fn number(&mut self, is_wide: bool) -> Result<u64> {
        Ok(if is_wide {
            u64::from_be_bytes(self.cursor.array()?)
        } else {
            u32::from_be_bytes(self.cursor.array()?).into()
        })
    }

    fn count(&mut self) -> Result<u64> {
        self.number(self.version == 5)
    }

    fn padded_bytes(&mut self, len: u64) -> Result<Vec<u8>> {
        let bytes = self.cursor.bytes(len)?;
        self.cursor.bytes(len.wrapping_neg() % 4)?;
        Ok(bytes)
    }

    fn name(&mut self) -> Result<String> {
        let len = self.count()?;
        Ok(name_of(&self.padded_bytes(len)?).trim_end_matches('\0').into())
    }

    fn dtype(&mut self) -> Result<DType> {
        let number = self.number(false)?;
        let known = TYPES.get((number as usize).wrapping_sub(1)).cloned();
        known.ok_or_else(|| err!(Corrupt, "the header has the unknown type {number}"))
    }

    fn list<T>(&mut self, tag: u32, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let (found, count) = (self.number(false)?, self.count()?);
        if found != u64::from(tag) && (found, count) != (0, 0) {
            bail!(Corrupt, "the header has the tag {found} where {tag} should be");
        }
        self.cursor.expect(count)?;
        self.nodes += count;
        self.limits.check_nodes(self.nodes)?;
        (0..count).map(|_| item(self)).collect()
    }

    fn attributes(&mut self) -> Result<Map> {
        let attribute = |parser: &mut Self| {
            let (name, dtype, count) = (parser.name()?, parser.dtype()?, parser.count()?);
            let mut bytes = parser.padded_bytes(dtype.size_of(count)?)?;
            Swap::Units(dtype.swap_unit()).apply(&mut bytes);
            let tensor = match dtype {
                DType::Bytes(_) if bytes.is_empty() => return Ok((name, "".into())),
                DType::Bytes(_) => Tensor::from_bytes(bytes, DType::Bytes(count as u32), &[])?,
                _ => Tensor::from_bytes(bytes, dtype, &[count as usize])?,
            };
            let value = netcdf_attribute(&name, tensor.into())?;
            Ok((name, value))
        };
        Ok(self.list(ATTRIBUTES, attribute)?.into_iter().collect())
    }

    fn variable(&mut self, known: &[Dimension]) -> Result<Variable> {
        let (name, rank) = (self.name()?, memory_size(self.count()?)?);
        self.limits.check_rank(rank)?;
        let dimensions = (0..rank).map(|_| memory_size(self.count()?)).collect::<Result<Vec<_>>>()?;
        let lens: Option<Vec<usize>> = dimensions.iter().map(|&number| Some(known.get(number)?.len)).collect();
        let Some(lens) = lens.filter(|lens| !lens.iter().skip(1).any(|&len| len == 0)) else {
            bail!(Corrupt, "the variable {name:?} has a dimension that is unknown, or unlimited and not its first");
        };
        // The size that the header gives is too narrow for large variables.
        let (attributes, dtype, _, start) =
            (self.attributes()?, self.dtype()?, self.count()?, self.number(self.version > 1)?);
        let has_records = lens.first() == Some(&0);
        let len = dtype.size_of(Layout::row_major(&lens[usize::from(has_records)..])?.count() as u64)?;
        Ok(Variable { name, dimensions, attributes, dtype, start, has_records, len })
    }
}

struct Records {
    count: usize,
    len: u64,
}

impl Records {
    /// Without a `count`, as in a file that was streamed, they fill the file.
    fn new(variables: &[Variable], count: Option<u64>, file: &Region) -> Result<Self> {
        let with_records: Vec<_> = variables.iter().filter(|variable| variable.has_records).collect();
        let len = match with_records[..] {
            [only] => only.len,
            _ => with_records.iter().fold(0u64, |len, variable| len.saturating_add(variable.len.next_multiple_of(4))),
        };
        let room = with_records.iter().map(|variable| file.len().saturating_sub(variable.start)).max().unwrap_or(0);
        if count.is_none() && room % len.max(1) != 0 {
            bail!(Truncated, "truncated: it ends within a record");
        }
        Ok(Self { count: memory_size(count.unwrap_or(room / len.max(1)))?, len })
    }
}

impl Variable {
    fn tensor(&self, file: &Region, shape: &[usize], records: &Records, limits: &Limits) -> Result<LazyTensor> {
        let (dtype, layout) = (self.dtype.clone(), Layout::row_major(shape)?);
        let (item, swap) = (dtype.block().1, Swap::Units(dtype.swap_unit()));
        if layout.count() == 0 {
            return LazyTensor::dense(&Region::empty(), 0, dtype, layout);
        }
        let steps = if self.has_records { records.count as u64 - 1 } else { 0 };
        let span = file.part(self.start, steps.saturating_mul(records.len).saturating_add(self.len))?;
        if steps == 0 {
            return LazyTensor::dense(&span.swapped(swap), 0, dtype, layout);
        }
        let record_len = memory_size(records.len)?;
        if record_len.is_multiple_of(item) {
            let strides = [&[(record_len / item) as isize], &layout.strides()[1..]].concat();
            return LazyTensor::strided(span.swapped(swap), dtype, (shape, &strides, 0), limits);
        }
        // Records are padded only to four bytes, so elements of eight can lie at any multiple of that.
        let (rows, strides) = ([records.count, self.len as usize], [record_len as isize, 1]);
        let bytes = LazyTensor::strided(span, DType::UInt8, (&rows, &strides, 0), limits)?;
        LazyTensor::dense(&bytes.row_major_bytes().swapped(swap), 0, dtype, layout)
    }
}

pub(super) fn read(input: &Input<'_>) -> Result<Document> {
    let (file, limits) = (&input.file, input.limits());
    let mut cursor = Cursor::new(file, limits)?;
    let [.., version] = cursor.array::<4>()?;
    let mut parser = Parser { cursor, version, limits, nodes: 0 };
    let streamed = if version == 5 { u64::MAX } else { u32::MAX.into() };
    let count = Some(parser.count()?).filter(|&count| count != streamed);
    let dimension =
        |parser: &mut Parser<'_>| Ok(Dimension { name: parser.name()?, len: memory_size(parser.count()?)? });
    let (dimensions, metadata) = (parser.list(DIMENSIONS, dimension)?, parser.attributes()?);
    let variables = parser.list(VARIABLES, |parser| parser.variable(&dimensions))?;
    let records = Records::new(&variables, count, file)?;

    let provenance = Provenance { simplified: Some("the layout of classic NetCDF"), ..Provenance::default() };
    let (mut root, mut document) = (Map::new(), Document { metadata, provenance, ..Document::default() });
    let mut name_bytes = 0;
    for variable in variables {
        let own = || variable.dimensions.iter().map(|&number| &dimensions[number]);
        name_bytes += own().map(|dimension| dimension.name.len() as u64).sum::<u64>();
        limits.check_repeated(name_bytes)?;
        let shape: Vec<_> =
            own().map(|dimension| if dimension.len == 0 { records.count } else { dimension.len }).collect();
        let tensor =
            variable.tensor(file, &shape, &records, limits).map_err(|error| error.in_tensor(&variable.name))?;
        if variable.start < parser.cursor.position() && !tensor.is_empty() {
            bail!(Corrupt, "the variable {:?} lies within the header", variable.name);
        }
        let mut tensor = tensor.with_dim_names(own().map(|dimension| &*dimension.name))?;
        if let Some(fill) = variable.attributes.get("_FillValue").and_then(|fill| fill.as_tensor()?.load().ok()) {
            tensor = tensor.clone().with_fill_value(fill).unwrap_or(tensor);
        }
        if variable.name.is_empty() || root.insert(&*variable.name, tensor).is_some() {
            bail!(Corrupt, "it has the name {:?} twice, or must not have it", variable.name);
        }
        document.add_attributes(&variable.name, variable.attributes);
    }
    Ok(Document { root: root.into(), ..document })
}
