//! Views of elements of under a byte that do not lie in whole bytes. They are read with a byte for each element, and
//! packed again.

use super::LazyTensor;
use crate::{
    dtype::DType,
    error::Result,
    kernels::{pack_bits, unpack_bits},
    layout::Layout,
    storage::Region,
    tensor::Spec,
};

impl LazyTensor {
    /// Returns `true` if the elements take under a byte each, and a byte that the view needs is not all its own.
    pub(crate) fn cuts_bytes(&self) -> bool {
        self.dtype().is_sub_byte() && self.spec().layout.in_blocks(self.dtype().block().0).is_none()
    }

    /// For elements of under a byte: the bits of each, as uint8.
    pub(crate) fn unpack_bits(&self) -> Self {
        let block = self.dtype().block();
        let codes = self.storage().clone().mapped(block.1, block.0, move |_, src, dst| unpack_bits(block, src, dst));
        self.derived(codes, Spec { dtype: DType::UInt8, ..self.spec().clone() })
    }

    /// The inverse of [`unpack_bits`](Self::unpack_bits).
    pub(crate) fn pack_bits(&self, dtype: DType) -> Result<Self> {
        Ok(self.derived(self.packed_bytes(dtype.block())?, self.spec().packed_as(dtype)?))
    }

    fn packed_bytes(&self, block: (usize, usize)) -> Result<Region> {
        let codes = self.row_major_bytes().padded_to(self.len().next_multiple_of(block.0) as u64)?;
        Ok(codes.mapped(block.0, block.1, move |_, src, dst| pack_bits(block, src, dst)))
    }

    /// For a view that [cuts bytes](Self::cuts_bytes): its row-major bytes as uint8, with zeros after the last element.
    pub(super) fn repacked(&self) -> Result<Self> {
        let bytes = self.unpack_bits().packed_bytes(self.dtype().block())?;
        let spec = Spec::new(DType::UInt8, Layout::row_major(&[bytes.len() as usize])?)?;
        Ok(self.derived(bytes, spec))
    }
}
