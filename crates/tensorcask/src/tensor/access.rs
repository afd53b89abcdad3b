//! Reading and writing the elements of a tensor.

use std::ops::Range;

use super::{Element, Spec, Tensor, cast_between, element};
use crate::{
    dtype::DType,
    error::{Result, bail, err},
    layout::Layout,
};

/// ```
/// use tensorcask::Tensor;
///
/// let mut grid = Tensor::from_vec(vec![0f32, 1.0, 2.0, 3.0, 4.0, 5.0], &[2, 3])?;
/// assert_eq!((grid.get::<f32>(&[1, 2])?, grid.get_flat::<f32>(5)?, grid.offset(&[1])?), (5.0, 5.0, 3));
/// assert_eq!((grid.get_f32(&[1])?, grid.get_f64(&[1])?), (3.0, 3.0));
/// assert_eq!((grid.to_vec_f32()?, grid.to_vec_f64()?[5]), (grid.to_vec::<f32>()?, 5.0));
/// assert_eq!(grid.as_bytes()?.as_ptr(), grid.as_ptr());
/// assert_eq!(grid.permute(&[1, 0])?.as_bytes_in_memory_order()?, grid.as_bytes()?);
///
/// grid.as_bytes_mut()?.fill(0);
/// grid.as_mut_slice::<f32>()?[0] = 7.0;
/// grid.set(&[0, 1], 8f32)?;
/// assert_eq!(grid.as_slice::<f32>()?[..3], [7.0, 8.0, 0.0]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl Tensor {
    /// The distance, in elements, from the first element to the one at `index`. Missing positions count as 0.
    ///
    /// # Errors
    ///
    /// `OutOfBounds` if the index is.
    pub fn offset(&self, index: &[usize]) -> Result<isize> {
        self.spec.layout.distance(index)
    }

    fn position(&self, index: &[usize]) -> Result<usize> {
        Ok(self.spec.layout.offset().wrapping_add_signed(self.offset(index)?))
    }

    /// The bytes of the block that holds the element at `position` of the storage.
    pub(super) fn block_at(&self, position: usize) -> &[u8] {
        let (elements, bytes) = self.dtype().block();
        &self.buffer.bytes()[position / elements * bytes..][..bytes]
    }

    pub(super) fn expect<T: Element>(&self) -> Result<()> {
        if *self.dtype() != T::DTYPE {
            bail!(TypeMismatch, "the tensor holds {}, not {}; cast it first", self.dtype(), T::DTYPE);
        }
        Ok(())
    }

    /// The element at `index`, whose missing positions count as 0. `T` must match the dtype.
    ///
    /// # Errors
    ///
    /// `TypeMismatch` if `T` is not the dtype, and `OutOfBounds` if the index is out of range.
    pub fn get<T: Element>(&self, index: &[usize]) -> Result<T> {
        self.expect::<T>()?;
        Ok(element::read(self.block_at(self.position(index)?)))
    }

    /// The element that comes at `position` in row-major order, whatever the layout.
    ///
    /// # Errors
    ///
    /// `TypeMismatch` if `T` is not the dtype, and `OutOfBounds` if the position is out of range.
    pub fn get_flat<T: Element>(&self, position: usize) -> Result<T> {
        self.expect::<T>()?;
        Ok(element::read(self.block_at(self.spec.layout.position(position)?)))
    }

    pub(super) fn widened_at<T: Element>(&self, position: usize) -> Result<T> {
        let elements = self.dtype().block().0;
        let mut wide = vec![0; elements * size_of::<T>()];
        cast_between(self.dtype(), &T::DTYPE)?.run(self.block_at(position), &mut wide);
        Ok(element::read(&wide[position % elements * size_of::<T>()..][..size_of::<T>()]))
    }

    /// The element at `index` of a tensor of any real type, as `f64`.
    ///
    /// # Errors
    ///
    /// Fails if the dtype is not real, or if the index is out of range.
    pub fn get_f64(&self, index: &[usize]) -> Result<f64> {
        self.widened_at(self.position(index)?)
    }

    /// The element at `index` of a tensor of any real type, as `f32`.
    ///
    /// # Errors
    ///
    /// Fails if the dtype is not real, or if the index is out of range.
    pub fn get_f32(&self, index: &[usize]) -> Result<f32> {
        self.widened_at(self.position(index)?)
    }

    /// The elements of a tensor of any real type in row-major order, as `f64`.
    ///
    /// # Errors
    ///
    /// Fails if the dtype cannot be cast to that.
    pub fn to_vec_f64(&self) -> Result<Vec<f64>> {
        self.cast(DType::Float64)?.to_vec()
    }

    /// The elements of a tensor of any real type in row-major order, as `f32`.
    ///
    /// # Errors
    ///
    /// Fails if the dtype cannot be cast to that.
    pub fn to_vec_f32(&self) -> Result<Vec<f32>> {
        self.cast(DType::Float32)?.to_vec()
    }

    fn contiguous_range(&self) -> Range<usize> {
        let (elements, bytes) = self.dtype().block();
        let start = self.spec.layout.offset() / elements * bytes;
        start..start + self.byte_len() as usize
    }

    pub(super) fn row_major_range(&self) -> Result<Range<usize>> {
        if !self.is_row_major() {
            bail!(InvalidArgument, "the tensor is not row-major; call to_contiguous first");
        }
        Ok(self.contiguous_range())
    }

    /// The bytes of a row-major tensor, without a copy.
    ///
    /// # Errors
    ///
    /// Fails unless the tensor is row-major.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        Ok(&self.buffer.bytes()[self.row_major_range()?])
    }

    /// The bytes of a row-major or column-major tensor as they lie in memory, without a copy.
    ///
    /// # Errors
    ///
    /// Fails if the tensor is neither.
    pub fn as_bytes_in_memory_order(&self) -> Result<&[u8]> {
        if self.is_column_major() { Ok(&self.buffer.bytes()[self.contiguous_range()]) } else { self.as_bytes() }
    }

    /// The elements of a row-major tensor, without a copy. `T` must match the dtype.
    ///
    /// # Errors
    ///
    /// Fails if `T` is not the dtype, or if the tensor is not row-major.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.expect::<T>()?;
        typed(self.as_bytes()?)
    }

    /// The address of the first element, for foreign code that follows the [`strides`](Self::strides) itself.
    /// It is good for as long as this tensor lives and is not written to.
    pub fn as_ptr(&self) -> *const u8 {
        self.buffer.as_ptr().wrapping_add(self.contiguous_range().start)
    }

    /// The bytes, for writing. A tensor that shares its memory or is not row-major becomes a row-major copy first.
    ///
    /// # Errors
    ///
    /// Fails if there is not enough memory for the copy.
    pub fn as_bytes_mut(&mut self) -> Result<&mut [u8]> {
        if !self.is_row_major() || self.buffer.bytes_mut().is_none() {
            *self = self.copied()?;
        }
        let range = self.contiguous_range();
        Ok(&mut self.buffer.fresh_mut()[range])
    }

    /// The elements, for writing; see [`as_bytes_mut`](Self::as_bytes_mut).
    ///
    /// # Errors
    ///
    /// `TypeMismatch` if `T` is not the dtype.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.expect::<T>()?;
        let bytes = self.as_bytes_mut()?;
        if T::DTYPE == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        bytemuck::checked::try_cast_slice_mut(bytes).map_err(|error| err!(TypeMismatch, "{error}"))
    }

    /// Writes the element at `index`; see [`as_bytes_mut`](Self::as_bytes_mut).
    ///
    /// # Errors
    ///
    /// `TypeMismatch` if `T` is not the dtype, and `OutOfBounds` if the index is out of range.
    pub fn set<T: Element>(&mut self, index: &[usize], value: T) -> Result<()> {
        self.expect::<T>()?;
        let at = Layout::row_major(self.shape())?.distance(index)? as usize * size_of::<T>();
        self.as_bytes_mut()?[at..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Ok(())
    }

    /// One field of a tensor of records; the field's own axes come last. Memory is shared if the field is aligned.
    ///
    /// # Errors
    ///
    /// `TypeMismatch` unless the dtype is a record, and `NoSuchTensor` if it has no such field.
    ///
    /// # Examples
    ///
    /// ```
    /// use tensorcask::{DType, Field, Record, Tensor};
    ///
    /// let pair = Record::new(vec![Field::new("id", DType::UInt8, 0), Field::new("age", DType::UInt8, 1)], 2)?;
    /// let people = Tensor::from_bytes([1, 30, 2, 40], DType::Record(pair), &[2])?;
    /// assert_eq!(people.field("age")?.to_vec::<u8>()?, [30, 40]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn field(&self, name: &str) -> Result<Self> {
        let DType::Record(record) = self.dtype() else {
            bail!(TypeMismatch, "the tensor holds {}, which has no fields", self.dtype());
        };
        let field = record.field(name).ok_or_else(|| err!(NoSuchTensor, "the records have no field {name:?}"))?;
        let (dtype, item) = (field.dtype().clone(), field.dtype().block().1);
        let shape = [self.shape(), field.shape()].concat();
        if item == 0 || shape.contains(&0) {
            return Self::zeros(dtype, &shape);
        }
        let buffer = self.buffer.slice(field.offset()..self.buffer.len());
        // The field as elements of `unit` bytes, with `inner` as its own axes.
        let view = |dtype: DType, unit: usize, inner: &[usize]| {
            let scale = record.size() / unit;
            let own = Layout::row_major(inner)?;
            let strides: Vec<_> =
                self.strides().iter().map(|s| s * scale as isize).chain(own.strides().to_vec()).collect();
            let (offset, capacity) = (self.spec.layout.offset() * scale, (buffer.len() / unit) as u64);
            let layout = Layout::strided(&[self.shape(), inner].concat(), &strides, offset, capacity)?;
            Self::from_parts(Spec::new(dtype, layout)?, buffer.clone())
        };
        if record.size().is_multiple_of(item) && buffer.as_ptr().addr().is_multiple_of(dtype.alignment()) {
            return view(dtype, item, field.shape());
        }
        let bytes = view(DType::UInt8, 1, &[field.size()?])?.copied()?;
        Self::filling(dtype, Layout::row_major(&shape)?, bytes.buffer)
    }
}

pub(super) fn typed<T: Element>(bytes: &[u8]) -> Result<&[T]> {
    // Tensors are aligned, so only a bool can fail.
    bytemuck::checked::try_cast_slice(bytes).map_err(|_| {
        err!(TypeMismatch, "the tensor has bool bytes other than 0 and 1; use to_vec, which reads them as true")
    })
}
