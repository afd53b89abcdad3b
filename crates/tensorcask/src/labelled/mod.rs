//! Labelled block-sparse tensors, with the data model of metatensor: Labels, blocks and maps.

mod assemble;
mod block;
mod compare;
mod dimensions;
mod in_trees;
mod join;
mod labels;
mod map;
mod merge;
mod metadata;
mod rearrange;
mod rows;
mod serde;
mod sets;
mod stored;
mod values;

use std::{fmt, str::FromStr};

pub use block::TensorBlock;
pub use compare::Closeness;
pub(crate) use in_trees::{append_to_stored, are_joinable, join_in_trees};
pub use join::{DifferentKeys, JoinOptions};
pub use labels::Labels;
pub use map::TensorMap;
pub use merge::MergeOptions;
pub(crate) use stored::{
    block_value, check_tree, is_labelled, label_columns, labels_of_records, map_value, select_in_tree, untag_broken,
};
pub use values::BlockValues;

use crate::error::{Error, Result, bail, err};

/// What a [`TensorMap`] has labels for. It parses from, and prints as, its name in lower case.
///
/// ```
/// use tensorcask::LabelAxis;
///
/// assert_eq!("keys".parse::<LabelAxis>()?, LabelAxis::ALL[0]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LabelAxis {
    /// The blocks of a map.
    Keys,
    /// The first axis of a block.
    Samples,
    /// The axes between the first and the last.
    Components,
    /// The last axis of a block.
    Properties,
}

impl LabelAxis {
    /// All four.
    pub const ALL: &[Self] = &[Self::Keys, Self::Samples, Self::Components, Self::Properties];

    fn name(self) -> &'static str {
        match self {
            Self::Keys => "keys",
            Self::Samples => "samples",
            Self::Components => "components",
            Self::Properties => "properties",
        }
    }

    /// Tells the samples from the properties, for an operation that works along only these two.
    fn is_samples(self) -> Result<bool> {
        match self {
            Self::Samples => Ok(true),
            Self::Properties => Ok(false),
            other => bail!(InvalidArgument, "the axis must be samples or properties, not {other}"),
        }
    }
}

impl fmt::Display for LabelAxis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for LabelAxis {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|axis| axis.name() == text);
        found.ok_or_else(|| {
            err!(InvalidArgument, "{text:?} is no axis; there are keys, samples, components, properties")
        })
    }
}
