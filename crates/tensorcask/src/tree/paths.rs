//! Names: the keys on the way to a value, joined with `/`.

use std::{collections::HashSet, fmt::Write};

use indexmap::map::Entry;

use super::{Key, Map, Value, tag::is_hidden};
use crate::error::{Result, bail};

/// The integer that `text` is the usual spelling of.
pub(super) fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

/// The name of the value that a walk is at.
struct Path {
    text: String,
    depth: usize,
    separator: char,
}

impl Path {
    fn root() -> Self {
        Self { text: String::new(), depth: 0, separator: '/' }
    }

    fn within<T>(&mut self, key: &Key, visit: impl FnOnce(&mut Self) -> T) -> T {
        let len = self.text.len();
        if self.depth > 0 {
            self.text.push(self.separator);
        }
        match key {
            Key::Str(text) => self.text.push_str(text),
            Key::Int(number) => drop(write!(self.text, "{number}")),
        }
        self.depth += 1;
        let result = visit(self);
        self.depth -= 1;
        self.text.truncate(len);
        result
    }

    fn name<'a>(&'a self, of_root: &'a str) -> &'a str {
        if self.depth == 0 { of_root } else { &self.text }
    }
}

impl Value {
    /// The value at a `/`-separated path. At each level, a key that holds slashes itself is tried first.
    pub fn get(&self, path: &str) -> Option<&Value> {
        let route = self.route(path)?;
        route.iter().rev().try_fold(self, |value, &position| value.child(position))
    }

    pub(crate) fn get_mut(&mut self, path: &str) -> Option<&mut Value> {
        self.route(path)?.iter().rev().try_fold(self, |value, &position| match value {
            Self::Map(map) => Some(&mut map.0[position]),
            Self::List(items) => items.get_mut(position),
            _ => None,
        })
    }

    fn child(&self, position: usize) -> Option<&Value> {
        match self {
            Self::Map(map) => Some(&map.0[position]),
            Self::List(items) => items.get(position),
            _ => None,
        }
    }

    /// The positions of the children that lead to `path`, the innermost first.
    fn route(&self, path: &str) -> Option<Vec<usize>> {
        let position = |key: &str| match self {
            Self::Map(map) => map.position(key),
            Self::List(items) => usize::try_from(integer(key)?).ok().filter(|&at| at < items.len()),
            _ => None,
        };
        position(path).map(|at| vec![at]).or_else(|| {
            path.rmatch_indices('/').find_map(|(slash, _)| {
                let at = position(&path[..slash])?;
                let mut route = self.child(at)?.route(&path[slash + 1..])?;
                route.push(at);
                Some(route)
            })
        })
    }

    /// Whether this has no values inside.
    pub(crate) fn is_leaf(&self) -> bool {
        match self {
            Self::Map(map) => map.is_empty() || map.stands_for_a_tensor(),
            Self::List(items) => items.is_empty(),
            _ => true,
        }
    }

    /// Whether this is a list or a map whose entries have names of their own.
    pub(crate) fn is_container(&self) -> bool {
        matches!(self, Self::List(_)) || self.as_map().is_some_and(|map| !map.stands_for_a_tensor())
    }

    /// Every value that has none inside, with its name, in order. A lone value is named `stem`, and an empty root is
    /// no value.
    pub(crate) fn leaves(&self, stem: &str) -> Vec<(String, &Value)> {
        self.leaves_joined(stem, '/')
    }

    /// As [`leaves`](Self::leaves), with another separator between the keys.
    pub(crate) fn leaves_joined(&self, stem: &str, separator: char) -> Vec<(String, &Value)> {
        let mut leaves = Vec::new();
        self.for_each_leaf(stem, separator, &mut |name, value| leaves.push((name.into(), value)));
        leaves
    }

    pub(crate) fn for_each_leaf<'a>(&'a self, stem: &str, separator: char, visit: &mut dyn FnMut(&str, &'a Value)) {
        fn walk<'a>(value: &'a Value, path: &mut Path, stem: &str, visit: &mut dyn FnMut(&str, &'a Value)) {
            match value {
                _ if value.is_leaf() && (path.depth > 0 || !value.is_container()) => visit(path.name(stem), value),
                Value::Map(map) => {
                    let named = map.iter().filter(|(key, child)| !is_hidden(key, child));
                    named.for_each(|(key, child)| path.within(key, |at| walk(child, at, stem, visit)))
                }
                Value::List(items) => (0..)
                    .zip(items)
                    .for_each(|(number, child)| path.within(&Key::Int(number), |at| walk(child, at, stem, visit))),
                _ => {}
            }
        }
        walk(self, &mut Path { separator, ..Path::root() }, stem, visit);
    }

    /// Lets `change` see and change each of the [`leaves`](Self::leaves), and say whether to keep it.
    /// Containers that lose everything go too, and a list with holes becomes a map, so that names stay as they are.
    pub(crate) fn retain_leaves(
        &mut self,
        stem: &str,
        change: &mut dyn FnMut(&str, &mut Value) -> Result<bool>,
    ) -> Result<()> {
        type Change<'a> = dyn FnMut(&str, &mut Value) -> Result<bool> + 'a;
        fn walk(value: &mut Value, path: &mut Path, stem: &str, change: &mut Change<'_>) -> Result<bool> {
            if value.is_leaf() && (path.depth > 0 || !value.is_container()) {
                return change(path.name(stem), value);
            }
            let mut tags = 0;
            let mut visit = |key: &Key, child: &mut Value| {
                if is_hidden(key, child) {
                    tags += 1;
                    return Ok(true);
                }
                path.within(key, |at| walk(child, at, stem, change))
            };
            let kept: Vec<bool> = match value {
                Value::Map(map) => map.0.iter_mut().map(|(key, child)| visit(key, child)).collect::<Result<_>>()?,
                Value::List(items) => {
                    (0..).zip(items).map(|(at, child)| visit(&Key::Int(at), child)).collect::<Result<_>>()?
                }
                _ => Vec::new(),
            };
            if kept.contains(&false) {
                let mut verdicts = kept.iter();
                let mut map = std::mem::take(value).into_map(stem);
                map.0.retain(|_, _| verdicts.next() == Some(&true));
                *value = Value::Map(map);
            }
            Ok(kept.len() == tags || kept.iter().filter(|&&is_kept| is_kept).count() > tags)
        }
        if !walk(self, &mut Path::root(), stem, change)? {
            *self = Self::Map(Map::new());
        }
        Ok(())
    }

    /// The same names, as a map.
    pub(crate) fn into_map(self, stem: &str) -> Map {
        match self {
            Self::Map(map) if !map.stands_for_a_tensor() => map,
            Self::List(items) => (0i64..).zip(items).collect(),
            lone => Map::from_iter([(stem, lone)]),
        }
    }
}

impl Map {
    /// Adds the entries of `other`, joining maps that both have. Any other name in both is an error.
    pub(crate) fn merge(&mut self, other: Self) -> Result<()> {
        fn walk(ours: &mut Map, theirs: Map, path: &mut Path) -> Result<()> {
            for (key, value) in theirs.into_entries() {
                path.within(&key.clone(), |path| match (ours.0.entry(key), value) {
                    (Entry::Vacant(place), value) => {
                        place.insert(value);
                        Ok(())
                    }
                    (Entry::Occupied(mut place), value) => match (place.get_mut(), value) {
                        (Value::Map(ours), Value::Map(theirs)) => walk(ours, theirs, path),
                        (ours, theirs) if *ours == theirs && theirs.tensor().is_none() => Ok(()),
                        _ => bail!(InvalidArgument, "the name {:?} occurs twice; rename or exclude one", path.text),
                    },
                })?;
            }
            Ok(())
        }
        walk(self, other, &mut Path::root())
    }
}

/// Fails if two paths have flattened to one name.
pub(crate) fn check_distinct<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::with_capacity(names.len());
    for name in names {
        if !seen.insert(name) {
            bail!(InvalidArgument, "two different paths both give the name {name:?}");
        }
    }
    Ok(())
}
