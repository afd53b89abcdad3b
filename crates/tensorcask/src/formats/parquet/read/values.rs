//! The values of a page without nulls, of which any range can be had. Most encodings are decoded only then.

use std::{ops::Range, sync::Arc};

use parquet::basic::Type as Physical;

use super::{
    delta,
    page::{Body, Source},
    schema::Leaf,
};
use crate::{
    buffer::Scratch,
    error::{Error, Result, bail, err},
    formats::{
        parquet::{
            header::encoding::*,
            runs::{RunTable, too_few},
        },
        strings::Widest,
    },
    kernels::planes,
};

/// Values side by side.
pub(super) struct Plain {
    bytes: Scratch,
    start: usize,
    count: usize,
    /// Of strings: where each lies, after its length.
    spans: Vec<Range<u32>>,
}

impl Plain {
    pub(super) fn new(bytes: Scratch, start: usize, count: usize, leaf: &Leaf) -> Result<Self> {
        let (mut spans, mut end) = (Vec::new(), start.saturating_add(count.saturating_mul(leaf.stored_size)));
        for _ in (0..count).take_while(|_| leaf.stored_size == 0) {
            let len = bytes.get(end..).and_then(<[u8]>::first_chunk).ok_or_else(too_few)?;
            let first = end + 4;
            end = first.saturating_add(u32::from_le_bytes(*len) as usize);
            spans.push(first as u32..end as u32);
        }
        if end > bytes.len() { Err(too_few()) } else { Ok(Self { bytes, start, count, spans }) }
    }

    pub(super) fn byte_len(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn string(&self, number: usize) -> Option<&[u8]> {
        self.spans.get(number).map(|span| &self.bytes[span.start as usize..span.end as usize])
    }

    fn numbers(&self, size: usize) -> &[u8] {
        &self.bytes[self.start..][..self.count * size]
    }
}

pub(super) enum Values {
    /// Plain numbers at this offset of the file.
    Stored(u64),
    Plain(Plain),
    /// The first byte of each value, then the second, and so on.
    Split(Plain),
    Indexed {
        bytes: Scratch,
        start: usize,
        indices: RunTable,
        dictionary: Arc<Plain>,
    },
}

fn outside_dictionary(index: u32) -> Error {
    err!(Corrupt, "a page has the index {index}, which is not in its dictionary")
}

/// Looks up values of `SIZE` bytes.
fn gather<const SIZE: usize>(
    (bytes, indices): (&[u8], &RunTable),
    range: Range<usize>,
    dictionary: &[u8],
    dst: &mut [u8],
) -> Result<()> {
    let (dictionary, dst, mut at) = (dictionary.as_chunks::<SIZE>().0, dst.as_chunks_mut().0, 0);
    indices.for_each(bytes, range, |index, times| {
        dst[at..at + times].fill(*dictionary.get(index as usize).ok_or_else(|| outside_dictionary(index))?);
        at += times;
        Ok(())
    })
}

impl Values {
    /// `dictionary` is called if the page needs that of its chunk.
    pub(super) fn new(
        body: Body,
        leaf: &Leaf,
        source: Source<'_>,
        dictionary: impl FnOnce() -> Result<Arc<Plain>>,
    ) -> Result<Self> {
        let Body { header, bytes, values: start, stored_at, .. } = body;
        let count = header.entries;
        // fastparquet pads its pages. In ours, bytes that are left over show damage to the schema.
        let plain_len = match leaf.physical {
            Physical::BOOLEAN => count.div_ceil(8),
            _ => count.saturating_mul(leaf.stored_size),
        };
        if leaf.is_ours && leaf.stored_size > 0 && stored_at.is_none() && bytes.len() - start != plain_len {
            bail!(Corrupt, "the size of a page does not fit the type of its column");
        }
        Ok(match (header.encoding, leaf.physical) {
            _ if let Some(offset) = stored_at => Self::Stored(offset),
            (PLAIN | RLE, Physical::BOOLEAN) => {
                // Runs of bools follow their length.
                let start = if header.encoding == RLE { (start + 4).min(bytes.len()) } else { start };
                let indices = match header.encoding {
                    RLE => RunTable::new(&bytes[start..], 1, count)?,
                    _ => RunTable::of_bits(&bytes[start..], count)?,
                };
                let mut both = Scratch::new(2)?;
                both.copy_from_slice(&[0, 1]);
                Self::Indexed { bytes, start, indices, dictionary: Arc::new(Plain::new(both, 0, 2, leaf)?) }
            }
            (PLAIN, _) => Self::Plain(Plain::new(bytes, start, count, leaf)?),
            (BYTE_STREAM_SPLIT, _) if leaf.stored_size > 1 && bytes.len() - start == count * leaf.stored_size => {
                Self::Split(Plain::new(bytes, start, count, leaf)?)
            }
            (PLAIN_DICTIONARY | RLE_DICTIONARY, physical) if physical != Physical::BOOLEAN => {
                let (&width, runs) = bytes[start..].split_first().ok_or_else(too_few)?;
                let indices = RunTable::new(runs, width.into(), count)?;
                Self::Indexed { bytes, start: start + 1, indices, dictionary: dictionary()? }
            }
            (DELTA_BINARY_PACKED | DELTA_LENGTH_BYTE_ARRAY | DELTA_BYTE_ARRAY, _) => {
                let decoded = delta::decode(header.encoding, &bytes[start..], count, leaf, source.limits)?;
                let mut plain = Scratch::new(decoded.len())?;
                plain.copy_from_slice(&decoded);
                Self::Plain(Plain::new(plain, 0, count, leaf)?)
            }
            (other, physical) => bail!(Unsupported, "a page of {physical} in the encoding {other} cannot be read"),
        })
    }

    /// Fills `dst` with numbers of `size` bytes, as they are stored.
    pub(super) fn read_numbers(
        &self,
        range: Range<usize>,
        size: usize,
        source: Source<'_>,
        dst: &mut [u8],
    ) -> Result<()> {
        match self {
            Self::Stored(offset) => source.reader.read(offset + (range.start * size) as u64, dst)?,
            Self::Plain(plain) => dst.copy_from_slice(&plain.numbers(size)[range.start * size..range.end * size]),
            Self::Split(split) => {
                let parts: Vec<_> =
                    split.numbers(size).chunks(split.count).map(|plane| &plane[range.clone()]).collect();
                planes::merge(&parts, false, dst);
            }
            Self::Indexed { bytes, start, indices, dictionary } => {
                let (runs, dictionary) = ((&bytes[*start..], indices), dictionary.numbers(size));
                let mut values = dst.chunks_exact_mut(size);
                let copy = |index: u32, times: usize| {
                    let value = dictionary.chunks_exact(size).nth(index as usize);
                    let value = value.ok_or_else(|| outside_dictionary(index))?;
                    values.by_ref().take(times).for_each(|dst| dst.copy_from_slice(value));
                    Ok(())
                };
                match size {
                    1 => gather::<1>(runs, range, dictionary, dst)?,
                    2 => gather::<2>(runs, range, dictionary, dst)?,
                    4 => gather::<4>(runs, range, dictionary, dst)?,
                    8 => gather::<8>(runs, range, dictionary, dst)?,
                    _ => indices.for_each(runs.0, range, copy)?,
                }
            }
        }
        Ok(())
    }

    /// Calls `visit` with each string, its index if it is from the dictionary, and how often it stands there in a row.
    pub(super) fn for_each_string(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(&[u8], Option<usize>, usize) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Plain(plain) => range.filter_map(|at| plain.string(at)).try_for_each(|it| visit(it, None, 1)),
            Self::Indexed { bytes, start, indices, dictionary } => {
                indices.for_each(&bytes[*start..], range, |index, times| {
                    let string = dictionary.string(index as usize).ok_or_else(|| outside_dictionary(index))?;
                    visit(string, Some(index as usize), times)
                })
            }
            Self::Stored(_) | Self::Split(_) => bail!(Corrupt, "a page holds no strings"),
        }
    }

    /// Adds the first `count` strings to `widest`. `seen` marks the entries of the dictionary that it has.
    pub(super) fn measure(&self, count: usize, widest: &mut Widest, seen: &mut Vec<bool>) -> Result<()> {
        self.for_each_string(0..count, |string, index, _| {
            if let Some(index) = index {
                seen.resize(seen.len().max(index + 1), false);
                if std::mem::replace(&mut seen[index], true) {
                    return Ok(());
                }
            }
            widest.add(string);
            Ok(())
        })
    }
}
