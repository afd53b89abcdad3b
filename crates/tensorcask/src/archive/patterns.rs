//! Globs and renaming rules over names.

use regex_lite::Regex;

use crate::error::{Result, err};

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
        // `\1` is what Python and sed users write, and `$1_x` would otherwise name a group "1_x".
        let replacement = compile(r"[\\$](\d+)")?.replace_all(replacement, "$${$1}").into_owned();
        Ok(Self { regex: compile(pattern)?, replacement })
    }

    pub(super) fn apply(&self, name: &str) -> String {
        self.regex.replace_all(name, &*self.replacement).into_owned()
    }
}
