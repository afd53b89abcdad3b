//! Planes of bits. The first byte is the lowest bit.

use crate::kernels::simd::vectorized;

const ONES: u64 = 0x0101_0101_0101_0101;

/// Sets a bit for each byte that equals `one`; spare bits are 0. `packed` has a byte for each eight of `bytes`.
pub(crate) fn pack(bytes: &[u8], one: u8, packed: &mut [u8]) {
    assert_eq!(packed.len(), bytes.len().div_ceil(8));
    vectorized(
        bytes,
        packed,
        #[inline(always)]
        move |bytes, packed| {
            let mut flags = [0; 512];
            for (bytes, packed) in bytes.chunks(512).zip(packed.chunks_mut(64)) {
                for (flag, &byte) in flags.iter_mut().zip(bytes) {
                    *flag = u8::from(byte == one);
                }
                flags[bytes.len()..].fill(0);
                for (bits, eight) in packed.iter_mut().zip(flags.as_chunks().0) {
                    // The product gathers the low bit of every byte in the top one.
                    *bits = (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
                }
            }
        },
    );
}

/// Undoes [`pack`]: a clear bit gives `values[0]` and a set one `values[1]`.
pub(crate) fn unpack(packed: &[u8], values: [u8; 2], bytes: &mut [u8]) {
    assert_eq!(packed.len(), bytes.len().div_ceil(8));
    let (zeros, flip) = (u64::from(values[0]) * ONES, u64::from(values[0] ^ values[1]));
    let table: [[u8; 8]; 256] = std::array::from_fn(|bits| {
        let flags = ((((bits as u64 * ONES) & 0x8040_2010_0804_0201) + 0x7F * ONES) >> 7) & ONES;
        (zeros ^ (flags * flip)).to_le_bytes()
    });
    let (eights, rest) = bytes.as_chunks_mut();
    for (eight, &bits) in eights.iter_mut().zip(packed) {
        *eight = table[usize::from(bits)];
    }
    if let Some(&bits) = packed.get(eights.len()) {
        rest.copy_from_slice(&table[usize::from(bits)][..rest.len()]);
    }
}

/// Transposes each eight bytes as a matrix of bits: bit `b` of byte `i` becomes bit `i` of byte `b`.
pub(crate) fn transpose(bytes: &mut [u8]) {
    vectorized(
        &[],
        bytes,
        #[inline(always)]
        |_, bytes| {
            for eight in bytes.as_chunks_mut().0 {
                let mut word = u64::from_le_bytes(*eight);
                for (shift, mask) in [(7, 0x00AA_00AA_00AA_00AA), (14, 0x0000_CCCC_0000_CCCC), (28, 0xF0F0_F0F0)] {
                    let swapped = (word ^ word >> shift) & mask;
                    word ^= swapped ^ swapped << shift;
                }
                *eight = word.to_le_bytes();
            }
        },
    );
}
