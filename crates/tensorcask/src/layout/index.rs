//! Slices, with the meaning that they have in NumPy.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use super::{Dims, Layout};
use crate::error::{Result, bail, err};

/// What a slice does with one axis. The [`s!`](crate::s) macro and [`Index::parse`] make lists of them.
///
/// ```
/// use tensorcask::Index;
///
/// let every_other = Index::from(0..10).step_by(2);
/// assert_eq!(Index::parse("0:10:2, -1")?, [every_other, Index::At(-1)]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Index {
    /// Takes one position and drops the axis. A negative position counts from the end.
    At(i64),
    /// `start:stop:step`. Negative ends count from the end, and ends beyond the axis are clipped.
    Range {
        /// The first position.
        start: Option<i64>,
        /// The position after the last.
        stop: Option<i64>,
        /// The distance between positions; not 0.
        step: i64,
    },
    /// Adds an axis of length 1.
    NewAxis,
    /// Stands for as many whole axes as are needed.
    Ellipsis,
}

/// Makes a slice from positions, ranges (with `;step`) and [`Index`] values.
///
/// ```
/// use tensorcask::{Index, s};
///
/// assert_eq!(s![3, 0..10, ..;-2], &Index::parse("3, 0:10, ::-2")?[..]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[macro_export]
macro_rules! s {
    ($($index:expr $(; $step:expr)?),* $(,)?) => {
        &[$($crate::Index::from($index)$(.step_by($step))?),*] as &[$crate::Index]
    };
}

impl Index {
    /// Gives a range another step. Other indices stay as they are.
    pub fn step_by(self, step: i64) -> Self {
        match self {
            Self::Range { start, stop, .. } => Self::Range { start, stop, step },
            other => other,
        }
    }

    /// Parses what stands between the brackets in NumPy, such as `0:10, ::2, ..., None`.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the text is no such index.
    pub fn parse(text: &str) -> Result<Vec<Self>> {
        let inner = text.trim();
        let inner = inner.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(inner);
        let parts = inner.trim().split_terminator(',').map(|part| Self::parse_one(part.trim()));
        let parsed: Option<_> = parts.collect();
        parsed.ok_or_else(|| err!(InvalidArgument, "{text:?} is no slice; write one as in NumPy, such as 0:10,::2"))
    }

    fn parse_one(text: &str) -> Option<Self> {
        let bound = |text: &str| if text.trim().is_empty() { Some(None) } else { text.trim().parse().ok().map(Some) };
        Some(match text.split(':').collect::<Vec<_>>()[..] {
            ["..."] => Self::Ellipsis,
            ["None"] => Self::NewAxis,
            [at] => Self::At(at.parse().ok()?),
            [start, stop] => Self::Range { start: bound(start)?, stop: bound(stop)?, step: 1 },
            [start, stop, step] => {
                Self::Range { start: bound(start)?, stop: bound(stop)?, step: bound(step)?.unwrap_or(1) }
            }
            _ => return None,
        })
    }

    /// The position that `at` means on an axis of `len`.
    pub(crate) fn resolve(at: i64, axis: usize, len: usize) -> Result<usize> {
        let position = if at < 0 { at + len as i64 } else { at };
        if !(0..len as i64).contains(&position) {
            bail!(OutOfBounds, "index {at} is out of bounds for axis {axis} of size {len}");
        }
        Ok(position as usize)
    }
}

impl From<RangeFull> for Index {
    fn from(_: RangeFull) -> Self {
        Self::Range { start: None, stop: None, step: 1 }
    }
}

fn saturate(value: impl TryInto<i64>) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

macro_rules! index_from {
    ($($int:ty),*) => {$(
        impl From<$int> for Index {
            fn from(at: $int) -> Self {
                Self::At(saturate(at))
            }
        }
        impl From<Range<$int>> for Index {
            fn from(range: Range<$int>) -> Self {
                Self::Range { start: Some(saturate(range.start)), stop: Some(saturate(range.end)), step: 1 }
            }
        }
        impl From<RangeFrom<$int>> for Index {
            fn from(range: RangeFrom<$int>) -> Self {
                Self::Range { start: Some(saturate(range.start)), stop: None, step: 1 }
            }
        }
        impl From<RangeTo<$int>> for Index {
            fn from(range: RangeTo<$int>) -> Self {
                Self::Range { start: None, stop: Some(saturate(range.end)), step: 1 }
            }
        }
    )*};
}

index_from!(i32, i64, isize, usize);

/// The first position and the number of positions that a range takes from an axis of `len`.
fn clip(start: Option<i64>, stop: Option<i64>, step: i64, len: usize) -> Result<(usize, usize)> {
    if step == 0 {
        bail!(InvalidArgument, "a slice cannot have a step of 0");
    }
    let len = len as i64;
    let (lowest, highest) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let place = |end: i64| (if end < 0 { end + len } else { end }).clamp(lowest, highest);
    let (from, to) = if step > 0 { (lowest, highest) } else { (highest, lowest) };
    let (from, to) = (start.map_or(from, place), stop.map_or(to, place));
    let reach = ((to - from) * step.signum()).max(0) as u64;
    Ok(if reach == 0 { (0, 0) } else { (from as usize, reach.div_ceil(step.unsigned_abs()) as usize) })
}

/// What a slice does with one axis of a known length.
pub(super) enum Pick {
    NewAxis,
    At { axis: usize, position: usize },
    Range { axis: usize, start: usize, step: i64, len: usize },
}

impl Index {
    /// Resolves a slice against `shape`, from left to right.
    #[inline]
    pub(super) fn for_each_pick(indices: &[Self], shape: &[usize], mut visit: impl FnMut(Pick)) -> Result<()> {
        let rank = shape.len();
        let given = indices.iter().filter(|index| matches!(index, Self::At(_) | Self::Range { .. })).count();
        if given > rank {
            bail!(OutOfBounds, "{given} indices are too many for {rank} axes");
        }
        let implied = match indices.iter().filter(|&&index| index == Self::Ellipsis).count() {
            0 => Some(&Self::Ellipsis),
            1 => None,
            _ => bail!(InvalidArgument, "a slice can have only one ellipsis"),
        };
        let mut axis = 0;
        for &index in indices.iter().chain(implied) {
            match index {
                Self::NewAxis => visit(Pick::NewAxis),
                Self::Ellipsis => {
                    for _ in given..rank {
                        visit(Pick::Range { axis, start: 0, step: 1, len: shape[axis] });
                        axis += 1;
                    }
                }
                Self::At(at) => {
                    visit(Pick::At { axis, position: Self::resolve(at, axis, shape[axis])? });
                    axis += 1;
                }
                Self::Range { start, stop, step } => {
                    let (start, len) = clip(start, stop, step, shape[axis])?;
                    visit(Pick::Range { axis, start, step, len });
                    axis += 1;
                }
            }
        }
        Ok(())
    }
}

impl Layout {
    /// The sliced layout, and for each of its axes the axis that it came from.
    pub(crate) fn slice(&self, indices: &[Index]) -> Result<(Self, Dims<Option<usize>>)> {
        let mut kept: Dims<(usize, isize, Option<usize>)> = Dims::new();
        let mut offset = self.offset as isize;
        Index::for_each_pick(indices, &self.shape, |pick| match pick {
            Pick::NewAxis => kept.push((1, 1, None)),
            Pick::At { axis, position } => offset += position as isize * self.strides[axis],
            Pick::Range { axis, start, step, len } => {
                let stride = self.strides[axis];
                offset += start as isize * stride;
                kept.push((len, if len > 1 { stride * step as isize } else { stride }, Some(axis)));
            }
        })?;
        let (shape, strides): (Dims<_>, _) = kept.iter().map(|&(len, stride, _)| (len, stride)).unzip();
        let layout = if shape.contains(&0) {
            Self::row_major(&shape)?
        } else {
            Self { shape, strides, offset: offset as usize }
        };
        Ok((layout, kept.iter().map(|axis| axis.2).collect()))
    }
}
