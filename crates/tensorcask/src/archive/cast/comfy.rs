//! ComfyUI's descriptions of quantized layers: JSON in a tensor beside the weight, or in the file's metadata.

use serde_json::Value as Json;

use super::names::Tensors;
use crate::{
    error::Result,
    tree::{Map, Value},
};

/// The tensor that describes its module's weight.
pub(super) const LAYER_MARKER: &str = "comfy_quant";
/// An empty tensor, in older files, which says that the float8 weights under its module have scales.
pub(super) const MODEL_MARKER: &str = "scaled_fp8";
const METADATA_KEY: &str = "_quantization_metadata";
const MAX_MARKER_BYTES: u64 = 64 << 10;

fn parse(metadata: &Map) -> Option<Json> {
    serde_json::from_str(metadata.get(METADATA_KEY)?.as_str()?).ok()
}

fn layer_name(module: &str) -> &str {
    module.trim_end_matches(['.', '/'])
}

/// The descriptions in the metadata of some files.
pub(super) struct Layers(Vec<Json>);

impl Layers {
    pub(super) fn of<'a>(metadata: impl Iterator<Item = &'a Map>) -> Self {
        Self(metadata.filter_map(parse).collect())
    }

    /// Returns `true` if the module is described as more than codes times a scale. Such formats rotate the weight, or
    /// shuffle its scales, without a sign in names or shapes.
    pub(super) fn has_own_format(&self, tensors: &Tensors<'_>, module: &str) -> Result<bool> {
        let description = match tensors.get(&format!("{module}{LAYER_MARKER}")) {
            Some(marker) if marker.byte_len() > MAX_MARKER_BYTES => return Ok(true),
            Some(marker) => Some(serde_json::from_slice(marker.load()?.as_bytes()?).unwrap_or(Json::Null)),
            None => self.0.iter().find_map(|file| file["layers"].get(layer_name(module))).cloned(),
        };
        let Some(description) = description else { return Ok(false) };
        let format = description.as_str().or(description["format"].as_str());
        let is_plain = matches!(format, Some("float8_e4m3fn" | "float8_e5m2" | "int8_tensorwise"));
        Ok(!is_plain || description["convrot"] == true)
    }
}

/// Removes the descriptions of modules that are no longer quantized.
pub(super) fn forget<'a>(metadata: &mut Map, modules: impl Iterator<Item = &'a str>) {
    let Some(mut file) = parse(metadata) else { return };
    let Some(layers) = file.get_mut("layers").and_then(Json::as_object_mut) else { return };
    let count = layers.len();
    for module in modules {
        layers.swap_remove(layer_name(module));
    }
    if layers.is_empty() {
        metadata.remove(METADATA_KEY);
    } else if layers.len() < count {
        metadata.insert(METADATA_KEY, Value::from(file.to_string()));
    }
}
