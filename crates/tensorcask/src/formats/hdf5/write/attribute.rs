//! Values as attributes.

use super::{
    bytes::{Bytes, dataspace},
    datatype::{self, MAX_RANK},
    heap::{HeapWriter, utf8_of},
};
use crate::{
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{ErrorKind, Result},
    formats::{hdf5::Dialect, scalars},
    tensor::Tensor,
    tree::Value,
};

/// An ID in a fractal heap has three bytes for the length of the whole message.
pub(super) const MAX_DATA_LEN: u64 = 15 << 20;
const UTF8: u8 = 1;

pub(super) struct Attribute {
    pub(super) name: String,
    datatype: Bytes,
    /// `None` for one without elements or a shape.
    shape: Option<Vec<usize>>,
    elements: Elements,
}

/// Objects go by their numbers in the tree.
enum Elements {
    Fixed(Vec<u8>),
    Texts(Vec<String>),
    /// For each axis, its scale.
    Scales(Vec<usize>),
    /// Datasets, each with one of its axes.
    Axes(Vec<(usize, usize)>),
}

/// The array that holds a scalar, or lists of them, exactly.
pub(super) fn array_of(value: &Value) -> Option<LazyTensor> {
    let array = match value {
        Value::Tensor(tensor) => return Some(tensor.clone()),
        // A string would lose the NUL at its end.
        Value::Bytes(bytes) if bytes.ends_with(&[0]) => {
            Tensor::from_bytes(bytes.clone(), DType::Void(bytes.len().try_into().ok()?), &[]).ok()?.into()
        }
        other => scalars::to_array(other)?,
    };
    Some(array).filter(|array| array.rank() <= MAX_RANK)
}

/// `fill` as the dtype of its variable, which NetCDF demands. A float is rounded as the variable's were.
pub(super) fn fill_value_as(fill: &Value, dtype: &DType) -> Option<Tensor> {
    let given = array_of(fill).filter(|fill| fill.len() == 1)?.reshape(&[]).ok()?;
    let cast = given.cast(dtype.clone()).ok()?;
    let is_exact = || cast.cast(given.dtype().clone()).and_then(|back| back.load()).ok() == given.load().ok();
    let has_its_sign = || {
        let [before, after] =
            [&given, &cast].map(|it| it.load().and_then(|it| it.get_f64(&[])).is_ok_and(|it| it < 0.0));
        before == after
    };
    (dtype.kind() == DTypeKind::Float || (is_exact() && has_its_sign())).then(|| cast.load().ok())?
}

impl Attribute {
    /// `None` if no attribute can hold the value.
    pub(super) fn of(name: &str, value: &Value, dialect: Dialect) -> Result<Option<Self>> {
        match (value, dialect) {
            (Value::Unreadable(error), _) => return Err(error.clone()),
            (Value::Str(text), _) if text.contains('\0') || text.len() > u32::MAX as usize => return Ok(None),
            (Value::Str(text), Dialect::Hdf5) => return Ok(Some(Self::texts(name, Vec::new(), vec![text.clone()]))),
            (Value::Str(text), Dialect::Netcdf) if text.len() as u64 <= MAX_DATA_LEN => {
                return Ok(Some(Self::characters(name, text.as_bytes())));
            }
            (Value::Null, Dialect::Hdf5) => {
                let (datatype, elements) = (datatype::of(&DType::Float32, dialect)?, Elements::Fixed(Vec::new()));
                return Ok(Some(Self { name: name.into(), datatype, shape: None, elements }));
            }
            _ => {}
        }
        let max_rank = if dialect == Dialect::Netcdf { 1 } else { MAX_RANK };
        let fits = |array: &LazyTensor| {
            array.rank() <= max_rank
                && array.byte_len().max(array.len() as u64 * 16 * u64::from(is_text(array))) <= MAX_DATA_LEN
        };
        match array_of(value).filter(fits).map(|array| Self::of_array(name, &array, dialect)).transpose() {
            Err(error) if error.kind() == ErrorKind::Lossy => Ok(None),
            other => other,
        }
    }

    fn of_array(name: &str, array: &LazyTensor, dialect: Dialect) -> Result<Self> {
        let (datatype, loaded) = (datatype::of(array.dtype(), dialect)?, array.load()?);
        let (bytes, shape) = (loaded.as_bytes()?, array.shape().to_vec());
        if is_text(array) {
            return Ok(Self::texts(
                name,
                shape,
                bytes.chunks(array.dtype().block().1).map(utf8_of).collect::<Result<_>>()?,
            ));
        }
        Ok(Self { name: name.into(), datatype, shape: Some(shape), elements: Elements::Fixed(bytes.into()) })
    }

    pub(super) fn texts(name: &str, shape: Vec<usize>, texts: Vec<String>) -> Self {
        Self { name: name.into(), datatype: datatype::text(), shape: Some(shape), elements: Elements::Texts(texts) }
    }

    /// Text as NetCDF's characters: one string of a fixed length.
    pub(super) fn characters(name: &str, text: &[u8]) -> Self {
        let bytes = if text.is_empty() { vec![0] } else { text.to_vec() };
        let datatype = datatype::terminated_string(bytes.len());
        Self { name: name.into(), datatype, shape: Some(Vec::new()), elements: Elements::Fixed(bytes) }
    }

    pub(super) fn scales(name: &str, scales: Vec<usize>) -> Self {
        let (datatype, shape) = (datatype::references(), Some(vec![scales.len()]));
        Self { name: name.into(), datatype, shape, elements: Elements::Scales(scales) }
    }

    pub(super) fn axes(name: &str, axes: Vec<(usize, usize)>) -> Self {
        let (datatype, shape) = (datatype::axis_reference(), Some(vec![axes.len()]));
        Self { name: name.into(), datatype, shape, elements: Elements::Axes(axes) }
    }

    /// The attribute message. What has a variable length goes into `heap`.
    pub(super) fn message(&self, heap: &mut HeapWriter, address_of: impl Fn(usize) -> u64) -> Bytes {
        let space = dataspace(self.shape.as_deref(), None);
        let lens = [self.name.len() + 1, self.datatype.0.len(), space.0.len()];
        let start = lens.iter().fold(Bytes::of([3, 0]), |bytes, &len| bytes.size(len, 2)).bytes([UTF8]);
        let start = start.name(&self.name).bytes(&self.datatype).bytes(space);
        match &self.elements {
            Elements::Fixed(bytes) => start.bytes(bytes),
            Elements::Texts(texts) => {
                texts.iter().fold(start, |all, text| all.bytes(heap.add(text.as_bytes(), text.len())))
            }
            Elements::Scales(scales) => {
                scales.iter().fold(start, |all, &scale| all.bytes(heap.add(&address_of(scale).to_le_bytes(), 1)))
            }
            Elements::Axes(axes) => {
                start.u64s(axes.iter().flat_map(|&(dataset, axis)| [address_of(dataset), axis as u64]))
            }
        }
    }
}

fn is_text(array: &LazyTensor) -> bool {
    matches!(array.dtype(), DType::Str(_))
}
