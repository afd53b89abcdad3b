//! The files of the hpt crate: chunks of tensors, then a JSON tree in which a record stands for each tensor.

mod chunks;
mod index;
mod record;
mod write;

use super::{Document, Flat, Format, Handler, Info, Input, Match, Names, Plan};
use crate::{
    error::{Result, bail, err},
    tree::{Map, Value},
};

const MAGIC: &[u8] = b"FASTTENSOR";
/// The magic, and the offset of the index in decimal.
const HEADER_LEN: usize = 30;
/// What stands for the offset until a save is complete.
const PLACEHOLDER: &[u8] = b"FASTTENSORHPLACEHOLD";

/// The kind that `derive(Save)` writes. Both kinds are read through it.
pub(super) struct Hpt;

/// The kind that `TensorSaver` writes: tensors by name, and nothing else.
pub(super) struct Ftz;

fn index_offset(input: &Input<'_>) -> Result<u64> {
    let field =
        input.head.get(MAGIC.len()..HEADER_LEN).ok_or_else(|| err!(Truncated, "truncated: the header is cut"))?;
    if field == PLACEHOLDER {
        bail!(Truncated, "truncated: the save that wrote this file never finished");
    }
    let offset = str::from_utf8(field).ok().and_then(|text| text.trim().parse::<u64>().ok());
    let Some(offset) = offset.filter(|&offset| offset >= HEADER_LEN as u64) else {
        bail!(Corrupt, "\"{}\" in the header is no offset of an index", field.escape_ascii());
    };
    if offset >= input.file.len() {
        bail!(Truncated, "truncated: the index is to start at byte {offset}, but the file has {}", input.file.len());
    }
    Ok(offset)
}

impl Handler for Hpt {
    fn info(&self) -> &'static Info {
        &Info { name: "hpt", extensions: &["hpt"], title: ".hpt", dim_names: true, big_endian: true, ..Info::PLAIN }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        Match::of_magic(&input.head, MAGIC)
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        let offset = index_offset(input)?;
        let json = input.file.read(offset, input.limits().check_index(input.file.len() - offset)?)?;
        let mut records = record::Reader::new(input.file.part(0, offset)?, input.settings);
        let (root, warnings) = index::parse(&json, input.limits(), &mut |map| records.tensor(map))?;
        Ok(Document { warnings, ..records.into_contents(root) })
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        write::plan(&document.root, document, ".hpt")
    }
}

impl Handler for Ftz {
    fn info(&self) -> &'static Info {
        &Info {
            name: "ftz",
            extensions: &["ftz"],
            title: ".ftz",
            names: Names::Flat { suffix: None },
            dim_names: true,
            big_endian: true,
            opens_as: Some(Format::Hpt),
            ..Info::PLAIN
        }
    }

    fn probe(&self, _: &Input<'_>) -> Match {
        Match::No
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        Hpt.read(input)
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        let flat = Flat::of(document)?;
        let tensors: Map = flat.tensors.iter().map(|(name, tensor)| (&**name, (*tensor).clone())).collect();
        let mut plan = write::plan(&Value::Map(tensors), document, ".ftz")?;
        plan.losses.extend(super::info::loss(".ftz", "the values", flat.values.iter().map(|(name, _)| name)));
        Ok(plan)
    }
}
