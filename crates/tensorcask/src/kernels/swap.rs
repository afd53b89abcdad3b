//! Changes of byte order.

use std::ops::Range;

use super::simd::vectorized;

/// The bytes to reverse in each element to make it native-endian.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Swap {
    /// Every unit of this size.
    Units(usize),
    /// Some fields of records of this size.
    Fields(usize, Vec<(Range<usize>, Swap)>),
}

impl Swap {
    pub(crate) fn unit(&self) -> usize {
        let (Self::Units(unit) | Self::Fields(unit, _)) = self;
        *unit
    }

    /// `data` holds whole units.
    pub(crate) fn apply(&self, data: &mut [u8]) {
        match self {
            Self::Units(unit) => swap_bytes(*unit, data),
            Self::Fields(size, fields) => data
                .chunks_exact_mut((*size).max(1))
                .for_each(|record| fields.iter().for_each(|(range, swap)| swap.apply(&mut record[range.clone()]))),
        }
    }
}

/// Reverses the bytes of each `unit` in `data`, which holds whole units.
fn swap_bytes(unit: usize, data: &mut [u8]) {
    assert!(data.len().is_multiple_of(unit), "{} bytes are not whole units of {unit}", data.len());
    match unit {
        1 => {}
        2 => swap_each(data, |bytes| u16::from_le_bytes(bytes).to_be_bytes()),
        4 => swap_each(data, |bytes| u32::from_le_bytes(bytes).to_be_bytes()),
        8 => swap_each(data, |bytes| u64::from_le_bytes(bytes).to_be_bytes()),
        16 => swap_each(data, |bytes| u128::from_le_bytes(bytes).to_be_bytes()),
        _ => data.chunks_exact_mut(unit).for_each(<[u8]>::reverse),
    }
}

fn swap_each<const UNIT: usize>(data: &mut [u8], reversed: impl Fn([u8; UNIT]) -> [u8; UNIT]) {
    vectorized(
        &[],
        data,
        #[inline(always)]
        |_, data| {
            for unit in data.as_chunks_mut().0 {
                *unit = reversed(*unit);
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::simd::at_each_level;

    #[test]
    fn reverses_each_unit_at_any_length_and_alignment() {
        let mut rng = fastrand::Rng::with_seed(1);
        at_each_level(|| {
            for unit in [1, 2, 4, 8, 12, 16] {
                for count in 0..100 {
                    let skip = rng.usize(..16);
                    let mut data: Vec<u8> = (0..skip + count * unit).map(|_| rng.u8(..)).collect();
                    let mut expected = data.clone();
                    expected[skip..].chunks_mut(unit).for_each(<[u8]>::reverse);
                    swap_bytes(unit, &mut data[skip..]);
                    assert_eq!(data, expected);
                }
            }
        });
    }
}
