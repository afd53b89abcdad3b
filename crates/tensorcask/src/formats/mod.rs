//! The file formats. Each says where bytes lie and how they are coded, and leaves the reading to the engine.
//!
//! A new format is a module with a [`Handler`], and a line in the table below.

pub(crate) mod arrow;
mod byte_order;
mod cask;
mod cursor;
mod detect;
mod flat;
mod gguf;
mod gzip;
mod hpt;
mod input;
mod locate;
mod mts;
mod npy;
mod npz;
mod remote_npz;
mod safetensors;
mod scalars;
mod scipy;
pub(crate) mod shards;
mod tally;
pub(crate) mod tar;
mod ten;
mod torch;
mod zipped;

use std::{fmt, fs::File, path::Path, str::FromStr, sync::Arc};

use once_cell::race::OnceBox;

pub use byte_order::ByteOrder;
pub(crate) use flat::Flat;
pub(crate) use input::{Input, Settings, stem_of};

use crate::{
    codec::Compression,
    engine::LazyTensor,
    error::{Error, Result, err},
    parallel::Job,
    storage::Output,
    tree::{Map, PythonTypes, Value},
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
    /// PyTorch's checkpoints, as one file or a sharded set. Nothing in their pickles is run.
    Torch => torch::Torch,
    /// GGUF, as one file or a split set. It is only read.
    Gguf => gguf::Gguf,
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

/// What a file holds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    pub(crate) root: Value,
    pub(crate) metadata: Map,
    pub(crate) types: PythonTypes,
    /// What was skipped.
    pub(crate) warnings: Vec<String>,
    /// The formats whose readers would miss data that was skipped, such as the images of a tar file.
    pub(crate) incomplete_as: &'static [Format],
    /// How to compress if the file is written anew.
    pub(crate) compression: Compression,
    pub(crate) has_checksums: bool,
    /// Whether the contents come from several files.
    pub(crate) is_set: bool,
    /// A hash of the versions of those files.
    pub(crate) versions: u32,
    /// What the user should know about how they were fetched.
    pub(crate) notice: Option<&'static str>,
    /// The most bytes that the tensors may add up to, if a file has set a bound.
    pub(crate) vouched: Option<u64>,
}

impl Contents {
    pub(crate) fn of(root: impl Into<Value>) -> Self {
        Self { root: root.into(), ..Self::default() }
    }

    pub(crate) fn with_root(&self, root: Value) -> Self {
        Self {
            root,
            metadata: self.metadata.clone(),
            types: self.types.clone(),
            warnings: self.warnings.clone(),
            ..*self
        }
    }
}

/// A root whose values are made only when they are asked for.
pub(crate) trait OnDemand: Send + Sync {
    fn get(&self, name: &str) -> Option<&Value>;

    fn root(&self) -> &Value;
}

impl fmt::Debug for dyn OnDemand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnDemand")
    }
}

/// What to write.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) root: &'a Value,
    pub(crate) metadata: &'a Map,
    pub(crate) types: &'a PythonTypes,
    /// The name of a root that is a lone tensor, for formats that need one.
    pub(crate) stem: &'a str,
    /// What joins the keys of a path, for formats without nesting.
    pub(crate) separator: char,
    pub(crate) byte_order: ByteOrder,
    pub(crate) compression: Compression,
}

impl<'a> Request<'a> {
    /// A tree alone, with every default.
    pub(crate) fn plain(root: &'a Value, stem: &'a str) -> Self {
        static NOTHING: OnceBox<(Map, PythonTypes)> = OnceBox::new();
        let (metadata, types) = NOTHING.get_or_init(Box::default);
        Self {
            root,
            metadata,
            types,
            stem,
            separator: '/',
            byte_order: ByteOrder::Little,
            compression: Compression::None,
        }
    }
}

type Write<'a> = Box<dyn FnOnce(&mut Output<'_>, &Job) -> Result<()> + 'a>;

/// A write that has passed every check that can be made without reading a tensor.
pub(crate) struct Plan<'a> {
    /// What the format has no place for, each as a sentence.
    pub(crate) losses: Vec<String>,
    pub(crate) write: Write<'a>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(losses: Vec<String>, write: impl FnOnce(&mut Output<'_>, &Job) -> Result<()> + 'a) -> Self {
        Self { losses, write: Box::new(write) }
    }
}

/// Rows for a tensor that a file has. Their dtype and shape have been checked.
pub(crate) struct Rows {
    pub(crate) old: LazyTensor,
    pub(crate) added: LazyTensor,
    /// Both joined, as it stands in the new tree.
    pub(crate) grown: LazyTensor,
}

/// What an append adds to a file that is locked for it.
pub(crate) struct Growth<'a> {
    /// Open for reading and writing.
    pub(crate) file: &'a File,
    pub(crate) input: &'a Input<'a>,
    /// What was read from `input`.
    pub(crate) old: &'a Contents,
    pub(crate) rows: &'a [Rows],
    /// Whether these rows are all that changes.
    pub(crate) is_only_rows: bool,
    /// What the user asked for, if not to follow the file.
    pub(crate) compression: Option<Compression>,
    pub(crate) sync: bool,
}

pub(crate) trait Handler: Sync {
    fn name(&self) -> &'static str;

    /// In lower case, without the dot.
    fn extensions(&self) -> &'static [&'static str];

    fn probe(&self, input: &Input<'_>) -> Match;

    /// Reads the index, and no tensor.
    fn read(&self, input: &Input<'_>) -> Result<Contents>;

    /// As [`read`](Self::read) with the root apart, for a file where that saves much. `None` leaves it to `read`.
    fn read_on_demand(&self, _input: &Input<'_>) -> Option<(Contents, Arc<dyn OnDemand>)> {
        None
    }

    /// Refuses what the format cannot hold exactly.
    fn plan<'a>(&self, request: Request<'a>) -> Result<Plan<'a>>;

    /// Whether `read` sees to it that no stored byte serves two different tensors. Such a file may hold all that its
    /// codecs can, which is more than the general bound.
    fn accounts_for_tensors(&self) -> bool {
        false
    }

    /// Whether compression means a gzip wrapper, which the file's name should then show.
    fn compresses_whole(&self) -> bool {
        false
    }

    /// Whether the format has no nesting, so that its names stand for paths.
    fn is_flat(&self) -> bool {
        false
    }

    /// The name that `name` also stands for in a look-up.
    fn alias<'a>(&self, _name: &'a str) -> Option<&'a str> {
        None
    }

    /// Whether a file's one tensor is stored without its name.
    fn drops_name(&self) -> bool {
        false
    }

    /// Whether there are tensors that a file can hold only if it holds nothing else.
    fn holds_some_only_alone(&self) -> bool {
        false
    }

    /// The format that such a file opens as, if it is another one.
    fn opens_as(&self) -> Option<Format> {
        None
    }

    fn writes_big_endian(&self) -> bool {
        false
    }

    /// Whether a copy in this format must lose nothing at all, not even what describes the files of a set.
    fn holds_everything(&self) -> bool {
        false
    }

    /// Whether readers look in its metadata for what safetensors has there: the framework, and the names of ties.
    fn has_model_metadata(&self) -> bool {
        false
    }

    /// Whether a file that is named like a shard is a part of a model, which is of no use alone.
    fn holds_models(&self) -> bool {
        self.can_shard()
    }

    /// Changes a tree into the form in which the format holds it, where that loses nothing.
    fn adapt(&self, _root: &mut Value) {}

    /// Whether a set of such files with an index is a thing that others read.
    fn can_shard(&self) -> bool {
        false
    }

    /// Appends without writing the file anew, such that a kill leaves the old or the new contents.
    /// Gives false, having changed nothing, if it cannot. `whole` is what the file should hold afterwards.
    fn append_in_place(&self, _growth: &Growth<'_>, _whole: Request<'_>, _job: &Job) -> Result<bool> {
        Ok(false)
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
        Self::ALL.iter().copied().find(|format| format.handler().extensions().contains(&extension))
    }

    pub(crate) fn names() -> String {
        Self::ALL.iter().map(|format| format.handler().name()).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.handler().name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let by_name = Self::ALL.iter().copied().find(|format| format.handler().name().eq_ignore_ascii_case(text));
        let found = by_name.or_else(|| Self::from_path(format!("x.{text}")));
        found.ok_or_else(|| err!(InvalidArgument, "unknown format {text:?}; there are {}", Self::names()))
    }
}
