//! All that a tensor is, apart from its bytes. Tensors in memory and lazy ones share it.

use std::sync::Arc;

use crate::{
    dtype::{DType, DTypeKind},
    error::{Result, bail, err},
    kernels::{Axis, Cast},
    layout::{Dims, Index, Layout, Selection},
};

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
    pub(crate) dim_names: Option<Arc<[String]>>,
}

/// A layout in bytes: how to walk a tensor's blocks in row-major order.
pub(crate) struct Blocks {
    /// The bytes of one block.
    pub(crate) item: usize,
    /// Where the first block lies in the storage.
    pub(crate) start: u64,
    /// With the storage as source and a row-major copy as destination.
    pub(crate) axes: Dims<Axis>,
}

impl Spec {
    pub(crate) fn new(dtype: DType, layout: Layout) -> Result<Self> {
        dtype.padded_size_of(layout.count() as u64)?;
        Ok(Self { dtype, layout, dim_names: None })
    }

    pub(crate) fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// Rounded up to whole blocks, for elements of under a byte and for a lazy slice that cuts through some.
    pub(crate) fn byte_len(&self) -> u64 {
        let (elements, bytes) = self.dtype.block();
        (self.layout.count().div_ceil(elements) as u64).saturating_mul(bytes as u64)
    }

    pub(crate) fn shape_text(&self) -> String {
        match self.shape() {
            [] => "scalar".into(),
            shape => shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x"),
        }
    }

    pub(crate) fn named<S: Into<String>>(&self, names: impl IntoIterator<Item = S>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        if names.len() != self.shape().len() {
            bail!(InvalidArgument, "{} dimension names do not fit {} axes", names.len(), self.shape().len());
        }
        Ok(Self { dim_names: if_any(names), ..self.clone() })
    }

    fn rearranged(&self, layout: Layout, origins: impl Iterator<Item = Option<usize>>) -> Self {
        let name = |names: &[String], origin: Option<usize>| origin.map(|axis| names[axis].clone()).unwrap_or_default();
        let dim_names = self.dim_names.as_ref().and_then(|names| if_any(origins.map(|at| name(names, at)).collect()));
        Self { dtype: self.dtype.clone(), layout, dim_names }
    }

    pub(crate) fn slice(&self, indices: &[Index]) -> Result<Self> {
        let (layout, origins) = self.layout.slice(indices)?;
        Ok(self.rearranged(layout, origins.into_iter()))
    }

    pub(crate) fn permute(&self, axes: &[usize]) -> Result<Self> {
        Ok(self.rearranged(self.layout.permute(axes)?, axes.iter().copied().map(Some)))
    }

    /// The spec of a row-major copy of the selection.
    pub(crate) fn selected(&self, selection: &Selection) -> Result<Self> {
        Ok(self.rearranged(Layout::row_major(&selection.shape())?, selection.source_axes()))
    }

    pub(crate) fn reshape(&self, shape: &[usize]) -> Result<Option<Self>> {
        Ok(self.layout.reshape(shape)?.map(|layout| Self { dtype: self.dtype.clone(), layout, dim_names: None }))
    }

    pub(crate) fn reinterpret(&self, dtype: DType) -> Result<Self> {
        if dtype.block() != self.dtype.block() {
            bail!(TypeMismatch, "{} cannot be read as {dtype}, whose elements have another size", self.dtype);
        }
        Ok(Self { dtype, ..self.clone() })
    }

    /// The spec of a row-major copy with elements of `dtype`.
    pub(crate) fn packed_as(&self, dtype: DType) -> Result<Self> {
        Ok(Self { dim_names: self.dim_names.clone(), ..Self::new(dtype, Layout::row_major(self.shape())?)? })
    }

    pub(crate) fn packed(&self) -> Result<Self> {
        self.packed_as(self.dtype.clone())
    }

    pub(crate) fn blocks(&self) -> Result<Blocks> {
        let (dtype, (elements, item)) = (&self.dtype, self.dtype.block());
        let padded = || {
            let is_run = dtype.is_sub_byte() && self.layout.is_row_major();
            let count = self.layout.count().next_multiple_of(elements);
            let run = Layout::strided(&[count], &[1], self.layout.offset(), u64::MAX);
            run.ok().filter(|_| is_run)?.in_blocks(elements)
        };
        let Some(layout) = self.layout.in_blocks(elements).or_else(padded) else {
            bail!(
                Unsupported,
                "this view cuts through the blocks of {elements} elements of {dtype}; cast to float32 first"
            );
        };
        let overflow = || err!(LimitExceeded, "the size of {dtype} of shape {:?} overflows", self.shape());
        let mut axes: Dims<Axis> = Dims::new();
        let mut dst = item as isize;
        for (&len, &stride) in layout.shape().iter().zip(layout.strides()).rev() {
            axes.push(Axis { len, src: stride.checked_mul(item as isize).ok_or_else(overflow)?, dst });
            dst = dst.checked_mul(len as isize).ok_or_else(overflow)?;
        }
        axes.reverse();
        Ok(Blocks { item, start: layout.offset() as u64 * item as u64, axes })
    }
}

fn if_any(names: Vec<String>) -> Option<Arc<[String]>> {
    names.iter().any(|name| !name.is_empty()).then(|| names.into())
}

pub(crate) fn cast_between(from: &DType, to: &DType) -> Result<Cast> {
    Cast::between(from, to).ok_or_else(|| match (from.kind(), to.kind()) {
        (DTypeKind::Complex, DTypeKind::Bool | DTypeKind::Int | DTypeKind::UInt | DTypeKind::Float) => {
            err!(Unsupported, "a cast from {from} to {to} would drop the imaginary parts")
        }
        (_, DTypeKind::Quantized) if Cast::between(&DType::Float32, to).is_none() => err!(
            Unsupported,
            "there is no cast to {to}; quantize to q8_0, q5_1, q5_0, q4_1 or q4_0, or use llama-quantize"
        ),
        _ => err!(Unsupported, "there is no cast from {from} to {to}"),
    })
}
