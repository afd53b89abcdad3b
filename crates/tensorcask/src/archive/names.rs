//! Looking among the names of a file: for those under a prefix, for those like a wrong one, and for ties.

use hashbrown::HashMap;

use super::{Archive, patterns::nearest};
use crate::error::{Error, Result, err};

const MAX_SUGGESTED: usize = 5;
/// In a file with more names, a wrong one is compared only with those that start or end most like it.
const MAX_COMPARED: usize = 1024;
/// How many of those there are on each side of it, in each order.
const NEIGHBOURS: usize = 8;

/// The names of a file, sorted so that a look-up need not go through them all.
#[derive(Debug)]
pub(super) struct NameIndex {
    /// In the order of the file, and then the second names of tied tensors.
    names: Vec<String>,
    /// Positions in `names`, sorted by the names as read forwards and as read backwards.
    by_start: Vec<usize>,
    by_end: Vec<usize>,
}

impl NameIndex {
    fn new(names: Vec<String>) -> Self {
        let (mut by_start, mut by_end) = (Vec::from_iter(0..names.len()), Vec::from_iter(0..names.len()));
        by_start.sort_by_key(|&at| &names[at]);
        by_end.sort_by_cached_key(|&at| Vec::from_iter(names[at].bytes().rev()));
        Self { names, by_start, by_end }
    }

    fn in_file_order(&self, mut positions: Vec<usize>) -> Vec<&str> {
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().map(|at| &*self.names[at]).collect()
    }

    fn under(&self, prefix: &str) -> Vec<&str> {
        let mut found = Vec::new();
        for start in [format!("{prefix}."), format!("{prefix}/")] {
            let later = &self.by_start[self.by_start.partition_point(|&at| self.names[at] < start)..];
            found.extend(later.iter().take_while(|&&at| self.names[at].starts_with(&start)));
        }
        self.in_file_order(found)
    }

    fn around(&self, name: &str) -> Vec<&str> {
        if self.names.len() <= MAX_COMPARED {
            return self.names.iter().map(String::as_str).collect();
        }
        let by_start = self.by_start.partition_point(|&at| *self.names[at] < *name);
        let by_end = self.by_end.partition_point(|&at| self.names[at].bytes().rev().lt(name.bytes().rev()));
        let mut found = Vec::new();
        for (order, place) in [(&self.by_start, by_start), (&self.by_end, by_end)] {
            found.extend(&order[place.saturating_sub(NEIGHBOURS)..order.len().min(place + NEIGHBOURS)]);
        }
        self.in_file_order(found)
    }
}

/// The error for a wrong `name`, which suggests the nearest of `known`. There are `count` names in all.
pub(super) fn no_such_name<'a>(name: &str, known: impl IntoIterator<Item = &'a str>, count: usize) -> Error {
    let suggested: Vec<_> = nearest(name, known, MAX_SUGGESTED).iter().map(|name| format!("{name:?}")).collect();
    let there = match count {
        0 => "nothing".into(),
        1..=MAX_SUGGESTED => suggested.join(", "),
        count => format!("{} and {} more", suggested.join(", "), count - MAX_SUGGESTED),
    };
    err!(NoSuchTensor, "nothing is called {name:?}; the file holds {there}")
}

/// ```
/// use tensorcask::{Archive, Map, Tensor};
///
/// let weight = Tensor::from_vec(vec![1f32], &[1])?;
/// let names = ["layers.1.weight", "layers.10.weight"];
/// let archive = Archive::from_value(Map::from_iter(names.map(|name| (name, &weight))));
/// assert_eq!(archive.names_under("layers.1")?, ["layers.1.weight"]);
/// assert_eq!(archive.ties()?, [("layers.10.weight".into(), "layers.1.weight".into())]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl Archive {
    fn name_index(&self) -> Result<&NameIndex> {
        self.name_index.get_or_try_init(|| {
            let listed = self.leaves()?.into_iter().map(|(name, _)| name);
            let aliases = self.tied_names().into_iter().map(|(alias, _)| alias.to_owned());
            Ok(Box::new(NameIndex::new(listed.chain(aliases).collect())))
        })
    }

    pub(super) fn missing(&self, name: &str) -> Error {
        match self.name_index() {
            Ok(index) => no_such_name(name, index.around(name), index.names.len()).in_file(&self.name),
            Err(error) => error,
        }
    }

    /// The names that go on from `prefix` after a `/` or a `.`, in the order of the file.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be listed, as a folder on a plain web server may not be.
    pub fn names_under(&self, prefix: &str) -> Result<Vec<&str>> {
        Ok(self.name_index()?.under(prefix.trim_end_matches(['/', '.'])))
    }

    /// Each name of a tensor that has an earlier one, with the first. That includes the
    /// [`tied_names`](Self::tied_names) of the metadata.
    ///
    /// # Errors
    ///
    /// As for [`names_under`](Self::names_under).
    pub fn ties(&self) -> Result<Vec<(String, String)>> {
        let leaves = self.leaves()?;
        let (mut first_names, mut ties) = (HashMap::with_capacity(leaves.len()), Vec::new());
        for (name, value) in &leaves {
            // Empty tensors may well start at the same byte.
            let Some(tensor) = value.as_tensor().filter(|tensor| tensor.byte_len() > 0) else { continue };
            let first = *first_names.entry(tensor.identity()).or_insert(name);
            if first != name {
                ties.push((name.clone(), first.clone()));
            }
        }
        ties.extend(self.tied_names().into_iter().map(|(alias, stored)| (alias.into(), stored.into())));
        Ok(ties)
    }
}
