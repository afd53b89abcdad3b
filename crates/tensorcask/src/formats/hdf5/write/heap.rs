//! Collections of the global heap, for strings and lists of variable length.

use super::{bytes::Bytes, datatype::VARIABLE_LEN};
use crate::error::{Result, bail};

const PREFIX_LEN: usize = 16;
const MIN_COLLECTION_LEN: usize = 4096;
/// A reader takes a whole collection for any object in it.
const FULL_COLLECTION_LEN: usize = 64 << 10;

/// Makes collections that follow each other.
pub(super) struct HeapWriter {
    /// That of the collection that is being filled.
    address: u64,
    objects: Bytes,
    count: usize,
    /// The bytes of whole collections, for the caller to take.
    pub(super) finished: Vec<u8>,
}

/// One string of a tensor, in UTF-8.
pub(super) fn utf8_of(element: &[u8]) -> Result<String> {
    let letters = element.as_chunks().0.iter().map(|unit| char::from_u32(u32::from_le_bytes(*unit)));
    match letters.collect::<Option<String>>().as_deref().map(|text| text.trim_end_matches('\0')) {
        Some(text) if !text.contains('\0') => Ok(text.into()),
        _ => bail!(Lossy, "HDF5 cannot hold a string with a NUL or a lone surrogate in it; write .cask"),
    }
}

impl HeapWriter {
    pub(super) fn at(address: u64) -> Self {
        Self { address, objects: Bytes::default(), count: 0, finished: Vec::new() }
    }

    /// Adds `bytes`, which are `items` of a list or a string, and returns the element that stands for them.
    pub(super) fn add(&mut self, bytes: &[u8], items: usize) -> Bytes {
        self.count += 1;
        let objects = std::mem::take(&mut self.objects).size(self.count, 8).size(bytes.len(), 8).bytes(bytes);
        let len = objects.0.len().next_multiple_of(8);
        self.objects = objects.padded_to(len);
        let element = Bytes(Vec::with_capacity(VARIABLE_LEN)).size(items, 4).uint(self.address, 8).size(self.count, 4);
        if len >= FULL_COLLECTION_LEN {
            self.finish();
        }
        element
    }

    /// Ends the collection that is being filled.
    pub(super) fn finish(&mut self) {
        if std::mem::take(&mut self.count) == 0 {
            return;
        }
        let objects = std::mem::take(&mut self.objects);
        let used = PREFIX_LEN + objects.0.len();
        let len = used.max(MIN_COLLECTION_LEN);
        // Object 0 is the free space. Where there is no room for its prefix, that is cut off.
        let collection = Bytes::of(b"GCOL\x01\0\0\0").size(len, 8).bytes(objects).uint(0, 8).size(len - used, 8);
        self.finished.extend(collection.padded_to(len).0);
        self.address += len as u64;
    }
}
