//! Names and globs that choose among the names of a tree.

use std::{cell::OnceCell, collections::HashMap};

use regex_lite::Regex;

use super::heads::{Heads, Token};

/// How much of a name a glob has to match.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// All of it, or the name of a container above it.
    Path,
    /// Any prefix that ends at a `/` or a `.`.
    Prefix,
}

struct Glob {
    text: String,
    reach: Reach,
    /// One for each reach, made on first use. A text that is no glob can still be a name.
    regexes: [OnceCell<Option<Regex>>; 2],
}

/// The glob as a regular expression, and the tokens before, between and after its `*`s.
fn translate(glob: &str) -> (String, Vec<Vec<Token>>) {
    let (mut pattern, mut pieces, mut tokens) = (String::from("(?s)^"), Vec::new(), Vec::new());
    let mut rest = glob;
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        let class = (c == '[').then(|| rest.split_once(']')).flatten().filter(|(class, _)| !class.is_empty());
        match (c, class) {
            ('*', _) => {
                pattern.push_str(".*");
                pieces.push(std::mem::take(&mut tokens));
            }
            ('?', _) => {
                pattern.push('.');
                tokens.push(Token::Any);
            }
            (_, Some((class, after))) => {
                let (negation, class) = class.strip_prefix(['!', '^']).map_or(("", class), |class| ("^", class));
                pattern += &format!("[{negation}{}]", regex_lite::escape(class).replace("\\-", "-"));
                tokens.push(Token::Any);
                rest = after;
            }
            _ => {
                pattern += &regex_lite::escape(c.encode_utf8(&mut [0; 4]));
                tokens.push(Token::Char(c));
            }
        }
    }
    tokens.push(Token::Boundary);
    pieces.push(tokens);
    (pattern, pieces)
}

impl Glob {
    fn has_wildcards(&self) -> bool {
        self.text.contains(['*', '?', '['])
    }

    fn trimmed(&self) -> &str {
        self.text.trim_end_matches(['/', '.'])
    }

    fn matches(&self, name: &str, reach: Reach) -> bool {
        let (text, separators, end) = match reach {
            Reach::Path => (&*self.text, &['/'][..], "(/|$)"),
            Reach::Prefix => (self.trimmed(), &['/', '.'][..], "([/.]|$)"),
        };
        if text == "*" || name.strip_prefix(text).is_some_and(|rest| rest.is_empty() || rest.starts_with(separators)) {
            return true;
        }
        let compile = || self.has_wildcards().then(|| Regex::new(&(translate(text).0 + end)).ok()).flatten();
        self.regexes[reach as usize].get_or_init(compile).as_ref().is_some_and(|regex| regex.is_match(name))
    }
}

/// Each matches a name, or the name of any container above it. `*` also matches `/` and `.`.
pub(crate) struct Globs {
    globs: Vec<Glob>,
    heads: Heads,
    /// Of the globs that are told apart only after a `*`, a piece that every match has somewhere.
    pieces: Option<Heads>,
}

impl Globs {
    pub(crate) fn new(texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let glob = |text: String| Glob { text, reach: Reach::Path, regexes: Default::default() };
        let globs: Vec<_> = texts.into_iter().map(Into::into).map(glob).collect();
        let pieces_of = |glob: &Glob| if glob.has_wildcards() { translate(glob.trimmed()).1 } else { Vec::new() };
        let all_pieces: Vec<_> = globs.iter().map(pieces_of).collect();
        let mut counts = HashMap::<_, usize>::new();
        all_pieces.iter().flatten().for_each(|piece| *counts.entry(piece).or_default() += 1);
        let (mut heads, mut later) = (Vec::new(), Vec::new());
        for (number, (glob, pieces)) in globs.iter().zip(&all_pieces).enumerate() {
            heads.push((glob.trimmed().chars().map(Token::Char).chain([Token::Boundary]).collect(), number));
            match pieces.iter().enumerate().min_by_key(|&(_, piece)| counts[piece]) {
                Some((0, first)) => heads.push((first.clone(), number)),
                Some((_, rarest)) => later.push((rarest.clone(), number)),
                None => {}
            }
        }
        Self { globs, heads: Heads::new(heads), pieces: (!later.is_empty()).then(|| Heads::new(later)) }
    }

    /// The numbers of the globs that may match, in order.
    fn candidates(&self, name: &str) -> Vec<usize> {
        let mut numbers = self.heads.starting(name);
        if let Some(pieces) = &self.pieces {
            numbers.extend(pieces.within(name));
            numbers.sort_unstable();
            numbers.dedup();
        }
        numbers
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.globs.is_empty()
    }

    /// The numbers of the globs that match, in order.
    pub(crate) fn matching(&self, name: &str) -> impl Iterator<Item = usize> {
        let matches = move |&number: &usize| self.globs[number].matches(name, self.globs[number].reach);
        self.candidates(name).into_iter().filter(matches)
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.matching(name).next().is_some()
    }

    /// Returns `true` if a glob matches, or might after [`resolve`](Self::resolve).
    pub(crate) fn may_match(&self, name: &str) -> bool {
        self.candidates(name).into_iter().any(|number| self.globs[number].matches(name, Reach::Prefix))
    }

    /// Lets each glob that matches none of `names` stand for a prefix that ends at a dot, so that `layers.1` chooses
    /// `layers.1.weight`. Returns those that still match nothing.
    pub(crate) fn resolve(&mut self, names: &[String]) -> Vec<String> {
        let mut is_matched = vec![false; self.globs.len()];
        for reach in [Reach::Path, Reach::Prefix] {
            let mut left = 0;
            for (glob, _) in self.globs.iter_mut().zip(&is_matched).filter(|(_, is_matched)| !**is_matched) {
                glob.reach = reach;
                left += 1;
            }
            for name in names {
                if left == 0 {
                    break;
                }
                for number in self.candidates(name) {
                    if !is_matched[number] && self.globs[number].matches(name, reach) {
                        is_matched[number] = true;
                        left -= 1;
                    }
                }
            }
        }
        let unmatched = self.globs.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched);
        unmatched.map(|(glob, _)| glob.text.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_that_differ_only_after_a_star_are_not_all_tried() {
        for glob in ["*.N.w", "*layers.N.*", "model.*.N.w", "m*s.N.?"] {
            let globs = Globs::new((0..500).map(|number| glob.replace('N', &number.to_string())));
            assert_eq!(globs.candidates("model.layers.42.w"), [42], "{glob}");
        }
    }

    #[test]
    fn the_index_finds_what_trying_every_glob_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut text = |parts: &[&str]| (0..rng.usize(..6)).map(|_| parts[rng.usize(..parts.len())]).collect();
        let names: Vec<String> = (0..150).map(|_| text(&["a", "b", "é", ".", "/", "[", "]"])).collect();
        let texts = (0..150).map(|_| text(&["a", "b", "é", ".", "/", "*", "?", "[ab]", "[!a]", "[", "]"]));
        let mut globs = Globs::new(texts.collect::<Vec<String>>());
        globs.resolve(&names[..20]);
        for name in &names {
            let tried = globs.globs.iter().enumerate().filter(|(_, glob)| glob.matches(name, glob.reach));
            assert_eq!(Vec::from_iter(globs.matching(name)), Vec::from_iter(tried.map(|it| it.0)), "{name}");
        }
    }
}
