//! Split sets: `name-00001-of-00003.gguf` and so on, each a GGUF file of its own.

use super::read_part;
use crate::{
    error::{Result, bail},
    formats::{Document, Input, Provenance},
    tree::Map,
};

fn count(metadata: &Map, key: &str) -> Option<usize> {
    metadata.get(key)?.as_number()?.as_int()
}

/// The number of a part, from 0, and how many there are. A merged file says that there are 0.
fn place(metadata: &Map) -> Option<(usize, usize)> {
    Some((count(metadata, "split.no")?, count(metadata, "split.count").filter(|&parts| parts > 1)?))
}

fn suffix(number: usize, parts: usize) -> String {
    format!("-{:05}-of-{parts:05}.gguf", number.saturating_add(1))
}

/// The contents of a file with these tensors and metadata. The first part of a set stands for all of it.
pub(super) fn complete(input: &Input<'_>, mut tensors: Map, metadata: Map) -> Result<Document> {
    let parts = match place(&metadata) {
        None => return Ok(Document { metadata, ..Document::of(tensors) }),
        Some((0, parts)) => parts,
        Some((number, parts)) => {
            let (number, first) = (number.saturating_add(1), suffix(0, parts));
            let warnings = vec![format!("this is only part {number} of {parts}; open *{first} for the whole set")];
            return Ok(Document { metadata, warnings, ..Document::of(tensors) });
        }
    };
    let first = suffix(0, parts);
    let file_name = input.file_name();
    let Some(stem) = file_name.strip_suffix(&first) else {
        bail!(Unsupported, "this is the first of {parts} parts; the others are found only from a name like *{first}");
    };
    input.expect_siblings(parts - 1);
    for number in 1..parts {
        let name = format!("{stem}{}", suffix(number, parts));
        let theirs = read_part(&input.sibling(&name)?, &mut tensors);
        if place(&theirs.map_err(|error| error.context(format_args!("its part {name}")))?) != Some((number, parts)) {
            bail!(Corrupt, "its part {name} does not say that it is part {} of {parts}", number + 1);
        }
    }
    match count(&metadata, "split.tensors.count") {
        Some(expected) if expected != tensors.len() => {
            bail!(Corrupt, "the set should have {expected} tensors, but its parts hold {}", tensors.len())
        }
        _ => Ok(Document {
            metadata,
            provenance: Provenance { is_set: true, ..Provenance::default() },
            ..Document::of(tensors)
        }),
    }
}
