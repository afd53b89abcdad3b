//! Views and conversions for the ndarray crate.

use ndarray::{Array, ArrayD, ArrayViewD, ArrayViewMutD, Dimension, IxDyn, ShapeBuilder, ShapeError};

use super::{Element, Spec, Tensor, access::typed};
use crate::{
    buffer::Buffer,
    error::{Error, Result, err},
    layout::Layout,
};

fn refused(error: ShapeError) -> Error {
    err!(TypeMismatch, "ndarray cannot represent this tensor: {error}")
}

impl Tensor {
    /// A view of a tensor of any layout, without a copy. `T` must match the dtype.
    ///
    /// # Errors
    ///
    /// `TypeMismatch` if `T` is not the dtype.
    ///
    /// # Examples
    ///
    /// ```
    /// use tensorcask::{Tensor, s};
    ///
    /// let mut tensor = Tensor::try_from(ndarray::array![[1.0f32, 2.0], [3.0, 4.0]])?.slice(s![..;-1])?;
    /// assert_eq!(tensor.as_ndarray::<f32>()?[[0, 1]], 4.0);
    /// tensor.as_ndarray_mut::<f32>()?.fill(1.0);
    /// assert_eq!(tensor.to_ndarray::<f32>()?.sum(), 4.0);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn as_ndarray<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        self.expect::<T>()?;
        if self.is_empty() {
            return ArrayViewD::from_shape(self.shape(), &[]).map_err(refused);
        }
        let reaches = self.shape().iter().zip(self.strides()).map(|(&len, &stride)| (len as isize - 1) * stride);
        let first = self.spec.layout.offset();
        let lowest = first.wrapping_add_signed(reaches.clone().filter(|&reach| reach < 0).sum());
        let highest = first.wrapping_add_signed(reaches.filter(|&reach| reach > 0).sum());
        let elements = typed(&self.buffer.bytes()[lowest * size_of::<T>()..(highest + 1) * size_of::<T>()])?;
        // ndarray takes negative strides in two's complement.
        let strides: Vec<usize> = self.strides().iter().map(|&stride| stride as usize).collect();
        ArrayViewD::from_shape(IxDyn(self.shape()).strides(IxDyn(&strides)), elements).map_err(refused)
    }

    /// A view for writing; see [`as_bytes_mut`](Self::as_bytes_mut).
    ///
    /// # Errors
    ///
    /// `TypeMismatch` if `T` is not the dtype.
    pub fn as_ndarray_mut<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        ArrayViewMutD::from_shape(IxDyn(self.shape()), self.as_mut_slice()?).map_err(refused)
    }

    /// A row-major copy.
    ///
    /// # Errors
    ///
    /// `TypeMismatch` if `T` is not the dtype.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        ArrayD::from_shape_vec(self.shape(), self.to_vec()?).map_err(refused)
    }
}

/// Takes the memory of an array of any layout, without a copy.
impl<T: Element, D: Dimension> TryFrom<Array<T, D>> for Tensor {
    type Error = Error;

    fn try_from(array: Array<T, D>) -> Result<Self> {
        let (shape, strides) = (array.shape().to_vec(), array.strides().to_vec());
        let (elements, offset) = array.into_raw_vec_and_offset();
        let layout = Layout::strided(&shape, &strides, offset.unwrap_or(0), elements.len() as u64)?;
        Self::from_parts(Spec::new(T::DTYPE, layout)?, Buffer::from_vec(elements))
    }
}
