//! An archive as a tree: a map of samples, each a map of fields.

use std::{io::Read, ops::Range};

use indexmap::IndexMap;

use super::{Arrays, Coding, Feed, Members, duplicate, linked_field, split_name, wids, without_gzip};
use crate::{
    buffer::memory_size,
    codec::Wrapper,
    error::{ErrorKind, Result, bail},
    formats::{Document, Format, Input, Provenance, detect::is_macos_metadata},
    limits::max_json_values,
    storage::{Region, Spool},
    tree::{Map, Value},
};

enum Place {
    Stored(Region),
    /// In the spool that all `.gz` fields share.
    Inflated(Range<u64>),
}

/// Members that were left out for one reason.
#[derive(Default)]
struct Skipped {
    count: u64,
    first: String,
}

impl Skipped {
    fn add(&mut self, name: &str) {
        if self.count == 0 {
            self.first = name.into();
        }
        self.count += 1;
    }

    fn warning(&self, what: &str) -> Option<String> {
        (self.count > 0)
            .then(|| format!("skipped {} of the members, such as {:?}, which {what}", self.count, self.first))
    }
}

/// A failure that is the member's own leaves the other members readable.
fn or_unreadable(value: Result<Value>) -> Result<Value> {
    match value {
        Err(error) if !matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled) => Ok(Value::Unreadable(error)),
        value => value,
    }
}

pub(super) fn read_archive(input: &Input<'_>) -> Result<Document> {
    let (limits, job) = (input.limits(), input.settings.workers.job(0));
    let mut members = Members::new(Feed::of_file(input.file.clone()));
    let (mut found, mut spool) = (Vec::new(), Spool::default());
    let (mut strays, mut opaque) = (Skipped::default(), Skipped::default());
    let (mut index_len, mut json_values) = (0, 0);
    let mut links = Vec::new();
    while let Some(member) = members.next_with_links()? {
        job.advance(0)?;
        let Some((key, field)) = split_name(members.name()) else {
            if !member.is_link && !is_macos_metadata(members.name()) {
                strays.add(members.name());
            }
            continue;
        };
        let (inner, is_gzip) = without_gzip(&field);
        let coding = Coding::of(inner);
        if coding == Coding::Bytes {
            if !member.is_link {
                opaque.add(members.name());
            }
            continue;
        }
        index_len += members.name().len() as u64;
        limits.check_index(index_len)?;
        limits.check_nodes((found.len() + links.len()) as u64)?;
        if member.is_link {
            links.push((key.to_owned(), field, linked_field(members.name())));
            continue;
        }
        let stored = input.file.part(member.data, member.len).map_err(|error| members.annotate(error))?;
        let place = match is_gzip {
            true => {
                let inflated = input.unpack(Wrapper::Gzip, &stored)?.take(limits.expanded_bytes.saturating_add(1));
                let range = spool.append(inflated, &job);
                range.and_then(|range| limits.check_expanded(range.end - range.start).map(|()| Place::Inflated(range)))
            }
            false => Ok(Place::Stored(stored)),
        };
        found.push((key.to_owned(), field, coding, place));
    }

    let (inflated, mut arrays, mut warnings) = (spool.into_region()?, Arrays::default(), Vec::new());
    let mut samples: IndexMap<String, Map> = IndexMap::new();
    for (key, field, coding, place) in found {
        job.advance(0)?;
        let region = place.and_then(|place| match place {
            Place::Stored(region) => Ok(region),
            Place::Inflated(range) => inflated.part(range.start, range.end - range.start),
        });
        if let (Coding::Integer | Coding::Text | Coding::Json, Ok(region)) = (coding, &region) {
            index_len += region.len();
            limits.check_index(index_len)?;
        }
        let value = region.and_then(|region| match coding {
            Coding::Array => arrays.read(&region, input.settings).map(Value::from),
            Coding::Arrays("ten") if region.len() == 0 => Ok(Value::List(Vec::new())),
            Coding::Arrays(_) => {
                let name = format!("{}: {key}.{field}", input.name);
                let contents = input.member(name, region)?.read()?.1;
                warnings.extend(contents.warnings.iter().map(|warning| format!("{key}.{field}: {warning}")));
                Ok(if contents.root.is_container() { contents.root } else { Value::List(vec![contents.root]) })
            }
            _ => {
                let text = region.read(0, memory_size(region.len())?)?;
                if coding == Coding::Json {
                    json_values += max_json_values(&text);
                    limits.check_unpacked_nodes(json_values)?;
                }
                coding.plain_value(text, limits)
            }
        });
        if samples.get(&key).is_some_and(|sample| sample.get(&field).is_some()) {
            return Err(duplicate(&key, &field));
        }
        samples.entry(key).or_default().insert(field, or_unreadable(value)?);
    }
    for (key, field, error) in links {
        if let Some(sample) = samples.get_mut(&key).filter(|sample| sample.get(&field).is_none()) {
            sample.insert(field, Value::Unreadable(error));
        }
    }
    warnings.extend(opaque.warning("are neither arrays nor text"));
    warnings.extend(strays.warning("belong to no sample"));
    warnings.extend(members.warning());
    let incomplete_as: &[_] = if opaque.count > 0 { &[Format::Tar] } else { &[] };
    Ok(Document {
        warnings,
        provenance: Provenance { incomplete_as, ..Provenance::default() },
        ..Document::of(samples.into_iter().collect::<Map>())
    })
}

/// The shards that a wids index lists, as one tree.
pub(super) fn read_set(input: &Input<'_>) -> Result<Document> {
    let (mut root, mut warnings, mut incomplete_as) = (Map::new(), Vec::new(), &[][..]);
    let list = wids::list(input)?;
    input.expect_siblings(list.len());
    for listed in list {
        let shard = listed.open(input)?;
        let read = if wids::is_index(&shard.head) { None } else { Some(shard.read()?) };
        let Some((Format::Tar, contents)) = read else { bail!(Corrupt, "its part {} is no tar file", listed.url) };
        warnings.extend(contents.warnings.iter().map(|warning| format!("{}: {warning}", listed.url)));
        if incomplete_as.is_empty() {
            incomplete_as = contents.provenance.incomplete_as;
        }
        root.merge(contents.root.into_map("")).map_err(|error| error.in_file(&shard.name))?;
        input.settings.limits.check_nodes(root.len() as u64)?;
    }
    Ok(Document {
        warnings,
        provenance: Provenance { incomplete_as, is_set: true, ..Provenance::default() },
        ..Document::of(root)
    })
}
