//! Fractal heaps, which hold the links and the attributes of objects that have many.
//!
//! Blocks lie in a table whose rows double in size. The large ones are such tables themselves.

use std::collections::{BTreeSet, HashMap, hash_map::Entry};

use super::{
    btree2::{self, BTree2},
    fields::size_for,
    file::Reader,
};
use crate::error::{Error, Result, bail, err};

const WHAT: &str = "a fractal heap";
pub(super) const CHECKSUMS_BLOCKS: u8 = 2;

pub(super) struct FractalHeap<'a> {
    reader: &'a Reader,
    checksums_blocks: bool,
    huge_objects: Option<u64>,
    /// The blocks in a row.
    width: u64,
    first_block_len: u64,
    max_block_len: u64,
    /// The bytes of an offset in the heap, and of an object's length.
    offset_len: usize,
    length_len: usize,
    root: Option<u64>,
    /// 0 if the root holds objects itself.
    root_rows: u32,
    /// By their address and their rows, the addresses in the tables that have been read.
    tables: HashMap<(u64, u32), Vec<Option<u64>>>,
}

/// A block that holds objects.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Block {
    address: u64,
    len: u64,
}

enum Place {
    InBlock { block: Block, offset: u64, len: u64 },
    Apart { address: u64, len: u64 },
    InId(Vec<u8>),
}

fn astray() -> Error {
    err!(Corrupt, "{WHAT} lacks an object that it should have; the file is damaged")
}

impl<'a> FractalHeap<'a> {
    pub(super) fn open(reader: &'a Reader, address: u64) -> Result<Self> {
        let sizes = reader.sizes();
        let bytes = reader.read(address, (26 + 12 * sizes.length + 3 * sizes.address) as u64, WHAT)?;
        let mut fields = reader.fields(&bytes, WHAT);
        fields.signature(b"FRHP")?;
        fields.version(0..=0)?;
        fields.skip(2)?;
        if fields.u16()? != 0 {
            bail!(Unsupported, "its links or attributes are compressed, which is not read; copy it with h5repack");
        }
        reader.file.check_sum(&bytes, WHAT)?;
        let (flags, max_object_len, _) = (fields.u8()?, fields.u32()?, fields.length()?);
        let huge_objects = fields.optional_address()?;
        fields.skip(9 * sizes.length + sizes.address)?;
        let (width, first_block_len, max_block_len) = (fields.uint(2)?, fields.length()?, fields.length()?);
        let (offset_bits, _) = (fields.size(2)?, fields.u16()?);
        let (root, root_rows) = (fields.optional_address()?, u32::from(fields.u16()?));
        let are_powers = [width, first_block_len, max_block_len].iter().all(|size| size.is_power_of_two());
        if !are_powers || width.ilog2() + first_block_len.ilog2() + root_rows.max(1) > 63 {
            bail!(Corrupt, "{WHAT} has a table of an impossible size");
        }
        Ok(Self {
            reader,
            checksums_blocks: flags & CHECKSUMS_BLOCKS != 0,
            huge_objects,
            width,
            first_block_len,
            max_block_len,
            offset_len: offset_bits.div_ceil(8),
            length_len: size_for(max_block_len - 1).min(size_for(max_object_len.into())),
            root,
            root_rows,
            tables: HashMap::new(),
        })
    }

    /// The objects with these IDs. Their blocks are fetched together, and each is read once.
    pub(super) fn objects<'b>(&mut self, ids: impl Iterator<Item = &'b [u8]>) -> Result<Vec<Vec<u8>>> {
        let places = ids.map(|id| self.place_of(id)).collect::<Result<Vec<_>>>()?;
        let block_of = |place: &Place| if let Place::InBlock { block, .. } = place { Some(*block) } else { None };
        let needed: BTreeSet<Block> = places.iter().filter_map(block_of).collect();
        self.reader.prefetch(needed.iter().map(|block| (block.address, block.len)));
        let read_block = |block: Block| Ok((block, self.read_block(block)?));
        let blocks = needed.into_iter().map(read_block).collect::<Result<HashMap<_, _>>>()?;
        let read = |place| match place {
            Place::InBlock { block, offset, len } => {
                self.reader.spend(len)?;
                let rest = blocks[&block].get(offset as usize..);
                Ok(rest.and_then(|rest| rest.get(..len as usize)).ok_or_else(astray)?.to_vec())
            }
            Place::Apart { address, len } => self.reader.read(address, len, WHAT),
            Place::InId(bytes) => Ok(bytes),
        };
        places.into_iter().map(read).collect()
    }

    fn place_of(&mut self, id: &[u8]) -> Result<Place> {
        let mut fields = self.reader.fields(id, "an ID in a fractal heap");
        let first = fields.u8()?;
        match first >> 4 {
            0 => {
                let (offset, len) = (fields.uint(self.offset_len)?, fields.uint(self.length_len)?);
                let (block, offset) = self.block_at(offset)?;
                Ok(Place::InBlock { block, offset, len })
            }
            1 if fields.rest().len() >= self.reader.sizes().address + self.reader.sizes().length => {
                Ok(Place::Apart { address: fields.address()?, len: fields.length()? })
            }
            1 => self.huge_object(fields.uint(fields.rest().len().min(8))?),
            2 => Ok(Place::InId(fields.take(usize::from(first & 15) + 1)?.into())),
            _ => Err(astray()),
        }
    }

    fn huge_object(&self, number: u64) -> Result<Place> {
        let parse = |record: &[u8]| {
            let mut fields = self.reader.fields(record, WHAT);
            Ok((Place::Apart { address: fields.address()?, len: fields.length()? }, fields.length()?))
        };
        let tree = BTree2::open(self.reader, self.huge_objects.ok_or_else(astray)?, btree2::kind::HUGE_OBJECTS)?;
        let records = tree.records(self.reader, Some(number), |record| parse(record).map(|(_, number)| number))?;
        parse(records.first().ok_or_else(astray)?).map(|(place, _)| place)
    }

    /// The block that holds an offset of the heap, and the offset within it.
    fn block_at(&mut self, mut offset: u64) -> Result<(Block, u64)> {
        let (mut address, mut rows) = (self.root.ok_or_else(astray)?, self.root_rows);
        if rows == 0 {
            return Ok((Block { address, len: self.first_block_len }, offset));
        }
        let first_row_len = self.width * self.first_block_len;
        // A table has fewer rows than the one that holds it, so this ends.
        loop {
            let row = (offset / first_row_len).checked_ilog2().map_or(0, |bits| bits + 1);
            if row >= rows {
                return Err(astray());
            }
            let len = self.first_block_len << row.saturating_sub(1);
            offset -= if row == 0 { 0 } else { len * self.width };
            let entry = u64::from(row) * self.width + offset / len;
            address = self.table(address, rows)?[entry as usize].ok_or_else(astray)?;
            offset %= len;
            if len <= self.max_block_len {
                return Ok((Block { address, len }, offset));
            }
            rows = row.saturating_sub(self.width.ilog2());
        }
    }

    /// The bytes before the contents of a block or a table.
    fn prefix_len(&self) -> usize {
        5 + self.reader.sizes().address + self.offset_len
    }

    fn table(&mut self, address: u64, rows: u32) -> Result<&[Option<u64>]> {
        let (count, prefix_len) = (u64::from(rows) * self.width, self.prefix_len());
        match self.tables.entry((address, rows)) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(place) => {
                let len = prefix_len as u64 + count * self.reader.sizes().address as u64;
                let bytes = self.reader.read_checked(address, len, WHAT)?;
                let mut fields = self.reader.fields(&bytes, WHAT);
                fields.signature(b"FHIB")?;
                fields.skip(prefix_len - 4)?;
                Ok(place.insert((0..count).map(|_| fields.optional_address()).collect::<Result<_>>()?))
            }
        }
    }

    fn read_block(&self, block: Block) -> Result<Vec<u8>> {
        let mut bytes = self.reader.read(block.address, block.len, WHAT)?;
        let mut fields = self.reader.fields(&bytes, WHAT);
        fields.signature(b"FHDB")?;
        if self.checksums_blocks {
            fields.skip(self.prefix_len() - 4)?;
            let stored = fields.u32()?;
            bytes[self.prefix_len()..][..4].fill(0);
            self.reader.file.check_sum_of(&bytes, stored, WHAT)?;
        }
        Ok(bytes)
    }
}
