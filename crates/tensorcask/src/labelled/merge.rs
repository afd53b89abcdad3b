//! Moving columns of the keys into the blocks, which merges the blocks that no longer differ in their key.

use super::{
    Closeness, LabelAxis, Labels, TensorBlock, TensorMap,
    assemble::{Assembly, Part, Planned, Run, assemble, plan, runs_of},
    rows::RowSet,
};
use crate::{
    dtype::{DType, DTypeKind},
    error::{Error, Result, bail},
    tensor::{Element, Tensor},
};

/// How [`TensorMap::keys_to_samples`] and [`TensorMap::keys_to_properties`] merge blocks.
///
/// ```
/// use tensorcask::{Labels, MergeOptions, Tensor, TensorBlock, TensorMap, s};
///
/// let values = Tensor::from_vec(vec![1.0, 2.0, 3.0, 4.0], &[2, 2])?;
/// let block = TensorBlock::new(values, Labels::range("atom", 2)?, vec![], Labels::range("n", 2)?)?;
/// let map = TensorMap::new(Labels::from_rows(["z"], [[1], [8]])?, vec![block.clone(), block.clone()])?;
///
/// let options = MergeOptions::new().sort_samples(false).fill_value(-1.0);
/// assert_eq!(map.keys_to_samples(&["z"], &options)?.blocks()[0].values().shape(), [4, 2]);
/// assert_eq!(map.keys_to_properties(&["z"], &options)?.blocks()[0].values().shape(), [2, 4]);
///
/// let options = options.fill_with(Tensor::from_vec(vec![9u8], &[])?);
/// let listed = map.keys_to_listed_properties(&Labels::from_rows(["z"], [[1], [6]])?, &options)?;
/// assert_eq!(listed.blocks()[0].values().slice(s![0])?.to_vec::<f64>()?, [1.0, 2.0, 9.0, 9.0]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MergeOptions {
    keeps_order: bool,
    fill: Option<Tensor>,
}

impl MergeOptions {
    /// The defaults: sorted samples, and 0 where no block has a value.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to sort the merged samples, or to keep them as they are first seen. Gradients are always sorted.
    pub fn sort_samples(mut self, sort: bool) -> Self {
        self.keeps_order = !sort;
        self
    }

    /// What stands where no block has a value, in gradients too. It is rounded for blocks of floats, and must
    /// fit exactly for others.
    pub fn fill_value(self, value: impl Element) -> Self {
        self.fill_with(Tensor::from_vec(vec![value], &[]).expect("one element is a scalar"))
    }

    /// As [`fill_value`](Self::fill_value), from a tensor of one element.
    pub fn fill_with(mut self, element: Tensor) -> Self {
        self.fill = Some(element);
        self
    }
}

/// A block, with the part of its key that moves.
type Member<'a> = (&'a TensorBlock, Vec<i32>);

/// The distinct rows among all `labels`, each between the two parts of its context, and the number of each input row.
fn unite<'a>(
    inputs: impl Iterator<Item = (&'a [i32], &'a Labels, &'a [i32])> + Clone,
    width: usize,
) -> (RowSet, Vec<Vec<usize>>) {
    let mut all = RowSet::new(width, inputs.clone().map(|(_, labels, _)| labels.len()).sum());
    let mut numbers: Vec<Vec<usize>> = Vec::new();
    let mut previous = None;
    for input @ (before, labels, after) in inputs {
        let mut row = [before, &vec![0; labels.names().len()], after].concat();
        let place = |own: &[i32]| {
            if own.len() == width {
                return all.insert(own);
            }
            row[before.len()..][..own.len()].copy_from_slice(own);
            all.insert(&row)
        };
        let is_repeat = previous.replace(input) == Some(input);
        numbers.push(if is_repeat { numbers[numbers.len() - 1].clone() } else { labels.rows().map(place).collect() });
    }
    (all, numbers)
}

/// The properties when the caller has listed the rows of the moved columns, and where each block's go.
fn listed_properties(group: &[Member<'_>], listed: &Labels) -> Result<(Labels, Vec<Vec<Run>>)> {
    let (inner, find) = (&group[0].0.properties, listed.finder());
    if group.iter().any(|(block, _)| block.properties != *inner) {
        bail!(InvalidArgument, "when rows are given for the moved keys, merged blocks must have the same properties");
    }
    let len = inner.len();
    let runs = |(_, key): &Member<'_>| {
        Vec::from_iter(find(key).filter(|_| len > 0).map(|at| Run { from: 0, to: at * len, len }))
    };
    Ok((listed.product(inner)?, group.iter().map(runs).collect()))
}

fn plan_group(group: &[Member<'_>], moved: &Labels, to_samples: bool, options: &MergeOptions) -> Result<Planned> {
    let first = group[0].0;
    let (after_samples, before_properties) =
        if to_samples { (moved.names().len(), 0) } else { (0, moved.names().len()) };
    let (properties, columns) = if moved.is_empty() {
        let names = [&moved.names()[..before_properties], first.properties.names()].concat();
        let inputs = group.iter().map(|(block, key)| (&key[..before_properties], &block.properties, &[][..]));
        let (all, places) = unite(inputs, names.len());
        (
            Labels::of_distinct(names, all.values)?,
            places.into_iter().map(|places| runs_of(places.into_iter())).collect(),
        )
    } else {
        listed_properties(group, moved)?
    };
    let names = [first.samples.names(), &moved.names()[..after_samples]].concat();
    let inputs = group.iter().map(|(block, key)| (&[][..], &block.samples, &key[..after_samples]));
    let (all, mut rows) = unite(inputs, names.len());
    let values = if options.keeps_order { all.values } else { all.into_sorted(rows.iter_mut().flatten()) };
    let parts = group.iter().zip(rows).zip(columns).map(|((&(block, _), rows), columns)| Part { block, rows, columns });
    plan(parts.collect(), Labels::of_distinct(names, values)?, &properties, true, Assembly::of)
}

/// A NaN that became 0, or a -1 that became 255, would pass for data.
fn fitted(fill: &Tensor, dtype: &DType) -> Result<Tensor> {
    let (scalar, given) = (fill.reshape(&[])?, fill.reshape(&[1])?);
    let cast = given.cast(dtype.clone())?;
    if !matches!(dtype.kind(), DTypeKind::Float | DTypeKind::Complex)
        && Closeness::EXACT.first_apart(&cast, &given)?.is_some()
    {
        bail!(InvalidArgument, "blocks of {dtype} cannot hold {scalar}");
    }
    Ok(cast)
}

fn without_rows(names: &[impl AsRef<str>]) -> Result<Labels> {
    Labels::new(names.iter().map(AsRef::as_ref), Vec::new())
}

impl TensorMap {
    /// Moves these columns of the keys to the end of the samples, and merges the blocks whose keys are then equal.
    /// Those must have the same components. Their properties are united.
    ///
    /// # Errors
    ///
    /// Fails if the keys lack a column, if the blocks cannot be merged, or if a [read](crate#errors) fails.
    pub fn keys_to_samples(&self, names: &[impl AsRef<str>], options: &MergeOptions) -> Result<Self> {
        self.merge(&without_rows(names)?, LabelAxis::Samples, options)
    }

    /// Moves these columns of the keys to the front of the properties, and merges the blocks whose keys are then
    /// equal. Those must have the same components. Their samples are united.
    ///
    /// # Errors
    ///
    /// Fails if the keys lack a column, if the blocks cannot be merged, or if a [read](crate#errors) fails.
    pub fn keys_to_properties(&self, names: &[impl AsRef<str>], options: &MergeOptions) -> Result<Self> {
        self.keys_to_listed_properties(&without_rows(names)?, options)
    }

    /// As [`keys_to_properties`](Self::keys_to_properties) for the columns of `listed`, whose rows, if it has any,
    /// say which keys get properties and in what order, whether or not a block has them. So different maps can be
    /// given the same properties. A block that is not listed loses its values, but its samples stay.
    ///
    /// # Errors
    ///
    /// Fails if the keys lack a column, if the blocks cannot be merged, or if a [read](crate#errors) fails.
    pub fn keys_to_listed_properties(&self, listed: &Labels, options: &MergeOptions) -> Result<Self> {
        self.merge(listed, LabelAxis::Properties, options)
    }

    /// The keys without the `moved` columns, and the blocks for each.
    fn groups(&self, moved: &[String]) -> Result<(Labels, Vec<Vec<Member<'_>>>)> {
        let columns: Vec<usize> = moved.iter().map(|name| self.keys.column_number(name)).collect::<Result<_>>()?;
        let staying = Vec::from_iter((0..self.keys.names().len()).filter(|column| !columns.contains(column)));
        let (mut keys, mut groups) = (RowSet::new(staying.len(), self.len()), Vec::<Vec<_>>::new());
        for (key, block) in self.keys.rows().zip(&self.blocks) {
            let pick = |columns: &[usize]| Vec::from_iter(columns.iter().map(|&column| key[column]));
            let group = keys.insert(&pick(&staying));
            groups.resize_with(groups.len().max(group + 1), Vec::new);
            groups[group].push((block, pick(&columns)));
        }
        let names = Vec::from_iter(staying.iter().map(|&column| self.keys.names()[column].clone()));
        Ok((if names.is_empty() { Labels::single() } else { Labels::of_distinct(names, keys.values)? }, groups))
    }

    fn merge(&self, moved: &Labels, axis: LabelAxis, options: &MergeOptions) -> Result<Self> {
        let to_samples = axis.is_samples()?;
        let Some(first) = self.blocks.first() else { bail!(InvalidArgument, "an empty map has no keys to move") };
        let target = if to_samples { &first.samples } else { &first.properties };
        if let Some(name) = moved.names().iter().find(|name| target.names().contains(name)) {
            bail!(InvalidArgument, "{name:?} cannot move to the {axis}, which already have such a column");
        }
        let (keys, groups) = self.groups(moved.names())?;
        let fill = options.fill.as_ref().map(|fill| fitted(fill, first.values.dtype()));
        let fill = fill.transpose().map_err(|error| error.context("the fill value"))?;
        let samples = self.blocks.iter().map(|block| block.samples.len()).sum();
        let blocks = assemble(&groups, samples, fill.as_ref(), |at, group| {
            let in_key = |error: Error| error.context(format_args!("the blocks for {}", keys.describe_row(at)));
            plan_group(group, moved, to_samples, options).map_err(in_key)
        })?;
        Ok(self.with_blocks(keys, blocks))
    }
}
