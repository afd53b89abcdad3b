//! Finds the groups and arrays of a store.
//!
//! Consolidated metadata goes stale without a sign. So it counts only where the nodes' own files take long to fetch, or
//! cannot be found.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::{Arc, Mutex},
};

use super::{
    Version, join,
    json::{self, Object, field},
    metadata::is_chunk_name,
    node::{self, Kind, Node, V2_ARRAY, V2_ATTRIBUTES, V2_CONSOLIDATED, V2_GROUP, V3_NODE, depth_of},
    version_check::VersionCheck,
};
use crate::{
    error::{Error, ErrorKind, Result, bail, err},
    formats::Input,
    parallel::{Job, lock},
    storage::{self, Entry, Span, Store, UndoLog, is_temporary_name},
};

/// Most metadata files come whole with a first request of this size.
const FIRST_FETCH: u64 = 256 << 10;
const MAX_LISTINGS_AT_ONCE: usize = 16;
const MAX_READINGS: usize = 100;

pub(super) struct Hierarchy {
    /// The root is the first.
    pub(super) nodes: Vec<Node>,
    /// What was skipped, each as a sentence.
    pub(super) warnings: Vec<String>,
    /// Whether the consolidated metadata differs from the nodes' own.
    pub(super) is_stale: bool,
}

/// A metadata file, or why it cannot be parsed.
type Loaded = Result<(Object, VersionCheck)>;

struct Reader<'a> {
    input: &'a Input<'a>,
    store: &'a Arc<dyn Store>,
    version: Version,
    job: &'a Job,
    /// What an unfinished append has overwritten.
    undo: UndoLog,
    /// The size of all metadata so far.
    bytes: u64,
    warnings: Vec<String>,
}

/// Whether an error is about one node, and not about the way to the store.
pub(super) fn is_local_to_node(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled)
}

impl Reader<'_> {
    fn parse(&mut self, key: &str, file: Option<storage::Object>) -> Result<Option<Loaded>> {
        let Some(file) = file else { return Ok(None) };
        let text = match self.undo.old_contents(key) {
            Some(None) => return Ok(None),
            Some(Some(text)) => text.as_bytes().to_vec(),
            None => {
                self.bytes = self.bytes.saturating_add(file.bytes.len());
                self.input.limits().check_index(self.bytes)?;
                let mut text = Vec::new();
                let pass = storage::Pass { whole: true, verify: !self.input.settings.skips_checksums, job: self.job };
                file.bytes.prefetch(0..file.bytes.len(), self.job);
                file.bytes.for_each_piece(pass, |piece| {
                    text.extend_from_slice(piece);
                    Ok(())
                })?;
                text
            }
        };
        let limits = self.input.count_file(text.len() as u64);
        let contents = limits.check_json(&text).and_then(|()| json::parse(&text));
        let with_version_check = |contents| {
            let version_check = VersionCheck::new(&**self.store, key, &file, &contents);
            (contents, version_check)
        };
        Ok(Some(contents.map(with_version_check).map_err(|error| error.context(format_args!("its file {key}")))))
    }

    /// Loads the files `names` of each folder.
    fn load<const N: usize>(&mut self, folders: &[String], names: [&str; N]) -> Result<Vec<[Option<Loaded>; N]>> {
        let keys: Vec<_> = folders.iter().flat_map(|folder| names.map(|name| join(folder, name))).collect();
        // The look at the folder has fetched the root's markers.
        let known = |key: &str| self.input.marker(key).filter(|_| self.store.is_remote());
        let (store, job) = (self.store, self.job);
        let known: Vec<_> = keys.iter().map(|key| known(key)).collect();
        let wanted = keys.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(key, _)| key.clone());
        let (fetches, mut fetched) = (store.get_many(wanted.collect(), Span::First(FIRST_FETCH), job), 0..);
        let mut files = Vec::new();
        for (key, known) in keys.iter().zip(known) {
            let file = known.map_or_else(|| fetches(fetched.next().unwrap_or_default()), Ok);
            files.push(self.parse(key, file.map_err(|error| error.context(format_args!("its file {key}")))?)?);
        }
        let mut files = files.into_iter();
        Ok(folders.iter().map(|_| std::array::from_fn(|_| files.next().flatten())).collect())
    }

    /// The node in each folder, with the consolidated metadata that version 3 has there.
    fn nodes(&mut self, folders: &[String]) -> Result<Vec<(Node, Option<Object>)>> {
        let or_broken = |path: &String, node: Result<Option<_>>| {
            let empty = |kind| (Node { path: path.clone(), kind, ..Node::default() }, None);
            node.map_or_else(|error| empty(Kind::Broken(error)), |node| node.unwrap_or_else(|| empty(Kind::Implicit)))
        };
        let of_v3 = |path: &str, [file]: [Option<Loaded>; 1]| {
            let Some((metadata, version_check)) = file.transpose()? else { return Ok(None) };
            Node::of_v3(path, metadata).map(|(node, below)| Some((Node { version_check, ..node }, below)))
        };
        let of_v2 = |path: &str, [array, group, attributes]: [Option<Loaded>; 3]| {
            let kind = if array.is_some() { Kind::Array } else { Kind::Group };
            let Some((metadata, version_check)) = array.or(group).transpose()? else { return Ok(None) };
            let attributes = attributes.transpose()?.unwrap_or_default().0;
            Ok(Some((
                Node { path: path.into(), kind, metadata, attributes, is_consolidated: false, version_check },
                None,
            )))
        };
        Ok(match self.version {
            Version::V3 => {
                let files = folders.iter().zip(self.load(folders, [V3_NODE])?);
                files.map(|(path, files)| or_broken(path, of_v3(path, files))).collect()
            }
            Version::V2 => {
                let files = folders.iter().zip(self.load(folders, [V2_ARRAY, V2_GROUP, V2_ATTRIBUTES])?);
                files.map(|(path, files)| or_broken(path, of_v2(path, files))).collect()
            }
        })
    }

    /// The nodes that `.zmetadata` describes, with the root first.
    fn consolidated_v2(&mut self) -> Result<Option<Result<Vec<Node>>>> {
        let Some([Some(file)]) = self.load(&[String::new()], [V2_CONSOLIDATED])?.pop() else { return Ok(None) };
        Ok(Some(file.and_then(|(contents, version_check)| {
            let mut nodes = node::from_consolidated(field(&contents, "metadata")?, Version::V2)?;
            if nodes.iter().all(|node| !node.path.is_empty()) {
                nodes.push(Node::default());
            }
            nodes.sort_by_key(|node| !node.path.is_empty());
            Ok(nodes.into_iter().map(|node| Node { version_check: version_check.clone(), ..node }).collect())
        })))
    }

    /// The entries of each folder. `None` if the store lists nothing.
    fn list(&self, folders: &[&str]) -> Result<Option<Vec<Vec<Entry>>>> {
        let listings: Vec<_> = folders.iter().map(|_| Mutex::new(None)).collect();
        let (store, job) = (self.store, self.job);
        let threads = if store.is_remote() { MAX_LISTINGS_AT_ONCE } else { 1 };
        job.for_each_on(threads, folders.iter().zip(&listings).collect(), |(folder, listing)| {
            let entries = if folder.is_empty() { store.list(job) } else { store.folder(Path::new(folder))?.list(job) };
            *lock(listing) = entries?;
            Ok(())
        })?;
        Ok(listings.iter().map(|listing| lock(listing).take()).collect())
    }

    /// Returns `true` if all in the folder is named as chunks are, which a metadata file is not.
    fn holds_chunks(&self, path: &str) -> Result<bool> {
        let entries = self.store.folder(Path::new(path))?.list(self.job)?.unwrap_or_default();
        Ok(entries.iter().all(|entry| entry.name.to_str().is_some_and(is_chunk_name)))
    }

    /// The folders within a group that may be its members.
    fn members(&mut self, group: &mut Node, entries: Vec<Entry>) -> Result<Vec<String>> {
        let has_file = |is_it: &dyn Fn(&str) -> bool| {
            entries.iter().any(|entry| !entry.is_folder && entry.name.to_str().is_some_and(is_it))
        };
        group.is_consolidated |= self.version == Version::V2 && has_file(&|name| name == V2_CONSOLIDATED);
        if matches!(group.kind, Kind::Implicit) {
            if group.path.is_empty() && has_file(&is_temporary_name) {
                bail!(Io, "a save of this store is under way, or has been broken off");
            }
            let has_c = entries.iter().any(|entry| entry.name == Path::new("c"));
            let is_array = has_file(&is_chunk_name) || (has_c && self.holds_chunks(&join(&group.path, "c"))?);
            let is_other_version = has_file(&|name| [V3_NODE, V2_ARRAY, V2_GROUP].contains(&name));
            if (is_array || is_other_version) && !group.path.is_empty() {
                let reason = if is_other_version { "is of another version" } else { "has chunks and no metadata" };
                if !self.undo.has_created(&group.path) {
                    self.warnings.push(format!("skipped the folder {:?}, which {reason}", group.path));
                }
                return Ok(Vec::new());
            }
        }
        let folders = entries.into_iter().filter(|entry| entry.is_folder);
        let mut names: Vec<_> = folders.filter_map(|entry| entry.name.into_os_string().into_string().ok()).collect();
        names.retain(|name| !is_temporary_name(name) && !matches!(&**name, ".git" | "__MACOSX" | "." | ".."));
        names.sort_by_cached_key(|name| (name.parse::<u64>().unwrap_or(u64::MAX), name.clone()));
        Ok(names.iter().map(|name| join(&group.path, name)).collect())
    }

    /// All nodes from `root` down, level by level. `None` if the store lists nothing.
    fn walk(&mut self, root: Node) -> Result<Option<Vec<Node>>> {
        let (mut nodes, mut start, mut seen) = (vec![root], 0, HashSet::new());
        while start < nodes.len() {
            self.input.settings.limits.check_nesting(depth_of(&nodes[start].path))?;
            let mut groups = Vec::new();
            for (at, node) in nodes.iter().enumerate().skip(start) {
                match node.kind {
                    Kind::Array | Kind::Broken(_) => {}
                    _ if self.store.identity(&node.path).is_none_or(|identity| seen.insert(identity)) => {
                        groups.push(at)
                    }
                    _ => self.warnings.push(format!("skipped what is in {:?}, a link to another group", node.path)),
                }
            }
            let paths: Vec<_> = groups.iter().map(|&at| &*nodes[at].path).collect();
            let Some(listings) = self.list(&paths)? else { return Ok(None) };
            let mut folders = Vec::new();
            for (at, entries) in groups.into_iter().zip(listings) {
                folders.extend(self.members(&mut nodes[at], entries)?);
            }
            start = nodes.len();
            self.input.settings.limits.check_nodes((start + folders.len()) as u64)?;
            nodes.extend(self.nodes(&folders)?.into_iter().map(|(node, _)| node));
        }
        Ok(Some(without_empty_folders(nodes)))
    }

    fn read(&mut self, prefers_consolidated: bool) -> Result<(Vec<Node>, Option<Vec<Node>>)> {
        let mut consolidated = if self.version == Version::V2 { self.consolidated_v2()? } else { None };
        if let Some(Ok(nodes)) = consolidated.take_if(|nodes| prefers_consolidated && nodes.is_ok()) {
            return Ok((nodes, None));
        }
        let (root, below) = self.nodes(&[String::new()])?.pop().unwrap_or_default();
        if let Some(below) = below {
            let with_version_check = |node| Node { version_check: root.version_check.clone(), ..node };
            let nodes = node::from_consolidated(below, Version::V3);
            consolidated =
                Some(nodes.map(|nodes| [root.clone()].into_iter().chain(nodes).map(with_version_check).collect()));
        }
        match (&root.kind, consolidated) {
            (Kind::Broken(error), _) => Err(error.clone()),
            (Kind::Array, _) => Ok((vec![root], None)),
            (Kind::Implicit, Some(nodes)) => Ok((nodes?, None)),
            (_, Some(Ok(nodes))) if prefers_consolidated => Ok((nodes, None)),
            (_, consolidated) => match (self.walk(root)?, consolidated) {
                (Some(nodes), consolidated) => Ok((nodes, consolidated.map(Result::unwrap_or_default))),
                (None, Some(nodes)) => Ok((nodes?, None)),
                (None, None) => Err(err!(
                    Unsupported,
                    "this group cannot be listed and has no consolidated metadata; add an array's name to the URL, or \
                     run zarr.consolidate_metadata on the store"
                )),
            },
        }
    }
}

/// Drops the folders that have no node below them.
fn without_empty_folders(mut nodes: Vec<Node>) -> Vec<Node> {
    let mut needed = HashSet::from([String::new()]);
    for node in nodes.iter().rev() {
        if !matches!(node.kind, Kind::Implicit) || needed.contains(&node.path) {
            needed.extend([node.path.clone(), node::split_path(&node.path).0.into()]);
        }
    }
    nodes.retain(|node| needed.contains(&node.path));
    nodes
}

/// Gives the nodes the order of their copies, and returns whether those differ from them.
fn compare(nodes: &mut [Node], copies: &[Node]) -> bool {
    let copies: HashMap<_, _> = copies.iter().enumerate().map(|(at, copy)| (&*copy.path, (at, copy))).collect();
    nodes[1..].sort_by_key(|node| copies.get(&*node.path).map_or(usize::MAX, |&(at, _)| at));
    let is_copied = |node: &Node| {
        copies.get(&*node.path).is_some_and(|(_, copy)| copy.metadata.get("shape") == node.metadata.get("shape"))
    };
    let explicit = nodes.iter().filter(|node| !matches!(node.kind, Kind::Implicit | Kind::Broken(_)));
    copies.len() > nodes.len() || !explicit.into_iter().all(is_copied)
}

/// Reads the metadata of all nodes as they were at one moment.
pub(super) fn read(
    input: &Input<'_>,
    store: &Arc<dyn Store>,
    version: Version,
    prefers_consolidated: bool,
    job: &Job,
) -> Result<Hierarchy> {
    // An append writes consolidated metadata last, in one step.
    let has_copy = || input.marker(V2_CONSOLIDATED).flatten().is_some();
    let needs_undo_log = !prefers_consolidated || (version == Version::V2 && !has_copy());
    for _ in 0..MAX_READINGS {
        let undo = if needs_undo_log { UndoLog::read(&**store, job)? } else { UndoLog::default() };
        let mut reader = Reader { input, store, version, job, undo, bytes: 0, warnings: Vec::new() };
        let (mut nodes, copies) = reader.read(prefers_consolidated)?;
        let is_from_one_file =
            nodes.iter().all(|node| node.version_check.version() == nodes[0].version_check.version());
        let mut is_steady = true;
        if store.is_remote() {
            if !is_from_one_file && !needs_undo_log && UndoLog::read(&**store, job)? != reader.undo {
                return read(input, store, version, false, job);
            } else if !is_from_one_file {
                nodes[0].version_check.check(&**store, job)?;
            }
        } else {
            is_steady = UndoLog::read(&**store, job)? == reader.undo;
            for node in &nodes {
                is_steady = is_steady && node.version_check.is_unchanged(&**store, job)?;
            }
        }
        if is_steady {
            let is_stale = copies.is_some_and(|copies| compare(&mut nodes, &copies));
            return Ok(Hierarchy { nodes, warnings: reader.warnings, is_stale });
        }
    }
    bail!(Io, "it keeps changing while it is being opened")
}
