//! What a column of the schema is as a tensor, if it is one.

use arrow_schema::{DataType, Field};
use parquet::{
    basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical},
    schema::types::Type,
};

use crate::{
    dtype::DType,
    formats::{
        arrow::{VARIABLE, dtype_of},
        parquet::{WIDTH, levels::Nesting},
    },
};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Element {
    Fixed(DType),
    Text,
    /// Only as we write `|Sn`: other binary columns hold images and the like.
    Bytes,
}

/// A column with one leaf, under any number of lists.
pub(super) struct Leaf {
    pub(super) element: Element,
    pub(super) physical: Physical,
    /// The bytes of a value as it is stored; 1 for a bool, and 0 for strings.
    pub(super) stored_size: usize,
    pub(super) nesting: Nesting,
    /// For each depth, the length of the lists if the Arrow schema fixes it.
    pub(super) lens: Vec<Option<usize>>,
    /// The width of its strings, if we have written it.
    pub(super) width: Option<u32>,
    pub(super) is_ours: bool,
    /// As in the Arrow schema. Without one it has only its name.
    pub(super) field: Field,
}

fn is_list(group: &Type) -> bool {
    let info = group.get_basic_info();
    info.converted_type() == ConvertedType::LIST || info.logical_type_ref() == Some(&LogicalType::List)
}

/// The primitive under the lists of `column`, or what else the column holds.
fn descend(column: &Type) -> Result<(&Type, Nesting), String> {
    let (mut node, mut list) = (column, None::<&Type>);
    let mut nesting = Nesting { empty_levels: Vec::new(), max_definition: 0 };
    loop {
        let info = node.get_basic_info();
        let repetition = if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED };
        if repetition == Repetition::REPEATED {
            nesting.empty_levels.push(nesting.max_definition);
        } else if list.is_some() {
            return Err("malformed lists".into());
        }
        nesting.max_definition += u32::from(repetition != Repetition::REQUIRED);
        if node.is_primitive() {
            return Ok((node, nesting));
        }
        // Old writers repeat the elements themselves, and give a struct among those one of these names.
        let only_repeats =
            list.is_some_and(|it| node.name() != "array" && node.name() != format!("{}_tuple", it.name()));
        match node.get_fields() {
            [child] if is_list(node) => (list, node) = (Some(node), child),
            [child] if only_repeats => (list, node) = (None, child),
            _ => return Err("structs or maps".into()),
        }
    }
}

/// The type under the lists of an Arrow field, and their fixed lengths.
fn arrow_lists(field: &Field) -> (&DataType, Vec<Option<usize>>) {
    let (mut data_type, mut lens) = (field.data_type(), Vec::new());
    loop {
        let (item, len) = match data_type {
            DataType::FixedSizeList(item, len) => (item, usize::try_from(*len).ok()),
            DataType::List(item) | DataType::LargeList(item) => (item, None),
            DataType::ListView(item) | DataType::LargeListView(item) => (item, None),
            _ => return (data_type, lens),
        };
        lens.push(len);
        data_type = item.data_type();
    }
}

fn element_of(primitive: &Type, stored_size: usize, arrow: &DataType, has_width: bool) -> Result<Element, String> {
    use {ConvertedType::*, DType::*, Physical::*};
    let info = primitive.get_basic_info();
    // The crate fills in the old annotation wherever it says the same as the new one.
    let (physical, converted, logical) =
        (primitive.get_physical_type(), info.converted_type(), info.logical_type_ref());
    Ok(Element::Fixed(match (physical, converted, logical) {
        (BOOLEAN, NONE, None) => Bool,
        (FLOAT, NONE, None) => Float32,
        (DOUBLE, NONE, None) => Float64,
        (INT32, INT_8, _) => Int8,
        (INT32, INT_16, _) => Int16,
        (INT32, NONE, None) | (INT32, INT_32, _) => Int32,
        (INT32, UINT_8, _) => UInt8,
        (INT32, UINT_16, _) => UInt16,
        (INT32, UINT_32, _) => UInt32,
        (INT64, NONE, None) if let (DataType::Duration(_), Some(dtype)) = (arrow, dtype_of(arrow)) => dtype,
        (INT64, NONE, None) | (INT64, INT_64, _) => Int64,
        (INT64, UINT_64, _) => UInt64,
        (INT64, _, Some(LogicalType::Timestamp(time))) if !time.is_adjusted_to_u_t_c => {
            let unit = match time.unit {
                TimeUnit::MILLIS => arrow_schema::TimeUnit::Millisecond,
                TimeUnit::MICROS => arrow_schema::TimeUnit::Microsecond,
                TimeUnit::NANOS => arrow_schema::TimeUnit::Nanosecond,
            };
            dtype_of(&DataType::Timestamp(unit, None)).ok_or("times")?
        }
        (FIXED_LEN_BYTE_ARRAY, _, Some(LogicalType::Float16)) if stored_size == 2 => Float16,
        (FIXED_LEN_BYTE_ARRAY, NONE, None | Some(LogicalType::Uuid)) if stored_size > 0 => Void(stored_size as u32),
        (BYTE_ARRAY, UTF8 | ENUM | JSON, _) => return Ok(Element::Text),
        (BYTE_ARRAY, NONE, None) if has_width => return Ok(Element::Bytes),
        (BYTE_ARRAY, NONE, None) => return Err("bytes".into()),
        (INT96, ..) | (_, TIMESTAMP_MILLIS | TIMESTAMP_MICROS, _) | (.., Some(LogicalType::Timestamp(_))) => {
            return Err("times with a zone".into());
        }
        (_, NONE, Some(LogicalType::Unknown)) => return Err("nulls".into()),
        (_, NONE, _) => return Err(format!("{physical} with an annotation that is not known")),
        _ => return Err(format!("the type {converted}")),
    }))
}

impl Leaf {
    /// Fails with what the column holds instead. `is_ours` tells whether the Arrow schema is just as we wrote it.
    pub(super) fn of(column: &Type, field: Option<&Field>, is_ours: bool) -> Result<Self, String> {
        if field.is_some_and(|field| field.extension_type_name() == Some(VARIABLE)) {
            return Err(VARIABLE.into());
        }
        let (primitive, nesting) = descend(column)?;
        let depth = nesting.empty_levels.len();
        let field = field.filter(|field| arrow_lists(field).1.len() == depth).cloned();
        let field = field.unwrap_or_else(|| Field::new(column.name(), DataType::Null, true));
        let (arrow, mut lens) = arrow_lists(&field);
        lens.resize(depth, None);
        let stored_size = match (primitive.get_physical_type(), primitive) {
            (Physical::BOOLEAN, _) => 1,
            (Physical::INT32 | Physical::FLOAT, _) => 4,
            (Physical::INT64 | Physical::DOUBLE, _) => 8,
            (Physical::FIXED_LEN_BYTE_ARRAY, Type::PrimitiveType { type_length, .. }) => (*type_length).max(0) as usize,
            _ => 0,
        };
        let width = field.metadata().get(WIDTH).filter(|_| is_ours).and_then(|it| it.parse().ok()).filter(|&it| it > 0);
        let element = element_of(primitive, stored_size, arrow, width.is_some())?;
        Ok(Self { element, physical: primitive.get_physical_type(), stored_size, nesting, lens, width, is_ours, field })
    }

    /// Returns `true` if the rows of `other` can follow these.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let agree = |(ours, theirs): (&Option<usize>, &Option<usize>)| ours.zip(*theirs).is_none_or(|(a, b)| a == b);
        self.element == other.element
            && self.lens.len() == other.lens.len()
            && self.lens.iter().zip(&other.lens).all(agree)
            && self.field.extension_type_metadata() == other.field.extension_type_metadata()
    }

    /// For messages.
    pub(super) fn describe(&self) -> String {
        let element = if let Element::Fixed(dtype) = &self.element { dtype.to_string() } else { "strings".into() };
        let list = |len: &Option<usize>| len.map_or("lists of ".into(), |len| format!("lists of {len} "));
        let extension = self.field.extension_type_metadata().map(|text| format!(" as {text:.100}")).unwrap_or_default();
        format!("{}{element}{extension}", self.lens.iter().map(list).collect::<String>())
    }
}
