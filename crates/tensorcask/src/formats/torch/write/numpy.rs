//! Pickles NumPy's arrays, scalars and dtypes as NumPy does.

use super::{Writer, values::complex_parts};
use crate::{
    dtype::{DType, DTypeKind, Field},
    engine::LazyTensor,
    error::{Result, bail},
    tensor::Tensor,
    tree::{Map, Value},
};

const MULTIARRAY: &str = "numpy._core.multiarray";

/// A number as a tensor of rank 0 that holds it exactly.
fn as_tensor(value: &Value) -> Result<Option<LazyTensor>> {
    let tensor = match value {
        Value::Tensor(tensor) => return Ok(Some(tensor.clone()).filter(|tensor| tensor.rank() == 0)),
        Value::Bool(flag) => Tensor::from_vec(vec![*flag], &[])?,
        Value::Number(number) => match (number.as_int::<i64>(), number.as_int::<u64>()) {
            (Some(signed), _) => Tensor::from_vec(vec![signed], &[])?,
            (_, Some(unsigned)) => Tensor::from_vec(vec![unsigned], &[])?,
            _ => Tensor::from_vec(vec![number.as_f64()], &[])?,
        },
        _ => match complex_parts(value) {
            Some(parts) => Tensor::from_bytes(bytemuck::bytes_of(&parts).to_vec(), DType::Complex128, &[])?,
            None => return Ok(None),
        },
    };
    Ok(Some(tensor.into()))
}

impl Writer {
    fn elements(&mut self, tensor: &LazyTensor) -> Result<()> {
        self.inline_bytes = self.inline_bytes.saturating_add(tensor.byte_len());
        tensor.limits().check_index(self.inline_bytes)?;
        self.pickle.bytes(tensor.load()?.as_bytes()?)?;
        Ok(())
    }

    pub(super) fn numpy_array(&mut self, tensor: &LazyTensor) -> Result<()> {
        self.pickle.begin_call((MULTIARRAY, "_reconstruct")).global(("numpy", "ndarray")).sizes([0]);
        self.pickle.bytes(b"b")?.end_call();
        let (version, is_fortran) = (1, false);
        self.pickle.begin_tuple().number(version).sizes(tensor.shape().iter().copied());
        self.numpy_dtype(tensor.dtype())?;
        self.pickle.bool(is_fortran);
        self.elements(tensor)?;
        self.pickle.end_tuple().build();
        Ok(())
    }

    /// Returns `false`, having written nothing, if `value` is text or the like, which serves as it is.
    pub(super) fn numpy_scalar(&mut self, value: &Value, description: &Map) -> Result<bool> {
        let Some(mut scalar) = as_tensor(value)? else { return Ok(false) };
        if value.as_tensor().is_none() {
            let Some(dtype) = description.get("dtype").and_then(|dtype| dtype.as_str()?.parse().ok()) else {
                return Ok(false);
            };
            scalar = scalar.cast(dtype)?;
        }
        self.pickle.begin_call((MULTIARRAY, "scalar"));
        self.numpy_dtype(scalar.dtype())?;
        self.elements(&scalar)?;
        self.pickle.end_call();
        Ok(true)
    }

    /// `dtype(code, False, True)` with the state `(version, order, subarray, names, fields, size, alignment, flags)`.
    pub(super) fn numpy_dtype(&mut self, dtype: &DType) -> Result<()> {
        let Some(size) = dtype.item_size() else { bail!(Lossy, "a NumPy array cannot hold {dtype}") };
        let code = match dtype {
            DType::Record(_) => Some(format!("V{size}")),
            _ => dtype.numpy_code(),
        };
        let (code, unit) = match code.as_deref().and_then(|code| code.split_once('[')) {
            Some((code, unit)) => (Some(code.to_owned()), unit.trim_end_matches(']').to_owned()),
            None => (code, "generic".into()),
        };
        self.pickle.begin_call(("numpy", "dtype"));
        match &code {
            Some(code) => self.pickle.str(code)?,
            None => self.pickle.global(("ml_dtypes", &dtype.to_string())),
        };
        let is_time = matches!(dtype.kind(), DTypeKind::DateTime | DTypeKind::TimeDelta);
        let order = if dtype.swap_unit() > 1 || code.is_none() { "<" } else { "|" };
        self.pickle.bool(false).bool(true).end_call().begin_tuple().number(3 + u32::from(is_time)).str(order)?.none();
        match dtype {
            DType::Record(record) => self.fields(record.fields())?,
            _ => _ = self.pickle.none().none(),
        }
        match dtype.kind() {
            DTypeKind::Record => self.pickle.number(size).number(1).number(16),
            DTypeKind::Str => self.pickle.number(size).number(4).number(8),
            DTypeKind::Bytes | DTypeKind::Void => self.pickle.number(size).number(1).number(0),
            _ if code.is_none() => self.pickle.number(size).number(size).number(64),
            _ => self.pickle.number(-1).number(-1).number(0),
        };
        if is_time {
            let name = unit.trim_start_matches(|letter: char| letter.is_ascii_digit());
            let count: u32 = unit[..unit.len() - name.len()].parse().unwrap_or(1);
            self.pickle.begin_tuple().none().begin_tuple().bytes(name.as_bytes())?.number(count).number(1).number(1);
            self.pickle.end_tuple().end_tuple();
        }
        self.pickle.end_tuple().build();
        Ok(())
    }

    /// The names of a record's fields, and a dict of `(dtype, offset[, title])` for each name and title.
    fn fields(&mut self, fields: &[Field]) -> Result<()> {
        self.pickle.begin_tuple();
        for field in fields {
            self.pickle.str(field.name())?;
        }
        self.pickle.end_tuple().begin_dict();
        for field in fields {
            for key in [Some(field.name()), field.title()].into_iter().flatten() {
                self.pickle.str(key)?.begin_tuple();
                self.field_dtype(field)?;
                self.pickle.number(field.offset());
                if let Some(title) = field.title() {
                    self.pickle.str(title)?;
                }
                self.pickle.end_tuple();
            }
        }
        self.pickle.end_dict();
        Ok(())
    }

    fn field_dtype(&mut self, field: &Field) -> Result<()> {
        if field.shape().is_empty() {
            return self.numpy_dtype(field.dtype());
        }
        let size = field.size()?;
        self.pickle.begin_call(("numpy", "dtype")).str(&format!("V{size}"))?.bool(false).bool(true).end_call();
        self.pickle.begin_tuple().number(3).str("|")?.begin_tuple();
        self.numpy_dtype(field.dtype())?;
        self.pickle.sizes(field.shape().iter().copied()).end_tuple();
        self.pickle.none().none().number(size).number(field.dtype().alignment()).number(0).end_tuple().build();
        Ok(())
    }
}
