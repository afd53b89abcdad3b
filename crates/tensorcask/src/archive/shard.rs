//! Writes a sharded set such that, at any moment, its index leads to a whole old set or a whole new one.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    path::Path,
};

use super::{WriteOptions, save::Document};
use crate::{
    error::{Result, bail, err},
    formats::{Flat, Format, Plan, Request, shards},
    parallel::Job,
    storage::{
        Destination, Durability, Exchange, Pending, Staged, as_url, is_hidden_name, is_there, lock_folder,
        remove_if_there, sync_folder,
    },
    tree::{Key, Map, Value, to_json},
};

/// `model` and `.safetensors`.
fn split_name(path: &Path) -> Option<(&str, &str)> {
    let name = path.file_name()?.to_str()?;
    Some(name.split_at(name.rfind('.').unwrap_or(name.len())))
}

/// Removes the `files` that are ours by their names, so that an index from elsewhere cannot make us delete others.
pub(super) fn remove_shards(path: &Path, files: impl Iterator<Item = String>) {
    let Some((stem, extension)) = split_name(path) else { return };
    let is_numbered = |name: &str| {
        let (start, count) =
            name.strip_prefix(stem)?.strip_suffix(extension)?.strip_prefix('-')?.rsplit_once("-of-")?;
        start.rsplit('-').next()?.parse::<u32>().and(count.parse::<u32>()).ok().filter(|_| !name.contains(['/', '\\']))
    };
    for file in files.collect::<HashSet<_>>() {
        if is_numbered(&file).is_some() || is_hidden_name(&file) {
            // The new contents are in place; a stale shard that stays does no harm.
            let _ = remove_if_there(&path.with_file_name(file));
        }
    }
}

/// Removes the set that the single file at `path` has replaced, which readers of the folder would otherwise prefer.
pub(super) fn remove_set(path: &Path) -> Result<()> {
    let index = shards::index_path(path);
    // In a store, looking costs a request.
    let may_be_a_set =
        as_url(path).is_none() || Format::from_path(path).is_some_and(|format| format.handler().can_shard());
    if as_url(path).is_none() && !index.is_file() {
        return Ok(());
    }
    let _swapping = as_url(path).is_none().then(|| lock_folder(path));
    // Another writer's set may have replaced the file meanwhile.
    let may_be_a_set = may_be_a_set && (as_url(path).is_some() || path.exists());
    let files = if may_be_a_set { shards::files_named_by(&index) } else { Vec::new() };
    if !files.is_empty() {
        remove_if_there(&index).map_err(|error| error.context("the change was made, but the old set's index stays"))?;
        remove_shards(path, files.into_iter());
    }
    Ok(())
}

/// Fills shards in order, starting a new one where the next tensor would not fit. Scalars go in the first.
fn partition(flat: &Flat<'_>, most: u64) -> Vec<Map> {
    let mut maps = vec![Map::new()];
    let mut used = 0u64;
    for (name, tensor) in &flat.tensors {
        if used > 0 && tensor.byte_len() > most.saturating_sub(used) {
            maps.push(Map::new());
            used = 0;
        }
        used = used.saturating_add(tensor.byte_len());
        let last = maps.len() - 1;
        maps[last].insert(&**name, (*tensor).clone());
    }
    maps[0].extend(flat.values.iter().map(|(name, value)| (&**name, (*value).clone())));
    maps
}

impl WriteOptions {
    pub(super) fn save_shards(
        &self,
        path: &Path,
        document: &Document,
        format: Format,
        request: Request<'_>,
        most: u64,
    ) -> Result<Vec<String>> {
        if !format.handler().can_shard() {
            bail!(Unsupported, "{format} has no sharded form; write .safetensors");
        }
        let roots: Vec<Value> = partition(&Flat::of(request)?, most).into_iter().map(Value::Map).collect();
        if roots.len() == 1 {
            return self.save_file(path, document, format.handler().plan(request)?, None);
        }
        let (stem, extension) =
            split_name(path).ok_or_else(|| err!(InvalidArgument, "the name of a set must be UTF-8"))?;
        // A store cannot rename, so new shards must not have the names of those that they replace.
        let stem = match as_url(path).is_some() && is_there(&shards::index_path(path))? {
            true => format!("{stem}-{:08x}", RandomState::new().hash_one(()) as u32),
            false => stem.to_owned(),
        };
        let names: Vec<_> =
            (1..=roots.len()).map(|n| format!("{stem}-{n:05}-of-{:05}{extension}", roots.len())).collect();
        // The index has a place for metadata too.
        let is_for_shards = |(key, value): &(&Key, &Value)| match format.handler().has_model_metadata() {
            true => key.as_str() != Some(shards::TOTAL_PARAMETERS),
            false => to_json(value).is_none(),
        };
        let metadata: Map =
            request.metadata.iter().filter(is_for_shards).map(|(key, value)| (key.clone(), value.clone())).collect();
        let plan = |root| format.handler().plan(Request { root, metadata: &metadata, ..request });
        let plans: Vec<_> = roots.iter().map(plan).collect::<Result<_>>()?;
        let mut seen = HashSet::new();
        let losses = plans.iter().flat_map(|plan| &plan.losses).filter(|loss| seen.insert(*loss)).cloned().collect();
        let losses = document.accept([losses, Vec::from_iter(request.labelled_loss(format))].concat())?;

        let index_text = |files: &[String]| {
            let leaves: Vec<_> = roots.iter().map(|root| root.leaves("")).collect();
            let places = leaves.iter().zip(files).flat_map(|(leaves, file)| {
                leaves.iter().filter(|(_, value)| value.as_tensor().is_some()).map(move |(name, _)| (&**name, &**file))
            });
            shards::index_text(request.metadata, request.root.tensor_bytes(), places)
        };
        let job = self.job(request.root);
        match as_url(path) {
            Some(_) => upload_set(path, plans, &names, &index_text(&names), &job)?,
            None => self.place_set(path, plans, &names, index_text, &job)?,
        }
        Ok(losses)
    }

    fn place_set(
        &self,
        path: &Path,
        plans: Vec<Plan<'_>>,
        names: &[String],
        index_text: impl Fn(&[String]) -> String,
        job: &Job,
    ) -> Result<()> {
        let index = shards::index_path(path);
        let sync = self.durability.sync.unwrap_or(path.exists() || index.exists());
        let durability = Durability { sync: Some(sync), ..self.durability };
        let mut staged = Staged::default();
        for (plan, name) in plans.into_iter().zip(names) {
            let pending = Pending::create_replacing_link(&path.with_file_name(name), durability)?;
            pending.fill(|output| (plan.write)(output, job))?;
            staged.push(pending)?;
        }
        job.finish()?;
        let write_index = |exchange: &mut Exchange, files: &[String]| -> Result<()> {
            let (pending, mut staged) = (Pending::create_replacing_link(&index, durability)?, Staged::default());
            pending.fill(|output| output.write(index_text(files).as_bytes()))?;
            staged.push(pending)?;
            exchange.take(staged)?.iter().try_for_each(|(hidden, target)| exchange.replace(hidden, target))?;
            if sync {
                sync_folder(path);
            }
            Ok(())
        };
        let mut exchange = Exchange::begin(path);
        let files = exchange.take(staged)?;
        let old_files = shards::files_named_by(&index);
        if files.len() == names.len() {
            // While the final names change one by one, an index of the hidden ones keeps the new set whole.
            let file_name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            write_index(&mut exchange, &files.iter().map(|(hidden, _)| file_name(hidden)).collect::<Vec<_>>())?;
        }
        files.iter().try_for_each(|(hidden, target)| exchange.link(hidden, target))?;
        if sync {
            sync_folder(path);
        }
        write_index(&mut exchange, names)?;
        // The set replaces a single file of its name, as any save would.
        if path.is_file() {
            exchange.vacate(path)?;
        }
        let _locked = exchange.keep();
        remove_shards(path, old_files.into_iter().filter(|file| !names.contains(file)));
        Ok(())
    }
}

/// All shards are sent before the first is completed, so that a failure can abort them. The index comes last.
fn upload_set(path: &Path, plans: Vec<Plan<'_>>, names: &[String], index_text: &str, job: &Job) -> Result<()> {
    let index = shards::index_path(path);
    let mut uploads = Vec::new();
    for (plan, name) in plans.into_iter().zip(names) {
        let mut upload = Destination::create(&path.with_file_name(name), Durability::default())?;
        upload.fill(|output| (plan.write)(output, job))?;
        upload.send_rest()?;
        uploads.push(upload);
    }
    job.finish()?;
    let old_files = shards::files_named_by(&index);
    uploads.into_iter().try_for_each(Destination::commit)?;
    let mut upload = Destination::create(&index, Durability::default())?;
    upload.fill(|output| output.write(index_text.as_bytes()))?;
    upload.commit()?;
    remove_shards(path, old_files.into_iter().filter(|file| !names.contains(file)));
    remove_if_there(path)
}
