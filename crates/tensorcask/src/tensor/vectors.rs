//! Tensors to and from vectors, boxed slices and nested arrays.

use super::{Element, Row, Tensor, element};
use crate::{
    buffer::try_vec,
    error::{Error, Result, bail},
};

/// The shape of a tensor of `count` rows.
pub(crate) fn shape_of_rows<R: Row>(count: usize) -> Vec<usize> {
    [vec![count], R::shape()].concat()
}

/// How many `R` a tensor of this shape is made of.
pub(crate) fn count_rows<R: Row>(shape: &[usize]) -> Result<usize> {
    let inner = R::shape();
    let Some(outer) = shape.strip_suffix(&inner[..]) else {
        bail!(TypeMismatch, "the shape {shape:?} does not end in {inner:?}, which is that of the arrays asked for");
    };
    Ok(outer.iter().product())
}

/// Only an array of arrays of length 0 can be too long, as its size is 0 however long it is.
pub(super) const FITS: &str = "the number of entries of an array in memory fits an isize";

/// ```
/// use tensorcask::Tensor;
///
/// let positions = vec![[0.0, 0.0, 0.0], [0.5, 1.5, 2.5]];
/// let address = positions.as_ptr();
/// let tensor = Tensor::from(positions);
/// assert_eq!(tensor.shape(), [2, 3]);
/// assert_eq!(tensor.to_vec::<f64>()?, [0.0, 0.0, 0.0, 0.5, 1.5, 2.5]);
///
/// let positions = tensor.into_vec::<[f64; 3]>()?;
/// assert_eq!(positions.as_ptr(), address);
/// let cell: [[usize; 2]; 2] = Tensor::from([[4usize, 0], [0, 4]]).try_into()?;
/// assert_eq!(cell[1], [0, 4]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl Tensor {
    /// A copy of the elements in row-major order: one by one, or as arrays that are the tensor's last axes.
    ///
    /// # Errors
    ///
    /// `TypeMismatch` if the elements of `T` are not the dtype, or if the shape does not end in that of `T`.
    pub fn to_vec<T: Row>(&self) -> Result<Vec<T>> {
        self.expect::<T::Element>()?;
        let count = count_rows::<T>(self.shape())?;
        let packed = self.to_contiguous()?;
        let mut elements = try_vec(self.len())?;
        elements.extend(packed.as_bytes()?.chunks_exact(size_of::<T::Element>()).map(element::read::<T::Element>));
        Ok(T::from_elements(elements, count))
    }

    /// As [`to_vec`](Self::to_vec), but without a copy where a `Vec` can own the memory: the tensor came from a `Vec`,
    /// a boxed slice, an ndarray or [`LazyTensor::load`](crate::LazyTensor::load), is still row-major from the first of
    /// those elements, and shares them with no other. Any other tensor is copied.
    ///
    /// # Errors
    ///
    /// As for [`to_vec`](Self::to_vec).
    pub fn into_vec<T: Row>(mut self) -> Result<Vec<T>> {
        self.expect::<T::Element>()?;
        let count = count_rows::<T>(self.shape())?;
        if self.is_row_major()
            && self.spec.layout.offset() == 0
            && let Some(elements) = self.take_elements()
        {
            return Ok(T::from_elements(elements, count));
        }
        self.to_vec()
    }

    /// As many elements as the tensor has, from the start of its buffer. After `Some` the tensor must not be read.
    pub(super) fn take_elements<T: Element>(&mut self) -> Option<Vec<T>> {
        let count = self.len();
        self.buffer.take_vec(count)
    }
}

/// Takes the memory without a copy. A `Vec<[f64; 3]>` of length n has the shape `[n, 3]`.
impl<T: Row> From<Vec<T>> for Tensor {
    fn from(rows: Vec<T>) -> Self {
        let shape = shape_of_rows::<T>(rows.len());
        Self::from_vec(rows, &shape).expect(FITS)
    }
}

/// Takes the memory without a copy.
impl<T: Row> From<Box<[T]>> for Tensor {
    fn from(rows: Box<[T]>) -> Self {
        rows.into_vec().into()
    }
}

/// A `[[f64; 3]; 2]` has the shape `[2, 3]`.
impl<T: Row, const N: usize> From<[T; N]> for Tensor {
    fn from(rows: [T; N]) -> Self {
        Vec::from(rows).into()
    }
}

/// Copies the elements. A [`TensorView`](crate::TensorView) saves them without that.
impl<T: Row> From<&[T]> for Tensor {
    fn from(rows: &[T]) -> Self {
        rows.to_vec().into()
    }
}

impl<T: Row> FromIterator<T> for Tensor {
    fn from_iter<I: IntoIterator<Item = T>>(rows: I) -> Self {
        Vec::from_iter(rows).into()
    }
}

/// See [`Tensor::into_vec`].
impl<T: Row> TryFrom<Tensor> for Vec<T> {
    type Error = Error;

    fn try_from(tensor: Tensor) -> Result<Self> {
        tensor.into_vec()
    }
}

/// See [`Tensor::into_vec`].
impl<T: Row> TryFrom<Tensor> for Box<[T]> {
    type Error = Error;

    fn try_from(tensor: Tensor) -> Result<Self> {
        tensor.into_vec().map(Vec::into_boxed_slice)
    }
}

/// The tensor must have the shape of the array.
impl<T: Row, const N: usize> TryFrom<Tensor> for [T; N] {
    type Error = Error;

    fn try_from(tensor: Tensor) -> Result<Self> {
        let shape = shape_of_rows::<T>(N);
        if tensor.shape() != shape {
            bail!(TypeMismatch, "the tensor has the shape {:?}, not {shape:?}", tensor.shape());
        }
        let rows = tensor.into_vec::<T>()?;
        Ok(std::array::from_fn(|position| rows[position]))
    }
}
