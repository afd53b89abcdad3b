//! The tensors that a column holds.

use arrow_schema::{DataType, Field, Schema};

use super::{
    super::{
        buffers::Recent,
        message::size,
        types::{Extension, FIXED, ROW_AXIS, VARIABLE, dtype_of},
    },
    lists::{Axes, Level, nesting},
};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{ErrorKind, Result, bail, err},
    formats::{Document, Format, Provenance},
    layout::Layout,
    limits::Limits,
    storage::Region,
    tree::{Map, Value},
};

/// A column of one batch, or a child of that. It has the buffers and the children that its type calls for.
pub(crate) struct Array {
    pub(crate) len: u64,
    pub(crate) null_count: u64,
    /// A byte for each entry, which is 0 for a null.
    pub(crate) validity: Region,
    /// The elements, with a byte for each bool, or the offsets of a list.
    pub(crate) data: Region,
    pub(crate) children: Vec<Array>,
}

impl Array {
    /// A byte for each bit.
    pub(crate) fn unpack(bits: Region) -> Region {
        bits.mapped(1, 8, |_, packed, bytes| {
            for (&byte, bits) in packed.iter().zip(bytes.as_chunks_mut::<8>().0) {
                *bits = std::array::from_fn(|bit| byte >> bit & 1);
            }
        })
    }

    fn integers(&self, count: u64, dtype: DType, limits: &Limits) -> Result<Vec<i64>> {
        limits.check_index(dtype.size_of(count)?)?;
        let integers = LazyTensor::dense(&self.data, 0, dtype, Layout::row_major(&[count as usize])?)?;
        integers.cast(DType::Int64)?.load()?.to_vec()
    }
}

pub(crate) fn holds_tensors(field: &Field) -> bool {
    matches!(field.extension_type_name(), Some(FIXED | VARIABLE)) || nesting(field.data_type()).is_some()
}

fn unsupported(field: &Field) -> crate::error::Error {
    err!(Unsupported, "a column of {} is no tensor of numbers", field.data_type())
}

/// Whether it takes a look at the rows to tell if the column is a tensor.
fn may_be_ragged(field: &Field) -> bool {
    nesting(field.data_type()).is_some_and(|(_, levels)| levels.iter().any(|level| matches!(level, Level::Offsets(_))))
}

fn fixed(field: &Field, batches: &[Array], limits: &Limits, scanned: &mut u64) -> Result<Value> {
    let (dtype, levels) = nesting(field.data_type()).ok_or_else(|| unsupported(field))?;
    let mut lists = Axes::new(&dtype, &levels, limits, scanned)?;
    let batches = batches.iter().filter(|batch| batch.len > 0);
    let parts = batches.clone().map(|batch| lists.elements(batch)).collect::<Result<Vec<_>>>()?;
    let rows = batches.fold(0u64, |rows, batch| rows.saturating_add(batch.len));
    let storage = if parts.is_empty() { Region::empty() } else { Region::joined(parts)? };
    Ok(shaped_rows(field, &storage, dtype.clone(), rows, &lists.shape(), limits)?.into())
}

/// The tensor of a column whose elements lie in `storage`, under lists of these `sizes`. The metadata of its field may
/// give the rows another shape, an order of axes, and names.
pub(crate) fn shaped_rows(
    field: &Field,
    storage: &Region,
    dtype: DType,
    rows: u64,
    sizes: &[usize],
    limits: &Limits,
) -> Result<LazyTensor> {
    let is_marked = field.extension_type_name() == Some(FIXED);
    let extension = if is_marked { Extension::of(field)? } else { Extension::default() };
    let shape = extension.shape.as_deref().unwrap_or(sizes);
    limits.check_rank(shape.len() + 1)?;
    if Layout::row_major(shape)?.count() != Layout::row_major(sizes)?.count() {
        bail!(Corrupt, "the shape {shape:?} does not fit lists of {sizes:?} elements");
    }
    let axes: Vec<_> = [0].into_iter().chain(extension.axes(shape.len())?.iter().map(|axis| axis + 1)).collect();
    let layout = Layout::row_major(&[&[usize::try_from(rows).unwrap_or(usize::MAX)], shape].concat())?;
    let mut names = vec![field.metadata().get(ROW_AXIS).cloned().unwrap_or_default()];
    names.extend(extension.dim_names.clone().unwrap_or_else(|| vec![String::new(); shape.len()]));
    LazyTensor::dense(storage, 0, dtype, layout)?.with_dim_names(names)?.permute(&axes)
}

/// Where the elements and the shape are among a struct's fields, the type of the offsets, the dtype and the rank.
fn variable_storage(field: &Field) -> Option<([usize; 2], DType, DType, i32)> {
    let DataType::Struct(fields) = field.data_type() else { return None };
    let ((data_at, data), (shape_at, shape)) = (fields.find("data")?, fields.find("shape")?);
    let (offsets, item) = match data.data_type() {
        DataType::List(item) => (DType::Int32, item),
        DataType::LargeList(item) => (DType::Int64, item),
        _ => return None,
    };
    let (DType::Int32, levels) = nesting(shape.data_type())? else { return None };
    let [Level::Fixed(rank)] = levels[..] else { return None };
    Some(([data_at, shape_at], offsets, dtype_of(item.data_type())?, rank))
}

/// A tensor for each row, or null.
fn variable(field: &Field, batches: &[Array], limits: &Limits, scanned: &mut u64) -> Result<Value> {
    let (positions, offset_type, dtype, rank) = variable_storage(field).ok_or_else(|| unsupported(field))?;
    let (rank, extension): (usize, _) = (size(rank, "a rank")?, Extension::of(field)?);
    limits.check_rank(rank)?;
    let (axes, recent, mut rows) = (extension.axes(rank)?, Recent::default(), Vec::new());
    let name_bytes = extension.dim_names.iter().flatten().map(|name| name.len() as u64).sum();
    for batch in batches.iter().filter(|batch| batch.len > 0) {
        let count = batch.len.saturating_add(rows.len() as u64);
        limits.check_nodes(count)?;
        limits.check_repeated(count.saturating_mul(name_bytes))?;
        let [lists, shapes] = positions.map(|at| &batch.children[at]);
        let offsets = lists.integers(batch.len + 1, offset_type.clone(), limits)?;
        let lens = shapes.children[0].integers(batch.len.saturating_mul(rank as u64), DType::Int32, limits)?;
        let validity = if batch.null_count > 0 { batch.validity.read(0, batch.len as usize)? } else { Vec::new() };
        let elements = recent.share(Axes::new(&dtype, &[], limits, scanned)?.elements(&lists.children[0])?);
        let row = |row: usize| -> Result<Value> {
            let shape = lens[row * rank..][..rank].iter().map(|&len| size(len, "the length of an axis"));
            let layout = Layout::row_major(&shape.collect::<Result<Vec<_>>>()?)?;
            let (start, end): (u64, u64) = (size(offsets[row], "an offset")?, size(offsets[row + 1], "an offset")?);
            if end.checked_sub(start) != Some(layout.count() as u64) {
                bail!(Corrupt, "the shape {:?} does not fit the elements {start} to {end}", layout.shape());
            }
            let tensor = LazyTensor::dense(&elements, dtype.size_of(start)?, dtype.clone(), layout)?;
            let tensor = extension.dim_names.iter().try_fold(tensor, LazyTensor::with_dim_names)?;
            Ok(tensor.permute(&axes)?.into())
        };
        if !offsets.is_sorted() {
            bail!(Corrupt, "the offsets of its rows do not rise");
        }
        for at in 0..batch.len as usize {
            rows.push(if validity.get(at) == Some(&0) { Value::Null } else { row(at)? });
        }
    }
    Ok(Value::List(rows))
}

/// One tensor with the rows as its first axis, or a list of tensors if their shapes vary.
/// `scanned` counts the bytes that are read to find the shapes of a table's columns.
pub(crate) fn value(field: &Field, batches: &[Array], limits: &Limits, scanned: &mut u64) -> Result<Value> {
    let read = if field.extension_type_name() == Some(VARIABLE) { variable } else { fixed };
    read(field, batches, limits, scanned).map_err(crate::error::Error::into_corrupt)
}

/// `columns` has the batches of each field that [`holds_tensors`].
pub(crate) fn table(schema: &Schema, columns: Vec<Vec<Array>>, limits: &Limits) -> Result<Document> {
    let (mut root, mut warnings, mut nodes, mut scanned) = (Map::new(), Vec::new(), 0, 0);
    for (field, batches) in schema.fields.iter().zip(columns) {
        if !holds_tensors(field) {
            warnings.push(format!(
                "skipped the column {:?} of {}, which is no tensor",
                field.name(),
                field.data_type()
            ));
            continue;
        }
        let value = match value(field, &batches, limits, &mut scanned) {
            Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled) => return Err(error),
            Err(error) if error.kind() == ErrorKind::Unsupported && may_be_ragged(field) => {
                warnings.push(format!("skipped the column {:?}: {}", field.name(), error.reason()));
                continue;
            }
            other => other.unwrap_or_else(|error| Value::Unreadable(error.in_tensor(field.name()))),
        };
        nodes += value.as_list().map_or(1, <[Value]>::len) as u64;
        limits.check_nodes(nodes)?;
        match root.get(field.name()) {
            Some(_) => warnings.push(format!("skipped a second column called {:?}", field.name())),
            None => drop(root.insert(field.name().as_str(), value)),
        }
    }
    let metadata = schema.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let incomplete_as: &[_] =
        if warnings.is_empty() { &[] } else { &[Format::Arrow, Format::ArrowStream, Format::Parquet] };
    Ok(Document {
        metadata,
        warnings,
        provenance: Provenance { incomplete_as, ..Provenance::default() },
        ..Document::of(root)
    })
}
