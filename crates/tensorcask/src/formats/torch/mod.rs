//! PyTorch's checkpoints: a pickle that describes tensors as views of storages, and the storages beside it.
//!
//! `container` finds the two, `pickle` parses the first into an inert graph, `tensors` says what the calls in it that
//! make tensors would give, and `tree` unfolds the rest.

mod budget;
mod constants;
mod container;
pub(super) mod dtypes;
pub(super) mod pickle;
mod tarball;
mod tensors;
mod tree;
mod write;

pub(super) use container::read_embedded;
pub(super) use tarball::is_tarball;
pub(super) use write::{TENSOR_DATA, records_around};

use super::{Document, Handler, Info, Input, Match, Metadata, Plan, Sets};
use crate::{error::Result, zip::is_zip};

/// The record in which a zip file of ours has the Python types that its pickle does not show. torch passes it by.
const HINTS: &str = "tensorcask.json";

pub(super) struct Torch;

impl Handler for Torch {
    fn info(&self) -> &'static Info {
        &Info {
            name: "torch",
            extensions: &["pt", "pth", "ckpt", "bin"],
            title: "a PyTorch file",
            metadata: Metadata::Some,
            sets: Sets::Indexed,
            ..Info::PLAIN
        }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        match input.head[..] {
            _ if container::is_legacy(&input.head) || is_tarball(input) => Match::Yes,
            _ if is_zip(&input.head) && input.zip().is_ok_and(|zip| container::folder(zip).is_some()) => Match::Yes,
            [pickle::PROTO] | [pickle::PROTO, 2..=5] | [pickle::PROTO, 2..=5, 1..=u8::MAX, ..] => Match::Maybe,
            _ => Match::No,
        }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        match is_zip(&input.head) {
            true => container::read_zip(input),
            false if container::is_legacy(&input.head) => container::read_legacy(input),
            false if is_tarball(input) => tarball::read(input),
            false => container::read_bare(input),
        }
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        write::plan(document)
    }
}
