//! Elements of 2, 4 or 6 bits, packed from the low bits of each byte up, to a byte each and back.

/// Fills `dst` with the bits of each element. `block` is the number of elements and of bytes that go together.
pub(crate) fn unpack_bits((elements, bytes): (usize, usize), src: &[u8], dst: &mut [u8]) {
    let width = 8 * bytes / elements;
    for (packed, codes) in src.chunks_exact(bytes).zip(dst.chunks_exact_mut(elements)) {
        let mut word = packed.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        for code in codes {
            *code = word as u8 & ((1 << width) - 1);
            word >>= width;
        }
    }
}

/// The inverse of [`unpack_bits`]. Higher bits of a byte are dropped.
pub(crate) fn pack_bits((elements, bytes): (usize, usize), src: &[u8], dst: &mut [u8]) {
    let width = 8 * bytes / elements;
    for (codes, packed) in src.chunks_exact(elements).zip(dst.chunks_exact_mut(bytes)) {
        let word = codes.iter().rev().fold(0, |word, &code| word << width | u32::from(code) & ((1 << width) - 1));
        packed.copy_from_slice(&word.to_le_bytes()[..bytes]);
    }
}
