//! The links or the attributes of an object that has many: a fractal heap, and B-trees by name and by order.

use super::bytes::{Bytes, UNDEFINED};
use crate::{
    error::{Result, bail},
    formats::hdf5::{
        btree2::{self, Level, kind},
        fields::{Sizes, size_for},
        fractal_heap::CHECKSUMS_BLOCKS,
        lookup3::lookup3,
    },
};

const NODE_LEN: usize = 512;
const HEAP_HEADER_LEN: u64 = 146;
const OFFSET_LEN: usize = 4;
/// A signature, a version, the address of the heap and an offset in it. A checksum follows.
const BLOCK_PREFIX_LEN: usize = 13 + OFFSET_LEN;
const MAX_BLOCK_LEN: usize = 1 << 29;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entries {
    Links,
    Attributes,
}

/// Adds a heap whose one block holds all `messages`. Returns its address, and their IDs.
fn add_heap(file: &mut Bytes, messages: &[(&str, Bytes)], id_len: usize) -> Result<(u64, Vec<Bytes>)> {
    let lens = || messages.iter().map(|(_, message)| message.0.len());
    let block_len = (BLOCK_PREFIX_LEN + 4 + lens().sum::<usize>()).next_power_of_two().max(512);
    if block_len > MAX_BLOCK_LEN {
        bail!(Unsupported, "the names or the attributes of one object take over 512 MiB; write .cask");
    }
    let max_object_len = lens().fold(4096, usize::max);
    let max_block_len = block_len.max((2 * max_object_len).next_power_of_two()).max(64 << 10);
    let address = file.end();
    let header = Bytes::of(b"FRHP\0").size(id_len, 2).uint(0, 2).bytes([CHECKSUMS_BLOCKS]).size(max_object_len, 4);
    // No huge objects, and no free space.
    let header = header.u64s([0, UNDEFINED, 0, UNDEFINED]);
    let header = header.u64s([block_len as u64, block_len as u64, 0, messages.len() as u64, 0, 0, 0, 0]);
    let table = Bytes::of([4, 0]).size(block_len, 8).size(max_block_len, 8).size(8 * OFFSET_LEN, 2).uint(1, 2);
    file.place(header.bytes(table).uint(address + HEAP_HEADER_LEN, 8).uint(0, 2).with_checksum());

    let (mut block, mut ids) = (Bytes::of(b"FHDB\0").uint(address, 8).uint(0, OFFSET_LEN).uint(0, 4), Vec::new());
    for (_, message) in messages {
        let id = Bytes::of([0]).uint(block.end(), OFFSET_LEN).size(message.0.len(), size_for(max_object_len as u64));
        ids.push(id.padded_to(id_len));
        block = block.bytes(message);
    }
    let mut block = block.padded_to(block_len);
    let checksum = lookup3(&block.0);
    block.0[BLOCK_PREFIX_LEN..][..4].copy_from_slice(&checksum.to_le_bytes());
    file.place(block);
    Ok((address, ids))
}

/// Adds the node at the top of `levels` and all below it. Returns its address, and the number of its own records.
fn add_node(file: &mut Bytes, kind: u8, levels: &[Level], mut records: &[Bytes]) -> (u64, usize) {
    let [.., below, level] = levels else {
        let leaf = records.iter().fold(Bytes::of(b"BTLF\0").bytes([kind]), Bytes::bytes);
        return (file.place(leaf.with_checksum().padded_to(NODE_LEN)), records.len());
    };
    let children = (records.len() + 1).div_ceil(below.max_total as usize + 1).max(2);
    let (mut node, mut pointers) = (Bytes::of(b"BTIN\0").bytes([kind]), Bytes::default());
    for left in (1..=children).rev() {
        let total = (records.len() + 1) / left - 1;
        let (address, own) = add_node(file, kind, &levels[..levels.len() - 1], &records[..total]);
        pointers = pointers.uint(address, 8).size(own, level.count_len).size(total, level.total_len);
        if left > 1 {
            node = node.bytes(&records[total]);
            records = &records[total + 1..];
        }
    }
    (file.place(node.bytes(pointers).with_checksum().padded_to(NODE_LEN)), children - 1)
}

/// Adds a B-tree of sorted records, of which there is at least one, and returns its address.
fn add_tree(file: &mut Bytes, kind: u8, records: &[Bytes]) -> u64 {
    let record_len = records[0].0.len();
    let mut levels = btree2::levels(NODE_LEN, record_len, 16, Sizes::USUAL);
    let depth = levels.partition_point(|level| level.max_total < records.len() as u64);
    levels.truncate(depth + 1);
    let (root, count) = add_node(file, kind, &levels, records);
    // Nodes are split when they are full, and merged when they are 40% so.
    let header =
        Bytes::of(b"BTHD\0").bytes([kind]).size(NODE_LEN, 4).size(record_len, 2).size(depth, 2).bytes([100, 40]);
    file.place(header.uint(root, 8).size(count, 2).size(records.len(), 8).with_checksum())
}

/// Adds messages, given in order and with their names. Returns the addresses of the heap and of the two trees.
pub(super) fn add(file: &mut Bytes, entries: Entries, messages: &[(&str, Bytes)]) -> Result<[u64; 3]> {
    let (heap, ids) = add_heap(file, messages, if entries == Entries::Links { 7 } else { 8 })?;
    let by_order = |order: usize| match entries {
        Entries::Links => Bytes::default().size(order, 8).bytes(&ids[order]),
        Entries::Attributes => ids[order].clone().bytes([0]).size(order, 4),
    };
    let by_name = |&(hash, _, order): &(u32, &str, usize)| match entries {
        Entries::Links => Bytes::of(hash.to_le_bytes()).bytes(&ids[order]),
        Entries::Attributes => by_order(order).bytes(hash.to_le_bytes()),
    };
    let mut names: Vec<_> =
        messages.iter().zip(0..).map(|((name, _), order)| (lookup3(name.as_bytes()), *name, order)).collect();
    names.sort_unstable();
    let kinds = match entries {
        Entries::Links => [kind::LINK_NAMES, kind::LINK_ORDER],
        Entries::Attributes => [kind::ATTRIBUTE_NAMES, kind::ATTRIBUTE_ORDER],
    };
    let names = add_tree(file, kinds[0], &Vec::from_iter(names.iter().map(by_name)));
    Ok([heap, names, add_tree(file, kinds[1], &Vec::from_iter((0..ids.len()).map(by_order)))])
}
