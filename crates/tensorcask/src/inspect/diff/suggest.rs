//! Finds out why two files that hold the same model seem to differ: a prefix of the names, or transposed matrices.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Comparison, Suggestion, TensorDiff};
use crate::{engine::LazyTensor, error::Result, layout::Index};

/// The number of names whose prefixes are tried, and of the prefixes that are then counted over all names.
const SAMPLED_NAMES: usize = 64;
const COUNTED_PREFIXES: usize = 8;
/// Whether a square matrix is transposed is judged by a corner of this size.
const CORNER: usize = 64;

/// An unpaired tensor's name and its number of elements.
pub(super) type Unpaired<'a> = (&'a str, usize);

/// The ways to cut a name after a separator, or at its start. The shortest prefix comes first.
fn cuts(name: &str) -> impl Iterator<Item = usize> {
    [0].into_iter().chain(name.match_indices('.').map(|(dot, _)| dot + 1))
}

/// A prefix for each side, without which names become the same. In these names, slashes have become dots.
fn likely_prefixes([ours, theirs]: [&[(String, usize)]; 2]) -> Vec<[&str; 2]> {
    let sample: Vec<_> = ours.iter().step_by(ours.len().div_ceil(SAMPLED_NAMES).max(1)).collect();
    let endings = sample.iter().flat_map(|(name, len)| cuts(name).map(|cut| ((&name[cut..], *len), Vec::new())));
    let mut their_prefixes: HashMap<_, Vec<&str>> = endings.collect();
    for (name, len) in theirs {
        for cut in cuts(name) {
            if let Some(prefixes) = their_prefixes.get_mut(&(&name[cut..], *len)) {
                prefixes.extend((prefixes.len() < COUNTED_PREFIXES).then_some(&name[..cut]));
            }
        }
    }
    let mut votes: BTreeMap<[&str; 2], usize> = BTreeMap::new();
    for (name, len) in sample {
        let mut matches = cuts(name).map(|cut| (cut, &their_prefixes[&(&name[cut..], *len)]));
        if let Some((cut, prefixes)) = matches.find(|(_, prefixes)| !prefixes.is_empty()) {
            prefixes.iter().for_each(|prefix| *votes.entry([&name[..cut], prefix]).or_default() += 1);
        }
    }
    let mut ranked: Vec<_> = votes.into_iter().collect();
    ranked.sort_by_key(|&(prefixes, votes)| (std::cmp::Reverse(votes), prefixes[0].len() + prefixes[1].len()));
    ranked.into_iter().take(COUNTED_PREFIXES).map(|(prefixes, _)| prefixes).collect()
}

/// The roots or renames that pair most of the unpaired tensors of the side that has fewer. A root drops what lies
/// outside it, so it is suggested only for a side that `may_take_root`.
pub(super) fn for_names(unpaired: [Vec<Unpaired<'_>>; 2], may_take_root: [bool; 2]) -> Option<Suggestion> {
    let with_dots =
        |names: &Vec<Unpaired<'_>>| Vec::from_iter(names.iter().map(|(name, len)| (name.replace('/', "."), *len)));
    let dotted = unpaired.each_ref().map(with_dots);
    let pairs_without = |[our_prefix, their_prefix]: [&str; 2]| {
        let theirs = dotted[1].iter().enumerate();
        let theirs: HashMap<_, _> =
            theirs.filter_map(|(at, (name, len))| Some(((name.strip_prefix(their_prefix)?, len), at))).collect();
        let pair = |(at, (name, len)): (usize, &(String, usize))| {
            Some([at, *theirs.get(&(name.strip_prefix(our_prefix)?, len))?])
        };
        dotted[0].iter().enumerate().filter_map(pair).collect::<Vec<_>>()
    };
    let candidates = likely_prefixes([&dotted[0], &dotted[1]]).into_iter().rev();
    let (prefixes, pairs) = candidates.map(|it| (it, pairs_without(it))).max_by_key(|(_, pairs)| pairs.len())?;
    if 2 * pairs.len() < dotted[0].len().min(dotted[1].len()) {
        return None;
    }
    let split = |pair: &[usize; 2], side: usize| unpaired[side][pair[side]].0.split_at(prefixes[side].len());
    let prefixes = [0, 1].map(|side| split(&pairs[0], side).0);
    let mut suggestion = Suggestion { pairs: pairs.len(), ..Suggestion::default() };
    let start = |prefix: &str| format!("^{}", regex_lite::escape(prefix));
    if may_take_root == [true, true] || prefixes.contains(&"") {
        for side in (0..2).filter(|&side| !prefixes[side].is_empty()) {
            match may_take_root[side] {
                true => suggestion.roots[side] = Some(prefixes[side].trim_end_matches(['/', '.']).into()),
                false => suggestion.renames[side].push((start(prefixes[side]), String::new())),
            }
        }
    } else {
        suggestion.renames[0].push((start(prefixes[0]), prefixes[1].replace('$', "$$")));
    }
    let unlike = pairs.iter().filter(|pair| split(pair, 0).1 != split(pair, 1).1);
    let has_slashes: HashSet<_> =
        unlike.flat_map(|pair| (0..2).filter(|&side| split(pair, side).1.contains('/'))).collect();
    // Names that are paired already must stay so.
    for side in (0..2).filter(|side| has_slashes.contains(side) || !has_slashes.is_empty() && !may_take_root[*side]) {
        suggestion.renames[side].push(("/".into(), ".".into()));
    }
    Some(suggestion)
}

/// Whether each of `pairs` looks as if its first tensor were transposed.
pub(super) fn are_transposed(pairs: &[[LazyTensor; 2]], found: &[TensorDiff]) -> Result<Vec<bool>> {
    let (mut verdicts, mut corners, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
    for ([a, b], found) in pairs.iter().zip(found) {
        let is_reversed = a.rank() == 2 && a.shape().iter().eq(b.shape().iter().rev());
        let is_square = is_reversed && a.shape() == b.shape();
        // Unrelated values of one scale are 1.4 apart.
        if is_square
            && found.relative_l2.is_some_and(|error| error > 0.1)
            && !a.dtype().is_packed()
            && !b.dtype().is_packed()
        {
            let corner = [Index::from(..CORNER); 2];
            let [a, b] = [a.slice(&corner)?, b.slice(&corner)?];
            corners.extend([[a.permute(&[1, 0])?, b.clone()], [a, b]]);
            numbers.push(verdicts.len());
        }
        verdicts.push(is_reversed && !is_square);
    }
    for (number, [transposed, as_it_is]) in
        numbers.into_iter().zip(Comparison::new().diff_pairs(&corners)?.as_chunks().0)
    {
        verdicts[number] = transposed.relative_l2.zip(as_it_is.relative_l2).is_some_and(|(new, old)| new < old / 10.0);
    }
    Ok(verdicts)
}
