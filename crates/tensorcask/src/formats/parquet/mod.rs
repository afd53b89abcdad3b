//! Apache Parquet: a table whose columns are tensors, in one file or a folder of parts.
//!
//! The parquet crate reads and writes the footer, the schema and the page index, and decodes the delta encodings. Pages
//! are handled here, so that values go straight to their place and no claim of a page is trusted.

#[cfg(feature = "parquet")]
mod codec;
mod folder;
#[cfg(feature = "parquet")]
mod header;
#[cfg(feature = "parquet")]
mod levels;
#[cfg(feature = "parquet")]
mod read;
#[cfg(feature = "parquet")]
mod runs;
#[cfg(feature = "parquet")]
mod thrift;
#[cfg(feature = "parquet")]
mod write;

use super::{Document, Handler, Info, Input, Match, Metadata, Plan};
use crate::error::Result;

const MAGIC: &[u8; 4] = b"PAR1";
/// That of a file whose footer is encrypted.
const ENCRYPTED_MAGIC: &[u8; 4] = b"PARE";
/// The key in the footer under which the Arrow schema lies, in base64.
#[cfg(feature = "parquet")]
const ARROW_SCHEMA: &str = "ARROW:schema";
/// A key of ours in the metadata of a field of strings: the width of its dtype, which saves a pass over them.
#[cfg(feature = "parquet")]
const WIDTH: &str = "tensorcask:width";
/// How the footer names us as the writer.
#[cfg(feature = "parquet")]
const WRITER: &str = "tensorcask version";

pub(super) struct Parquet;

impl Handler for Parquet {
    fn info(&self) -> &'static Info {
        &Info {
            name: "parquet",
            extensions: &["parquet", "parq", "pq"],
            title: "Parquet",
            metadata: Metadata::Some,
            dim_names: true,
            ..Info::PLAIN
        }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        match input.folder() {
            Some(_) if folder::is_table(input) => Match::Yes,
            Some(_) => Match::No,
            None if input.head.starts_with(ENCRYPTED_MAGIC) => Match::Yes,
            None => Match::of_magic(&input.head, MAGIC),
        }
    }

    #[cfg(feature = "parquet")]
    fn read(&self, input: &Input<'_>) -> Result<Document> {
        read::Table::open(input).map(read::Table::into_document)
    }

    #[cfg(feature = "parquet")]
    fn read_on_demand(&self, input: &Input<'_>) -> Option<(Document, std::sync::Arc<dyn super::OnDemand>)> {
        read::Table::open(input).ok().map(read::Table::into_lazy)
    }

    #[cfg(feature = "parquet")]
    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        write::plan(document)
    }

    #[cfg(not(feature = "parquet"))]
    fn read(&self, _: &Input<'_>) -> Result<Document> {
        Err(missing_feature())
    }

    #[cfg(not(feature = "parquet"))]
    fn plan<'a>(&self, _: &'a Document) -> Result<Plan<'a>> {
        Err(missing_feature())
    }
}

#[cfg(not(feature = "parquet"))]
fn missing_feature() -> crate::error::Error {
    crate::error::err!(Unsupported, "Parquet files need tensorcask's cargo feature `parquet`, which this build lacks")
}
