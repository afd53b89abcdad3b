//! The names of axes: labels, and dimension scales, which NetCDF-4 has for its dimensions.

use std::collections::HashMap;

use super::{
    links::Target,
    object::{Id, Object},
    walk::Node,
};
use crate::{error::Result, layout::Dims, tree::Value};

pub(super) const CLASS: &str = "CLASS";
pub(super) const SCALE_CLASS: &str = "DIMENSION_SCALE";
pub(super) const NAME: &str = "NAME";
pub(super) const LABELS: &str = "DIMENSION_LABELS";
/// The scales of each axis of a dataset, and the axes that a scale is attached to.
pub(super) const SCALES: &str = "DIMENSION_LIST";
pub(super) const USERS: &str = "REFERENCE_LIST";
/// The number of a scale's dimension, and those of a variable's dimensions.
pub(super) const DIMENSION_ID: &str = "_Netcdf4Dimid";
pub(super) const DIMENSION_IDS: &str = "_Netcdf4Coordinates";
/// The attributes that are about axes wherever they stand.
pub(super) const RESERVED: [&str; 5] = [LABELS, SCALES, USERS, DIMENSION_ID, DIMENSION_IDS];
/// How the [`NAME`] of a scale starts that stands only for a dimension.
pub(super) const NO_VARIABLE: &str = "This is a netCDF dimension but not a netCDF variable";

pub(super) fn is_scale(object: &Object) -> bool {
    object.dataset().is_some() && object.text(CLASS).is_some_and(|class| class == SCALE_CLASS)
}

pub(super) fn is_only_a_dimension(object: &Object) -> bool {
    is_scale(object) && object.text(NAME).is_some_and(|name| name.starts_with(NO_VARIABLE))
}

/// Whether an attribute of the dataset called `name` only serves to name axes.
pub(super) fn is_bookkeeping(object: &Object, name: &str, attribute: &str) -> bool {
    match attribute {
        CLASS => is_scale(object),
        NAME => is_scale(object) && object.text(NAME).is_some_and(|text| text.is_empty() || text == name),
        _ => RESERVED.contains(&attribute),
    }
}

/// What is known about the scales of a file.
#[derive(Default)]
pub(super) struct Dimensions {
    names: HashMap<Id, String>,
    by_number: HashMap<i64, Id>,
    /// For each unlimited one, the longest axis that has it.
    unlimited: HashMap<Id, usize>,
}

impl Dimensions {
    pub(super) fn of(tree: &Node) -> Self {
        let mut all = Self::default();
        tree.for_each(&mut |name, object| {
            if is_scale(object) {
                all.names.entry(object.id).or_insert_with(|| name.into());
                all.by_number.extend(object.integers(DIMENSION_ID).and_then(|id| Some((*id.first()?, object.id))));
                all.unlimited.extend(object.dataset().filter(|scale| scale.is_unlimited(0)).map(|_| (object.id, 0)));
            }
        });
        if all.unlimited.is_empty() {
            return all;
        }
        tree.for_each(&mut |_, object| {
            let Some(dataset) = object.dataset().filter(|_| !is_only_a_dimension(object)) else { return };
            // The error comes again when the dataset is made a tensor.
            for (scale, &len) in all.scales_of(object).unwrap_or_default().iter().zip(dataset.shape()) {
                if let Some(longest) = scale.and_then(|scale| all.unlimited.get_mut(&scale)) {
                    *longest = len.max(*longest);
                }
            }
        });
        all
    }

    /// Takes the members of a group for scales, without a look at them.
    pub(super) fn add_members_of(&mut self, group: &Object) -> Result<()> {
        for (name, target) in group.links()? {
            if let Target::Hard(address) = target {
                self.names.entry(Id::of(&group.objects, *address)).or_insert_with(|| name.clone());
            }
        }
        Ok(())
    }

    /// The first scale of each axis.
    pub(super) fn scales_of(&self, object: &Object) -> Result<Dims<Option<Id>>> {
        let rank = object.dataset().map_or(0, |dataset| dataset.shape().len());
        let mut scales = Dims::new();
        if let Some(attribute) = object.attribute(SCALES) {
            for references in attribute.sequences(&object.objects)? {
                let address = object.objects.reader.fields(&references, "a reference").address();
                scales.push(address.ok().map(|address| Id::of(&object.objects, address)));
            }
        } else if rank == 1 && is_scale(object) {
            scales.push(Some(object.id));
        } else if let Some(numbers) = object.integers(DIMENSION_IDS) {
            // A scale cannot have scales attached.
            scales.extend(numbers.iter().map(|number| self.by_number.get(number).copied()));
        }
        scales.resize(rank, None);
        Ok(scales)
    }

    /// Whether the names of all of the object's scales are known.
    pub(super) fn can_name(&self, object: &Object) -> bool {
        let has_numbers = object.attribute(SCALES).is_none() && object.attribute(DIMENSION_IDS).is_some();
        let is_known = |scale: &Option<Id>| scale.map_or(!has_numbers, |scale| self.names.contains_key(&scale));
        self.scales_of(object).is_ok_and(|scales| scales.iter().all(is_known))
    }

    /// The length that NetCDF gives to an axis with this scale, if that is unlimited.
    pub(super) fn unlimited_len(&self, scale: Option<Id>) -> Option<usize> {
        self.unlimited.get(&scale?).copied()
    }

    /// A name for each axis, which may be empty. A label comes before the name of a scale.
    pub(super) fn names_of(&self, object: &Object) -> Result<Vec<String>> {
        let labels = object.attribute(LABELS).map(|labels| labels.value(&object.objects)).transpose()?;
        let labels = labels.as_ref().and_then(Value::as_list);
        let name = |(axis, scale): (usize, &Option<Id>)| {
            let label = labels.and_then(|labels| labels.get(axis)?.as_str()).filter(|label| !label.is_empty());
            // A scale with labels says itself whether it has a name.
            let scale = scale.filter(|&scale| scale != object.id || labels.is_none());
            label.or_else(|| Some(self.names.get(&scale?)?)).unwrap_or_default().to_owned()
        };
        Ok(self.scales_of(object)?.iter().enumerate().map(name).collect())
    }
}
