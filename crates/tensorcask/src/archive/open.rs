//! Opening files.

use std::{io::Read, ops::ControlFlow, path::Path, sync::Arc};

use serde::de::DeserializeOwned;

use super::Archive;
use crate::{
    buffer::{Buffer, MayMap},
    dtype::DType,
    error::{Error, ErrorKind, Result, err},
    formats::{Format, Input, Settings},
    limits::Limits,
    parallel::Progress,
    storage::{Region, Source, local_path},
    zip::is_zip,
};

const MAX_REOPENINGS: usize = 64;

/// Opens a file of any format and reads its index. See [`OpenOptions::open`].
///
/// # Errors
///
/// `NotFound` or `Io` if it cannot be read, `UnknownFormat`, `Truncated` or `Corrupt` if it is no sound tensor file,
/// and `LimitExceeded` if it claims too much.
///
/// # Examples
///
/// ```
/// use tensorcask::Tensor;
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// tensorcask::save("ids.npy", &Tensor::from_vec(vec![7, 8], &[2])?)?;
/// assert_eq!(tensorcask::open("ids.npy")?.tensor("ids")?.shape(), [2]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub fn open(path: impl AsRef<Path>) -> Result<Archive> {
    OpenOptions::new().open(path)
}

/// Loads a tensor, a map of them or a type of your own from a file of any format. See [`Archive::load`].
///
/// # Errors
///
/// As for [`open`] and [`Archive::load`].
///
/// # Examples
///
/// ```
/// use tensorcask::{LazyTensor, Tensor};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Model {
///     embedding: LazyTensor,
///     layers: Vec<Tensor>,
///     step: u64,
/// }
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// let ones = Tensor::from_vec(vec![1f32; 4], &[2, 2])?;
/// tensorcask::save(&path, &Model { embedding: ones.clone().into(), layers: vec![ones.clone()], step: 7 })?;
///
/// let model: Model = tensorcask::load(&path)?;
/// assert_eq!((&model.layers[0], model.step), (&ones, 7));
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub fn load<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T> {
    open(path)?.load()
}

/// How to open a file, and how to read its tensors later.
///
/// ```
/// use std::ops::ControlFlow;
/// use tensorcask::{DType, Format, Limits, OpenOptions, Tensor};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let grid = Tensor::from_vec(vec![0f32, 1.0, 2.0, 3.0, 4.0, 5.0], &[2, 3])?;
/// tensorcask::save("grid.npy", &grid)?;
///
/// let options = OpenOptions::new().format(Format::Npy).limits(Limits::new().rank(4)).void_as(DType::BFloat16);
/// let options = options.verify(true).threads(2).progress(|_| ControlFlow::Continue(()));
/// assert_eq!(options.open("grid.npy")?.load::<Tensor>()?, grid);
/// assert_eq!(options.open_bytes(std::fs::read("grid.npy")?)?.load::<Tensor>()?, grid);
/// assert_eq!(options.open_reader(std::fs::File::open("grid.npy")?)?.load::<Tensor>()?, grid);
///
/// // SAFETY: nothing changes the file in place.
/// let mapped = unsafe { options.mmap() }.open("grid.npy")?;
/// assert_eq!(mapped.tensor("grid")?.view()?, grid);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OpenOptions(pub(crate) Settings);

impl OpenOptions {
    /// The defaults: positioned reads, checksums checked, a thread for each core.
    pub fn new() -> Self {
        Self::default()
    }

    /// The format to prefer where the contents fit more than one. By default the extension says so.
    pub fn format(mut self, format: Format) -> Self {
        self.0.format = Some(format);
        self
    }

    /// Bounds on what the file may claim.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.0.limits = limits;
        self
    }

    /// Whether to check the checksums of tensors, and that the file has not been written to since it was opened.
    /// Turn it off to rescue what is left in a damaged file.
    pub fn verify(mut self, verify: bool) -> Self {
        self.0.skips_checksums = !verify;
        self
    }

    /// The most threads that a read uses; 0 stands for one a core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.0.workers.threads = threads;
        self
    }

    /// Calls `callback` some 25 times a second during reads, on the thread that asked for the read.
    /// `Break` stops the read with an error of kind [`Cancelled`](crate::ErrorKind::Cancelled).
    pub fn progress(mut self, callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        self.0.workers.progress = Some(Arc::new(callback));
        self
    }

    /// Reads NumPy's void data of the same size as `dtype`. NumPy saves bfloat16 as `<V2` and most float8 as `<V1`.
    pub fn void_as(mut self, dtype: DType) -> Self {
        self.0.void_as = Some(dtype);
        self
    }

    /// Maps the file, so that [`LazyTensor::view`](crate::LazyTensor::view) gives its tensors without a copy.
    ///
    /// # Safety
    /// While the archive or any tensor from it lives, nothing may change the bytes of the file's tensors or cut it
    /// short. This library's appends are fine, and so are its saves, which rename, unless they are
    /// [`direct`](crate::WriteOptions::direct).
    #[allow(unsafe_code)]
    pub unsafe fn mmap(mut self) -> Self {
        // SAFETY: our caller makes the same promise.
        self.0.map = Some(unsafe { MayMap::promise() });
        self
    }

    /// Opens a file, a pipe, a shard index, or the folder of a model. The format is found from the contents.
    ///
    /// # Errors
    ///
    /// `NotFound` or `Io` if it cannot be read, `UnknownFormat`, `Truncated` or `Corrupt` if it is no sound tensor
    /// file, and `LimitExceeded` if it claims too much.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Archive> {
        let path = &*local_path(path.as_ref());
        let mut input = Input::of_path(path, &self.0)?;
        let mut has_failed_so = false;
        for _ in 0..MAX_REOPENINGS {
            let archive = Archive::read(&input).map(|archive| Archive { path: Some(path.into()), ..archive });
            // A save replaces the index of a set first, so under an index that is still there, all shards are its own.
            let may_be_mixed =
                archive.as_ref().map_or(true, |archive| archive.document.provenance.is_set) && input.is_replaced();
            // An append in place can overtake a reader, which then finds parts that do not go together. The last write
            // of one to a zip file changes neither its length nor its start, so a failure counts only the second time.
            let kind = archive.as_ref().err().map(Error::kind);
            let is_damage = matches!(kind, Some(ErrorKind::Truncated | ErrorKind::Checksum | ErrorKind::Corrupt));
            if !(may_be_mixed || is_damage && path.is_file()) {
                return archive;
            }
            let before = std::mem::replace(&mut input, Input::of_path(path, &self.0)?);
            let is_unchanged = !may_be_mixed && (before.file.len(), &before.head) == (input.file.len(), &input.head);
            if is_unchanged && (has_failed_so || !is_zip(&input.head)) {
                return archive;
            }
            has_failed_so = is_unchanged;
        }
        Err(err!(Io, "it keeps changing while it is being opened").in_file(path.display()))
    }

    /// Opens a file that lies in memory, without a copy.
    ///
    /// # Errors
    ///
    /// `NotFound` or `Io` if it cannot be read, `UnknownFormat`, `Truncated` or `Corrupt` if it is no sound tensor
    /// file, and `LimitExceeded` if it claims too much.
    pub fn open_bytes(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Archive> {
        Archive::read(&Input::of_region(Region::of_buffer(Buffer::from_owner(bytes)), &self.0)?)
    }

    /// Reads a stream to its end, into memory or, past 16 MiB, a temporary file, and opens that.
    ///
    /// # Errors
    ///
    /// `NotFound` or `Io` if it cannot be read, `UnknownFormat`, `Truncated` or `Corrupt` if it is no sound tensor
    /// file, and `LimitExceeded` if it claims too much.
    pub fn open_reader(&self, reader: impl Read) -> Result<Archive> {
        Archive::read(&Input::of_reader(reader, &self.0)?)
    }

    /// Opens a file in storage of your own.
    ///
    /// # Errors
    ///
    /// `NotFound` or `Io` if it cannot be read, `UnknownFormat`, `Truncated` or `Corrupt` if it is no sound tensor
    /// file, and `LimitExceeded` if it claims too much.
    pub fn open_source(&self, source: impl Source) -> Result<Archive> {
        Archive::read(&Input::of_source(Arc::new(source), &self.0)?)
    }
}
