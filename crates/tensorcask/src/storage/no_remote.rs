//! Stands in for `remote` in a build without that feature.

use std::io;

use super::Region;
use crate::error::{Error, Result, err};

fn absent() -> Error {
    err!(Unsupported, "URLs need a build with the cargo feature `remote`")
}

#[derive(Clone)]
pub(crate) enum Remote {}

pub(crate) fn open(_: &str) -> Result<(Region, Remote)> {
    Err(absent())
}

impl Remote {
    pub(crate) fn name(&self) -> String {
        match *self {}
    }

    pub(crate) fn tag(&self) -> &str {
        match *self {}
    }

    pub(crate) fn notice(&self) -> Option<&'static str> {
        match *self {}
    }

    pub(crate) fn sibling(&self, _: &str) -> Result<(Region, Self)> {
        match *self {}
    }
}

pub(crate) enum Upload {}

impl Upload {
    pub(crate) fn new(_: &str) -> Result<Self> {
        Err(absent())
    }

    pub(crate) fn send_rest(&mut self) -> Result<()> {
        match *self {}
    }

    pub(crate) fn complete(self) -> Result<()> {
        match self {}
    }
}

impl io::Write for Upload {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        match *self {}
    }

    fn flush(&mut self) -> io::Result<()> {
        match *self {}
    }
}

pub(crate) fn remove(_: &str) -> Result<()> {
    Err(absent())
}
