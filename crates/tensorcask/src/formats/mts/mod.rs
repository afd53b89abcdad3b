//! metatensor's files: a zip of .npy members for a map or a block, and one .npy of records for Labels.

mod members;
mod read;
mod write;

pub(super) use write::plan;

use super::{Document, Format, Handler, Info, Input, Match, Metadata, Plan};
use crate::{error::Result, zip::is_zip};

const INFO: &str = "info.json";

pub(super) struct Mts;

impl Handler for Mts {
    fn info(&self) -> &'static Info {
        &Info { name: "mts", extensions: &["mts"], title: ".mts", metadata: Metadata::Some, ..Info::PLAIN }
    }

    /// These files have no magic of their own, so they are told from NumPy's by their members.
    fn probe(&self, input: &Input<'_>) -> Match {
        let is_ours = match is_zip(&input.head) {
            true => input.settings.format != Some(Format::Npz) && read::kind_of_zip(input).is_some(),
            false => input.hint == Some(Format::Mts) && read::is_labels(input),
        };
        if is_ours { Match::Yes } else { Match::No }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        read::read(input)
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        plan(document)
    }
}
