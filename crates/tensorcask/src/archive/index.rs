//! Makes a set of files that were written apart, perhaps on many machines.

use std::{collections::HashSet, path::Path};

use indexmap::IndexMap;

use super::{WriteOptions, writer::pattern_of};
use crate::{
    engine::LazyTensor,
    error::{Result, bail},
    formats::{Input, Settings, shards},
    storage::{self, Commit, Index, local_path},
};

/// ```
/// use tensorcask::{Map, Tensor, Value, WriteOptions};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let (options, files) = (WriteOptions::new(), ["x-1-of-2.npz", "x-2-of-2.npz"]);
/// let rows = Value::from(Map::from_iter([("x", Tensor::from_vec(vec![1, 2, 3], &[3])?)]));
/// match files.iter().try_for_each(|file| options.save(file, &rows)) {
///     Ok(()) => options.save_index("x.npz", &files)?,
///     Err(_) => options.discard_shards("x.npz", &files),
/// }
/// assert_eq!(tensorcask::open("x.npz")?.tensor("x")?.shape(), [6]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl WriteOptions {
    /// Writes the index of the set `path` over `files`, which lie in its folder and may have any format.
    /// A name that several of them have is one tensor: their rows, in this order.
    ///
    /// The set then replaces whatever stood under its name. Shards of an old set are removed if their names are like
    /// `m-00001-of-00009.cask` or `m-anything-00001-of-00009.cask`, for a `path` of `m.cask`.
    ///
    /// # Errors
    ///
    /// Fails if a file does not open, if parts of one tensor do not fit together, or if a [write](crate#errors) fails.
    pub fn save_index(&self, path: impl AsRef<Path>, files: &[impl AsRef<str>]) -> Result<()> {
        let path = &shards::single_path(&local_path(path.as_ref()));
        let files: Vec<&str> = files.iter().map(AsRef::as_ref).collect();
        self.index_over(path, &files).map_err(|error| error.in_file(path.display()))
    }

    /// Removes `files` that were written for the set `path`, when [`save_index`](Self::save_index) is not to follow.
    /// Those that the set's index names stay, as do those that are not named like its shards or cannot be removed.
    pub fn discard_shards(&self, path: impl AsRef<Path>, files: &[impl AsRef<str>]) {
        let (path, job) = (&shards::single_path(&local_path(path.as_ref())), self.workers.job(0));
        let Ok(in_use) = shards::files_of_set(path, false, &job) else { return };
        let ours = files.iter().map(AsRef::as_ref).filter(|file| shards::is_shard_of(path, file));
        for file in ours.map(|file| storage::beside(path, file)).filter(|file| !in_use.contains(file)) {
            let _ = storage::remove(&file);
        }
    }

    fn index_over(&self, path: &Path, files: &[&str]) -> Result<()> {
        let settings = Settings { workers: self.workers.clone(), ..Settings::default() };
        let (mut places, mut total) = (Vec::new(), 0u64);
        if files.is_empty() {
            bail!(InvalidArgument, "a set needs at least one part");
        }
        let mut others = IndexMap::new();
        let mut patterns: IndexMap<String, LazyTensor> = IndexMap::new();
        for &file in files {
            shards::check_stays_in_folder(file)?;
            if storage::beside(path, file) == path {
                bail!(InvalidArgument, "a set cannot have a part of its own name");
            }
            let (_, contents) = Input::of_path(&storage::beside(path, file), &settings)?.read()?;
            if contents.root.as_map().is_none() || !contents.root.is_container() {
                bail!(InvalidArgument, "the tensors in {file} have no names, which those of a set need");
            }
            for (name, value) in contents.root.leaves("") {
                let Some(tensor) = value.tensor().transpose()? else {
                    if others.insert(name.clone(), value.clone()).is_some_and(|earlier| earlier != *value) {
                        bail!(Lossy, "{name:?} differs among the parts, and has no rows to join; leave it out");
                    }
                    continue;
                };
                total = total.saturating_add(tensor.byte_len());
                match patterns.get(&name) {
                    Some(first) => first.check_appendable(tensor).map_err(|error| error.in_tensor(&name))?,
                    // Without its storage, so that not every shard stays open.
                    None => drop(patterns.insert(name.clone(), pattern_of(tensor)?)),
                }
                places.push((name, file));
            }
        }
        let job = self.workers.job(0);
        let members: HashSet<_> = files.iter().map(|file| storage::beside(path, file)).collect();
        let old_files = || {
            let mut old = shards::files_of_set(path, true, &job)?;
            old.retain(|file| !members.contains(file));
            Ok(old)
        };
        let text = |_: &[String]| {
            shards::index_text(&self.metadata, total, places.iter().map(|(name, file)| (&**name, *file)))
        };
        let index = Index { path: &shards::index_paths(path)[0], text: &text };
        let transaction = storage::begin(path, self.durability, &old_files, &job)?;
        members.iter().try_for_each(|member| transaction.adopt(member))?;
        transaction.commit(Commit { old_files: Some(&old_files), index: Some(index), ..Commit::default() })
    }
}
