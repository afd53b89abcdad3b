//! WebDataset shards: tar files in which adjacent members named `key.field` make up a sample.

mod feed;
mod fields;
mod header;
mod json;
mod members;
mod names;
mod read;
pub(crate) mod wids;
mod write;

pub(crate) use feed::Feed;
pub(crate) use fields::{Arrays, Coding, Prepared, inflate, without_gzip};
pub(crate) use header::{END, padding, push_header};
pub(crate) use members::{Member, Members, last_name};
pub(crate) use names::{duplicate, join_name, linked_field, split_name};

use super::{Document, Format, Handler, Info, Input, Match, Plan};
use crate::error::Result;

pub(super) struct Tar;

impl Handler for Tar {
    fn info(&self) -> &'static Info {
        &Info { name: "tar", extensions: &["tar"], title: "tar", compresses_whole: true, ..Info::PLAIN }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        // The signs of a tar lie where other formats have a tensor's bytes, so the name of the file has a say.
        let is_sure = |header: header::Header<'_>| match input.hint {
            Some(Format::Tar) => true,
            Some(other) if other.handler().probe(input) == Match::Yes => false,
            _ => header.has_magic(),
        };
        match input.head.first_chunk().map(header::Header) {
            _ if wids::is_index(&input.head) => Match::Yes,
            _ if super::torch::is_tarball(input) => Match::No,
            // An archive without members is all zeros, but so is a file of another kind that was never filled.
            _ if input.head == END => match (input.hint, input.file.len()) {
                (Some(Format::Tar), _) | (None, 1024 | 10240) => Match::Maybe,
                _ => Match::No,
            },
            Some(header) if header.is_intact() && is_sure(header) => Match::Yes,
            Some(header) if header.is_intact() || header.has_magic() => Match::Maybe,
            None if input.hint == Some(Format::Tar) => Match::Maybe,
            _ => Match::No,
        }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        if wids::is_index(&input.head) { read::read_set(input) } else { read::read_archive(input) }
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        write::plan(document)
    }
}
