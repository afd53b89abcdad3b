//! Equality and closeness of blocks and maps.

use super::{TensorBlock, TensorMap};
use crate::{
    dtype::{DType, DTypeKind},
    error::Result,
    layout::Index,
    tensor::Tensor,
};

/// Values are widened this many at a time.
const PIECE: usize = 16 << 10;

/// When two values count as the same: `|a - b| <= atol + rtol * |b|`.
///
/// ```
/// use tensorcask::{Closeness, DType, LabelAxis, Labels, Tensor, TensorBlock, TensorMap};
///
/// let values = Tensor::from_vec(vec![1.0, 2.0, 3.0, 4.0], &[2, 2])?;
/// let block = TensorBlock::new(values, Labels::range("atom", 2)?, vec![], Labels::range("n", 2)?)?;
/// let map = TensorMap::new(Labels::from_rows(["z"], [[1], [8]])?, vec![block.clone(), block.clone()])?;
///
/// let narrow = map.map_values(|values| values.cast(DType::Float16))?;
/// assert!(narrow.equal(&map)? && narrow.allclose(&map, Closeness::new().rtol(1e-3).atol(0.0).equal_nan(true))?);
/// let reversed = block.sort(&[LabelAxis::Samples], true)?;
/// assert!(reversed.first_difference(&block, Closeness::EXACT)?.unwrap().contains("samples"));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Closeness {
    rtol: f64,
    atol: f64,
    equal_nan: bool,
}

impl Default for Closeness {
    fn default() -> Self {
        Self::new()
    }
}

impl Closeness {
    /// Only equal values are close.
    pub const EXACT: Self = Self { rtol: 0.0, atol: 0.0, equal_nan: false };

    /// The defaults of metatensor: `rtol` 1e-13, `atol` 1e-12, and a NaN is close to nothing.
    pub const fn new() -> Self {
        Self { rtol: 1e-13, atol: 1e-12, equal_nan: false }
    }

    /// The relative tolerance.
    pub const fn rtol(mut self, rtol: f64) -> Self {
        self.rtol = rtol;
        self
    }

    /// The absolute tolerance.
    pub const fn atol(mut self, atol: f64) -> Self {
        self.atol = atol;
        self
    }

    /// Whether a NaN is close to a NaN.
    pub const fn equal_nan(mut self, equal_nan: bool) -> Self {
        self.equal_nan = equal_nan;
        self
    }

    fn allows(self, distance: f64, size: f64) -> bool {
        size.is_finite() && distance <= self.atol + self.rtol * size
    }

    /// The position of the first elements of two vectors that are not close.
    pub(super) fn first_apart(self, ours: &Tensor, theirs: &Tensor) -> Result<Option<usize>> {
        let kinds = [ours, theirs].map(|tensor| tensor.dtype().kind());
        if kinds.iter().all(|kind| matches!(kind, DTypeKind::Bool | DTypeKind::Int | DTypeKind::UInt)) {
            // A float would take large neighbouring integers for equal.
            let mut pairs = integers(ours)?.into_iter().zip(integers(theirs)?);
            return Ok(pairs.position(|(a, b)| a != b && !self.allows(a.abs_diff(b) as f64, (b as f64).abs())));
        }
        if kinds.contains(&DTypeKind::Complex) {
            let (ours, theirs) = (ours.cast(DType::Complex128)?, theirs.cast(DType::Complex128)?);
            let [ours, theirs] = [ours.as_bytes()?, theirs.as_bytes()?].map(bytemuck::cast_slice::<u8, [f64; 2]>);
            let is_nan = |z: &[f64; 2]| z[0].is_nan() || z[1].is_nan();
            let is_close = |a: &[f64; 2], b: &[f64; 2]| {
                a == b
                    || self.allows((a[0] - b[0]).hypot(a[1] - b[1]), b[0].hypot(b[1]))
                    || (self.equal_nan && is_nan(a) && is_nan(b))
            };
            return Ok(ours.iter().zip(theirs).position(|(a, b)| !is_close(a, b)));
        }
        let (ours, theirs) = (ours.cast(DType::Float64)?, theirs.cast(DType::Float64)?);
        let is_close = |a: f64, b: f64| {
            a == b || self.allows((a - b).abs(), b.abs()) || (self.equal_nan && a.is_nan() && b.is_nan())
        };
        Ok(ours.as_slice()?.iter().zip(theirs.as_slice()?).position(|(&a, &b)| !is_close(a, b)))
    }

    fn compare_values(self, ours: &Tensor, theirs: &Tensor) -> Result<Option<String>> {
        let flat = |tensor: &Tensor| tensor.to_contiguous()?.reshape(&[tensor.len()]);
        let (a, b) = (flat(ours)?, flat(theirs)?);
        for start in (0..a.len()).step_by(PIECE) {
            let piece = [Index::from(start..start + PIECE)];
            let Some(found) = self.first_apart(&a.slice(&piece)?, &b.slice(&piece)?)? else { continue };
            let (at, mut rest, mut index) = ([Index::from(start + found)], start + found, ours.shape().to_vec());
            index.iter_mut().rev().for_each(|place| (*place, rest) = (rest % *place, rest / *place));
            return Ok(Some(format!("the values at {index:?} are {} and {}", a.slice(&at)?, b.slice(&at)?)));
        }
        Ok(None)
    }
}

fn integers(tensor: &Tensor) -> Result<Vec<i128>> {
    Ok(match tensor.dtype() {
        DType::UInt64 => tensor.as_slice::<u64>()?.iter().map(|&n| n.into()).collect(),
        _ => tensor.cast(DType::Int64)?.as_slice::<i64>()?.iter().map(|&n| n.into()).collect(),
    })
}

impl TensorBlock {
    /// The first way in which the blocks differ, in words. Labels must be equal, in order; values must be close,
    /// whatever their dtypes; and so must all gradients, to any depth.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails.
    pub fn first_difference(&self, other: &Self, closeness: Closeness) -> Result<Option<String>> {
        let labels = [
            ("samples", self.samples == other.samples),
            ("components", self.components == other.components),
            ("properties", self.properties == other.properties),
        ];
        if let Some((axis, _)) = labels.iter().find(|(_, is_same)| !is_same) {
            return Ok(Some(format!("the {axis} differ")));
        } else if let Some(difference) = closeness.compare_values(&self.values, &other.values)? {
            return Ok(Some(difference));
        }
        let Some(pairs) = self.paired_gradients(other) else {
            return Ok(Some(format!("the gradients are {:?} and {:?}", self.gradient_names(), other.gradient_names())));
        };
        for (name, ours, theirs) in pairs {
            if let Some(difference) = ours.first_difference(theirs, closeness)? {
                return Ok(Some(format!("gradient {name:?}: {difference}")));
            }
        }
        Ok(None)
    }

    /// Whether there is no [difference](Self::first_difference) at all. A NaN differs from a NaN.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails.
    pub fn equal(&self, other: &Self) -> Result<bool> {
        self.allclose(other, Closeness::EXACT)
    }

    /// Whether there is no [difference](Self::first_difference) beyond `closeness`.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails.
    pub fn allclose(&self, other: &Self, closeness: Closeness) -> Result<bool> {
        Ok(self.first_difference(other, closeness)?.is_none())
    }
}

impl<V> TensorMap<V> {
    /// The first difference in the keys, or else the first that `compare` finds between the blocks of a key.
    pub(super) fn compare_by_key<E>(
        &self,
        other: &Self,
        compare: impl Fn(&TensorBlock<V>, &TensorBlock<V>) -> Result<Option<String>, E>,
    ) -> Result<Option<String>, E> {
        if self.keys.names() != other.keys.names() {
            return Ok(Some(format!("the keys are named {:?} and {:?}", self.keys.names(), other.keys.names())));
        } else if self.len() != other.len() {
            return Ok(Some(format!("there are {} and {} blocks", self.len(), other.len())));
        }
        for (at, theirs) in self.keys.rows().map(other.keys.finder()).enumerate() {
            let difference = match theirs {
                Some(theirs) => compare(&self.blocks[at], &other.blocks[theirs])?,
                None => Some("only the first map has this key".into()),
            };
            if let Some(difference) = difference {
                return Ok(Some(format!("block {at} {}: {difference}", self.keys.describe_row(at))));
            }
        }
        Ok(None)
    }
}

impl TensorMap {
    /// The first way in which the maps differ, in words. Blocks are paired by key, so their order does not count,
    /// and are compared by [`TensorBlock::first_difference`]. The info does not count.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails.
    pub fn first_difference(&self, other: &Self, closeness: Closeness) -> Result<Option<String>> {
        self.compare_by_key(other, |ours, theirs| ours.first_difference(theirs, closeness))
    }

    /// Whether there is no [difference](Self::first_difference) at all. A NaN differs from a NaN.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails.
    pub fn equal(&self, other: &Self) -> Result<bool> {
        self.allclose(other, Closeness::EXACT)
    }

    /// Whether there is no [difference](Self::first_difference) beyond `closeness`.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails.
    pub fn allclose(&self, other: &Self, closeness: Closeness) -> Result<bool> {
        Ok(self.first_difference(other, closeness)?.is_none())
    }
}
