//! The .cask container, which holds every value and dtype. `docs/cask-format.md` specifies it to the byte.

mod anchor;
mod append;
mod index;
mod payload;
mod run;
#[cfg(test)]
mod tests;
mod wire;
mod write;

use super::{Contents, Growth, Handler, Input, Match, Plan, Request};
use crate::{error::Result, parallel::Job};

pub(super) struct Cask;

impl Handler for Cask {
    fn name(&self) -> &'static str {
        "cask"
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["cask"]
    }

    fn holds_everything(&self) -> bool {
        true
    }

    fn accounts_for_tensors(&self) -> bool {
        true
    }

    fn has_model_metadata(&self) -> bool {
        true
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        Match::of_magic(&input.head, anchor::MAGIC)
    }

    fn read(&self, input: &Input<'_>) -> Result<Contents> {
        let index::Index { root, metadata, types, compression, .. } = index::Index::read(input)?;
        Ok(Contents { metadata, types, compression, has_checksums: true, ..Contents::of(root) })
    }

    fn plan<'a>(&self, request: Request<'a>) -> Result<Plan<'a>> {
        write::plan(request)
    }

    fn append_in_place(&self, growth: &Growth<'_>, whole: Request<'_>, job: &Job) -> Result<bool> {
        append::append(growth.file, growth, whole, job).map(|()| true)
    }
}
