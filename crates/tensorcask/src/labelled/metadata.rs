//! Operations that make, collect or compare the labels of blocks, and look at no values.

use super::{BlockValues, LabelAxis, Labels, TensorBlock, TensorMap, rows::RowSet};
use crate::{
    buffer::try_vec,
    error::{Result, bail, err},
    layout::unravel,
};

fn owned(names: &[impl AsRef<str>]) -> Vec<String> {
    names.iter().map(|name| name.as_ref().to_owned()).collect()
}

/// A row for each position within `shape`, in row-major order.
fn positions(names: &[impl AsRef<str>], shape: &[usize]) -> Result<Labels> {
    if let Some(len) = shape.iter().find(|&&len| i32::try_from(len).is_err()) {
        bail!(InvalidArgument, "{len} does not fit the int32 of labels");
    }
    let count = shape.iter().fold(1usize, |count, &len| count.saturating_mul(len));
    let mut values = try_vec(count.saturating_mul(shape.len()))?;
    for row in 0..count {
        values.extend(unravel(row as u64, shape).iter().map(|&at| at as i32));
    }
    Labels::of_distinct(owned(names), values)
}

/// The distinct rows that the blocks have in some columns, in ascending order.
fn unique<'a, V: 'a>(
    blocks: impl IntoIterator<Item = &'a TensorBlock<V>>,
    axis: LabelAxis,
    names: &[impl AsRef<str>],
    gradient: Option<&str>,
) -> Result<Labels> {
    let (is_samples, mut all) = (axis.is_samples()?, RowSet::new(names.len(), 0));
    for block in blocks {
        let missing = |name| err!(InvalidArgument, "there is no gradient {name:?} among {:?}", block.gradient_names());
        let block = gradient.map_or(Ok(block), |name| block.gradient(name).ok_or_else(|| missing(name)))?;
        let labels = if is_samples { &block.samples } else { &block.properties };
        let columns: Vec<_> = names.iter().map(|name| labels.column_number(name.as_ref())).collect::<Result<_>>()?;
        labels.columns(&columns).1.chunks_exact(names.len().max(1)).for_each(|row| _ = all.insert(row));
    }
    Labels::of_distinct(owned(names), all.into_sorted(std::iter::empty()))
}

/// ```
/// use tensorcask::{DType, LabelAxis, Labels, Tensor, TensorBlock, TensorMap};
///
/// let values = Tensor::zeros(DType::Float32, &[2, 5, 3, 4])?;
/// let block = TensorBlock::from_array(values, &["system", "atom"], &["xyz"], &["n"])?;
/// assert_eq!(block.values().shape(), [10, 3, 4]);
/// assert_eq!(block.unique_metadata(LabelAxis::Samples, &["system"], None)?.values(), [0, 1]);
///
/// let map = TensorMap::new(Labels::single(), vec![block.clone()])?;
/// assert!(map.remove_gradients().equal_metadata(&map.remove_named_gradients(&["positions"])));
/// let sorted = block.sort(&[LabelAxis::Samples], true)?;
/// assert_eq!(sorted.metadata_difference(&block, LabelAxis::ALL, true).unwrap(), "the samples differ");
/// assert_eq!(sorted.metadata_difference(&block, &[LabelAxis::Properties], true), None);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl<V: BlockValues> TensorBlock<V> {
    /// A block whose labels count the positions of `values`, which has an axis for each name. The axes of the samples
    /// become one, and so do those of the properties. The values are shared if their layout allows that.
    ///
    /// # Errors
    ///
    /// Fails unless there is a name for each axis, and at least one for the samples and for the properties; and as
    /// [`new`](Self::new) does.
    pub fn from_array<S: AsRef<str>>(values: V, samples: &[S], components: &[S], properties: &[S]) -> Result<Self> {
        let shape = values.shape();
        if samples.is_empty()
            || properties.is_empty()
            || samples.len() + components.len() + properties.len() != shape.len()
        {
            bail!(
                InvalidArgument,
                "values of shape {shape:?} need a name for each axis, and at least one for the samples and for the \
                 properties; they have {:?}, {:?} and {:?}",
                owned(samples),
                owned(components),
                owned(properties)
            );
        }
        let (first, rest) = shape.split_at(samples.len());
        let (middle, last) = rest.split_at(components.len());
        let (samples, properties) = (positions(samples, first)?, positions(properties, last)?);
        let components = components.iter().zip(middle).map(|(name, &len)| Labels::range(name.as_ref(), len));
        let components = components.collect::<Result<_>>()?;
        let flat = [&[samples.len()], middle, &[properties.len()]].concat();
        let values = if flat == shape { values } else { V::share(values.lazy().reshape(&flat)?)? };
        Self::new(values, samples, components, properties)
    }

    /// The block without gradients. The values are shared.
    #[must_use]
    pub fn remove_gradients(&self) -> Self {
        Self { gradients: Vec::new(), ..self.clone() }
    }

    /// The block without the gradients with respect to these parameters, which it need not have.
    #[must_use]
    pub fn remove_named_gradients(&self, parameters: &[impl AsRef<str>]) -> Self {
        let mut block = self.clone();
        block.gradients.retain(|(name, _)| parameters.iter().all(|removed| removed.as_ref() != name));
        block
    }

    /// The distinct rows in some columns of the samples or the properties, in ascending order: the block's own, or
    /// those of one of its gradients.
    ///
    /// # Errors
    ///
    /// Fails for another axis, and if there is no such column or gradient.
    pub fn unique_metadata(
        &self,
        axis: LabelAxis,
        names: &[impl AsRef<str>],
        gradient: Option<&str>,
    ) -> Result<Labels> {
        unique([self], axis, names, gradient)
    }

    /// The first way in which the labels of these axes differ, in words. With `gradients`, both must have the same
    /// ones, which are compared likewise, to any depth.
    pub fn metadata_difference(&self, other: &Self, axes: &[LabelAxis], gradients: bool) -> Option<String> {
        let differs = |axis: &&LabelAxis| match axis {
            LabelAxis::Keys => false,
            LabelAxis::Samples => self.samples != other.samples,
            LabelAxis::Components => self.components != other.components,
            LabelAxis::Properties => self.properties != other.properties,
        };
        if let Some(axis) = axes.iter().find(differs) {
            return Some(format!("the {axis} differ"));
        } else if !gradients {
            return None;
        }
        let Some(pairs) = self.paired_gradients(other) else {
            return Some(format!("the gradients are {:?} and {:?}", self.gradient_names(), other.gradient_names()));
        };
        pairs.into_iter().find_map(|(name, ours, theirs)| {
            Some(format!("gradient {name:?}: {}", ours.metadata_difference(theirs, axes, true)?))
        })
    }

    /// Whether there is no [difference](Self::metadata_difference) in any labels, those of gradients too.
    pub fn equal_metadata(&self, other: &Self) -> bool {
        self.metadata_difference(other, LabelAxis::ALL, true).is_none()
    }
}

impl<V: BlockValues> TensorMap<V> {
    /// The map without gradients. The values are shared.
    #[must_use]
    pub fn remove_gradients(&self) -> Self {
        self.with_blocks(self.keys.clone(), self.blocks.iter().map(TensorBlock::remove_gradients).collect())
    }

    /// Does [`TensorBlock::remove_named_gradients`] for each block.
    #[must_use]
    pub fn remove_named_gradients(&self, parameters: &[impl AsRef<str>]) -> Self {
        let blocks = self.blocks.iter().map(|block| block.remove_named_gradients(parameters));
        self.with_blocks(self.keys.clone(), blocks.collect())
    }

    /// As [`TensorBlock::unique_metadata`], over all blocks.
    ///
    /// # Errors
    ///
    /// Fails for another axis, and if there is no such column or gradient.
    pub fn unique_metadata(
        &self,
        axis: LabelAxis,
        names: &[impl AsRef<str>],
        gradient: Option<&str>,
    ) -> Result<Labels> {
        unique(&self.blocks, axis, names, gradient)
    }

    /// The first way in which the labels differ, in words. The keys must be the same, in any order, and the blocks of
    /// each are compared by [`TensorBlock::metadata_difference`].
    pub fn metadata_difference(&self, other: &Self, axes: &[LabelAxis], gradients: bool) -> Option<String> {
        let compare = |ours: &TensorBlock<V>, theirs: &TensorBlock<V>| {
            Ok::<_, std::convert::Infallible>(ours.metadata_difference(theirs, axes, gradients))
        };
        let Ok(difference) = self.compare_by_key(other, compare);
        difference
    }

    /// Whether there is no [difference](Self::metadata_difference) in any labels, those of gradients too.
    pub fn equal_metadata(&self, other: &Self) -> bool {
        self.metadata_difference(other, LabelAxis::ALL, true).is_none()
    }
}
