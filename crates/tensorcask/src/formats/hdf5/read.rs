//! Turns the tree of a file's objects into a document.

use std::{collections::HashMap, sync::Arc};

use super::{
    Dialect,
    dataset::Dataset,
    datatype::Class,
    dimensions::{self, Dimensions},
    extras::{self, Extras, Form},
    filters::Filter,
    netcdf,
    object::{Id, Kind, Object},
    walk::{Node, Walker, joined},
};
use crate::{
    codec::Compression,
    dtype::DType,
    engine::LazyTensor,
    error::{ErrorKind, Result},
    formats::{Document, Input, Provenance, anndata, info::names_text},
    tree::{Map, TAG, Value, from_json},
};

/// Keras stores this dtype as opaque, and names it in an attribute.
pub(super) const KERAS_DTYPE: (&str, &str) = ("dtype", "bfloat16");

pub(super) fn document(input: &Input<'_>, dialect: Dialect) -> Result<Document> {
    let mut walker = Walker::open(input)?;
    let tree = walker.walk(walker.root.clone(), "")?;
    Builder::new(&mut walker, dialect, Dimensions::of(&tree)).document(&tree, "")
}

pub(super) struct Builder<'a, 'b> {
    walker: &'a mut Walker<'b>,
    dialect: Dialect,
    dimensions: Dimensions,
    /// Datasets that have several names are one tensor.
    datasets: HashMap<Id, Value>,
    /// The attributes of each object, and about their bytes.
    attributes: HashMap<Id, (Map, u64)>,
    skipped_attributes: Vec<String>,
    document: Document,
}

impl<'a, 'b> Builder<'a, 'b> {
    pub(super) fn new(walker: &'a mut Walker<'b>, dialect: Dialect, dimensions: Dimensions) -> Self {
        let document = Document { provenance: Provenance::checksummed(true), ..Document::default() };
        let (datasets, attributes) = Default::default();
        Self { walker, dialect, dimensions, datasets, attributes, skipped_attributes: Vec::new(), document }
    }

    /// The document whose root is `tree`, which the file has under `path`.
    pub(super) fn document(mut self, tree: &Node, path: &str) -> Result<Document> {
        self.document.root = self.value(tree, path)?;
        let types = Extras::of(&self.walker.root).unwrap_or_default().types;
        self.document.types = from_json(types.into()).into_map("").into();
        let skipped = [
            ("links that lead nowhere", &self.walker.dangling),
            ("links to a group that holds them", &self.walker.looping),
            ("attributes that hold references or lists of variable length", &self.skipped_attributes),
        ];
        let warning =
            |(what, names): (&str, &Vec<String>)| Some(format!("skipped {what}: {}", names_text(names.iter())?));
        self.document.warnings = skipped.into_iter().filter_map(warning).collect();
        self.simplify(self.walker.root.objects.file().has_user_block, "the user block");
        self.simplify(self.walker.has_other_links, "soft and external links, and second links to groups");
        self.document.provenance.has_checksums &= !self.datasets.is_empty();
        self.walker.finish()?;
        Ok(self.document)
    }

    /// Notes something that the tree has no form for, if the file has it.
    fn simplify(&mut self, has_it: bool, what: &'static str) {
        if has_it {
            self.document.provenance.simplified.get_or_insert(what);
        }
    }

    /// Adds the attributes of `node` and all below it to the document.
    fn value(&mut self, node: &Node, path: &str) -> Result<Value> {
        let object = &*node.object;
        let extras = Extras::of(object);
        let form = extras.as_ref().and_then(|extras| extras.form);
        let mut attributes = self.attributes_of(object, path, extras.as_ref())?;
        let value = match object.dataset() {
            Some(dataset) => {
                if let Some(max_shape) = dataset.room_to_grow() {
                    Arc::make_mut(&mut self.document.provenance.max_shapes).insert(path.into(), max_shape.into());
                }
                self.dataset(object, dataset, form)?
            }
            None => {
                let members = self.members(node, path)?;
                match anndata::sparse_matrix(&members, &mut attributes).transpose()? {
                    Some(matrix) => matrix.with_matrix(form != Some(Form::SparseArray)).into(),
                    None => extras::group_as(form, members),
                }
            }
        };
        self.document.add_attributes(path, attributes);
        Ok(value)
    }

    fn members(&mut self, group: &Node, path: &str) -> Result<Map> {
        let mut members = Map::with_capacity(group.members.len());
        for (name, node) in &group.members {
            let stripped = name.strip_prefix(netcdf::NOT_A_COORDINATE).filter(|_| self.dialect == Dialect::Netcdf);
            let name = stripped.filter(|name| !name.is_empty() && members.get(name).is_none()).unwrap_or(name);
            let value = match node {
                Ok(node) if matches!(node.object.kind, Kind::NamedDatatype) => {
                    self.simplify(true, "named datatypes");
                    continue;
                }
                Ok(node) if dimensions::is_only_a_dimension(&node.object) => {
                    self.simplify(node.object.attribute(dimensions::USERS).is_none(), "dimensions that nothing uses");
                    continue;
                }
                Ok(node) => {
                    let value = self.value(node, &joined(path, name));
                    self.walker.or_unreadable(&node.object, value)?
                }
                Err(error) => Value::Unreadable(error.clone()),
            };
            members.insert(name, value);
        }
        Ok(members)
    }

    fn attributes_of(&mut self, object: &Object, path: &str, extras: Option<&Extras>) -> Result<Map> {
        if object.attributes.is_empty() {
            return Ok(Map::new());
        }
        if let Some((known, bytes)) = self.attributes.get(&object.id) {
            self.walker.count(known.len() as u64, *bytes)?;
            return Ok(known.clone());
        }
        let (mut all, spent_before) = (Map::new(), object.objects.reader.spent());
        let own_name = path.rsplit('/').next().unwrap_or_default();
        for attribute in &object.attributes {
            let name = &*attribute.name;
            let is_hidden = (self.dialect == Dialect::Netcdf && netcdf::is_reserved(name))
                || (name == TAG && extras.is_some())
                || dimensions::is_bookkeeping(object, own_name, name);
            if is_hidden {
                continue;
            }
            let value = match attribute.value(&object.objects) {
                Ok(value) if self.dialect == Dialect::Netcdf => match value {
                    Value::Null => attribute.empty_in_netcdf()?,
                    value => netcdf::netcdf_attribute(name, value)?,
                },
                Ok(value) => value,
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    let name = joined(path, name);
                    self.walker.count(1, name.len() as u64)?;
                    self.skipped_attributes.push(name);
                    continue;
                }
                Err(error) => return Err(error.context(format_args!("its attribute {name:?}"))),
            };
            all.insert(name, value);
        }
        for name in extras.iter().flat_map(|extras| &extras.json_attributes) {
            if let Some(json) = all.get(name).and_then(|text| serde_json::from_str(text.as_str()?).ok()) {
                all.insert(&**name, from_json(json));
            }
        }
        let names: usize = object.attributes.iter().map(|attribute| attribute.name.len()).sum();
        self.attributes.insert(object.id, (all.clone(), names as u64 + object.objects.reader.spent() - spent_before));
        Ok(all)
    }

    fn dataset(&mut self, object: &Object, dataset: &Dataset, form: Option<Form>) -> Result<Value> {
        if dataset.space.is_none() {
            return Ok(Value::Null);
        }
        let value = match self.datasets.get(&object.id) {
            Some(known) => known.clone(),
            None => self.tensor(object, dataset).map_or_else(Value::Unreadable, Value::from),
        };
        self.datasets.insert(object.id, value.clone());
        match value {
            Value::Unreadable(error) => Err(error),
            Value::Tensor(tensor) if form == Some(Form::Value) && !tensor.is_empty() => {
                self.walker
                    .count((tensor.len() as u64).saturating_mul(tensor.rank().max(1) as u64), tensor.byte_len())?;
                extras::plain_value(&tensor)
            }
            value => Ok(value),
        }
    }

    fn tensor(&mut self, object: &Object, dataset: &Dataset) -> Result<LazyTensor> {
        self.note_storage(object, dataset);
        let mut stored = dataset.stored(&object.objects)?;
        if self.dialect == Dialect::Netcdf {
            for (axis, &scale) in self.dimensions.scales_of(object)?.iter().enumerate() {
                let len = self.dimensions.unlimited_len(scale).unwrap_or(0);
                stored = netcdf::padded(stored, axis, len, &object.objects.file().limits)?;
            }
        }
        let mut tensor = dataset.decoded(&object.objects, stored)?;
        if let DType::Void(size) = *tensor.dtype() {
            let is_keras = object.text(KERAS_DTYPE.0).is_some_and(|dtype| dtype == KERAS_DTYPE.1);
            let named = if is_keras { Some(DType::BFloat16) } else { self.walker.input.settings.void_as.clone() };
            if let Some(dtype) = named.filter(|dtype| dtype.item_size() == Some(size as usize)) {
                tensor = tensor.reinterpret(dtype)?;
            }
        }
        if object.attributes.is_empty() {
            return Ok(tensor);
        }
        let mut names = self.dimensions.names_of(object)?;
        self.walker.count(0, names.iter().map(|name| name.len() as u64).sum())?;
        names.resize(tensor.rank(), String::new());
        tensor.with_dim_names(names)
    }

    /// Adds to what the document says about how the file is stored.
    fn note_storage(&mut self, object: &Object, dataset: &Dataset) {
        let has_text = dataset.datatype.any(&|class| matches!(class, Class::Text));
        let is_empty = dataset.shape().contains(&0);
        self.document.provenance.has_checksums &=
            is_empty || (!has_text && dataset.filters.iter().any(Filter::has_checksum));
        if self.document.compression == Compression::None {
            self.document.compression = dataset.filters.iter().find_map(Filter::compression).unwrap_or_default();
        }
        self.simplify(dataset.datatype.any(&|class| matches!(class, Class::Enum(_))), "the names of enum values");
        let has_only_scales =
            object.attribute(dimensions::SCALES).is_some() && object.attribute(dimensions::LABELS).is_none();
        self.simplify(has_only_scales && self.dialect == Dialect::Hdf5, "the attachments of dimension scales");
    }
}
