//! Reading into typed memory of the user's.

use super::{Item, LazyTensor, Piece, stream};
use crate::{
    dtype::DType,
    error::{Result, bail},
    tensor::{Element, Row, count_rows, read_element},
};

mod sealed {
    use super::{LazyTensor, Result};

    #[allow(unreachable_pub, reason = "a sealed trait must be public, and out of reach")]
    pub trait Sealed {
        fn fill_from(&mut self, tensor: &LazyTensor) -> Result<()>;
    }
}
use sealed::Sealed;

/// What [`LazyTensor::read_into`] fills: a slice, an array, a `Vec` or a boxed slice of a [`Row`], and with the feature
/// `ndarray-0_17` an ndarray or a mutable view of one.
pub trait Destination: Sealed {}

impl<T: Sealed + ?Sized> Destination for T {}

impl LazyTensor {
    /// Reads the elements into memory of yours.
    ///
    /// A slice takes them in row-major order, and must have exactly as many, of the tensor's dtype. A slice of `u8`
    /// takes the [`byte_len`](Self::byte_len) bytes of any dtype. An ndarray must have the tensor's dtype and shape,
    /// and may have any strides.
    ///
    /// # Errors
    ///
    /// `TypeMismatch` for another dtype, `InvalidArgument` for another size or shape, or if a [read](crate#errors)
    /// fails.
    ///
    /// # Examples
    ///
    /// ```
    /// use tensorcask::{LazyTensor, s};
    ///
    /// let frames = LazyTensor::from([[[0f32, 1.0], [2.0, 3.0]], [[4.0, 5.0], [6.0, 7.0]]]);
    /// let mut points = vec![[0f32; 2]; 2];
    /// frames.slice(s![-1])?.read_into(&mut points)?;
    /// assert_eq!(points, [[4.0, 5.0], [6.0, 7.0]]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn read_into<D: Destination + ?Sized>(&self, destination: &mut D) -> Result<()> {
        destination.fill_from(self).map_err(|error| self.annotate(error))
    }

    fn expect<T: Element>(&self) -> Result<()> {
        if *self.dtype() != T::DTYPE {
            bail!(TypeMismatch, "the tensor holds {}, not {}; cast it first", self.dtype(), T::DTYPE);
        }
        Ok(())
    }

    fn read_elements<T: Element>(&self, elements: &mut [T]) -> Result<()> {
        match T::as_bytes_mut(elements) {
            Some(bytes) => Self::read_all_into([(self, bytes)]),
            None => self.scatter(elements.iter_mut()),
        }
    }

    /// Hands out the elements in row-major order, a piece at a time. Unlike reading slices, this checks all checksums.
    fn scatter<'a, T: Element>(&self, mut places: impl Iterator<Item = &'a mut T>) -> Result<()> {
        let place = |piece: &Piece<'_>, ()| {
            for (bytes, place) in piece.bytes.chunks_exact(size_of::<T>()).zip(&mut places) {
                *place = read_element(bytes);
            }
            Ok(())
        };
        let item = Item { grain: size_of::<T>(), ..Item::new(self.clone()) };
        stream(&[item], &self.job(self.byte_len()), 1, |_| Ok(()), place)
    }
}

impl<T: Row> Sealed for [T] {
    fn fill_from(&mut self, tensor: &LazyTensor) -> Result<()> {
        let is_bytes = T::Element::DTYPE == DType::UInt8 && T::shape().is_empty();
        if !is_bytes {
            tensor.expect::<T::Element>()?;
            let count = count_rows::<T>(tensor.shape())?;
            if count != self.len() {
                bail!(InvalidArgument, "{tensor:?} fills {count} items, but the destination has {}", self.len());
            }
        }
        tensor.read_elements(T::as_elements_mut(self))
    }
}

impl<T: Row, const N: usize> Sealed for [T; N] {
    fn fill_from(&mut self, tensor: &LazyTensor) -> Result<()> {
        self.as_mut_slice().fill_from(tensor)
    }
}

impl<T: Row> Sealed for Vec<T> {
    fn fill_from(&mut self, tensor: &LazyTensor) -> Result<()> {
        self.as_mut_slice().fill_from(tensor)
    }
}

impl<T: Sealed + ?Sized> Sealed for Box<T> {
    fn fill_from(&mut self, tensor: &LazyTensor) -> Result<()> {
        T::fill_from(self, tensor)
    }
}

impl<T: Sealed + ?Sized> Sealed for &mut T {
    fn fill_from(&mut self, tensor: &LazyTensor) -> Result<()> {
        T::fill_from(self, tensor)
    }
}

#[cfg(feature = "ndarray-0_17")]
impl<T: Element, D: ndarray::Dimension> Sealed for ndarray::ArrayRef<T, D> {
    fn fill_from(&mut self, tensor: &LazyTensor) -> Result<()> {
        tensor.expect::<T>()?;
        if self.shape() != tensor.shape() {
            bail!(InvalidArgument, "{tensor:?} does not fit a destination of shape {:?}", self.shape());
        }
        if let Some(elements) = self.as_slice_mut() {
            return tensor.read_elements(elements);
        }
        if let Some(columns) = self.view_mut().reversed_axes().into_slice() {
            return tensor.permute(&Vec::from_iter((0..tensor.rank()).rev()))?.read_elements(columns);
        }
        tensor.scatter(self.iter_mut())
    }
}

#[cfg(feature = "ndarray-0_17")]
impl<T: Element, S: ndarray::DataMut<Elem = T>, D: ndarray::Dimension> Sealed for ndarray::ArrayBase<S, D, T> {
    fn fill_from(&mut self, tensor: &LazyTensor) -> Result<()> {
        <ndarray::ArrayRef<T, D>>::fill_from(self, tensor)
    }
}
