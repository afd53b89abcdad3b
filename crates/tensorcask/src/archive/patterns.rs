//! Globs and renaming rules over names.

use regex_lite::{Captures, Regex};

use crate::error::{Result, bail, err};

/// Matches a name, or the name of any container above it. `*` also matches `/` and `.`.
pub(super) struct Glob<'a> {
    pub(super) text: &'a str,
    regex: Option<Regex>,
}

impl<'a> Glob<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut pattern = String::from("(?s)^");
        let mut rest = text;
        while let Some(c) = rest.chars().next() {
            rest = &rest[c.len_utf8()..];
            match (c, rest.split_once(']').filter(|(class, _)| !class.is_empty())) {
                ('*', _) => pattern.push_str(".*"),
                ('?', _) => pattern.push('.'),
                ('[', Some((class, after))) => {
                    let (negation, class) = class.strip_prefix(['!', '^']).map_or(("", class), |class| ("^", class));
                    pattern += &format!("[{negation}{}]", regex_lite::escape(class).replace("\\-", "-"));
                    rest = after;
                }
                _ => pattern += &regex_lite::escape(c.encode_utf8(&mut [0; 4])),
            }
        }
        // A text that is no glob can still be a name.
        let regex = text.contains(['*', '?', '[']).then(|| Regex::new(&(pattern + "(/|$)")).ok()).flatten();
        Self { text, regex }
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        name.strip_prefix(self.text).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            || self.regex.as_ref().is_some_and(|regex| regex.is_match(name))
    }
}

/// `$$`, or a reference to a group as Rust, Python or sed writes it. A number ends at its last digit, also in `$1_x`.
const REFERENCE: &str = r"\$\$|[\\$](\d+)|\$(\w+)|\$\{([^}]*)\}|\\g<([^>]*)>";

/// The number or name in a match of [`REFERENCE`].
fn group_of<'a>(reference: &Captures<'a>) -> Option<&'a str> {
    (1..reference.len()).find_map(|at| reference.get(at)).map(|group| group.as_str())
}

#[derive(Clone, Debug)]
pub(super) struct Rename {
    regex: Regex,
    replacement: String,
}

impl Rename {
    pub(super) fn new(pattern: &str, replacement: &str) -> Result<Self> {
        let compile = |pattern: &str| {
            Regex::new(pattern).map_err(|error| err!(InvalidArgument, "{pattern:?} is no regular expression: {error}"))
        };
        let (regex, references) = (compile(pattern)?, compile(REFERENCE)?);
        for reference in references.captures_iter(replacement) {
            let Some(group) = group_of(&reference) else { continue };
            let exists = match group.parse::<usize>() {
                Ok(number) => number < regex.captures_len(),
                Err(_) => regex.capture_names().any(|name| name == Some(group)),
            };
            if !exists {
                bail!(
                    InvalidArgument,
                    "{} in the replacement stands for the group {group:?}, which the pattern {pattern:?} lacks; \
                     write ${{1}} to end a reference, and $$ for a dollar sign",
                    &reference[0]
                );
            }
        }
        let braced =
            |reference: &Captures<'_>| group_of(reference).map_or("$$".into(), |group| format!("${{{group}}}"));
        Ok(Self { replacement: references.replace_all(replacement, braced).into_owned(), regex })
    }

    pub(super) fn apply(&self, name: &str) -> String {
        self.regex.replace_all(name, &*self.replacement).into_owned()
    }
}
