//! How the elements of two dtypes are compared.

use crate::{
    dtype::DType,
    inspect::numbers::{is_integer, typed, working_dtype},
    kernels::{
        deviations::{Deviations, Tolerance, distance},
        products::Products,
    },
};

/// The bytes of an x86 long double that are not padding.
const LONG_DOUBLE_BYTES: usize = 10;
/// Runs of this many bytes that are the same on both sides are not looked into.
const RUN: usize = 32 << 10;

/// What has been found in some elements of a pair.
#[derive(Clone, Copy, Default)]
pub(super) struct Found {
    pub(super) deviations: Deviations,
    /// Of the pieces that differ, and of no others unless that was asked for.
    pub(super) products: Products,
    pub(super) lacks_products: bool,
}

impl Found {
    /// Adds that of later elements.
    pub(super) fn merge(&mut self, later: Self) {
        self.deviations.merge(later.deviations);
        self.products.merge(later.products);
        self.lacks_products |= later.lacks_products;
    }
}

pub(super) struct Method {
    /// What each side is cast to. Both have the same size.
    pub(super) dtypes: [DType; 2],
    /// `None` for dtypes that are not computed on.
    tolerance: Option<Tolerance>,
}

/// Whether two elements, or blocks of a packed dtype, are the same apart from padding.
fn is_same(dtype: &DType, a: &[u8], b: &[u8]) -> bool {
    match dtype {
        _ if a == b => true,
        DType::LongDouble | DType::ComplexLongDouble => {
            a.chunks(16).zip(b.chunks(16)).all(|(a, b)| a[..LONG_DOUBLE_BYTES] == b[..LONG_DOUBLE_BYTES])
        }
        DType::Record(record) => record.fields().iter().all(|field| {
            let (item, count) = (field.dtype().block().1, field.shape().iter().product());
            let [a, b] = [a, b].map(|bytes| bytes[field.offset()..].chunks(item.max(1)).take(count));
            item == 0 || a.zip(b).all(|(a, b)| is_same(field.dtype(), a, b))
        }),
        _ => false,
    }
}

/// An element of 64 bits, as a whole number and what is left of it. The sum is exact.
fn split(dtype: &DType, bits: u64) -> (i128, f64) {
    match (dtype, f64::from_bits(bits)) {
        (DType::Int64, _) => ((bits as i64).into(), 0.0),
        (DType::UInt64, _) => (bits.into(), 0.0),
        (_, float) if float.abs() < 1e30 => (float as i128, float.fract()),
        (_, float) => (0, float),
    }
}

impl Method {
    /// `None` if the elements cannot be compared.
    pub(super) fn between(stored: [&DType; 2], tolerance: Tolerance) -> Option<Self> {
        let [Some(a), Some(b)] = stored.map(working_dtype) else {
            return (stored[0] == stored[1]).then(|| Self { dtypes: stored.map(DType::clone), tolerance: None });
        };
        // These hold identifiers, counts and times, in which an error does not become small beside a large value.
        let is_wide_integer = stored.into_iter().all(is_integer) && (is_integer(&a) || is_integer(&b));
        let relative = if is_wide_integer { 0.0 } else { tolerance.relative };
        let dtypes = match [a, b] {
            [a, b] if a == b => [a, b],
            both if both.contains(&DType::Complex128) => [DType::Complex128, DType::Complex128],
            both => both.map(|dtype| if dtype == DType::Float32 { DType::Float64 } else { dtype }),
        };
        Some(Self { dtypes, tolerance: Some(Tolerance { relative, ..tolerance }) })
    }

    /// Compares the same whole elements of both sides, which start `offset` bytes into the tensors.
    pub(super) fn compare(&self, offset: u64, bytes: [&[u8]; 2]) -> Found {
        let deviations = self.deviations(offset, bytes);
        // Most comparisons find no difference, and need no norms.
        let differs = deviations.absolute.error > 0.0;
        let products = if differs { self.products(bytes) } else { Products::default() };
        Found { deviations, products, lacks_products: !differs }
    }

    pub(super) fn is_numeric(&self) -> bool {
        self.tolerance.is_some()
    }

    /// For a method that [`is_numeric`](Self::is_numeric). A complex number counts as two real ones.
    pub(super) fn products(&self, [a, b]: [&[u8]; 2]) -> Products {
        match &self.dtypes {
            [DType::Float32, _] => Products::of_floats::<f32>(&typed(a), &typed(b)),
            [DType::Float64, DType::Float64] | [DType::Complex128, _] => {
                Products::of_floats::<f64>(&typed(a), &typed(b))
            }
            [left, right] => Products::of(typed(a).iter().zip(&*typed(b)).map(|(&a, &b)| {
                let (a, b) = (split(left, a), split(right, b));
                [a.0 as f64 + a.1, b.0 as f64 + b.1, (a.0 - b.0) as f64 + (a.1 - b.1)]
            })),
        }
    }

    fn deviations(&self, offset: u64, [a, b]: [&[u8]; 2]) -> Deviations {
        let (elements, item) = self.dtypes[0].block();
        let run = RUN.next_multiple_of(item.max(1));
        let mut found = Deviations::default();
        for (number, (a, b)) in a.chunks(run).zip(b.chunks(run)).enumerate() {
            if self.dtypes[0] != self.dtypes[1] || a != b {
                let start = (offset + (number * run) as u64) / item as u64 * elements as u64;
                self.compare_run(start, a, b, &mut found);
            }
        }
        found
    }

    fn compare_run(&self, start: u64, a: &[u8], b: &[u8], found: &mut Deviations) {
        let Some(tolerance) = self.tolerance else {
            let (dtype, (elements, item)) = (&self.dtypes[0], self.dtypes[0].block());
            let blocks = a.chunks(item).zip(b.chunks(item)).filter(|(a, b)| !is_same(dtype, a, b)).count();
            found.out_of_tolerance += (blocks * elements) as u64;
            return;
        };
        match &self.dtypes {
            [DType::Float32, _] => found.include_floats::<f32>((&typed(a), &typed(b)), start, tolerance),
            [DType::Float64, DType::Float64] => found.include_floats::<f64>((&typed(a), &typed(b)), start, tolerance),
            [DType::Complex128, _] => {
                found.include((&typed(a), &typed(b)), start, tolerance, |a: [f64; 2], b: [f64; 2]| {
                    let magnitude = b[0].hypot(b[1]);
                    (
                        distance(a[0], b[0]).hypot(distance(a[1], b[1])),
                        if magnitude.is_finite() { magnitude } else { 0.0 },
                    )
                })
            }
            [left, right] => found.include((&typed(a), &typed(b)), start, tolerance, |a: u64, b: u64| {
                let (a, b) = (split(left, a), split(right, b));
                (distance((a.0 - b.0) as f64 + a.1, b.1), (b.0 as f64 + b.1).abs())
            }),
        }
    }
}
