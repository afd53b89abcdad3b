//! Version 2 B-trees, which index the links and attributes of large objects, and some chunks.

use std::{collections::HashSet, ops::ControlFlow};

use super::{
    fields::{Sizes, size_for},
    file::Reader,
};
use crate::error::{Result, bail};

/// What the records of a tree are.
pub(super) mod kind {
    pub(crate) const HUGE_OBJECTS: u8 = 1;
    pub(crate) const LINK_NAMES: u8 = 5;
    pub(crate) const LINK_ORDER: u8 = 6;
    pub(crate) const ATTRIBUTE_NAMES: u8 = 8;
    pub(crate) const ATTRIBUTE_ORDER: u8 = 9;
    pub(crate) const CHUNKS: u8 = 10;
    pub(crate) const FILTERED_CHUNKS: u8 = 11;
}

const WHAT: &str = "a B-tree node";
/// A signature, a version and a kind.
const PREFIX_LEN: usize = 6;
const MAX_DEPTH: usize = 64;

/// What the nodes at one depth hold. The leaves are at depth 0.
#[derive(Clone, Copy)]
pub(super) struct Level {
    /// The most records in such a node and all below it.
    pub(super) max_total: u64,
    /// The bytes with which it counts the records in a child, and those in and below a child.
    pub(super) count_len: usize,
    pub(super) total_len: usize,
}

/// The levels up to `depth`, whose sizes all follow from those of a node and a record.
pub(super) fn levels(node_len: usize, record_len: usize, depth: usize, sizes: Sizes) -> Vec<Level> {
    let room = node_len.saturating_sub(PREFIX_LEN + 4);
    let in_leaf = (room / record_len) as u64;
    let mut levels = vec![Level { max_total: in_leaf, count_len: 0, total_len: 0 }];
    for below in 0..depth {
        let (count_len, in_child) = (size_for(in_leaf), levels[below].max_total);
        let total_len = if below == 0 { 0 } else { size_for(in_child) };
        let pointer_len = sizes.address + count_len + total_len;
        let own = (room.saturating_sub(pointer_len) / (record_len + pointer_len)) as u64;
        levels.push(Level { max_total: (own + 1).saturating_mul(in_child).saturating_add(own), count_len, total_len });
    }
    levels
}

pub(super) struct BTree2 {
    kind: u8,
    record_len: usize,
    levels: Vec<Level>,
    /// Its address, and the number of its records.
    root: Option<(u64, usize)>,
}

impl BTree2 {
    pub(super) fn open(reader: &Reader, address: u64, kind: u8) -> Result<Self> {
        let (sizes, what) = (reader.sizes(), "a B-tree header");
        let bytes = reader.read_checked(address, (18 + sizes.address + sizes.length) as u64, what)?;
        let mut fields = reader.fields(&bytes, what);
        fields.signature(b"BTHD")?;
        fields.version(0..=0)?;
        let (found, node_len, record_len, depth) = (fields.u8()?, fields.size(4)?, fields.size(2)?, fields.size(2)?);
        if found != kind || record_len == 0 || depth > MAX_DEPTH {
            bail!(Corrupt, "{what} does not fit what it indexes; the file is damaged");
        }
        fields.skip(2)?;
        let (root, count) = (fields.optional_address()?, fields.size(2)?);
        let levels = levels(node_len, record_len, depth, sizes);
        Ok(Self { kind, record_len, levels, root: root.map(|root| (root, count)) })
    }

    /// Visits the records of the wanted nodes, in no order. `is_wanted` gets the records on either side of a node,
    /// where its parent has them. A level is fetched at once.
    pub(super) fn search(
        &self,
        reader: &Reader,
        is_wanted: impl Fn(Option<&[u8]>, Option<&[u8]>) -> Result<bool>,
        mut visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (mut nodes, mut seen) = (Vec::from_iter(self.root), HashSet::new());
        for (depth, level) in self.levels.iter().enumerate().rev() {
            let pointer_len = if depth == 0 { 0 } else { reader.sizes().address + level.count_len + level.total_len };
            let len_for = |count: usize| {
                (count as u64).saturating_mul((self.record_len + pointer_len) as u64)
                    + (PREFIX_LEN + pointer_len) as u64
            };
            reader.prefetch(nodes.iter().map(|&(address, count)| (address, len_for(count) + 4)));
            for (address, count) in std::mem::take(&mut nodes) {
                if !seen.insert(address) {
                    bail!(Corrupt, "a B-tree has a loop; the file is damaged");
                }
                let bytes = reader.read_checked(address, len_for(count), WHAT)?;
                let mut fields = reader.fields(&bytes, WHAT);
                fields.signature(if depth == 0 { b"BTLF" } else { b"BTIN" })?;
                if fields.take(2)? != [0, self.kind] {
                    bail!(Corrupt, "{WHAT} belongs to another kind of tree; the file is damaged");
                }
                let records: Vec<_> = fields.take(count * self.record_len)?.chunks(self.record_len).collect();
                for record in &records {
                    if visit(record)?.is_break() {
                        return Ok(());
                    }
                }
                for child in 0..if depth == 0 { 0 } else { count + 1 } {
                    let pointer = (fields.address()?, fields.size(level.count_len)?);
                    fields.skip(level.total_len)?;
                    let left = child.checked_sub(1).map(|before| records[before]);
                    nodes.extend(is_wanted(left, records.get(child).copied())?.then_some(pointer));
                }
            }
        }
        Ok(())
    }

    /// The records whose key is `wanted`, or all. `key_of` gives what the tree is sorted by.
    pub(super) fn records(
        &self,
        reader: &Reader,
        wanted: Option<u64>,
        key_of: impl Fn(&[u8]) -> Result<u64>,
    ) -> Result<Vec<Vec<u8>>> {
        let is_between = |left: Option<&[u8]>, right: Option<&[u8]>| {
            let (left, right) = (left.map_or(Ok(0), &key_of)?, right.map_or(Ok(u64::MAX), &key_of)?);
            Ok(wanted.is_none_or(|wanted| (left..=right).contains(&wanted)))
        };
        let mut records = Vec::new();
        self.search(reader, is_between, |record| {
            if wanted.is_none() || wanted == Some(key_of(record)?) {
                records.push(record.into());
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(records)
    }
}
