//! Dtypes as Arrow's types, and the metadata of the two tensor extension types.

use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::{
    dtype::DType,
    error::{Result, bail, err},
};

pub(super) const FIXED: &str = "arrow.fixed_shape_tensor";
pub(in crate::formats) const VARIABLE: &str = "arrow.variable_shape_tensor";
/// A key of ours in a field's metadata: the extension types name every axis but that of the rows.
pub(super) const ROW_AXIS: &str = "tensorcask:row_axis";

pub(super) const NUMBERS: [(DType, DataType); 11] = [
    (DType::Int8, DataType::Int8),
    (DType::Int16, DataType::Int16),
    (DType::Int32, DataType::Int32),
    (DType::Int64, DataType::Int64),
    (DType::UInt8, DataType::UInt8),
    (DType::UInt16, DataType::UInt16),
    (DType::UInt32, DataType::UInt32),
    (DType::UInt64, DataType::UInt64),
    (DType::Float16, DataType::Float16),
    (DType::Float32, DataType::Float32),
    (DType::Float64, DataType::Float64),
];

const TIME_UNITS: [(&str, TimeUnit); 4] = [
    ("s", TimeUnit::Second),
    ("ms", TimeUnit::Millisecond),
    ("us", TimeUnit::Microsecond),
    ("ns", TimeUnit::Nanosecond),
];

/// A time with a zone has no dtype.
pub(crate) fn dtype_of(data_type: &DataType) -> Option<DType> {
    let time = |code: &str, unit: &TimeUnit| {
        let (name, _) = TIME_UNITS.iter().find(|(_, known)| known == unit)?;
        format!("<{code}8[{name}]").parse().ok()
    };
    match data_type {
        DataType::Boolean => Some(DType::Bool),
        DataType::Timestamp(unit, None) => time("M", unit),
        DataType::Duration(unit) => time("m", unit),
        _ => NUMBERS.into_iter().find(|(_, known)| known == data_type).map(|(dtype, _)| dtype),
    }
}

pub(crate) fn data_type_of(dtype: &DType) -> Result<DataType> {
    let times =
        TIME_UNITS.into_iter().flat_map(|(_, unit)| [DataType::Timestamp(unit, None), DataType::Duration(unit)]);
    let mut all = NUMBERS.into_iter().map(|(_, data_type)| data_type).chain([DataType::Boolean]).chain(times);
    all.find(|data_type| dtype_of(data_type).as_ref() == Some(dtype))
        .ok_or_else(|| err!(Lossy, "Arrow cannot hold {dtype}; write .cask, or cast floats (--dtype float32)"))
}

pub(super) fn children(data_type: &DataType) -> Vec<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => vec![item],
        FixedSizeList(item, _) | Map(item, _) => vec![item],
        Struct(fields) => fields.iter().collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    }
}

/// arrow-schema has types for this, but they refuse what pyarrow writes, and write what pyarrow refuses.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Extension {
    /// Of a row as it is stored, as are the names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) shape: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) dim_names: Option<Vec<String>>,
    /// Logical axis `i` is stored as axis `permutation[i]`.
    #[serde(skip_serializing_if = "Option::is_none", alias = "permutations")]
    pub(super) permutation: Option<Vec<usize>>,
}

impl Extension {
    pub(super) fn of(field: &Field) -> Result<Self> {
        match field.extension_type_metadata().unwrap_or_default() {
            "" => Ok(Self::default()),
            text => {
                serde_json::from_str(text).map_err(|error| err!(Corrupt, "bad metadata of a tensor column: {error}"))
            }
        }
    }

    /// The order of the axes of a row of `rank` axes.
    pub(super) fn axes(&self, rank: usize) -> Result<Vec<usize>> {
        let axes = self.permutation.clone().unwrap_or_else(|| (0..rank).collect());
        if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
            bail!(Corrupt, "{axes:?} is no permutation of {rank} axes");
        }
        Ok(axes)
    }

    pub(super) fn mark(&self, mut field: Field, name: &str) -> Result<Field> {
        let text = serde_json::to_string(self).map_err(std::io::Error::from)?;
        field.metadata_mut().extend([("ARROW:extension:name", name), ("ARROW:extension:metadata", &text)]);
        Ok(field)
    }
}
