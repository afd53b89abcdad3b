//! Bounds the tree that a pickle unfolds to.
//!
//! A pickle stores a shared value once, and a tree holds it wherever it is used, so a few hundred bytes can stand for
//! billions of values. The tree may be a small multiple of the pickle, plus a share of the limits.

use super::pickle::Pickle;
use crate::{
    error::{Result, bail},
    limits::Limits,
};

/// What is left to spend. Once something has run out, every later call fails.
pub(super) struct Budget {
    values: i128,
    bytes: i128,
    /// For what is not bounded by the size of the pickle: names, and the scales of quantized tensors.
    other_bytes: i128,
}

impl Budget {
    pub(super) fn new(pickle: &Pickle, limits: &Limits) -> Self {
        let (nodes, index_bytes) = (i128::from(limits.nodes), i128::from(limits.index_bytes));
        Self {
            values: nodes.min(2 * i128::from(pickle.pushes) + nodes / 32),
            bytes: index_bytes.min(16 * i128::from(pickle.len) + index_bytes / 16),
            other_bytes: index_bytes,
        }
    }

    /// Pays for so many values, and for so many bytes of text in them.
    pub(super) fn spend(&mut self, values: usize, bytes: u64) -> Result<()> {
        self.values -= values as i128;
        self.bytes -= i128::from(bytes);
        if self.values < 0 {
            bail!(limit = "nodes", "the pickle repeats shared values more often than the nodes limit allows");
        } else if self.bytes < 0 || self.other_bytes < 0 {
            bail!(limit = "index_bytes", "the pickle unfolds to more bytes than the index_bytes limit allows");
        }
        Ok(())
    }

    /// Pays for a value and its name, which repeats the keys above it.
    pub(super) fn spend_named(&mut self, name: &str) -> Result<()> {
        self.other_bytes -= name.len() as i128;
        self.spend(1, 0)
    }

    /// Pays for another copy of a name.
    pub(super) fn spend_name(&mut self, name: &str) -> Result<()> {
        self.other_bytes -= name.len() as i128;
        self.spend(0, 0)
    }

    /// Pays for numbers that are read from a storage and kept.
    pub(super) fn spend_loaded(&mut self, numbers: u64) -> Result<()> {
        self.other_bytes -= 8 * i128::from(numbers);
        self.spend(0, 0)
    }
}
