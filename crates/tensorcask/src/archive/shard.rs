//! Splits a tree among the files of a sharded set.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    path::Path,
};

use super::WriteOptions;
use crate::{
    error::{Result, bail, err},
    formats::{Document, Flat, Format, Metadata, Sets, gguf::split, shards},
    storage::{self, Commit, Index},
    tree::{Key, Map, Value, to_json},
};

/// Fills shards in order, starting a new one where the next tensor would not fit. Scalars go in the first.
fn partition(flat: &Flat<'_>, max_bytes: u64) -> Vec<Map> {
    let mut maps = vec![Map::new()];
    let mut used = 0u64;
    for (name, tensor) in &flat.tensors {
        if used > 0 && tensor.byte_len() > max_bytes.saturating_sub(used) {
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

/// Spreads the tensors over `count` parts of about one size, in order. A part may get none.
fn partition_evenly(flat: &Flat<'_>, count: usize) -> Vec<Map> {
    let total: u128 = flat.tensors.iter().map(|(_, tensor)| u128::from(tensor.byte_len())).sum();
    let (mut maps, mut before) = (vec![Map::new(); count], 0);
    for (name, tensor) in &flat.tensors {
        let middle = before + u128::from(tensor.byte_len() / 2);
        maps[(middle * count as u128 / (total + 1)) as usize].insert(&**name, (*tensor).clone());
        before += u128::from(tensor.byte_len());
    }
    maps[0].extend(flat.values.iter().map(|(name, value)| (&**name, (*value).clone())));
    maps
}

/// The documents of the shards of an indexed set. If there is only one, `document` should be written as it is.
pub(super) fn shards_of(document: &Document, format: Format, max_bytes: u64) -> Result<Vec<Document>> {
    let roots: Vec<Value> = partition(&Flat::of(document)?, max_bytes).into_iter().map(Value::Map).collect();
    // The index has a place for metadata too.
    let is_for_shards = |(key, value): &(&Key, &Value)| match format.info().metadata == Metadata::Model {
        true => key.as_str() != Some(shards::TOTAL_PARAMETERS),
        false => to_json(value).is_none(),
    };
    let metadata: Map =
        document.metadata.iter().filter(is_for_shards).map(|(key, value)| (key.clone(), value.clone())).collect();
    let shard_of = |root: &Value| {
        let keys = root.as_map().into_iter().flat_map(Map::iter).filter_map(|(key, _)| key.as_str());
        let names = keys.flat_map(|key| key.match_indices('/').map(|(slash, _)| &key[..slash]).chain([key]));
        let attributes = names.filter_map(|name| Some((name, document.attributes.get(name)?.clone()))).collect();
        Document { metadata: metadata.clone(), attributes, ..document.with_root(root.clone()) }
    };
    Ok(roots.iter().map(shard_of).collect())
}

/// The index of `whole`, whose `shards` are found under the names `files`.
pub(super) fn index_text(whole: &Document, shards: &[Document], files: &[String]) -> String {
    let leaves: Vec<_> = shards.iter().map(|shard| shard.root.leaves("")).collect();
    let places = leaves.iter().zip(files).flat_map(|(leaves, file)| {
        leaves.iter().filter(|(_, value)| value.as_tensor().is_some()).map(move |(name, _)| (&**name, &**file))
    });
    shards::index_text(&whole.metadata, whole.root.tensor_bytes(), places)
}

impl WriteOptions {
    /// Saves a format whose sets have no index, as one file or as parts. A set that is saved under the name of a first
    /// part gets as many as that name says.
    pub(super) fn save_split(&self, path: &Path, format: Format, document: &Document) -> Result<Vec<String>> {
        let (set, roots) = match (split::set_of(path), self.max_shard_size) {
            (named, Some(bytes)) => (named.map_or(path.into(), |(set, _)| set), partition(&Flat::of(document)?, bytes)),
            (Some((set, count)), None) if document.provenance.is_set => {
                (set, partition_evenly(&Flat::of(document)?, count))
            }
            (_, None) => (path.into(), Vec::new()),
        };
        // The whole, since what one part leaves out may be all that it has.
        let whole = format.plan(document)?;
        if roots.len() <= 1 {
            return self.save_file(&set, document, whole, None);
        }
        let losses = self.accept(whole.losses)?;
        let parts = split::parts(document, roots)?;
        let plans: Vec<_> = parts.iter().map(|part| format.plan(part)).collect::<Result<_>>()?;
        let paths: Vec<_> = (0..parts.len()).map(|number| split::part_path(&set, number, parts.len())).collect();

        let job = self.job(&document.root);
        let old_files = || {
            let single = (set == path && storage::exists(path, &job)?).then(|| set.clone());
            Ok(single.into_iter().chain(split::parts_of(&set, &job)).collect::<Vec<_>>())
        };
        let transaction = storage::begin(&set, self.durability, &old_files, &job)?;
        // Old parts of the same names must go before a new one comes. Others stay until the new set is whole, which it
        // is once its first part is there.
        let is_numbered = old_files()?.iter().any(|old| paths.contains(old));
        let mut files: Vec<_> = paths.iter().zip(plans).collect();
        if !is_numbered {
            files.rotate_left(1);
        }
        for (path, plan) in files {
            transaction.create_member(path)?.fill(|output| (plan.write)(output, &job))?;
        }
        job.finish()?;
        transaction.commit(Commit { old_files: Some(&old_files), is_numbered, ..Commit::default() })?;
        Ok(losses)
    }

    pub(super) fn save_shards(
        &self,
        path: &Path,
        format: Format,
        document: &Document,
        max_bytes: u64,
    ) -> Result<Vec<String>> {
        if format.info().sets != Sets::Indexed {
            bail!(Unsupported, "{format} has no sharded form; write .safetensors");
        }
        let documents = shards_of(document, format, max_bytes)?;
        if documents.len() == 1 {
            return self.save_file(path, document, format.plan(document)?, None);
        }
        let (stem, extension) =
            shards::split_name(path).ok_or_else(|| err!(InvalidArgument, "the name of a set must be UTF-8"))?;
        let plans: Vec<_> = documents.iter().map(|shard| format.plan(shard)).collect::<Result<_>>()?;
        let mut seen = HashSet::new();
        let losses = plans.iter().flat_map(|plan| &plan.losses).filter(|loss| seen.insert(*loss)).cloned().collect();
        let losses = self.accept([losses, Vec::from_iter(document.labelled_loss(format))].concat())?;

        let job = self.job(&document.root);
        let old_files = || shards::files_of_set(path, true, &job);
        let transaction = storage::begin(path, self.durability, &old_files, &job)?;
        let stem = match transaction.can_rename() || shards::files_of_set(path, false, &job)?.is_empty() {
            true => stem.to_owned(),
            false => format!("{stem}-{:08x}", RandomState::new().hash_one(()) as u32),
        };
        for (number, plan) in (1..).zip(plans) {
            let name = format!("{stem}-{number:05}-of-{:05}{extension}", documents.len());
            transaction.create_member(&storage::beside(path, name))?.fill(|output| (plan.write)(output, &job))?;
        }
        job.finish()?;
        let text = |files: &[String]| index_text(document, &documents, files);
        let index = Index { path: &shards::index_paths(path)[0], text: &text };
        transaction.commit(Commit { old_files: Some(&old_files), index: Some(index), ..Commit::default() })?;
        Ok(losses)
    }
}
