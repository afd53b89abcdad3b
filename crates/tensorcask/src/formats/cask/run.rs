//! A run: chunks of one tensor that lie side by side, and the table of their sizes and checksums.

use std::ops::Range;

use super::wire::{Cursor, IndexWriter, checksum, newer};
use crate::{
    codec::sums_agree,
    error::{Result, bail},
    storage::Reader,
};

/// These two bound what a reader must hold to check one byte. The first also bounds how far a file can expand.
pub(super) const MAX_CHUNK_LEN: u64 = 1 << 20;
pub(super) const MAX_CHUNKS: u64 = 1024;
/// A codec and one byte.
const MIN_CODED_CHUNK_LEN: u64 = 2;

#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) is_coded: bool,
    /// Where the chunks start in the file.
    pub(super) offset: u64,
    pub(super) raw_len: u64,
    pub(super) stored_len: u64,
    /// The raw size of every chunk but the last.
    pub(super) chunk_len: u64,
    /// Has no meaning for a run of one chunk, which has no table.
    pub(super) table_offset: u64,
    /// Of the table, or of the only chunk.
    pub(super) checksum: u64,
}

/// What a table says about a chunk.
#[derive(Clone, Debug)]
pub(super) struct Chunk {
    /// Where it lies in the file.
    pub(super) stored: Range<u64>,
    pub(super) checksum: u64,
}

impl Run {
    pub(super) fn empty(is_coded: bool, offset: u64, chunk_len: u64) -> Self {
        Self { is_coded, offset, raw_len: 0, stored_len: 0, chunk_len, table_offset: 0, checksum: 0 }
    }

    /// A run of one chunk, which is yet to get its offset.
    pub(super) fn of_chunk(is_coded: bool, raw_len: usize, stored: &[u8]) -> Self {
        let (raw_len, stored_len) = (raw_len as u64, stored.len() as u64);
        Self { raw_len, stored_len, checksum: checksum(stored), ..Self::empty(is_coded, 0, raw_len) }
    }

    pub(super) fn chunks(&self) -> u64 {
        if self.has_table() { self.raw_len.div_ceil(self.chunk_len) } else { self.raw_len.min(1) }
    }

    pub(super) fn has_table(&self) -> bool {
        self.raw_len > self.chunk_len
    }

    pub(super) fn entry_len(&self) -> u64 {
        if self.is_coded { 12 } else { 8 }
    }

    fn table_len(&self) -> u64 {
        self.chunks() * self.entry_len()
    }

    /// How many of `chunks`, runs of one chunk that lie side by side, can join this run with entries at `table_end`.
    pub(super) fn continued_by(&self, chunks: &[Self], table_end: u64) -> usize {
        let follows = |next: &Self| next.is_coded == self.is_coded && next.offset == self.offset + self.stored_len;
        let table_goes_on = !self.has_table() || self.table_offset + self.table_len() == table_end;
        if !(chunks.first().is_some_and(follows) && table_goes_on && self.raw_len.is_multiple_of(self.chunk_len)) {
            return 0;
        }
        let fitting = chunks.iter().take((MAX_CHUNKS - self.chunks()) as usize);
        fitting.take_while(|chunk| chunk.raw_len == self.chunk_len).count()
    }

    /// The table, checked; or the one entry that it would have. `read` gets an offset and a length.
    pub(super) fn table_bytes(&self, read: impl FnOnce(u64, usize) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        if !self.has_table() {
            let mut table = IndexWriter::default();
            self.clone().push(self.raw_len as usize, self.stored_len as usize, self.checksum, &mut table);
            return Ok(table.0);
        }
        let table = read(self.table_offset, self.table_len() as usize)?;
        if !sums_agree(checksum(&table), self.checksum) {
            let at = self.table_offset;
            bail!(Checksum, "the checksum of the chunk table at byte {at} does not match; the file is damaged");
        }
        Ok(table)
    }

    /// The bytes of the file that the run takes.
    pub(super) fn places(&self) -> impl Iterator<Item = Range<u64>> {
        let table = self.has_table().then(|| (self.table_offset, self.table_len()));
        [(self.offset, self.stored_len)].into_iter().chain(table).map(|(start, len)| start..start.saturating_add(len))
    }

    pub(super) fn write(&self, writer: &mut IndexWriter) {
        writer.byte(self.is_coded.into());
        writer.varint(self.offset);
        writer.varint(self.raw_len);
        if self.is_coded {
            writer.varint(self.stored_len);
        }
        if self.has_table() {
            writer.varint(self.chunk_len);
            writer.varint(self.table_offset);
        } else {
            writer.byte(0);
        }
        writer.u64(self.checksum);
    }

    #[inline(always)]
    pub(super) fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        let is_coded = match cursor.byte()? {
            kind @ 2.. => return Err(newer(format_args!("the kind {kind} of run"))),
            kind => kind == 1,
        };
        let (offset, raw_len) = (cursor.varint()?, cursor.varint()?);
        let stored_len = if is_coded { cursor.varint()? } else { raw_len };
        let (chunk_len, table_offset) = match cursor.varint()? {
            0 => (raw_len, 0),
            len if len < raw_len => (len, cursor.varint()?),
            len => bail!(Corrupt, "a run of {raw_len} bytes cannot be cut into chunks of {len}"),
        };
        let run = Self { is_coded, offset, raw_len, stored_len, chunk_len, table_offset, checksum: cursor.u64()? };
        run.check().map(|()| run)
    }

    #[inline(always)]
    pub(super) fn check(&self) -> Result<()> {
        let Self { is_coded, raw_len, stored_len, chunk_len, .. } = *self;
        if !(1..=MAX_CHUNK_LEN).contains(&chunk_len) || self.chunks() > MAX_CHUNKS {
            bail!(Corrupt, "a run claims {raw_len} bytes in chunks of {chunk_len}, which the format does not allow");
        }
        let chunks = self.chunks();
        let allowed = if is_coded { chunks * MIN_CODED_CHUNK_LEN..=raw_len + chunks } else { raw_len..=raw_len };
        if !allowed.contains(&stored_len) {
            bail!(Corrupt, "a run claims that {stored_len} stored bytes hold {raw_len} in {chunks} chunks");
        }
        Ok(())
    }

    /// Adds a chunk to the run, and its entry to `table`.
    pub(super) fn push(&mut self, raw_len: usize, stored_len: usize, checksum: u64, table: &mut IndexWriter) {
        self.raw_len += raw_len as u64;
        self.stored_len += stored_len as u64;
        self.checksum = checksum;
        if self.is_coded {
            table.u32(stored_len as u32);
        }
        table.u64(checksum);
    }

    /// The chunks, from the table if there is one.
    pub(super) fn read_table(&self, file: &dyn Reader) -> Result<Vec<Chunk>> {
        let end = self.offset + self.stored_len;
        if !self.has_table() {
            return Ok(vec![Chunk { stored: self.offset..end, checksum: self.checksum }]);
        }
        let table = self.table_bytes(|offset, len| {
            let mut table = vec![0; len];
            file.read(offset, &mut table).map(|()| table)
        })?;
        let (mut cursor, mut start) = (Cursor(&table), self.offset);
        let mut chunks = Vec::with_capacity(self.chunks() as usize);
        for number in 0..self.chunks() {
            let raw_len = self.chunk_len.min(self.raw_len - number * self.chunk_len);
            let len = if self.is_coded { cursor.u32()?.into() } else { raw_len };
            if len > raw_len + 1 {
                bail!(Corrupt, "a chunk of {raw_len} bytes claims to take {len}");
            }
            chunks.push(Chunk { stored: start..start + len, checksum: cursor.u64()? });
            start += len;
        }
        if start != end {
            bail!(Corrupt, "the chunks of a run do not add up to its {} bytes", self.stored_len);
        }
        Ok(chunks)
    }
}
