//! A remote file whose objects are looked at only when they are asked for.
//!
//! Each dataset's header lies near its data, so listing all of them takes up to a request apiece.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::{
    Dialect,
    dimensions::{self, Dimensions},
    extras::Extras,
    links::Target,
    object::{Kind, Object},
    read::Builder,
    walk::{Node, Walker},
};
use crate::{
    error::{Error, Result},
    formats::{Document, Input, OnDemand, anndata, attempts::Attempts, input::Reopener, stem_of},
    tree::{Map, Value},
};

/// After so many names, all of the file is listed.
const MAX_PARTS: usize = 32;

struct Parts {
    input: Reopener,
    dialect: Dialect,
    /// The names that were asked for, each with a document that has it, if that can be had without the rest.
    parts: [OnceBox<(String, Option<Document>)>; MAX_PARTS],
    whole: Attempts<Document>,
}

/// Reads only the root's attributes. `None` unless the file is remote and that succeeds.
pub(super) fn open(input: &Input<'_>, dialect: Dialect) -> Option<(Document, Arc<dyn OnDemand>)> {
    let reopener = input.file.prefetches().then(|| input.reopener())?;
    let mut walker = Walker::open(input).ok()?;
    let root = Node { object: walker.root.clone(), members: Vec::new() };
    let document = Builder::new(&mut walker, dialect, Dimensions::default()).document(&root, "").ok()?;
    // The root of AnnData's lone matrix, or of a list, is not as its attributes alone make it.
    let is_plain =
        !anndata::is_sparse(&document.metadata) && Extras::of(&root.object).is_none_or(|it| it.form.is_none());
    let parts = Parts { input: reopener, dialect, parts: Default::default(), whole: Attempts::default() };
    is_plain.then(|| (document, Arc::new(parts) as _))
}

/// A document with only what is called `path`. `None` if there is nothing, or if that depends on the rest of the file.
fn read_part(input: &Input<'_>, dialect: Dialect, path: &str) -> Result<Option<Document>> {
    let mut walker = Walker::open(input)?;
    let (mut groups, mut object) = (Vec::new(), walker.root.clone());
    for name in path.split('/') {
        let Some(Target::Hard(address)) = object.find_link(name)? else { return Ok(None) };
        groups.push(object.clone());
        object = walker.object(&object.objects, address)?;
        if groups.iter().any(|group| group.id == object.id) {
            return Ok(None);
        }
    }
    let is_hidden = matches!(object.kind, Kind::NamedDatatype) || dimensions::is_only_a_dimension(&object);
    let is_within_matrix =
        groups.iter().any(|group| group.text(anndata::ENCODING).is_some_and(|it| it.ends_with("_matrix")));
    if is_hidden || is_within_matrix {
        return Ok(None);
    }
    let name = path.rsplit('/').next().unwrap_or_default().to_owned();
    let tree = walker.walk(object, path)?;
    if walker.has_other_links || !walker.looping.is_empty() {
        return Ok(None);
    }
    let holder = Node { object: walker.root.clone(), members: vec![(name, Ok(tree))] };
    let mut dimensions = Dimensions::of(&holder);
    // A variable is as long as the longest that shares its unlimited dimension.
    let can_grow =
        |object: &Object| object.dataset().is_some_and(|it| (0..it.shape().len()).any(|axis| it.is_unlimited(axis)));
    if dialect == Dialect::Netcdf && holder.any(&can_grow) {
        return Ok(None);
    }
    while holder.any(&|object| !dimensions.can_name(object)) {
        let Some(group) = groups.pop() else { return Ok(None) };
        dimensions.add_members_of(&group)?;
    }
    let [(_, Ok(tree))] = &holder.members[..] else { return Ok(None) };
    let document = Builder::new(&mut walker, dialect, dimensions).document(tree, path)?;
    Ok(Some(document.with_root(Map::from_iter([(path, document.root.clone())]))))
}

impl Parts {
    /// An error is left to the reading of the whole file, which tells what it is about.
    fn read_part(&self, name: &str) -> Option<Document> {
        let input = self.input.open().ok()?;
        let document = read_part(&input, self.dialect, name).ok()??;
        input.bounded(self.dialect.format(), document).ok()
    }

    /// A document that has what is called `name`, if the file has.
    fn document_with(&self, name: &str) -> &Document {
        if let Some(whole) = self.whole.get() {
            return whole;
        }
        let mut parts =
            self.parts.iter().map(|part| part.get_or_init(|| Box::new((name.into(), self.read_part(name)))));
        parts.find(|(known, _)| known == name).and_then(|(_, part)| part.as_ref()).unwrap_or_else(|| self.whole())
    }

    fn whole(&self) -> &Document {
        let read = || {
            let input = self.input.open()?;
            Ok(Document { stem: stem_of(&input.name), ..input.read()?.1 })
        };
        let failed = |error: &Error| {
            let reason = || Map::from_iter([("", Value::Unreadable(error.clone()))]);
            Document { attributes: Map::from_iter([("", reason())]), ..Document::of(Value::Unreadable(error.clone())) }
        };
        self.whole.get_or_try(read, failed)
    }
}

impl OnDemand for Parts {
    fn get(&self, name: &str) -> Option<&Value> {
        match &self.document_with(name).root {
            failure @ Value::Unreadable(_) => Some(failure),
            root => root.get(name),
        }
    }

    fn root(&self) -> &Value {
        &self.whole().root
    }

    fn attributes_of(&self, name: &str) -> Option<&Map> {
        let document = self.document_with(name);
        document.attributes_of(if matches!(document.root, Value::Unreadable(_)) { "" } else { name })
    }

    fn document(&self) -> Option<&Document> {
        Some(self.whole())
    }
}
