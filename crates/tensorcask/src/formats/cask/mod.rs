//! The .cask container, which holds every value and dtype. `docs/cask-format.md` specifies it to the byte.

mod addition;
mod anchor;
mod append;
mod grid;
mod index;
mod payload;
mod room;
mod run;
#[cfg(test)]
mod tests;
mod wire;
mod write;

use super::{Addition, Document, FileAppend, Handler, Info, Input, Match, Metadata, Plan, Summary};
use crate::{error::Result, parallel::Job, storage::Medium};

pub(super) struct Cask;

impl Handler for Cask {
    fn info(&self) -> &'static Info {
        &Info {
            name: "cask",
            extensions: &["cask"],
            title: ".cask",
            metadata: Metadata::Model,
            attributes: true,
            dim_names: true,
            chunks: true,
            holds_everything: true,
            accounts_for_tensors: true,
            ..Info::PLAIN
        }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        Match::of_magic(&input.head, anchor::MAGIC)
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        let (document, index) = index::Index::read(input)?;
        input.index.get_or_init(|| Box::new(index));
        Ok(document)
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        write::plan(document)
    }

    fn adds_without_reading(&self, input: &Input<'_>) -> bool {
        addition::has_large_index(input)
    }

    fn add_in_place(
        &self,
        file: &dyn Medium,
        addition: &Addition<'_>,
        known: Option<Summary>,
        job: &Job,
    ) -> Result<Option<Summary>> {
        addition::add_entries(file, addition, known, job)
    }

    fn grows_in_place(&self) -> bool {
        true
    }

    fn append_in_place(&self, growth: &FileAppend<'_>, whole: &Document, job: &Job) -> Result<bool> {
        append::append(growth.file, growth, whole, job)
    }
}
