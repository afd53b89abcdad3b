//! What safetensors has no field for, kept as JSON in one entry of its text metadata.

use serde::{Deserialize, Serialize};
use serde_json::{Map as Object, Value as Json, json};

use crate::{
    formats::{Document, Flat, MetadataDTypes, info::loss},
    tree::{Map, PythonTypes, Value, from_json, to_json},
};

pub(super) const KEY: &str = "tensorcask";

#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Extras {
    /// Scalars by name.
    #[serde(skip_serializing_if = "Object::is_empty")]
    values: Object<String, Json>,
    /// The names of those that JSON has no form for, and that stand in `values` as [`spell`] gives them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    spelled_values: Vec<String>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    dim_names: Object<String, Json>,
    /// By the name of a tensor or a group.
    #[serde(skip_serializing_if = "Object::is_empty")]
    attributes: Object<String, Json>,
    /// The keys of the metadata whose text is the JSON of something that is not text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    json_metadata: Vec<String>,
    /// By a key of the metadata, the dtype of its numbers.
    #[serde(skip_serializing_if = "Object::is_empty")]
    metadata_dtypes: Object<String, Json>,
    /// The `_metadata` of a state dict.
    #[serde(skip_serializing_if = "Object::is_empty")]
    module_versions: Object<String, Json>,
}

/// NaN, an infinity or a wide integer as its text, and bytes as a list of numbers.
fn spell(value: &Value) -> Option<Json> {
    match value {
        Value::Number(number) if number.is_float() => Some(number.as_f64().to_string().into()),
        Value::Number(number) => Some(number.to_string().into()),
        Value::Bytes(bytes) => Some(json!(bytes)),
        _ => None,
    }
}

fn parse_spelled(json: Json) -> Option<Value> {
    let Json::String(text) = json else { return serde_json::from_value(json).ok().map(Value::Bytes) };
    let integer = text.parse::<i128>().map(Value::from).or_else(|_| text.parse::<u128>().map(Value::from));
    integer.ok().or_else(|| text.parse::<f64>().ok().map(Value::from))
}

/// A module that finds no version takes its state for that of the first. So only later versions need a record.
fn module_versions(types: &PythonTypes) -> Option<Object<String, Json>> {
    let Json::Object(versions) = to_json(&types.module_versions("")?.clone().into())? else { return None };
    versions.values().any(|entry| *entry != json!({"version": 1})).then_some(versions)
}

/// The text metadata for a file, and what even that cannot hold.
pub(super) fn metadata_of(flat: &Flat<'_>, document: &Document) -> (Object<String, Json>, Vec<String>) {
    let types = &document.types;
    let mut metadata = Object::new();
    let mut extras = Extras { module_versions: module_versions(types).unwrap_or_default(), ..Extras::default() };
    let (mut lost_values, mut lost_metadata) = (Vec::new(), Vec::new());
    for (key, value) in &flat.metadata {
        // The keys 1 and "1" have one text.
        match to_json(value).filter(|_| !metadata.contains_key(&key.to_string())) {
            Some(text @ Json::String(_)) => drop(metadata.insert(key.to_string(), text)),
            Some(json) => {
                metadata.insert(key.to_string(), json.to_string().into());
                extras.json_metadata.push(key.to_string());
            }
            None => lost_metadata.push(key.to_string()),
        }
    }
    if let Some(Json::Object(dtypes)) = to_json(&document.metadata_dtypes.to_map(&document.metadata).into()) {
        extras.metadata_dtypes = dtypes;
    }
    if types.is_torch() {
        // transformers and accelerate refuse a file whose metadata does not name a framework.
        metadata.entry("format").or_insert("pt".into());
    }
    for (name, value) in &flat.values {
        if let Some(json) = to_json(value) {
            extras.values.insert(name.clone(), json);
        } else if let Some(json) = spell(value) {
            extras.values.insert(name.clone(), json);
            extras.spelled_values.push(name.clone());
        } else {
            lost_values.push(name);
        }
    }
    let mut lost_attributes = Vec::new();
    for (name, attributes) in document.attributes.iter() {
        let mut held = Object::new();
        for (key, value) in attributes.as_map().into_iter().flat_map(Map::iter) {
            match to_json(value) {
                Some(json) => _ = held.insert(key.to_string(), json),
                None => lost_attributes.push(format!("{name}/{key}")),
            }
        }
        extras.attributes.extend((!held.is_empty()).then(|| (name.to_string(), held.into())));
    }
    let with_names = flat.tensors.iter().filter_map(|(name, tensor)| Some((name.clone(), tensor.dim_names()?.into())));
    extras.dim_names.extend(with_names);
    if extras != Extras::default() && metadata.insert(KEY.into(), json!(extras).to_string().into()).is_some() {
        lost_metadata.push(KEY.into());
    }
    let losses = [
        loss("safetensors", "the values", lost_values.into_iter()),
        loss("safetensors", "the attributes", lost_attributes.into_iter()),
        loss("safetensors", "the metadata", lost_metadata.into_iter()),
    ];
    (metadata, losses.into_iter().flatten().collect())
}

/// The inverse of [`metadata_of`]. An entry that is not as we write it stays plain metadata.
pub(super) fn restore(mut root: Map, mut metadata: Object<String, Json>) -> Document {
    let (mut types, mut attributes) = (PythonTypes::new(), Map::new());
    let mut metadata_dtypes = MetadataDTypes::default();
    let extras: Option<Extras> = metadata.get(KEY).and_then(|text| serde_json::from_str(text.as_str()?).ok());
    if let Some(extras) = extras.filter(|extras| *extras != Extras::default()) {
        metadata.shift_remove(KEY);
        for key in extras.json_metadata {
            if let Some(json) = metadata.get(&key).and_then(|text| serde_json::from_str(text.as_str()?).ok()) {
                metadata[&key] = json;
            }
        }
        metadata_dtypes = MetadataDTypes::from_map(from_json(extras.metadata_dtypes.into()).into_map(""));
        for (name, names) in extras.dim_names {
            let names: Vec<String> = serde_json::from_value(names).unwrap_or_default();
            if let Some(named) = root.get(&name).and_then(|value| value.as_tensor()?.clone().with_dim_names(names).ok())
            {
                root.insert(name, named);
            }
        }
        attributes.extend(
            extras.attributes.into_iter().filter(|(_, all)| all.is_object()).map(|(name, all)| (name, from_json(all))),
        );
        let spelled: std::collections::HashSet<_> = extras.spelled_values.into_iter().collect();
        for (name, json) in extras.values {
            if root.get(&name).is_none() {
                let parsed = spelled.contains(&name).then(|| parse_spelled(json.clone())).flatten();
                root.insert(name, parsed.unwrap_or_else(|| from_json(json)));
            }
        }
        if !extras.module_versions.is_empty() {
            types.set_module_versions("", from_json(extras.module_versions.into()).into_map(""));
        }
    }
    types.set_torch(metadata.get("format").is_some_and(|format| format == "pt"));
    let metadata = metadata.into_iter().map(|(key, json)| (key, from_json(json))).collect();
    Document { metadata, metadata_dtypes, attributes, types, ..Document::of(Value::Map(root)) }
}
