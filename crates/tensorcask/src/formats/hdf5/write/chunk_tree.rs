//! The chunk index of a resizable dataset: a B-tree of version 1, to which the library can add chunks on any axis.

use std::ops::Range;

use super::{
    bytes::{Bytes, UNDEFINED},
    dataset::Chunking,
};

/// Each node has room for so many, unless the superblock says otherwise.
const CHILDREN: usize = 64;
/// The signature, the kind, the level, the count, and the addresses of two siblings.
const HEAD_LEN: usize = 24;

/// Adds a tree with an entry for each of `chunks`, of which there is at least one, and returns its address.
pub(super) fn add(file: &mut Bytes, chunking: &Chunking, chunks: &[Range<u64>]) -> u64 {
    let grid = &chunking.grid;
    // A length, a mask of filters, the position of the chunk, and one within the element. The last key lies a chunk
    // beyond the last chunk on each axis.
    let key = |number: usize| {
        let (len, beyond) = chunks.get(number).map_or((0, 1), |chunk| (chunk.end - chunk.start, 0));
        let coordinates = grid.coordinates((number - beyond) as u64);
        let position = coordinates.iter().zip(grid.chunk_shape()).map(|(&at, &side)| ((at + beyond) * side) as u64);
        Bytes::default().uint(len, 4).uint(0, 4).u64s(position).uint(0, 8)
    };
    let node_len = HEAD_LEN + CHILDREN * 8 + (CHILDREN + 1) * key(0).0.len();
    // Each with the number of its first chunk.
    let mut children: Vec<(usize, u64)> = chunks.iter().map(|chunk| chunk.start).enumerate().collect();
    let mut level = 0;
    loop {
        let (start, count) = (file.end(), children.len().div_ceil(CHILDREN));
        let address =
            |node: Option<usize>| node.filter(|&it| it < count).map_or(UNDEFINED, |it| start + (it * node_len) as u64);
        let mut nodes = Vec::with_capacity(count);
        for (number, own) in children.chunks(CHILDREN).enumerate() {
            let siblings = [address(number.checked_sub(1)), address(Some(number + 1))];
            let head = Bytes::of(b"TREE").bytes([1, level]).size(own.len(), 2).u64s(siblings);
            let node = own.iter().fold(head, |node, &(first, child)| node.bytes(key(first)).uint(child, 8));
            let end = children.get((number + 1) * CHILDREN).map_or(chunks.len(), |next| next.0);
            nodes.push((own[0].0, file.place(node.bytes(key(end)).padded_to(node_len))));
        }
        if let [(_, root)] = nodes[..] {
            return root;
        }
        (children, level) = (nodes, level + 1);
    }
}
