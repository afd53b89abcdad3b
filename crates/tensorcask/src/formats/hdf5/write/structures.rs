//! All of a file but its data: the superblock, the global heap of the attributes, the headers, and the chunk indexes.
//!
//! These are the structures of HDF5 1.8, but for the fixed arrays of 1.10, since older indexes have no checksums.
//! A resizable dataset has the B-tree that the library gives it by default.

use std::ops::Range;

use indexmap::IndexMap;

use super::{
    bytes::{Bytes, UNDEFINED, dataspace},
    chunk_tree,
    data::{ALIGNMENT, Places},
    dataset::{Chunking, Dataset},
    dense::{self, Entries},
    heap::HeapWriter,
    tree::{Kind, Object, ROOT, Tree},
};
use crate::{
    error::Result,
    formats::hdf5::{
        fields::size_for,
        file::SIGNATURE,
        filters,
        header::{TRACKS_ORDER, kind},
        links::{HAS_ENCODING, HAS_ORDER},
    },
};

const SUPERBLOCK_LEN: usize = 48;
const INDEX_HEADER_LEN: u64 = 28;
/// More links or attributes do not lie in the header, as in the library.
const MAX_IN_HEADER: usize = 8;
const PAGE_BITS: u8 = 10;
/// Flags of link info and attribute info: the order of creation is kept, and has an index.
const ORDERED: u8 = 3;
const INDEXES_ORDER: u8 = 8;
const UTF8: u8 = 1;

/// Where the structures lie that others point to.
#[derive(Default)]
pub(super) struct Addresses {
    heap: u64,
    /// By the numbers of the objects.
    headers: Vec<u64>,
    indexes: Vec<u64>,
}

/// The messages of a header.
#[derive(Default)]
struct Messages(Bytes);

impl Messages {
    fn add_in_order(&mut self, kind: u16, order: usize, message: &Bytes) {
        let start = std::mem::take(&mut self.0).uint(kind.into(), 1).size(message.0.len(), 2).bytes([0]);
        self.0 = start.size(order, 2).bytes(message);
    }

    fn add(&mut self, kind: u16, message: Bytes) {
        self.add_in_order(kind, 0, &message);
    }

    fn into_header(self) -> Bytes {
        let start = Bytes::of(b"OHDR\x02").bytes([2 | TRACKS_ORDER | INDEXES_ORDER]);
        start.uint(self.0.end(), 4).bytes(self.0).with_checksum()
    }
}

struct Encoder<'a> {
    file: Bytes,
    heap: HeapWriter,
    known: &'a Addresses,
    places: &'a Places,
}

/// The bytes, and the addresses that they turn out to have. They are right if those are the `known` ones.
pub(super) fn encode(tree: &Tree, known: &Addresses, places: &Places) -> Result<(Vec<u8>, Addresses)> {
    let file = Bytes::default().padded_to(SUPERBLOCK_LEN);
    let mut encoder = Encoder { file, heap: HeapWriter::at(known.heap), known, places };
    let mut found = Addresses { indexes: vec![UNDEFINED; tree.objects.len()], ..Addresses::default() };
    for (number, object) in tree.objects.iter().enumerate() {
        found.headers.push(encoder.add_object(number, object).map_err(|error| error.in_tensor(&object.path))?);
    }
    let Encoder { mut file, mut heap, .. } = encoder;
    heap.finish();
    found.heap = file.place(Bytes(heap.finished));
    for (number, dataset) in tree.datasets() {
        if let Some(chunking) = dataset.chunking.as_ref().filter(|chunking| chunking.grid.chunk_count() > 0) {
            let add = if chunking.room.is_empty() { add_index } else { chunk_tree::add };
            found.indexes[number] = add(&mut file, chunking, &places.parts[number]);
        }
    }
    let superblock = Bytes::of(SIGNATURE).bytes([2, 8, 8, 0]).u64s([0, UNDEFINED, places.end, found.headers[ROOT]]);
    file.0[..SUPERBLOCK_LEN].copy_from_slice(&superblock.with_checksum().0);
    let len = file.0.len().next_multiple_of(ALIGNMENT);
    Ok((file.padded_to(len).0, found))
}

fn address_in(addresses: &[u64], object: usize) -> u64 {
    addresses.get(object).copied().unwrap_or(UNDEFINED)
}

impl Encoder<'_> {
    fn add_object(&mut self, number: usize, object: &Object) -> Result<u64> {
        let mut header = Messages::default();
        match &object.kind {
            Kind::Group(members) => self.add_links(&mut header, members)?,
            Kind::Dataset(dataset) => self.add_dataset(&mut header, number, dataset),
        }
        if object.link_count > 1 {
            header.add(kind::REFERENCE_COUNT, Bytes::of([0]).uint(object.link_count.into(), 4));
        }
        if !object.attributes.is_empty() {
            let address_of = |object| address_in(&self.known.headers, object);
            let messages: Vec<_> =
                object.attributes.iter().map(|it| (&*it.name, it.message(&mut self.heap, address_of))).collect();
            self.add_entries(&mut header, Entries::Attributes, &messages)?;
        }
        Ok(self.file.place(header.into_header()))
    }

    fn add_links(&mut self, header: &mut Messages, members: &IndexMap<String, usize>) -> Result<()> {
        let mut messages = Vec::with_capacity(members.len());
        for (order, (name, &member)) in members.iter().enumerate() {
            let start = Bytes::of([1, 1 | HAS_ORDER | HAS_ENCODING]).size(order, 8).bytes([UTF8]);
            messages.push((
                &**name,
                start.size(name.len(), 2).bytes(name).uint(address_in(&self.known.headers, member), 8),
            ));
        }
        header.add(kind::GROUP_INFO, Bytes::of([0, 0]));
        self.add_entries(header, Entries::Links, &messages)
    }

    fn add_entries(&mut self, header: &mut Messages, entries: Entries, messages: &[(&str, Bytes)]) -> Result<()> {
        let (info_kind, kind, order_len) = match entries {
            Entries::Links => (kind::LINK_INFO, kind::LINK, 8),
            Entries::Attributes => (kind::ATTRIBUTE_INFO, kind::ATTRIBUTE, 2),
        };
        let is_dense =
            messages.len() > MAX_IN_HEADER || messages.iter().any(|(_, it)| it.0.len() > usize::from(u16::MAX));
        let addresses = if is_dense { dense::add(&mut self.file, entries, messages)? } else { [UNDEFINED; 3] };
        header.add(info_kind, Bytes::of([0, ORDERED]).size(messages.len(), order_len).u64s(addresses));
        for (order, (_, message)) in messages.iter().enumerate().filter(|_| !is_dense) {
            header.add_in_order(kind, order, message);
        }
        Ok(())
    }

    fn add_dataset(&self, header: &mut Messages, number: usize, dataset: &Dataset) {
        let max_shape =
            dataset.chunking.as_ref().map(|it| Vec::from_iter(it.max_shape().map(|max| max.unwrap_or(UNDEFINED))));
        header.add(kind::DATASPACE, dataspace(dataset.shape.as_deref(), max_shape.as_deref()));
        header.add(kind::DATATYPE, dataset.datatype.clone());
        // Room is taken late, or chunk by chunk, and is filled if there is a value.
        let flags = 8 | if dataset.chunking.is_some() { 3 } else { 2 };
        let fill = match &dataset.fill {
            Some(fill) => Bytes::of([3, flags | 32]).size(fill.len(), 4).bytes(fill),
            None => Bytes::of([3, flags]),
        };
        header.add(kind::FILL_VALUE, fill);
        let Some(chunking) = &dataset.chunking else {
            let address = self.places.parts[number].first().map_or(UNDEFINED, |part| part.start);
            return header.add(kind::LAYOUT, Bytes::of([3, 1]).u64s([address, dataset.byte_len()]));
        };
        if !chunking.filters.is_empty() {
            header.add(kind::FILTERS, filter_list(&chunking.filters));
        }
        let lens = [chunking.grid.chunk_shape(), &[dataset.item]].concat();
        let index = address_in(&self.known.indexes, number);
        if !chunking.room.is_empty() {
            let start = Bytes::of([3, 2, lens.len() as u8]).uint(index, 8);
            return header.add(kind::LAYOUT, lens.iter().fold(start, |all, &len| all.size(len, 4)));
        }
        let size = size_for(lens.iter().fold(0, |max, &len| max.max(len as u64)));
        let layout =
            lens.iter().fold(Bytes::of([4, 2, 0, lens.len() as u8, size as u8]), |all, &len| all.size(len, size));
        header.add(kind::LAYOUT, layout.bytes([3, PAGE_BITS]).uint(index, 8));
    }
}

fn filter_list(list: &[(u16, Vec<u32>)]) -> Bytes {
    let mut bytes = Bytes::of([2, list.len() as u8]);
    for (id, parameters) in list {
        let (name_len_len, is_optional) = (if *id < 256 { 0 } else { 2 }, *id != filters::FLETCHER32);
        bytes = bytes.uint((*id).into(), 2).uint(0, name_len_len).uint(is_optional.into(), 2).size(parameters.len(), 2);
        bytes = parameters.iter().fold(bytes, |bytes, parameter| bytes.bytes(parameter.to_le_bytes()));
    }
    bytes
}

/// Adds a fixed array with an entry for each chunk, and returns its address.
fn add_index(file: &mut Bytes, chunking: &Chunking, chunks: &[Range<u64>]) -> u64 {
    let is_filtered = !chunking.filters.is_empty();
    // The library gives a length one byte more than the chunk needs before its filters.
    let (size_len, mask_len) = if is_filtered { (size_for(chunking.chunk_len) + 1, 4) } else { (0, 0) };
    let with_entries = |start: Bytes, chunks: &[Range<u64>]| {
        let add = |all: Bytes, chunk: &Range<u64>| {
            all.uint(chunk.start, 8).uint(chunk.end - chunk.start, size_len).uint(0, mask_len)
        };
        chunks.iter().fold(start, add).with_checksum()
    };
    let address = file.end();
    let header = Bytes::of(b"FAHD\0").bytes([is_filtered.into(), (8 + size_len + mask_len) as u8, PAGE_BITS]);
    file.place(header.u64s([chunks.len() as u64, address + INDEX_HEADER_LEN]).with_checksum());
    let (block, pages) =
        (Bytes::of(b"FADB\0").bytes([is_filtered.into()]).uint(address, 8), chunks.chunks(1 << PAGE_BITS));
    if pages.len() == 1 {
        file.place(with_entries(block, chunks));
        return address;
    }
    let bitmap = (0..pages.len()).step_by(8).map(|first| (0xFF00u16 >> (pages.len() - first).min(8)) as u8);
    file.place(block.bytes(Vec::from_iter(bitmap)).with_checksum());
    for page in pages {
        file.place(with_entries(Bytes::default(), page));
    }
    address
}
