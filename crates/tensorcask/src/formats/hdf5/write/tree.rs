//! The groups and datasets that stand for a document.

#![allow(clippy::mutable_key_type, reason = "only a tensor's label can change, and that is no part of its identity")]

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::{
    attribute::{Attribute, array_of, fill_value_as},
    dataset::Dataset,
    datatype,
};
use crate::{
    dtype::DType,
    engine::{ByIdentity, LazyTensor},
    error::{Result, bail},
    formats::{
        Document, anndata,
        hdf5::{
            Dialect, dimensions,
            extras::{Extras, Form, integer_key},
            netcdf,
            read::KERAS_DTYPE,
            walk::joined,
        },
        info::loss,
    },
    layout::Layout,
    sparse::SparseTensor,
    tree::{Key, Map, PythonTypes, TAG, Value, to_json},
};

pub(super) const ROOT: usize = 0;
/// A link and the start of an attribute have 16 bits for their lengths.
const MAX_NAME_LEN: usize = 65_000;
const MAX_NETCDF_NAME_LEN: usize = 256;
/// The order of attributes has 16 bits, and a few more may be added to those of the user.
const MAX_ATTRIBUTES: usize = 65_500;

/// Objects go by their numbers. A group comes before its members.
pub(super) struct Tree {
    pub(super) objects: Vec<Object>,
}

pub(super) struct Object {
    /// Its first name.
    pub(super) path: String,
    pub(super) link_count: u32,
    pub(super) attributes: Vec<Attribute>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    Group(IndexMap<String, usize>),
    Dataset(Box<Dataset>),
}

impl Object {
    pub(super) fn dataset(&self) -> Option<&Dataset> {
        if let Kind::Dataset(dataset) = &self.kind { Some(dataset) } else { None }
    }

    pub(super) fn has_attribute(&self, name: &str) -> bool {
        self.attributes.iter().any(|attribute| attribute.name == name)
    }
}

/// Whether an attribute, or with `is_link` a member of a group, can be called so.
pub(super) fn is_valid_name(name: &str, is_link: bool, dialect: Dialect) -> bool {
    let max_len = if dialect == Dialect::Netcdf { MAX_NETCDF_NAME_LEN } else { MAX_NAME_LEN };
    let is_path = name == "." || name.contains('/');
    (1..=max_len).contains(&name.len()) && !name.contains('\0') && !(is_link && is_path)
}

/// Byte strings with an axis for their characters, as xarray writes them. The NetCDF library crashes on fixed strings.
fn as_characters(tensor: &LazyTensor) -> Result<Option<LazyTensor>> {
    let &DType::Bytes(len @ 2..) = tensor.dtype() else { return Ok(None) };
    let len = len as usize;
    let shape = [tensor.shape(), &[len]].concat();
    let mut names = tensor.dim_names().map_or_else(|| vec![String::new(); tensor.rank()], Vec::from);
    names.push(format!("string{len}"));
    let mut characters = tensor.recut(DType::Bytes(1), Layout::row_major(&shape)?)?.with_dim_names(names)?;
    if let Some(chunks) = tensor.chunks() {
        characters = characters.with_chunks(&[chunks, &[len]].concat())?;
    }
    Ok(Some(characters))
}

fn unlimited_dimensions(document: &Document) -> HashSet<&String> {
    let names_of = |path: &str| document.root.get(path)?.as_tensor()?.dim_names();
    let axes = document.max_shapes.iter().flat_map(|(path, max)| names_of(path).unwrap_or_default().iter().zip(max));
    axes.filter(|(name, max)| max.is_none() && !name.is_empty()).map(|(name, _)| name).collect()
}

impl Tree {
    /// Also returns a sentence for each kind of thing that is left out.
    pub(super) fn of(document: &Document, dialect: Dialect) -> Result<(Self, Vec<String>)> {
        let mut builder = Builder {
            document,
            dialect,
            tree: Self { objects: Vec::new() },
            ties: HashMap::new(),
            unlimited: if dialect == Dialect::Netcdf { unlimited_dimensions(document) } else { HashSet::new() },
            lost_values: Vec::new(),
            lost_attributes: Vec::new(),
        };
        if document.root.is_container() {
            builder.add("", &document.root)?;
        } else {
            builder.add("", &Map::from_iter([(&*document.stem, document.root.clone())]).into())?;
        }
        let title = dialect.format().info().title;
        let losses = [
            loss(title, "the values", builder.lost_values.iter()),
            loss(title, "the attributes", builder.lost_attributes.iter()),
        ];
        Ok((builder.tree, losses.into_iter().flatten().collect()))
    }

    pub(super) fn push(&mut self, path: &str, kind: Kind) -> usize {
        self.objects.push(Object { path: path.into(), link_count: 1, attributes: Vec::new(), kind });
        self.objects.len() - 1
    }

    /// Nothing, unless the object is a group.
    pub(super) fn members_mut(&mut self, group: usize) -> Option<&mut IndexMap<String, usize>> {
        if let Kind::Group(members) = &mut self.objects[group].kind { Some(members) } else { None }
    }

    /// Each with its number.
    pub(super) fn datasets(&self) -> impl Iterator<Item = (usize, &Dataset)> {
        self.objects.iter().enumerate().filter_map(|(number, object)| Some((number, object.dataset()?)))
    }
}

struct Builder<'a> {
    document: &'a Document,
    dialect: Dialect,
    tree: Tree,
    ties: HashMap<ByIdentity, usize>,
    /// In NetCDF, the dimensions along which every variable is resizable, also a new one.
    unlimited: HashSet<&'a String>,
    lost_values: Vec<String>,
    lost_attributes: Vec<String>,
}

impl Builder<'_> {
    /// A lone tensor has the metadata, and so has the root that is put around it.
    fn attributes_at(&self, path: &str) -> Map {
        let document = self.document;
        let is_root = path.is_empty() || (!document.root.is_container() && path == document.stem);
        if is_root { document.metadata.clone() } else { document.attributes_of(path).cloned().unwrap_or_default() }
    }

    /// Returns the object that stands for `value`, unless none can.
    fn add(&mut self, path: &str, value: &Value) -> Result<Option<usize>> {
        let is_hdf5 = self.dialect == Dialect::Hdf5;
        let object = match value {
            Value::Unreadable(error) => return Err(error.clone()),
            Value::Tensor(tensor) => self.add_tensor(path, tensor, None),
            Value::Map(_) if value.is_sparse() && !is_hdf5 => {
                bail!(Lossy, "it is sparse, which NetCDF cannot be; write .h5 or .cask, or fill in the zeros (--dense)")
            }
            Value::Map(map) if map.tag().is_some() && !is_hdf5 => {
                bail!(Lossy, "NetCDF cannot hold it; write .h5 or .cask")
            }
            Value::Map(map) => self.add_map(path, value, map),
            Value::Null if is_hdf5 => {
                let object = self.tree.push(path, Kind::Dataset(Dataset::unwritten(None)?.into()));
                self.describe(object, self.attributes_at(path), None).map(|()| object)
            }
            _ if let Some(array) = array_of(value).filter(|array| !array.is_empty()) => {
                self.add_tensor(path, &array, Some(Form::Value))
            }
            Value::List(items) => {
                let members = (0i64..).zip(items.iter().cloned()).collect();
                self.add_group(path, &members, self.attributes_at(path), Some(Form::List))
            }
            _ => {
                self.lost_values.push(path.into());
                return Ok(None);
            }
        };
        object.map(Some)
    }

    fn add_map(&mut self, path: &str, value: &Value, map: &Map) -> Result<usize> {
        let mut attributes = self.attributes_at(path);
        if let Some(sparse) = SparseTensor::if_sparse(value).transpose()?
            && let Some((members, own)) = anndata::group_of(&sparse)?
            && own.iter().all(|(name, _)| attributes.get(&name.to_string()).is_none())
        {
            attributes.extend(own.into_entries());
            return self.add_group(path, &members, attributes, (!sparse.is_matrix()).then_some(Form::SparseArray));
        }
        let is_integer = |(key, _): (&Key, &Value)| matches!(key, Key::Int(_));
        let only_spells_one = |(key, _): (&Key, &Value)| key.as_str().and_then(integer_key).is_some();
        let has_integer_keys = map.iter().any(is_integer) && !map.iter().any(only_spells_one);
        self.add_group(path, map, attributes, has_integer_keys.then_some(Form::IntegerKeys))
    }

    fn add_group(&mut self, path: &str, members: &Map, attributes: Map, form: Option<Form>) -> Result<usize> {
        let group = self.tree.push(path, Kind::Group(IndexMap::new()));
        self.describe(group, attributes, form)?;
        for (key, value) in members.iter() {
            let key = key.to_string();
            let path = joined(path, &key);
            self.add_member(group, &key, &path, value).map_err(|error| error.in_tensor(&path))?;
        }
        Ok(group)
    }

    /// A key with slashes stands for groups within each other.
    fn add_member(&mut self, mut group: usize, key: &str, path: &str, value: &Value) -> Result<()> {
        if !key.split('/').all(|name| is_valid_name(name, true, self.dialect)) {
            let title = self.dialect.format().info().title;
            bail!(Lossy, "{title} cannot hold this name; rename it (--rename), or write .cask");
        }
        let mut names = key.split('/');
        let last = names.next_back().unwrap_or_default();
        for name in names {
            group = match self.tree.members_mut(group).and_then(|members| members.get(name).copied()) {
                Some(known) => known,
                None => {
                    let path = joined(&self.tree.objects[group].path, name);
                    let inner = self.add_group(&path, &Map::new(), self.attributes_at(&path), None)?;
                    self.link(group, name, inner)?;
                    inner
                }
            };
        }
        let known = self.tree.members_mut(group).and_then(|members| members.get(last).copied());
        if let (Some(known), Value::Map(map), true) = (known, value, value.is_container()) {
            // Earlier keys with slashes have made this group already.
            let add = |(key, value): (&Key, &Value)| {
                self.add_member(known, &key.to_string(), &format!("{path}/{key}"), value)
            };
            return map.iter().try_for_each(add);
        }
        self.add(path, value)?.map_or(Ok(()), |object| self.link(group, last, object))
    }

    fn link(&mut self, group: usize, name: &str, object: usize) -> Result<()> {
        match self.tree.members_mut(group).map(|members| members.insert(name.into(), object)) {
            Some(None) => Ok(()),
            _ => bail!(Lossy, "its name is also that of another value, or lies below one; rename it (--rename)"),
        }
    }

    /// How long the axes of a tensor may get, or nothing if it is not resizable.
    fn room_of(&self, path: &str, tensor: &LazyTensor) -> Vec<Option<u64>> {
        let names = tensor.dim_names().unwrap_or_default();
        if names.iter().any(|name| self.unlimited.contains(name)) {
            return names.iter().map(|name| (!self.unlimited.contains(name)).then_some(0)).collect();
        }
        self.document.max_shapes.get(path).cloned().unwrap_or_default()
    }

    /// Tied tensors become one dataset with several links, unless their attributes or their axes need their own.
    fn add_tensor(&mut self, path: &str, tensor: &LazyTensor, form: Option<Form>) -> Result<usize> {
        let mut attributes = self.attributes_at(path);
        let can_be_tied = self.dialect == Dialect::Hdf5 && tensor.dim_names().is_none() && !tensor.is_empty();
        if can_be_tied {
            let first = *self.ties.entry(ByIdentity(tensor.clone())).or_insert(self.tree.objects.len());
            if self.tree.objects.get(first).is_some_and(|first| self.attributes_at(&first.path) == attributes) {
                self.tree.objects[first].link_count += 1;
                return Ok(first);
            }
        }
        let characters = if self.dialect == Dialect::Netcdf { as_characters(tensor)? } else { None };
        let tensor = characters.as_ref().unwrap_or(tensor);
        let mut dataset = Dataset::of(tensor, self.document.compression, self.dialect, self.room_of(path, tensor))?;
        if self.dialect == Dialect::Netcdf {
            self.adapt_to_netcdf(path, tensor.dtype(), &mut dataset, &mut attributes)?;
        } else if *tensor.dtype() == DType::BFloat16 && attributes.get(KERAS_DTYPE.0) == Some(&KERAS_DTYPE.1.into()) {
            dataset.datatype = datatype::opaque(2, "");
        }
        let object = self.tree.push(path, Kind::Dataset(dataset.into()));
        self.describe(object, attributes, form)?;
        Ok(object)
    }

    fn adapt_to_netcdf(
        &mut self,
        path: &str,
        dtype: &DType,
        dataset: &mut Dataset,
        attributes: &mut Map,
    ) -> Result<()> {
        // NetCDF takes a bool for an int8, and xarray takes it back by this attribute.
        if *dtype == DType::Bool && attributes.get("dtype").is_none() {
            attributes.insert("dtype", "bool");
        }
        let Some(given) = attributes.get(netcdf::FILL_VALUE) else { return Ok(()) };
        if let (true, Value::Str(text)) = (dataset.is_text(), given) {
            attributes.insert(netcdf::FILL_VALUE, vec![Value::from(&**text)]);
        } else if let Some(fill) = fill_value_as(given, dtype).filter(|_| !dataset.is_text()) {
            dataset.fill = Some(fill.as_bytes()?.into());
            attributes.insert(netcdf::FILL_VALUE, if *dtype == DType::Bytes(1) { fill } else { fill.reshape(&[1])? });
        } else {
            attributes.remove(netcdf::FILL_VALUE);
            self.lost_attributes.push(joined(path, netcdf::FILL_VALUE));
        }
        Ok(())
    }

    /// Gives an object its attributes, and in HDF5 our own for what it has no form for.
    fn describe(&mut self, object: usize, attributes: Map, form: Option<Form>) -> Result<()> {
        let (dialect, mut extras, mut all) = (self.dialect, Extras { form, ..Extras::default() }, Vec::new());
        let is_reserved = |name: &str| {
            name == TAG
                || dimensions::RESERVED.contains(&name)
                || (dialect == Dialect::Netcdf && netcdf::is_reserved(name))
        };
        for (key, value) in attributes.iter() {
            let name = key.to_string();
            let is_repeated =
                matches!(key, Key::Int(_)) && attributes.iter().any(|(other, _)| other.as_str() == Some(&name));
            let has_place = is_valid_name(&name, false, dialect) && !is_reserved(&name) && !is_repeated;
            let has_room = all.len() < MAX_ATTRIBUTES;
            let attribute = if has_place && has_room { self.attribute(&name, value, &mut extras)? } else { None };
            match attribute {
                Some(attribute) => all.push(attribute),
                None if name == netcdf::PROPERTIES => {}
                None => self.lost_attributes.push(joined(&self.tree.objects[object].path, &name)),
            }
        }
        if object == ROOT {
            extras.types = self.python_types();
        }
        if dialect == Dialect::Hdf5 && extras != Extras::default() {
            all.push(Attribute::texts(TAG, Vec::new(), vec![serde_json::json!(extras).to_string()]));
        } else if dialect == Dialect::Netcdf && object == ROOT {
            all.push(Attribute::characters(netcdf::PROPERTIES, b"version=2"));
        }
        self.tree.objects[object].attributes = all;
        Ok(())
    }

    /// In HDF5, a value that only JSON can hold becomes its text.
    fn attribute(&self, name: &str, value: &Value, extras: &mut Extras) -> Result<Option<Attribute>> {
        let attribute = Attribute::of(name, value, self.dialect)?;
        if attribute.is_none()
            && self.dialect == Dialect::Hdf5
            && let Some(json) = to_json(value)
        {
            extras.json_attributes.push(name.into());
            return Attribute::of(name, &json.to_string().into(), self.dialect);
        }
        Ok(attribute)
    }

    /// Those that JSON can hold. The values of the others come back in their plain form.
    fn python_types(&self) -> serde_json::Map<String, serde_json::Value> {
        let mut types = PythonTypes::new();
        let place = if self.document.root.is_container() { String::new() } else { format!("/{}", self.document.stem) };
        types.extend_below(&place, &self.document.types);
        types
            .as_map()
            .iter()
            .filter_map(|(path, description)| Some((path.to_string(), to_json(description)?)))
            .collect()
    }
}
