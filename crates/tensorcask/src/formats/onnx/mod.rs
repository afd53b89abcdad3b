//! The weights of an ONNX model: initializers and constants, in the file or in external data. The graph is passed over.

mod model;
mod names;
mod tensor;
mod varints;
mod wire;

use std::collections::HashMap;

use indexmap::IndexSet;
use model::Model;

use super::{Document, Handler, Info, Input, Match, Metadata, Plan};
use crate::{
    error::{ErrorKind, Result, bail},
    tree::{Map, Value},
};

pub(super) struct Onnx;

impl Handler for Onnx {
    fn info(&self) -> &'static Info {
        &Info { name: "onnx", extensions: &["onnx"], title: "ONNX", metadata: Metadata::Some, ..Info::PLAIN }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        // Text can look like a message too, but not like one that starts with the version of the IR.
        let is_likely = input.head.first() == Some(&8) || input.hint == Some(super::Format::Onnx);
        if is_likely { model::probe(&input.head) } else { Match::No }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        let model = Model::read(&input.file, input.limits())?;
        let names = names::distinct(&model, input.limits())?;
        let locations: IndexSet<&str> = model.weights.iter().flat_map(|weight| weight.contents.locations()).collect();
        let locations = Vec::from_iter(locations);
        let (files, versions) = input.data_files(&locations)?;
        let files: HashMap<_, _> = locations.into_iter().zip(files).collect();
        let mut root = Map::with_capacity(names.len());
        for (name, weight) in names.into_iter().zip(&model.weights) {
            let value = match weight.contents.value(&files, input.limits()) {
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
                value => value.unwrap_or_else(|error| Value::Unreadable(error.into_corrupt())),
            };
            root.insert(name, value);
        }
        let mut document = Document { metadata: model.metadata, ..Document::of(root) };
        document.provenance.versions = versions;
        Ok(document)
    }

    fn plan<'a>(&self, _: &'a Document) -> Result<Plan<'a>> {
        bail!(Unsupported, "ONNX is read but not written, since a model needs a graph; write .safetensors or .cask")
    }
}
