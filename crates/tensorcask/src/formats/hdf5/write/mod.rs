//! Writes a document as an HDF5 file.

use super::Dialect;
use crate::{
    error::{Result, bail},
    formats::{Document, Plan},
};

pub(super) fn plan(_: &Document, dialect: Dialect) -> Result<Plan<'_>> {
    bail!(Unsupported, "{} is read but not written; write .cask", dialect.format())
}
