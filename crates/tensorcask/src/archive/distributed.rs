//! Saves that many processes write together, perhaps on many machines.
//!
//! One process begins the save and hands out tickets, which can be sent as text. When every part has been written, it
//! commits. Until then the old contents stay, and a save that is dropped takes its parts with it.

use std::{
    collections::HashMap,
    ffi::OsString,
    fmt,
    hash::{BuildHasher, RandomState},
    path::{Path, PathBuf},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use super::WriteOptions;
use crate::{
    engine::LazyTensor,
    error::{Error, Result, bail, err},
    formats::{Deferred, Format, shards},
    storage::{self, Durability, FolderTransaction, absolute_path},
    tree::Value,
};

/// A folder whose tensors are written in parts. See [`WriteOptions::begin_folder`].
///
/// ```
/// use tensorcask::{DType, Map, Tensor, TensorTicket, Value, WriteOptions};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let outline = Tensor::zeros(DType::Int32, &[])?.as_strided(&[4, 2], &[0, 0], 0)?;
/// let tree = Value::from(Map::from_iter([("x", outline)]));
/// let save = WriteOptions::new().begin_folder("x.zarr", &tree, [("x", &[2, 2][..])])?;
/// let (ticket, unit) = save.ticket("x")?;
/// assert_eq!(unit, [2, 2]);
///
/// let sent: TensorTicket = ticket.to_string().parse()?;
/// for row in [0, 2] {
///     sent.write(&[row, 0], &Tensor::from_vec(vec![row as i32; 4], &[2, 2])?.into(), &WriteOptions::new())?;
/// }
/// save.commit()?;
/// assert_eq!(tensorcask::open("x.zarr")?.tensor("x")?.load()?.to_vec::<i32>()?, [0, 0, 0, 0, 2, 2, 2, 2]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[must_use = "nothing changes until `commit` is called"]
pub struct FolderSave {
    path: PathBuf,
    format: Format,
    id: String,
    deferred: Vec<Deferred>,
    transaction: Box<dyn FolderTransaction>,
}

/// Lets any process write parts of one tensor of a [`FolderSave`]. It prints as, and parses from, text.
#[derive(Clone, Debug)]
pub struct TensorTicket(TensorTask);

#[derive(Clone, Debug, Deserialize, Serialize)]
struct TensorTask {
    path: OsString,
    format: String,
    id: String,
    name: String,
    description: String,
}

/// A sharded set whose files are written apart. See [`WriteOptions::begin_set`].
///
/// ```
/// use tensorcask::{Map, ShardTicket, Tensor, Value, WriteOptions};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let rows = Value::from(Map::from_iter([("x", Tensor::from_vec(vec![1, 2, 3], &[3])?)]));
/// let save = WriteOptions::new().begin_set("x.npz", 2)?;
/// for ticket in save.tickets() {
///     let sent: ShardTicket = ticket.to_string().parse()?;
///     sent.write(|path| tensorcask::save(path, &rows))?;
/// }
/// save.commit()?;
/// assert_eq!(tensorcask::open("x.npz")?.tensor("x")?.shape(), [6]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing changes until `commit` is called"]
pub struct SetSave {
    options: WriteOptions,
    path: PathBuf,
    /// A file that exists for as long as the save lasts.
    sign: String,
    shards: Vec<String>,
    process: u32,
}

/// Lets any process write one shard of a [`SetSave`]. It prints as, and parses from, text.
#[derive(Clone, Debug)]
pub struct ShardTicket(ShardTask);

#[derive(Clone, Debug, Deserialize, Serialize)]
struct ShardTask {
    path: OsString,
    sign: String,
    shard: String,
}

impl WriteOptions {
    /// Begins to save `outline` as a folder. `blocks` names the tensors that others will write, each with the shape of
    /// the parts that they have of it. Of those tensors only the dtype, the shape and the settings count. A lone tensor
    /// has the empty name. All else is written now.
    ///
    /// # Errors
    /// As for [`save`](Self::save); and if the format cannot be written in parts, or a block fits no tensor.
    pub fn begin_folder<'a>(
        &self,
        path: impl AsRef<Path>,
        outline: &Value,
        blocks: impl IntoIterator<Item = (&'a str, &'a [usize])>,
    ) -> Result<FolderSave> {
        let path = absolute_path(path);
        let begin = || {
            let (format, document) = self.prepare(&path, self.document_of(crate::tree::serde::to_tree(outline)?))?;
            format.handler().check_target(&path, &self.settings())?;
            let mut shapes = HashMap::new();
            for (name, block) in blocks {
                let value = if name.is_empty() { Some(&document.root) } else { document.root.get(name) };
                if value.and_then(Value::as_tensor).is_none_or(|tensor| tensor.rank() != block.len()) {
                    bail!(InvalidArgument, "{name:?} is no tensor of {} axes", block.len());
                }
                shapes.insert(name.to_owned(), block.iter().map(|&len| len.max(1)).collect());
            }
            let (mut plan, deferred) = format.handler().plan_deferring(&document, &shapes)?;
            plan.losses.extend(format.info().losses(&document)?);
            self.accept(plan.losses)?;
            let (Some(layout), Some(write)) = (format.info().folder, plan.write_folder) else {
                bail!(Unsupported, "{format} is no folder");
            };
            let job = self.workers.job(0);
            let (transaction, id) = storage::share_folder(&path, layout, self.durability, &job)?;
            write(&*transaction, &job)?;
            Ok(FolderSave { path: path.clone(), format, id, deferred, transaction })
        };
        begin().map_err(|error| error.in_file(path.display()))
    }

    /// Begins a set of `count` shards. They get new names, so that an old set stays whole meanwhile.
    ///
    /// # Errors
    /// If `count` is 0, if the name is not UTF-8, or if the folder cannot be written to.
    pub fn begin_set(&self, path: impl AsRef<Path>, count: usize) -> Result<SetSave> {
        let path = shards::single_path(&absolute_path(path));
        let begin = || {
            if count == 0 {
                bail!(InvalidArgument, "there is nothing to write");
            } else if self.format_for(&path)?.is_folder() {
                bail!(Unsupported, "a folder cannot be a shard of a set; write .cask");
            }
            let Some((stem, extension)) = shards::split_name(&path) else {
                bail!(InvalidArgument, "an index can only hold names that are UTF-8");
            };
            let random = RandomState::new().hash_one(()) as u32;
            let name = |number: usize| format!("{stem}-{random:08x}-{number:05}-of-{count:05}{extension}");
            let (options, shards) = (self.clone(), (1..=count).map(name).collect());
            let save = SetSave { options, path: path.clone(), sign: name(0), shards, process: std::process::id() };
            storage::write_file(
                &storage::beside(&path, &save.sign),
                b"\n",
                Durability::default(),
                &self.workers.job(0),
            )?;
            Ok(save)
        };
        begin().map_err(|error| error.in_file(path.display()))
    }
}

impl FolderSave {
    /// The ticket for the tensor called `name`, and its *unit*: a part starts at a multiple of that shape, and ends at
    /// one or at the tensor's edge.
    ///
    /// # Errors
    /// If no block was given for that name.
    pub fn ticket(&self, name: &str) -> Result<(TensorTicket, &[usize])> {
        let Some(Deferred { unit, description, .. }) = self.deferred.iter().find(|tensor| tensor.name == name) else {
            return Err(
                err!(NoSuchTensor, "no tensor called {name:?} is written in parts").in_file(self.path.display())
            );
        };
        let (path, format, id) = (self.path.clone().into(), self.format.to_string(), self.id.clone());
        Ok((TensorTicket(TensorTask { path, format, id, name: name.into(), description: description.clone() }), unit))
    }

    /// Puts the folder in place. The caller must know that every part has been written.
    ///
    /// # Errors
    /// As for the last step of any save.
    pub fn commit(self) -> Result<()> {
        self.transaction.commit().map_err(|error| error.in_file(self.path.display()))
    }
}

impl fmt::Debug for FolderSave {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FolderSave").field("path", &self.path).finish_non_exhaustive()
    }
}

impl TensorTicket {
    /// Writes the part that starts at `origin`. Doing so twice does no harm. Of `options`, only the threads and the
    /// progress callback count.
    ///
    /// # Errors
    /// If the part has another dtype or cuts a unit, if the save has ended or cannot be seen from here, or if a write fails.
    pub fn write(&self, origin: &[usize], part: &LazyTensor, options: &WriteOptions) -> Result<()> {
        let TensorTask { path, format, id, name, description } = &self.0;
        let (path, job) = (Path::new(path), options.workers.job(part.byte_len()));
        let write = || {
            let format: Format = format.parse()?;
            let layout = format.info().folder.ok_or_else(|| err!(InvalidArgument, "{format} is no folder"))?;
            let folder = storage::join_folder(path, layout, id, &job)?;
            format.handler().write_part(description, (origin, part), &*folder, &job)?;
            folder.commit()
        };
        write().map_err(|error| error.in_tensor(name).in_file(path.display()))
    }
}

impl SetSave {
    /// One for each shard, in the order of their rows.
    pub fn tickets(&self) -> Vec<ShardTicket> {
        let task = |shard: &String| ShardTask {
            path: self.path.clone().into(),
            sign: self.sign.clone(),
            shard: shard.clone(),
        };
        self.shards.iter().map(task).map(ShardTicket).collect()
    }

    /// Writes the index, as [`WriteOptions::save_index`] does.
    ///
    /// # Errors
    /// As for that, which includes a shard that is missing.
    pub fn commit(mut self) -> Result<()> {
        self.options.save_index(&self.path, &self.shards)?;
        self.shards.clear();
        Ok(())
    }
}

/// The sign goes first. So a shard that is finished later misses it, and removes itself.
impl Drop for SetSave {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let _ = storage::remove(&storage::beside(&self.path, &self.sign));
            if !self.shards.is_empty() {
                WriteOptions::new().discard_shards(&self.path, &self.shards);
            }
        }
    }
}

impl ShardTicket {
    /// Calls `save` with the path that the shard is to have, and returns its result.
    ///
    /// # Errors
    /// If `save` fails, or if the set's save has ended or cannot be seen from here. The shard is then removed.
    pub fn write<T, E: From<Error>>(&self, save: impl FnOnce(&Path) -> Result<T, E>) -> Result<T, E> {
        let (path, options) = (Path::new(&self.0.path), WriteOptions::new());
        let result = save(&storage::beside(path, &self.0.shard))?;
        if !storage::exists(&storage::beside(path, &self.0.sign), &options.workers.job(0))? {
            options.discard_shards(path, &[&self.0.shard]);
            return Err(storage::has_ended().in_file(path.display()).into());
        }
        Ok(result)
    }
}

macro_rules! as_text {
    ($($ticket:ident),*) => {$(
        impl fmt::Display for $ticket {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&serde_json::to_string(&self.0).map_err(|_| fmt::Error)?)
            }
        }

        impl FromStr for $ticket {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                serde_json::from_str(text).map(Self).map_err(|_| err!(InvalidArgument, "this is no ticket of a save"))
            }
        }
    )*};
}

as_text!(TensorTicket, ShardTicket);
