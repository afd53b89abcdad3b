//! The sums of products that give the relative L2 error and the cosine of two runs of numbers.

use super::{reduce::Float, simd::reduced};

/// Sums run in a fixed number of lanes, so that every CPU adds in the same order.
const LANES: usize = 8;
/// Within these bounds, no square that counts has underflowed, and no total will overflow.
const SAFE_SUMS: std::ops::Range<f64> = 1e-200..1e200;

/// Of a value, its reference and their distance.
type Element = [f64; 3];

/// A NaN or an infinity takes no part if both sides have it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Products {
    /// What all numbers have been divided by. It is 0 if they are all 0.
    scale: f64,
    /// Of `a * a`, `b * b`, `(a - b) * (a - b)` and `a * b`.
    sums: [f64; 4],
    /// Whether only one side has a NaN or that infinity somewhere.
    is_infinitely_far: bool,
}

#[inline(always)]
fn terms([a, b, distance]: Element) -> [f64; 4] {
    [a * a, b * b, distance * distance, a * b]
}

impl Products {
    pub(crate) fn of_floats<F: Float>(values: &[F], references: &[F]) -> Self {
        let element = |a: F, b: F| [a.into(), b.into(), a.into() - b.into()];
        let ((rows, rest), (reference_rows, reference_rest)) =
            (values.as_chunks::<LANES>(), references.as_chunks::<LANES>());
        let lanes = reduced(
            #[inline(always)]
            || {
                let mut lanes = [[0.0; LANES]; 4];
                for (row, reference_row) in rows.iter().zip(reference_rows) {
                    for lane in 0..LANES {
                        let terms = terms(element(row[lane], reference_row[lane]));
                        for sum in 0..4 {
                            lanes[sum][lane] += terms[sum];
                        }
                    }
                }
                lanes
            },
        );
        let mut sums = lanes.map(|lanes| lanes.iter().sum());
        for (&a, &b) in rest.iter().zip(reference_rest) {
            sums.iter_mut().zip(terms(element(a, b))).for_each(|(sum, term)| *sum += term);
        }
        if SAFE_SUMS.contains(&(sums[0] + sums[1])) {
            return Self { scale: 1.0, sums, is_infinitely_far: false };
        }
        Self::of(values.iter().zip(references).map(|(&a, &b)| element(a, b)))
    }

    /// For elements of any magnitude.
    pub(crate) fn of(elements: impl Iterator<Item = Element> + Clone) -> Self {
        let is_finite = |[a, b, _]: &Element| a.is_finite() && b.is_finite();
        let mut products = Self::default();
        for element @ [a, b, _] in elements.clone() {
            if is_finite(&element) {
                products.scale = products.scale.max(a.abs()).max(b.abs());
            } else if a != b && !(a.is_nan() && b.is_nan()) {
                products.is_infinitely_far = true;
            }
        }
        let scale = products.scale;
        for [a, b, distance] in elements.filter(is_finite).take_while(|_| scale > 0.0) {
            let distance = if distance.is_finite() { distance / scale } else { a / scale - b / scale };
            products.sums.iter_mut().zip(terms([a / scale, b / scale, distance])).for_each(|(sum, term)| *sum += term);
        }
        products
    }

    pub(crate) fn merge(&mut self, other: Self) {
        let scale = self.scale.max(other.scale);
        if scale > 0.0 {
            let [ours, theirs] = [self.scale / scale, other.scale / scale];
            self.sums = std::array::from_fn(|at| self.sums[at] * ours * ours + other.sums[at] * theirs * theirs);
        }
        self.scale = scale;
        self.is_infinitely_far |= other.is_infinitely_far;
    }

    /// `‖a - b‖ / ‖b‖`.
    pub(crate) fn relative_l2(&self) -> f64 {
        match self.sums {
            _ if self.is_infinitely_far => f64::INFINITY,
            [_, _, 0.0, _] => 0.0,
            [_, reference, distance, _] => distance.sqrt() / reference.sqrt(),
        }
    }

    /// `None` if a side is all zeros, or is infinitely far from the other.
    pub(crate) fn cosine(&self) -> Option<f64> {
        let [a, b, _, dot] = self.sums;
        (a > 0.0 && b > 0.0 && !self.is_infinitely_far).then(|| (dot / a.sqrt() / b.sqrt()).clamp(-1.0, 1.0))
    }
}
