//! Fetches elements whose axes may have lists of offsets: what [`Block`] does for strides alone.

use std::{cmp::Reverse, ops::Range};

use crate::{
    buffer::with_scratch,
    engine::fetch::{Block, MAX_GAP, READ_COST, STAGE},
    error::Result,
    kernels::{ListedAxis, Offsets, copy_listed},
    layout::Dims,
    storage::Reader,
};

/// Every combination of positions on `axes`, with its place in the source and in the destination.
#[derive(Clone)]
pub(super) struct Gather {
    item: usize,
    src: isize,
    dst: isize,
    /// None has length 1, and all have a stride in the destination.
    axes: Dims<ListedAxis>,
}

/// The reads that a gather takes: one for each combination of positions on its outer axes.
pub(super) struct Runs {
    /// In the order of the destination.
    outer: Dims<ListedAxis>,
    /// For each axis of the gather, whether it is among them.
    is_outer: Dims<bool>,
    /// Where a run starts, before the offsets of the outer axes are added.
    start: isize,
    /// The bytes of a run, gaps included.
    span: u64,
}

impl Runs {
    fn count(&self) -> u64 {
        self.outer.iter().map(|axis| axis.len as u64).product()
    }

    /// What reading them costs, in bytes copied.
    pub(super) fn cost(&self) -> u64 {
        self.count().saturating_mul(self.span + READ_COST)
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        (0..self.count()).map(|number| self.range(number))
    }

    pub(super) fn into_ranges(self) -> impl Iterator<Item = Range<u64>> {
        (0..self.count()).map(move |number| self.range(number))
    }

    fn range(&self, mut number: u64) -> Range<u64> {
        let mut start = self.start;
        for axis in self.outer.iter().rev() {
            start += axis.src.at((number % axis.len as u64) as usize);
            number /= axis.len as u64;
        }
        start as u64..start as u64 + self.span
    }

    /// Reads the runs one after the other into `dst`.
    fn read(&self, reader: &dyn Reader, mut dst: &mut [u8]) -> Result<()> {
        let (mut reads, mut ranges) = (Vec::new(), self.ranges().peekable());
        while let Some(Range { start, mut end }) = ranges.next() {
            while let Some(next) = ranges.next_if(|next| next.start == end) {
                end = next.end;
            }
            let bytes;
            (bytes, dst) = dst.split_at_mut((end - start) as usize);
            reads.push((start, bytes));
        }
        reads.sort_by_key(|(start, _)| *start);
        reader.read_many(&mut reads)
    }
}

impl Gather {
    /// Elements that go to a row-major destination of their own shape. Each axis has its offsets and its length.
    pub(super) fn packed(item: usize, src: isize, axes: impl DoubleEndedIterator<Item = (Offsets, usize)>) -> Self {
        let mut gather = Self { item, src, dst: 0, axes: Dims::new() };
        let mut stride = item;
        for (src, len) in axes.rev() {
            if len == 1 {
                gather.src += src.at(0);
                continue;
            }
            gather.axes.push(ListedAxis { len, src, dst: Offsets::Stride(stride as isize) });
            stride *= len;
        }
        gather.axes.reverse();
        gather
    }

    /// Whether the elements lie in the source just as they will in the destination.
    pub(super) fn is_plain_copy(&self) -> bool {
        self.axes.iter().all(is_unmoved)
    }

    /// Takes the axes from the densest on into a run, for as long as their gaps are cheaper to read than to skip.
    pub(super) fn runs(&self) -> Runs {
        self.runs_where(|_, spacing, span| spacing <= span + MAX_GAP)
    }

    /// Runs in which no gap is longer than `max_gap`.
    pub(super) fn runs_with_gaps(&self, max_gap: u64) -> Runs {
        self.runs_where(|axis, spacing, span| matches!(axis.src, Offsets::Stride(_)) && spacing <= span + max_gap)
    }

    /// `joins` is given an axis, the mean distance between its positions, and the bytes of the run so far.
    fn runs_where(&self, joins: impl Fn(&ListedAxis, u64, u64) -> bool) -> Runs {
        let extremes: Dims<_> = self.axes.iter().map(|axis| axis.src.extremes(axis.len)).collect();
        let reach = |axis: usize| extremes[axis].1.abs_diff(extremes[axis].0) as u64;
        let spacing = |axis: usize| reach(axis) / (self.axes[axis].len as u64 - 1);
        let mut order: Dims<usize> = (0..self.axes.len()).collect();
        order.sort_by_key(|&axis| spacing(axis));
        let (mut start, mut span) = (self.src, self.item as u64);
        let mut is_outer = Dims::from_elem(true, self.axes.len());
        for axis in order {
            if !joins(&self.axes[axis], spacing(axis), span) {
                break;
            }
            is_outer[axis] = false;
            start += extremes[axis].0;
            span += reach(axis);
        }
        let outer = self.axes.iter().zip(&is_outer).filter(|(_, is_outer)| **is_outer).map(|(axis, _)| axis.clone());
        Runs { outer: outer.collect(), is_outer, start, span }
    }

    pub(super) fn copy(&self, src: &[u8], dst: &mut [u8]) {
        copy_listed(self.item, &self.axes, src, self.src, dst, self.dst);
    }

    /// Fills its places in `dst`. With `may_jump`, reads need not go upwards.
    pub(super) fn fetch(mut self, reader: &dyn Reader, may_jump: bool, dst: &mut [u8]) -> Result<()> {
        if let Some(axes) = self.axes.iter().map(ListedAxis::as_strided).collect() {
            let block = Block { item: self.item, axes, src: self.src as i64, dst: self.dst as i64 };
            return block.fetch(reader, may_jump, dst);
        }
        let runs = self.runs();
        if self.is_made_of(&runs) {
            return runs.read(reader, &mut dst[self.dst as usize..]);
        }
        if runs.count().saturating_mul(runs.span.max(64)) > STAGE {
            return self.halves().into_iter().try_for_each(|half| half.fetch(reader, may_jump, dst));
        }
        with_scratch((runs.count() * runs.span) as usize, |stage| {
            runs.read(reader, stage)?;
            let mut stride = runs.span as usize;
            for (axis, _) in self.axes.iter_mut().zip(&runs.is_outer).rev().filter(|(_, is_outer)| **is_outer) {
                axis.src = Offsets::Stride(stride as isize);
                stride *= axis.len;
            }
            self.src -= runs.start;
            self.copy(stage, dst);
            Ok(())
        })
    }

    /// Whether the destination is just these runs, one after the other.
    fn is_made_of(&self, runs: &Runs) -> bool {
        let outer = runs.outer.len();
        let mut stride = self.item as isize;
        let is_packed = self.axes.iter().rev().all(|axis| {
            let follows = axis.dst.at(1) == stride;
            stride *= axis.len as isize;
            follows
        });
        is_packed
            && runs.is_outer[..outer].iter().all(|&is_outer| is_outer)
            && self.axes[outer..].iter().all(is_unmoved)
    }

    /// Cuts the axis that reaches furthest in the source. The lower half comes first.
    fn halves(&self) -> [Self; 2] {
        let reach = |axis: &ListedAxis| {
            let (low, high) = axis.src.extremes(axis.len);
            high.abs_diff(low)
        };
        let number = (0..self.axes.len()).min_by_key(|&number| Reverse(reach(&self.axes[number]))).unwrap_or(0);
        let axis = &self.axes[number];
        let mut halves = [0..axis.len / 2, axis.len / 2..axis.len].map(|positions| {
            let mut half = self.clone();
            let (start, src) = axis.src.slice(positions.clone());
            half.src += start;
            half.dst += axis.dst.at(positions.start);
            half.axes[number] = ListedAxis { len: positions.len(), src, dst: axis.dst.clone() };
            half.axes.retain(|axis| axis.len > 1);
            half
        });
        if matches!(axis.src, Offsets::Stride(..0)) {
            halves.reverse();
        }
        halves
    }
}

fn is_unmoved(axis: &ListedAxis) -> bool {
    axis.as_strided().is_some_and(|axis| axis.src == axis.dst)
}
