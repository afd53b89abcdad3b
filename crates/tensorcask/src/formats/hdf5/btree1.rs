//! Version 1 B-trees, which index the members of older groups and the chunks of older datasets.

use std::{collections::HashSet, ops::ControlFlow};

use super::file::Reader;
use crate::error::{Result, bail};

const WHAT: &str = "a B-tree node";
/// Nodes have at most this many children, unless a writer has asked for more.
const USUAL_CHILDREN: usize = 64;

pub(super) struct BTree1 {
    pub(super) root: u64,
    /// 0 for a group, and 1 for chunks.
    pub(super) kind: u8,
    pub(super) key_len: usize,
}

/// What a node points to, and the keys on either side of it.
pub(super) struct Entry<'a> {
    pub(super) left: &'a [u8],
    pub(super) right: &'a [u8],
    pub(super) is_last: bool,
    pub(super) address: u64,
}

impl BTree1 {
    /// Visits the entries of the leaves that lie below wanted entries. A level is fetched at once.
    pub(super) fn search(
        &self,
        reader: &Reader,
        is_wanted: impl Fn(&Entry<'_>) -> Result<bool>,
        mut visit: impl FnMut(&Entry<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let prefix_len = 8 + 2 * reader.sizes().address as u64;
        let entry_len = self.key_len + reader.sizes().address;
        let (mut nodes, mut expected_level, mut seen) = (vec![self.root], None, HashSet::new());
        while !nodes.is_empty() {
            let usual_len = prefix_len + (USUAL_CHILDREN * entry_len + self.key_len) as u64;
            reader.prefetch(nodes.iter().map(|&address| (address, usual_len)));
            let mut level = 0;
            for address in std::mem::take(&mut nodes) {
                let prefix = reader.read(address, prefix_len, WHAT)?;
                let mut fields = reader.fields(&prefix, WHAT);
                fields.signature(b"TREE")?;
                let kind = fields.u8()?;
                level = fields.u8()?;
                if kind != self.kind || *expected_level.get_or_insert(level) != level || !seen.insert(address) {
                    bail!(Corrupt, "a B-tree has a loop, or a node out of place; the file is damaged");
                }
                let count = fields.size(2)?;
                let bytes = reader.read(address + prefix_len, (count * entry_len + self.key_len) as u64, WHAT)?;
                for number in 0..count {
                    let mut fields = reader.fields(&bytes[number * entry_len..], WHAT);
                    let (left, address) = (fields.take(self.key_len)?, fields.address()?);
                    let entry =
                        Entry { left, right: fields.take(self.key_len)?, is_last: number + 1 == count, address };
                    if level > 0 {
                        nodes.extend(is_wanted(&entry)?.then_some(address));
                    } else if visit(&entry)?.is_break() {
                        return Ok(());
                    }
                }
            }
            expected_level = level.checked_sub(1);
        }
        Ok(())
    }
}
