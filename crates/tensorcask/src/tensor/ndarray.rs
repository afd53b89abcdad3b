//! Views and conversions for the ndarray crate.

use ndarray::{
    ArcArray, Array, ArrayD, ArrayView, ArrayViewD, ArrayViewMutD, Dimension, IxDyn, ShapeBuilder, ShapeError,
    StrideShape,
};

use super::{Element, Spec, Tensor, access::typed, vectors::FITS};
use crate::{
    buffer::Buffer,
    error::{Error, Result, bail, err},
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
    /// let mut tensor = Tensor::from(ndarray::array![[1.0f32, 2.0], [3.0, 4.0]]).slice(s![..;-1])?;
    /// assert_eq!(tensor.as_ndarray::<f32>()?[[0, 1]], 4.0);
    /// tensor.as_ndarray_mut::<f32>()?.fill(1.0);
    /// assert_eq!(tensor.to_ndarray::<f32>()?.sum(), 4.0);
    /// assert_eq!(tensor.clone().into_ndarray::<f32>()?.shape(), [2, 2]);
    /// assert_eq!(ndarray::Array2::<f32>::try_from(tensor)?.dim(), (2, 2));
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
        ArrayViewD::from_shape(self.strided_shape(), elements).map_err(refused)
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

    /// The elements as an array. Their memory is taken over where [`into_vec`](Self::into_vec) would do so, and also if
    /// the axes lie in another order or direction; else the array is a row-major copy. `Array2::try_from` and its kin
    /// do the same, and check the rank.
    ///
    /// # Errors
    ///
    /// `TypeMismatch` if `T` is not the dtype.
    pub fn into_ndarray<T: Element>(mut self) -> Result<ArrayD<T>> {
        self.expect::<T>()?;
        let lowest = self.as_ndarray::<T>().ok().and_then(|view| view.to_slice_memory_order()).map(<[T]>::as_ptr);
        if !self.is_empty()
            && lowest == Some(self.buffer.as_ptr().cast())
            && let Some(elements) = self.take_elements()
        {
            return ArrayD::from_shape_vec(self.strided_shape(), elements).map_err(refused);
        }
        self.to_ndarray()
    }

    fn strided_shape(&self) -> StrideShape<IxDyn> {
        // ndarray takes negative strides in two's complement.
        let strides: Vec<usize> = self.strides().iter().map(|&stride| stride as usize).collect();
        IxDyn(self.shape()).strides(IxDyn(&strides))
    }

    /// `first` is the position of the first element in `buffer`.
    fn of_array<T: Element>(shape: &[usize], strides: &[isize], first: usize, buffer: Buffer) -> Self {
        let layout = Layout::strided(shape, strides, first, (buffer.len() / size_of::<T>()) as u64);
        layout.and_then(|layout| Self::from_parts(Spec::new(T::DTYPE, layout)?, buffer)).expect(FITS)
    }
}

/// Takes the memory of an array of any layout, without a copy.
impl<T: Element, D: Dimension> From<Array<T, D>> for Tensor {
    fn from(array: Array<T, D>) -> Self {
        let (shape, strides) = (array.shape().to_vec(), array.strides().to_vec());
        let (elements, offset) = array.into_raw_vec_and_offset();
        Self::of_array::<T>(&shape, &strides, offset.unwrap_or(0), Buffer::from_vec(elements))
    }
}

/// An array whose elements leave no gaps in memory.
struct Shared<T, D>(ArcArray<T, D>);

impl<T: Element, D: Dimension> AsRef<[u8]> for Shared<T, D> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(self.0.as_slice_memory_order().unwrap_or_default())
    }
}

/// Shares the memory. Only an array that has gaps between its elements and is shared with another is copied.
impl<T: Element, D: Dimension> From<ArcArray<T, D>> for Tensor {
    fn from(array: ArcArray<T, D>) -> Self {
        let shared = match array.try_into_owned_nocopy() {
            Ok(owned) => return owned.into(),
            Err(shared) => shared.into_dyn(),
        };
        let Some(elements) = shared.as_slice_memory_order().filter(|elements| !elements.is_empty()) else {
            return shared.to_owned().into();
        };
        let first = (shared.as_ptr().addr() - elements.as_ptr().addr()) / size_of::<T>();
        Self::of_array::<T>(shared.shape(), shared.strides(), first, Buffer::from_owner(Shared(shared.clone())))
    }
}

/// Copies the elements. A [`TensorView`](crate::TensorView) saves them without that.
impl<T: Element, D: Dimension> From<ArrayView<'_, T, D>> for Tensor {
    fn from(view: ArrayView<'_, T, D>) -> Self {
        view.to_owned().into()
    }
}

/// See [`Tensor::into_ndarray`].
impl<T: Element, D: Dimension> TryFrom<Tensor> for Array<T, D> {
    type Error = Error;

    fn try_from(tensor: Tensor) -> Result<Self> {
        if let Some(rank) = D::NDIM.filter(|&rank| rank != tensor.rank()) {
            bail!(TypeMismatch, "the tensor has the shape {:?}, but rank {rank} was asked for", tensor.shape());
        }
        tensor.into_ndarray()?.into_dimensionality().map_err(refused)
    }
}

/// See [`Tensor::into_ndarray`].
impl<T: Element, D: Dimension> TryFrom<Tensor> for ArcArray<T, D> {
    type Error = Error;

    fn try_from(tensor: Tensor) -> Result<Self> {
        Array::try_from(tensor).map(Array::into_shared)
    }
}
