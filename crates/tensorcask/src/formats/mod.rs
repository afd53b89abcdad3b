//! The file formats. Each says where bytes lie and how they are coded, and leaves the reading to the engine.
//!
//! A new format is a module with a [`Handler`], and a line in the table below.

mod anndata;
pub(crate) mod arrow;
mod attempts;
mod byte_order;
mod cask;
mod cursor;
mod dcp;
mod detect;
mod document;
mod expansion;
mod flat;
pub(crate) mod gguf;
mod gzip;
mod hdf5;
mod hpt;
pub(crate) mod info;
mod input;
mod keras;
mod locate;
mod mat;
mod metadata_dtypes;
mod mts;
mod netcdf;
mod npy;
mod npz;
mod onnx;
mod parquet;
mod safetensors;
pub(crate) mod scalars;
mod scipy;
pub(crate) mod shards;
mod strings;
pub(crate) mod tar;
mod ten;
pub(crate) mod ties;
mod torch;
mod zarr;
mod zip_folder;
mod zipped;

use std::{any::Any, collections::HashMap, fmt, fs::File, path::Path, str::FromStr, sync::Arc};

pub use byte_order::ByteOrder;
pub(crate) use dcp::is_rank_file;
pub(crate) use document::{Document, Provenance};
pub(crate) use flat::Flat;
pub(crate) use info::{Info, Metadata, Names, Sets, TIME};
pub(crate) use input::{Input, Settings, stem_of};
pub(crate) use metadata_dtypes::{MetadataDTypes, fits_dtype};

use crate::{
    codec::Compression,
    engine::LazyTensor,
    error::{Error, Result, err},
    parallel::Job,
    storage::{FolderUpdate, FolderWriter, Medium, Output},
    tree::{Map, Value},
};

macro_rules! formats {
    ($($(#[$doc:meta])* $variant:ident => $handler:expr,)*) => {
        /// A file format. It parses from, and prints as, its name in lower case.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$doc])* $variant,)*
        }

        impl Format {
            /// In the order in which they are tried on a file.
            const ALL: &[Self] = &[$(Self::$variant),*];

            pub(crate) fn handler(self) -> &'static dyn Handler {
                match self {
                    $(Self::$variant => &$handler,)*
                }
            }
        }
    };
}

formats! {
    /// A WebDataset shard, or the shards of a wids index.
    Tar => tar::Tar,
    /// tensorcask's own .cask, which holds every value and dtype.
    Cask => cask::Cask,
    /// safetensors, as one file or a sharded set.
    Safetensors => safetensors::Safetensors,
    /// metatensor's .mts: a TensorMap, a TensorBlock or Labels.
    Mts => mts::Mts,
    /// NumPy's .npy, with one array or several in a row, perhaps gzipped.
    Npy => npy::Npy,
    /// The folder of `torch.distributed.checkpoint`, whose pieces are read as whole tensors.
    Dcp => dcp::Dcp,
    /// PyTorch's checkpoints, as one file or a sharded set. Nothing in their pickles is run.
    Torch => torch::Torch,
    /// GGUF, as one file or a split set. No architecture is mapped: names and metadata are written as given.
    Gguf => gguf::Gguf,
    /// Keras' .keras, which is only read.
    Keras => keras::Keras,
    /// Zarr version 3: a folder, or for reading a zip file.
    Zarr => zarr::Version::V3,
    /// Zarr version 2, whose name is `zarr2`.
    Zarr2 => zarr::Version::V2,
    /// NumPy's .npz.
    Npz => npz::Npz,
    /// The hpt crate's files, of either kind. What is written is the tree that its `derive(Load)` reads.
    Hpt => hpt::Hpt,
    /// For writing: tensors by name, as the hpt crate's `TensorLoader` reads them. Such a file opens as `Hpt`.
    Ftz => hpt::Ftz,
    /// WebDataset's .ten.
    Ten => ten::Ten,
    /// An Arrow IPC file, or Feather V2. All Arrow formats need the feature `arrow`.
    Arrow => arrow::Arrow::File,
    /// An Arrow IPC stream, whose name is `arrows`.
    ArrowStream => arrow::Arrow::Stream,
    /// Arrow's Tensor and SparseTensor messages, whose name is `tensor`.
    ArrowTensor => arrow::Arrow::Tensors,
    /// MATLAB's .mat, of version 5 or 7.3. It is only read.
    Mat => mat::Mat,
    /// NetCDF. The classic versions are only read, and NetCDF-4 is written too.
    Netcdf => netcdf::Netcdf,
    /// HDF5.
    Hdf5 => hdf5::Hdf5,
    /// The weights of an ONNX model, also in external data. It is only read.
    Onnx => onnx::Onnx,
    /// A Parquet table, as one file or a folder of parts. It needs the feature `parquet`.
    Parquet => parquet::Parquet,
}

/// How well the contents of a file fit a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Match {
    No,
    /// A weak sign, or the start of a cut file. It counts only if no format is sure.
    Maybe,
    Yes,
}

impl Match {
    /// For a format that starts with `magic`.
    pub(crate) fn of_magic(head: &[u8], magic: &[u8]) -> Self {
        match head {
            _ if head.starts_with(magic) => Self::Yes,
            [_, ..] if magic.starts_with(head) => Self::Maybe,
            _ => Self::No,
        }
    }
}

/// A root whose values are made only when they are asked for.
pub(crate) trait OnDemand: Send + Sync {
    fn get(&self, name: &str) -> Option<&Value>;

    fn root(&self) -> &Value;

    /// The root without values that are costly to make and not wanted, where there are such.
    fn root_of(&self, _is_wanted: &dyn Fn(&str) -> bool) -> Option<Value> {
        None
    }

    /// The attributes of one value, where those are read on demand too.
    fn attributes_of(&self, _name: &str) -> Option<&Map> {
        None
    }

    /// All of the document, where more than its root is read on demand.
    fn document(&self) -> Option<&Document> {
        None
    }
}

impl fmt::Debug for dyn OnDemand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnDemand")
    }
}

type Write<'a> = Box<dyn FnOnce(&mut Output<'_>, &Job) -> Result<()> + 'a>;
type WriteFolder<'a> = Box<dyn FnOnce(&dyn FolderWriter, &Job) -> Result<()> + 'a>;

/// A write that has passed every check that can be made without reading a tensor.
pub(crate) struct Plan<'a> {
    /// What the format has no place for, each as a sentence.
    pub(crate) losses: Vec<String>,
    pub(crate) write: Write<'a>,
    /// For a format that is a [`folder`](Info::folder). A save to a path takes this in place of `write`.
    pub(crate) write_folder: Option<WriteFolder<'a>>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(losses: Vec<String>, write: impl FnOnce(&mut Output<'_>, &Job) -> Result<()> + 'a) -> Self {
        Self { losses, write: Box::new(write), write_folder: None }
    }

    /// For a format that is a folder. `write` gives the markers last.
    pub(crate) fn folder(losses: Vec<String>, write: impl FnOnce(&dyn FolderWriter, &Job) -> Result<()> + 'a) -> Self {
        let refuse = |_: &mut Output<'_>, _: &Job| Err(err!(Unsupported, "this format is a folder; save it to a path"));
        Self { write_folder: Some(Box::new(write)), ..Self::new(losses, refuse) }
    }
}

/// Rows for a tensor that a file has. Their dtype and shape have been checked. A truncation adds none, and its
/// `grown` is the first rows of `old`.
pub(crate) struct Rows {
    pub(crate) old: LazyTensor,
    pub(crate) added: LazyTensor,
    /// Both joined, as it stands in the new tree.
    pub(crate) grown: LazyTensor,
}

impl Rows {
    pub(crate) fn is_truncation(&self) -> bool {
        self.grown.shape()[0] < self.old.shape()[0]
    }
}

/// What an append adds to a file that is locked for it.
pub(crate) struct FileAppend<'a> {
    /// Open for reading and writing.
    pub(crate) file: &'a File,
    pub(crate) input: &'a Input<'a>,
    /// What was read from `input`.
    pub(crate) old: &'a Document,
    pub(crate) rows: &'a [Rows],
    /// Whether these rows are all that changes.
    pub(crate) is_only_rows: bool,
    /// What the user asked for, if not to follow the file.
    pub(crate) compression: Option<Compression>,
    pub(crate) sync: bool,
}

/// What an append adds to a file that is locked for it, and has not been read.
pub(crate) struct Addition<'a> {
    pub(crate) input: &'a Input<'a>,
    pub(crate) new: &'a Document,
    /// What the user asked for, if not to follow the file.
    pub(crate) compression: Option<Compression>,
    /// Whether some names may be overwritten, so that a group which the file has need not stay.
    pub(crate) replaces: bool,
    pub(crate) sync: bool,
}

/// What an addition has learned about the file as it leaves it, which spares the next one the reading of the index.
pub(crate) struct Summary {
    value: Box<dyn Any + Send>,
    /// About how much memory it takes.
    pub(crate) bytes: u64,
}

impl Summary {
    fn new(value: impl Any + Send, bytes: usize) -> Self {
        Self { value: Box::new(value), bytes: bytes as u64 }
    }

    fn into_value<T: Any>(self) -> Option<T> {
        self.value.downcast().ok().map(|value| *value)
    }
}

/// What an append adds to a folder that is locked for it.
pub(crate) struct FolderAppend<'a> {
    pub(crate) update: &'a FolderUpdate,
    pub(crate) input: &'a Input<'a>,
    /// What was read from `input`.
    pub(crate) old: &'a Document,
    pub(crate) rows: &'a [Rows],
}

/// A tensor that a plan leaves for others to write.
pub(crate) struct Deferred {
    pub(crate) name: String,
    /// A part is made of whole boxes of this shape, but for those at the edges.
    pub(crate) unit: Vec<usize>,
    /// All that [`Handler::write_part`] needs to know.
    pub(crate) description: String,
}

/// A format. The methods with a body are optional.
pub(crate) trait Handler: Sync {
    fn info(&self) -> &'static Info;

    /// Looks at a file or a folder.
    fn probe(&self, input: &Input<'_>) -> Match;

    /// Reads the index, and no tensor.
    fn read(&self, input: &Input<'_>) -> Result<Document>;

    /// Refuses what the format cannot hold exactly. What its `info` rules out has been seen to already.
    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>>;

    /// Refuses a path at which a write would harm what lies around it.
    fn check_target(&self, _path: &Path, _settings: &Settings) -> Result<()> {
        Ok(())
    }

    /// What the user should know about the file that `document` becomes, although nothing is lost.
    fn advice(&self, _document: &Document) -> Option<String> {
        None
    }

    /// As [`read`](Self::read) with the root apart, for a file where that saves much. `None` leaves it to `read`.
    fn read_on_demand(&self, _input: &Input<'_>) -> Option<(Document, Arc<dyn OnDemand>)> {
        None
    }

    /// Whether one of the next two may add new names to `input` in less time than it takes to [`read`](Self::read) it.
    fn adds_without_reading(&self, _input: &Input<'_>) -> bool {
        false
    }

    /// As [`append_in_place`](Self::append_in_place). Returns `None` if the file has one of the names, or if there is
    /// more to do than to add them. `known` is from the last addition, if the file looks as that left it.
    fn add_in_place(
        &self,
        _file: &dyn Medium,
        _addition: &Addition<'_>,
        _known: Option<Summary>,
        _job: &Job,
    ) -> Result<Option<Summary>> {
        Ok(None)
    }

    /// As [`add_in_place`](Self::add_in_place), by the write of a new file that leaves nothing out.
    fn plan_addition<'a>(&self, _addition: &Addition<'a>) -> Result<Option<Plan<'a>>> {
        Ok(None)
    }

    /// Whether one of the next two can add rows to a file.
    fn grows_in_place(&self) -> bool {
        false
    }

    /// Appends without writing the file anew, such that a kill leaves the old or the new contents.
    /// Returns `false`, having changed nothing, if it cannot. `whole` is what the file should hold afterwards.
    fn append_in_place(&self, _growth: &FileAppend<'_>, _whole: &Document, _job: &Job) -> Result<bool> {
        Ok(false)
    }

    /// As [`append_in_place`](Self::append_in_place), for a format that is a folder.
    fn append_to_folder(&self, _growth: &FolderAppend<'_>, _whole: &Document, _job: &Job) -> Result<bool> {
        Ok(false)
    }

    /// As [`plan`](Self::plan) for a folder, but without the data of the tensors that `blocks` names. Other processes
    /// will write those, in parts of about the given shapes.
    fn plan_deferring<'a>(
        &self,
        _document: &'a Document,
        _blocks: &HashMap<String, Vec<usize>>,
    ) -> Result<(Plan<'a>, Vec<Deferred>)> {
        Err(err!(Unsupported, "{} cannot be written in parts; write .zarr", self.info().name))
    }

    /// Writes a part of a [`Deferred`] tensor, given with its origin.
    fn write_part(
        &self,
        _description: &str,
        _part: (&[usize], &LazyTensor),
        _folder: &dyn FolderWriter,
        _job: &Job,
    ) -> Result<()> {
        Err(err!(Unsupported, "{} cannot be written in parts", self.info().name))
    }
}

impl Format {
    /// The format that the extension of `path` stands for. A last `.gz` or `.index.json` is looked past.
    ///
    /// ```
    /// use tensorcask::Format;
    ///
    /// assert_eq!(Format::from_path("rows.npy.gz"), Some("npy".parse()?));
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn from_path(path: impl AsRef<Path>) -> Option<Self> {
        let name = path.as_ref().file_name()?.to_string_lossy().to_ascii_lowercase();
        let name = shards::single_name(&name).unwrap_or(name);
        let name = name.strip_suffix(".gz").unwrap_or(&name);
        let (_, extension) = name.rsplit_once('.')?;
        Self::ALL.iter().copied().find(|format| format.info().extensions.contains(&extension))
    }

    /// Whether tensors and groups can have attributes in this format.
    pub fn has_attributes(self) -> bool {
        self.info().attributes
    }

    /// Whether the axes of tensors can have names in this format.
    pub fn has_dim_names(self) -> bool {
        self.info().dim_names
    }

    /// Returns `true` if the format is a folder of files, which can only be written to a path.
    ///
    /// ```
    /// assert!(tensorcask::Format::Zarr.is_folder());
    /// ```
    pub fn is_folder(self) -> bool {
        self.info().folder.is_some()
    }

    /// The format that holds any tree.
    pub(crate) fn native() -> Self {
        Self::Cask
    }

    /// The format that is a folder, if one has a file called `name` as its marker.
    pub(crate) fn of_marker(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.info().folder.is_some_and(|it| it.markers.contains(&name)))
    }

    pub(crate) fn info(self) -> &'static Info {
        self.handler().info()
    }

    /// Checks that the format can hold `document`, which has been [adapted](Info::adapt) to it.
    pub(crate) fn plan(self, document: &Document) -> Result<Plan<'_>> {
        let losses = self.info().losses(document)?;
        let mut plan = self.handler().plan(document)?;
        plan.losses.extend(losses);
        Ok(plan)
    }

    /// The names of the files that show a folder to be of some format.
    fn folder_markers() -> Vec<&'static str> {
        let layouts = Self::ALL.iter().filter_map(|format| format.info().folder);
        let mut markers: Vec<_> = layouts.flat_map(|layout| layout.markers).copied().collect();
        markers.sort_unstable();
        markers.dedup();
        markers
    }

    pub(crate) fn names() -> String {
        Self::ALL.iter().map(|format| format.info().name).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.info().name)
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let by_name = Self::ALL.iter().copied().find(|format| format.info().name.eq_ignore_ascii_case(text));
        let found = by_name.or_else(|| Self::from_path(format!("x.{text}")));
        found.ok_or_else(|| err!(InvalidArgument, "unknown format {text:?}; there are {}", Self::names()))
    }
}
