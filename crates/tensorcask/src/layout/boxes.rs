//! Arrays cut into boxes of any shape, which need not line up.

use std::ops::Range;

use super::{Bounds, Dims, Layout, grid::volume, tuple_text};
use crate::error::{Result, bail};

/// Finding the neighbours of a box may visit this many nodes on average. Any honest tiling needs a few dozen.
const MAX_VISITS_PER_BOX: usize = 2048;

/// A node of the tree that finds the boxes near a selection without looking at all of them.
#[derive(Debug)]
pub(crate) struct BoxNode {
    /// Encloses all the boxes below it.
    pub(crate) bounds: Bounds,
    pub(crate) content: BoxContent,
}

#[derive(Debug)]
pub(crate) enum BoxContent {
    /// The index of a box.
    Leaf(u64),
    Children(Box<[BoxNode; 2]>),
}

/// Boxes within an array that do not overlap. They need not cover it.
///
/// A box's *index* is its place in the list that they were given in.
#[derive(Debug)]
pub(crate) struct Boxes {
    shape: Dims<usize>,
    /// `None` if all boxes are empty.
    root: Option<BoxNode>,
    covers_array: bool,
}

impl Boxes {
    /// Fails if a box reaches outside `shape`, or overlaps another. Empty ones are ignored, wherever they lie.
    pub(crate) fn new(shape: &[usize], boxes: Vec<Bounds>) -> Result<Self> {
        let elements = Layout::row_major(shape)?.count();
        let mut leaves = Vec::with_capacity(boxes.len());
        for (index, bounds) in boxes.into_iter().enumerate() {
            let has_rank = bounds.len() == shape.len();
            if has_rank && bounds.iter().any(Range::is_empty) {
                continue;
            }
            if !has_rank || bounds.iter().zip(shape).any(|(side, &len)| side.end > len) {
                bail!(Corrupt, "its piece {} does not lie within its shape {}", text(&bounds), tuple_text(shape));
            }
            leaves.push((index as u64, bounds));
        }
        let root = (!leaves.is_empty()).then(|| BoxNode::build(&mut leaves));
        let mut visits_left = leaves.len().saturating_mul(MAX_VISITS_PER_BOX);
        if let Some(root) = &root {
            leaves.iter().try_for_each(|(index, bounds)| root.check_apart(*index, bounds, &mut visits_left))?;
        }
        let covered: usize = leaves.iter().map(|(_, bounds)| volume(bounds)).sum();
        Ok(Self { shape: shape.into(), root, covers_array: covered == elements })
    }

    /// Slabs that follow each other along `axis`. Their `lens` must add up to its length.
    pub(crate) fn along(axis: usize, shape: &[usize], lens: impl Iterator<Item = usize>) -> Result<Self> {
        let is_empty = Layout::row_major(shape)?.count() == 0;
        let (mut slabs, mut end) = (Vec::new(), 0);
        for (index, len) in lens.enumerate().filter(|&(_, len)| len > 0 && !is_empty) {
            slabs.push((index as u64, end..end + len));
            end += len;
        }
        let all: Bounds = shape.iter().map(|&len| 0..len).collect();
        let root = (!slabs.is_empty()).then(|| BoxNode::of_slabs(axis, &all, &slabs));
        Ok(Self { shape: shape.into(), root, covers_array: true })
    }

    /// The shape of the array.
    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn root(&self) -> Option<&BoxNode> {
        self.root.as_ref()
    }

    /// Whether every element of the array lies in a box.
    pub(crate) fn covers_array(&self) -> bool {
        self.covers_array
    }
}

impl BoxNode {
    /// Each slab has its index and its side on `axis`, in order. On the other axes it has those of `all`.
    fn of_slabs(axis: usize, all: &Bounds, slabs: &[(u64, Range<usize>)]) -> Self {
        let mut bounds = all.clone();
        bounds[axis] = slabs[0].1.start..slabs[slabs.len() - 1].1.end;
        if let [(index, _)] = slabs {
            return Self { bounds, content: BoxContent::Leaf(*index) };
        }
        let (first, second) = slabs.split_at(slabs.len() / 2);
        let children = [Self::of_slabs(axis, all, first), Self::of_slabs(axis, all, second)];
        Self { bounds, content: BoxContent::Children(Box::new(children)) }
    }

    /// Halves the boxes along the axis on which they are spread widest, for their size.
    fn build(leaves: &mut [(u64, Bounds)]) -> Self {
        if let [(index, bounds)] = leaves {
            return Self { bounds: bounds.clone(), content: BoxContent::Leaf(*index) };
        }
        let mut bounds = leaves[0].1.clone();
        let mut total_lens: Dims<f64> = Dims::from_elem(0.0, bounds.len());
        for (_, leaf) in leaves.iter() {
            for (axis, side) in leaf.iter().enumerate() {
                bounds[axis] = bounds[axis].start.min(side.start)..bounds[axis].end.max(side.end);
                total_lens[axis] += side.len() as f64;
            }
        }
        let spread = |axis: usize| bounds[axis].len() as f64 / total_lens[axis];
        let middle = leaves.len() / 2;
        if let Some(axis) = (0..bounds.len()).rev().max_by(|&a, &b| spread(a).total_cmp(&spread(b))) {
            leaves.select_nth_unstable_by_key(middle, |(index, leaf)| (leaf[axis].start, *index));
        }
        let (first, second) = leaves.split_at_mut(middle);
        Self { bounds, content: BoxContent::Children(Box::new([Self::build(first), Self::build(second)])) }
    }

    /// Fails if a box below this node overlaps the one with `index` and `bounds`.
    fn check_apart(&self, index: u64, bounds: &[Range<usize>], visits_left: &mut usize) -> Result<()> {
        if *visits_left == 0 {
            bail!(LimitExceeded, "its pieces are too entangled to check that they do not overlap");
        }
        *visits_left -= 1;
        if self.bounds.iter().zip(bounds).any(|(a, b)| a.end <= b.start || b.end <= a.start) {
            return Ok(());
        }
        match &self.content {
            BoxContent::Leaf(own) if *own == index => Ok(()),
            BoxContent::Leaf(_) => bail!(Corrupt, "its pieces {} and {} overlap", text(bounds), text(&self.bounds)),
            BoxContent::Children(children) => {
                children.iter().try_for_each(|child| child.check_apart(index, bounds, visits_left))
            }
        }
    }
}

/// Writes a box as the slice that selects it: `[0:4, 2:3]`.
pub(crate) fn text(bounds: &[Range<usize>]) -> String {
    let sides: Vec<_> = bounds.iter().map(|side| format!("{}:{}", side.start, side.end)).collect();
    format!("[{}]", sides.join(", "))
}
