//! Writes the zip form. Its pickle names only torch's own functions and a fixed list of harmless types.

mod numpy;
mod tensors;
mod values;

use std::collections::{HashMap, HashSet};

use super::{HINTS, pickle::Emitter, tree::ATTRIBUTES};
use crate::{
    codec::Compression,
    engine::{ByIdentity, Item, LazyTensor},
    error::{Result, bail},
    formats::{Document, Plan, info::loss, zipped},
    tensor::Tensor,
    tree::{PythonTypes, Value, check_distinct, python_types::type_of, to_json},
};

const FORMAT: &str = "a PyTorch file";
const FOLDER: &str = "archive";

struct Writer {
    pickle: Emitter,
    /// Each is written row-major, to a storage whose key is its position.
    storages: Vec<LazyTensor>,
    /// The position of each storage, so that tied tensors share one.
    known: HashMap<ByIdentity, usize>,
    /// Whether the next tensor's function and arguments are themselves the arguments of a call.
    defers_call: bool,
    /// The bytes of the NumPy arrays in the pickle.
    inline_bytes: u64,
}

impl Writer {
    fn of(root: &Value, types: &PythonTypes) -> Result<Self> {
        let mut writer = Self {
            pickle: Emitter::new(),
            storages: Vec::new(),
            known: HashMap::new(),
            defers_call: false,
            inline_bytes: 0,
        };
        writer.value(root, "", &Scope::new(root, types))?;
        Ok(writer)
    }
}

/// A tree and its types: those of the file, or the values within a description.
struct Scope<'a> {
    root: &'a Value,
    types: &'a PythonTypes,
    /// The paths of the values that are written as attributes of tensors, and not where they lie.
    attributes: HashSet<String>,
}

impl<'a> Scope<'a> {
    fn new(root: &'a Value, types: &'a PythonTypes) -> Self {
        let mut attributes = HashSet::new();
        for (path, description) in types.iter().filter(|(_, it)| it.get("tensor_attributes").is_some()) {
            let owner = path.strip_prefix('/').and_then(|name| root.get(name));
            if owner.is_some_and(|owner| owner.as_tensor().is_some() || owner.is_sparse()) {
                attributes.extend(tensors::tensor_attributes(description).map(|name| format!("{path}/{name}")));
            }
        }
        Self { root, types, attributes }
    }
}

/// The types that the pickle cannot show while `torch.load(weights_only=True)` is to read it.
fn hints(types: &PythonTypes) -> Option<Vec<u8>> {
    let mut hints = types.clone();
    hints.set_torch(false);
    hints.retain(|_, description| matches!(type_of(description), "namedtuple" | "numpy"));
    let json = to_json(&hints.as_map().clone().into()).filter(|_| !hints.is_empty())?;
    Some(json.to_string().into_bytes())
}

fn member(name: &str, tensor: LazyTensor) -> (String, Item) {
    (format!("{FOLDER}/{name}"), Item::new(tensor))
}

fn record(name: &str, bytes: Vec<u8>) -> Result<(String, Item)> {
    let len = bytes.len();
    Ok(member(name, Tensor::from_vec(bytes, &[len])?.into()))
}

/// The member that has the row-major elements, in the file of one tensor.
pub(in crate::formats) const TENSOR_DATA: &str = "archive/data/0";

/// The other members of the file of a tensor with this dtype and shape, by name. The tensor is not read.
pub(in crate::formats) fn records_around(tensor: &LazyTensor) -> Result<[(&'static str, Vec<u8>); 3]> {
    let pickle = Writer::of(&tensor.clone().into(), &PythonTypes::new())?.pickle.finish();
    Ok([("archive/data.pkl", pickle), ("archive/byteorder", b"little".into()), ("archive/version", b"3\n".into())])
}

pub(super) fn plan(document: &Document) -> Result<Plan<'_>> {
    if document.compression != Compression::None {
        bail!(Unsupported, "{FORMAT} cannot be compressed, since torch would map its bytes as values; write .cask");
    }
    let leaves = document.root.leaves(&document.stem);
    check_distinct(leaves.iter().map(|(name, _)| name.as_str()))?;
    let writer = Writer::of(&document.root, &document.types)?;
    // The attributes of tensors are written from their types.
    let metadata =
        document.metadata.iter().filter(|(key, _)| !(document.types.is_torch() && key.as_str() == Some(ATTRIBUTES)));
    let losses = loss(FORMAT, "the metadata", metadata.map(|(key, _)| key));
    // Without `.format_version`, which would promise the exact layout of torch's own zip files.
    let mut members = vec![record("data.pkl", writer.pickle.finish())?, record("byteorder", b"little".into())?];
    members.extend(writer.storages.into_iter().enumerate().map(|(key, tensor)| member(&format!("data/{key}"), tensor)));
    members.extend(hints(&document.types).map(|json| record(HINTS, json)).transpose()?);
    members.push(record("version", b"3\n".into())?);
    zipped::plan(members, None, losses.into_iter().collect())
}
