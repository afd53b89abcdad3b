//! Bob Jenkins' lookup3 hash, which HDF5 has as the checksum of its structures and as the hash of names.

pub(super) fn lookup3(bytes: &[u8]) -> u32 {
    let mut state = [0xDEAD_BEEF_u32.wrapping_add(bytes.len() as u32); 3];
    let mut blocks = bytes.chunks(12);
    let Some(last) = blocks.next_back() else { return state[2] };
    for block in blocks {
        add(&mut state, block);
        for (step, rotation) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
            let [a, b, c] = [step % 3, (step + 1) % 3, (step + 2) % 3];
            state[a] = state[a].wrapping_sub(state[c]) ^ state[c].rotate_left(rotation);
            state[c] = state[c].wrapping_add(state[b]);
        }
    }
    add(&mut state, last);
    for (step, rotation) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let [from, to] = [(step + 1) % 3, (step + 2) % 3];
        state[to] = (state[to] ^ state[from]).wrapping_sub(state[from].rotate_left(rotation));
    }
    state[2]
}

/// Adds a block of at most 12 bytes, as little-endian words.
#[inline(always)]
fn add(state: &mut [u32; 3], block: &[u8]) {
    let mut padded = [0; 12];
    padded[..block.len()].copy_from_slice(block);
    for (word, bytes) in state.iter_mut().zip(padded.as_chunks().0) {
        *word = word.wrapping_add(u32::from_le_bytes(*bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_published_values() {
        assert_eq!((lookup3(b""), lookup3(b"Four score and seven years ago")), (0xDEAD_BEEF, 0x1777_0551));
    }
}
