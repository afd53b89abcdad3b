//! What safetensors has no field for, kept as JSON in one entry of its text metadata.

use serde::{Deserialize, Serialize};
use serde_json::{Map as Object, Value as Json};

use crate::{
    formats::{Contents, Flat, flat::loss},
    tree::{Map, Value, from_json, to_json},
};

pub(super) const KEY: &str = "tensorcask";

#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Extras {
    /// Scalars by name.
    #[serde(skip_serializing_if = "Object::is_empty")]
    values: Object<String, Json>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    dim_names: Object<String, Json>,
    /// The keys of the metadata whose text is the JSON of something that is not text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    json_metadata: Vec<String>,
}

/// The text metadata for a file, and what even that cannot hold.
pub(super) fn metadata_of(flat: &Flat<'_>) -> (Object<String, Json>, Vec<String>) {
    let (mut metadata, mut extras) = (Object::new(), Extras::default());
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
    for (name, value) in &flat.values {
        match to_json(value) {
            Some(json) => drop(extras.values.insert(name.clone(), json)),
            None => lost_values.push(name),
        }
    }
    let with_names = flat.tensors.iter().filter_map(|(name, tensor)| Some((name.clone(), tensor.dim_names()?.into())));
    extras.dim_names.extend(with_names);
    if extras != Extras::default()
        && metadata.insert(KEY.into(), serde_json::json!(extras).to_string().into()).is_some()
    {
        lost_metadata.push(KEY.into());
    }
    let losses = [
        loss("safetensors", "the values", lost_values.into_iter()),
        loss("safetensors", "the metadata", lost_metadata.into_iter()),
    ];
    (metadata, losses.into_iter().flatten().collect())
}

/// The inverse of [`metadata_of`]. An entry that is not as we write it stays plain metadata.
pub(super) fn restore(mut root: Map, mut metadata: Object<String, Json>) -> Contents {
    let extras: Option<Extras> = metadata.get(KEY).and_then(|text| serde_json::from_str(text.as_str()?).ok());
    if let Some(extras) = extras.filter(|extras| *extras != Extras::default()) {
        metadata.shift_remove(KEY);
        for key in extras.json_metadata {
            if let Some(json) = metadata.get(&key).and_then(|text| serde_json::from_str(text.as_str()?).ok()) {
                metadata[&key] = json;
            }
        }
        for (name, names) in extras.dim_names {
            let names: Vec<String> = serde_json::from_value(names).unwrap_or_default();
            if let Some(named) = root.get(&name).and_then(|value| value.as_tensor()?.clone().with_dim_names(names).ok())
            {
                root.insert(name, named);
            }
        }
        for (name, json) in extras.values {
            if root.get(&name).is_none() {
                root.insert(name, from_json(json));
            }
        }
    }
    let metadata = metadata.into_iter().map(|(key, json)| (key, from_json(json))).collect();
    Contents { metadata, ..Contents::of(Value::Map(root)) }
}
