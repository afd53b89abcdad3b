//! A lazy cast whose reads fail if it loses values. docs/casts.md has the rules.

use std::{
    cmp::Reverse,
    sync::{Arc, Mutex, OnceLock},
};

use super::LazyTensor;
use crate::{
    buffer::with_scratch,
    dtype::{DType, DTypeKind},
    error::{Result, bail, err},
    kernels::{CheckedCast, Underflow},
    layout::Layout,
    parallel::{Job, lock},
    storage::{Pass, Region, Transform},
    tensor::Spec,
};

const WAY_OUT: &str = "choose another dtype, exclude the tensor, or allow the loss with --lossy (lossy=True)";

/// What all passes over one cast tensor share.
struct Check {
    cast: CheckedCast,
    from: DType,
    to: DType,
    /// Each element of the tensor once, and nothing else.
    source: Region,
    unit_in: usize,
    unit_out: usize,
    /// Of the whole tensor, if it had to be counted in a pass of its own.
    recounted: OnceLock<Underflow>,
}

struct CheckingPass {
    check: Arc<Check>,
    whole: bool,
    verify: bool,
    counts: Mutex<Counts>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    bytes: u64,
    underflow: Underflow,
    /// The first unit of the piece that the example comes from. The earliest wins, in whatever order threads finish.
    example_at: u64,
}

impl Counts {
    fn add(&mut self, first: u64, bytes: usize, piece: Underflow) {
        self.bytes += bytes as u64;
        self.underflow.nonzero += piece.nonzero;
        self.underflow.flushed += piece.flushed;
        if piece.example.is_some() && (self.underflow.example.is_none() || first < self.example_at) {
            (self.underflow.example, self.example_at) = (piece.example, first);
        }
    }
}

fn is_mostly_flushed(underflow: &Underflow) -> bool {
    underflow.flushed > underflow.nonzero / 2
}

impl Check {
    /// A value with no more digits than the source has.
    fn text(&self, value: f64) -> String {
        match self.from {
            DType::Float64 | DType::Complex128 => format!("{value:?}"),
            _ => format!("{:?}", value as f32),
        }
    }

    fn run(&self, src: &[u8], dst: &mut [u8]) -> Result<Underflow> {
        self.cast.run(src, dst).map_err(|loss| {
            let result = match self.to.kind() {
                DTypeKind::Bool => "true".into(),
                DTypeKind::Int => (loss.after as i64).to_string(),
                DTypeKind::UInt => (loss.after as u64).to_string(),
                _ => format!("{:?}", loss.after as f32),
            };
            err!(Lossy, "the value {} would become {result} in {}; {WAY_OUT}", self.text(loss.before), self.to)
        })
    }

    fn recount(&self, pass: Pass<'_>) -> Result<Underflow> {
        if let Some(underflow) = self.recounted.get() {
            return Ok(*underflow);
        }
        let mut counts = Counts::default();
        self.source.for_each_piece(pass, |src| {
            let underflow = with_scratch(src.len() / self.unit_in * self.unit_out, |dst| self.run(src, dst))?;
            counts.add(counts.bytes, src.len(), underflow);
            Ok(())
        })?;
        Ok(*self.recounted.get_or_init(|| counts.underflow))
    }
}

impl Transform for CheckingPass {
    fn apply(&self, first: u64, src: &[u8], dst: &mut [u8]) -> Result<()> {
        let underflow = self.check.run(src, dst)?;
        lock(&self.counts).add(first, src.len(), underflow);
        Ok(())
    }

    /// Underflow is judged over the whole tensor. A pass that read only a part, or some elements twice, cannot do that,
    /// but can tell whether there is a reason to count anew: if most of a tensor is flushed, so is most of some part.
    fn finish(&self, job: &Job) -> Result<()> {
        let (check, counts) = (&self.check, *lock(&self.counts));
        let underflow = if self.whole && counts.bytes == check.source.len() {
            counts.underflow
        } else if is_mostly_flushed(&counts.underflow) || (self.whole && counts.underflow.flushed > 0) {
            check.recount(Pass { whole: false, verify: self.verify, job })?
        } else {
            return Ok(());
        };
        if is_mostly_flushed(&underflow) {
            let Underflow { flushed, nonzero, example } = underflow;
            let (example, to) = (check.text(example.unwrap_or_default()), &check.to);
            bail!(
                Lossy,
                "{flushed} of its {nonzero} non-zero values, such as {example}, would become 0 in {to}; {WAY_OUT}"
            );
        }
        Ok(())
    }
}

impl LazyTensor {
    /// As [`cast`](Self::cast), but a read fails with [`Lossy`](crate::ErrorKind::Lossy) where the cast does more than
    /// round. Only this view's own elements count. docs/casts.md has the rules.
    ///
    /// ```
    /// use tensorcask::{DType, ErrorKind, LazyTensor, Tensor};
    ///
    /// let large = LazyTensor::from(Tensor::from_vec(vec![70000f32], &[1])?);
    /// assert_eq!(large.cast_checked(DType::Float16)?.load().unwrap_err().kind(), ErrorKind::Lossy);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if there is no cast between the two dtypes.
    pub fn cast_checked(&self, dtype: DType) -> Result<Self> {
        let unchecked = self.cast(dtype.clone())?;
        if self.is_empty() || CheckedCast::is_needless(self.dtype(), &dtype) {
            return Ok(unchecked);
        }
        if self.dtype().is_packed() {
            return self.cast(DType::Float32)?.cast_checked(dtype);
        }
        if dtype.kind() == DTypeKind::Quantized && *self.dtype() != DType::Float32 {
            return self.cast_checked(DType::Float32)?.cast_checked(dtype);
        }
        if dtype == DType::Complex64 && *self.dtype() == DType::Float64 {
            return self.cast_checked(DType::Float32)?.cast(dtype);
        }
        let cast = CheckedCast::between(self.dtype(), &dtype)
            .ok_or_else(|| self.annotate(err!(Unsupported, "there is no cast from {} to {dtype}", self.dtype())))?;
        // Elements that are to share a byte must be neighbours in row-major order.
        let view = self.chunked_view().filter(|_| !dtype.is_packed());
        let (source, layout) = match dtype.is_packed() || view.is_some() {
            true => (self.row_major_bytes(), Layout::row_major(self.shape())?),
            false => self.bytes_in_storage_order()?,
        };
        let (elements, unit_out) = dtype.block();
        let unit_in = elements * self.dtype().block().1;
        let source = source.padded_to(source.len().next_multiple_of(unit_in as u64))?;
        let (from, to, recounted) = (self.dtype().clone(), dtype.clone(), OnceLock::new());
        let check = Arc::new(Check { cast, from, to, source: source.clone(), unit_in, unit_out, recounted });
        let start = move |Pass { whole, verify, .. }: Pass<'_>| -> Result<Arc<dyn Transform>> {
            Ok(Arc::new(CheckingPass { check: check.clone(), whole, verify, counts: Mutex::default() }))
        };
        if let Some(view) = view {
            return Ok(self.cast_view(view, dtype, Arc::new(start)));
        }
        let storage = source.transformed(unit_in, unit_out, start);
        Ok(self.computed(storage, Spec { dtype, layout, ..self.spec().clone() }).with_fill_value_of(self))
    }

    /// The axes, from the one that varies slowest in the storage to the fastest.
    pub(super) fn axes_in_storage_order(&self) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..self.rank()).collect();
        axes.sort_by_key(|&axis| Reverse(self.spec().layout.strides()[axis].unsigned_abs()));
        axes
    }

    /// The elements without gaps, in the order of the storage, and the layout of this tensor within those bytes.
    /// Unlike row-major bytes, they leave any reordering to the final read, which does it in large windows.
    fn bytes_in_storage_order(&self) -> Result<(Region, Layout)> {
        let (layout, shape) = (&self.spec().layout, self.shape());
        let mut axes = self.axes_in_storage_order();
        axes.retain(|&axis| shape[axis] > 1 && layout.strides()[axis] != 0);
        let stored_shape: Vec<usize> = axes.iter().map(|&axis| shape[axis]).collect();
        let stored_strides: Vec<isize> = axes.iter().map(|&axis| layout.strides()[axis].abs()).collect();
        let packed = Layout::row_major(&stored_shape)?;
        let (mut strides, mut offset, mut stored_offset) = (vec![0; shape.len()], 0, layout.offset());
        for (&axis, &stride) in axes.iter().zip(packed.strides()) {
            strides[axis] = stride * layout.strides()[axis].signum();
            if strides[axis] < 0 {
                offset += (shape[axis] - 1) * stride as usize;
                stored_offset -= (shape[axis] - 1) * layout.strides()[axis].unsigned_abs();
            }
        }
        let stored = Layout::strided(&stored_shape, &stored_strides, stored_offset, u64::MAX)?;
        let bytes = self.with_bytes(self.storage().clone(), stored)?.row_major_bytes();
        Ok((bytes, Layout::strided(shape, &strides, offset, packed.count() as u64)?))
    }
}
