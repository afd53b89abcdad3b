//! Standard output and standard error. Text from a file passes through [`escaped`] on its way to either.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Write},
};

use console::{Term, style};
use serde::Serialize;

use crate::failure::Outcome;

/// Whether a character can move the cursor, start an escape sequence or reorder the text around it.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace_unsafe(text: &str, spared: Option<char>, replacement: fn(char) -> String) -> Cow<'_, str> {
    let is_replaced = |c: char| is_unsafe(c) && Some(c) != spared;
    if !text.contains(is_replaced) {
        return text.into();
    }
    text.chars().map(|c| if is_replaced(c) { replacement(c) } else { c.into() }).collect::<String>().into()
}

/// The text as one line without control characters.
pub(crate) fn escaped(text: &str) -> Cow<'_, str> {
    replace_unsafe(text, None, |c| c.escape_default().collect())
}

/// The text without control characters other than line feeds.
pub(crate) fn escaped_lines(text: &str) -> Cow<'_, str> {
    replace_unsafe(text, Some('\n'), |c| c.escape_default().collect())
}

fn complain(label: impl Display, message: &str) {
    // There is nowhere left to report a failure of this.
    let _ = writeln!(io::stderr(), "{label} {}", escaped(message));
}

pub(crate) fn error(message: &str) {
    complain(style("error:").for_stderr().red().bold(), message);
}

pub(crate) fn warning(message: &str) {
    complain(style("warning:").for_stderr().yellow().bold(), message);
}

/// Where results go. When the reader has left, the rest is dropped and the command still ends with its own status.
pub(crate) struct Stdout {
    writer: BufWriter<io::Stdout>,
    is_closed: bool,
}

impl Stdout {
    pub(crate) fn new() -> Self {
        Self { writer: BufWriter::new(io::stdout()), is_closed: false }
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.writer.get_ref().is_terminal()
    }

    /// The columns and rows of the terminal, if this is one.
    pub(crate) fn size(&self) -> Option<(usize, usize)> {
        Term::stdout().size_checked().map(|(rows, columns)| (columns.into(), rows.into()))
    }

    fn attempt(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Outcome<()> {
        if !self.is_closed {
            match write(&mut self.writer) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.is_closed = true,
                other => other?,
            }
        }
        Ok(())
    }

    pub(crate) fn line(&mut self, text: impl Display) -> Outcome<()> {
        self.attempt(|writer| writeln!(writer, "{text}"))
    }

    /// One document: indented on a terminal, and elsewhere on one line.
    pub(crate) fn json(&mut self, document: &impl Serialize) -> Outcome<()> {
        let text =
            if self.is_terminal() { serde_json::to_string_pretty(document) } else { serde_json::to_string(document) };
        let text = text.map_err(io::Error::from)?;
        self.line(replace_unsafe(&text, Some('\n'), |c| format!("\\u{:04x}", u32::from(c))))
    }

    pub(crate) fn flush(&mut self) -> Outcome<()> {
        self.attempt(|writer| writer.flush())
    }

    /// Standard output for bytes, without the search for line ends that `io::Stdout` makes in them.
    pub(crate) fn binary(&self) -> io::Result<Box<dyn Write>> {
        #[cfg(unix)]
        return Ok(Box::new(std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?)));
        #[cfg(not(unix))]
        Ok(Box::new(io::stdout()))
    }
}
