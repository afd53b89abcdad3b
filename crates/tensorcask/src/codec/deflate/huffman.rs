//! Builds Huffman codes from counts of symbols.

use super::alphabet::MAX_CODE_BITS;

const MAX_SYMBOLS: usize = 288;

/// How many codes there are of each length. Unused symbols count under length 0.
pub(super) fn count_lengths(lengths: &[u8]) -> [u16; MAX_CODE_BITS + 1] {
    // Neighbours mostly have one length, and one counter would make each step wait for the last.
    let mut counts = [[0; MAX_CODE_BITS + 1]; 4];
    for (symbol, &length) in lengths.iter().enumerate() {
        counts[symbol % 4][usize::from(length) & MAX_CODE_BITS] += 1;
    }
    std::array::from_fn(|length| counts.iter().map(|part| part[length]).sum())
}

/// A code of `length` bits in the order of the stream, which sends its highest bit first.
#[inline]
pub(super) fn reversed(code: u32, length: usize) -> u16 {
    // x86 has no instruction for this.
    static BYTES: [u8; 256] = {
        let mut bytes = [0; 256];
        let mut byte = 0;
        while byte < 256 {
            bytes[byte] = (byte as u8).reverse_bits();
            byte += 1;
        }
        bytes
    };
    let whole = u32::from(BYTES[code as usize % 256]) << 8 | u32::from(BYTES[code as usize / 256 % 256]);
    (whole << length >> 16) as u16
}

/// The canonical code of each symbol, ready to be written.
pub(super) fn codes<const N: usize>(lengths: &[u8; N]) -> [u16; N] {
    let counts = count_lengths(lengths);
    let mut next = [0; MAX_CODE_BITS + 1];
    for length in 1..MAX_CODE_BITS {
        next[length + 1] = (next[length] + u32::from(counts[length])) * 2;
    }
    lengths.map(|length| {
        let length = usize::from(length);
        next[length] += 1;
        reversed(next[length] - 1, length)
    })
}

/// The lengths of a complete code of at most `limit` bits. Each count must be below 2^23.
pub(super) fn lengths<const N: usize>(counts: &[u32; N], limit: usize) -> [u8; N] {
    let mut leaves: Vec<u32> = (0..N).filter(|&s| counts[s] > 0).map(|s| counts[s] << 9 | s as u32).collect();
    // A complete code has two symbols at least.
    let missing = 2usize.saturating_sub(leaves.len());
    leaves.extend((0..N).filter(|&s| counts[s] == 0).take(missing).map(|s| s as u32));
    leaves.sort_unstable();

    let mut per_length = [0usize; MAX_CODE_BITS + 1];
    for &depth in &leaf_depths(&leaves)[..leaves.len()] {
        per_length[usize::from(depth).min(limit)] += 1;
    }
    // Cutting the deep leaves overfilled the code. Each step frees one place, by pairing a deepest leaf with a higher one.
    let used: usize = (1..=limit).map(|length| per_length[length] << (limit - length)).sum();
    for _ in 1 << limit..used {
        let higher = (1..limit).rfind(|&length| per_length[length] > 0).expect("the symbols fit in the limit");
        per_length[higher] -= 1;
        per_length[higher + 1] += 2;
        per_length[limit] -= 1;
    }

    let longest_first = (1..=limit).rev().flat_map(|length| std::iter::repeat_n(length as u8, per_length[length]));
    let mut lengths = [0; N];
    for (leaf, length) in leaves.iter().zip(longest_first) {
        lengths[*leaf as usize % 512] = length;
    }
    lengths
}

/// The depths in Huffman's tree of sorted leaves. The inner nodes arise in order too, so two queues serve as the heap.
fn leaf_depths(leaves: &[u32]) -> [u16; 2 * MAX_SYMBOLS] {
    let count = leaves.len();
    let mut weights = [u32::MAX; 2 * MAX_SYMBOLS];
    let mut parents = [0; 2 * MAX_SYMBOLS];
    for (weight, leaf) in weights.iter_mut().zip(leaves) {
        *weight = leaf >> 9;
    }
    let (mut leaf, mut inner) = (0, count);
    let root = 2 * count - 2;
    for node in count..=root {
        let mut weight = 0;
        for _ in 0..2 {
            let queue = if leaf < count && weights[leaf] <= weights[inner] { &mut leaf } else { &mut inner };
            weight += weights[*queue];
            parents[*queue] = node as u16;
            *queue += 1;
        }
        weights[node] = weight;
    }
    let mut depths = [0; 2 * MAX_SYMBOLS];
    for node in (0..root).rev() {
        depths[node] = depths[usize::from(parents[node])] + 1;
    }
    depths
}
