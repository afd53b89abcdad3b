//! Tensors in memory.

mod access;
mod copy;
mod display;
mod element;
#[cfg(feature = "ndarray-0_17")]
mod ndarray;
mod remap;
mod row;
mod scalar_text;
mod spec;
mod vectors;

use std::fmt;

pub(crate) use display::preview;
pub use element::Element;
pub(crate) use element::read as read_element;
pub use row::Row;
pub(crate) use spec::{Spec, cast_between};
pub(crate) use vectors::{count_rows, shape_of_rows};

use crate::{
    buffer::{Buffer, memory_size},
    dtype::DType,
    error::{Result, bail},
    layout::{Index, Layout},
};

/// An n-dimensional array in memory: aligned, native-endian, and cheap to clone.
///
/// Slices, permutations and clones share memory. Writing to a shared tensor copies it first.
///
/// ```
/// use tensorcask::{DType, Tensor, s};
///
/// let mut tensor = Tensor::from_vec((0..6).collect::<Vec<i32>>(), &[2, 3])?.with_dim_names(["y", "x"])?;
/// assert_eq!(tensor.to_string(), "[[0 1 2]\n [3 4 5]]");
/// assert_eq!((tensor.dtype(), tensor.shape(), tensor.strides()), (&DType::Int32, &[2, 3][..], &[3, 1][..]));
/// assert_eq!((tensor.rank(), tensor.len(), tensor.byte_len(), tensor.is_empty()), (2, 6, 24, false));
///
/// assert_eq!(tensor.slice(s![.., -1])?.to_vec::<i32>()?, [2, 5]);
/// assert_eq!(tensor.as_strided(&[2], &[4], 0)?.to_vec::<i32>()?, [0, 4]);
/// assert_eq!(tensor.reshape(&[3, 2])?.reinterpret(DType::UInt32)?.shape_text(), "3x2");
/// let turned = tensor.permute(&[1, 0])?;
/// assert!(turned.is_contiguous() && turned.is_column_major() && !turned.is_row_major());
/// assert_eq!(turned.dim_names().unwrap(), ["x", "y"]);
///
/// tensor.truncate(1)?;
/// tensor.shrink_to_fit()?;
/// assert_eq!(tensor.shape(), [1, 3]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    /// Its layout stays within `buffer` and never cuts through a block.
    spec: Spec,
    buffer: Buffer,
}

impl Tensor {
    /// Shares `buffer`, which must be aligned and hold all that `spec` reaches.
    pub(crate) fn from_parts(spec: Spec, buffer: Buffer) -> Result<Self> {
        spec.blocks()?;
        Ok(Self { spec, buffer })
    }

    pub(crate) fn parts(&self) -> (&Spec, &Buffer) {
        (&self.spec, &self.buffer)
    }

    fn filling(dtype: DType, layout: Layout, mut buffer: Buffer) -> Result<Self> {
        let spec = Spec::new(dtype, layout)?;
        if spec.byte_len() != buffer.len() as u64 {
            let (dtype, shape) = (&spec.dtype, spec.shape());
            bail!(InvalidArgument, "{dtype} of shape {shape:?} takes {} bytes, not {}", spec.byte_len(), buffer.len());
        }
        if !buffer.as_ptr().addr().is_multiple_of(spec.dtype.alignment()) {
            buffer = Buffer::copy_of(buffer.bytes())?;
        }
        Self::from_parts(spec, buffer)
    }

    /// Takes `elements`, in row-major order, without a copy.
    ///
    /// # Errors
    ///
    /// Fails if the number of elements does not fit the shape.
    pub fn from_vec<T: Row>(elements: Vec<T>, shape: &[usize]) -> Result<Self> {
        Self::filling(T::Element::DTYPE, Layout::row_major(shape)?, Buffer::from_vec(T::into_elements(elements)))
    }

    /// Takes `elements`, in column-major order, without a copy.
    ///
    /// # Errors
    ///
    /// Fails if the number of elements does not fit the shape.
    pub fn from_vec_column_major<T: Element>(elements: Vec<T>, shape: &[usize]) -> Result<Self> {
        Self::filling(T::DTYPE, Layout::column_major(shape)?, Buffer::from_vec(elements))
    }

    /// Shares native-endian, row-major bytes with their owner. They are copied only if they are misaligned.
    ///
    /// # Errors
    ///
    /// Fails if the number of bytes does not fit the shape.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::filling(dtype, Layout::row_major(shape)?, Buffer::from_owner(bytes))
    }

    /// A row-major tensor whose bytes are all 0.
    ///
    /// # Errors
    ///
    /// Fails if there is not enough memory.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let spec = Spec::new(dtype, Layout::row_major(shape)?)?;
        let buffer = Buffer::zeroed(memory_size(spec.byte_len())?)?;
        Self::from_parts(spec, buffer)
    }

    /// Looks at the elements of this row-major tensor through any strides, which may be negative or 0.
    /// Strides and `offset`, the position of the first element, count elements and are checked.
    ///
    /// # Errors
    ///
    /// Fails if the tensor is not row-major, or if the view reaches outside it.
    pub fn as_strided(&self, shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        let buffer = self.buffer.slice(self.row_major_range()?);
        let layout = Layout::strided(shape, strides, offset, self.len() as u64)?;
        Self::from_parts(Spec::new(self.dtype().clone(), layout)?, buffer)
    }

    /// Names the axes; an empty name stands for none.
    ///
    /// # Errors
    ///
    /// Fails unless there is a name for each axis.
    pub fn with_dim_names<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Result<Self> {
        Ok(Self { spec: self.spec.named(names)?, buffer: self.buffer })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> &DType {
        &self.spec.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.spec.shape()
    }

    /// For each axis, the distance between neighbours, in elements.
    pub fn strides(&self) -> &[isize] {
        self.spec.layout.strides()
    }

    /// The names of the axes, if any has one.
    pub fn dim_names(&self) -> Option<&[String]> {
        self.spec.dim_names.as_deref()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.spec.layout.count()
    }

    /// Whether an axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that the elements take when they lie side by side.
    pub fn byte_len(&self) -> u64 {
        self.spec.byte_len()
    }

    /// The shape in few characters: `2x3x4`, `5`, or `scalar` for rank 0.
    pub fn shape_text(&self) -> String {
        self.spec.shape_text()
    }

    /// Whether the elements lie side by side, the last axis varying fastest.
    pub fn is_row_major(&self) -> bool {
        self.spec.layout.is_row_major()
    }

    /// Whether the elements lie side by side, the first axis varying fastest.
    pub fn is_column_major(&self) -> bool {
        self.spec.layout.is_column_major()
    }

    /// Whether the tensor is row-major or column-major.
    pub fn is_contiguous(&self) -> bool {
        self.is_row_major() || self.is_column_major()
    }

    /// A part of the tensor, in the same memory. Packed dtypes can be cut only between blocks.
    ///
    /// # Errors
    ///
    /// Fails if an index is out of range, if there are too many, or if a step is 0.
    pub fn slice(&self, indices: &[Index]) -> Result<Self> {
        Self::from_parts(self.spec.slice(indices)?, self.buffer.clone())
    }

    /// The same memory with axis `axes[i]` as axis `i`.
    ///
    /// # Errors
    ///
    /// Fails unless `axes` names each axis once.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        Self::from_parts(self.spec.permute(axes)?, self.buffer.clone())
    }

    /// The same elements, in row-major order, under another shape. As in NumPy, memory is shared wherever strides
    /// allow it. Dimension names are dropped.
    ///
    /// # Errors
    ///
    /// Fails if the number of elements differs.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.spec.reshape(shape)? {
            Some(spec) => Self::from_parts(spec, self.buffer.clone()),
            None => self.to_contiguous()?.reshape(shape),
        }
    }

    /// The same bytes as another dtype of the same size, such as `|V2` as bfloat16.
    ///
    /// # Errors
    ///
    /// Fails if the two dtypes differ in size.
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        let aligned = self.buffer.as_ptr().addr().is_multiple_of(dtype.alignment());
        let source = if aligned { self.clone() } else { self.copied()? };
        Self::from_parts(source.spec.reinterpret(dtype)?, source.buffer)
    }

    /// Keeps at most `rows` entries of the first axis. [`shrink_to_fit`](Self::shrink_to_fit) frees the rest.
    ///
    /// # Errors
    ///
    /// Fails if the tensor has no axis.
    pub fn truncate(&mut self, rows: usize) -> Result<()> {
        *self = self.slice(&[Index::from(..rows)])?;
        Ok(())
    }

    /// Lets go of the memory that this tensor does not use, by copying the rest if there is any.
    ///
    /// # Errors
    ///
    /// Fails if there is not enough memory.
    pub fn shrink_to_fit(&mut self) -> Result<()> {
        if self.byte_len() < self.buffer.len() as u64 {
            *self = self.copied()?;
        }
        Ok(())
    }
}

/// Tensors are equal if dtype, shape and the bits of all elements are; layout and dimension names do not count.
/// So a NaN equals itself, and 0.0 differs from -0.0.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.dtype() == other.dtype() && self.shape() == other.shape() && self.has_same_bits(other)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}, {:?}) {self}", self.dtype(), self.shape())
    }
}
