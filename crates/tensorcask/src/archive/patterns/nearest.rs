//! The names that a wrong name or pattern may have meant.

use std::{cmp::Reverse, collections::HashSet};

/// Finding the nearest name goes through all names, so it is done for only so many patterns.
const MAX_EXPLAINED: usize = 5;

/// The `count` names that are most like `wanted`, the nearest first: by whether they contain it, by the pairs of
/// bytes that they share with it, by how it starts and by their length.
pub(in crate::archive) fn nearest<'a>(
    wanted: &str,
    names: impl IntoIterator<Item = &'a str>,
    count: usize,
) -> Vec<&'a str> {
    // For each byte, the places in `wanted` that have it, as bits.
    let mut places = [0u128; 256];
    for (place, byte) in wanted.bytes().rev().take(128).enumerate() {
        places[usize::from(byte)] |= 1 << place;
    }
    let likeness = |name: &str| {
        let places_of = |pair: &[u8]| places[usize::from(pair[0])] & (places[usize::from(pair[1])] << 1);
        let shared_pairs = name.as_bytes().windows(2).fold(0, |shared, pair| shared | places_of(pair)).count_ones();
        let shared_start = name.bytes().zip(wanted.bytes()).take_while(|(a, b)| a == b).count();
        let excess = if shared_pairs > 0 { name.len().abs_diff(wanted.len()) } else { 0 };
        (name.contains(wanted), shared_pairs, shared_start, Reverse(excess))
    };
    let mut names: Vec<_> = names.into_iter().collect();
    names.sort_by_cached_key(|name| Reverse(likeness(name)));
    names.truncate(count);
    names
}

/// The patterns of a conversion that have matched nothing.
#[derive(Default)]
pub(crate) struct Unmatched(Vec<Pattern>);

#[derive(Clone)]
struct Pattern {
    /// What it is for, such as "rename".
    kind: &'static str,
    text: String,
    nearest: Option<String>,
}

impl Unmatched {
    pub(crate) fn add(&mut self, kind: &'static str, patterns: Vec<String>, names: &[String]) {
        for pattern in patterns.into_iter().filter(|pattern| pattern != "*") {
            let plain = pattern.replace(['*', '^', '$', '\\'], "");
            let find = || nearest(&plain, names.iter().map(String::as_str), 1).pop().map(String::from);
            let nearest = (self.0.len() < MAX_EXPLAINED).then(find).flatten();
            self.0.push(Pattern { kind, text: pattern, nearest });
        }
    }

    /// Those that have matched nothing in `other` either.
    pub(crate) fn intersection(mut self, other: &Self) -> Self {
        let others: HashSet<_> = other.0.iter().map(|pattern| (pattern.kind, &pattern.text)).collect();
        self.0.retain(|pattern| others.contains(&(pattern.kind, &pattern.text)));
        self
    }

    pub(crate) fn without(&self, texts: &HashSet<&str>) -> Self {
        Self(self.0.iter().filter(|pattern| !texts.contains(&*pattern.text)).cloned().collect())
    }

    pub(crate) fn sentences(&self) -> Vec<String> {
        let sentence = |Pattern { kind, text, nearest }: &Pattern| {
            // As it was typed: `{:?}` doubles backslashes.
            let text = format!("{text:?}").replace("\\\\", "\\");
            let hint = nearest.as_ref().map(|nearest| format!("; the nearest name is {nearest:?}"));
            format!("the {kind} {text} matches nothing{}", hint.unwrap_or_default())
        };
        let mut sentences: Vec<_> = self.0.iter().take(MAX_EXPLAINED).map(sentence).collect();
        if self.0.len() > MAX_EXPLAINED {
            sentences.push(format!("{} more patterns match nothing", self.0.len() - MAX_EXPLAINED));
        }
        sentences
    }
}
