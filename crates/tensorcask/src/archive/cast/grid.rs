//! Which part of a weight each entry of its scale belongs to. Files do not say, so the two shapes must.

/// The block length of DeepSeek's and transformers' fine-grained float8.
const USUAL_BLOCK: usize = 128;
/// No known layout pads an axis to a multiple of a shorter block.
const MIN_PADDED_BLOCK: usize = 16;

/// The shape of the blocks of `weight` that share an entry of `scale`, if the shapes leave no doubt.
pub(super) fn block_shape(weight: &[usize], scale: &[usize]) -> Option<Vec<usize>> {
    let whole = || weight.iter().map(|&len| len.max(1));
    match scale {
        _ if scale.iter().all(|&len| len == 1) => Some(whole().collect()),
        [rows] if weight.first() == Some(rows) => Some([1].into_iter().chain(whole().skip(1)).collect()),
        _ if scale.len() == weight.len() => weight.iter().zip(scale).map(|(&len, &n)| block_len(len, n)).collect(),
        _ => None,
    }
}

/// The length of the blocks of which `count` cover `len` elements: evenly, or as a power of two with a short last one.
fn block_len(len: usize, count: usize) -> Option<usize> {
    if count == 0 || count > len {
        return None;
    }
    let even = len.is_multiple_of(count).then_some(len / count);
    let power = len.div_ceil(count).checked_next_power_of_two()?;
    let padded = (count > 1 && power >= MIN_PADDED_BLOCK && len.div_ceil(power) == count).then_some(power);
    match (even, padded) {
        (_, Some(USUAL_BLOCK)) => padded,
        (Some(even), Some(padded)) if even != padded => None,
        _ => even.or(padded),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_follow_from_the_shapes_or_not_at_all() {
        assert_eq!(block_shape(&[576, 7168], &[5, 56]), Some(vec![128, 128]));
        assert_eq!(block_shape(&[192, 64], &[2, 2]), Some(vec![128, 32]));
        assert_eq!(block_shape(&[6, 6], &[6]), Some(vec![1, 6]));
        assert_eq!(block_shape(&[6, 4], &[1, 4]), Some(vec![6, 1]));
        assert_eq!(block_shape(&[0, 4], &[]), Some(vec![1, 4]));
        // Two blocks of 48, or one of 64 and the rest.
        assert_eq!(block_shape(&[96, 4], &[2, 1]), None);
        for scale in [&[4][..], &[4, 1], &[7, 1], &[0, 1], &[2, 2, 2]] {
            assert_eq!(block_shape(&[6, 4], scale), None, "{scale:?}");
        }
    }
}
