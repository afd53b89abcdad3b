//! Strings of any length as a tensor, whose elements are as wide as the longest.

use std::sync::Arc;

use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, err},
    layout::Layout,
    parallel::Job,
    storage::{Access, Pass, Payload, Reader, Region, UnitCache},
};

/// Finds the dtype that holds some strings.
#[derive(Clone, Copy, Default)]
pub(super) struct Widest {
    chars: usize,
    bytes: usize,
    has_binary: bool,
}

impl Widest {
    pub(super) fn add(&mut self, string: &[u8]) {
        self.bytes = self.bytes.max(string.len());
        match str::from_utf8(string) {
            Ok(text) if text.len() > self.chars => self.chars = self.chars.max(text.chars().count()),
            Ok(_) => {}
            Err(_) => self.has_binary = true,
        }
    }

    #[cfg(feature = "parquet")]
    pub(super) fn merge(&mut self, other: Self) {
        (self.chars, self.bytes) = (self.chars.max(other.chars), self.bytes.max(other.bytes));
        self.has_binary |= other.has_binary;
    }

    /// Text, or bytes if any string is not UTF-8. As in NumPy, the width is at least 1.
    pub(super) fn dtype(self) -> Result<DType> {
        let width = if self.has_binary { self.bytes } else { self.chars }.max(1);
        let width = u32::try_from(width).map_err(|_| err!(LimitExceeded, "a string of {width} is too long"))?;
        Ok(if self.has_binary { DType::Bytes(width) } else { DType::Str(width) })
    }
}

/// Fills `element`, which is of `dtype`, with `string`. Returns `None` if that does not fit.
pub(super) fn write_string(string: &[u8], dtype: &DType, element: &mut [u8]) -> Option<()> {
    element.fill(0);
    if let DType::Bytes(_) = dtype {
        element.get_mut(..string.len())?.copy_from_slice(string);
        return Some(());
    }
    let mut slots = element.as_chunks_mut().0.iter_mut();
    for char in str::from_utf8(string).ok()?.chars() {
        *slots.next()? = u32::from(char).to_le_bytes();
    }
    Some(())
}

/// Strings in memory, side by side.
#[derive(Clone, Default)]
pub(super) struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    widest: Widest,
}

impl Strings {
    pub(super) fn push(&mut self, string: &[u8]) {
        self.bytes.extend(string);
        self.ends.push(self.bytes.len());
        self.widest.add(string);
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    /// The strings are padded only when they are read. `layout` must have as many elements.
    pub(super) fn into_tensor(self, layout: Layout) -> Result<LazyTensor> {
        let dtype = self.widest.dtype()?;
        let len = dtype.size_of(self.len() as u64)?;
        LazyTensor::dense(&Region::new(Padded(self, dtype.clone()), len), 0, dtype, layout)
    }
}

struct Padded(Strings, DType);

struct Padding(Arc<Padded>, UnitCache);

impl Payload for Padded {
    fn access(&self) -> Access {
        Access::Random
    }

    fn reader(self: Arc<Self>, _: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(Padding(self, UnitCache::default())))
    }
}

impl Reader for Padding {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        let Padded(Strings { bytes, ends, .. }, dtype) = &*self.0;
        let item = dtype.block().1;
        self.1.read_units(offset, dst, item, |offset, dst| {
            for (number, element) in ((offset / item as u64) as usize..).zip(dst.chunks_exact_mut(item)) {
                let start = number.checked_sub(1).map_or(0, |before| ends[before]);
                write_string(&bytes[start..ends[number]], dtype, element);
            }
            Ok(())
        })
    }

    fn finish(&self, _: &Job) -> Result<()> {
        Ok(())
    }
}
