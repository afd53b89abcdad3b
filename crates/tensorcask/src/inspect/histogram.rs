//! Exact histograms in one pass, without knowing the range beforehand.
//!
//! Bins are a power of two wide and start at multiples of that width, so narrow bins always add up to wider ones.

use crate::kernels::reduce::{Float, count_bins};

/// The counts of a tensor's finite values in bins of equal width. Each bin has its lower edge, but not its upper.
///
/// ```
/// use tensorcask::{LazyTensor, Tensor};
///
/// let stats = LazyTensor::from(Tensor::from_vec(vec![true, true, false], &[3])?).stats()?;
/// assert_eq!((stats.histogram().counts(), stats.histogram().edges()), (&[1, 2][..], vec![0.0, 1.0, 2.0]));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    /// A bin is 2 to this power wide.
    exponent: i32,
    /// The lower edge of the first bin, in widths.
    first: i64,
    counts: Vec<u64>,
}

/// How fine a histogram may be.
#[derive(Clone, Copy)]
pub(super) struct Binning {
    pub(super) most_bins: usize,
    pub(super) is_integer: bool,
    /// Whether the values are float32.
    pub(super) is_single: bool,
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The exponent of the highest power of two that is not above the magnitude; -1023 for 0.
fn exponent_of(value: f64) -> i32 {
    (value.abs().to_bits() >> 52) as i32 - 1023
}

fn bin_of(value: f64, exponent: i32) -> i64 {
    let whole = (value / power_of_two(exponent)).floor();
    whole as i64 - i64::from(whole * power_of_two(exponent) > value)
}

impl Binning {
    /// The finest empty bins over a range. A wider range never gets finer ones.
    fn cover(&self, min: f64, max: f64) -> Histogram {
        let (digits, lowest) = if self.is_single { (23, -126) } else { (52, -1022) };
        let lowest = if self.is_integer { 0 } else { lowest };
        let resolution = exponent_of(min).max(exponent_of(max)) - digits;
        let too_fine = exponent_of(max / 2.0 - min / 2.0) - self.most_bins.ilog2() as i32;
        let mut exponent = too_fine.max(resolution).max(lowest);
        loop {
            let first = bin_of(min, exponent);
            let bins = (bin_of(max, exponent) - first) as usize + 1;
            if bins <= self.most_bins {
                return Histogram { exponent, first, counts: vec![0; bins] };
            }
            exponent += 1;
        }
    }

    /// Counts finite values, of which `min` and `max` are the extremes.
    pub(super) fn count<F: Float>(&self, values: &[F], min: f64, max: f64) -> Histogram {
        let mut histogram = self.cover(min, max);
        count_bins(values, histogram.bin_width(), histogram.first as f64, &mut histogram.counts);
        histogram
    }

    /// Adds two histograms, whose values lie from `min` to `max`.
    pub(super) fn merge(&self, parts: [&Histogram; 2], min: f64, max: f64) -> Histogram {
        let mut sum = self.cover(min, max);
        for part in parts {
            let shift = (sum.exponent - part.exponent).min(63);
            for (bin, count) in (part.first..).zip(&part.counts) {
                sum.counts[((bin >> shift) - sum.first) as usize] += count;
            }
        }
        sum
    }
}

impl Histogram {
    pub(super) const EMPTY: &Self = &Self { exponent: 0, first: 0, counts: Vec::new() };

    /// The number of values in each bin. There are no bins if there are no finite values.
    pub fn counts(&self) -> &[u64] {
        &self.counts
    }

    /// The edges of the bins, of which there is one more than there are bins, or none.
    pub fn edges(&self) -> Vec<f64> {
        let edges = self.counts.len() + usize::from(!self.counts.is_empty());
        (self.first..).take(edges).map(|edge| edge as f64 * self.bin_width()).collect()
    }

    /// The histogram of so many copies of the values.
    pub(super) fn times(mut self, copies: u64) -> Self {
        self.counts.iter_mut().for_each(|count| *count *= copies);
        self
    }

    pub(super) fn bin_width(&self) -> f64 {
        power_of_two(self.exponent)
    }
}
