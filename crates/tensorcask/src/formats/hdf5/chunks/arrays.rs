//! The chunk indexes that are arrays, with an entry for each chunk that the dataset may come to have.
//!
//! A block of more than a page's entries is followed by its pages, and a bitmap says which have been written.

use super::{StoredChunk, Visit, Wanted};
use crate::{
    error::{Result, bail},
    formats::hdf5::{fields::Fields, file::Reader},
};

const WHAT: &str = "a chunk index";
const CHECKSUM_LEN: u64 = 4;
/// Bounds what a header may claim, so that no size overflows.
const MAX_KEY_BITS: u32 = 52;

/// Entries under one checksum.
struct Page {
    address: u64,
    /// The bytes before the first entry.
    prefix_len: u64,
    first_key: u64,
    count: u64,
}

struct Array<'a> {
    reader: &'a Reader,
    is_filtered: bool,
    entry_len: u64,
    page_entries: u64,
    wanted: Wanted<'a>,
    /// Those with wanted entries.
    pages: Vec<Page>,
}

impl<'a> Array<'a> {
    fn new(reader: &'a Reader, is_filtered: bool, entry_len: u8, page_bits: u8, wanted: Wanted<'a>) -> Result<Self> {
        if entry_len == 0 || u32::from(page_bits) > MAX_KEY_BITS {
            bail!(Corrupt, "{WHAT} has entries or pages of an impossible size");
        }
        Ok(Self {
            reader,
            is_filtered,
            entry_len: entry_len.into(),
            page_entries: 1 << page_bits,
            wanted,
            pages: Vec::new(),
        })
    }

    /// The signature, the version, the kind of entry, and the address of the header.
    fn prefix_len(&self) -> u64 {
        6 + self.reader.sizes().address as u64
    }

    fn add_page(&mut self, page: Page) {
        if self.wanted.any_in(page.first_key..page.first_key + page.count) {
            self.pages.push(page);
        }
    }

    /// Adds those pages of `block` that exist. Their bits in `bitmap` start at `first_bit`.
    fn add_pages_after(&mut self, block: Page, bitmap: &[u8], first_bit: u64) {
        let start = block.address.saturating_add(block.prefix_len + CHECKSUM_LEN);
        for number in 0..block.count.div_ceil(self.page_entries) {
            let (bit, before) = (first_bit + number, number * self.page_entries);
            if bitmap[bit as usize / 8] << (bit % 8) >= 0x80 {
                self.add_page(Page {
                    address: start.saturating_add(before * self.entry_len + number * CHECKSUM_LEN),
                    prefix_len: 0,
                    first_key: block.first_key + before,
                    count: self.page_entries.min(block.count - before),
                });
            }
        }
    }

    fn visit_pages(&self, visit: &mut Visit<'_>) -> Result<()> {
        let len_of = |page: &Page| page.prefix_len + page.count * self.entry_len;
        self.reader.prefetch(self.pages.iter().map(|page| (page.address, len_of(page) + CHECKSUM_LEN)));
        for page in &self.pages {
            let bytes = self.reader.read_checked(page.address, len_of(page), WHAT)?;
            let entries = bytes[page.prefix_len as usize..].chunks(self.entry_len as usize);
            for (key, entry) in (page.first_key..).zip(entries).filter(|&(key, _)| self.wanted.any_in(key..key + 1)) {
                let chunk = StoredChunk::parse(self.reader.fields(entry, WHAT), self.is_filtered)?;
                if chunk.is_some_and(|chunk| visit(key, chunk).is_break()) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// Checks the first fields of a header.
fn open<'a>(reader: &Reader, header: &'a [u8], signature: &[u8; 4], is_filtered: bool) -> Result<Fields<'a>> {
    let mut fields = reader.fields(header, WHAT);
    fields.signature(signature)?;
    fields.version(0..=1)?;
    if fields.u8()? != u8::from(is_filtered) {
        bail!(Corrupt, "its chunk index does not fit its filters");
    }
    Ok(fields)
}

pub(super) fn search_fixed(
    reader: &Reader,
    address: u64,
    is_filtered: bool,
    wanted: Wanted<'_>,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let sizes = reader.sizes();
    let header = reader.read_checked(address, (8 + sizes.length + sizes.address) as u64, WHAT)?;
    let mut fields = open(reader, &header, b"FAHD", is_filtered)?;
    let mut array = Array::new(reader, is_filtered, fields.u8()?, fields.u8()?, wanted)?;
    let (count, Some(address)) = (fields.length()?, fields.optional_address()?) else { return Ok(()) };
    if count >> MAX_KEY_BITS > 0 || wanted.any_in(count..u64::MAX) && !matches!(wanted, Wanted::All) {
        bail!(Corrupt, "its chunk index of {count} entries does not fit its shape");
    }
    let mut block = Page { address, prefix_len: array.prefix_len(), first_key: 0, count };
    if count <= array.page_entries {
        array.add_page(block);
    } else {
        block.prefix_len += count.div_ceil(array.page_entries).div_ceil(8);
        let bytes = reader.read_checked(address, block.prefix_len, WHAT)?;
        array.add_pages_after(block, &bytes[array.prefix_len() as usize..], 0);
    }
    array.visit_pages(visit)
}

/// Blocks of one size that follow each other in an extensible array.
#[derive(Clone, Copy)]
struct Run {
    first_key: u64,
    blocks: u64,
    block_entries: u64,
    /// The bytes before the entries of a block, and before the contents of a secondary block.
    prefix_len: u64,
}

impl Run {
    fn block(self, number: u64, address: u64) -> Page {
        let first_key = self.first_key + number * self.block_entries;
        Page { address, prefix_len: self.prefix_len, first_key, count: self.block_entries }
    }
}

impl Array<'_> {
    fn pages_per_block(&self, run: Run) -> u64 {
        if run.block_entries > self.page_entries { run.block_entries / self.page_entries } else { 0 }
    }

    fn bitmap_len(&self, run: Run) -> u64 {
        run.blocks * self.pages_per_block(run).div_ceil(8)
    }

    fn secondary_len(&self, run: Run) -> u64 {
        run.prefix_len + self.bitmap_len(run) + run.blocks * self.reader.sizes().address as u64
    }

    /// Adds the blocks of a run whose addresses lie in a secondary block.
    fn add_secondary(&mut self, run: Run, address: u64) -> Result<()> {
        let bytes = self.reader.read_checked(address, self.secondary_len(run), WHAT)?;
        let mut fields = self.reader.fields(&bytes, WHAT);
        fields.signature(b"EASB")?;
        fields.skip(run.prefix_len as usize - 4)?;
        let bitmap = fields.take(self.bitmap_len(run) as usize)?;
        for number in 0..run.blocks {
            match (fields.optional_address()?, self.pages_per_block(run)) {
                (None, _) => {}
                (Some(address), 0) => self.add_page(run.block(number, address)),
                (Some(address), pages) => self.add_pages_after(run.block(number, address), bitmap, number * pages),
            }
        }
        Ok(())
    }
}

/// The first entries lie in the index block. Then come runs, in which the size of the blocks and their number double
/// in turn. The index block has the addresses of the blocks of the first runs, and of a secondary block for each other.
pub(super) fn search_extensible(
    reader: &Reader,
    address: u64,
    is_filtered: bool,
    wanted: Wanted<'_>,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let sizes = reader.sizes();
    let header = reader.read_checked(address, (12 + 6 * sizes.length + sizes.address) as u64, WHAT)?;
    let mut fields = open(reader, &header, b"EAHD", is_filtered)?;
    let (entry_len, key_bits, first_entries) = (fields.u8()?, u32::from(fields.u8()?), fields.uint(1)?);
    let (min_entries, min_blocks) = (fields.uint(1)?, fields.uint(1)?);
    let mut array = Array::new(reader, is_filtered, entry_len, fields.u8()?, wanted)?;
    fields.skip(6 * sizes.length)?;
    let Some(address) = fields.optional_address()? else { return Ok(()) };
    let are_powers = min_entries.is_power_of_two() && min_blocks.is_power_of_two();
    if !are_powers || !(min_entries.ilog2() + 2 * min_blocks.ilog2()..=MAX_KEY_BITS).contains(&key_bits) {
        bail!(Corrupt, "{WHAT} has blocks of an impossible size");
    }
    let (runs, direct_runs) = (1 + key_bits - min_entries.ilog2(), 2 * min_blocks.ilog2());
    let addresses = 2 * (min_blocks - 1) + u64::from(runs - direct_runs);
    let entries_end = array.prefix_len() + first_entries * array.entry_len;
    let index = reader.read_checked(address, entries_end + addresses * sizes.address as u64, WHAT)?;
    let mut fields = reader.fields(&index, WHAT);
    fields.signature(b"EAIB")?;
    fields.skip(array.prefix_len() as usize - 4)?;
    for key in 0..first_entries {
        let chunk = StoredChunk::parse(reader.fields(fields.take(entry_len.into())?, WHAT), is_filtered)?;
        if chunk.is_some_and(|chunk| visit(key, chunk).is_break()) {
            return Ok(());
        }
    }
    let prefix_len = array.prefix_len() + u64::from(key_bits.div_ceil(8));
    let (mut first_key, mut secondaries) = (first_entries, Vec::new());
    for number in 0..runs {
        let run =
            Run { first_key, blocks: 1 << (number / 2), block_entries: min_entries << number.div_ceil(2), prefix_len };
        first_key += run.blocks * run.block_entries;
        if number >= direct_runs {
            let address = fields.optional_address()?.filter(|_| wanted.any_in(run.first_key..first_key));
            secondaries.extend(address.map(|address| (run, address)));
            continue;
        }
        for block in 0..run.blocks {
            if let Some(address) = fields.optional_address()? {
                array.add_page(run.block(block, address));
            }
        }
    }
    reader.prefetch(secondaries.iter().map(|&(run, address)| (address, array.secondary_len(run) + CHECKSUM_LEN)));
    for (run, address) in secondaries {
        array.add_secondary(run, address)?;
    }
    array.visit_pages(visit)
}
