//! Gives each weight a name of its own. Sibling graphs may use the same one.

use std::collections::{HashMap, HashSet};

use super::model::{Model, Weight};
use crate::{error::Result, limits::Limits};

/// The name after those of the nodes and attributes that lead to its graph.
fn qualified(model: &Model, weight: &Weight) -> String {
    let scopes = std::iter::successors(weight.scope, |&scope| model.scopes[scope].parent);
    let mut parts: Vec<&str> = scopes.map(|scope| &*model.scopes[scope].name).collect();
    parts.reverse();
    parts.push(&weight.name);
    parts.join("/")
}

/// A weight keeps its name unless it lies in a subgraph or a function, and another has that name too.
pub(super) fn distinct(model: &Model, limits: &Limits) -> Result<Vec<String>> {
    let mut uses: HashMap<&str, usize> = HashMap::new();
    model.weights.iter().for_each(|weight| *uses.entry(&weight.name).or_default() += 1);
    let (mut names, mut taken, mut bytes) = (Vec::with_capacity(model.weights.len()), HashSet::new(), 0);
    let mut repeats: HashMap<String, usize> = HashMap::new();
    for weight in &model.weights {
        let wanted = if uses[&*weight.name] > 1 { qualified(model, weight) } else { weight.name.clone() };
        bytes += wanted.len() as u64;
        limits.check_repeated(bytes)?;
        let mut name = wanted.clone();
        // A name that was made up yields to one that the file has.
        while taken.contains(&name) || (name != weight.name && uses.contains_key(&*name)) {
            let count = repeats.entry(wanted.clone()).or_insert(1);
            *count += 1;
            name = format!("{wanted}#{count}");
        }
        taken.insert(name.clone());
        names.push(name);
    }
    Ok(names)
}
