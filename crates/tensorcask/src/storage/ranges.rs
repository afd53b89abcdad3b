//! Merging ranges of a file that are cheaper to read as one.

use std::ops::Range;

/// Which ranges become one read.
#[derive(Clone, Copy)]
pub(crate) struct Coalescing {
    pub(crate) max_gap: u64,
    pub(crate) max_len: u64,
}

impl Coalescing {
    /// Covers `ranges`, which are sorted by their starts, with disjoint reads of at most `max_len` bytes.
    ///
    /// A range has a tag, which `tag_at` adapts for a read that begins so many bytes into it. `join` returns the tag for
    /// two ranges together, or `None` to keep them apart.
    pub(crate) fn coalesce<T>(
        self,
        ranges: impl IntoIterator<Item = (Range<u64>, T)>,
        tag_at: impl Fn(&T, u64) -> T,
        join: impl Fn(&T, &T) -> Option<T>,
    ) -> Vec<(Range<u64>, T)> {
        let mut reads: Vec<(Range<u64>, T)> = Vec::new();
        for (range, tag) in ranges {
            let mut rest = range.clone();
            if let Some((last, last_tag)) = reads.last_mut() {
                let limit = last.start + self.max_len;
                // A range that one read can hold is not cut in two.
                let fits = range.end <= limit || range.end - range.start > self.max_len;
                let is_near = range.start <= last.end + self.max_gap && range.start < limit;
                if let Some(joined) = join(last_tag, &tag).filter(|_| is_near && fits) {
                    last.end = last.end.max(range.end).min(limit);
                    *last_tag = joined;
                }
                rest.start = rest.start.max(last.end);
            }
            for start in rest.clone().step_by(self.max_len as usize) {
                reads.push((start..rest.end.min(start + self.max_len), tag_at(&tag, start - range.start)));
            }
        }
        reads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reads_are_disjoint_and_short_and_cover_every_range() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let rules = Coalescing { max_gap: rng.u64(..8), max_len: rng.u64(1..40) };
            let starts: Vec<_> = (0..rng.usize(..12)).map(|_| rng.u64(..200)).collect();
            let mut ranges: Vec<_> = starts.into_iter().map(|start| start..start + rng.u64(..50)).collect();
            ranges.sort_by_key(|range| range.start);
            let reads = rules.coalesce(ranges.iter().map(|range| (range.clone(), ())), |(), _| (), |(), ()| Some(()));
            assert!(reads.iter().all(|(read, ())| (1..=rules.max_len).contains(&(read.end - read.start))));
            assert!(reads.array_windows().all(|[(first, ()), (second, ())]| first.end <= second.start));
            assert!(ranges.into_iter().flatten().all(|byte| reads.iter().any(|(read, ())| read.contains(&byte))));
        }
    }
}
