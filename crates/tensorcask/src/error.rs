//! The one error type.

use std::{fmt, io, sync::Arc};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The file does not exist.
    NotFound,
    /// The operating system, a source or a sink reported a failure.
    Io,
    /// The bytes are not those of any known tensor format.
    UnknownFormat,
    /// The file ends too early.
    Truncated,
    /// The file breaks a rule of its format.
    Corrupt,
    /// A checksum does not match the bytes that it covers.
    Checksum,
    /// The file or the request is valid, but cannot be served.
    Unsupported,
    /// One of the [`Limits`](crate::Limits) was reached, or memory ran out.
    LimitExceeded,
    /// Nothing in the file has that name.
    NoSuchTensor,
    /// An index or an axis is out of range.
    OutOfBounds,
    /// What is stored has another type than the one asked for.
    TypeMismatch,
    /// An argument makes no sense.
    InvalidArgument,
    /// The target format cannot hold what it was given.
    Lossy,
    /// The progress callback asked to stop.
    Cancelled,
}

/// An error that names the file, the tensor and the cause. It is one word wide and cheap to clone.
///
/// ```
/// use tensorcask::{Error, ErrorKind};
///
/// let error = tensorcask::open("missing.npz").unwrap_err();
/// assert_eq!((error.kind(), error.file(), error.tensor()), (ErrorKind::NotFound, Some("missing.npz"), None));
/// assert_eq!(error.limit(), None);
/// assert_eq!(error.io_error().unwrap().kind(), std::io::ErrorKind::NotFound);
///
/// let own: tensorcask::Result<()> = Err(Error::new(ErrorKind::Corrupt, "this is no JPEG"));
/// assert_eq!(own.unwrap_err().reason(), "this is no JPEG");
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    cause: String,
    file: Option<String>,
    tensor: Option<String>,
    io: Option<Arc<io::Error>>,
    limit: Option<&'static str>,
}

impl Error {
    /// An error of your own, such as one that a callback returns.
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, cause: cause.into(), file: None, tensor: None, io: None, limit: None }))
    }

    /// The category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause alone, without the names of the file and the tensor.
    pub fn reason(&self) -> &str {
        &self.0.cause
    }

    /// The file that the error is about.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The name of the tensor or value that the error is about.
    pub fn tensor(&self) -> Option<&str> {
        self.0.tensor.as_deref()
    }

    /// The failure of the operating system, source or sink behind this error.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io.as_deref()
    }

    /// The name of the one of the [`Limits`](crate::Limits) that was reached, if raising it would help.
    pub fn limit(&self) -> Option<&str> {
        self.0.limit
    }

    pub(crate) fn over_limit(limit: &'static str, cause: String) -> Self {
        let mut error = Self::new(ErrorKind::LimitExceeded, cause);
        Arc::make_mut(&mut error.0).limit = Some(limit);
        error
    }

    /// Names the file, unless a nearer caller already has.
    pub(crate) fn in_file(mut self, file: impl fmt::Display) -> Self {
        if self.0.file.is_none() {
            Arc::make_mut(&mut self.0).file = Some(without_secrets(&file.to_string())).filter(|name| !name.is_empty());
        }
        self
    }

    /// Names the tensor, unless a nearer caller already has.
    pub(crate) fn in_tensor(mut self, tensor: &str) -> Self {
        if self.0.tensor.is_none() && !tensor.is_empty() {
            Arc::make_mut(&mut self.0).tensor = Some(tensor.to_owned());
        }
        self
    }

    /// For a bad argument that came from a file.
    pub(crate) fn into_corrupt(mut self) -> Self {
        if matches!(self.kind(), ErrorKind::InvalidArgument | ErrorKind::OutOfBounds | ErrorKind::TypeMismatch) {
            Arc::make_mut(&mut self.0).kind = ErrorKind::Corrupt;
        }
        self
    }

    /// Puts the name of the member of a container before the tensor's.
    pub(crate) fn within_member(mut self, member: &str) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.tensor = Some(details.tensor.as_ref().map_or(member.into(), |inner| format!("{member}/{inner}")));
        self
    }

    /// Puts `context` before the cause.
    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.cause = format!("{context}: {}", details.cause);
        self
    }
}

/// A web URL without its password and its query, which may hold a token. Other text stays as it is.
pub(crate) fn without_secrets(text: &str) -> String {
    let is_web = |scheme: &str| ["http", "https"].iter().any(|web| scheme.to_ascii_lowercase().ends_with(web));
    let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| is_web(scheme)) else { return text.into() };
    // A password with a character that should have been escaped looks like a port that is no number.
    let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let has_bad_port =
        !host.contains(['@', ']']) && host.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let rest = rest.rsplit_once('@').filter(|_| has_bad_port).map_or(rest, |(_, after)| after);
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = self.file() {
            write!(f, "{file}: ")?;
        }
        if let Some(tensor) = self.tensor() {
            write!(f, "{tensor:?}: ")?;
        }
        f.write_str(self.reason())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        // One of ours that travelled through a `Read` or a `Write` comes back as it was.
        let error = match error.downcast::<Error>() {
            Ok(ours) => return ours,
            Err(error) => error,
        };
        let (kind, prefix) = match error.kind() {
            io::ErrorKind::NotFound => (ErrorKind::NotFound, ""),
            io::ErrorKind::UnexpectedEof => (ErrorKind::Truncated, "truncated: "),
            io::ErrorKind::InvalidData => (ErrorKind::Corrupt, ""),
            io::ErrorKind::OutOfMemory => (ErrorKind::LimitExceeded, ""),
            _ => (ErrorKind::Io, ""),
        };
        let cause = format!("{prefix}{error}");
        Self(Arc::new(Details { kind, cause, file: None, tensor: None, io: Some(Arc::new(error)), limit: None }))
    }
}

/// Lets `?` follow a `try_from` that cannot fail.
impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match (error.io_error(), error.kind()) {
            // `write_all` and `read_exact` would retry this kind for ever.
            (Some(inner), _) if inner.kind() != io::ErrorKind::Interrupted => inner.kind(),
            (_, ErrorKind::NotFound) => io::ErrorKind::NotFound,
            (_, ErrorKind::Truncated) => io::ErrorKind::UnexpectedEof,
            (_, ErrorKind::Corrupt | ErrorKind::Checksum | ErrorKind::UnknownFormat) => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}

/// Builds an [`Error`]: `err!(Corrupt, "bad {thing}")`, or `err!(limit = "rank", "too many axes")`.
macro_rules! err {
    (limit = $limit:literal, $($message:tt)+) => {
        $crate::error::Error::over_limit($limit, format!($($message)+))
    };
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`]: `bail!(Corrupt, "bad {thing}")`.
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::err!($($error)+))
    };
}

pub(crate) use {bail, err};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_one_word() {
        assert_eq!(size_of::<Result<()>>(), size_of::<usize>());
    }

    #[test]
    fn keeps_the_nearest_names_and_survives_io() {
        let error = err!(Checksum, "bad").in_tensor("w").in_file("a.npz").in_file("outer");
        let back = Error::from(io::Error::from(error));
        assert_eq!((back.kind(), back.to_string().as_str()), (ErrorKind::Checksum, "a.npz: \"w\": bad"));
    }
}
