//! Open any tensor file, read just the part you need, and write it as anything else: at memory speed, without running
//! the file's code, and without ever losing the old file.
//!
//! Every file is a tree of [`Value`]s whose tensors are lazy. [`open`] reads only the index, a [`LazyTensor`] is
//! sliced and cast for free, and [`load`](LazyTensor::load) then reads the bytes that are needed, on all cores.
//!
//! ```
//! use tensorcask::{Conversion, DType, Map, Tensor, Value, WriteOptions, s};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (npz, half) = (folder.path().join("model.npz"), folder.path().join("half.safetensors"));
//! let embedding = Tensor::from_vec((0..4000).map(|n| n as f32).collect(), &[1000, 4])?;
//! tensorcask::save(&npz, &Value::from(Map::from_iter([("embedding", embedding)])))?;
//!
//! let model = tensorcask::open(&npz)?;
//! let rows = model.tensor("embedding")?.slice(s![10..12, ..;2])?.load()?;
//! assert_eq!(rows.to_vec::<f32>()?, [40.0, 42.0, 44.0, 46.0]);
//!
//! Conversion::new().dtype(DType::BFloat16).save(&[model], &half, &WriteOptions::new())?;
//! # Ok::<(), tensorcask::Error>(())
//! ```
//!
//! # Errors
//!
//! There is one [`Error`], which names the file, the tensor and the cause, and has an [`ErrorKind`]. No input causes a panic.
//!
//! - A **read** fails with `Io` if the storage does or the file has been changed in place; with `Truncated`, `Corrupt` or
//!   `Checksum` if the file is damaged; with `LimitExceeded` past one of the [`Limits`]; and with `Cancelled` if the progress
//!   callback says so.
//! - A **write** fails if reading its tensors does, and with `NotFound` or `Io` if the storage does. The old file stays.

#![warn(clippy::missing_errors_doc)]

#[cfg(target_endian = "big")]
compile_error!("tensorcask reads big-endian files, but runs only on little-endian machines");

mod archive;
mod buffer;
mod codec;
pub mod dataset;
mod dtype;
mod engine;
mod error;
mod formats;
#[cfg(fuzzing)]
pub mod fuzzing;
mod inspect;
mod kernels;
mod labelled;
mod layout;
mod limits;
mod lru;
mod parallel;
mod sparse;
mod storage;
mod tensor;
mod tree;
mod zip;

pub use archive::{
    Archive, Change, Chunks, Conversion, DimNames, FolderSave, OpenOptions, SetSave, ShardTicket, TensorTicket,
    WriteOptions, Writer, append, load, open, save, truncate,
};
pub use archive::{MapView, Savable, TensorView};
#[doc(hidden)]
pub use buffer::dlpack;
pub use codec::Compression;
pub use dtype::{DType, DTypeKind, Field, Quantization, Record, TimeUnit};
pub use engine::{Destination, LazyTensor};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "arrow-60")]
pub use formats::arrow::arrays as arrow_60;
pub use formats::{ByteOrder, Format};
pub use inspect::{Comparison, Deviation, Diff, Histogram, Stats, Suggestion, TensorDiff, diff, stats};
#[cfg(feature = "plot")]
pub use inspect::{Plot, PlotColors, PlotKind};
pub use labelled::{
    BlockValues, Closeness, DifferentKeys, JoinOptions, LabelAxis, Labels, MergeOptions, TensorBlock, TensorMap,
};
pub use layout::Index;
pub use limits::{Limits, parse_size};
pub use parallel::Progress;
pub use sparse::{SparseLayout, SparseTensor};
pub use storage::{Source, absolute_path, display_name};
pub use tensor::{Element, Row, Tensor};
pub use tree::serde::{from_value, to_value, with};
pub use tree::{Key, Map, Number, PythonTypes, Value};

/// The examples of the last release, which must go on working.
#[cfg(all(doctest, feature = "arrow-60", feature = "ndarray-0_17", feature = "plot"))]
#[doc = include_str!("../../../tests/released/rust.md")]
struct ReleasedExamples;

/// The program in the manual.
#[cfg(all(doctest, feature = "ndarray-0_17"))]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
