//! The names of axes, as labels for h5py and as dimension scales for NetCDF.
//!
//! A dimension belongs to a group and serves all below it. Its scale is the member of its name, or else an empty dataset.

use std::collections::{HashMap, HashSet};

use super::{
    attribute::{Attribute, MAX_DATA_LEN},
    dataset::Dataset,
    tree::{Kind, ROOT, Tree, is_valid_name},
};
use crate::{
    engine::LazyTensor,
    error::{Result, bail},
    formats::hdf5::{
        Dialect,
        dimensions::{CLASS, LABELS, NAME, NO_VARIABLE, SCALE_CLASS, SCALES, USERS},
        netcdf::NOT_A_COORDINATE,
        walk::joined,
    },
};

struct Dimension {
    group: usize,
    name: String,
    len: usize,
    /// The dataset that has its coordinates.
    coordinate: Option<usize>,
    /// Datasets, each with one of its axes.
    users: Vec<(usize, usize)>,
}

struct Scales<'a> {
    tree: &'a Tree,
    dialect: Dialect,
    names_all_axes: bool,
    dimensions: Vec<Dimension>,
    /// For the groups from the root to the current one, the dimension that each name stands for there.
    visible: Vec<HashMap<String, usize>>,
}

fn tensor_of(tree: &Tree, object: usize) -> Option<&LazyTensor> {
    tree.objects[object].dataset()?.tensor.as_ref()
}

impl Scales<'_> {
    fn define(&mut self, group: usize, name: &str, len: usize, coordinate: Option<usize>) -> usize {
        self.dimensions.push(Dimension { group, name: name.into(), len, coordinate, users: Vec::new() });
        self.dimensions.len() - 1
    }

    fn visit(&mut self, group: usize) -> Result<()> {
        let tree = self.tree;
        let Kind::Group(members) = &tree.objects[group].kind else { return Ok(()) };
        let tensors = || members.iter().filter_map(|(name, &member)| Some((name, member, tensor_of(tree, member)?)));
        let axes: HashSet<_> = tensors()
            .flat_map(|(.., tensor)| tensor.dim_names().unwrap_or_default().iter().zip(tensor.shape()))
            .collect();
        let mut own = HashMap::new();
        for (name, member, tensor) in tensors() {
            let is_coordinate = matches!(tensor.shape(), [len] if axes.contains(&(name, len)))
                && tensor.dim_names().is_none_or(|names| names[0] == *name);
            if is_coordinate && self.can_be_scale(member) {
                own.insert(name.clone(), self.define(group, name, tensor.len(), Some(member)));
            }
        }
        let coordinates: HashSet<_> = own.values().filter_map(|&number| self.dimensions[number].coordinate).collect();
        self.visible.push(own);
        for &member in members.values().filter(|member| !coordinates.contains(member)) {
            self.add_user(group, member).map_err(|error| error.in_tensor(&tree.objects[member].path))?;
        }
        members.values().try_for_each(|&member| self.visit(member))?;
        self.visible.pop();
        Ok(())
    }

    fn can_be_scale(&self, object: usize) -> bool {
        let object = &self.tree.objects[object];
        object.link_count == 1 && !object.has_attribute(CLASS)
    }

    /// NetCDF takes an axis without a name for any dimension of its length. So in a file with names, it gets its own.
    fn names_of(&self, tensor: &LazyTensor) -> Vec<String> {
        let (given, shape) = (tensor.dim_names().unwrap_or_default(), tensor.shape());
        if !self.names_all_axes {
            return given.into();
        }
        let name = |(axis, len): (usize, &usize)| match given.get(axis).filter(|name| !name.is_empty()) {
            Some(name) => name.clone(),
            None if shape[..axis].contains(len) => format!("dim_of_{len}_at_{axis}"),
            None => format!("dim_of_{len}"),
        };
        shape.iter().enumerate().map(name).collect()
    }

    /// NetCDF cannot open a file in which only some axes of a dataset have a scale.
    fn add_user(&mut self, group: usize, dataset: usize) -> Result<()> {
        let Some(tensor) = tensor_of(self.tree, dataset) else { return Ok(()) };
        let mut dimensions = Vec::new();
        for (name, &len) in self.names_of(tensor).iter().zip(tensor.shape()) {
            match self.dimension(group, name, len) {
                Some(dimension) => dimensions.push(dimension),
                None if self.dialect == Dialect::Hdf5 => return Ok(()),
                None => bail!(
                    Lossy,
                    "NetCDF cannot hold its dimension {name:?} of {len}, for that name or for another length that it \
                     has in this group; write .h5 or .cask"
                ),
            }
        }
        for (axis, dimension) in dimensions.into_iter().enumerate() {
            self.dimensions[dimension].users.push((dataset, axis));
        }
        Ok(())
    }

    /// The dimension for an axis of a member of `group`, which is defined there unless one is visible.
    fn dimension(&mut self, group: usize, name: &str, len: usize) -> Option<usize> {
        let (own, outer) = self.visible.split_last()?;
        let fits = |number: &usize| self.dimensions[*number].len == len;
        if let Some(known) = own.get(name) {
            return Some(*known).filter(fits);
        }
        let inherited = outer.iter().rev().find_map(|names| names.get(name)).copied().filter(fits);
        let number = inherited.or_else(|| self.new_dimension(group, name, len))?;
        self.visible.last_mut()?.insert(name.into(), number);
        Some(number)
    }

    fn new_dimension(&mut self, group: usize, name: &str, len: usize) -> Option<usize> {
        let Kind::Group(members) = &self.tree.objects[group].kind else { return None };
        let Some(&namesake) = members.get(name) else {
            return is_valid_name(name, true, self.dialect).then(|| self.define(group, name, len, None));
        };
        tensor_of(self.tree, namesake)?;
        // NetCDF moves the namesake out of the way, which other readers would not undo.
        let can_move = self.dialect == Dialect::Netcdf && !members.contains_key(&format!("{NOT_A_COORDINATE}{name}"));
        can_move.then(|| self.define(group, name, len, None))
    }
}

/// Adds an empty dataset to a group, to be the scale of a dimension without coordinates.
fn add_empty_scale(tree: &mut Tree, dimension: &Dimension) -> Result<usize> {
    let (name, path) = (&dimension.name, joined(&tree.objects[dimension.group].path, &dimension.name));
    let grows = |&(user, axis): &(usize, usize)| tree.objects[user].dataset().is_some_and(|it| it.is_unlimited(axis));
    let dataset = match dimension.users.iter().all(grows) {
        true => Dataset::unlimited_scale()?,
        false => Dataset::unwritten(Some(vec![dimension.len]))?,
    };
    let scale = tree.push(&path, Kind::Dataset(dataset.into()));
    if let Some(members) = tree.members_mut(dimension.group) {
        if let Some(position) = members.get_index_of(name) {
            let _ = members.replace_index(position, format!("{NOT_A_COORDINATE}{name}"));
        }
        members.insert(name.clone(), scale);
    }
    Ok(scale)
}

fn add_labels(tree: &mut Tree, object: usize) -> Result<()> {
    let Some(tensor) = tensor_of(tree, object) else { return Ok(()) };
    let labels = tensor.dim_names().map_or_else(|| vec![String::new(); tensor.rank()], Vec::from);
    if labels.iter().any(|label| label.contains('\0')) {
        bail!(Lossy, "HDF5 cannot hold the dimension names {labels:?}; write .cask");
    }
    tree.objects[object].attributes.push(Attribute::texts(LABELS, vec![labels.len()], labels));
    Ok(())
}

pub(super) fn attach(tree: &mut Tree, dialect: Dialect) -> Result<()> {
    let has_names = |tree: &Tree, object| tensor_of(tree, object).is_some_and(|tensor| tensor.dim_names().is_some());
    let names_all_axes = dialect == Dialect::Netcdf && (0..tree.objects.len()).any(|object| has_names(tree, object));
    let mut scales = Scales { tree, dialect, names_all_axes, dimensions: Vec::new(), visible: Vec::new() };
    scales.visit(ROOT)?;
    let (dimensions, mut attached) = (scales.dimensions, vec![Vec::new(); tree.objects.len()]);
    for dimension in dimensions {
        let (scale, name) = match dimension.coordinate {
            Some(coordinate) => (coordinate, dimension.name.clone()),
            None if dimension.users.is_empty() => continue,
            None => (add_empty_scale(tree, &dimension)?, format!("{NO_VARIABLE}.{:10}", dimension.len)),
        };
        dimension.users.iter().for_each(|&(user, axis)| attached[user].push((axis, scale)));
        let object = &mut tree.objects[scale];
        object.attributes.push(Attribute::characters(CLASS, format!("{SCALE_CLASS}\0").as_bytes()));
        if !object.has_attribute(NAME) {
            object.attributes.push(Attribute::characters(NAME, format!("{name}\0").as_bytes()));
        }
        // Only the library's calls that detach a scale need these.
        if (1..=MAX_DATA_LEN / 16).contains(&(dimension.users.len() as u64)) {
            object.attributes.push(Attribute::axes(USERS, dimension.users));
        }
    }
    for (object, mut scales) in attached.into_iter().enumerate() {
        // A scale without labels would take its own name for its axis.
        let is_scale = tree.objects[object].has_attribute(USERS);
        if dialect == Dialect::Hdf5 && (has_names(tree, object) || is_scale) {
            add_labels(tree, object).map_err(|error| error.in_tensor(&tree.objects[object].path))?;
        }
        if !scales.is_empty() {
            scales.sort_unstable();
            let scales = scales.into_iter().map(|(_, scale)| scale).collect();
            tree.objects[object].attributes.push(Attribute::scales(SCALES, scales));
        }
    }
    Ok(())
}
