//! Blocks under keys.

use std::collections::BTreeMap;

use super::{BlockValues, Labels, TensorBlock};
use crate::{
    error::{Error, Result, bail},
    tensor::Tensor,
    tree::TAG,
};

/// A block-sparse tensor: a [`TensorBlock`] for each row of its keys, and some text about it.
///
/// All blocks have one dtype, the same column names and the same gradients; their rows may differ. The values are
/// [`Tensor`]s, or [`LazyTensor`](crate::LazyTensor)s while they are still in their file: see
/// [`from_value`](TensorMap::from_value).
/// Operations give a new map, and keep the info.
///
/// ```
/// use tensorcask::{Labels, Tensor, TensorBlock, TensorMap};
///
/// let values = Tensor::from_vec(vec![1.0, 2.0, 3.0, 4.0], &[2, 2])?;
/// let block = TensorBlock::new(values, Labels::range("atom", 2)?, vec![], Labels::range("n", 2)?)?;
/// let mut map = TensorMap::new(Labels::from_rows(["z"], [[1], [8]])?, vec![block.clone(), block.clone()])?;
///
/// map.set_info("unit", "eV")?;
/// assert_eq!((map.len(), map.keys().len(), map.info()["unit"].as_str()), (2, map.blocks().len(), "eV"));
///
/// let oxygen = Labels::from_rows(["z"], [[8]])?;
/// assert!(map.block(&oxygen)?.equal(&block)?);
/// assert!(map.filter_blocks(&oxygen)?.drop_blocks(&oxygen)?.is_empty());
/// assert_eq!(map.drop_empty_blocks()?.into_blocks().len(), 2);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TensorMap<V = Tensor> {
    pub(super) keys: Labels,
    pub(super) blocks: Vec<TensorBlock<V>>,
    pub(super) info: BTreeMap<String, String>,
}

/// Says which block an error is about.
pub(super) fn in_block(error: Error, keys: &Labels, at: usize) -> Error {
    error.context(format_args!("block {at} {}", keys.describe_row(at)))
}

pub(super) fn check_count(keys: &Labels, blocks: usize) -> Result<()> {
    if keys.len() != blocks {
        bail!(InvalidArgument, "a map needs one block for each key, but has {} keys and {blocks} blocks", keys.len());
    }
    Ok(())
}

impl<V: BlockValues> TensorMap<V> {
    /// A map with one block for each row of `keys`.
    ///
    /// # Errors
    ///
    /// Fails if the numbers of keys and blocks differ, or if the blocks differ in their dtype, their gradients or the
    /// names of their labels.
    pub fn new(keys: Labels, blocks: Vec<TensorBlock<V>>) -> Result<Self> {
        check_count(&keys, blocks.len())?;
        for (at, block) in blocks.iter().enumerate().skip(1) {
            block.check_like(&blocks[0]).map_err(|error| in_block(error, &keys, at))?;
        }
        Ok(Self { keys, blocks, info: BTreeMap::new() })
    }

    /// The blocks whose keys match `selection`, in the order of [`Labels::select`]. Their values are shared.
    ///
    /// # Errors
    ///
    /// Fails if the keys lack a column of `selection`.
    pub fn filter_blocks(&self, selection: &Labels) -> Result<Self> {
        self.take(&self.keys.select(selection)?)
    }

    /// The blocks whose keys do not match `selection`, in their order. Their values are shared.
    ///
    /// # Errors
    ///
    /// Fails if the keys lack a column of `selection`.
    pub fn drop_blocks(&self, selection: &Labels) -> Result<Self> {
        let mut is_kept = vec![true; self.len()];
        self.keys.select(selection)?.into_iter().for_each(|at| is_kept[at] = false);
        self.take(&Vec::from_iter((0..self.len()).filter(|&at| is_kept[at])))
    }

    /// The blocks that have both samples and properties. Their values are shared.
    ///
    /// # Errors
    ///
    /// Fails if there is not enough memory.
    pub fn drop_empty_blocks(&self) -> Result<Self> {
        self.take(&Vec::from_iter((0..self.len()).filter(|&at| !self.blocks[at].values.shape().contains(&0))))
    }

    pub(super) fn take(&self, blocks: &[usize]) -> Result<Self> {
        Ok(self.with_blocks(self.keys.take(blocks)?, blocks.iter().map(|&at| self.blocks[at].clone()).collect()))
    }
}

impl<V> TensorMap<V> {
    /// A row for each block.
    pub fn keys(&self) -> &Labels {
        &self.keys
    }

    /// The blocks, in the order of the keys.
    pub fn blocks(&self) -> &[TensorBlock<V>] {
        &self.blocks
    }

    /// The blocks, by value.
    pub fn into_blocks(self) -> Vec<TensorBlock<V>> {
        self.blocks
    }

    /// The number of blocks.
    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    /// Whether there are no blocks.
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// The one block whose key matches `selection`.
    ///
    /// # Errors
    ///
    /// `NoSuchTensor` if no key matches, and `InvalidArgument` if several do.
    pub fn block(&self, selection: &Labels) -> Result<&TensorBlock<V>> {
        let wanted = || (0..selection.len().min(4)).map(|at| selection.describe_row(at)).collect::<Vec<_>>().join(", ");
        match self.keys.select(selection)?[..] {
            [only] => Ok(&self.blocks[only]),
            [] => bail!(NoSuchTensor, "no block matches [{}]", wanted()),
            ref several => bail!(InvalidArgument, "{} blocks match [{}], not one", several.len(), wanted()),
        }
    }

    /// The text that is kept with the map, such as a unit.
    pub fn info(&self) -> &BTreeMap<String, String> {
        &self.info
    }

    /// Adds or replaces an entry of the info. The key `__tensorcask__` is reserved, and text cannot hold a NUL.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` for the reserved key, and for a NUL.
    pub fn set_info(&mut self, key: impl Into<String>, value: impl Into<String>) -> Result<()> {
        let (key, value) = (key.into(), value.into());
        if key == TAG {
            bail!(InvalidArgument, "the info key {TAG:?} is reserved");
        } else if key.contains('\0') || value.contains('\0') {
            bail!(InvalidArgument, "the info entry {key:?} holds a NUL");
        }
        self.info.insert(key, value);
        Ok(())
    }

    /// A map with this one's info, from blocks that are alike by the way they were made.
    pub(super) fn with_blocks<W>(&self, keys: Labels, blocks: Vec<TensorBlock<W>>) -> TensorMap<W> {
        TensorMap { keys, blocks, info: self.info.clone() }
    }

    /// What `change` makes of each block. An error says which block it is about.
    pub(super) fn map_blocks<T>(&self, mut change: impl FnMut(&TensorBlock<V>) -> Result<T>) -> Result<Vec<T>> {
        let one = |(at, block)| change(block).map_err(|error| in_block(error, &self.keys, at));
        self.blocks.iter().enumerate().map(one).collect()
    }
}
