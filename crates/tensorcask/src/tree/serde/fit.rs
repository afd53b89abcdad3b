//! Fits a tree to a type: nests names such as `layers.0.weight` as far as the type is nested, and lists the tensors
//! that it will want read.

use std::{collections::HashSet, mem::take};

use super::probe::{Asked, Step};
use crate::{
    engine::LazyTensor,
    error::{Result, bail},
    limits::Limits,
    tree::{Key, Map, Value, paths::integer},
};

const SEPARATORS: [char; 2] = ['.', '/'];
/// A list may lack this many items, as a PyTorch `Sequential` lacks its layers without weights.
const MAX_GAPS: usize = 1024;

pub(super) struct Fitter<'a> {
    ask: fn(&[Step]) -> Asked,
    limits: &'a Limits,
    /// Whether to nest names fully where the type does not say what it expects.
    may_guess: bool,
    has_guessed: bool,
    route: Vec<Step>,
    wanted: Vec<LazyTensor>,
}

fn holds_a_tensor(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().any(holds_a_tensor),
        Value::Map(map) => map.iter().any(|(_, value)| holds_a_tensor(value)),
        other => other.tensor().is_some(),
    }
}

/// The length of the longest of `fields` that `name` is, or starts with as a path.
fn field_in(name: &str, fields: &[&str]) -> Option<usize> {
    let fits =
        |field: &&&str| name.strip_prefix(**field).is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATORS));
    fields.iter().filter(fits).map(|field| field.len()).max()
}

fn starts_with_a_position(name: &str) -> bool {
    name.split(SEPARATORS).next().and_then(integer).is_some()
}

/// Gathers into maps the entries whose names `cut` finds a separator in, and returns the keys of those maps.
fn regroup(map: &mut Map, mut cut: impl FnMut(&str, &Value) -> Option<usize>) -> Result<HashSet<Key>> {
    let mut paths: Vec<_> = (map.iter().enumerate())
        .filter_map(|(position, (key, value))| match key {
            Key::Str(name) if name.contains(SEPARATORS) => Some((position, name, value)),
            _ => None,
        })
        .collect();
    // A group cannot take the key of an entry that stays. That key is shorter, so it is settled first.
    paths.sort_by_key(|(_, name, _)| name.len());
    let mut cuts = vec![None; map.len()];
    for (position, name, value) in paths {
        let is_free = |head| map.position(head).is_none_or(|other| cuts[other].is_some());
        cuts[position] = cut(name, value).filter(|&at| at < name.len() && is_free(&name[..at]));
    }
    let mut groups = HashSet::new();
    if cuts.iter().all(Option::is_none) {
        return Ok(groups);
    }
    for ((key, value), cut) in take(map).into_entries().zip(cuts) {
        let (Key::Str(name), Some(at)) = (&key, cut) else {
            map.insert(key, value);
            continue;
        };
        let group = map.0.entry(name[..at].into()).or_insert_with_key(|head| {
            groups.insert(head.clone());
            Map::new().into()
        });
        if let Value::Map(group) = group
            && group.insert(&name[at + 1..], value).is_some()
        {
            bail!(InvalidArgument, "{name:?} and another name differ only in a dot and a slash");
        }
    }
    Ok(groups)
}

/// Turns a map whose keys are all positions into a list, with null in at most `most_gaps` places.
fn enlist(value: &mut Value, most_gaps: usize) {
    let Value::Map(map) = value else { return };
    let position = |(key, _): (&Key, _)| match key {
        Key::Int(number) => usize::try_from(*number).ok(),
        Key::Str(text) => usize::try_from(integer(text)?).ok(),
    };
    let Some(positions) = map.iter().map(position).collect::<Option<Vec<_>>>() else { return };
    let Some(&last) = positions.iter().max().filter(|&&last| last < map.len() + most_gaps) else { return };
    if positions.iter().collect::<HashSet<_>>().len() == positions.len() {
        let mut items = vec![Value::Null; last + 1];
        positions.into_iter().zip(take(map).into_entries()).for_each(|(at, (_, item))| items[at] = item);
        *value = Value::List(items);
    }
}

impl<'a> Fitter<'a> {
    pub(super) fn new(ask: fn(&[Step]) -> Asked, limits: &'a Limits, may_guess: bool) -> Self {
        Self { ask, limits, may_guess, has_guessed: false, route: Vec::new(), wanted: Vec::new() }
    }

    pub(super) fn has_guessed(&self) -> bool {
        self.has_guessed
    }

    /// Returns the tensors to read. In a tree that `is_flat`, any name may be a path; elsewhere a name is cut only if
    /// the type could not take it whole.
    pub(super) fn fit(&mut self, tree: &mut Value, is_flat: bool) -> Result<Vec<LazyTensor>> {
        self.visit(tree, is_flat)?;
        Ok(take(&mut self.wanted))
    }

    /// Some formats name a lone tensor after the file, and others drop the name of an only one. This undoes either.
    pub(super) fn adapt_root(&self, root: &Value, stem: &str) -> Value {
        match (root, (self.ask)(&[])) {
            (Value::Tensor(_), asked) if asked.is_ndarray() => root.clone(),
            (Value::Map(map), asked) if asked.is_ndarray() && map.len() == 1 && map.0[0].tensor().is_some() => {
                map.0[0].clone()
            }
            (Value::Tensor(_), Asked::Map | Asked::Struct(_)) => root.clone().into_map(stem).into(),
            (Value::Tensor(_), Asked::List) => vec![root.clone()].into(),
            (Value::Map(map), Asked::List) if map.is_empty() => Value::List(Vec::new()),
            (Value::Map(map), Asked::Loaded | Asked::Lazy) if map.len() == 1 && map.0[0].tensor().is_some() => {
                map.0[0].clone()
            }
            _ => root.clone(),
        }
    }

    fn within<T>(&mut self, step: Step, act: impl FnOnce(&mut Self) -> T) -> T {
        self.route.push(step);
        let result = act(self);
        self.route.pop();
        result
    }

    fn asked_under(&mut self, name: &str) -> Asked {
        self.within(Step::Key(name.into()), |this| (this.ask)(&this.route))
    }

    fn visit(&mut self, value: &mut Value, is_flat: bool) -> Result<()> {
        if !((is_flat && !value.is_leaf()) || holds_a_tensor(value)) {
            return Ok(());
        }
        self.limits.check_nesting(self.route.len())?;
        let asked = (self.ask)(&self.route);
        let groups = match (&mut *value, asked) {
            (Value::Tensor(tensor), Asked::Loaded) => {
                self.wanted.push(tensor.clone());
                return Ok(());
            }
            (Value::Map(map), _) if map.tag().is_some() => {
                return if is_flat && !self.route.is_empty() { self.nest(value, self.route.len()) } else { Ok(()) };
            }
            (Value::Map(_), Asked::Unknown) if is_flat && self.may_guess => {
                self.has_guessed = true;
                return self.nest(value, self.route.len());
            }
            (Value::Map(map), Asked::Struct(fields)) => regroup(map, |name, _| field_in(name, fields))?,
            (Value::Map(map), Asked::List | Asked::Enum) => regroup(map, |name, _| name.find(SEPARATORS))?,
            (Value::Map(map), Asked::Map) => regroup(map, |name, value| self.cut_key(name, value, is_flat))?,
            (Value::List(_), Asked::List) => HashSet::new(),
            _ => return Ok(()),
        };
        if asked == Asked::List {
            enlist(value, MAX_GAPS);
        }
        match value {
            Value::List(items) => items.iter_mut().enumerate().try_for_each(|(position, item)| {
                self.within(Step::Item(position), |this| this.visit(item, is_flat || !groups.is_empty()))
            }),
            Value::Map(map) => map.0.iter_mut().try_for_each(|(key, child)| {
                self.within(Step::Key(key.clone()), |this| this.visit(child, is_flat || groups.contains(key)))
            }),
            _ => Ok(()),
        }
    }

    /// Where the key of a map ends in `name`: a map of tensors keeps names whole, and a map of layers does not.
    fn cut_key(&mut self, name: &str, value: &Value, is_flat: bool) -> Option<usize> {
        let may_be_a_path = value.is_leaf() && (is_flat || holds_a_tensor(value));
        let takes_it = |asked: Asked| asked.is_a_whole() || (asked.is_ndarray() && value.tensor().is_some());
        if !may_be_a_path || takes_it(self.asked_under(name)) {
            return None;
        }
        let (first, mut cuts) = (name.find(SEPARATORS)?, name.match_indices(SEPARATORS).map(|(at, _)| at));
        match self.asked_under(&name[..first]) {
            asked if asked.is_a_whole() => None,
            // The key may have dots of its own, unless it names a field of a struct that is asked for as a map.
            Asked::Struct(fields) if self.asked_under(name) == Asked::Struct(fields) => {
                let last = name.rfind(SEPARATORS).filter(|_| holds_a_tensor(value));
                cuts.find(|&at| self.is_path_in(&name[..at], &name[at + 1..], fields)).or(last)
            }
            Asked::List => cuts.find(|at| starts_with_a_position(&name[at + 1..])).or(Some(first)),
            Asked::Unknown => {
                self.has_guessed |= is_flat && self.may_guess;
                (is_flat && self.may_guess).then_some(first)
            }
            _ => Some(first),
        }
    }

    /// Whether `rest` is a field of the struct under `key`, or goes on within a field that has parts.
    fn is_path_in(&mut self, key: &str, rest: &str, fields: &[&str]) -> bool {
        let Some(len) = field_in(rest, fields) else { return false };
        len == rest.len() || self.within(Step::Key(key.into()), |this| !this.asked_under(&rest[..len]).is_a_whole())
    }

    /// Cuts at every separator.
    fn nest(&self, value: &mut Value, depth: usize) -> Result<()> {
        let Value::Map(map) = value else { return Ok(()) };
        self.limits.check_nesting(depth)?;
        regroup(map, |name, _| name.find(SEPARATORS))?;
        map.0.values_mut().try_for_each(|child| self.nest(child, depth + 1))?;
        enlist(value, 0);
        Ok(())
    }
}
