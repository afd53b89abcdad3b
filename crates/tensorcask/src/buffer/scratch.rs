//! Working memory that a thread reuses, so that it stays in the cache and need not be cleared.

use std::{
    cell::RefCell,
    ops::{Deref, DerefMut},
};

use super::Buffer;
use crate::error::Result;

/// Larger scratch is freed after use.
const MAX_KEPT_LEN: usize = 1536 << 10;
const MAX_KEPT: usize = 8;

thread_local! {
    /// Several, since one step of a read may call another that needs scratch too. The one used last is at the end.
    static SPARE: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// Bytes of arbitrary content, which go back to the thread that drops them.
pub(crate) struct Scratch {
    /// `None` only while it is dropped.
    buffer: Option<Buffer>,
    len: usize,
}

impl Scratch {
    pub(crate) fn new(len: usize) -> Result<Self> {
        let take = |spare: &mut Vec<Buffer>| Some(spare.remove(spare.iter().rposition(|kept| kept.len() >= len)?));
        let buffer = match SPARE.try_with(|spare| take(&mut spare.borrow_mut())) {
            Ok(Some(buffer)) => buffer,
            _ => Buffer::zeroed(if len < MAX_KEPT_LEN { len.next_power_of_two().min(MAX_KEPT_LEN) } else { len })?,
        };
        Ok(Self { buffer: Some(buffer), len })
    }
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.buffer.as_ref().map_or(&[], |buffer| &buffer.bytes()[..self.len])
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.buffer.as_mut().map_or(&mut [], |buffer| &mut buffer.fresh_mut()[..self.len])
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let Some(buffer) = self.buffer.take().filter(|buffer| buffer.len() <= MAX_KEPT_LEN) else { return };
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() == MAX_KEPT {
                spare.remove(0);
            }
            spare.push(buffer);
        });
    }
}

/// Calls `work` with `len` bytes of arbitrary content.
pub(crate) fn with_scratch<T>(len: usize, work: impl FnOnce(&mut [u8]) -> Result<T>) -> Result<T> {
    work(&mut Scratch::new(len)?)
}
