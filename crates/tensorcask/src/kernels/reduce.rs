//! Counts, extremes, moments and histograms of a few thousand floats, which stay in the L1 cache from one to the next.
//!
//! Sums run in a fixed number of lanes, so that every CPU adds in the same order.

use std::ops::{Add, Mul, Sub};

use super::simd::reduced;

const LANES: usize = 16;
/// One more than the highest number that a bin can have.
pub(crate) const MAX_BINS: usize = 256;

pub(crate) trait Float:
    bytemuck::Pod + PartialOrd + Into<f64> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    /// Rounds to nearest.
    fn of(value: f64) -> Self;
    fn abs(self) -> Self;
    fn floor(self) -> Self;
    /// The value of a whole number from 0 to 255.
    fn to_byte(self) -> u8;
}

macro_rules! float {
    ($($float:ty),*) => {$(
        impl Float for $float {
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn abs(self) -> Self {
                self.abs()
            }

            #[inline(always)]
            fn floor(self) -> Self {
                self.floor()
            }

            /// A saturating cast would not be vectorised.
            #[inline(always)]
            fn to_byte(self) -> u8 {
                (self + 1.0 / Self::EPSILON).to_bits() as u8
            }
        }
    )*};
}

float!(f32, f64);

/// Folds every `LANES`th value into the same lane.
#[inline(always)]
fn fold_lanes<T: Copy, A: Copy>(values: &[T], start: A, step: impl Fn(A, T) -> A) -> [A; LANES] {
    let (rows, rest) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for row in rows {
        for lane in 0..LANES {
            lanes[lane] = step(lanes[lane], row[lane]);
        }
    }
    // A copy, since indexing by a length that is not known would keep the lanes out of registers.
    let mut last = std::hint::black_box(lanes);
    last.iter_mut().zip(rest).for_each(|(lane, &value)| *lane = step(*lane, value));
    last
}

#[inline(always)]
fn sum_of<F: Float>(values: &[F], term: impl Fn(f64) -> f64) -> f64 {
    fold_lanes(values, 0.0, |sum, value| sum + term(value.into())).iter().sum()
}

#[inline(always)]
fn extreme<F: Float>(values: &[F], start: f64, beats: impl Fn(F, F) -> bool) -> F {
    let pick = |best: F, value: F| if beats(value, best) { value } else { best };
    fold_lanes(values, F::of(start), pick).into_iter().fold(F::of(start), pick)
}

/// The numbers of finite values and of zeros.
pub(crate) fn count_finite_and_zero<F: Float>(values: &[F]) -> (u32, u32) {
    reduced(
        #[inline(always)]
        || {
            let (mut finite, mut zeros) = (0u32, 0u32);
            for &value in values {
                finite += u32::from(value.abs() < F::of(f64::INFINITY));
                zeros += u32::from(value == F::of(0.0));
            }
            (finite, zeros)
        },
    )
}

/// The least value, the greatest, and the sum.
pub(crate) fn range_and_sum<F: Float>(values: &[F]) -> (f64, f64, f64) {
    reduced(
        #[inline(always)]
        || {
            let min = extreme(values, f64::INFINITY, |value, best| value < best);
            let greatest = extreme(values, f64::NEG_INFINITY, |value, best| value > best);
            (min.into(), greatest.into(), sum_of(values, |value| value))
        },
    )
}

/// The sum of the distances from `centre`, each times `scale`, and the sum of their squares.
pub(crate) fn moments<F: Float>(values: &[F], centre: f64, scale: f64) -> (f64, f64) {
    reduced(
        #[inline(always)]
        || {
            let scaled_centre = centre * scale;
            let distance = |value: f64| value * scale - scaled_centre;
            (sum_of(values, distance), sum_of(values, |value| distance(value) * distance(value)))
        },
    )
}

/// Counts each value in bin `floor(value / width) - first`, which `counts` must have. `width` is a power of two.
pub(crate) fn count_bins<F: Float>(values: &[F], width: f64, first: f64, counts: &mut [u64]) {
    let (scale, width, first) = (F::of(1.0 / width), F::of(width), F::of(first));
    // Neighbours often share a bin, and would wait for each other on one counter.
    let mut tables = [[0u32; MAX_BINS]; 4];
    let mut bins = [0u8; 1024];
    for values in values.chunks(bins.len()) {
        let bins = &mut bins[..values.len()];
        reduced(
            #[inline(always)]
            || {
                for (bin, &value) in bins.iter_mut().zip(values) {
                    let whole = (value * scale).floor();
                    // A tiny negative value underflows to 0.
                    let overshoot = if whole * width > value { F::of(1.0) } else { F::of(0.0) };
                    *bin = (whole - first - overshoot).to_byte();
                }
            },
        );
        let (rows, rest) = bins.as_chunks::<8>();
        for row in rows {
            row.iter().enumerate().for_each(|(at, &bin)| tables[at % 4][usize::from(bin)] += 1);
        }
        rest.iter().for_each(|&bin| tables[0][usize::from(bin)] += 1);
    }
    for (bin, count) in counts.iter_mut().enumerate() {
        *count += tables.iter().map(|table| u64::from(table[bin])).sum::<u64>();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cpu_gives_the_same_bits() {
        let mut rng = fastrand::Rng::with_seed(1);
        let values: Vec<f32> = (0..3001).map(|_| (rng.f32() - 0.5).powi(9)).collect();
        let mut results = Vec::new();
        crate::kernels::simd::at_each_level(|| {
            let mut counts = [0; 16];
            count_bins(&values, 1.0 / 4096.0, -8.0, &mut counts);
            results.push((range_and_sum(&values), moments(&values, 1e-4, 4096.0), counts));
        });
        results.iter().for_each(|result| assert_eq!(*result, results[0]));
        assert_eq!(results[0].2.iter().sum::<u64>(), 3001);
    }
}
