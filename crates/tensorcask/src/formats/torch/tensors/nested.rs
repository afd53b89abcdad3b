//! Nested tensors of the strided layout, which are read as the list that `unbind()` gives.

use super::{Tensors, malformed};
use crate::{dtype::DType, engine::LazyTensor, error::Result, formats::torch::pickle::Id, tree::Value};

impl Tensors<'_> {
    fn numbers<T: TryFrom<i64>>(&mut self, tensor: &LazyTensor) -> Result<Vec<T>> {
        self.budget.spend_loaded(tensor.len() as u64)?;
        let numbers: Vec<i64> = tensor.cast(DType::Int64)?.load()?.to_vec()?;
        numbers.into_iter().map(|number| T::try_from(number).map_err(|_| malformed("a shape or a stride"))).collect()
    }

    /// `_rebuild_nested_tensor(buffer, shapes, strides, offsets)`, with a row in the last three for each component.
    pub(super) fn nested(&mut self, args: &[Id]) -> Result<Vec<Value>> {
        let &[buffer, shapes, strides, offsets] = args else { return Err(malformed("a list of arguments")) };
        let [buffer, shapes, strides, offsets] = [buffer, shapes, strides, offsets].map(|id| self.part(id));
        let (buffer, shapes, strides, offsets) = (buffer?, shapes?, strides?, offsets?);
        let rank = match *shapes.shape() {
            [count, rank] if count == offsets.len() && strides.shape() == shapes.shape() => rank,
            [] => return Ok(Vec::new()),
            _ => return Err(malformed("a list of components")),
        };
        self.budget.spend(offsets.len(), 0)?;
        let (shapes, strides, offsets) = (self.numbers(&shapes)?, self.numbers(&strides)?, self.numbers(&offsets)?);
        let bytes = buffer.row_major_bytes();
        let component = |(number, offset): (usize, usize)| {
            let row = number * rank..(number + 1) * rank;
            let layout = (&shapes[row.clone()], &strides[row], offset);
            LazyTensor::strided(bytes.clone(), buffer.dtype().clone(), layout, self.limits).map(Value::from)
        };
        offsets.into_iter().enumerate().map(component).collect()
    }
}
