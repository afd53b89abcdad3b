//! Two sparse tensors whose dense forms are too large to go through.

use super::{Comparison, TensorDiff};
use crate::{dtype::DType, engine::LazyTensor, error::Result, sparse::SparseTensor, tensor::Tensor, tree::Value};

/// Both as sorted single elements. They are 0 wherever neither stores one, so only the union of their places counts.
pub(super) struct Union([SparseTensor; 2]);

/// The coordinates of each stored element in turn.
fn coordinates(coo: &SparseTensor) -> Result<Vec<i64>> {
    coo.indices()[0].cast(DType::Int64)?.permute(&[1, 0])?.load()?.to_vec()
}

impl Union {
    /// `None` unless both values are sparse tensors.
    pub(super) fn of(values: [&Value; 2]) -> Option<Result<Self>> {
        let [a, b] = values.map(SparseTensor::if_sparse);
        let [a, b] = [a?, b?].map(|sparse| sparse?.to_single_elements());
        Some(a.and_then(|a| Ok(Self([a, b?]))))
    }

    pub(super) fn diff(&self, comparison: &Comparison) -> Result<TensorDiff> {
        let [a, b] = &self.0;
        let shapes = [a, b].map(|side| side.shape().to_vec());
        if a.shape() != b.shape() {
            let [a, b] = [a, b].map(|side| Tensor::zeros(side.dtype().clone(), &[0]).map(LazyTensor::from));
            return Ok(TensorDiff {
                shapes,
                out_of_tolerance: None,
                relative_l2: None,
                cosine: None,
                ..comparison.diff_tensors(&a?, &b?)?
            });
        }
        let (rank, ours, theirs) = (a.shape().len().max(1), coordinates(a)?, coordinates(b)?);
        let mut places: Vec<&[i64]> = ours.chunks(rank).chain(theirs.chunks(rank)).collect();
        places.sort();
        places.dedup();
        let along_places = |side: &SparseTensor, coordinates: &[i64]| {
            let number = |own| places.partition_point(|place| *place < own) as i64;
            let numbers: Vec<_> = coordinates.chunks(rank).map(number).collect();
            let numbers = Tensor::from_vec(numbers, &[1, side.values().len()])?;
            SparseTensor::coo(&[places.len()], numbers, side.values().clone())?.to_dense()
        };
        let mut found = comparison.diff_tensors(&along_places(a, &ours)?, &along_places(b, &theirs)?)?;
        for worst in found.absolute.iter_mut().chain(&mut found.relative) {
            worst.index = places[worst.index[0]].iter().map(|&at| at as usize).collect();
        }
        Ok(TensorDiff { shapes, ..found })
    }
}
