//! How a command ends.

use std::io;

use tensorcask::Error;

use crate::terminal;

pub(crate) const SUCCESS: u8 = 0;
/// A bad file, or what the command was asked to look for.
pub(crate) const FINDING: u8 = 1;
pub(crate) const BAD_USAGE: u8 = 2;

/// The exit status of a command that ran to its end, or why it did not.
pub(crate) type Outcome<T = u8> = Result<T, Failure>;

pub(crate) enum Failure {
    Usage(String),
    Error(Error),
}

pub(crate) fn status(is_good: bool) -> u8 {
    if is_good { SUCCESS } else { FINDING }
}

impl Failure {
    /// Tells the user, and returns the exit status: `trouble` unless the usage was bad.
    pub(crate) fn report(self, trouble: u8) -> u8 {
        match self {
            Self::Usage(message) => {
                terminal::error(&message);
                BAD_USAGE
            }
            Self::Error(error) if error.io_error().is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe) => SUCCESS,
            Self::Error(error) => {
                report(&error);
                trouble
            }
        }
    }
}

/// Tells the user of an error, and of the flag that gets past it.
pub(crate) fn report(error: &Error) {
    let hint = error.limit().map(|name| format!("; if you trust the file, raise it with --limit {name}=VALUE"));
    terminal::error(&format!("{error}{}", hint.unwrap_or_default()));
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Error(error.into())
    }
}
