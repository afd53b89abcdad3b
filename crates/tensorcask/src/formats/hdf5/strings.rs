//! Strings of variable length as strings of one width, which is that of the longest.
//!
//! Finding the width reads them all once. They are not kept, but are read again with the tensor.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use super::{
    datatype::Datatype,
    fields::before_nul,
    file::{File, Reader},
    global_heap::GlobalHeap,
};
use crate::{
    buffer::with_scratch,
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail, err},
    layout::Layout,
    parallel::{Job, lock},
    storage::{Pass, Transform},
};

const PIECE: usize = 256 << 10;

/// The place of a string in an element, and what is known of all strings there.
#[derive(Clone)]
struct Column {
    place: Range<usize>,
    max_chars: usize,
    max_bytes: usize,
    is_utf8: bool,
}

impl Column {
    fn add(&mut self, string: &[u8]) {
        self.max_bytes = self.max_bytes.max(string.len());
        match str::from_utf8(string) {
            Ok(text) if text.len() > self.max_chars => self.max_chars = self.max_chars.max(text.chars().count()),
            Ok(_) => {}
            Err(_) => self.is_utf8 = false,
        }
    }

    /// Strings that are not all UTF-8 keep their bytes.
    fn dtype(&self) -> DType {
        if self.is_utf8 { DType::Str(self.max_chars as u32) } else { DType::Bytes(self.max_bytes as u32) }
    }

    fn width(&self) -> usize {
        if self.is_utf8 { 4 * self.max_chars } else { self.max_bytes }
    }

    /// Returns `false` if the string is not as it was when the column was measured.
    fn write(&self, string: &[u8], dst: &mut [u8]) -> bool {
        dst.fill(0);
        if !self.is_utf8 {
            return dst.get_mut(..string.len()).map(|dst| dst.copy_from_slice(string)).is_some();
        }
        let Ok(mut chars) = str::from_utf8(string).map(str::chars) else { return false };
        for (unit, letter) in dst.as_chunks_mut().0.iter_mut().zip(&mut chars) {
            *unit = u32::from(letter).to_le_bytes();
        }
        chars.next().is_none()
    }
}

fn measure(reader: &Reader, heap: &mut GlobalHeap, stored: &LazyTensor, columns: &mut [Column]) -> Result<()> {
    let (item, len) = (stored.dtype().block().1, stored.byte_len());
    heap.add_work(reader, len)?;
    let elements =
        stored.row_major_bytes().reader(Pass { whole: true, verify: reader.file.verify, job: reader.job() })?;
    let step = PIECE.next_multiple_of(item);
    for start in (0..len).step_by(step) {
        with_scratch((len - start).min(step as u64) as usize, |piece| {
            elements.read(start, piece)?;
            for element in piece.chunks_exact(item) {
                for column in &mut *columns {
                    column.add(before_nul(heap.get(reader, &element[column.place.clone()], 1)?));
                    heap.add_work(reader, 0)?;
                }
            }
            Ok(())
        })?;
    }
    elements.finish(reader.job())
}

/// The tensor that `stored` stands for, whose elements are of `datatype`. Without such strings that is itself.
pub(super) fn decoded(
    reader: &Reader,
    heap: &mut GlobalHeap,
    datatype: &Datatype,
    stored: LazyTensor,
) -> Result<LazyTensor> {
    let column = |place| Column { place, max_chars: 1, max_bytes: 1, is_utf8: true };
    let mut columns: Vec<_> = datatype.text_places().into_iter().map(column).collect();
    if columns.is_empty() {
        return Ok(stored);
    }
    measure(reader, heap, &stored, &mut columns)?;
    let mut dtypes = columns.iter().map(Column::dtype);
    let dtype = datatype.dtype(&mut |_| dtypes.next().unwrap_or(DType::Str(1)))?;
    let (file, sizes) = (reader.file.clone(), (datatype.size, dtype.block().1));
    let bytes = stored.row_major_bytes().transformed(sizes.0, sizes.1, move |pass| {
        let (file, job) = (file.clone(), pass.job.clone());
        Ok(Arc::new(Decoding { file, job, columns: columns.clone(), sizes, heaps: Mutex::default() }))
    });
    let tensor = LazyTensor::dense(&bytes, 0, dtype, Layout::row_major(stored.shape())?)?;
    match stored.chunks() {
        Some(chunks) => tensor.with_chunks(chunks),
        None => Ok(tensor),
    }
}

struct Decoding {
    file: Arc<File>,
    job: Job,
    columns: Vec<Column>,
    /// Of a stored element, and of a decoded one.
    sizes: (usize, usize),
    /// Those that no thread is using.
    heaps: Mutex<Vec<GlobalHeap>>,
}

impl Decoding {
    fn decode(&self, reader: &Reader, heap: &mut GlobalHeap, src: &[u8], mut dst: &mut [u8]) -> Result<()> {
        let mut next = |len: usize| dst.split_off_mut(..len).ok_or_else(|| err!(Corrupt, "a record is too short"));
        let mut copied = 0;
        for column in &self.columns {
            next(column.place.start - copied)?.copy_from_slice(&src[copied..column.place.start]);
            let string = before_nul(heap.get(reader, &src[column.place.clone()], 1)?);
            if !column.write(string, next(column.width())?) {
                bail!(Corrupt, "a string has changed since the file was opened");
            }
            copied = column.place.end;
        }
        next(src.len() - copied)?.copy_from_slice(&src[copied..]);
        Ok(())
    }
}

impl Transform for Decoding {
    fn apply(&self, _: u64, src: &[u8], dst: &mut [u8]) -> Result<()> {
        let reader = Reader::new(&self.file, &self.job)?;
        let mut heap = lock(&self.heaps).pop().unwrap_or_default();
        for (src, dst) in src.chunks_exact(self.sizes.0).zip(dst.chunks_exact_mut(self.sizes.1)) {
            self.decode(&reader, &mut heap, src, dst)?;
        }
        lock(&self.heaps).push(heap);
        Ok(())
    }
}
