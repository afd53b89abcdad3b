//! Finds the items of an index in the rank files. Values are read at once, and tensors when they are asked for.

use std::{cell::OnceCell, sync::Arc};

use indexmap::IndexMap;

use super::{
    hugging_face::ShardFile,
    metadata::{Index, Item, Place, TensorEntry, is_empty},
    names::{self, INDEX},
    nesting::{self, Leaf},
    pieces::{self, Piece, Saved},
};
use crate::{
    engine::{LazyTensor, Origin},
    error::{Error, ErrorKind, Result, bail, err},
    formats::{Document, Input, Provenance, Settings, torch::read_embedded},
    layout::Bounds,
    limits::Limits,
    parallel::Job,
    storage::{Spool, is_absence},
    tree::{PythonTypes, Value},
    zip::Zip,
};

/// Where Megatron keeps what is not sharded.
const MEGATRON_COMMON: &str = "common.pt";

struct RankFile<'a> {
    input: Input<'a>,
    origin: Arc<Origin>,
    /// What follows the values if the tensors were saved as safetensors, and where it starts.
    safetensors: OnceCell<(u64, Result<ShardFile>)>,
}

/// The rank files of an index, in its order. One that is missing fails only the items that it holds.
pub(super) struct RankFiles<'a> {
    files: Vec<Result<RankFile<'a>>>,
    settings: Arc<Settings>,
    job: Job,
}

/// Errors that say something about the files, and not about the way to them.
fn is_damage(error: &Error) -> bool {
    is_absence(error) || !matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled)
}

impl<'a> RankFiles<'a> {
    pub(super) fn open(input: &Input<'a>, index: &Index) -> Result<Self> {
        let names: Vec<&str> = index.files.iter().map(String::as_str).collect();
        let mut files = Vec::new();
        for (name, opened) in names.iter().zip(input.try_siblings(&names)?) {
            files.push(match opened {
                Ok(input) => Ok(RankFile { origin: input.origin(), input, safetensors: OnceCell::new() }),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    Err(err!(NotFound, "its rank file {name} is missing"))
                }
                Err(error) if is_damage(&error) => Err(error),
                Err(error) => return Err(error),
            });
        }
        Ok(Self { files, settings: Arc::new(input.settings.clone()), job: input.settings.workers.job(0) })
    }

    fn file(&self, place: &Place) -> Result<&RankFile<'a>> {
        self.files[place.file].as_ref().map_err(Clone::clone)
    }

    fn inputs(&self) -> impl Iterator<Item = &Input<'a>> {
        self.files.iter().flatten().map(|file| &file.input)
    }

    fn saved(&self, place: &Place) -> Result<Saved> {
        let (RankFile { input, origin, .. }, range) = (self.file(place)?, &place.range);
        let bytes = input.file.part(range.start, range.end - range.start).map_err(|_| {
            let (name, len) = (input.file_name(), input.file.len());
            err!(Truncated, "truncated: its rank file {name} has {len} bytes, but it needs {}", range.end)
        })?;
        Ok(Saved { bytes, is_zstd: place.is_zstd, origin: origin.clone() })
    }

    /// For what no read needs. Its absence still shows that the checkpoint is damaged.
    pub(super) fn check_is_there(&self, place: &Place) -> Result<()> {
        if self.settings.skips_checksums { Ok(()) } else { self.saved(place).map(drop) }
    }

    /// The CRCs of the members of a stored zip file, but for its random id. `None` if it cannot be read.
    pub(super) fn checksums(&self, place: &Place) -> Option<Vec<u32>> {
        let limits = &self.settings.limits;
        let file = self.saved(place).ok()?.unpacked(limits.expanded_bytes, || Ok(Spool::default()), &self.job).ok()?;
        let zip = Zip::open(&file.in_job(&self.job), limits).ok()?;
        Some(zip.entries.iter().filter(|entry| !entry.name.ends_with("_id")).map(|entry| entry.crc).collect())
    }

    fn piece(&self, key: &str, tensor: &TensorEntry, (bounds, place): &(Bounds, Place)) -> Result<Piece> {
        if !is_safetensors(tensor, bounds, place) {
            return self.saved(place).map(Piece::Saved);
        }
        let (RankFile { input, safetensors, .. }, start) = (self.file(place)?, place.range.start);
        let open = || {
            let rest = input.file.part(start, input.file.len().saturating_sub(start))?;
            ShardFile::read(&input.member(input.name.clone(), rest)?)
        };
        let (first_start, file) = safetensors.get_or_init(|| (start, open()));
        let file = file.as_ref().map_err(|error| error.clone().in_file(&input.name))?;
        match file.pieces.get(key).filter(|_| start == *first_start) {
            Some(Ok((found, piece))) if found == bounds => Ok(Piece::Open(piece.clone())),
            Some(Err(error)) => Err(error.clone()),
            _ => bail!(Corrupt, "its rank file {} lacks a piece that the index places there", input.file_name()),
        }
    }

    fn tensor(&self, key: &str, name: &str, entry: &TensorEntry) -> Result<LazyTensor> {
        let mut pieces = Vec::with_capacity(entry.pieces.len());
        for stored @ (bounds, place) in &entry.pieces {
            match is_empty(bounds) {
                true => self.check_is_there(place)?,
                false => pieces.push((bounds.clone(), self.piece(key, entry, stored)?)),
            }
        }
        let tensor = pieces::assemble(name, (&entry.dtype, &entry.shape), pieces, &self.settings)?;
        match &entry.unflattened {
            Some(shape) => pieces::unflatten(&tensor, shape),
            None => Ok(tensor),
        }
    }

    fn value(&self, name: &str, place: &Place, unfolded: &mut Unfolded) -> Result<Document> {
        let saved = self.saved(place)?;
        let mut read = || {
            let max_bytes = unfolded.limits.max_expanded_bytes().saturating_sub(unfolded.unpacked);
            let file = saved.unpacked(max_bytes, || Ok(Spool::default()), &self.job)?;
            unfolded.unpacked += file.len();
            read_embedded(&file, &self.settings, &self.job)
        };
        let mut document = read().map_err(|error| error.in_tensor(name).in_file(&saved.origin.file))?;
        unfolded.add(&document.root);
        document.root.for_each_stored_tensor(&mut |value| {
            value.as_tensor().into_iter().for_each(|tensor| tensor.label(&saved.origin, name));
        });
        Ok(document)
    }
}

/// With `serialization_format=SAFETENSORS`, the index has the length of the bare elements, which no zip file has.
fn is_safetensors(tensor: &TensorEntry, bounds: &Bounds, place: &Place) -> bool {
    !place.is_zstd && place.range.end - place.range.start == pieces::byte_len(&tensor.dtype, bounds)
}

/// What the values of a checkpoint add up to. Each pickle is bounded on its own, but there may be millions.
struct Unfolded {
    limits: Limits,
    unpacked: u64,
    values: u64,
    text_bytes: u64,
}

impl Unfolded {
    fn add(&mut self, value: &Value) {
        self.values += 1;
        match value {
            Value::Str(text) => self.text_bytes += text.len() as u64,
            Value::Bytes(bytes) => self.text_bytes += bytes.len() as u64,
            Value::List(items) => items.iter().for_each(|item| self.add(item)),
            Value::Map(map) => {
                for (key, child) in map.iter() {
                    self.text_bytes += key.as_str().map_or(0, str::len) as u64;
                    self.add(child);
                }
            }
            _ => {}
        }
    }

    fn check(&self) -> Result<()> {
        self.limits.check_nodes(self.values)?;
        self.limits.check_repeated(self.text_bytes)
    }
}

/// No stored byte may serve twice, or a small checkpoint could unfold to any size.
fn check_places_apart(index: &Index) -> Result<()> {
    let mut places: Vec<&Place> = Vec::new();
    for entry in index.entries.values() {
        match &entry.item {
            Item::Tensor(tensor) => {
                let zipped = tensor.pieces.iter().filter(|(bounds, place)| !is_safetensors(tensor, bounds, place));
                places.extend(zipped.map(|(_, place)| place));
            }
            Item::Value(place) => places.push(place),
            Item::Unreadable(_) => {}
        }
    }
    places.sort_unstable_by_key(|place| (place.file, place.range.start, place.range.end));
    match places.windows(2).find(|pair| pair[0].file == pair[1].file && pair[0].range.end > pair[1].range.start) {
        Some(pair) => bail!(Corrupt, "the index gives two items the same bytes of {}", index.files[pair[0].file]),
        None => Ok(()),
    }
}

/// Reads a folder that has one index.
pub(super) fn read_folder(folder: &Input<'_>) -> Result<Document> {
    let index = folder.sibling(INDEX)?;
    let mut document = read(folder, Index::read(&index)?)?;
    // An object store has its files replaced one by one, and the index first and last.
    if index.file.prefetches() && folder.sibling(INDEX)?.version() != index.version() {
        bail!(Io, "the checkpoint was replaced while it was being opened; open it again");
    }
    if names::listed(folder).any(|name| name == MEGATRON_COMMON) {
        let warning = format!("skipped {MEGATRON_COMMON}, which has the unsharded state; name it as a further input");
        document.warnings.push(warning);
    }
    Ok(document)
}

/// `input` is the folder, or a file in it.
pub(super) fn read(input: &Input<'_>, index: Index) -> Result<Document> {
    let files = RankFiles::open(input, &index)?;
    read_from(input, index, &files)
}

pub(super) fn read_from(input: &Input<'_>, index: Index, files: &RankFiles<'_>) -> Result<Document> {
    check_places_apart(&index)?;
    for entry in index.entries.values() {
        if let Item::Value(place) = &entry.item
            && let Ok(saved) = files.saved(place)
        {
            saved.prefetch_records(&files.job);
        }
    }
    let stored = files.inputs().map(|input| input.file.len()).fold(0, u64::saturating_add);
    let mut unfolded =
        Unfolded { limits: input.settings.limits.for_file(stored), unpacked: 0, values: 0, text_bytes: 0 };
    let (mut leaves, mut has_checksums) = (IndexMap::with_capacity(index.entries.len()), true);
    for (key, entry) in index.entries {
        files.job.advance(0)?;
        let name = nesting::name_of(&entry.path);
        let found = match entry.item {
            Item::Tensor(tensor) => {
                has_checksums &= !tensor.pieces.iter().any(|(bounds, place)| is_safetensors(&tensor, bounds, place));
                files.tensor(&key, &name, &tensor).map(Document::of)
            }
            Item::Value(place) => files.value(&name, &place, &mut unfolded),
            Item::Unreadable(error) => Err(error),
        };
        unfolded.check()?;
        let (value, types) = match found {
            Ok(document) => (document.root, document.types),
            Err(error) if is_damage(&error) && error.limit().is_none() => {
                (Value::Unreadable(error), PythonTypes::new())
            }
            Err(error) => return Err(error),
        };
        leaves.insert(key, Leaf { path: entry.path, value, types });
    }
    let document = match index.skeleton.and_then(|skeleton| nesting::by_skeleton(input, skeleton, &leaves)) {
        Some(document) => document,
        None => nesting::by_paths(leaves)?,
    };
    Ok(Document { provenance: provenance(files.inputs(), has_checksums), ..document })
}

/// That of a checkpoint with these rank files.
pub(super) fn provenance<'a>(files: impl Iterator<Item = &'a Input<'a>>, has_checksums: bool) -> Provenance {
    let (mut versions, mut notice) = (crc32fast::Hasher::new(), None);
    for file in files {
        versions.update(file.version().unwrap_or_default().as_bytes());
        notice = notice.or(file.notice());
    }
    Provenance { is_set: true, versions: versions.finalize(), notice, ..Provenance::checksummed(has_checksums) }
}
