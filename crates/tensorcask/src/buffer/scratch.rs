//! Working memory that a thread reuses, so that it stays in the cache.

use std::cell::RefCell;

use super::Buffer;
use crate::error::Result;

/// Larger scratch is freed after use.
const LARGEST_KEPT: usize = 1536 << 10;

thread_local! {
    /// A stack, since one step of a read may call another that needs scratch too.
    static SPARE: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// Calls `work` with `len` bytes of arbitrary content.
pub(crate) fn with_scratch<T>(len: usize, work: impl FnOnce(&mut [u8]) -> Result<T>) -> Result<T> {
    let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
    let mut buffer = match spare {
        Some(buffer) if buffer.len() >= len => buffer,
        _ => Buffer::zeroed(if len < LARGEST_KEPT { len.next_power_of_two().min(LARGEST_KEPT) } else { len })?,
    };
    let result = work(&mut buffer.fresh_mut()[..len]);
    if buffer.len() <= LARGEST_KEPT {
        let _ = SPARE.try_with(|spare| spare.borrow_mut().push(buffer));
    }
    result
}
