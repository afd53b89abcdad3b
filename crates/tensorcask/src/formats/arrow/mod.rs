//! Apache Arrow: tables with tensor columns, as IPC files and streams, and Tensor and SparseTensor messages.
//!
//! arrow-rs parses and builds the flatbuffers. Bodies never pass through it: they are regions for the engine.

#[cfg(feature = "arrow-60")]
pub mod arrays;
#[cfg(feature = "arrow")]
mod buffers;
#[cfg(feature = "arrow")]
mod column;
#[cfg(feature = "arrow")]
mod message;
#[cfg(feature = "arrow")]
mod table;
#[cfg(feature = "arrow")]
mod tensor;
#[cfg(feature = "arrow")]
mod types;

#[cfg(feature = "parquet")]
pub(super) use {
    column::{shaped_rows, tensor_field},
    message::{decode_schema, encode_schema},
    types::{VARIABLE, data_type_of, dtype_of},
};

use super::{Document, Handler, Info, Input, Match, Metadata, Plan};
use crate::error::Result;

const MAGIC: &[u8] = b"ARROW1";
/// Starts every message since Arrow 0.15.
const CONTINUATION: [u8; 4] = [0xFF; 4];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrow {
    File,
    Stream,
    Tensors,
}

/// What the first message says it is. Streams have no magic, and a build without arrow-rs should know them too.
fn first_message(head: &[u8]) -> Option<Arrow> {
    let flatbuffer = head.strip_prefix(&CONTINUATION).unwrap_or(head).get(4..)?;
    let word = |at: usize| flatbuffer.get(at..)?.first_chunk().copied().map(i32::from_le_bytes);
    let half = |at: usize| flatbuffer.get(at..)?.first_chunk().map(|&half| usize::from(u16::from_le_bytes(half)));
    let table = usize::try_from(word(0)?).ok()?;
    let slots = usize::try_from(table as i64 - i64::from(word(table)?)).ok()?;
    let field = |slot: usize| half(slots + 4 + 2 * slot).filter(|&offset| offset > 0).map(|offset| table + offset);
    // The version is V4 or V5, and a message has up to five fields.
    match (half(slots)?, half(field(0)?)?, flatbuffer.get(field(1)?)?) {
        (10..=14, 3 | 4, 1) => Some(Arrow::Stream),
        (10..=14, 3 | 4, 4 | 5) => Some(Arrow::Tensors),
        _ => None,
    }
}

impl Handler for Arrow {
    fn info(&self) -> &'static Info {
        const TABLE: Info = Info {
            title: "Arrow",
            metadata: Metadata::Some,
            dim_names: true,
            accounts_for_tensors: true,
            ..Info::PLAIN
        };
        match self {
            Self::File => &Info { name: "arrow", extensions: &["arrow", "feather", "ipc"], ..TABLE },
            Self::Stream => &Info { name: "arrows", extensions: &["arrows"], ..TABLE },
            Self::Tensors => {
                &Info { name: "tensor", extensions: &["tensor"], title: ".tensor", dim_names: true, ..Info::PLAIN }
            }
        }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        match first_message(&input.head) {
            _ if *self == Self::File => Match::of_magic(&input.head, MAGIC),
            Some(kind) if kind == *self => Match::Yes,
            None if Match::of_magic(&input.head, &CONTINUATION) != Match::No => Match::Maybe,
            _ => Match::No,
        }
    }

    #[cfg(feature = "arrow")]
    fn read(&self, input: &Input<'_>) -> Result<Document> {
        match self {
            Self::File => table::read_file(input),
            Self::Stream => table::read_stream(input),
            Self::Tensors => tensor::read(input),
        }
    }

    #[cfg(feature = "arrow")]
    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        if *self == Self::Tensors { tensor::plan(document) } else { table::plan(document, *self) }
    }

    #[cfg(not(feature = "arrow"))]
    fn read(&self, _: &Input<'_>) -> Result<Document> {
        Err(missing_feature())
    }

    #[cfg(not(feature = "arrow"))]
    fn plan<'a>(&self, _: &'a Document) -> Result<Plan<'a>> {
        Err(missing_feature())
    }
}

#[cfg(not(feature = "arrow"))]
fn missing_feature() -> crate::error::Error {
    crate::error::err!(Unsupported, "Arrow files need tensorcask's cargo feature `arrow`, which this build lacks")
}
