//! The folders of `torch.distributed.checkpoint`: each rank's file holds boxes of tensors, and an index says where.
//!
//! | module | job |
//! |---|---|
//! | `names` | what the files are called, and which layout they make up |
//! | `metadata` | the pickled index |
//! | `read` | finds each item in the rank files |
//! | `ranks` | joins the indexes that ranks have written apart |
//! | `hugging_face` | the layout without an index, whose files are safetensors |
//! | `pieces` | the boxes of a tensor as the chunks of one lazy tensor |
//! | `nesting` | the tree that the flat keys stand for |
//! | `write` | cuts a tree into items and pieces |

mod hugging_face;
mod metadata;
mod names;
mod nesting;
mod pieces;
mod ranks;
mod read;
mod write;

use names::{INDEX, Layout};

use super::{Document, Handler, Info, Input, Match, Metadata, Plan};
use crate::{
    error::{Result, bail},
    storage::FolderLayout,
};

/// Returns `true` if the file `name` opens on its own, but has only one rank's pieces of the tensors.
pub(crate) fn is_rank_file(name: &str) -> bool {
    names::ShardName::parse(name).is_some()
}

pub(super) struct Dcp;

impl Handler for Dcp {
    fn info(&self) -> &'static Info {
        &Info {
            name: "dcp",
            extensions: &["dcp"],
            title: "a distributed checkpoint",
            metadata: Metadata::Some,
            attributes: true,
            folder: Some(&FolderLayout { markers: &[INDEX], is_member: names::is_member }),
            ..Info::PLAIN
        }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        if Layout::of(input).is_some() { Match::Yes } else { Match::No }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        match Layout::of(input) {
            Some(Layout::Indexed) => read::read_folder(input),
            Some(Layout::Index) => read::read(input, metadata::Index::read(input)?),
            Some(Layout::IndexPerRank) => ranks::read(input),
            Some(Layout::HuggingFace) => hugging_face::read(input),
            Some(Layout::RankFile) => {
                bail!(Unsupported, "this is one rank's file of a distributed checkpoint; open its folder")
            }
            Some(Layout::WithoutIndex) | None => bail!(
                Truncated,
                "this distributed checkpoint has no {INDEX}: its save did not finish, or that hidden file was not copied"
            ),
        }
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        write::plan(document)
    }
}
