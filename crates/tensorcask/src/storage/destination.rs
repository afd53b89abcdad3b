//! A file or an object that appears whole or not at all.

use std::{fs, io, path::Path};

use super::{
    Durability, Output, Pending, as_url,
    remote::{self, Upload},
};
use crate::error::{Error, Result};

pub(crate) enum Destination {
    File(Pending),
    Object(Box<Upload>),
}

impl Destination {
    pub(crate) fn create(path: &Path, durability: Durability) -> Result<Self> {
        Ok(match as_url(path) {
            Some(url) => Self::Object(Box::new(Upload::new(url)?)),
            None => Self::File(Pending::create(path, durability)?),
        })
    }

    /// Writes the contents, or the rest of them.
    pub(crate) fn fill(&mut self, write: impl FnOnce(&mut Output<'_>) -> Result<()>) -> Result<()> {
        match self {
            Self::File(pending) => pending.fill(write),
            Self::Object(upload) => {
                let mut output = Output::stream(upload);
                write(&mut output)?;
                output.flush()
            }
        }
    }

    /// Lets go of what is held in memory, for a destination that must wait for others.
    pub(crate) fn send_rest(&mut self) -> Result<()> {
        if let Self::Object(upload) = self { upload.send_rest() } else { Ok(()) }
    }

    pub(crate) fn commit(self) -> Result<()> {
        match self {
            Self::File(pending) => pending.commit(),
            Self::Object(upload) => upload.complete(),
        }
    }
}

/// Whether a store's answer can mean that there is no such object. Those who may not list a bucket get a 403 for that.
pub(crate) fn is_absence(error: &Error) -> bool {
    error.io_error().is_some_and(|io| matches!(io.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied))
}

pub(crate) fn is_there(path: &Path) -> Result<bool> {
    match as_url(path).map(remote::open) {
        None => Ok(path.is_file()),
        Some(Err(error)) if is_absence(&error) => Ok(false),
        Some(opened) => opened.map(|_| true),
    }
}

/// The right to write does not bring the right to delete, so that is asked for only where there is something.
pub(crate) fn remove_if_there(path: &Path) -> Result<()> {
    match (is_there(path)?, as_url(path)) {
        (false, _) => Ok(()),
        (true, Some(url)) => remote::remove(url),
        (true, None) => Ok(fs::remove_file(path)?),
    }
}

/// For contents that arrive over many calls. An empty [`fill`](Destination::fill) then ends them.
impl io::Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::File(pending) => pending.file().write(bytes),
            Self::Object(upload) => upload.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
