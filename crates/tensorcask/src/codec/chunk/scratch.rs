//! Buffers that a thread uses again from chunk to chunk.

use std::cell::RefCell;

/// A larger buffer is freed after use, so that one huge chunk does not pin its memory.
const KEEP_BYTES: usize = 2 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Lends `work` a buffer of `size` bytes, which hold whatever was last put there. Calls may nest.
pub(super) fn with<T>(size: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut buffer = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
    if buffer.len() < size {
        buffer = vec![0; size];
    }
    let result = work(&mut buffer[..size]);
    if buffer.len() <= KEEP_BYTES {
        SPARE.with_borrow_mut(|spare| spare.push(buffer));
    }
    result
}
