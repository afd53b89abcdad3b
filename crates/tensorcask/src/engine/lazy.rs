//! Tensors that have not been read yet.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

use super::{
    chunked::{CastStep, ChunkedView},
    view::RowMajor,
};
use crate::{
    codec::Compression,
    dtype::DType,
    error::{Error, Result, bail, err},
    kernels::Cast,
    layout::{Index, Layout, Selection},
    limits::Limits,
    parallel::{Job, Workers},
    storage::{Pass, Region, StartTransform, Transform},
    tensor::{Spec, Tensor, cast_between},
};

/// The file that a tensor comes from, and how the user asked to read it.
pub(crate) struct Origin {
    pub(crate) file: String,
    /// Whether there is no file after all, and the tensor has a name only for messages.
    pub(crate) is_memory: bool,
    pub(crate) verify: bool,
    pub(crate) workers: Workers,
    pub(crate) limits: Limits,
}

/// Equal for tensors that are the same view of the same bytes, while they live.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Identity<'a> {
    storage: (usize, u64),
    selection: Option<&'a Selection>,
    dtype: &'a DType,
    layout: &'a Layout,
    dim_names: Option<&'a [String]>,
}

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
/// assert_eq!(lazy.reshape(&[6])?.slice(s![..;-5])?.load()?.to_vec::<f32>()?, [5.0, 0.0]);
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
    /// Set if the elements are those of this view, in its row-major order. `storage` then holds its bytes, which
    /// serves to stream them; selections, casts and loads go to the view.
    chunked: Option<Arc<ChunkedView>>,
    /// Whether this is all of a stored tensor, so that reading it must check the storage's checksums.
    whole: bool,
    /// Where it was found, and under what name.
    label: OnceLock<(Arc<Origin>, Box<str>)>,
    /// How the user asked to compress it when it is written.
    compression: Option<Compression>,
    /// The shape of the chunks that it is written in, by formats that have them. It has the tensor's rank.
    chunks: Option<Arc<[usize]>>,
    /// A scalar of the tensor's dtype.
    fill_value: Option<Arc<Tensor>>,
}

impl Transform for Cast {
    fn apply(&self, _: u64, src: &[u8], dst: &mut [u8]) -> Result<()> {
        self.run(src, dst);
        Ok(())
    }
}

impl LazyTensor {
    /// The layout of `spec` must stay within `storage`.
    pub(crate) fn over(storage: Region, spec: Spec) -> Self {
        Self(Arc::new(Inner {
            spec,
            storage,
            chunked: None,
            whole: true,
            label: OnceLock::new(),
            compression: None,
            chunks: None,
            fill_value: None,
        }))
    }

    /// A tensor that shows `view`, which has no casts.
    pub(super) fn of_view(view: ChunkedView) -> Result<Self> {
        let (spec, view) = (Spec::new(view.stored_dtype().clone(), Layout::row_major(&view.shape())?)?, Arc::new(view));
        Ok(Self::over(view.row_major_bytes(), spec).changed(|inner| inner.chunked = Some(view)))
    }

    fn changed(self, change: impl FnOnce(&mut Inner)) -> Self {
        let Self(mut inner) = self;
        change(Arc::make_mut(&mut inner));
        Self(inner)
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

    /// The view whose elements these are, though perhaps under another shape.
    pub(super) fn chunked_view(&self) -> Option<&Arc<ChunkedView>> {
        self.0.chunked.as_ref()
    }

    /// The view whose elements these are, unless they have been reshaped.
    pub(super) fn selectable_view(&self) -> Option<&Arc<ChunkedView>> {
        self.chunked_view().filter(|view| *view.shape() == *self.shape())
    }

    /// Says where the tensor was found, unless a nearer file already has.
    pub(crate) fn label(&self, origin: &Arc<Origin>, name: &str) {
        self.0.label.get_or_init(|| (origin.clone(), name.into()));
    }

    /// Gives a tensor that has just been made from memory a name for its errors.
    pub(crate) fn named(self, name: &str) -> Self {
        if self.0.label.get().is_none() {
            self.label(
                &Arc::new(Origin {
                    file: String::new(),
                    is_memory: true,
                    verify: true,
                    workers: Workers::default(),
                    limits: Limits::new(),
                }),
                name,
            );
        }
        self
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
        self.0.label.get().is_some_and(|(origin, _)| !origin.is_memory)
    }

    /// The limits that the tensor's file was opened with.
    pub(crate) fn limits(&self) -> Limits {
        self.0.label.get().map_or_else(Limits::new, |(origin, _)| origin.limits)
    }

    /// Adds the names of the file and the tensor to an error.
    pub(crate) fn annotate(&self, error: Error) -> Error {
        match self.0.label.get() {
            Some((origin, name)) => error.in_tensor(name).in_file(&origin.file),
            None => error,
        }
    }

    pub(crate) fn identity(&self) -> Identity<'_> {
        let (storage, selection) = match self.chunked_view().map(|view| view.identity()) {
            Some((array, selection)) => ((array, 0), Some(selection)),
            None => (self.storage().identity(), None),
        };
        Identity { storage, selection, dtype: self.dtype(), layout: &self.spec().layout, dim_names: self.dim_names() }
    }

    /// A key that is equal for tied tensors, which are the same view of the same bytes.
    ///
    /// ```
    /// use tensorcask::{LazyTensor, Tensor, s};
    ///
    /// let weight = LazyTensor::from(Tensor::from_vec(vec![1u8, 2], &[2])?);
    /// let (all, part) = (weight.slice(s![..])?, weight.slice(s![1..])?);
    /// assert!(weight.identity_key() == all.identity_key() && weight.identity_key() != part.identity_key());
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn identity_key(&self) -> impl Hash + Eq {
        self.identity()
    }

    /// A call of `total` bytes, with the threads and the callback that the tensor's file was opened with.
    pub(crate) fn job(&self, total: u64) -> Job {
        self.0.label.get().map_or_else(|| Workers::default().job(total), |(origin, _)| origin.workers.job(total))
    }

    pub(super) fn pass<'a>(&self, job: &'a Job) -> Pass<'a> {
        Pass { whole: self.0.whole, verify: self.0.label.get().is_none_or(|(origin, _)| origin.verify), job }
    }

    /// The same elements in the same order, with other names, another shape or another dtype of the same size.
    fn respecified(&self, spec: Result<Spec>) -> Result<Self> {
        let spec = spec.map_err(|error| self.annotate(error))?;
        let chunks = self.0.chunks.clone().filter(|_| spec.shape() == self.shape());
        Ok(Self(Arc::new(Inner { spec, chunks, ..(*self.0).clone() })))
    }

    /// Another strided view of the same storage. `selection` tells the same as `spec`, and is made only if needed.
    fn restrided(&self, spec: Result<Spec>, selection: impl FnOnce() -> Result<Selection>) -> Result<Self> {
        let spec = spec.map_err(|error| self.annotate(error))?;
        if self.selectable_view().is_some() {
            return self.selected(&selection()?);
        }
        let whole = self.0.whole && spec.layout.count() == self.len();
        let chunks = if self.0.chunks.is_some() { self.chunks_of(&selection()?) } else { None };
        Ok(Self(Arc::new(Inner { spec, whole, chunks, chunked: None, ..(*self.0).clone() })))
    }

    /// Any selection, as a chunked view. The dtype must not be packed.
    pub(super) fn selected(&self, selection: &Selection) -> Result<Self> {
        let selected = self.showing(self.to_chunked_view()?.select(selection), self.spec().selected(selection)?);
        Ok(selected.changed(|inner| inner.chunks = self.chunks_of(selection)))
    }

    /// The chunk shape that goes with the axes of a selection.
    fn chunks_of(&self, selection: &Selection) -> Option<Arc<[usize]>> {
        let chunks = self.chunks().filter(|_| !selection.axes.is_empty())?;
        let len = |(source, len): (Option<usize>, usize)| source.map(|axis| chunks[axis]).or((len <= 1).then_some(1));
        selection.source_axes().zip(selection.shape()).map(len).collect()
    }

    /// A tensor that keeps this one's label and settings, and shows `view`.
    fn showing(&self, view: ChunkedView, spec: Spec) -> Self {
        let view = Arc::new(view);
        Self(Arc::new(Inner {
            spec,
            storage: view.row_major_bytes(),
            chunked: Some(view),
            whole: true,
            ..(*self.0).clone()
        }))
    }

    /// A tensor computed from this one, which keeps its label and its duty to check.
    pub(super) fn derived(&self, storage: Region, spec: Spec) -> Self {
        let chunks = self.0.chunks.clone().filter(|_| spec.shape() == self.shape() && !spec.dtype.is_packed());
        let fill_value = self.0.fill_value.clone().filter(|_| spec.dtype == *self.dtype());
        Self(Arc::new(Inner { spec, storage, chunked: None, chunks, fill_value, ..(*self.0).clone() }))
    }

    /// As [`derived`](Self::derived), for a `storage` that holds this view's elements and no others.
    pub(super) fn computed(&self, storage: Region, spec: Spec) -> Self {
        self.derived(storage, spec).changed(|inner| (inner.whole, inner.fill_value) = (true, None))
    }

    /// For a tensor with a [`chunked_view`](Self::chunked_view): each element as a `dtype` that is not packed.
    pub(super) fn cast_view(&self, view: &ChunkedView, dtype: DType, start: StartTransform) -> Self {
        let step = CastStep { item: dtype.block().1, start, is_whole: true };
        self.showing(view.cast(step), Spec { dtype, ..self.spec().clone() }).with_fill_value_of(self)
    }

    /// For a cast of `source`.
    pub(super) fn with_fill_value_of(self, source: &Self) -> Self {
        let fill_value = source.fill_value().and_then(|value| value.cast(self.dtype().clone()).ok());
        self.changed(|inner| inner.fill_value = fill_value.map(Arc::new))
    }

    /// Takes the dimension names, the chunks and the fill value of `model`, which has the same rank.
    pub(crate) fn described_as(self, model: &Self) -> Self {
        let fill_value = model.0.fill_value.clone().filter(|value| value.dtype() == self.dtype());
        self.changed(|inner| {
            inner.spec.dim_names.clone_from(&model.spec().dim_names);
            (inner.chunks, inner.fill_value) = (model.0.chunks.clone(), fill_value);
        })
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
    ///
    /// # Errors
    ///
    /// Fails unless there is a name for each axis.
    pub fn with_dim_names<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Result<Self> {
        self.respecified(self.spec().named(names))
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

    /// The shape of the tensor's chunks, if it has a regular grid of them: the one that it is stored in, unless
    /// [`with_chunks`](Self::with_chunks) has set another. Slices, permutations and casts keep it.
    ///
    /// ```
    /// use tensorcask::{DType, LazyTensor, Tensor, s};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// let field = LazyTensor::from(Tensor::zeros(DType::Float32, &[100, 100])?).with_chunks(&[10, 50])?;
    /// tensorcask::save("field.cask", &field.with_fill_value(Tensor::from_vec(vec![-1f32], &[])?)?)?;
    ///
    /// let stored = tensorcask::open("field.cask")?.only_tensor()?.1;
    /// assert_eq!(stored.chunks(), Some(&[10, 50][..]));
    /// assert_eq!(stored.slice(s![7])?.chunks(), Some(&[50][..]));
    /// assert_eq!(stored.fill_value().unwrap().get::<f32>(&[])?, -1.0);
    /// assert_eq!(stored.without_chunks().chunks(), None);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn chunks(&self) -> Option<&[usize]> {
        self.0.chunks.as_deref()
    }

    /// Sets the shape of the chunks that this tensor is written in. It may be larger than the tensor, to leave room
    /// for appends. A format without chunks, such as safetensors, ignores it, and a scalar has none.
    ///
    /// # Errors
    /// Unless `shape` has a length of at least 1 for each axis, and if the elements share bytes, as quantized ones do.
    pub fn with_chunks(self, shape: &[usize]) -> Result<Self> {
        super::chunked::grid_for(self.dtype(), self.shape(), shape).map_err(|error| self.annotate(error))?;
        Ok(self.changed(|inner| inner.chunks = (!shape.is_empty()).then(|| shape.into())))
    }

    /// Has the tensor written in one piece, even if it is stored in chunks.
    #[must_use]
    pub fn without_chunks(self) -> Self {
        self.changed(|inner| inner.chunks = None)
    }

    /// The scalar that stands for elements that were never written, if the file names one.
    pub fn fill_value(&self) -> Option<&Tensor> {
        self.0.fill_value.as_deref()
    }

    /// Sets the [`fill_value`](Self::fill_value) that is written with the tensor. Its elements stay as they are.
    ///
    /// # Errors
    /// Unless `value` has rank 0 and the tensor's dtype.
    pub fn with_fill_value(self, value: Tensor) -> Result<Self> {
        if value.rank() > 0 || value.dtype() != self.dtype() {
            let (found, shape) = (value.dtype(), value.shape());
            let error = err!(TypeMismatch, "a fill value must be one {}, not {found} of shape {shape:?}", self.dtype());
            return Err(self.annotate(error));
        }
        Ok(self.changed(|inner| inner.fill_value = Some(Arc::new(value))))
    }

    /// A part of the tensor. A part that cuts through the blocks of a quantized dtype must be cast before it is read.
    ///
    /// # Errors
    ///
    /// Fails if an index is out of range, if there are too many, or if a step is 0.
    pub fn slice(&self, indices: &[Index]) -> Result<Self> {
        self.restrided(self.spec().slice(indices), || Selection::of_slice(self.shape(), indices))
    }

    /// The tensor with axis `axes[i]` as axis `i`.
    ///
    /// # Errors
    ///
    /// Fails unless `axes` names each axis once.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        self.restrided(self.spec().permute(axes), || Ok(Selection::of_permutation(self.shape(), axes)))
    }

    /// The same elements, in row-major order, under another shape. Dimension names are dropped.
    ///
    /// # Errors
    ///
    /// Fails if the number of elements differs.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.spec().reshape(shape).transpose() {
            Some(spec) => self.respecified(spec),
            // Its row-major bytes would take a pass over the file for each piece. A chunked view reads whole bands.
            None if self.is_transposed_in_file() => self.selected(&Selection::all(self.shape()))?.reshape(shape),
            None => self.packed()?.reshape(shape),
        }
    }

    /// Whether the tensor is large, and neighbours along its last axis lie far apart in a file.
    fn is_transposed_in_file(&self) -> bool {
        const FAR_BYTES: usize = 1 << 10;
        const LARGE_BYTES: u64 = 1 << 20;
        let mut axes = self.shape().iter().zip(self.spec().layout.strides()).rev();
        let step = axes.find(|(len, _)| **len > 1).map_or(0, |(_, stride)| stride.unsigned_abs());
        let is_far = self.dtype().item_size().is_some_and(|item| step.saturating_mul(item) >= FAR_BYTES);
        is_far && self.byte_len() > LARGE_BYTES && self.storage().memory().is_none()
    }

    /// The same bytes as another dtype of the same size, such as `|V2` as bfloat16.
    ///
    /// # Errors
    ///
    /// Fails if the two dtypes differ in size.
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        let fill_value = self.fill_value().and_then(|value| value.reinterpret(dtype.clone()).ok());
        Ok(self
            .respecified(self.spec().reinterpret(dtype))?
            .changed(|inner| inner.fill_value = fill_value.map(Arc::new)))
    }

    fn packed(&self) -> Result<Self> {
        Ok(self.derived(self.row_major_bytes(), self.spec().packed()?))
    }

    /// The elements as another dtype, rounded as by [`Tensor::cast`].
    ///
    /// # Errors
    ///
    /// Fails if there is no cast between the two dtypes.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == *self.dtype() {
            return Ok(self.clone());
        }
        let cast = cast_between(self.dtype(), &dtype).map_err(|error| self.annotate(error))?;
        dtype.padded_size_of(self.len() as u64).map_err(|error| self.annotate(error))?;
        if let Some(view) = self.chunked_view().filter(|_| !dtype.is_packed()) {
            let transform: Arc<dyn Transform> = Arc::new(cast);
            return Ok(self.cast_view(view, dtype, Arc::new(move |_| Ok(transform.clone()))));
        }
        let source = match (dtype.is_packed(), self.dtype().is_packed()) {
            (true, true) => return self.cast(self.dtype().shown_as())?.cast(dtype),
            // Elements that are to share a byte must be neighbours first.
            (true, false) => self.packed()?,
            (false, _) => self.clone(),
        };
        let elements = source.dtype().block().0.max(dtype.block().0) as u64;
        let (unit_in, unit_out) = (source.dtype().size_of(elements)? as usize, dtype.size_of(elements)? as usize);
        let whole_units = source.storage().len().next_multiple_of(unit_in as u64);
        let storage = source.storage().padded_to(if dtype.is_packed() { whole_units } else { 0 })?;
        let storage = storage.mapped(unit_in, unit_out, move |_, src, dst| cast.run(src, dst));
        Ok(source.derived(storage, Spec { dtype, ..source.spec().clone() }).with_fill_value_of(self))
    }

    /// The tensor that this was made from, if it comes from memory and not from a file.
    pub(crate) fn in_memory(&self) -> Option<Tensor> {
        (!self.is_from_a_file()).then(|| self.view().ok()).flatten()
    }

    /// The tensor without a copy, sharing the bytes or the mapping that its file was opened from, in the layout that
    /// it is stored in. This fails if it is compressed, cast, big-endian or misaligned. Checksums are not checked.
    ///
    /// # Errors
    ///
    /// `Unsupported` unless the tensor lies in memory as it is.
    pub fn view(&self) -> Result<Tensor> {
        let view = || match self.storage().memory() {
            Some(buffer) if buffer.as_ptr().addr().is_multiple_of(self.dtype().alignment()) => {
                Tensor::from_parts(self.spec().clone(), buffer)
            }
            Some(_) => bail!(Unsupported, "it cannot be viewed in place, since it is misaligned in the file; load it"),
            None => bail!(Unsupported, "it cannot be viewed in place, since it is not in memory as it is; load it"),
        };
        view().map_err(|error| self.annotate(error))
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
