//! Writes files that metatensor reads, with every array aligned to 64 bytes so that it can be mapped.

use std::collections::BTreeMap;

use super::INFO;
use crate::{
    codec::Compression,
    dtype::{DType, Field, Record},
    engine::{Item, LazyTensor, write_items},
    error::{Result, bail},
    formats::{Document, Plan, info::loss, npy::header, zipped},
    labelled::{check_tree, is_labelled, labels_of_records},
    tensor::Tensor,
    tree::{TAG, Value},
};

fn values_item(tensor: &LazyTensor) -> Result<Item> {
    use DType::*;
    let dtype = tensor.dtype();
    let code = match dtype {
        Bool | Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | UInt64 => dtype.numpy_code(),
        Float16 | Float32 | Float64 | Complex64 | Complex128 => dtype.numpy_code(),
        _ => None,
    };
    let Some(code) = code else {
        bail!(Lossy, "metatensor's files cannot hold {dtype}; cast it (--dtype float32), or write .cask");
    };
    // metatensor refuses the `|` that NumPy puts before types of one byte.
    let prefix =
        header::frame(&header::dictionary(&format!("'<{code}'"), tensor.shape()), |len| len.next_multiple_of(64))?;
    Ok(Item { prefix, ..Item::new(tensor.clone()) })
}

fn labels_item(names: &[&str], rows: &LazyTensor) -> Result<Item> {
    if names.is_empty() {
        bail!(Lossy, "metatensor's files cannot hold labels without columns; write .cask");
    }
    let fields = names.iter().enumerate().map(|(at, &name)| Field::new(name, DType::Int32, 4 * at)).collect();
    let prefix = header::encode(&DType::Record(Record::new(fields, 4 * names.len())?), &rows.shape()[..1])?;
    Ok(Item { prefix, ..Item::new(rows.clone()) })
}

fn item(value: &Value) -> Option<Result<Item>> {
    Some(match value.labels_parts() {
        Some((_, rows)) => labels_item(&value.columns()?, rows.as_tensor()?),
        None => values_item(value.as_tensor()?),
    })
}

/// A `/` in the name of a gradient would be taken for a step in the path.
fn check_gradient_names(block: &Value) -> Result<()> {
    for (name, gradient) in block.get("gradients").and_then(Value::as_map).into_iter().flat_map(|map| map.iter()) {
        if name.to_string().contains('/') {
            bail!(Lossy, "metatensor's files cannot hold the gradient name \"{name}\", which has a /; write .cask");
        }
        check_gradient_names(gradient)?;
    }
    Ok(())
}

/// The map's info with the text in the file's metadata added, and the keys of the metadata that has no place.
fn info_of(document: &Document) -> (BTreeMap<String, &str>, Vec<String>) {
    let own = document.root.get("info").and_then(Value::as_map).into_iter().flat_map(|map| map.iter());
    let (mut info, mut lost) = (BTreeMap::new(), Vec::new());
    for (key, value) in own.chain(document.metadata.iter()) {
        let key = key.to_string();
        let has_a_place = |text: &&str| document.root.is_tensor_map() && !text.contains('\0') && !key.contains('\0');
        match value.as_str().filter(has_a_place).filter(|_| key != TAG) {
            Some(text) => drop(info.insert(key, text)),
            None => lost.push(key),
        }
    }
    (info, lost)
}

pub(in crate::formats) fn plan(document: &Document) -> Result<Plan<'_>> {
    let records = document.root.as_tensor().and_then(labels_of_records).transpose()?;
    let root = records.as_ref().unwrap_or(&document.root);
    if !is_labelled(root) {
        bail!(
            Lossy,
            "an .mts file holds one whole TensorMap, TensorBlock or Labels, and this is {}; pick one (--root NAME), or \
             write .cask",
            root.describe()
        );
    }
    check_tree(root)?;
    root.get("blocks")
        .and_then(Value::as_list)
        .unwrap_or(std::slice::from_ref(root))
        .iter()
        .try_for_each(check_gradient_names)?;
    let mut members = Vec::new();
    for (name, value) in root.leaves(&document.stem) {
        let Some(item) = item(value).transpose().map_err(|error| error.in_tensor(&name))? else { continue };
        let compression = item.tensor.compression().unwrap_or(document.compression);
        members.push((name + ".npy", item, compression.check_level()?.as_deflate(".mts")?));
    }
    let (info, lost) = info_of(document);
    let losses = loss(".mts", "the metadata", lost.iter()).into_iter().collect();
    if root.is_labels() {
        if document.compression != Compression::None {
            bail!(Unsupported, "a file of Labels alone cannot be compressed; write .cask");
        }
        let items: Vec<_> = members.into_iter().map(|(_, item, _)| item).collect();
        return Ok(Plan::new(losses, move |output, job| write_items(&items, job, output)));
    }
    if !info.is_empty() {
        let text = format!("{:#}", serde_json::json!(info)).into_bytes();
        let len = text.len();
        members.push((INFO.into(), Item::new(Tensor::from_vec(text, &[len])?.into()), None));
    }
    zipped::plan_mixed(members, losses)
}
