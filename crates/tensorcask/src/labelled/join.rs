//! Concatenating blocks, and the blocks of maps key by key.

use std::str::FromStr;

use super::{
    BlockValues, LabelAxis, Labels, TensorBlock, TensorMap,
    assemble::{Assembly, Combine, Part, assemble, one_below_another, plan, runs_of, side_by_side},
    map::in_block,
};
use crate::error::{Error, Result, bail, err};

/// What [`TensorMap::join`] does with a key that not all maps have. It parses from its name in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DifferentKeys {
    /// It is an error.
    #[default]
    Error,
    /// It is left out.
    Intersection,
    /// It is kept, with the entries of the maps that have it.
    Union,
}

impl FromStr for DifferentKeys {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "error" => Ok(Self::Error),
            "intersection" => Ok(Self::Intersection),
            "union" => Ok(Self::Union),
            _ => bail!(InvalidArgument, "different_keys is \"error\", \"intersection\" or \"union\", not {text:?}"),
        }
    }
}

/// How to join maps or blocks.
///
/// ```
/// use tensorcask::{DifferentKeys, JoinOptions, LabelAxis, Labels, Tensor, TensorBlock, TensorMap};
///
/// let values = Tensor::from_vec(vec![1.0, 2.0, 3.0, 4.0], &[2, 2])?;
/// let block = TensorBlock::new(values, Labels::range("atom", 2)?, vec![], Labels::range("n", 2)?)?;
/// let map = TensorMap::new(Labels::from_rows(["z"], [[1], [8]])?, vec![block.clone(), block.clone()])?;
///
/// let options = JoinOptions::new().add_dimension("run").different_keys(DifferentKeys::Union);
/// let joined = TensorMap::join(&[&map, &map], LabelAxis::Samples, &options)?;
/// assert_eq!(joined.blocks()[0].samples().names(), ["atom", "run"]);
/// assert_eq!(TensorBlock::join(&[&block, &block], LabelAxis::Properties, &options)?.values().shape(), [2, 4]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct JoinOptions {
    different_keys: DifferentKeys,
    dimension: Option<String>,
}

impl JoinOptions {
    /// The defaults: all maps have the same keys, and no row occurs in two of them.
    pub fn new() -> Self {
        Self::default()
    }

    /// What to do with a key that not all maps have.
    pub fn different_keys(mut self, rule: DifferentKeys) -> Self {
        self.different_keys = rule;
        self
    }

    /// Adds a last column of this name to the joined labels, with the number of the input that each row is from.
    pub fn add_dimension(mut self, name: impl Into<String>) -> Self {
        self.dimension = Some(name.into());
        self
    }
}

/// A block with the number of the input that it is from.
type Input<'a, V> = (i32, &'a TensorBlock<V>);

fn along<V>(block: &TensorBlock<V>, is_samples: bool) -> &Labels {
    if is_samples { &block.samples } else { &block.properties }
}

/// How the joined labels are made.
enum Naming<'a> {
    /// The rows as they are, perhaps with one more column.
    Kept(Option<&'a String>),
    /// Properties whose names differ are only counted.
    Counted,
}

impl<'a> Naming<'a> {
    fn of<V>(examples: &[&TensorBlock<V>], is_samples: bool, options: &'a JoinOptions) -> Result<Self> {
        let names = |block| along(block, is_samples).names();
        match examples.windows(2).find(|pair| names(pair[0]) != names(pair[1])) {
            None => Ok(Self::Kept(options.dimension.as_ref())),
            Some(_) if !is_samples && options.dimension.is_none() => Ok(Self::Counted),
            Some(pair) => {
                bail!(InvalidArgument, "the columns {:?} and {:?} cannot be joined", names(pair[0]), names(pair[1]))
            }
        }
    }

    fn labels<V>(&self, inputs: &[Input<'_, V>], is_samples: bool) -> Result<Labels> {
        let mut values = Vec::new();
        for &(number, block) in inputs {
            for (position, row) in (0..).zip(along(block, is_samples).rows()) {
                match self {
                    Self::Kept(dimension) => values.extend(row.iter().copied().chain(dimension.map(|_| number))),
                    Self::Counted => values.extend([number, position]),
                }
            }
        }
        match self {
            Self::Kept(dimension) => {
                Labels::new(along(inputs[0].1, is_samples).names().iter().chain(*dimension), values).map_err(|error| {
                    error.context("the joined labels are not valid (add_dimension tells equal rows apart)")
                })
            }
            Self::Counted => Labels::new(["joined_index", "property"], values),
        }
    }
}

fn plan_join<V: BlockValues, W>(
    inputs: &[Input<'_, V>],
    is_samples: bool,
    naming: &Naming<'_>,
    combine: Combine<V, W>,
) -> Result<TensorBlock<W>> {
    let common = along(inputs[0].1, !is_samples);
    if inputs.iter().any(|(_, block)| along(block, !is_samples) != common) {
        let (joined, other) = if is_samples { ("samples", "properties") } else { ("properties", "samples") };
        bail!(InvalidArgument, "blocks that are joined along the {joined} must have the same {other}, in one order");
    }
    let (joined, mut end) = (naming.labels(inputs, is_samples)?, 0);
    let parts = inputs.iter().map(|&(_, block)| {
        let own = end..end + along(block, is_samples).len();
        end = own.end;
        let (rows, columns) = if is_samples { (own, 0..common.len()) } else { (0..common.len(), own) };
        Part { block, rows: rows.collect(), columns: runs_of(columns) }
    });
    let (samples, properties) = if is_samples { (&joined, common) } else { (common, &joined) };
    plan(parts.collect(), samples.clone(), properties, false, combine)
}

/// A block for each group. `locate` says which group an error is about.
fn join_groups<V: BlockValues>(
    groups: &[Vec<Input<'_, V>>],
    is_samples: bool,
    naming: &Naming<'_>,
    locate: impl Fn(Error, usize) -> Error + Sync,
) -> Result<Vec<TensorBlock<V>>> {
    if V::IS_LAZY {
        let combine: Combine<V, _> = if is_samples { one_below_another } else { side_by_side };
        let join = |(at, inputs): (usize, &Vec<_>)| {
            let block = plan_join(inputs, is_samples, naming, combine).map_err(|error| locate(error, at))?;
            block.with_values(&mut |values| V::share(values.clone()))
        };
        return groups.iter().enumerate().map(join).collect();
    }
    let samples = groups.iter().flatten().map(|(_, block)| block.samples.len()).sum();
    let blocks = assemble(groups, samples, None, |at, inputs| {
        plan_join(inputs, is_samples, naming, Assembly::of).map_err(|error| locate(error, at))
    })?;
    blocks.iter().map(|block| block.with_values(&mut |values| V::share(values.into()))).collect()
}

impl<V: BlockValues> TensorBlock<V> {
    /// The blocks one after the other along the samples or the properties. Their other labels must be equal.
    ///
    /// Along the properties, the rows of gradients are united, with 0 where a block has none, and properties whose
    /// names differ become `joined_index` and `property`. Lazy values are not read.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if there is nothing to join or the labels do not fit together, or if a [read](crate#errors)
    /// fails.
    pub fn join(blocks: &[&Self], axis: LabelAxis, options: &JoinOptions) -> Result<Self> {
        let is_samples = axis.is_samples()?;
        match blocks {
            [] => bail!(InvalidArgument, "there are no blocks to join"),
            [only] => return Ok((*only).clone()),
            _ => {}
        }
        let (naming, groups) =
            (Naming::of(blocks, is_samples, options)?, [(0..).zip(blocks.iter().copied()).collect()]);
        Ok(join_groups(&groups, is_samples, &naming, |error, _| error)?.remove(0))
    }
}

impl<V: BlockValues> TensorMap<V> {
    /// Does [`TensorBlock::join`] for the blocks of each key. The info is that of all maps; the first one's counts
    /// where they differ. A single map comes back as it is.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if there is nothing to join or the labels do not fit together, or if a [read](crate#errors)
    /// fails.
    pub fn join(maps: &[&Self], axis: LabelAxis, options: &JoinOptions) -> Result<Self> {
        let is_samples = axis.is_samples()?;
        let (&first, rest) = maps.split_first().ok_or_else(|| err!(InvalidArgument, "there are no maps to join"))?;
        if rest.is_empty() {
            return Ok(first.clone());
        }
        let keys = rest.iter().try_fold(first.keys.clone(), |keys, map| match options.different_keys {
            DifferentKeys::Intersection => keys.intersection(&map.keys),
            DifferentKeys::Union => keys.union(&map.keys),
            DifferentKeys::Error if keys.len() == map.len() && keys.difference(&map.keys)?.is_empty() => Ok(keys),
            DifferentKeys::Error => {
                bail!(InvalidArgument, "the maps have different keys; set different_keys (--different-keys) to go on")
            }
        })?;
        let mut groups = vec![Vec::new(); keys.len()];
        for (number, map) in (0..).zip(maps) {
            let found = map.keys.rows().map(keys.finder()).zip(&map.blocks);
            found.filter_map(|(at, block)| Some((at?, block))).for_each(|(at, block)| groups[at].push((number, block)));
        }
        let naming =
            Naming::of(&Vec::from_iter(maps.iter().filter_map(|map| map.blocks.first())), is_samples, options)?;
        let blocks = join_groups(&groups, is_samples, &naming, |error, at| in_block(error, &keys, at))?;
        let info = maps.iter().rev().flat_map(|map| map.info.clone()).collect();
        Ok(Self { info, ..Self::new(keys, blocks)? })
    }
}
