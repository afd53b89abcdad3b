//! Adding rows and tensors to a file, and taking steps off its series.

use std::{cell::Cell, path::Path};

use super::{
    Archive, Savable, WriteOptions,
    cf::{self, is_same},
    chunks::ChunkRules,
    merge::{Merged, Merger, regroup_lists},
    patterns::{Globs, Unmatched},
    save::save_folder,
    series::{self, Cuts, Step},
};
use crate::{
    engine::{ByIdentity, LazyTensor},
    error::{Error, Result, bail, err},
    formats::{Document, FileAppend, FolderAppend, Format, Input, Names, Plan, Rows, Settings, gguf::split, shards},
    labelled::check_tree,
    layout::tuple_text,
    storage::{AppendLock, FolderLayout, FolderUpdate},
    tree::{Map, PythonTypes, Value, check_distinct},
};

/// Adds to the file at `path`, or creates it. See [`WriteOptions::append`].
///
/// # Errors
///
/// As for [`WriteOptions::append`].
///
/// # Examples
///
/// ```
/// use tensorcask::Tensor;
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// for batch in 0..3 {
///     tensorcask::append("rows.npy", &Tensor::from_vec(vec![batch; 8], &[2, 4])?)?;
/// }
/// assert_eq!(tensorcask::load::<Tensor>("rows.npy")?.shape(), [6, 4]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub fn append<T: Savable + ?Sized>(path: impl AsRef<Path>, value: &T) -> Result<()> {
    WriteOptions::new().append(path, value)
}

/// Keeps the first `steps` of each series that [`WriteOptions::stack`] has written, and all of whatever else the file
/// holds. Whatever happens, the file has either all of its old steps or just these.
///
/// A series is a tensor whose first axis is called `time`, or the one tensor of a file that has no names.
///
/// # Errors
///
/// `OutOfBounds` if a series has fewer steps, `InvalidArgument` if there is none, `Unsupported` if the format does not
/// record which tensors are series, or if a [read or a write](crate#errors) fails.
///
/// # Examples
///
/// ```
/// use tensorcask::{Map, Tensor, Value, WriteOptions};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// tensorcask::save("run.cask", &Value::from(Map::from_iter([("x", Tensor::from_vec(vec![0.0, 0.5, 1.0], &[3])?)])))?;
/// for step in 0..3 {
///     let state = Map::from_iter([("u", Value::from(Tensor::from_vec(vec![step; 3], &[3])?)), ("t", step.into())]);
///     WriteOptions::new().stack(true).append("run.cask", &Value::from(state))?;
/// }
/// tensorcask::truncate("run.cask", 2)?;
/// WriteOptions::new().sync(false).truncate("run.cask", 1)?;
///
/// let run = tensorcask::open("run.cask")?;
/// assert_eq!((run.tensor("u")?.shape(), run.tensor("t")?.len(), run.tensor("x")?.len()), (&[1, 3][..], 1, 3));
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub fn truncate(path: impl AsRef<Path>, steps: usize) -> Result<()> {
    WriteOptions::new().truncate(path, steps)
}

/// What keeps other writers away during an append.
enum Lock {
    File(AppendLock),
    Folder(FolderUpdate),
}

/// What a file is to hold, and how that differs from what it does.
struct Change {
    whole: Document,
    rows: Vec<Rows>,
    /// Whether those are all that differs.
    is_only_rows: bool,
    losses: Vec<String>,
}

fn sharded() -> Error {
    err!(Unsupported, "a sharded set cannot be appended to; convert it together with the new tensors")
}

/// Gives new tensors that have no name of their own the name of the tensor that they extend.
fn named(old: &Archive, new: Document, is_unnamed: bool) -> Result<Map> {
    let is_lone = |value: &Value| value.tensor().is_some();
    // Where saving one tensor drops its name, the same call can add to that file.
    let loses_name =
        old.format.info().names == Names::None && matches!(new.root.leaves("")[..], [(_, only)] if is_lone(only));
    // A sparse matrix that is a whole file has no name there either.
    if old.root().is_sparse()
        && let [(_, rows)] = new.root.leaves("")[..]
        && (rows.is_sparse() && (!new.root.is_container() || old.format.info().holds_some_only_alone))
    {
        return Ok(Map::from_iter([(&*old.document.stem, rows.clone())]));
    }
    if is_lone(old.root()) && (is_unnamed || is_lone(&new.root) || loses_name) {
        let leaves = new.root.leaves("");
        let parts: Vec<_> =
            leaves.iter().filter_map(|(_, value)| value.tensor()).map(|part| part.cloned()).collect::<Result<_>>()?;
        return Ok(Map::from_iter([(&*old.document.stem, LazyTensor::concat(&parts)?)]));
    }
    match (&*new.stem, is_lone(&new.root)) {
        ("", true) => match &old.tensors()?[..] {
            [(only, _)] => Ok(new.root.into_map(only)),
            all => {
                bail!(InvalidArgument, "the file has {} tensors, so the rows must come with the name of one", all.len())
            }
        },
        ("", false) => Ok(new.root.into_map(&old.document.stem)),
        (stem, _) => Ok(new.root.into_map(stem)),
    }
}

/// The names that a flat format gives the leaves of `tree`, with its lists of scalars whole.
fn flattened(tree: Map, separator: char) -> Result<Map> {
    let tree = Value::Map(tree);
    let leaves = tree.leaves_joined("", separator);
    check_distinct(leaves.iter().map(|(name, _)| name.as_str()))?;
    Ok(regroup_lists(leaves.into_iter().map(|(name, value)| (name, value.clone())).collect(), separator))
}

impl WriteOptions {
    /// The globs of what is replaced, which read the names in these documents as `format` spells them, and those of
    /// them that match nothing.
    fn replaced(&self, old: Option<&Document>, new: &Document, format: Format) -> (Globs, Unmatched) {
        let (mut globs, mut unmatched) = (Globs::new(&self.replace), Unmatched::default());
        if globs.is_empty() {
            return (globs, unmatched);
        }
        let (mut names, separator) = (Vec::new(), if format.info().is_flat() { new.separator() } else { '/' });
        let documents = || old.into_iter().chain([new]);
        for document in documents() {
            document.root.for_each_leaf(&document.stem, separator, &mut |name, _| names.push(name.to_owned()));
        }
        let described = documents().map(|document| (&document.metadata, &document.attributes));
        for (metadata, attributes) in described.chain([(&self.metadata, &self.attributes)]) {
            names.extend(metadata.iter().map(|(key, _)| key.to_string()));
            for (name, entries) in attributes.iter() {
                names.extend(entries.as_map().into_iter().flat_map(Map::iter).map(|(key, _)| format!("{name}/{key}")));
            }
        }
        unmatched.add("replace pattern", globs.resolve(&names), &names);
        (globs, unmatched)
    }

    /// `dimension` is the user's name for the axis of steps.
    #[allow(clippy::mutable_key_type, reason = "only a tensor's label can change, and that is no part of its identity")]
    fn merge(
        &self,
        (old, format): (&Archive, Format),
        mut new: Document,
        is_unnamed: bool,
        replace: &Globs,
        dimension: Option<&str>,
        metadata: &mut Map,
    ) -> Result<Merged> {
        let separator = new.separator();
        format.info().adapt(&mut new);
        let is_lone = old.root().tensor().is_some() || old.root().is_sparse();
        // The paths of types start at the root, which is no map in either of these cases.
        let has_names = !is_lone && new.root.is_container();
        let new_types = if has_names { std::mem::take(&mut new.types) } else { PythonTypes::new() };
        let mut new = Value::Map(named(old, new, is_unnamed)?);
        let with_chunks = self.chunks.apply(format, &mut new, "")?;
        let (mut known, mut new) = (old.root().clone().into_map(&old.document.stem), new.into_map(""));
        self.name_appended_axes(&mut known, &mut new, replace)?;
        if format.info().is_flat() {
            (known, new) = (regroup_lists(known, separator), flattened(new, separator)?);
        }
        let is_list = old.root().as_list().is_some();
        let mut new = Value::Map(new);
        let step = self.stack.then(|| Step::fit(&old.document, &known.clone().into(), &mut new, replace, dimension));
        let step = step.transpose()?;
        let merger = Merger::new(known, old.python_types().clone(), replace);
        let mut merged = merger.merge(new.into_map(""), &new_types)?;
        step.map_or(Ok(()), |step| step.mark(&mut merged, metadata, format))?;
        for Rows { old, added, .. } in &merged.rows {
            if added.chunks() != old.chunks() && with_chunks.contains(&ByIdentity(added.clone())) {
                let chunks =
                    old.chunks().map_or("no chunks".into(), |shape| format!("chunks of {}", tuple_text(shape)));
                return Err(old.annotate(err!(
                    InvalidArgument,
                    "it has {chunks}, and so do new rows; convert it to change that"
                )));
            }
        }
        if let Value::Map(map) = &mut merged.root {
            if is_lone && map.len() == 1 {
                merged.root = map.remove(&old.document.stem).unwrap_or_default();
            } else if is_list && (0..map.len()).all(|position| map.get(&position.to_string()).is_some()) {
                merged.root = Value::List(map.iter().map(|(_, item)| item.clone()).collect());
            }
        }
        Ok(merged)
    }

    fn check_same_meaning(old: &Document, new: &Document, replaced: &Globs) -> Result<()> {
        for (name, attributes) in new.attributes.iter() {
            let name = name.to_string();
            let is_replaced = |key: &str| replaced.matches(&format!("{name}/{key}"));
            if let (Some(tensor), Some(attributes)) =
                (old.root.get(&name).and_then(Value::as_tensor), attributes.as_map())
            {
                cf::check_joinable(old.attributes_of(&name), attributes, is_replaced)
                    .map_err(|it| tensor.annotate(it))?;
            }
        }
        Ok(())
    }

    /// Moves the metadata and the attributes of `new` to `whole`, and returns a sentence for each that it has another
    /// value for.
    fn merge_attributes(&self, whole: &mut Document, new: &mut Document, replace: &Globs) -> Vec<String> {
        let mut conflicts = Vec::new();
        let mut whole_dtypes = std::mem::take(&mut whole.metadata_dtypes);
        let all =
            std::mem::take(&mut new.attributes).into_entries().map(|(name, map)| (name.to_string(), map.into_map("")));
        for (name, entries) in all.chain([(String::new(), new.metadata.clone())]) {
            let known = if name.is_empty() { Some(&whole.metadata) } else { whole.attributes_of(&name) };
            let mut added = Map::new();
            for (key, value) in entries.into_entries() {
                let full_name = if name.is_empty() { key.to_string() } else { format!("{name}/{key}") };
                let old = known.and_then(|known| known.get(&key.to_string()));
                if old.is_none() || replace.matches(&full_name) {
                    if name.is_empty() {
                        whole_dtypes
                            .set(&full_name, new.metadata_dtypes.get(&full_name).or(whole_dtypes.get(&full_name)));
                    }
                    added.insert(key, value);
                } else if !old.is_some_and(|old| is_same(old, &value)) && self.metadata.get(&full_name).is_none() {
                    conflicts.push(format!(
                        "the file keeps its own value for {full_name:?}, unless that is replaced (--replace)"
                    ));
                }
            }
            whole.add_attributes(&name, added);
        }
        whole.metadata_dtypes = whole_dtypes;
        conflicts
    }

    /// If `is_unnamed`, the names in `new` were made up from those of files with one tensor each.
    pub(super) fn append_document(&self, path: &Path, new: Document, is_unnamed: bool) -> Result<Vec<String>> {
        self.append_locked(path, new, is_unnamed).map_err(|error| error.in_file(path.display()))
    }

    /// As [`prepare`](Self::prepare), for the append that creates the file.
    fn prepare_first(&self, path: &Path, mut new: Document) -> Result<(Format, Document)> {
        if !self.stack {
            return self.prepare(path, new);
        }
        let format = self.format_for(path)?;
        let (replace, _) = self.replaced(None, &new, format);
        self.stack_step(&mut new, None, format, &replace)?;
        Self { dim_names: Default::default(), ..self.clone() }.prepare(path, new)
    }

    /// `None` if another appender has been quicker.
    fn create_unless_another_does(&self, path: &Path, new: &Document) -> Result<Option<Vec<String>>> {
        let is_late = Cell::new(false);
        let check = || {
            is_late.set(!self.durability.direct && path.exists());
            if is_late.get() { Err(err!(Io, "another writer has created it")) } else { Ok(()) }
        };
        let (format, new) = self.prepare_first(path, new.clone())?;
        match self.save_file(path, &new, format.plan(&new)?, Some(&check)) {
            Err(_) if is_late.get() => Ok(None),
            saved => saved.map(Some),
        }
    }

    /// The layout of the folder at `path`, or of the one that is to be created there.
    fn folder_layout(&self, path: &Path) -> Option<&'static FolderLayout> {
        let named = self.format_for(path).ok().and_then(|format| format.info().folder).filter(|_| !path.is_file());
        let found = || Input::of_path(path, &Settings::default()).ok()?.folder_format()?.info().folder;
        named.or_else(|| path.is_dir().then(found)?)
    }

    /// Waits for other writers. `None` if there is no file; a folder is locked even before it exists.
    fn lock(&self, path: &Path) -> Result<Option<Lock>> {
        let job = &self.workers.job(0);
        if self.max_shard_size.is_some() {
            Err(sharded())
        } else if let Some(layout) = self.folder_layout(path) {
            Ok(Some(Lock::Folder(FolderUpdate::lock(path, layout, self.durability, job)?)))
        } else if let Some(lock) = AppendLock::acquire(path, job)? {
            Ok(Some(Lock::File(lock)))
        } else if shards::index_paths(path).iter().any(|index| index.exists()) || !split::parts_of(path, job).is_empty()
        {
            Err(sharded())
        } else {
            Ok(None)
        }
    }

    pub(super) fn settings(&self) -> Settings {
        Settings { format: self.format, limits: self.limits, ..Settings::default() }
    }

    /// The file that is to be changed, and the format that it is to keep.
    fn read_old(&self, path: &Path, input: &Input<'_>) -> Result<(Archive, Format)> {
        let old = Archive::read(input)?;
        if old.document.provenance.is_set {
            return Err(sharded());
        }
        // Of two formats that open alike, only the name or the option tells which is to be kept.
        let named_format = self.format_for(path).ok().filter(|format| format.info().opens_as == Some(old.format));
        let format = named_format.unwrap_or(old.format);
        Ok((old, format))
    }

    fn append_locked(&self, path: &Path, mut new: Document, is_unnamed: bool) -> Result<Vec<String>> {
        let path = &shards::single_path(path);
        let lock = loop {
            match self.lock(path)? {
                Some(Lock::Folder(update)) if !update.exists() => {
                    let (format, new) = self.prepare_first(path, new)?;
                    format.handler().check_target(path, &self.settings())?;
                    let mut plan = format.plan(&new)?;
                    let losses = self.accept(std::mem::take(&mut plan.losses))?;
                    return save_folder(update.into_transaction()?, plan, &self.job(&new.root)).map(|()| losses);
                }
                Some(lock) => break lock,
                None => {
                    if let Some(losses) = self.create_unless_another_does(path, &new)? {
                        return Ok(losses);
                    }
                }
            }
        };
        let settings = self.settings();
        let input = Input::of_path(path, &settings)?;
        if let Lock::File(lock) = &lock
            && self.add_unread(path, lock, &input, &new)?
        {
            return Ok(Vec::new());
        }
        let (old, format) = self.read_old(path, &input)?;
        let (replace, unmatched) = self.replaced(Some(&old.document), &new, format);
        let dimension =
            if self.stack { self.stack_step(&mut new, Some(&old.document), format, &replace)? } else { None };
        Self::check_same_meaning(&old.document, &new, &replace)?;
        let mut whole = Document { is_dotted: new.is_dotted, ..old.document.with_root(Value::Null) };
        let losses = self.merge_attributes(&mut whole, &mut new, &replace);
        let Merged { root, types, rows, is_only_rows, has_grown } =
            self.merge((&old, format), new, is_unnamed, &replace, dimension.as_deref(), &mut whole.metadata)?;
        if let Some(sentence) = unmatched.sentences().first().filter(|_| has_grown) {
            bail!(
                NoSuchTensor,
                "{sentence}; correct it or leave it out, so that nothing grows in place of being replaced"
            );
        }
        if !rows.is_empty() {
            check_tree(&root).map_err(|error| error.context("rows cannot be appended to labelled values"))?;
        }
        (whole.root, whole.types) = (root, types);
        self.apply(path, lock, &input, (&old, format), Change { whole, rows, is_only_rows, losses })
    }

    pub(super) fn truncate_locked(&self, path: &Path, steps: usize) -> Result<()> {
        let path = &shards::single_path(path);
        let lock = self.lock(path)?.ok_or_else(|| err!(NotFound, "there is no such file"))?;
        let settings = self.settings();
        let input = Input::of_path(path, &settings)?;
        let (old, format) = self.read_old(path, &input)?;
        let mut whole = old.document.with_root(old.root().clone());
        let Cuts { dense: rows, has_sparse } = series::cut(&mut whole, format, steps)?;
        if rows.is_empty() && !has_sparse {
            return Ok(());
        }
        rows.iter().try_for_each(|rows| rows.old.check_expansion())?;
        if !format.handler().grows_in_place() {
            // No slice covers a checksum over all of a tensor, and the new file would vouch for damaged steps.
            LazyTensor::verify_all(rows.iter().map(|rows| rows.old.clone()), &self.job(old.root()))?;
        }
        let change = Change { whole, rows, is_only_rows: !has_sparse, losses: Vec::new() };
        self.apply(path, lock, &input, (&old, format), change).map(drop)
    }

    /// Writes the file anew, unless another writer has done so since `input` was opened.
    pub(super) fn replace_file(
        &self,
        path: &Path,
        input: &Input<'_>,
        document: &Document,
        plan: Plan<'_>,
    ) -> Result<()> {
        let check = || match input.is_replaced() {
            true => Err(err!(Io, "another writer has replaced the file meanwhile, so nothing was appended")),
            false => Ok(()),
        };
        self.save_file(path, document, plan, Some(&check)).map(drop)
    }

    /// Changes the file in place if its format can, and else writes it anew.
    fn apply(
        &self,
        path: &Path,
        lock: Lock,
        input: &Input<'_>,
        (old, format): (&Archive, Format),
        Change { whole, rows, is_only_rows, mut losses }: Change,
    ) -> Result<Vec<String>> {
        let compression = self.compression.or(Some(old.document.compression));
        let options = Self { format: Some(format), compression, chunks: ChunkRules::default(), ..self.clone() };
        let options = Self { dim_names: Default::default(), ..options };
        let (_, mut whole) = options.prepare(path, whole)?;
        whole.max_shapes = old.document.provenance.max_shapes.clone();
        format.handler().check_target(path, &self.settings())?;
        let mut plan = format.plan(&whole)?;
        losses.append(&mut plan.losses);
        let losses = self.accept(losses)?;

        let job = self.workers.job(whole.root.tensor_bytes().saturating_sub(old.root().tensor_bytes()));
        let is_done = match &lock {
            Lock::File(lock) => {
                let append = lock.file_to_change().map(|file| FileAppend {
                    file,
                    input,
                    old: &old.document,
                    compression: self.compression,
                    rows: &rows,
                    is_only_rows,
                    sync: self.durability.sync.unwrap_or(true),
                });
                append.map_or(Ok(false), |append| format.handler().append_in_place(&append, &whole, &job))?
            }
            Lock::Folder(update) => {
                let append = FolderAppend { update, input, old: &old.document, rows: &rows };
                format.handler().append_to_folder(&append, &whole, &job)?
            }
        };
        if is_done {
            return Ok(losses);
        }
        if let Some(skipped) = old.warnings().first() {
            bail!(Lossy, "appending would write the file anew, and lose what is not understood: {skipped}");
        }
        if let Some(what) = old.document.provenance.simplified {
            bail!(Lossy, "appending would write the file anew, and lose {what}; if that may go, convert it first");
        }
        if self.durability.direct {
            bail!(Unsupported, "appending would write the file anew, which cannot be done directly over it");
        }
        if let Lock::Folder(update) = lock {
            return save_folder(update.into_transaction()?, plan, &self.job(&whole.root)).map(|()| losses);
        }
        options.replace_file(path, input, &whole, plan).map(|()| losses)
    }
}
