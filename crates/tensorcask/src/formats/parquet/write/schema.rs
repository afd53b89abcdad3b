//! The column that a tensor becomes, in Parquet's schema and in Arrow's.

use std::sync::Arc;

use arrow_schema::{DataType, Field};
use parquet::{
    basic::{LogicalType, Repetition, TimeUnit, Type as Physical},
    errors::Result as ParquetResult,
    schema::types::Type,
};

use crate::{
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{
        arrow::{data_type_of, tensor_field},
        parquet::WIDTH,
    },
};

/// A page holds at least one element.
const MAX_ITEM: usize = 1 << 30;

pub(super) struct Column {
    pub(super) tensor: LazyTensor,
    pub(super) field: Field,
    pub(super) physical: Physical,
    logical: Option<LogicalType>,
}

fn types_of(dtype: &DType) -> Result<(DataType, Physical, Option<LogicalType>)> {
    use DTypeKind::*;
    let way_out = match dtype.kind() {
        Float | Quantized => "cast it (--dtype float32), or write .cask",
        DateTime => "give it the unit ms, us or ns, or write .cask",
        _ => "leave it out (--exclude NAME), or write .cask",
    };
    let (cannot_hold, size) = (|| err!(Lossy, "Parquet cannot hold {dtype}; {way_out}"), dtype.block().1);
    let arrow = match dtype.kind() {
        _ if !(1..=MAX_ITEM).contains(&size) => return Err(cannot_hold()),
        Str => return Ok((DataType::Utf8, Physical::BYTE_ARRAY, Some(LogicalType::String))),
        Bytes => return Ok((DataType::Binary, Physical::BYTE_ARRAY, None)),
        Void => return Ok((DataType::FixedSizeBinary(size as i32), Physical::FIXED_LEN_BYTE_ARRAY, None)),
        _ => data_type_of(dtype).map_err(|_| cannot_hold())?,
    };
    let (physical, logical) = match (&arrow, dtype.kind()) {
        (DataType::Float16, _) => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Float16)),
        (DataType::Float32, _) => (Physical::FLOAT, None),
        (DataType::Float64, _) => (Physical::DOUBLE, None),
        (DataType::Int32, _) => (Physical::INT32, None),
        (DataType::Int64 | DataType::Duration(_), _) => (Physical::INT64, None),
        (DataType::Timestamp(unit, _), _) => {
            let unit = match unit {
                arrow_schema::TimeUnit::Second => return Err(cannot_hold()),
                arrow_schema::TimeUnit::Millisecond => TimeUnit::MILLIS,
                arrow_schema::TimeUnit::Microsecond => TimeUnit::MICROS,
                arrow_schema::TimeUnit::Nanosecond => TimeUnit::NANOS,
            };
            (Physical::INT64, Some(LogicalType::timestamp(false, unit)))
        }
        (_, Bool) => (Physical::BOOLEAN, None),
        (_, kind) => {
            let physical = if size == 8 { Physical::INT64 } else { Physical::INT32 };
            (physical, Some(LogicalType::integer(8 * size as i8, kind == Int)))
        }
    };
    Ok((arrow, physical, logical))
}

impl Column {
    pub(super) fn new(name: &str, tensor: &LazyTensor) -> Result<Self> {
        let (element, physical, logical) = types_of(tensor.dtype())?;
        // pandas gives each row of an extension type as a flat array, and knows plain lists best.
        let is_plain_matrix = tensor.rank() == 2 && tensor.dim_names().is_none_or(|names| names[1].is_empty());
        let mut field = tensor_field(name, tensor, element, !is_plain_matrix)?;
        if tensor.shape()[1..].contains(&0) {
            bail!(Lossy, "its rows are empty, which pyarrow cannot read from Parquet; leave it out (--exclude NAME)");
        }
        if let DType::Str(width) | DType::Bytes(width) = tensor.dtype() {
            field.metadata_mut().extend([(WIDTH, width.to_string())]);
        }
        Ok(Self { tensor: tensor.clone(), field, physical, logical })
    }

    pub(super) fn rows(&self) -> u64 {
        self.tensor.shape()[0] as u64
    }

    pub(super) fn is_list(&self) -> bool {
        self.tensor.rank() > 1
    }

    /// The elements of a row.
    pub(super) fn row_len(&self) -> u64 {
        self.tensor.shape()[1..].iter().map(|&len| len as u64).product()
    }

    pub(super) fn item(&self) -> usize {
        self.tensor.dtype().block().1
    }

    /// About what a row takes in a page.
    pub(super) fn row_bytes(&self) -> u64 {
        self.row_len().saturating_mul(if self.physical == Physical::INT32 { 4 } else { self.item() as u64 })
    }

    /// Everything is optional, as other writers have it, so that tables from both can be joined.
    pub(super) fn parquet_type(&self) -> ParquetResult<Arc<Type>> {
        let name = if self.is_list() { "element" } else { self.field.name() };
        let length = if self.physical == Physical::FIXED_LEN_BYTE_ARRAY { self.item() as i32 } else { -1 };
        let leaf = Type::primitive_type_builder(name, self.physical).with_repetition(Repetition::OPTIONAL);
        let leaf = Arc::new(leaf.with_logical_type(self.logical.clone()).with_length(length).build()?);
        if !self.is_list() {
            return Ok(leaf);
        }
        let items = Type::group_type_builder("list").with_repetition(Repetition::REPEATED).with_fields(vec![leaf]);
        let list = Type::group_type_builder(self.field.name()).with_repetition(Repetition::OPTIONAL);
        Ok(Arc::new(
            list.with_logical_type(Some(LogicalType::List)).with_fields(vec![Arc::new(items.build()?)]).build()?,
        ))
    }
}
