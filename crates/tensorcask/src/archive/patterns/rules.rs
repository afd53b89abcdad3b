//! Regular expressions that change names.

use regex_lite::{Captures, Regex};

use super::heads::{Heads, Token};
use crate::error::{Result, bail, err};

/// `$$`, or a reference to a group as Rust, Python or sed writes it. A number ends at its last digit, also in `$1_x`.
const REFERENCE: &str = r"\$\$|[\\$](\d+)|\$(\w+)|\$\{([^}]*)\}|\\g<([^>]*)>";

/// The number or name in a match of [`REFERENCE`].
fn group_of<'a>(reference: &Captures<'a>) -> Option<&'a str> {
    (1..reference.len()).find_map(|at| reference.get(at)).map(|group| group.as_str())
}

fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|error| err!(InvalidArgument, "{pattern:?} is no regular expression: {error}"))
}

/// `replacement` with each reference in the one form that `regex` reads.
fn with_braces(replacement: &str, regex: &Regex) -> Result<String> {
    let references = compile(REFERENCE)?;
    for reference in references.captures_iter(replacement) {
        let Some(group) = group_of(&reference) else { continue };
        let exists = match group.parse::<usize>() {
            Ok(number) => number < regex.captures_len(),
            Err(_) => regex.capture_names().any(|name| name == Some(group)),
        };
        if !exists {
            bail!(
                InvalidArgument,
                "{} in the replacement stands for the group {group:?}, which the pattern {:?} lacks; \
                 write ${{1}} to end a reference, and $$ for a dollar sign",
                &reference[0],
                regex.as_str()
            );
        }
    }
    let braced = |reference: &Captures<'_>| group_of(reference).map_or("$$".into(), |group| format!("${{{group}}}"));
    Ok(references.replace_all(replacement, braced).into_owned())
}

/// What every match of a regular expression starts with, and the rest of the expression.
fn split_head(pattern: &str) -> (Vec<Token>, &str) {
    if pattern.contains('|') {
        return (Vec::new(), pattern);
    }
    let (mut head, mut rest) = (Vec::new(), pattern.strip_prefix('^').unwrap_or(pattern));
    loop {
        let mut chars = rest.chars();
        match chars.next() {
            Some('\\') => match chars.next().filter(|&c| c == ' ' || c.is_ascii_punctuation() && !"<>".contains(c)) {
                Some(escaped) => head.push(Token::Char(escaped)),
                None => return (head, rest),
            },
            Some('.') => head.push(Token::Any),
            Some('*' | '+' | '?' | '{') => {
                head.pop();
                return (head, rest);
            }
            Some('(') if rest.starts_with("(?") => return (Vec::new(), pattern),
            None | Some('(' | ')' | '[' | ']' | '}' | '^' | '$') => return (head, rest),
            Some(c) => head.push(Token::Char(c)),
        }
        rest = chars.as_str();
    }
}

#[derive(Clone, Debug)]
pub(in crate::archive) struct Rename {
    pattern: String,
    head: Vec<Token>,
    matcher: Matcher,
    replacement: String,
}

#[derive(Clone, Debug)]
enum Matcher {
    /// The head is all of the pattern. A table of names has thousands of these, and a regex takes kilobytes.
    Head {
        at_start: bool,
        at_end: bool,
    },
    Regex(Regex),
}

impl Rename {
    pub(in crate::archive) fn new(pattern: &str, replacement: &str) -> Result<Self> {
        let (head, rest) = split_head(pattern);
        let has_references = replacement.contains(['$', '\\']);
        let (matcher, replacement) = if !head.is_empty() && matches!(rest, "" | "$") && !has_references {
            (Matcher::Head { at_start: pattern.starts_with('^'), at_end: rest == "$" }, replacement.into())
        } else {
            let regex = compile(pattern)?;
            let replacement = if has_references { with_braces(replacement, &regex)? } else { replacement.into() };
            (Matcher::Regex(regex), replacement)
        };
        Ok(Self { pattern: pattern.into(), head, matcher, replacement })
    }

    pub(in crate::archive) fn pattern(&self) -> &str {
        &self.pattern
    }

    /// What follows the head, if `text` starts with it.
    fn after_head<'a>(&self, text: &'a str) -> Option<&'a str> {
        let mut chars = text.chars();
        let fits = |token: &Token| {
            chars.next().is_some_and(|c| if *token == Token::Any { c != '\n' } else { *token == Token::Char(c) })
        };
        self.head.iter().all(fits).then_some(chars.as_str())
    }

    /// `None` if nothing matches.
    fn apply(&self, name: &str) -> Option<String> {
        let (at_start, at_end) = match &self.matcher {
            Matcher::Head { at_start, at_end } => (*at_start, *at_end),
            Matcher::Regex(regex) => {
                return regex.is_match(name).then(|| regex.replace_all(name, &*self.replacement).into_owned());
            }
        };
        let (mut renamed, mut done) = (String::new(), 0);
        for (start, _) in name.char_indices().take(if at_start { 1 } else { usize::MAX }) {
            if start >= done
                && let Some(rest) = self.after_head(&name[start..]).filter(|rest| !at_end || rest.is_empty())
            {
                renamed.extend([&name[done..start], &self.replacement]);
                done = name.len() - rest.len();
            }
        }
        (done > 0).then(|| renamed + &name[done..])
    }
}

/// Rules that are applied to a name in turn.
pub(in crate::archive) struct Renames<'a> {
    rules: &'a [Rename],
    heads: Heads,
    has_matched: Vec<bool>,
}

impl<'a> Renames<'a> {
    pub(in crate::archive) fn new(rules: &'a [Rename]) -> Self {
        let heads = Heads::new(rules.iter().map(|rule| rule.head.clone()).zip(0..).collect());
        Self { rules, heads, has_matched: vec![false; rules.len()] }
    }

    /// The new name, and the numbers of the rules that have matched.
    fn trace(&self, name: &str) -> (String, Vec<usize>) {
        let (mut name, mut matched) = (name.to_owned(), Vec::new());
        loop {
            let mut later = self.heads.within(&name).into_iter().filter(|number| Some(number) > matched.last());
            let Some((number, renamed)) = later.find_map(|number| Some((number, self.rules[number].apply(&name)?)))
            else {
                return (name, matched);
            };
            name = renamed;
            matched.push(number);
        }
    }

    pub(in crate::archive) fn apply(&self, name: &str) -> String {
        self.trace(name).0
    }

    /// As [`apply`](Self::apply), and notes which rules have matched.
    pub(in crate::archive) fn apply_to_leaf(&mut self, name: &str) -> String {
        let (name, matched) = self.trace(name);
        matched.into_iter().for_each(|number| self.has_matched[number] = true);
        name
    }

    /// The patterns that have matched no leaf.
    pub(in crate::archive) fn unmatched(&self) -> Vec<String> {
        let unmatched = self.rules.iter().zip(&self.has_matched).filter(|(_, has_matched)| !**has_matched);
        unmatched.map(|(rule, _)| rule.pattern.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_do_what_their_regexes_do_in_turn() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut text = |parts: &[&str]| (0..rng.usize(..5)).map(|_| parts[rng.usize(..parts.len())]).collect();
        let syntax =
            ["a", "a", "b", "é", ".", r"\.", r"\b", "^", "$", "*", "?", "|", "(a)", "[ab]", "{0}", "(?i)", "+"];
        for _ in 0..1500 {
            let rules: Vec<(String, String)> = (0..3).map(|_| (text(&syntax), text(&["a", "."]))).collect();
            let rules: Vec<_> = rules.into_iter().filter(|(pattern, _)| compile(pattern).is_ok()).collect();
            let ours: Vec<_> = rules.iter().map(|(pattern, new)| Rename::new(pattern, new).unwrap()).collect();
            let name: String = text(&["a", "aa", "b", "A", "é", ".", "\n"]);
            let replace = |name: String, (pattern, new): &(String, String)| {
                compile(pattern).unwrap().replace_all(&name, &**new).into_owned()
            };
            assert_eq!(
                Renames::new(&ours).apply(&name),
                rules.iter().fold(name.clone(), replace),
                "{rules:?} {name:?}"
            );
        }
    }
}
