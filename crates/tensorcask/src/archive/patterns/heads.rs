//! An index of how patterns start. It is a trie, kept as a sorted list.

/// A longer head is cut, which bounds the depth of a search.
const MAX_HEAD: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Token {
    Char(char),
    /// Any one character.
    Any,
    /// The end of the name, or of one of its parts.
    Boundary,
}

/// What every match of a pattern starts with, and the number of the pattern.
type Entry = (Vec<Token>, usize);

pub(super) struct Heads(Vec<Entry>);

impl Heads {
    pub(super) fn new(mut entries: Vec<Entry>) -> Self {
        entries.iter_mut().for_each(|(head, _)| head.truncate(MAX_HEAD));
        entries.sort_unstable();
        Self(entries)
    }

    /// The numbers of the patterns whose heads `name` starts with, in order.
    pub(super) fn starting(&self, name: &str) -> Vec<usize> {
        self.starting_any([name])
    }

    /// The numbers of the patterns whose heads stand anywhere in `name`, in order.
    pub(super) fn within(&self, name: &str) -> Vec<usize> {
        self.starting_any(name.char_indices().map(|(start, _)| &name[start..]).chain([""]))
    }

    fn starting_any<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> Vec<usize> {
        let mut found = Vec::new();
        for text in texts {
            search(&self.0, 0, text, &mut found);
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

/// The first `depth` tokens of all `entries` are the same, and have matched what came before `text`.
fn search(mut entries: &[Entry], depth: usize, text: &str, found: &mut Vec<usize>) {
    while let [(head, number), rest @ ..] = entries
        && head.len() == depth
    {
        found.push(*number);
        entries = rest;
    }
    if entries.is_empty() {
        return;
    }
    let mut chars = text.chars();
    let next = chars.next();
    if let Some(next) = next {
        search(with_token(entries, depth, Token::Char(next)), depth + 1, chars.as_str(), found);
        search(with_token(entries, depth, Token::Any), depth + 1, chars.as_str(), found);
    }
    if matches!(next, None | Some('/' | '.')) {
        search(with_token(entries, depth, Token::Boundary), depth + 1, text, found);
    }
}

fn with_token(entries: &[Entry], depth: usize, token: Token) -> &[Entry] {
    let (first, last) = (entries[0].0[depth], entries[entries.len() - 1].0[depth]);
    if token < first || token > last {
        return &[];
    }
    let start = if token == first { 0 } else { entries.partition_point(|(head, _)| head[depth] < token) };
    let end = if token == last { entries.len() } else { entries.partition_point(|(head, _)| head[depth] <= token) };
    &entries[start..end]
}
