//! Sparse tensors: checked views over a tagged map whose parts stay lazy.

mod convert;
mod dense;
mod entries;
mod layout;
mod slice;
mod value;
mod walk;

pub use layout::SparseLayout;

use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    limits::Limits,
};

/// A tensor that stores only some elements; the others are zero. Elements that are stored twice add up.
///
/// Its parts are lazy. Their shapes are checked when it is made, and the indices whenever they are used.
/// It turns into a [`Value`](crate::Value) to be saved, and [`from_value`](Self::from_value) gets it back.
///
/// ```
/// use tensorcask::{DType, Limits, SparseLayout, SparseTensor, Tensor, Value, s};
///
/// let coordinates = Tensor::from_vec(vec![1, 0, 1, /* columns */ 2, 0, 2], &[2, 3])?;
/// let matrix = SparseTensor::coo(&[2, 3], coordinates, Tensor::from_vec(vec![1f32, 2.0, 3.0], &[3])?)?;
/// let matrix = matrix.with_dim_names(["y", "x"])?.with_matrix(true).with_limits(Limits::new());
/// assert_eq!((matrix.layout(), matrix.shape(), matrix.dtype()), (SparseLayout::Coo, &[2, 3][..], &DType::Float32));
/// assert!(matrix.is_matrix() && matrix.dim_names().is_some() && matrix.byte_len() == 36);
///
/// matrix.check()?;
/// assert_eq!(matrix.to_dense()?.load()?.to_vec::<f32>()?, [2.0, 0.0, 0.0, 0.0, 0.0, 4.0]);
/// assert_eq!(matrix.cast(DType::Int8)?.load()?.dense_slice(s![1])?.load()?.to_vec::<i8>()?, [0, 0, 4]);
/// assert_eq!(matrix.to_layout(SparseLayout::Csr)?.indptr()[0].load()?.to_vec::<i32>()?, [0, 1, 2]);
///
/// let value = Value::from(matrix);
/// assert!(value.is_sparse() && SparseTensor::from_value(&value)?.values().len() == 3);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SparseTensor {
    layout: SparseLayout,
    shape: Vec<usize>,
    indptr: Vec<LazyTensor>,
    indices: Vec<LazyTensor>,
    axis_order: Vec<usize>,
    values: LazyTensor,
    dim_names: Option<Vec<String>>,
    is_matrix: bool,
    limits: Limits,
}

impl SparseTensor {
    /// Not yet checked.
    fn of(layout: SparseLayout, shape: &[usize], indices: Vec<LazyTensor>, values: LazyTensor) -> Self {
        let (shape, limits, indptr, axis_order) = (shape.to_vec(), values.limits(), Vec::new(), Vec::new());
        Self { layout, shape, indptr, indices, axis_order, values, dim_names: None, is_matrix: false, limits }
    }

    /// From `indices` of shape `[axes, count]` and `values` of shape `[count]`, in any order.
    /// If the indices address only the first axes, `values` has the others too, as in PyTorch.
    ///
    /// # Errors
    ///
    /// Fails if the dtypes or the shapes of the parts do not fit the layout. Their values are not looked at.
    pub fn coo(shape: &[usize], indices: impl Into<LazyTensor>, values: impl Into<LazyTensor>) -> Result<Self> {
        Self::of(SparseLayout::Coo, shape, vec![indices.into()], values.into()).checked()
    }

    /// A CSR, CSC, BSR or BSC matrix. `values` has the shape `[count]`, or `[count, rows, columns]` for blocks.
    /// As in PyTorch, all three parts may have batch axes in front, and `values` dense axes at the end.
    ///
    /// # Errors
    ///
    /// Fails if the dtypes or the shapes of the parts do not fit the layout. Their values are not looked at.
    ///
    /// # Examples
    ///
    /// ```
    /// use tensorcask::{SparseLayout, SparseTensor, Tensor};
    ///
    /// let list = |items: &[i32]| Tensor::from_vec(items.to_vec(), &[items.len()]);
    /// let csr = SparseTensor::compressed(SparseLayout::Csr, &[2, 2], list(&[0, 0, 1])?, list(&[0])?, list(&[7])?)?;
    /// assert_eq!(csr.to_dense()?.load()?.to_vec::<i32>()?, [0, 0, 7, 0]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn compressed(
        layout: SparseLayout,
        shape: &[usize],
        indptr: impl Into<LazyTensor>,
        indices: impl Into<LazyTensor>,
        values: impl Into<LazyTensor>,
    ) -> Result<Self> {
        Self { indptr: vec![indptr.into()], ..Self::of(layout, shape, vec![indices.into()], values.into()) }.checked()
    }

    /// From a tree. `indices[k]` holds the positions of the nodes of level `k` on the axis `axis_order[k]`, and
    /// `indptr[k]` where their children start. The last level has no `indptr`, and a node for each value.
    ///
    /// # Errors
    ///
    /// Fails if the dtypes or the shapes of the parts do not fit the layout. Their values are not looked at.
    ///
    /// # Examples
    ///
    /// ```
    /// use tensorcask::{LazyTensor, SparseTensor, Tensor};
    ///
    /// let list = |items: &[i32]| Tensor::from_vec(items.to_vec(), &[items.len()]).map(LazyTensor::from);
    /// let levels = vec![list(&[1])?, list(&[0])?];
    /// let csf = SparseTensor::csf(&[2, 2], &[0, 1], vec![list(&[0, 1])?], levels, list(&[7])?)?;
    /// assert_eq!((csf.axis_order(), csf.indices().len()), (&[0, 1][..], 2));
    /// assert_eq!(csf.to_scipy()?.to_dense()?.load()?.to_vec::<i32>()?, [0, 0, 7, 0]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn csf(
        shape: &[usize],
        axis_order: &[usize],
        indptr: Vec<LazyTensor>,
        indices: Vec<LazyTensor>,
        values: impl Into<LazyTensor>,
    ) -> Result<Self> {
        Self { indptr, axis_order: axis_order.to_vec(), ..Self::of(SparseLayout::Csf, shape, indices, values.into()) }
            .checked()
    }

    /// From diagonals, as in SciPy: `values[k, j]` lies in column `j` and row `j - offsets[k]`, if there is one.
    ///
    /// # Errors
    ///
    /// Fails if the dtypes or the shapes of the parts do not fit the layout. Their values are not looked at.
    ///
    /// # Examples
    ///
    /// ```
    /// use tensorcask::{SparseTensor, Tensor};
    ///
    /// let offsets = Tensor::from_vec(vec![0], &[1])?;
    /// let main = SparseTensor::dia(&[2, 2], offsets, Tensor::from_vec(vec![7, 8], &[1, 2])?)?;
    /// assert_eq!(main.to_dense()?.load()?.to_vec::<i32>()?, [7, 0, 0, 8]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn dia(shape: &[usize], offsets: impl Into<LazyTensor>, values: impl Into<LazyTensor>) -> Result<Self> {
        Self::of(SparseLayout::Dia, shape, vec![offsets.into()], values.into()).checked()
    }

    /// Names the axes; an empty name stands for none.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless there is a name for each axis.
    pub fn with_dim_names<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        if names.len() != self.shape.len() {
            bail!(InvalidArgument, "{} dimension names do not fit {} axes", names.len(), self.shape.len());
        }
        Ok(Self { dim_names: names.iter().any(|name| !name.is_empty()).then_some(names), ..self })
    }

    /// Sets what [`is_matrix`](Self::is_matrix) says.
    #[must_use]
    pub fn with_matrix(self, is_matrix: bool) -> Self {
        Self { is_matrix: is_matrix && self.shape.len() == 2, ..self }
    }

    /// Sets the limits on expanding it. By default they are those that its file was opened with.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// How it is stored.
    pub fn layout(&self) -> SparseLayout {
        self.layout
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> &DType {
        self.values.dtype()
    }

    /// The names of the axes, if any has one.
    pub fn dim_names(&self) -> Option<&[String]> {
        self.dim_names.as_deref()
    }

    /// Whether SciPy takes it as a matrix, for which `*` is the matrix product, and not as an array.
    pub fn is_matrix(&self) -> bool {
        self.is_matrix
    }

    /// The stored elements.
    pub fn values(&self) -> &LazyTensor {
        &self.values
    }

    /// The indices, unchecked: a tensor for each level of CSF, and else one. For DIA it holds the offsets.
    pub fn indices(&self) -> &[LazyTensor] {
        &self.indices
    }

    /// The pointers, unchecked: none for COO and DIA, a tensor for each level of CSF but the last, and else one.
    pub fn indptr(&self) -> &[LazyTensor] {
        &self.indptr
    }

    /// The axis of each level of CSF; empty for other layouts.
    pub fn axis_order(&self) -> &[usize] {
        &self.axis_order
    }

    /// The bytes that the parts take when loaded.
    pub fn byte_len(&self) -> u64 {
        self.parts().map(LazyTensor::byte_len).fold(0, u64::saturating_add)
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &LazyTensor> {
        self.indptr.iter().chain(&self.indices).chain([&self.values])
    }

    /// The stored elements as another dtype, without I/O. Repeats are rounded before they add up.
    ///
    /// # Errors
    ///
    /// Fails if there is no such cast.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        self.with_values(self.values.cast(dtype)?)
    }

    pub(crate) fn with_values(&self, values: LazyTensor) -> Result<Self> {
        Self { values, ..self.clone() }.checked()
    }

    /// Reads the indices, and checks that the pointers rise and that every index lies within the shape.
    ///
    /// # Errors
    ///
    /// Fails if an index is unsound, or if a [read](crate#errors) fails.
    pub fn check(&self) -> Result<()> {
        self.walk(|_, _| ())
    }

    /// Reads the parts into row-major memory of their own, and [checks](Self::check) them.
    ///
    /// # Errors
    ///
    /// As for [`check`](Self::check).
    pub fn load(&self) -> Result<Self> {
        let mut loaded: Vec<_> = LazyTensor::load_all(self.parts())?.into_iter().map(LazyTensor::from).collect();
        let values = loaded.remove(loaded.len() - 1);
        let indices = loaded.split_off(self.indptr.len());
        let loaded = Self { indptr: loaded, indices, values, ..self.clone() };
        loaded.check().map_err(|error| self.values.annotate(error))?;
        Ok(loaded)
    }
}
