//! The part files of a table that is a folder, as Spark, Dask, pyarrow and Polars write one.
#![cfg_attr(not(feature = "parquet"), allow(dead_code, reason = "only the probe is left"))]

use std::{collections::HashSet, path::Path, sync::Arc};

use crate::{
    error::{Result, bail, err},
    formats::{Format, Input, shards},
    parallel::Job,
    storage::{Entry, Store},
};

/// How deep folders named `key=value` may lie within each other.
const MAX_DEPTH: usize = 16;

fn name_of(entry: &Entry) -> Option<&str> {
    entry.name.to_str().filter(|name| !name.starts_with(['_', '.']))
}

fn is_part(entry: &Entry) -> bool {
    !entry.is_folder && name_of(entry).and_then(Format::from_path) == Some(Format::Parquet)
}

fn is_partition(entry: &Entry) -> bool {
    entry.is_folder && name_of(entry).is_some_and(|name| name.contains('='))
}

/// Returns `true` if the first partitions of the folder lead to parts, and no other tensor file lies on the way.
pub(super) fn is_table(input: &Input<'_>) -> bool {
    let (job, mut folder) = (input.settings.workers.job(0), input.folder().cloned());
    let is_other = |entry: &Entry| {
        let is_known =
            name_of(entry).is_some_and(|it| Format::from_path(it).is_some() || shards::WELL_KNOWN.contains(&it));
        is_known && !entry.is_folder && !is_part(entry)
    };
    for depth in 0..MAX_DEPTH {
        let Some(store) = folder else { break };
        let partition = (depth > 0).then(|| store.list(&job).ok()?).flatten();
        let entries =
            if depth == 0 { input.entries().ok().flatten() } else { partition.as_deref() }.unwrap_or_default();
        if entries.iter().any(is_other) {
            break;
        } else if entries.iter().any(is_part) {
            return true;
        }
        let first = entries.iter().filter(|entry| is_partition(entry)).map(|entry| &entry.name).min();
        folder = first.and_then(|name| store.folder(name).ok());
    }
    false
}

/// Sorts `part.2` before `part.10`, which is the order in which they were written.
fn natural_order(name: &str) -> Vec<(usize, Vec<u8>)> {
    let pieces = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |piece: &[u8]| match piece.iter().position(|byte| (b'1'..=b'9').contains(byte)) {
        _ if !piece[0].is_ascii_digit() => (usize::MAX, piece.into()),
        Some(first) => (piece.len() - first, piece[first..].into()),
        None => (0, Vec::new()),
    };
    pieces.map(key).collect()
}

/// Random letters, as in the names that Spark and pyarrow make up, sort as text.
fn sort(names: &mut [String]) {
    let without_digits = |name: &String| name.replace(|char: char| char.is_ascii_digit(), "");
    names.sort();
    if names.windows(2).all(|pair| without_digits(&pair[0]) == without_digits(&pair[1])) {
        names.sort_by_cached_key(|name| natural_order(name));
    }
}

/// The stem, the number and the count in a name such as `train-00000-of-00002.parquet`. A hash may follow them.
fn numbered(name: &str) -> Option<(&str, u32, u32)> {
    let (start, end) = name.rsplit_once("-of-")?;
    let (stem, number) = start.rsplit_once('-')?;
    Some((stem, number.parse().ok()?, end.split(['-', '.']).next()?.parse().ok()?))
}

/// Such names say which files belong together, and how many there are.
fn check_numbered(names: &[String]) -> Result<()> {
    let parts: Vec<_> = names.iter().filter_map(|name| Some((name, numbered(name)?))).collect();
    let Some(&(first, (stem, _, count))) = parts.first() else { return Ok(()) };
    if let Some((other, _)) = parts.iter().find(|(_, other)| (other.0, other.2) != (stem, count)) {
        bail!(InvalidArgument, "{first} and {other} are parts of two tables; name a file, or give each table a folder");
    }
    let found = parts.iter().map(|(_, (_, number, _))| number).collect::<HashSet<_>>().len();
    if found < count as usize {
        bail!(NotFound, "this folder has {found} of {count} parts; the download is probably incomplete");
    }
    Ok(())
}

fn collect(store: &Arc<dyn Store>, prefix: &str, job: &Job, parts: &mut Vec<String>) -> Result<()> {
    let entries = store.list(job)?.ok_or_else(|| err!(Unsupported, "the folder {prefix} cannot be listed"))?;
    if entries.iter().any(|entry| entry.is_folder && entry.name == Path::new("_delta_log")) {
        bail!(Unsupported, "this is a Delta Lake table, whose files may hold deleted rows; export it as Parquet");
    } else if prefix.matches('/').count() >= MAX_DEPTH {
        bail!(LimitExceeded, "partitions lie more than {MAX_DEPTH} deep");
    }
    let names = |is_wanted: fn(&Entry) -> bool| {
        let mut names: Vec<String> =
            entries.iter().filter(|it| is_wanted(it)).filter_map(name_of).map(Into::into).collect();
        sort(&mut names);
        names
    };
    if let Some(other) = entries.iter().filter(|it| it.is_folder && !is_partition(it)).find_map(name_of) {
        let inner = store.folder(Path::new(other))?.list(job)?.unwrap_or_default();
        if inner.iter().any(|entry| is_part(entry) || is_partition(entry)) {
            bail!(
                InvalidArgument,
                "both this folder and {prefix}{other} within it hold parts; name a file or that folder"
            );
        }
    }
    let own = names(is_part);
    check_numbered(&own)?;
    parts.extend(own.into_iter().map(|name| format!("{prefix}{name}")));
    for name in names(is_partition) {
        collect(&store.folder(Path::new(&name))?, &format!("{prefix}{name}/"), job, parts)?;
    }
    Ok(())
}

/// The paths of the parts within the folder, in the order of their rows.
pub(super) fn parts(store: &Arc<dyn Store>, job: &Job) -> Result<Vec<String>> {
    let mut parts = Vec::new();
    collect(store, "", job, &mut parts)?;
    Ok(parts)
}
