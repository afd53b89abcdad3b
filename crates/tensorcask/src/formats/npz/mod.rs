//! NumPy's .npz: a zip file of .npy members.

mod addition;
mod on_demand;

use std::collections::HashSet;

use super::{
    Addition, Document, Flat, Format, Handler, Info, Input, Match, Metadata, Names, Plan, Provenance, Summary, TIME,
    detect::is_macos_metadata,
    info::loss,
    npy::{self, header::Header},
    scipy,
    zipped::Members,
};
use crate::{
    codec::Compression,
    engine::{Item, LazyTensor},
    error::{ErrorKind, Result, bail},
    parallel::Job,
    storage::Medium,
    tree::{Map, Value},
    zip::{Entry, Tail, Zip, is_zip},
};

const SUFFIX: &str = ".npy";
/// The comment of a member that is a series. NumPy does not look at it.
const SERIES: &str = "first axis: time";

pub(super) struct Npz;

/// The array in a member; `None` if it holds something else.
pub(super) fn read_member(input: &Input<'_>, zip: &Zip, entry: &Entry) -> Result<Option<LazyTensor>> {
    let member = zip.member(entry)?;
    let header = Header::read(&member.start, 0, input.limits())?;
    match header.map(|header| header.tensor(&member.checked(), 0, input.settings)).transpose()? {
        Some(series) if entry.comment == SERIES.as_bytes() => {
            let names = (0..series.rank()).map(|axis| if axis == 0 { TIME } else { "" });
            series.with_dim_names(names).map(Some)
        }
        other => Ok(other),
    }
}

fn comment_of(item: &Item) -> &'static str {
    if item.tensor.dim_names().is_some_and(|names| names[0] == TIME) { SERIES } else { "" }
}

fn compression_of(zip: &Zip) -> Compression {
    if zip.entries.iter().any(Entry::is_compressed) { Compression::Auto } else { Compression::None }
}

impl Handler for Npz {
    fn info(&self) -> &'static Info {
        &Info {
            name: "npz",
            extensions: &["npz"],
            title: ".npz",
            names: Names::Flat { suffix: Some(SUFFIX) },
            metadata: Metadata::Some,
            time_axis: true,
            scalars_as_arrays: true,
            // A sparse matrix is a whole file.
            holds_some_only_alone: true,
            ..Info::PLAIN
        }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        match is_zip(&input.head) {
            true if input.head.len() >= 4 => Match::Yes,
            true => Match::Maybe,
            false => Match::No,
        }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        let zip = input.zip()?;
        let (mut arrays, mut warnings) = (Map::with_capacity(zip.entries.len()), Vec::new());
        // Arrays in `x` and `x.npy` would get one name. As in NumPy, each then goes by its member's whole name.
        let bare: HashSet<&str> = (zip.entries.iter())
            .filter(|entry| !entry.name.ends_with(SUFFIX) && !entry.is_folder())
            .filter(|entry| !matches!(read_member(input, zip, entry), Ok(None)))
            .map(|entry| &*entry.name)
            .collect();
        for entry in zip.entries.iter().filter(|entry| !entry.is_folder()) {
            let stripped = entry.name.strip_suffix(SUFFIX);
            let value = match read_member(input, zip, entry) {
                Ok(Some(tensor)) => tensor.into(),
                Ok(None) if is_macos_metadata(&entry.name) => continue,
                Ok(None) if stripped.is_some() => {
                    Value::Unreadable(crate::error::err!(Corrupt, "the member does not start as an .npy array does"))
                }
                Ok(None) => {
                    warnings.push(format!("skipped the member {:?}, which is no array", entry.name));
                    continue;
                }
                Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled) => return Err(error),
                Err(error) => Value::Unreadable(error),
            };
            let name = stripped.filter(|name| !bare.contains(name)).unwrap_or(&entry.name);
            // Of two members with one name the later counts, but the earlier may have got that name by damage.
            if !matches!(arrays.get(name), Some(Value::Unreadable(error)) if error.kind() == ErrorKind::Corrupt) {
                arrays.insert(name, value);
            }
        }
        if arrays.is_empty() && zip.entries.iter().any(|entry| !entry.is_folder()) {
            bail!(UnknownFormat, "unknown format: this is a zip file, but none of its members is an array");
        }
        if input.can_grow() && Tail::of(zip)?.free() > 0 {
            input.file.may_grow(zip.growth_check()?);
        }
        let compression = compression_of(zip);
        // Who names the format gets the members, as with metatensor's files.
        let wants_members = input.settings.format == Some(Format::Npz);
        let root = if wants_members { arrays.into() } else { scipy::root(arrays, input.limits())? };
        let simplified = zip.has_comment.then_some("the comment of its zip archive");
        let provenance = Provenance { simplified, ..Provenance::checksummed(true) };
        Ok(Document { warnings, compression, provenance, ..Document::of(root) })
    }

    fn read_on_demand(&self, input: &Input<'_>) -> Option<(Document, std::sync::Arc<dyn super::OnDemand>)> {
        on_demand::open(input)
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        if document.root.is_tensor_map() || document.root.is_tensor_block() {
            // metatensor's files are .npz files, and were once called that.
            return super::mts::plan(document);
        }
        let (members, mut losses) = match Flat::of(document) {
            Ok(flat) => (members_of(&flat, document.compression)?, flat.losses(".npz")),
            Err(refusal) => {
                let (root, losses) = scipy::members(document)?.ok_or(refusal)?;
                (members_of(&Flat::of(&document.with_root(root))?, document.compression)?, losses)
            }
        };
        losses.extend(loss(".npz", "the metadata", document.metadata.iter().map(|(key, _)| key)));
        Ok(Plan::new(losses, move |output, job| members.write_file(output, job)))
    }

    fn adds_without_reading(&self, _: &Input<'_>) -> bool {
        true
    }

    fn add_in_place(
        &self,
        file: &dyn Medium,
        addition: &Addition<'_>,
        known: Option<Summary>,
        job: &Job,
    ) -> Result<Option<Summary>> {
        addition::add_in_place(file, addition, known, job)
    }

    fn plan_addition<'a>(&self, addition: &Addition<'a>) -> Result<Option<Plan<'a>>> {
        addition::plan_copy(addition)
    }
}

fn members_of(flat: &Flat<'_>, of_file: Compression) -> Result<Members> {
    of_file.as_deflate(".npz")?;
    let member = |(name, tensor): &(String, &LazyTensor)| {
        let compression = tensor.compression().unwrap_or(of_file);
        let deflate = compression.check_level().and_then(|checked| checked.as_deflate(".npz"));
        Ok((format!("{name}{SUFFIX}"), npy::item(name, tensor)?, deflate.map_err(|error| error.in_tensor(name))?))
    };
    Members::new(flat.tensors.iter().map(member).collect::<Result<_>>()?, comment_of)
}
