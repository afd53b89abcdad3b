//! The files of the hpt crate: chunks of tensors, then a JSON tree in which a record stands for each tensor.

mod chunks;
mod frame;
mod index;
mod record;
mod write;

use super::{Contents, Flat, Format, Handler, Input, Match, Plan, Request};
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
    fn name(&self) -> &'static str {
        "hpt"
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["hpt"]
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        Match::of_magic(&input.head, MAGIC)
    }

    fn read(&self, input: &Input<'_>) -> Result<Contents> {
        let offset = index_offset(input)?;
        let json = input.file.read(offset, input.limits().check_index(input.file.len() - offset)?)?;
        let mut records = record::Reader::new(input.file.part(0, offset)?, input.settings);
        let (root, warnings) = index::parse(&json, input.limits(), &mut |map| records.tensor(map))?;
        Ok(Contents { warnings, ..records.into_contents(root) })
    }

    fn plan<'a>(&self, request: Request<'a>) -> Result<Plan<'a>> {
        write::plan(request.root, request, ".hpt")
    }

    fn writes_big_endian(&self) -> bool {
        true
    }
}

impl Handler for Ftz {
    fn name(&self) -> &'static str {
        "ftz"
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["ftz"]
    }

    fn probe(&self, _: &Input<'_>) -> Match {
        Match::No
    }

    fn read(&self, input: &Input<'_>) -> Result<Contents> {
        Hpt.read(input)
    }

    fn plan<'a>(&self, request: Request<'a>) -> Result<Plan<'a>> {
        let flat = Flat::of(request)?;
        let tensors: Map = flat.tensors.iter().map(|(name, tensor)| (&**name, (*tensor).clone())).collect();
        let mut plan = write::plan(&Value::Map(tensors), request, ".ftz")?;
        plan.losses.extend(super::flat::loss(".ftz", "the values", flat.values.iter().map(|(name, _)| name)));
        Ok(plan)
    }

    fn opens_as(&self) -> Option<Format> {
        Some(Format::Hpt)
    }

    fn is_flat(&self) -> bool {
        true
    }

    fn writes_big_endian(&self) -> bool {
        true
    }
}
