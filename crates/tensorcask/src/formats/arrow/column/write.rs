//! The columns that hold tensors.

use arrow_schema::{DataType, Field, Metadata, Schema};

use super::super::types::{Extension, FIXED, ROW_AXIS, VARIABLE, data_type_of};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{Document, Flat, info::loss},
    layout::Layout,
    storage::Region,
    tensor::Tensor,
    tree::{Map, Value},
};

/// An array without nulls.
pub(crate) struct Node {
    pub(crate) len: usize,
    /// The elements, or the offsets of a list.
    pub(crate) data: Option<LazyTensor>,
    pub(crate) children: Vec<Node>,
}

/// A bit for each bool.
fn packed(bools: &LazyTensor) -> Result<LazyTensor> {
    let len = bools.len().div_ceil(8);
    let filling = LazyTensor::from(Tensor::zeros(DType::Bool, &[len * 8 - bools.len()])?);
    let bits = Region::joined([bools.row_major_bytes(), filling.row_major_bytes()])?.mapped(8, 1, |_, bools, bytes| {
        for (byte, bools) in bytes.iter_mut().zip(bools.as_chunks::<8>().0) {
            *byte = bools.iter().rev().fold(0, |byte, &bool| byte << 1 | u8::from(bool != 0));
        }
    });
    LazyTensor::dense(&bits, 0, DType::UInt8, Layout::row_major(&[len])?)
}

impl Node {
    fn elements(tensor: &LazyTensor) -> Result<Self> {
        let data = if *tensor.dtype() == DType::Bool { packed(tensor)? } else { tensor.clone() };
        Ok(Self { len: tensor.len(), data: Some(data), children: Vec::new() })
    }

    fn parent(len: usize, children: Vec<Self>) -> Self {
        Self { len, data: None, children }
    }
}

pub(crate) struct Column {
    pub(crate) field: Field,
    pub(crate) node: Node,
}

fn list_size(elements: usize) -> Result<i32> {
    i32::try_from(elements)
        .map_err(|_| err!(Lossy, "an Arrow list holds under 2^31 elements, not {elements}; write .cask"))
}

/// The field of a column whose rows are the first axis of `tensor`. The other axes make a fixed-size list, which is
/// marked as a fixed-shape tensor if it `is_marked`.
pub(crate) fn tensor_field(name: &str, tensor: &LazyTensor, element: DataType, is_marked: bool) -> Result<Field> {
    let Some((_, shape)) = tensor.shape().split_first() else {
        bail!(Lossy, "a tensor of rank 0 has no rows to make a column of; write .tensor or .cask");
    };
    let (row_axis, names) = tensor.dim_names().and_then(<[String]>::split_first).unzip();
    let mut field = Field::new(name, element.clone(), true);
    if !shape.is_empty() {
        field = field.with_data_type(DataType::new_fixed_size_list(element, list_size(shape.iter().product())?, true));
    }
    if !shape.is_empty() && is_marked {
        let extension = Extension { shape: Some(shape.into()), dim_names: names.map(Into::into), permutation: None };
        field = extension.mark(field, FIXED)?;
    }
    field.metadata_mut().extend(row_axis.filter(|name| !name.is_empty()).map(|name| (ROW_AXIS, name)));
    Ok(field)
}

impl Column {
    /// The first axis becomes the rows. A vector is a plain column, and all else a fixed-shape tensor column.
    pub(crate) fn fixed(name: &str, tensor: &LazyTensor) -> Result<Self> {
        let (field, node) = (tensor_field(name, tensor, data_type_of(tensor.dtype())?, true)?, Node::elements(tensor)?);
        Ok(Self { field, node: if tensor.rank() > 1 { Node::parent(tensor.shape()[0], vec![node]) } else { node } })
    }

    /// The tensors of a list, if they can be the rows of a variable-shape column.
    fn rows_of(value: &Value) -> Option<Vec<&LazyTensor>> {
        let rows: Vec<_> = value.as_list()?.iter().map(Value::as_tensor).collect::<Option<_>>()?;
        let first = rows.first()?;
        let is_alike = |row: &&LazyTensor| {
            (row.dtype(), row.rank(), row.dim_names()) == (first.dtype(), first.rank(), first.dim_names())
        };
        rows.iter().all(is_alike).then_some(rows)
    }

    fn variable(name: &str, rows: &[&LazyTensor]) -> Result<Self> {
        let (count, first) = (rows.len(), rows[0]);
        let elements =
            LazyTensor::concat(&rows.iter().map(|row| row.reshape(&[row.len()])).collect::<Result<Vec<_>>>()?)?;
        list_size(elements.len())?;
        let mut offsets = vec![0];
        rows.iter().for_each(|row| offsets.push(offsets[offsets.len() - 1] + row.len() as i32));
        let lens = rows.iter().flat_map(|row| row.shape()).map(|&len| list_size(len)).collect::<Result<_>>()?;
        let lens = Tensor::from_vec(lens, &[count, first.rank()])?.into();
        let offsets = Tensor::from_vec(offsets, &[count + 1])?.into();
        let lists = Node { len: count, data: Some(offsets), children: vec![Node::elements(&elements)?] };
        let node = Node::parent(count, vec![lists, Node::parent(count, vec![Node::elements(&lens)?])]);
        let parts = [
            Field::new("data", DataType::new_list(data_type_of(first.dtype())?, true), true),
            Field::new("shape", DataType::new_fixed_size_list(DataType::Int32, first.rank() as i32, true), true),
        ];
        let extension = Extension { dim_names: first.dim_names().map(Into::into), ..Extension::default() };
        Ok(Self { field: extension.mark(Field::new_struct(name, parts.to_vec(), true), VARIABLE)?, node })
    }
}

pub(crate) struct Table {
    pub(crate) schema: Schema,
    pub(crate) rows: usize,
    pub(crate) columns: Vec<Node>,
    pub(crate) losses: Vec<String>,
}

/// A column for each tensor under `name`, but one for each list of tensors that are alike.
fn with_variable_columns(name: &str, value: &Value, document: &Document) -> Result<Vec<Column>> {
    if let Some(rows) = Column::rows_of(value) {
        let name = if name.is_empty() { &document.stem } else { name };
        return Ok(vec![Column::variable(name, &rows).map_err(|error| error.in_tensor(name))?]);
    }
    let Some(map) = value.as_map().filter(|map| map.tag().is_none()) else {
        let root = &if name.is_empty() { value.clone() } else { Map::from_iter([(name, value.clone())]).into() };
        return fixed_columns(&Flat::of(&document.with_root(root.clone()))?);
    };
    let mut columns = Vec::new();
    for (key, child) in map.iter() {
        let path = if name.is_empty() { key.to_string() } else { format!("{name}{}{key}", document.separator()) };
        columns.extend(with_variable_columns(&path, child, document)?);
    }
    Ok(columns)
}

/// Whether the map holds, at any depth, a list of tensors that differ only in their shapes.
fn has_ragged_list(value: &Value) -> bool {
    let is_ragged = |rows: Vec<&LazyTensor>| rows.iter().any(|row| row.shape() != rows[0].shape());
    let mut children = value.as_map().into_iter().flat_map(|map| map.iter());
    children.any(|(_, child)| Column::rows_of(child).is_some_and(is_ragged) || has_ragged_list(child))
}

fn fixed_columns(flat: &Flat<'_>) -> Result<Vec<Column>> {
    flat.tensors
        .iter()
        .map(|(name, tensor)| Column::fixed(name, tensor).map_err(|error| error.in_tensor(name)))
        .collect()
}

impl Table {
    pub(crate) fn of(document: &Document) -> Result<Self> {
        let flat = Flat::of(document)?;
        let is_even = flat.tensors.windows(2).all(|pair| pair[0].1.shape().first() == pair[1].1.shape().first());
        let variable = || with_variable_columns("", &document.root, document);
        let share_rows = |columns: &Vec<Column>| columns.windows(2).all(|pair| pair[0].node.len == pair[1].node.len);
        // Images of three channels and any size have one first axis too, but each of them is a row.
        let columns = match is_even {
            true => has_ragged_list(&document.root).then(variable).and_then(Result::ok).filter(share_rows),
            false => Some(variable()?),
        };
        let columns = columns.map_or_else(|| fixed_columns(&flat), Ok)?;
        let rows = columns.first().map_or(0, |first| first.node.len);
        if let Some(odd) = columns.iter().find(|column| column.node.len != rows) {
            let (first, name, len) = (columns[0].field.name(), odd.field.name(), odd.node.len);
            bail!(
                Lossy,
                "the columns of an Arrow table share their rows, but {first:?} has {rows} and {name:?} has {len}; \
                 write .tensor or .cask, or pick some (--only GLOB)"
            );
        }
        let texts = flat.metadata.iter().filter_map(|(key, value)| Some((key.to_string(), value.as_str()?)));
        let others = flat.metadata.iter().filter(|(_, value)| value.as_str().is_none()).map(|(key, _)| key);
        let losses = [
            loss("Arrow", "the values", flat.values.iter().map(|(name, _)| name)),
            loss("Arrow", "metadata that is no text:", others),
        ];
        let (fields, columns): (Vec<_>, _) = columns.into_iter().map(|column| (column.field, column.node)).unzip();
        let schema = Schema::new_with_metadata(fields, texts.collect::<Metadata>());
        Ok(Self { schema, rows, columns, losses: losses.into_iter().flatten().collect() })
    }
}
