//! Adds arrays of new names to an .npz file, without reading those that it has.

use std::collections::HashSet;

use super::{SUFFIX, compression_of, members_of};
use crate::{
    codec::Compression,
    error::Result,
    formats::{Addition, Flat, Format, Plan, Summary, zipped::Members},
    parallel::Job,
    storage::Medium,
    zip::{Tail, Zip},
};

/// SciPy's files of a sparse matrix have no more members.
const MAX_SCIPY_MEMBERS: u64 = 7;
/// About what a name takes in a set.
const BYTES_OF_A_NAME: usize = 64;

/// What an addition must know about a file whose members are all named as arrays, and that has no comment.
struct Contents {
    tail: Tail,
    names: HashSet<Box<str>>,
    compression: Compression,
}

impl Contents {
    fn of(zip: &Zip) -> Result<Option<Self>> {
        let names = zip.entries.iter().map(|entry| entry.name.strip_suffix(SUFFIX).map(Box::from));
        let Some(names) = names.collect::<Option<_>>().filter(|_| !zip.has_comment) else { return Ok(None) };
        Ok(Some(Self { tail: Tail::of(zip)?, names, compression: compression_of(zip) }))
    }

    /// The new members and their names. `None` if there is more to the append than to add them.
    fn members_for(&self, addition: &Addition<'_>) -> Result<Option<(Members, Vec<Box<str>>)>> {
        let Ok(flat) = Flat::of(addition.new) else { return Ok(None) };
        let names: Vec<Box<str>> = flat.tensors.iter().map(|(name, _)| name.as_str().into()).collect();
        let has_only_tensors =
            flat.values.is_empty() && flat.metadata.is_empty() && addition.new.labelled_loss(Format::Npz).is_none();
        let may_be_sparse = self.tail.count() <= MAX_SCIPY_MEMBERS && self.names.contains("format");
        if names.is_empty() || !has_only_tensors || may_be_sparse || names.iter().any(|name| self.names.contains(name))
        {
            return Ok(None);
        }
        Ok(Some((members_of(&flat, addition.compression.unwrap_or(self.compression))?, names)))
    }
}

/// See `Handler::add_in_place`.
pub(super) fn add_in_place(
    file: &dyn Medium,
    addition: &Addition<'_>,
    known: Option<Summary>,
    job: &Job,
) -> Result<Option<Summary>> {
    let input = addition.input;
    let contents = match known.and_then(Summary::into_value::<Contents>) {
        Some(known) => known.tail.check(input.limits()).map(|()| Some(known))?,
        None => Contents::of(input.zip()?)?,
    };
    let Some(mut contents) = contents else { return Ok(None) };
    let Some((members, names)) = contents.members_for(addition)? else { return Ok(None) };
    if members.min_len() > contents.tail.free() {
        return Ok(None);
    }
    let added =
        contents.tail.add((file, &input.file), &|zip, output| members.write(zip, output, job), addition.sync, job)?;
    let Some(tail) = added else {
        // The attempt has written to the room, which must not keep the members from being copied.
        input.file.may_grow(input.zip()?.growth_check()?);
        return Ok(None);
    };
    contents.tail = tail;
    contents.names.extend(names);
    if members.deflates() {
        contents.compression = Compression::Auto;
    }
    let bytes = contents.names.len() * BYTES_OF_A_NAME;
    Ok(Some(Summary::new(contents, bytes)))
}

/// See `Handler::plan_addition`.
pub(super) fn plan_copy<'a>(addition: &Addition<'a>) -> Result<Option<Plan<'a>>> {
    let input = addition.input;
    let Some(contents) = Contents::of(input.zip()?)? else { return Ok(None) };
    let Some((members, _)) = contents.members_for(addition)? else { return Ok(None) };
    Ok(Some(Plan::new(Vec::new(), move |output, job| {
        contents.tail.copy(&input.file, &|zip, output| members.write(zip, output, job), output, job)
    })))
}
