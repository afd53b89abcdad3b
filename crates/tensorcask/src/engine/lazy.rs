//! Tensors that have not been read yet.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

use super::view::RowMajor;
use crate::{
    codec::Compression,
    dtype::DType,
    error::{Error, Result, bail, err},
    layout::{Index, Layout},
    limits::Limits,
    parallel::{Job, Workers},
    storage::{Pass, Region},
    tensor::{Spec, Tensor, cast_between},
};

/// The file that a tensor comes from, and how the user asked to read it.
pub(crate) struct Origin {
    pub(crate) file: String,
    pub(crate) verify: bool,
    pub(crate) workers: Workers,
    pub(crate) limits: Limits,
}

/// Equal for tensors that are the same view of the same bytes, while they live.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Identity<'a>((usize, u64), &'a DType, &'a Layout, Option<&'a [String]>);

/// A tensor as a key that equals the tensors that are tied to it.
pub(crate) struct ByIdentity(pub(crate) LazyTensor);

impl PartialEq for ByIdentity {
    fn eq(&self, other: &Self) -> bool {
        self.0.identity() == other.0.identity()
    }
}

impl Eq for ByIdentity {}

impl Hash for ByIdentity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.identity().hash(state);
    }
}

/// A tensor that is read only when asked, and then only as far as needed. It keeps its file open.
///
/// Slicing, permuting and casting do no I/O.
///
/// ```
/// use tensorcask::{Compression, DType, LazyTensor, Tensor, s};
///
/// let grid = Tensor::from_vec(vec![0f32, 1.0, 2.0, 3.0, 4.0, 5.0], &[2, 3])?;
/// let lazy = LazyTensor::from(grid).with_dim_names(["y", "x"])?.with_compression(Compression::None);
/// assert_eq!((lazy.dtype(), lazy.shape(), lazy.shape_text()), (&DType::Float32, &[2, 3][..], "2x3".into()));
/// assert_eq!((lazy.rank(), lazy.len(), lazy.byte_len(), lazy.is_empty()), (2, 6, 24, false));
/// assert_eq!(lazy.permute(&[1, 0])?.dim_names().unwrap(), ["x", "y"]);
///
/// let row = lazy.slice(s![1])?.cast(DType::Float64)?;
/// assert_eq!(row.load()?.as_slice::<f64>()?, [3.0, 4.0, 5.0]);
/// let picked = lazy.reshape(&[6])?.take(&[-1, 0])?;
/// assert_eq!(LazyTensor::concat(&[picked.clone(), picked])?.load()?.to_vec::<f32>()?, [5.0, 0.0, 5.0, 0.0]);
/// assert_eq!(lazy.reinterpret(DType::UInt32)?.view()?.get::<u32>(&[0, 1])?, 1f32.to_bits());
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone)]
pub struct LazyTensor(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    /// Its layout stays within `storage`.
    spec: Spec,
    storage: Region,
    /// Whether this is all of a stored tensor, so that reading it must check the storage's checksums.
    whole: bool,
    /// Where it was found, and under what name.
    label: OnceLock<(Arc<Origin>, Box<str>)>,
    /// How the user asked to compress it when it is written.
    compression: Option<Compression>,
}

impl LazyTensor {
    fn over(storage: Region, spec: Spec) -> Self {
        Self(Arc::new(Inner { spec, storage, whole: true, label: OnceLock::new(), compression: None }))
    }

    /// A tensor whose elements lie side by side, in the order of `layout`, from `offset` bytes into `file`.
    pub(crate) fn dense(file: &Region, offset: u64, dtype: DType, layout: Layout) -> Result<Self> {
        let spec = Spec::new(dtype, layout)?;
        Ok(Self::over(file.part(offset, spec.byte_len())?, spec))
    }

    /// A view of `storage` with strides and an offset that count elements and come from a file.
    pub(crate) fn strided(
        storage: Region,
        dtype: DType,
        (shape, strides, offset): (&[usize], &[isize], usize),
        limits: &Limits,
    ) -> Result<Self> {
        limits.check_rank(shape.len())?;
        let (elements, bytes) = dtype.block();
        let capacity = storage.len().checked_div(bytes as u64).map_or(u64::MAX, |n| n.saturating_mul(elements as u64));
        let spec = Spec::new(dtype, Layout::strided(shape, strides, offset, capacity)?)?;
        if spec.byte_len() > storage.len() {
            limits.check_expanded(spec.byte_len())?;
        }
        Ok(Self::over(storage, spec))
    }

    pub(super) fn spec(&self) -> &Spec {
        &self.0.spec
    }

    pub(super) fn storage(&self) -> &Region {
        &self.0.storage
    }

    /// Says where the tensor was found, unless a nearer file already has.
    pub(crate) fn label(&self, origin: &Arc<Origin>, name: &str) {
        self.0.label.get_or_init(|| (origin.clone(), name.into()));
    }

    /// For a tensor that is computed from `part`, and goes by its name.
    pub(crate) fn labelled_as(self, part: &Self) -> Self {
        if let Some((origin, name)) = part.0.label.get() {
            self.label(origin, name);
        }
        self
    }

    #[cfg(feature = "arrow")]
    pub(crate) fn is_only_column_major(&self) -> bool {
        self.spec().layout.is_column_major() && !self.spec().layout.is_row_major()
    }

    pub(crate) fn is_from_a_file(&self) -> bool {
        self.0.label.get().is_some()
    }

    /// The limits that the tensor's file was opened with.
    pub(crate) fn limits(&self) -> Limits {
        self.0.label.get().map_or_else(Limits::new, |(origin, _)| origin.limits)
    }

    /// Adds the names of the file and the tensor to an error.
    pub(crate) fn blame(&self, error: Error) -> Error {
        match self.0.label.get() {
            Some((origin, name)) => error.in_tensor(name).in_file(&origin.file),
            None => error,
        }
    }

    pub(crate) fn identity(&self) -> Identity<'_> {
        Identity(self.storage().identity(), self.dtype(), &self.spec().layout, self.dim_names())
    }

    /// A call of `total` bytes, with the threads and the callback that the tensor's file was opened with.
    pub(crate) fn job(&self, total: u64) -> Job {
        self.0.label.get().map_or_else(|| Workers::default().job(total), |(origin, _)| origin.workers.job(total))
    }

    pub(super) fn pass<'a>(&self, job: &'a Job) -> Pass<'a> {
        Pass { whole: self.0.whole, verify: self.0.label.get().is_none_or(|(origin, _)| origin.verify), job }
    }

    /// Another view of the same storage.
    fn viewed(&self, spec: Result<Spec>) -> Result<Self> {
        let spec = spec.map_err(|error| self.blame(error))?;
        let whole = self.0.whole && spec.layout.count() == self.len();
        Ok(Self(Arc::new(Inner { spec, whole, ..(*self.0).clone() })))
    }

    /// A tensor computed from this one, which keeps its label and its duty to check.
    fn derived(&self, storage: Region, spec: Spec) -> Self {
        Self(Arc::new(Inner { spec, storage, ..(*self.0).clone() }))
    }

    /// As [`derived`](Self::derived), for a `storage` that holds this view's elements and no others.
    pub(super) fn computed(&self, storage: Region, spec: Spec) -> Self {
        Self(Arc::new(Inner { spec, storage, whole: true, ..(*self.0).clone() }))
    }

    /// The elements in row-major order, as a payload.
    pub(crate) fn row_major_bytes(&self) -> Region {
        Region::new(RowMajor(self.clone()), self.byte_len())
    }

    /// A tensor of this dtype whose row-major bytes were computed from this one's.
    pub(crate) fn with_bytes(&self, bytes: Region, layout: Layout) -> Result<Self> {
        Ok(self.derived(bytes, Spec::new(self.dtype().clone(), layout)?))
    }

    /// The row-major bytes of the tensor, cut into other elements that take as much room.
    pub(crate) fn recut(&self, dtype: DType, layout: Layout) -> Result<Self> {
        let (spec, own) = (Spec::new(dtype, layout)?, &self.spec().layout);
        let bytes =
            if own.is_row_major() && own.offset() == 0 { self.storage().clone() } else { self.row_major_bytes() };
        Ok(self.derived(bytes.part(0, spec.byte_len())?, spec))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> &DType {
        &self.spec().dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.spec().shape()
    }

    /// The names of the axes, if any has one.
    pub fn dim_names(&self) -> Option<&[String]> {
        self.spec().dim_names.as_deref()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.spec().layout.count()
    }

    /// Whether an axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that the elements take when loaded.
    pub fn byte_len(&self) -> u64 {
        self.spec().byte_len()
    }

    /// The shape in few characters: `2x3x4`, `5`, or `scalar` for rank 0.
    pub fn shape_text(&self) -> String {
        self.spec().shape_text()
    }

    /// Names the axes; an empty name stands for none.
    pub fn with_dim_names<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Result<Self> {
        self.viewed(self.spec().named(names))
    }

    /// Sets how this tensor is compressed when it is written, in place of the file's
    /// [`compression`](crate::WriteOptions::compression). Slices and casts keep the setting.
    /// A format that cannot compress tensors one by one, such as safetensors, ignores it.
    #[must_use]
    pub fn with_compression(self, compression: Compression) -> Self {
        Self(Arc::new(Inner { compression: Some(compression), ..Arc::unwrap_or_clone(self.0) }))
    }

    /// What [`with_compression`](Self::with_compression) set. Its level is not checked yet.
    pub(crate) fn compression(&self) -> Option<Compression> {
        self.0.compression
    }

    /// A part of the tensor. A part that cuts through the blocks of a packed dtype must be cast before it is read.
    pub fn slice(&self, indices: &[Index]) -> Result<Self> {
        self.viewed(self.spec().slice(indices))
    }

    /// The tensor with axis `axes[i]` as axis `i`.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        self.viewed(self.spec().permute(axes))
    }

    /// The same elements, in row-major order, under another shape. Dimension names are dropped.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.spec().reshape(shape).transpose() {
            Some(spec) => self.viewed(spec),
            None => self.packed()?.reshape(shape),
        }
    }

    /// The same bytes as another dtype of the same size, such as `|V2` as bfloat16.
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        self.viewed(self.spec().reinterpret(dtype))
    }

    fn packed(&self) -> Result<Self> {
        Ok(self.derived(self.row_major_bytes(), self.spec().packed()?))
    }

    /// The elements as another dtype, rounded as by [`Tensor::cast`].
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == *self.dtype() {
            return Ok(self.clone());
        }
        let cast = cast_between(self.dtype(), &dtype).map_err(|error| self.blame(error))?;
        dtype.size_of(self.len() as u64).map_err(|error| self.blame(error))?;
        let source = match (dtype.is_packed(), self.dtype().is_packed()) {
            (true, true) => return self.cast(DType::Float32)?.cast(dtype),
            // Elements that are to share a byte must be neighbours first.
            (true, false) => self.packed()?,
            (false, _) => self.clone(),
        };
        let elements = source.dtype().block().0.max(dtype.block().0) as u64;
        let (unit_in, unit_out) = (source.dtype().size_of(elements)? as usize, dtype.size_of(elements)? as usize);
        let storage = source.storage().clone().mapped(unit_in, unit_out, move |_, src, dst| cast.run(src, dst));
        Ok(source.derived(storage, Spec { dtype, ..source.spec().clone() }))
    }

    /// The given entries of the first axis, in that order. They may repeat, and negative ones count from the end.
    pub fn take(&self, rows: &[i64]) -> Result<Self> {
        let take = || {
            let (&len, inner) = self.shape().split_first().ok_or_else(|| err!(OutOfBounds, "a scalar has no rows"))?;
            let rows: Vec<_> = rows.iter().map(|&row| Index::resolve(row, 0, len)).collect::<Result<_>>()?;
            let row = self.dtype().size_of(inner.iter().product::<usize>() as u64)?;
            let spec = self.with_rows(rows.len())?;
            Ok(self.derived(self.row_major_bytes().gathered(row, rows), spec))
        };
        take().map_err(|error| self.blame(error))
    }

    fn with_rows(&self, rows: usize) -> Result<Spec> {
        let layout = Layout::row_major(&[&[rows], &self.shape()[1..]].concat())?;
        Ok(Spec { dim_names: self.spec().dim_names.clone(), ..Spec::new(self.dtype().clone(), layout)? })
    }

    /// Fails unless `rows` can follow this tensor along the first axis.
    pub(crate) fn check_appendable(&self, rows: &Self) -> Result<()> {
        if self.rank() == 0 || rows.rank() == 0 {
            bail!(InvalidArgument, "a tensor of rank 0 has no rows to append or to append to");
        }
        if self.dtype() != rows.dtype() || self.shape()[1..] != rows.shape()[1..] {
            let describe = |tensor: &Self| format!("{} of shape {:?}", tensor.dtype(), tensor.shape());
            let (ours, theirs) = (describe(self), describe(rows));
            bail!(TypeMismatch, "{theirs} cannot follow {ours}: the dtype and all axes but the first must match");
        }
        Ok(())
    }

    /// The tensors joined along their first axis. Dtypes and all other axes must match.
    pub fn concat(parts: &[Self]) -> Result<Self> {
        let first = parts.first().ok_or_else(|| err!(InvalidArgument, "there are no tensors to join"))?;
        parts.iter().try_for_each(|part| first.check_appendable(part))?;
        let rows = parts.iter().fold(0usize, |rows, part| rows.saturating_add(part.shape()[0]));
        let spec = first.with_rows(rows)?;
        Ok(Self::over(Region::joined(parts.iter().map(Self::row_major_bytes))?, spec))
    }

    /// The tensor that this was made from, if it comes from memory and not from a file.
    pub(crate) fn in_memory(&self) -> Option<Tensor> {
        (!self.is_from_a_file()).then(|| self.view().ok()).flatten()
    }

    /// The tensor without a copy, sharing the bytes or the mapping that its file was opened from, in the layout that
    /// it is stored in. This fails if it is compressed, cast, big-endian or misaligned. Checksums are not checked.
    pub fn view(&self) -> Result<Tensor> {
        let view = || match self.storage().memory() {
            Some(buffer) if buffer.as_ptr().addr().is_multiple_of(self.dtype().alignment()) => {
                Tensor::from_parts(self.spec().clone(), buffer)
            }
            Some(_) => bail!(Unsupported, "it cannot be viewed in place, since it is misaligned in the file; load it"),
            None => bail!(Unsupported, "it cannot be viewed in place, since it is not in memory as it is; load it"),
        };
        view().map_err(|error| self.blame(error))
    }
}

/// Shares the tensor's memory.
impl From<Tensor> for LazyTensor {
    fn from(tensor: Tensor) -> Self {
        Self::from(&tensor)
    }
}

/// Shares the tensor's memory.
impl From<&Tensor> for LazyTensor {
    fn from(tensor: &Tensor) -> Self {
        let (spec, buffer) = tensor.parts();
        Self::over(Region::of_buffer(buffer.clone()), spec.clone())
    }
}

impl fmt::Debug for LazyTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LazyTensor({}, {:?})", self.dtype(), self.shape())
    }
}
