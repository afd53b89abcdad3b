//! Follows links from a group, and so turns the graph of a file into a tree.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use super::{
    links::Target,
    object::{Id, Object, Objects},
};
use crate::{
    error::{Error, Result, bail, err},
    formats::{Input, shards::check_stays_in_folder},
    tree::Value,
};

/// So many soft and external links may lie on the way to an object, as in the library.
const MAX_HOPS: usize = 16;

/// An object, with the members that it has if it is a group.
pub(super) struct Node {
    pub(super) object: Rc<Object>,
    pub(super) members: Vec<(String, Result<Node>)>,
}

impl Node {
    /// Visits all that lies below it, with its name in its group.
    pub(super) fn for_each<'a>(&'a self, visit: &mut dyn FnMut(&'a str, &'a Object)) {
        for (name, node) in &self.members {
            if let Ok(node) = node {
                visit(name, &node.object);
                node.for_each(visit);
            }
        }
    }

    /// Whether any object below it passes `test`.
    pub(super) fn any(&self, test: &dyn Fn(&Object) -> bool) -> bool {
        self.members.iter().flat_map(|(_, node)| node).any(|node| test(&node.object) || node.any(test))
    }
}

pub(super) fn joined(path: &str, name: &str) -> String {
    if path.is_empty() { name.into() } else { format!("{path}/{name}") }
}

pub(in crate::formats) struct Walker<'a> {
    pub(in crate::formats) input: &'a Input<'a>,
    pub(in crate::formats) root: Rc<Object>,
    /// Each object is read once, however many links lead to it.
    known: HashMap<Id, Result<Rc<Object>>>,
    external_files: HashMap<PathBuf, Result<Rc<Objects>>>,
    /// The groups around the current one.
    ancestors: Vec<Id>,
    /// Of this file and the external ones.
    stored_bytes: u64,
    nodes: u64,
    repeated_bytes: u64,
    /// The paths of links that lead nowhere, and of those that lead to a group that holds them.
    pub(super) dangling: Vec<String>,
    pub(super) looping: Vec<String>,
    /// Whether there are links that the tree has no form for: all but hard ones to datasets and one to each group.
    pub(super) has_other_links: bool,
}

impl<'a> Walker<'a> {
    pub(in crate::formats) fn open(input: &'a Input<'a>) -> Result<Self> {
        let objects = Objects::open(input, String::new())?;
        let root = Rc::new(Object::read(&objects, objects.file().root)?);
        if !root.is_group() {
            bail!(Corrupt, "its root is no group");
        }
        Ok(Self {
            input,
            known: HashMap::from([(root.id, Ok(root.clone()))]),
            root,
            external_files: HashMap::new(),
            ancestors: Vec::new(),
            stored_bytes: input.file.len(),
            nodes: 0,
            repeated_bytes: 0,
            dangling: Vec::new(),
            looping: Vec::new(),
            has_other_links: false,
        })
    }

    pub(super) fn object(&mut self, objects: &Rc<Objects>, address: u64) -> Result<Rc<Object>> {
        let read = || Object::read(objects, address).map(Rc::new);
        self.known.entry(Id::of(objects, address)).or_insert_with(read).clone()
    }

    /// Counts values that the tree gets, and bytes that it holds once more.
    pub(in crate::formats) fn count(&mut self, nodes: u64, bytes: u64) -> Result<()> {
        self.nodes = self.nodes.saturating_add(nodes);
        self.repeated_bytes = self.repeated_bytes.saturating_add(bytes);
        let limits = self.input.limits().for_file(self.stored_bytes);
        limits.check_nodes(self.nodes)?;
        limits.check_repeated(self.repeated_bytes)
    }

    /// What was read counts only if this succeeds.
    pub(in crate::formats) fn finish(&self) -> Result<()> {
        let mut files = self.external_files.values().flatten().chain([&self.root.objects]);
        files.try_for_each(|objects| objects.reader.finish())
    }

    /// Passes on an error that ends the walk. Any other is that of one member.
    fn unless_fatal<T>(&mut self, objects: &Objects, result: Result<T>) -> Result<Result<T>> {
        match result {
            Err(error) if objects.reader.is_fatal(&error) || self.count(0, 0).is_err() => Err(error),
            other => Ok(other),
        }
    }

    /// As [`unless_fatal`](Self::unless_fatal), for a member that is a value.
    pub(in crate::formats) fn or_unreadable(&mut self, holder: &Object, result: Result<Value>) -> Result<Value> {
        Ok(self.unless_fatal(&holder.objects, result)?.unwrap_or_else(Value::Unreadable))
    }

    /// The object that the link called `name` leads to.
    pub(in crate::formats) fn member(&mut self, group: &Rc<Object>, name: &str) -> Result<Rc<Object>> {
        let target = group.links()?.get(name).map_or(Ok(None), |target| self.follow(group, target, &mut 0))?;
        target.ok_or_else(|| err!(Corrupt, "its member {name:?} is missing"))
    }

    /// The shape of a dataset of references, and the addresses in it, which are likely to be read next.
    pub(in crate::formats) fn references(&mut self, object: &Object) -> Result<(Vec<usize>, Vec<u64>)> {
        let dataset = object.dataset().filter(|_| object.has_references());
        let tensor = dataset.ok_or_else(|| err!(Corrupt, "it should hold references"))?.addresses(&object.objects)?;
        self.count(tensor.len() as u64, 0)?;
        let addresses = tensor.load()?.to_vec()?;
        object.objects.prefetch(addresses.iter().copied());
        Ok((tensor.shape().into(), addresses))
    }

    /// The object at one of the [`references`](Self::references) of `holder`.
    pub(in crate::formats) fn referenced(&mut self, holder: &Object, address: u64) -> Result<Rc<Object>> {
        self.object(&holder.objects, address)
    }

    /// The tree below `object`, which is called `path`.
    pub(super) fn walk(&mut self, object: Rc<Object>, path: &str) -> Result<Node> {
        self.input.limits().check_nesting(self.ancestors.len())?;
        self.ancestors.push(object.id);
        let members = self.members(&object, path);
        self.ancestors.pop();
        Ok(Node { members: members?, object })
    }

    fn members(&mut self, group: &Rc<Object>, path: &str) -> Result<Vec<(String, Result<Node>)>> {
        let links = group.links()?;
        group.objects.prefetch(links.values().filter_map(Target::address));
        let mut members = Vec::with_capacity(links.len());
        for (name, target) in links {
            let path = joined(path, name);
            self.count(1, path.len() as u64)?;
            let known = self.known.len();
            let node = match self.follow(group, target, &mut 0) {
                Ok(None) => {
                    self.dangling.push(path);
                    continue;
                }
                Ok(Some(object)) if self.ancestors.contains(&object.id) => {
                    self.looping.push(path);
                    continue;
                }
                Ok(Some(object)) => {
                    let is_group_again = self.known.len() == known && object.is_group();
                    self.has_other_links |= target.address().is_none() || is_group_again;
                    self.walk(object, &path)
                }
                Err(error) => Err(error),
            };
            members.push((name.clone(), self.unless_fatal(&group.objects, node)?));
        }
        Ok(members)
    }

    /// `None` if the link leads to nothing, or only to itself.
    fn follow(&mut self, group: &Rc<Object>, target: &Target, hops: &mut usize) -> Result<Option<Rc<Object>>> {
        match target {
            Target::Hard(address) => self.object(&group.objects, *address).map(Some),
            Target::Soft(path) => self.resolve(group.clone(), path, hops),
            Target::External { file, path } => {
                let in_file = |error: Error| error.context("an external link");
                let objects = self.external_file(&group.objects, file).map_err(in_file)?;
                let root = self.object(&objects, objects.file().root).map_err(in_file)?;
                self.resolve(root, path, hops).map_err(in_file)
            }
            Target::Other(kind) => bail!(Unsupported, "it is a link of the unknown kind {kind}"),
        }
    }

    fn resolve(&mut self, mut object: Rc<Object>, path: &str, hops: &mut usize) -> Result<Option<Rc<Object>>> {
        *hops += 1;
        if *hops > MAX_HOPS {
            return Ok(None);
        }
        self.count(0, path.len() as u64)?;
        if path.starts_with('/') {
            object = self.object(&object.objects, object.objects.file().root)?;
        }
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let Some(target) = object.links()?.get(name) else { return Ok(None) };
            let Some(next) = self.follow(&object, target, hops)? else { return Ok(None) };
            object = next;
        }
        Ok(Some(object))
    }

    /// The file that `from` calls `name`. It must lie in the folder of `from`, or below.
    fn external_file(&mut self, from: &Objects, name: &str) -> Result<Rc<Objects>> {
        check_stays_in_folder(name)?;
        let path = Path::new(&from.name).with_file_name(name);
        let path: PathBuf = path.components().filter(|part| part.as_os_str() != ".").collect();
        let open = || {
            let name = path.to_string_lossy().into_owned();
            let input = self.input.sibling(&name)?;
            self.stored_bytes = self.stored_bytes.saturating_add(input.file.len());
            Objects::open(&input, name)
        };
        self.external_files.entry(path.clone()).or_insert_with(open).clone()
    }
}
