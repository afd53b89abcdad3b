//! A tree as an archive. Its names must be those that an archive opens with: `key/field`.

use std::io::Write;

use indexmap::IndexMap;

use super::{Coding, END, Prepared, duplicate, join_name, padding, push_header, without_gzip};
use crate::{
    codec::Wrapping,
    engine::write_items,
    error::{Result, bail},
    formats::{Document, Flat, Plan, info::loss},
    storage::Output,
    tree::Value,
};

/// The fields of each sample, with samples in the order in which they first appear.
type Samples<'a> = IndexMap<String, IndexMap<String, &'a Value>>;

fn collect<'a>(path: &str, value: &'a Value, samples: &mut Samples<'a>, strays: &mut Vec<String>) -> Result<()> {
    if let Some((key, field)) = path.rsplit_once('/') {
        let field = field.to_lowercase();
        if Coding::of(without_gzip(&field).0) != Coding::Bytes || matches!(value, Value::Bytes(_)) {
            let taken = samples.entry(key.into()).or_default().insert(field.clone(), value);
            return taken.map_or(Ok(()), |_| Err(duplicate(key, &field)));
        }
    }
    let within = |key: &dyn std::fmt::Display| if path.is_empty() { key.to_string() } else { format!("{path}/{key}") };
    match value {
        Value::Map(map) if value.is_container() => {
            map.iter().try_for_each(|(key, child)| collect(&within(key), child, samples, strays))
        }
        Value::List(items) => {
            items.iter().enumerate().try_for_each(|(at, child)| collect(&within(&at), child, samples, strays))
        }
        Value::Map(_) | Value::Tensor(_) | Value::Unreadable(_) => bail!(
            Lossy,
            "a tar file holds samples, with names such as KEY/x.npy, and {path:?} is none; \
             `tensorcask shard` cuts arrays into samples"
        ),
        _ => {
            strays.push(path.into());
            Ok(())
        }
    }
}

pub(super) fn plan(document: &Document) -> Result<Plan<'_>> {
    let (mut samples, mut strays, mut members) = (Samples::new(), Vec::new(), Vec::new());
    collect("", &document.root, &mut samples, &mut strays)?;
    for (key, fields) in samples {
        for (field, value) in fields {
            let name = join_name(&key, &field)?;
            let prepared = Prepared::new(&field, value).map_err(|error| error.in_tensor(&name))?;
            members.push((name, prepared));
        }
    }
    Wrapping::new(std::io::sink(), document.compression)?;
    Flat::of(document)?;
    let losses = loss("tar", "the values", strays.iter()).into_iter().collect();
    Ok(Plan::new(losses, move |output, job| {
        let mut wrapping = Wrapping::new(output, document.compression)?;
        let mut output = Output::stream(&mut wrapping);
        for (name, prepared) in members {
            let mut header = Vec::new();
            let len = match prepared.into_item() {
                Ok(item) => {
                    let len = item.len();
                    push_header(&mut header, &name, len);
                    output.write(&header)?;
                    write_items(&[item], job, &mut output)?;
                    len
                }
                Err(prepared) => {
                    let bytes = prepared.into_bytes(job)?;
                    push_header(&mut header, &name, bytes.len() as u64);
                    output.write(&header)?;
                    output.write(&bytes)?;
                    bytes.len() as u64
                }
            };
            output.write(padding(len))?;
        }
        output.flush()?;
        wrapping.write_all(&END)?;
        wrapping.finish().map(drop)
    }))
}
