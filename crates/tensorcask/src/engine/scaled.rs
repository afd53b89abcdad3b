//! Dequantizing a weight whose scales are another tensor.

use std::sync::Arc;

use super::LazyTensor;
use crate::{
    buffer::{memory_size, try_vec},
    dtype::DType,
    error::Result,
    kernels::dequantize_affine,
    storage::{Pass, Transform},
};

/// A scale, and perhaps a zero point, for each block of a weight.
#[derive(Clone)]
pub(crate) struct ScaleGrid {
    /// Has the weight's rank, and along each axis as many entries as the weight has blocks.
    pub(crate) scales: LazyTensor,
    /// Has the shape of `scales`.
    pub(crate) zero_points: Option<LazyTensor>,
    /// The shape of a block. The last one along an axis may be cut short.
    pub(crate) block: Vec<usize>,
}

struct Scaling {
    /// The length of the weight and of a block along each axis, the fastest first.
    axes: Vec<(u64, u64)>,
    scales: Vec<f32>,
    zero_points: Option<Vec<f32>>,
}

fn read_floats(tensor: &LazyTensor, pass: Pass<'_>) -> Result<Vec<f32>> {
    let mut floats = try_vec(memory_size(tensor.len() as u64)?)?;
    tensor.cast(DType::Float32)?.row_major_bytes().for_each_piece(Pass { whole: true, ..pass }, |bytes| {
        floats.extend(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes));
        Ok(())
    })?;
    Ok(floats)
}

impl Scaling {
    /// The number of the block that holds the element at a row-major position.
    fn block_at(&self, mut position: u64) -> usize {
        let (mut number, mut stride) = (0, 1);
        for &(len, block) in &self.axes {
            number += position % len / block * stride;
            stride *= len.div_ceil(block);
            position /= len;
        }
        number as usize
    }
}

impl Transform for Scaling {
    fn apply(&self, mut position: u64, mut codes: &[u8], mut floats: &mut [u8]) -> Result<()> {
        let (row_len, block_len) = self.axes.first().copied().unwrap_or((1, 1));
        while !codes.is_empty() {
            let column = position % row_len;
            let count = (row_len - column).min(codes.len() as u64 / 4);
            let (row_codes, row_floats);
            (row_codes, codes) = codes.split_at(count as usize * 4);
            (row_floats, floats) = floats.split_at_mut(count as usize * 4);
            let (mut block, mut start, mut end) = (self.block_at(position), 0, block_len - column % block_len);
            while start < count {
                let run = start as usize * 4..end.min(count) as usize * 4;
                let zero_point = self.zero_points.as_ref().map_or(0.0, |points| points[block]);
                dequantize_affine(&row_codes[run.clone()], &mut row_floats[run], self.scales[block], zero_point);
                (block, start, end) = (block + 1, end, end + block_len);
            }
            position += count;
        }
        Ok(())
    }
}

impl LazyTensor {
    /// `(self - zero point) * scale`, in float32. Each read of the result reads all of the grid.
    pub(crate) fn scaled(&self, grid: &ScaleGrid) -> Result<Self> {
        // Working in the order of the storage leaves any transposing to the final read.
        let order = self.axes_in_storage_order();
        let codes = self.cast(DType::Float32)?.permute(&order)?;
        let scales = grid.scales.permute(&order)?;
        let zero_points = grid.zero_points.as_ref().map(|points| points.permute(&order)).transpose()?;
        let axes: Vec<_> =
            order.iter().rev().map(|&axis| (self.shape()[axis] as u64, grid.block[axis] as u64)).collect();
        let storage = codes.row_major_bytes().transformed(4, 4, move |pass| {
            let zero_points = zero_points.as_ref().map(|points| read_floats(points, pass)).transpose()?;
            Ok(Arc::new(Scaling { axes: axes.clone(), scales: read_floats(&scales, pass)?, zero_points }))
        });
        let mut inverse = vec![0; order.len()];
        for (position, &axis) in order.iter().enumerate() {
            inverse[axis] = position;
        }
        codes.computed(storage, codes.spec().packed()?).permute(&inverse)
    }
}
