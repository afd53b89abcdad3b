//! Split sets: `name-00001-of-00003.gguf` and so on, each a GGUF file of its own.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{REAL_SHAPE, header::ALIGNMENT, read_part};
use crate::{
    dtype::DType,
    error::{Result, bail},
    formats::{Document, Input, Provenance},
    parallel::Job,
    storage::{Store, beside, names_beside},
    tree::Map,
};

const NUMBER: &str = "split.no";
const PARTS: &str = "split.count";
const TENSORS: &str = "split.tensors.count";
const EXTENSION: &str = ".gguf";

fn count(metadata: &Map, key: &str) -> Option<usize> {
    metadata.get(key)?.as_number()?.as_int()
}

/// The number of a part, from 0, and how many there are. A merged file says that there are 0.
fn place(metadata: &Map) -> Option<(usize, usize)> {
    Some((count(metadata, NUMBER)?, count(metadata, PARTS).filter(|&parts| parts > 1)?))
}

fn suffix(number: usize, parts: usize) -> String {
    format!("-{:05}-of-{parts:05}{EXTENSION}", number.saturating_add(1))
}

/// The stem, the number from 0 and the count in the name of a part.
fn parse_name(path: &Path) -> Option<(&str, usize, usize)> {
    let name = path.file_name()?.to_str()?;
    let (start, parts) = name.strip_suffix(EXTENSION)?.rsplit_once("-of-")?;
    let (stem, number) = start.rsplit_once('-')?;
    let (number, parts) = (number.parse::<usize>().ok()?.checked_sub(1)?, parts.parse::<u16>().ok()?.into());
    (parts > 1 && number < parts && name[stem.len()..] == suffix(number, parts)).then_some((stem, number, parts))
}

/// What the names of the parts of the set `model.gguf` start with.
fn stem_of(set: &Path) -> Option<&str> {
    set.file_name()?.to_str()?.strip_suffix(EXTENSION)
}

/// For the path of a first part, the one that its set would have as a single file, and the number of parts.
pub(crate) fn set_of(first: &Path) -> Option<(PathBuf, usize)> {
    let (stem, _, parts) = parse_name(first).filter(|&(_, number, _)| number == 0)?;
    Some((beside(first, format!("{stem}{EXTENSION}")), parts))
}

pub(crate) fn part_path(set: &Path, number: usize, parts: usize) -> PathBuf {
    let mut name = stem_of(set).map_or(set.file_name().unwrap_or_default(), AsRef::as_ref).to_owned();
    name.push(suffix(number, parts));
    beside(set, name)
}

/// The files that are named as parts of `set`, the first ones first.
pub(crate) fn parts_of(set: &Path, job: &Job) -> Vec<PathBuf> {
    let Some(stem) = stem_of(set) else { return Vec::new() };
    let mut names = names_beside(set, job).unwrap_or_default();
    names.retain(|name| parse_name(name).is_some_and(|(other, ..)| other == stem));
    names.sort();
    names.into_iter().map(|name| beside(set, name)).collect()
}

/// The first part of the set that stands in for the missing file `key`, if the folder lists one.
pub(in crate::formats) fn first_part(store: &Arc<dyn Store>, key: &Path, job: &Job) -> Result<Option<PathBuf>> {
    let entries = stem_of(key).and_then(|_| store.list(job).ok().flatten()).unwrap_or_default();
    let mut firsts: Vec<_> = entries.into_iter().map(|entry| entry.name).collect();
    firsts.retain(|name| set_of(name).is_some_and(|(set, _)| set == key));
    firsts.sort();
    if let [one, other, ..] = &firsts[..] {
        bail!(InvalidArgument, "both {} and {} start a set of this name; name one", one.display(), other.display());
    }
    Ok(firsts.pop())
}

pub(super) fn is_later_part(metadata: &Map) -> bool {
    place(metadata).is_some_and(|(number, _)| number > 0)
}

/// Removes what the metadata says about a place in a set, unless the document is to be that very part at `path`.
pub(crate) fn forget_other_place(document: &mut Document, path: &Path) {
    let Some(own) = place(&document.metadata) else { return };
    let is_whole = document.provenance.is_set || count(&document.metadata, TENSORS) == Some(tensor_count(document));
    let is_there = parse_name(path).is_some_and(|(_, number, parts)| (number, parts) == own);
    if !is_there || (own.0 == 0 && is_whole) {
        [NUMBER, PARTS, TENSORS].iter().for_each(|key| _ = document.metadata.remove(key));
    }
}

fn tensor_count(document: &Document) -> usize {
    document.root.leaves("").iter().filter(|(_, value)| value.as_tensor().is_some()).count()
}

/// The documents of the parts that have these tensors. The first has the metadata of `whole`, and the others
/// only what their layout depends on.
pub(crate) fn parts(whole: &Document, roots: Vec<Map>) -> Result<Vec<Document>> {
    let count = roots.len();
    if count > u16::MAX.into() {
        bail!(LimitExceeded, "a GGUF set has at most {} parts, not {count}; allow larger ones", u16::MAX);
    }
    let mut parts: Vec<_> = roots.into_iter().map(|root| whole.with_root(root)).collect();
    let tensors: usize = parts.iter().map(tensor_count).sum();
    for (number, part) in parts.iter_mut().enumerate() {
        if number > 0 {
            let names = part.root.leaves("").into_iter().map(|(name, _)| format!("{REAL_SHAPE}{name}"));
            let needed = names.chain([ALIGNMENT.into()]);
            part.metadata = needed.filter_map(|key| Some((key.clone(), whole.metadata.get(&key)?.clone()))).collect();
        }
        for (key, value, dtype) in
            [(NUMBER, number, DType::UInt16), (PARTS, count, DType::UInt16), (TENSORS, tensors, DType::Int32)]
        {
            part.metadata.insert(key, value);
            part.metadata_dtypes.set(key, Some(dtype));
        }
    }
    Ok(parts)
}

/// The contents of a file with these tensors and the metadata of `own`. The first part of a set stands for all of it.
pub(super) fn complete(input: &Input<'_>, mut tensors: Map, own: Document) -> Result<Document> {
    let parts = match place(&own.metadata) {
        None => return Ok(own.with_root(tensors)),
        Some((0, parts)) => parts,
        Some((number, parts)) => {
            let (number, first) = (number.saturating_add(1), suffix(0, parts));
            let warnings = vec![format!("this is only part {number} of {parts}; open *{first} for the whole set")];
            return Ok(Document { warnings, ..own.with_root(tensors) });
        }
    };
    let first = suffix(0, parts);
    let file_name = input.file_name();
    let Some(stem) = file_name.strip_suffix(&first) else {
        bail!(Unsupported, "this is the first of {parts} parts; the others are found only from a name like *{first}");
    };
    input.expect_siblings(parts - 1);
    for number in 1..parts {
        let name = format!("{stem}{}", suffix(number, parts));
        let theirs = read_part(&input.sibling(&name)?, &mut tensors);
        let theirs = theirs.map_err(|error| error.context(format_args!("its part {name}")))?;
        if place(&theirs.metadata) != Some((number, parts)) {
            bail!(Corrupt, "its part {name} does not say that it is part {} of {parts}", number + 1);
        }
    }
    match count(&own.metadata, TENSORS) {
        Some(expected) if expected != tensors.len() => {
            bail!(Corrupt, "the set should have {expected} tensors, but its parts hold {}", tensors.len())
        }
        _ => {
            Ok(Document { provenance: Provenance { is_set: true, ..Provenance::default() }, ..own.with_root(tensors) })
        }
    }
}
