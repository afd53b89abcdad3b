//! Patterns that stand for many shards: braces for reading, and `%d` for writing.

use std::path::{Path, PathBuf};

use crate::{
    error::{Result, bail, err},
    formats::{Input, Settings},
    storage::{is_special, local_path},
};

const MAX_NAMES: usize = 10_000_000;
const MAX_DEPTH: usize = 32;

/// A pattern as text, and what turns a name that was made from it into a path.
type Spelled = (String, fn(&str) -> PathBuf);

/// Where it is not UTF-8, its bytes beyond ASCII stand in the text as characters of a private plane.
fn spelled(pattern: &Path) -> Result<Spelled> {
    match pattern.to_str() {
        Some(text) => Ok((text.into(), |name| name.into())),
        #[cfg(unix)]
        None => {
            use std::{ffi::OsString, os::unix::ffi::OsStringExt};
            const FIRST: u32 = 0x10_FE00;
            let letter =
                |&byte: &u8| if byte.is_ascii() { Some(byte.into()) } else { char::from_u32(FIRST + u32::from(byte)) };
            fn bytes(c: char) -> Vec<u8> {
                u32::from(c).checked_sub(FIRST).map_or_else(|| c.to_string().into_bytes(), |byte| vec![byte as u8])
            }
            let text = pattern.as_os_str().as_encoded_bytes().iter().filter_map(letter).collect();
            Ok((text, |name| OsString::from_vec(name.chars().flat_map(bytes).collect()).into()))
        }
        #[cfg(not(unix))]
        None => bail!(InvalidArgument, "the pattern {} is not Unicode", pattern.display()),
    }
}

/// Whether `path` leads to a file or a folder of tensors, and not to a WebDataset shard, an index of them or a pipe.
///
/// # Errors
///
/// Fails if it cannot be opened.
///
/// ```
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// tensorcask::save("x.npy", &tensorcask::Tensor::from_vec(vec![1u8], &[1])?)?;
/// assert!(tensorcask::dataset::is_tensor_file("x.npy")?);
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub fn is_tensor_file(path: impl AsRef<Path>) -> Result<bool> {
    let path = &*local_path(path.as_ref());
    if path.as_os_str() == "-" || is_special(path) {
        return Ok(false);
    }
    Ok(Input::of_path(path, &Settings::default())?.is_other_than_tar())
}

/// The paths that a [pattern](super::Shards::new) stands for. The name of a file that exists is no pattern.
///
/// # Errors
///
/// Fails if the pattern is malformed.
///
/// ```
/// assert_eq!(tensorcask::dataset::expand_pattern("part-{0..9}.npy")?.len(), 10);
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub fn expand_pattern(pattern: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let pattern = &*local_path(pattern.as_ref());
    if pattern.exists() {
        return Ok(vec![pattern.into()]);
    }
    let (text, path_of) = spelled(pattern)?;
    let names = expand(&text).map_err(|error| error.in_file(pattern.display()))?;
    Ok(names.iter().map(|name| path_of(name)).collect())
}

/// The names in `a-{00..99}.tar::b-{x,y}.tar`, where `${X}` is the variable `WDS_X`.
fn expand(pattern: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for part in with_variables(pattern)?.split("::") {
        names.extend(braces(part, 0)?);
        check_count(names.len())?;
    }
    Ok(names)
}

fn with_variables(mut pattern: &str) -> Result<String> {
    let mut text = String::new();
    while let Some((before, (name, after))) = pattern.split_once("${").and_then(|(a, b)| Some((a, b.split_once('}')?)))
    {
        let value = std::env::var(format!("WDS_{name}"));
        text += before;
        text += &value.map_err(|_| err!(InvalidArgument, "the variable WDS_{name} is not set"))?;
        pattern = after;
    }
    Ok(text + pattern)
}

fn check_count(count: usize) -> Result<()> {
    if count > MAX_NAMES {
        bail!(LimitExceeded, "the pattern stands for more than {MAX_NAMES} shards");
    }
    Ok(())
}

fn is_syntax(c: char) -> bool {
    matches!(c, '{' | '}' | ',')
}

/// The braces and commas that no backslash protects. Other backslashes stay, for the sake of Windows' paths.
fn syntax(text: &str) -> impl Iterator<Item = (usize, char)> {
    text.char_indices().filter(|&(at, c)| is_syntax(c) && !text[..at].ends_with('\\'))
}

fn literal(text: &str) -> String {
    text.replace("\\{", "{").replace("\\}", "}").replace("\\,", ",")
}

fn braces(text: &str, nesting: usize) -> Result<Vec<String>> {
    if nesting > MAX_DEPTH {
        bail!(LimitExceeded, "braces lie more than {MAX_DEPTH} deep");
    }
    let (mut names, mut done, mut depth) = (vec![String::new()], 0, 0);
    // Where the group opened, and then its commas.
    let mut cuts = Vec::new();
    for (at, c) in syntax(text) {
        match (c, depth) {
            ('{', 0) | (',', 1) => cuts.push(at),
            ('}', 0) => bail!(InvalidArgument, "a }} closes no {{; write \\}} for the character"),
            ('}', 1) => {
                cuts.push(at);
                let (before, choices) = (literal(&text[done..cuts[0]]), group(text, &cuts, nesting)?);
                check_count(names.len().saturating_mul(choices.len()))?;
                let with_each = |name: &String| {
                    choices.iter().map(|choice| [&**name, &before, choice].concat()).collect::<Vec<_>>()
                };
                names = names.iter().flat_map(with_each).collect();
                (done, cuts) = (at + 1, Vec::new());
            }
            _ => {}
        }
        depth += i32::from(c == '{') - i32::from(c == '}');
    }
    if depth > 0 {
        bail!(InvalidArgument, "a {{ is never closed; write \\{{ for the character");
    }
    let rest = literal(&text[done..]);
    Ok(names.into_iter().map(|name| name + &rest).collect())
}

/// The choices of the group whose braces and commas stand at `cuts`.
fn group(text: &str, cuts: &[usize], nesting: usize) -> Result<Vec<String>> {
    if let &[open, close] = cuts {
        let inside = &text[open + 1..close];
        let kept = || Ok(braces(inside, nesting + 1)?.iter().map(|name| format!("{{{name}}}")).collect());
        return range(inside).unwrap_or_else(kept);
    }
    let mut choices = Vec::new();
    for pair in cuts.windows(2) {
        choices.extend(braces(&text[pair[0] + 1..pair[1]], nesting + 1)?);
        check_count(choices.len())?;
    }
    Ok(choices)
}

/// `08..10`, `6..0..3` or `a..c`; `None` for any other text.
fn range(text: &str) -> Option<Result<Vec<String>>> {
    let (first, last, step) = match text.split("..").collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse::<i64>().ok()?.unsigned_abs().max(1)),
        _ => return None,
    };
    let letter = |end: &str| {
        if let &[c] = end.as_bytes()
            && c.is_ascii_alphabetic()
        {
            Some(i64::from(c))
        } else {
            None
        }
    };
    let letters = letter(first).zip(letter(last));
    let (from, to) = letters.or_else(|| first.parse().ok().zip(last.parse().ok()))?;
    let is_padded = |end: &str| matches!(end.trim_start_matches('-').as_bytes(), [b'0', _, ..]);
    let width = if is_padded(first) || is_padded(last) { first.len().max(last.len()) } else { 0 };
    let steps = from.abs_diff(to) / step;
    let name = |n: u64| {
        let number =
            if from <= to { from.wrapping_add_unsigned(n * step) } else { from.wrapping_sub_unsigned(n * step) };
        match letters {
            Some(_) => Some(char::from(number as u8)).filter(char::is_ascii_alphabetic).map(String::from),
            None => Some(format!("{number:0width$}")),
        }
    };
    Some(check_count(steps.try_into().unwrap_or(usize::MAX)).map(|()| (0..=steps).filter_map(name).collect()))
}

/// The names of the shards to write, as `train-%06d.tar` gives them.
#[derive(Debug)]
pub(super) struct Numbering {
    before: String,
    /// The least number of digits, and what follows them. `None` for the name of one file.
    rest: Option<(usize, String)>,
    path_of: fn(&str) -> PathBuf,
}

impl Numbering {
    pub(super) fn new(pattern: impl AsRef<Path>) -> Result<Self> {
        let pattern = pattern.as_ref();
        let (text, path_of) = spelled(pattern)?;
        let (mut numbering, mut text) = (Self { before: String::new(), rest: None, path_of }, &*text);
        loop {
            let has_number = numbering.rest.is_some();
            let part = numbering.rest.as_mut().map_or(&mut numbering.before, |(_, after)| after);
            let Some((plain, directive)) = text.split_once('%') else {
                *part += text;
                return Ok(numbering);
            };
            *part += plain;
            if let Some(after) = directive.strip_prefix('%') {
                part.push('%');
                text = after;
                continue;
            }
            let number = directive.split_once('d').and_then(|(digits, after)| match digits {
                "" => Some((0, after)),
                _ => Some((digits.strip_prefix('0')?.parse::<u8>().ok()?.into(), after)),
            });
            let (Some((width, after)), false) = (number, has_number) else {
                bail!(InvalidArgument, "{pattern:?} may have one number, as %d or %06d; write %% for a percent sign");
            };
            (numbering.rest, text) = (Some((width, String::new())), after);
        }
    }

    pub(super) fn is_numbered(&self) -> bool {
        self.rest.is_some()
    }

    /// The number of the shard whose file is called `name`, if it is one.
    pub(super) fn number_of(&self, name: &Path) -> Option<u64> {
        let text = name.to_string_lossy();
        let (before, (_, after)) = (self.before.rsplit(std::path::is_separator).next()?, self.rest.as_ref()?);
        let number = text.strip_prefix(before)?.strip_suffix(after)?.parse().ok()?;
        (self.path(number).file_name() == Some(name.as_os_str())).then_some(number)
    }

    pub(super) fn path(&self, number: u64) -> PathBuf {
        match &self.rest {
            Some((width, after)) => (self.path_of)(&format!("{}{number:0width$}{after}", self.before)),
            None => (self.path_of)(&self.before),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_as_bash_does() {
        let cases = [
            ("{08..10}", "08 09 10"),
            ("{8..10}::x", "8 9 10 x"),
            ("{3..1}{0..6..5}", "30 35 20 25 10 15"),
            ("{-01..1}", "-01 000 001"),
            ("{a..c}.tar", "a.tar b.tar c.tar"),
            ("{a,b{1,2},}x", "ax b1x b2x x"),
            ("{a}{}\\{1,2\\}", "{a}{}{1,2}"),
            ("{x{1..2}}", "{x1} {x2}"),
            ("C:\\data\\é-{1..2}", "C:\\data\\é-1 C:\\data\\é-2"),
        ];
        for (pattern, names) in cases {
            assert_eq!(expand(pattern).unwrap().join(" "), names);
        }
        for bad in ["{a", "a}", "{0..99999999999}", "{1..9999}{1..9999}", "${NEVER_SET}", &"{".repeat(99)] {
            assert!(expand(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn numbers_as_printf_does() {
        assert_eq!(Numbering::new("5%%-%03d.%%tar").unwrap().path(7), Path::new("5%-007.%tar"));
        assert_eq!(Numbering::new("%d").unwrap().path(12), Path::new("12"));
        assert!(["%s", "%d%d", "%3d", "a%"].iter().all(|bad| Numbering::new(bad).is_err()));
    }
}
