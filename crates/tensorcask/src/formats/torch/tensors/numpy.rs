//! NumPy's arrays and scalars, whose bytes lie within the pickle.

use super::{Tensors, malformed};
use crate::{
    dtype::{DType, DTypeKind, Field, Record},
    engine::LazyTensor,
    error::{Result, err},
    formats::{
        npy::descr::{Stored, parse_code},
        torch::pickle::{Id, Name},
    },
    layout::Layout,
    storage::Swap,
    tree::{Map, Value},
};

const RECONSTRUCT: Name<'_> = ("numpy._core.multiarray", "_reconstruct");
const FROM_BUFFER: Name<'_> = ("numpy._core.numeric", "_frombuffer");
const MASKED: Name<'_> = ("numpy.ma.core", "_mareconstruct");
/// Of a dtype's code or unit.
const MAX_CODE_LEN: usize = 32;

impl<'a> Tensors<'a> {
    /// The tuple that an object's `__setstate__` gets.
    fn state(&self, id: Id) -> &'a [Id] {
        let state = self.pickle.object(id).and_then(|object| self.pickle.sequence(*object.states.last()?));
        state.unwrap_or_default()
    }

    /// The list of the elements of an object array, or of an array of variable-width strings.
    pub(in crate::formats::torch) fn objects(&self, id: Id) -> Option<Id> {
        match (self.pickle.call(id)?.0, self.state(id)) {
            (RECONSTRUCT | MASKED, &[_, _, _, _, data, ..]) => self.pickle.sequence(data).map(|_| data),
            _ => None,
        }
    }

    pub(super) fn is_array(&self, id: Id) -> bool {
        matches!(self.pickle.call(id), Some((RECONSTRUCT | FROM_BUFFER | MASKED, _))) && self.objects(id).is_none()
    }

    fn short_text(&mut self, id: Id) -> Option<String> {
        match self.pickle.str(id) {
            Some(text) => (text.len() <= MAX_CODE_LEN).then(|| text.into()),
            None => String::from_utf8(self.bytes(id)?.head(MAX_CODE_LEN).ok()?).ok(),
        }
    }

    /// `dtype(code, …)` with the state `(version, order, subarray, names, fields, size, alignment, flags[, extra])`.
    pub(in crate::formats::torch) fn numpy_dtype(&mut self, id: Id, depth: usize) -> Result<Stored> {
        let (pickle, bad) = (self.pickle, || malformed("a NumPy dtype"));
        self.limits.check_nesting(depth)?;
        let (Some((("numpy", "dtype"), &[code, ..])), &[_, order, _, names, fields, size, ref rest @ ..]) =
            (pickle.call(id), self.state(id))
        else {
            return Err(bad());
        };
        if let (Some(names), Some(fields)) = (pickle.sequence(names), pickle.dict(fields)) {
            return self.record(names, fields, pickle.int(size).ok_or_else(bad)?, depth);
        }
        let order = self.short_text(order).ok_or_else(bad)?;
        // The types of ml_dtypes go by their classes.
        if let Some((_, name)) = pickle.global(code) {
            let dtype = name.parse().ok().filter(|dtype: &DType| !dtype.is_packed() && order != ">");
            return Ok((dtype.ok_or_else(|| err!(Unsupported, "the NumPy dtype {name} is not read"))?, None));
        }
        let code = self.short_text(code).ok_or_else(bad)?;
        let extra = rest.get(2).and_then(|&extra| pickle.sequence(*pickle.sequence(extra)?.get(1)?));
        let unit = match extra {
            Some(&[unit, count, ..]) => match (self.short_text(unit).ok_or_else(bad)?, pickle.int::<u32>(count)) {
                (unit, _) if unit == "generic" => String::new(),
                (unit, count) => format!("[{}{unit}]", count.ok_or_else(bad)?),
            },
            _ => String::new(),
        };
        parse_code(&format!("{order}{code}{unit}"))
    }

    /// `fields` maps each name, and each title, to `(dtype, offset[, title])`.
    fn record(&mut self, names: &[Id], fields: &[[Id; 2]], size: usize, depth: usize) -> Result<Stored> {
        let (pickle, bad) = (self.pickle, || malformed("a NumPy field"));
        self.budget.spend(names.len() + fields.len(), 0)?;
        let (mut parsed, mut swaps) = (Vec::new(), Vec::new());
        for &[name, field] in fields {
            let (Some(name), Some(&[dtype, offset, ref title @ ..])) = (pickle.str(name), pickle.sequence(field))
            else {
                return Err(bad());
            };
            let title = title.first().and_then(|&title| pickle.str(title));
            self.budget.spend(0, (name.len() + title.map_or(0, str::len)) as u64)?;
            if title == Some(name) {
                continue;
            }
            let (dtype, shape) = match self.state(dtype).get(2).and_then(|&subarray| pickle.sequence(subarray)) {
                Some(&[element, shape]) => (element, self.sizes(shape)?),
                _ => (dtype, Vec::new()),
            };
            let ((dtype, swap), offset) = (self.numpy_dtype(dtype, depth + 1)?, pickle.int(offset).ok_or_else(bad)?);
            let field = Field::new(name, dtype, offset).with_shape(&shape);
            let end = offset.saturating_add(field.size()?);
            swaps.extend(swap.map(|swap| (offset..end, swap)));
            parsed.push(title.into_iter().fold(field, Field::with_title));
        }
        parsed.sort_by_key(Field::offset);
        Ok((DType::Record(Record::new(parsed, size)?), (!swaps.is_empty()).then_some(Swap::Fields(size, swaps))))
    }

    fn elements(&mut self, data: Id, (dtype, swap): Stored, layout: Layout) -> Result<LazyTensor> {
        let bytes = self.bytes(data).ok_or_else(|| malformed("a NumPy buffer"))?;
        let expected = dtype.size_of(layout.count() as u64)?;
        if bytes.len() != expected {
            return Err(err!(Corrupt, "the array has {} bytes, but its shape needs {expected}", bytes.len()));
        }
        LazyTensor::dense(&swap.into_iter().fold(bytes, |bytes, swap| bytes.swapped(swap)), 0, dtype, layout)
    }

    pub(super) fn array(&mut self, id: Id) -> Result<Value> {
        let pickle = self.pickle;
        let (data, dtype, shape, is_fortran, axes, mask) = match (pickle.call(id), self.state(id)) {
            (Some((FROM_BUFFER, &[data, dtype, shape, order, ref axes @ ..])), _) => {
                (data, dtype, shape, pickle.str(order) == Some("F"), axes.first(), None)
            }
            (Some((function, _)), &[_, shape, dtype, is_fortran, data, ref rest @ ..]) => {
                (data, dtype, shape, pickle.is_true(is_fortran), None, rest.first().filter(|_| function == MASKED))
            }
            _ => return Err(malformed("a NumPy array")),
        };
        let shape = self.sizes(shape)?;
        let layout = if is_fortran { Layout::column_major(&shape)? } else { Layout::row_major(&shape)? };
        let dtype = self.numpy_dtype(dtype, 0)?;
        let array = self.elements(data, dtype, layout.clone())?;
        Ok(match (axes.filter(|&&axes| !pickle.is_none(axes)), mask) {
            (Some(&axes), _) => array.permute(&self.sizes(axes)?)?.into(),
            (_, Some(&mask)) => {
                Map::from_iter([("data", array), ("mask", self.elements(mask, (DType::Bool, None), layout)?)]).into()
            }
            _ => array.into(),
        })
    }

    /// `scalar(dtype, bytes)` as the Python value that it equals. Dates and records stay tensors, of rank 0.
    pub(in crate::formats::torch) fn scalar(&mut self, dtype: Id, data: Id) -> Result<(Value, DType)> {
        let dtype = self.numpy_dtype(dtype, 0)?;
        let native = dtype.0.clone();
        let scalar = self.elements(data, dtype, Layout::row_major(&[])?)?;
        self.budget.spend(0, scalar.byte_len())?;
        let bytes = |dtype: DType| {
            let mut bytes = vec![0; dtype.block().1];
            scalar.cast(dtype)?.read_into(&mut bytes).map(|()| bytes)
        };
        let word = |dtype, at: usize| bytes(dtype).map(|bytes| bytes.as_chunks::<8>().0[at]);
        let value = match (scalar.dtype(), scalar.dtype().kind()) {
            (DType::LongDouble | DType::ComplexLongDouble, _) => scalar.into(),
            (_, DTypeKind::Bool) => (bytes(DType::Bool)? != [0]).into(),
            (_, DTypeKind::Int) => i64::from_le_bytes(word(DType::Int64, 0)?).into(),
            (_, DTypeKind::UInt) => u64::from_le_bytes(word(DType::UInt64, 0)?).into(),
            (_, DTypeKind::Float) => f64::from_le_bytes(word(DType::Float64, 0)?).into(),
            (_, DTypeKind::Complex) => {
                let part = |at| word(DType::Complex128, at).map(f64::from_le_bytes);
                Map::from_iter([("real", part(0)?), ("imag", part(1)?)]).into()
            }
            (dtype, DTypeKind::Bytes) => Value::Bytes(bytes(dtype.clone())?),
            (dtype, DTypeKind::Str) => {
                let letter = |&code| char::from_u32(u32::from_le_bytes(code)).unwrap_or(char::REPLACEMENT_CHARACTER);
                bytes(dtype.clone())?.as_chunks().0.iter().map(letter).collect::<String>().into()
            }
            _ => scalar.into(),
        };
        Ok((value, native))
    }
}
