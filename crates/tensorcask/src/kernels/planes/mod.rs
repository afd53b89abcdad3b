//! Reversible rearrangements that make numbers easier to compress. Words are little-endian and need no alignment.

pub(crate) mod bits;
pub(crate) mod differences;

use super::simd::vectorized;

/// Deals the words of `raw` out to `width` planes that lie end to end in `planes`: plane `p` gets byte `p` of each.
/// With `rotate`, the top 16 bits of each word are first rotated left by one; `width` must then be 2 or 4.
pub(crate) fn split(raw: &[u8], width: usize, rotate: bool, planes: &mut [u8]) {
    assert!(raw.len() == planes.len() && raw.len().is_multiple_of(width) && (!rotate || matches!(width, 2 | 4)));
    let count = raw.len() / width;
    if count == 0 {
        return;
    }
    vectorized(
        raw,
        planes,
        #[inline(always)]
        move |raw, planes| match width {
            1 => planes.copy_from_slice(raw),
            2 => split_2(raw, rotate, planes),
            4 => split_4(raw, rotate, planes),
            8 => split_8(raw, planes),
            _ => {
                for (index, plane) in planes.chunks_exact_mut(count).enumerate() {
                    for (byte, word) in plane.iter_mut().zip(raw.chunks_exact(width)) {
                        *byte = word[index];
                    }
                }
            }
        },
    );
}

/// Undoes [`split`]. The planes may lie anywhere, so that one that was not compressed needs no copy.
pub(crate) fn merge(planes: &[&[u8]], rotate: bool, raw: &mut [u8]) {
    let width = planes.len();
    assert!(planes.iter().all(|plane| plane.len() * width == raw.len()) && (!rotate || matches!(width, 2 | 4)));
    vectorized(
        &[],
        raw,
        #[inline(always)]
        move |_, raw| match *planes {
            [a] => raw.copy_from_slice(a),
            [a, b] => {
                for ((word, &a), &b) in raw.as_chunks_mut().0.iter_mut().zip(a).zip(b) {
                    *word = unrotated(a, b, rotate);
                }
            }
            [a, b, c, d] => {
                for ((((word, &a), &b), &c), &d) in raw.as_chunks_mut().0.iter_mut().zip(a).zip(b).zip(c).zip(d) {
                    let [c, d] = unrotated(c, d, rotate);
                    *word = [a, b, c, d];
                }
            }
            [a, b, c, d, e, f, g, h] => {
                let words = raw.as_chunks_mut().0;
                let count = words.len();
                let (a, b, c, d) = (&a[..count], &b[..count], &c[..count], &d[..count]);
                let (e, f, g, h) = (&e[..count], &f[..count], &g[..count], &h[..count]);
                for i in 0..count {
                    words[i] = [a[i], b[i], c[i], d[i], e[i], f[i], g[i], h[i]];
                }
            }
            _ => {
                for (index, plane) in planes.iter().enumerate() {
                    for (&byte, word) in plane.iter().zip(raw.chunks_exact_mut(width)) {
                        word[index] = byte;
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn rotated(top: u16, rotate: bool) -> [u8; 2] {
    if rotate { top.rotate_left(1) } else { top }.to_le_bytes()
}

#[inline(always)]
fn unrotated(low: u8, high: u8, rotate: bool) -> [u8; 2] {
    if rotate { [low >> 1 | high << 7, high >> 1 | low << 7] } else { [low, high] }
}

#[inline(always)]
fn split_2(raw: &[u8], rotate: bool, planes: &mut [u8]) {
    let (a, b) = planes.split_at_mut(raw.len() / 2);
    for ((word, a), b) in raw.as_chunks().0.iter().zip(a).zip(b) {
        [*a, *b] = rotated(u16::from_le_bytes(*word), rotate);
    }
}

#[inline(always)]
fn split_4(raw: &[u8], rotate: bool, planes: &mut [u8]) {
    let [a, b, c, d] = cut(planes);
    for ((((word, a), b), c), d) in raw.as_chunks().0.iter().zip(a).zip(b).zip(c).zip(d) {
        let word = u32::from_le_bytes(*word);
        [*a, *b] = (word as u16).to_le_bytes();
        [*c, *d] = rotated((word >> 16) as u16, rotate);
    }
}

/// Goes by way of four-byte halves, a tile at a time: compilers do not vectorise eight outputs at once.
#[inline(always)]
fn split_8(raw: &[u8], planes: &mut [u8]) {
    const TILE: usize = 256;
    let mut planes = cut::<8>(planes);
    let mut halves = [[0u32; TILE]; 2];
    for (tile, words) in raw.as_chunks().0.chunks(TILE).enumerate() {
        let [low, high] = &mut halves;
        for ((word, low), high) in words.iter().zip(low).zip(high) {
            let word = u64::from_le_bytes(*word);
            (*low, *high) = (word as u32, (word >> 32) as u32);
        }
        for (half, four) in halves.iter().zip(planes.as_chunks_mut::<4>().0) {
            let [a, b, c, d] = four.each_mut().map(|plane| &mut plane[tile * TILE..]);
            for ((((word, a), b), c), d) in half.iter().zip(a).zip(b).zip(c).zip(d) {
                [*a, *b, *c, *d] = word.to_le_bytes();
            }
        }
    }
}

#[inline(always)]
fn cut<const N: usize>(mut planes: &mut [u8]) -> [&mut [u8]; N] {
    let count = planes.len() / N;
    std::array::from_fn(|_| planes.split_off_mut(..count).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_matches_the_definition_and_merge_undoes_it() {
        crate::kernels::simd::at_each_level(split_and_merge);
    }

    fn split_and_merge() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (width, rotate) in [1, 2, 3, 4, 8, 18].map(|width| (width, false)).into_iter().chain([(2, true), (4, true)])
        {
            for count in [0, 1, 31, 32, 33, 256, 777] {
                let raw: Vec<u8> = (0..count * width).map(|_| rng.u8(..)).collect();
                let mut planes = vec![0; raw.len()];
                split(&raw, width, rotate, &mut planes);
                let planes: Vec<&[u8]> = (0..width).map(|plane| &planes[plane * count..][..count]).collect();
                for (index, word) in raw.chunks(width).enumerate() {
                    let mut word = word.to_vec();
                    if let (true, [.., low, high]) = (rotate, &mut word[..]) {
                        (*low, *high) = (*low << 1 | *high >> 7, *high << 1 | *low >> 7);
                    }
                    assert!(planes.iter().map(|plane| plane[index]).eq(word));
                }
                let mut back = vec![0; raw.len()];
                merge(&planes, rotate, &mut back);
                assert_eq!(back, raw);
            }
        }
    }
}
