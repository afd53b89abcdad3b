//! The pages of a column in one row group: where they lie, and whether their rows are those of a tensor.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use parquet::{basic::CompressionCodec, file::page_index::index_reader::decode_offset_index};

use super::{
    page::{Body, Source},
    schema::Leaf,
    values::Plain,
};
use crate::{
    error::{Error, Result, bail, err},
    formats::parquet::{
        header::{PageKind, encoding},
        levels::Pattern,
    },
    parallel::PerProcess,
    storage::Region,
};

/// So much of a chunk that is known to be no tensor is read, to name the row that is at fault.
const MAX_SEARCH: u64 = 4 << 20;

/// What the footer says about a chunk.
pub(super) struct ChunkPlace {
    pub(super) bytes: Range<u64>,
    /// Where its offset index lies.
    pub(super) index: Option<Range<u64>>,
    pub(super) codec: CompressionCodec,
    pub(super) rows: u64,
    /// Values, nulls and empty lists.
    pub(super) entries: u64,
    /// Or empty lists. It may have some although this is `false`.
    pub(super) has_nulls: bool,
}

/// One of the files of a table.
pub(super) struct Part {
    /// Its path in the folder; empty for a table of one file.
    pub(super) name: String,
    pub(super) file: Region,
}

/// A data page with at least one entry.
#[derive(Clone)]
pub(super) struct Page {
    pub(super) number: usize,
    pub(super) bytes: Range<u64>,
    pub(super) entries: Range<u64>,
    is_checked: bool,
}

/// The first pages. Without an index, headers are read only as far as a read needs.
#[derive(Default)]
struct Pages {
    list: Vec<Page>,
    is_indexed: Option<bool>,
}

pub(super) struct Chunk {
    pub(super) part: Arc<Part>,
    pub(super) leaf: Arc<Leaf>,
    pub(super) place: ChunkPlace,
    /// Within the table.
    pub(super) first_row: u64,
    pages: PerProcess<Mutex<Pages>>,
}

impl Chunk {
    pub(super) fn new(part: Arc<Part>, leaf: Arc<Leaf>, place: ChunkPlace, first_row: u64) -> Self {
        Self { part, leaf, place, first_row, pages: PerProcess::new() }
    }

    /// Names the part, if there are several.
    pub(super) fn annotate(&self, error: Error) -> Error {
        if self.part.name.is_empty() { error } else { error.context(format_args!("its part {}", self.part.name)) }
    }

    fn has_even_rows(&self, pattern: &Pattern) -> bool {
        self.place.rows.checked_mul(pattern.row_entries()) == Some(self.place.entries)
    }

    /// The pages that the offset index lists, unless they do not tile the chunk.
    fn indexed_pages(&self, pattern: &Pattern, source: Source<'_>) -> Result<Option<Vec<Page>>> {
        let Some(index) = self.place.index.clone().filter(|_| self.has_even_rows(pattern)) else { return Ok(None) };
        let bytes = source.read(index.start, source.limits.check_index(index.end - index.start)?)?;
        let Ok(index) = decode_offset_index(&bytes) else { return Ok(None) };
        let (mut end, mut end_row, mut pages) = (self.place.bytes.end, self.place.rows, Vec::new());
        for location in index.page_locations().iter().rev() {
            let (start, row) = (location.offset as u64, location.first_row_index as u64);
            let is_next = end.checked_sub(start) == Some(location.compressed_page_size as u64);
            if !is_next || start < self.place.bytes.start || row > end_row {
                return Ok(None);
            }
            let entries = row * pattern.row_entries()..end_row * pattern.row_entries();
            // pyarrow may write a page without rows.
            pages.extend((row < end_row).then_some((start..end, entries)));
            (end, end_row) = (start, row);
        }
        let page = |(number, (bytes, entries))| Page { number, bytes, entries, is_checked: false };
        Ok((end_row == 0).then(|| pages.into_iter().rev().enumerate().map(page).collect()))
    }

    /// Reads the index if there is one, and returns whether it serves.
    pub(super) fn is_indexed(&self, pattern: &Pattern, source: Source<'_>) -> Result<bool> {
        if let Some(is_indexed) = self.pages.lock().is_indexed {
            return Ok(is_indexed);
        }
        let list = self.indexed_pages(pattern, source)?;
        let mut pages = self.pages.lock();
        if pages.is_indexed.is_none() {
            *pages = Pages { is_indexed: Some(list.is_some()), list: list.unwrap_or_default() };
        }
        Ok(pages.is_indexed == Some(true))
    }

    /// The page after `last`, or the first, by the headers.
    fn page_after(&self, last: Option<&Page>, source: Source<'_>) -> Result<Page> {
        let start = (0, self.place.bytes.start, 0);
        let (number, mut offset, first) =
            last.map_or(start, |last| (last.number + 1, last.bytes.end, last.entries.end));
        while offset < self.place.bytes.end {
            let (header, bytes) = source.header(offset..self.place.bytes.end)?;
            let entries = first..first + header.entries as u64;
            if header.is_data() && entries.end > self.place.entries {
                break;
            } else if header.is_data() && !entries.is_empty() {
                return Ok(Page { number, bytes, entries, is_checked: false });
            }
            offset = bytes.end;
        }
        bail!(Corrupt, "the pages of a column chunk do not add up to its {} values", self.place.entries)
    }

    /// The page that holds `entry`.
    pub(super) fn page_at(&self, entry: u64, pattern: &Pattern, source: Source<'_>) -> Result<Page> {
        self.is_indexed(pattern, source)?;
        loop {
            let last = {
                let list = &self.pages.lock().list;
                match list.get(list.partition_point(|page| page.entries.end <= entry)) {
                    Some(page) => return Ok(page.clone()),
                    None => list.last().cloned(),
                }
            };
            let next = self.page_after(last.as_ref(), source)?;
            // Another thread may have been quicker.
            let list = &mut self.pages.lock().list;
            if list.len() == next.number {
                list.push(next);
            }
        }
    }

    fn body(&self, page: &Page, source: Source<'_>) -> Result<Body> {
        let (header, bytes) = source.header(page.bytes.clone())?;
        if !header.is_data() || bytes != page.bytes {
            bail!(Corrupt, "the page index does not fit the page at offset {}", bytes.start);
        }
        source.body(header, bytes.start, self.place.codec, &self.leaf)
    }

    fn check(&self, page: &Page, body: &Body, pattern: &Pattern) -> Result<()> {
        let flaw = pattern.find_flaw(&body.levels(&self.leaf.nesting), page.entries.start)?;
        let end = page.entries.start + body.header.entries as u64;
        let row = |entry: u64| format!("row {}", self.first_row + entry / pattern.row_entries());
        // Only without an index may a row go on in the next page.
        let must_end_row = end != page.entries.end || end == self.place.entries;
        match flaw {
            Some(flaw) => Err(pattern.error(&row(flaw.entry), flaw.is_null)),
            None if must_end_row && !end.is_multiple_of(pattern.row_entries()) => Err(pattern.error(&row(end), false)),
            None if end == page.entries.end => Ok(()),
            None => bail!(Corrupt, "the page index does not fit the page at offset {}", page.bytes.start),
        }
    }

    /// The bytes of a page whose levels are those of a tensor.
    pub(super) fn checked_body(&self, page: &Page, pattern: &Pattern, source: Source<'_>) -> Result<Body> {
        let body = self.body(page, source)?;
        if !page.is_checked {
            self.check(page, &body, pattern)?;
            self.pages.lock().list.get_mut(page.number).into_iter().for_each(|page| page.is_checked = true);
        }
        Ok(body)
    }

    /// Checks the pages before `entry`, as far as they start before the byte `end`.
    fn check_pages(&self, entry: u64, end: u64, pattern: &Pattern, source: Source<'_>) -> Result<()> {
        let mut next = 0;
        while next < entry {
            let page = self.page_at(next, pattern, source)?;
            if page.bytes.start >= end && next > 0 {
                break;
            } else if !page.is_checked {
                self.checked_body(&page, pattern, source)?;
            }
            next = page.entries.end;
        }
        Ok(())
    }

    /// Makes sure that `entry` is in the row that its position says. Where neither an index nor the schema tells that,
    /// a longer and a shorter row before it could cancel out.
    pub(super) fn check_before(&self, entry: u64, pattern: &Pattern, source: Source<'_>) -> Result<()> {
        if self.leaf.lens.iter().all(Option::is_some) || self.is_indexed(pattern, source)? {
            return Ok(());
        }
        self.check_pages(entry, u64::MAX, pattern, source)
    }

    /// Fails if the footer shows that the rows are not those of a tensor. Rows without values are all checked.
    pub(super) fn check_totals(&self, pattern: &Pattern, source: Source<'_>) -> Result<()> {
        let ChunkPlace { bytes, rows, entries, has_nulls, .. } = &self.place;
        if !pattern.has_values() {
            self.check_pages(*entries, u64::MAX, pattern, source)?;
        }
        if self.has_even_rows(pattern) && !(*has_nulls && pattern.has_values()) {
            return Ok(());
        }
        self.check_pages(*entries, bytes.start + MAX_SEARCH, pattern, source)?;
        let rows = format!("one of the rows {} to {}", self.first_row, self.first_row.saturating_add(rows - 1));
        let is_fixed = self.leaf.lens.iter().all(Option::is_some);
        Err(match has_nulls {
            true if !is_fixed => pattern.error(&format!("{rows}, or an empty list"), true),
            false if self.leaf.lens.is_empty() => err!(Corrupt, "a column chunk does not have a value for each row"),
            _ => pattern.error(&rows, is_fixed),
        })
    }

    /// The pattern that the first row has. The rest of its last page is checked against that. Also returns the decoded
    /// size of that page.
    pub(super) fn first_pattern(&self, source: Source<'_>) -> Result<(Pattern, usize)> {
        let Leaf { nesting, lens: fixed, .. } = &*self.leaf;
        let mut page = self.page_after(None, source)?;
        let mut body = self.body(&page, source)?;
        let first = body.levels(nesting).first_definition()?;
        let empty_depth = nesting.empty_levels.iter().position(|&level| level == first);
        if empty_depth.is_none() && first != nesting.max_definition {
            return Err(Pattern::new(Vec::new()).error(&format!("row {}", self.first_row), true));
        }
        let mut ends = vec![None; fixed.len()];
        body.levels(nesting).find_ends(0, &mut ends)?;
        while ends[0].is_none() && page.entries.end < self.place.entries {
            page = self.page_after(Some(&page), source)?;
            body = self.body(&page, source)?;
            body.levels(nesting).find_ends(page.entries.start, &mut ends)?;
        }
        let strides: Vec<u64> = ends.iter().map(|end| end.unwrap_or(self.place.entries)).chain([1]).collect();
        let len = |(depth, fixed): (usize, &Option<usize>)| match empty_depth {
            Some(empty) if depth >= empty => fixed.filter(|_| depth > empty).unwrap_or(0),
            _ => fixed.unwrap_or((strides[depth] / strides[depth + 1]) as usize),
        };
        let pattern = super::pattern_of(fixed.iter().enumerate().map(len).collect())?;
        self.check(&page, &body, &pattern).map(|()| (pattern, body.bytes.len()))
    }

    pub(super) fn dictionary(&self, source: Source<'_>) -> Result<Plain> {
        let (header, bytes) = source.header(self.place.bytes.clone())?;
        if header.kind != PageKind::Dictionary
            || ![encoding::PLAIN, encoding::PLAIN_DICTIONARY].contains(&header.encoding)
        {
            bail!(Corrupt, "a page needs a dictionary, which its column chunk lacks");
        }
        let body = source.body(header, bytes.start, self.place.codec, &self.leaf)?;
        Plain::new(body.bytes, 0, header.entries, &self.leaf)
    }
}
