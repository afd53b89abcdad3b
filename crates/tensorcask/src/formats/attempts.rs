//! What is read on demand and then kept, unless the network has failed.

use once_cell::race::OnceBox;

use crate::error::{Error, ErrorKind, Result};

/// The outcomes of reading something, each with whether it is for good. Earlier ones stay, since they may be borrowed.
pub(super) struct Attempts<T>(OnceBox<(T, bool, Attempts<T>)>);

impl<T> Default for Attempts<T> {
    fn default() -> Self {
        Self(OnceBox::new())
    }
}

impl<T> Attempts<T> {
    fn last(&self) -> (&Self, Option<&T>) {
        let mut attempts = self;
        while let Some((value, is_final, next)) = attempts.0.get() {
            if *is_final {
                return (attempts, Some(value));
            }
            attempts = next;
        }
        (attempts, None)
    }

    /// The outcome that is for good, if there is one yet.
    pub(super) fn get(&self) -> Option<&T> {
        self.last().1
    }

    /// A failure of the network is tried again by the next call.
    pub(super) fn get_or_try(&self, read: impl FnOnce() -> Result<T>, failed: impl FnOnce(&Error) -> T) -> &T {
        let attempt = || match read() {
            Ok(value) => (value, true, Self::default()),
            Err(error) => {
                (failed(&error), !matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled), Self::default())
            }
        };
        &self.last().0.0.get_or_init(|| Box::new(attempt())).0
    }
}
