//! Global heaps, which hold the contents of strings and lists of variable length.
//!
//! An element of such a type is a length, the address of a collection, and the number of an object in it.

use std::ops::Range;

use hashbrown::HashMap;

use super::file::Reader;
use crate::error::{Result, bail, err};

const WHAT: &str = "a global heap";
const MAX_KEPT_BYTES: usize = 32 << 20;

struct Collection {
    bytes: Vec<u8>,
    /// The number of each object and where it lies, by rising number.
    objects: Vec<(u16, Range<usize>)>,
}

/// The collections that have been read lately.
#[derive(Default)]
pub(super) struct GlobalHeap {
    collections: HashMap<u64, Collection>,
    kept_bytes: usize,
    /// The bytes of all collections that were read and of all objects that were given.
    work: u64,
}

impl Collection {
    fn read(reader: &Reader, address: u64) -> Result<Self> {
        // The prefix of a collection is as long as that of an object.
        let prefix_len = (8 + reader.sizes().length).next_multiple_of(8);
        let prefix = reader.read_uncounted(address, prefix_len as u64, WHAT)?;
        let mut fields = reader.fields(&prefix, WHAT);
        fields.signature(b"GCOL")?;
        fields.version(1..=1)?;
        fields.skip(3)?;
        let bytes = reader.read_uncounted(address, fields.length()?, WHAT)?;
        let (mut objects, mut at) = (Vec::new(), prefix_len);
        while let Some(prefix) = bytes.get(at..at + prefix_len) {
            let mut fields = reader.fields(prefix, WHAT);
            let (number, _, len) = (fields.u16()?, fields.take(6)?, fields.length()?);
            // Object 0 is the free space at the end.
            if number == 0 {
                break;
            }
            at += prefix_len;
            if len > (bytes.len() - at) as u64 {
                bail!(Corrupt, "an object in {WHAT} runs past its end; the file is damaged");
            }
            objects.push((number, at..at + len as usize));
            at += (len as usize).next_multiple_of(8);
        }
        objects.sort_by_key(|(number, _)| *number);
        Ok(Self { bytes, objects })
    }

    fn get(&self, number: u32) -> Option<&[u8]> {
        let is_at = |position: &usize| self.objects.get(*position).is_some_and(|object| u32::from(object.0) == number);
        let search = || self.objects.binary_search_by_key(&number, |object| object.0.into()).ok();
        let position = (number as usize).checked_sub(1).filter(is_at).or_else(search)?;
        Some(&self.bytes[self.objects[position].1.clone()])
    }
}

impl GlobalHeap {
    /// Counts `bytes` as work, unless that is then more than the size of the file allows. Elements can be compressed,
    /// and can all stand for one long string.
    pub(super) fn add_work(&mut self, reader: &Reader, bytes: u64) -> Result<()> {
        let work = self.work.saturating_add(bytes);
        if reader.file.limits.check_repeated(work).is_err() {
            bail!(
                LimitExceeded,
                "its strings take {work} bytes, more than the index_bytes limit allows so small a file"
            );
        }
        self.work = work;
        Ok(())
    }

    /// The bytes that `element` stands for, which are items of `item` bytes.
    pub(super) fn get(&mut self, reader: &Reader, element: &[u8], item: usize) -> Result<&[u8]> {
        let mut fields = reader.fields(element, "an element of variable length");
        let (count, address, number) = (fields.size(4)?, fields.optional_address()?, fields.u32()?);
        let Some(address) = address.filter(|&address| address != 0 && count > 0) else { return Ok(&[]) };
        if !self.collections.contains_key(&address) {
            let collection = Collection::read(reader, address)?;
            if self.kept_bytes > MAX_KEPT_BYTES {
                (self.collections, self.kept_bytes) = Default::default();
            }
            self.kept_bytes += collection.bytes.len();
            self.work += collection.bytes.len() as u64;
            self.collections.insert(address, collection);
        }
        let object = self.collections[&address].get(number).and_then(|object| object.get(..count.checked_mul(item)?));
        let object = object.ok_or_else(|| err!(Corrupt, "{WHAT} lacks an object that it should have"))?;
        self.work += object.len() as u64;
        Ok(object)
    }
}
