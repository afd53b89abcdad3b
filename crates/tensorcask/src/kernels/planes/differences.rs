//! Repeated differences of wrapping integers, in place.

use crate::kernels::simd::{accumulate_u32, vectorized};

/// Whether words of so many bytes can be differenced.
pub(crate) fn supports(width: usize) -> bool {
    matches!(width, 1 | 2 | 4 | 8)
}

/// Runs `$body` with `$word` as the unsigned type of `$width` bytes.
macro_rules! with_word {
    ($bytes:ident, $width:expr, $word:ident => $body:block) => {
        with_word!($bytes, $width, $word => $body, 1 u8, 2 u16, 4 u32, 8 u64)
    };
    ($bytes:ident, $width:expr, $word:ident => $body:block, $($size:literal $type:ty),+) => {
        vectorized(
            &[],
            $bytes,
            #[inline(always)]
            move |_, $bytes| match $width {
                $($size => {
                    type $word = $type;
                    $body
                })+
                _ => unreachable!("the caller checks the width"),
            },
        )
    };
}

/// Takes differences `order` times. Each pass leaves one more word at the front as it is; the words after those are
/// then zigzag-coded, so that small negative ones have zeros in their high bytes. There must be `order` words or more.
pub(crate) fn take(bytes: &mut [u8], width: usize, order: usize) {
    with_word!(bytes, width, Word => {
        let words = bytes.as_chunks_mut().0;
        for pass in 0..order {
            let mut previous = Word::from_le_bytes(words[pass]);
            for word in &mut words[pass + 1..] {
                let value = Word::from_le_bytes(*word);
                *word = value.wrapping_sub(previous).to_le_bytes();
                previous = value;
            }
        }
        for word in &mut words[order..] {
            let value = Word::from_le_bytes(*word);
            *word = (value << 1 ^ (value >> (Word::BITS - 1)).wrapping_neg()).to_le_bytes();
        }
    });
}

/// Undoes [`take`].
pub(crate) fn sum(bytes: &mut [u8], width: usize, order: usize) {
    with_word!(bytes, width, Word => {
        let words = bytes.as_chunks_mut().0;
        for word in &mut words[order..] {
            let value = Word::from_le_bytes(*word);
            *word = (value >> 1 ^ (value & 1).wrapping_neg()).to_le_bytes();
        }
        for pass in (0..order).rev() {
            let summed = if width == 4 { accumulate_u32(words[pass..].as_flattened_mut()) } else { 0 };
            let mut total: Word = 0;
            for word in &mut words[pass + summed.saturating_sub(1)..] {
                total = total.wrapping_add(Word::from_le_bytes(*word));
                *word = total.to_le_bytes();
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sum_undoes_take_at_any_length() {
        crate::kernels::simd::at_each_level(|| {
            let mut rng = fastrand::Rng::with_seed(1);
            for (width, order) in [1, 2, 4, 8].into_iter().flat_map(|width| [1, 2, 6].map(|order| (width, order))) {
                for count in order..50 {
                    let words: Vec<u8> = (0..count * width).map(|_| rng.u8(..)).collect();
                    let mut bytes = words.clone();
                    take(&mut bytes, width, order);
                    sum(&mut bytes, width, order);
                    assert_eq!(bytes, words);
                }
            }
        });
    }
}
