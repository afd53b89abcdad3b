//! How far the elements of one run lie from those of another.

use super::{reduce::Float, simd::reduced};

const BATCH: usize = 256;

/// An element is out of tolerance if it lies more than `absolute + relative * |reference|` from its reference.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tolerance {
    pub(crate) relative: f64,
    pub(crate) absolute: f64,
}

/// The largest error so far, and the first position that has it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Worst {
    pub(crate) error: f64,
    pub(crate) position: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Deviations {
    pub(crate) out_of_tolerance: u64,
    pub(crate) absolute: Worst,
    pub(crate) relative: Worst,
}

impl Worst {
    /// An error of NaN, from 0 / 0, is never taken.
    fn include(&mut self, later: Self) {
        if later.error > self.error {
            *self = later;
        }
    }
}

/// The distance between two floats. NaN is at 0 from NaN, and infinitely far from all else.
#[inline(always)]
pub(crate) fn distance(value: f64, reference: f64) -> f64 {
    let is_same = (value == reference) | (value.is_nan() & reference.is_nan());
    let distance = (value - reference).abs();
    let distance = if distance < f64::INFINITY { distance } else { f64::INFINITY };
    if is_same { 0.0 } else { distance }
}

impl Tolerance {
    #[inline(always)]
    fn at(&self, magnitude: f64) -> f64 {
        self.absolute + self.relative * magnitude
    }

    pub(crate) fn is_exceeded(&self, distance: f64, magnitude: f64) -> bool {
        distance > self.at(magnitude) || distance == f64::INFINITY
    }
}

impl Deviations {
    /// Adds elements whose positions count from `start`. `measure` gives the distance of an element from its
    /// reference, and the magnitude of the reference.
    pub(crate) fn include<A: Copy, B: Copy>(
        &mut self,
        (values, references): (&[A], &[B]),
        start: u64,
        tolerance: Tolerance,
        measure: impl Fn(A, B) -> (f64, f64),
    ) {
        for (position, (&value, &reference)) in (start..).zip(values.iter().zip(references)) {
            let (distance, magnitude) = measure(value, reference);
            let relative = if distance == f64::INFINITY { distance } else { distance / magnitude };
            self.out_of_tolerance += u64::from(tolerance.is_exceeded(distance, magnitude));
            self.absolute.include(Worst { error: distance, position });
            self.relative.include(Worst { error: relative, position });
        }
    }

    /// As [`include`](Self::include), for floats. Few batches set a record or hold a NaN, and only those are worth
    /// the divisions and the search for a place.
    pub(crate) fn include_floats<F: Float>(
        &mut self,
        (values, references): (&[F], &[F]),
        start: u64,
        tolerance: Tolerance,
    ) {
        for (number, (values, references)) in values.chunks(BATCH).zip(references.chunks(BATCH)).enumerate() {
            let absolute = self.absolute.error.min(f64::MAX);
            let relative = self.relative.error * (1.0 - 4.0 * f64::EPSILON);
            let (out_of_tolerance, ordinary) = reduced(
                #[inline(always)]
                || {
                    let (mut out_of_tolerance, mut ordinary) = (0, 0);
                    for (&value, &reference) in values.iter().zip(references) {
                        let (distance, magnitude) = ((value.into() - reference.into()).abs(), reference.into().abs());
                        let is_relative_record = distance > relative * magnitude;
                        out_of_tolerance += u64::from(distance > tolerance.at(magnitude));
                        ordinary += u64::from((distance <= absolute) & !is_relative_record);
                    }
                    (out_of_tolerance, ordinary)
                },
            );
            if ordinary == values.len() as u64 {
                self.out_of_tolerance += out_of_tolerance;
            } else {
                let measure = |a: F, b: F| (distance(a.into(), b.into()), b.into().abs());
                self.include((values, references), start + (number * BATCH) as u64, tolerance, measure);
            }
        }
    }

    /// Adds those of later elements.
    pub(crate) fn merge(&mut self, later: Self) {
        self.out_of_tolerance += later.out_of_tolerance;
        self.absolute.include(later.absolute);
        self.relative.include(later.relative);
    }
}
