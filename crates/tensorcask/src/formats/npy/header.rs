//! The header of one array.

use super::{
    descr::{self, Stored},
    literal::{self, Literal},
};
use crate::{
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{ErrorKind, Result, bail, err},
    formats::Settings,
    layout::{Layout, tuple_text},
    limits::Limits,
    storage::Region,
};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
const ALIGNMENT: usize = 64;
/// NumPy leaves room for the first axis to grow to this many digits.
const GROWTH_DIGITS: usize = 21;
/// Most headers are read whole with the first read.
const USUAL_LEN: u64 = 256;

pub(crate) struct Header {
    /// An `Unsupported` error for an array whose size is then unknown.
    pub(crate) stored: Result<Stored>,
    pub(crate) shape: Vec<usize>,
    pub(crate) is_fortran: bool,
    /// The bytes from the magic to the data.
    pub(crate) len: u64,
}

impl Header {
    /// The header at `offset`; `None` if no array starts there.
    pub(crate) fn read(file: &Region, offset: u64, limits: &Limits) -> Result<Option<Self>> {
        let mut bytes = file.read(offset, (file.len() - offset).min(USUAL_LEN) as usize)?;
        let cut = || err!(Truncated, "truncated: it ends within an .npy header");
        if bytes.is_empty() || !bytes.starts_with(&MAGIC[..bytes.len().min(MAGIC.len())]) {
            return Ok(None);
        }
        let (start, text_len) = match bytes[MAGIC.len().min(bytes.len())..] {
            [1, _, a, b, ..] => (10, u32::from_le_bytes([a, b, 0, 0])),
            [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
            [] | [1..=3, ..] => return Err(cut()),
            [version, ..] => bail!(Unsupported, ".npy version {version} is unknown; versions 1 to 3 are read"),
        };
        let len = start as u64 + u64::from(text_len);
        if len > file.len() - offset {
            return Err(cut());
        }
        if len > bytes.len() as u64 {
            bytes = file.read(offset, limits.check_index(len)?)?;
        }
        let raw = &bytes[start..len as usize];
        let text = match bytes[MAGIC.len()] {
            3 => String::from_utf8(raw.to_vec()).map_err(|_| err!(Corrupt, "the .npy header is not UTF-8"))?,
            _ => raw.iter().map(|&latin1| char::from(latin1)).collect(),
        };
        let Literal::Dict(entries) = literal::parse(&text, limits)? else {
            bail!(Corrupt, "the .npy header is no dict")
        };
        let get = |name: &str| {
            let entry = entries.iter().rfind(|(key, _)| matches!(key, Literal::Str(key) if key == name));
            entry.map(|(_, value)| value).ok_or_else(|| err!(Corrupt, "the .npy header has no {name:?}"))
        };
        let &Literal::Bool(is_fortran) = get("fortran_order")? else {
            bail!(Corrupt, "the .npy header has a fortran_order that is neither True nor False");
        };
        let shape = descr::parse_shape(get("shape")?)?;
        limits.check_rank(shape.len())?;
        match descr::parse(get("descr")?) {
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
            stored => Ok(Some(Self { stored, shape, is_fortran, len })),
        }
    }

    /// The array whose header lies at `offset` of `file`.
    pub(crate) fn tensor(&self, file: &Region, offset: u64, settings: &Settings) -> Result<LazyTensor> {
        let (mut dtype, swap) = self.stored.clone()?;
        if let Some(named) = &settings.void_as
            && dtype.kind() == DTypeKind::Void
            && named.block() == dtype.block()
        {
            dtype = named.clone();
        }
        let layout = if self.is_fortran { Layout::column_major(&self.shape) } else { Layout::row_major(&self.shape) }?;
        let (start, len) = (offset + self.len, dtype.size_of(layout.count() as u64)?);
        let data = file.part(start, len).map_err(|_| {
            let (shape, there) = (tuple_text(&self.shape), file.len() - start);
            err!(Truncated, "truncated: {dtype} of shape {shape} takes {len} bytes, but only {there} follow the header")
        })?;
        LazyTensor::dense(&swap.into_iter().fold(data, Region::swapped), 0, dtype, layout)
    }
}

/// The header that NumPy writes for a row-major array.
pub(crate) fn encode(dtype: &DType, shape: &[usize]) -> Result<Vec<u8>> {
    let room = shape.first().map_or(0, |rows| GROWTH_DIGITS.saturating_sub(rows.to_string().len()));
    frame(&dictionary(&descr::text(dtype)?, shape), |len| (len + room + 1).next_multiple_of(ALIGNMENT))
}

pub(crate) fn dictionary(descr: &str, shape: &[usize]) -> String {
    format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {}, }}", tuple_text(shape))
}

/// Puts magic, version and length before `text`. `padded` is given the least size and chooses the real one.
pub(crate) fn frame(text: &str, padded: impl Fn(usize) -> usize) -> Result<Vec<u8>> {
    let latin1: Option<Vec<u8>> = text.chars().map(|c| u8::try_from(c).ok()).collect();
    let (version, start, text) = match &latin1 {
        Some(text) if padded(10 + text.len() + 1) - 10 <= u16::MAX as usize => (1, 10, &text[..]),
        Some(text) => (2, 12, &text[..]),
        None => (3, 12, text.as_bytes()),
    };
    let len = padded(start + text.len() + 1);
    let text_len = u32::try_from(len - start).map_err(|_| err!(LimitExceeded, "the .npy header is over 4 GiB"))?;
    let mut bytes = [MAGIC, &[version, 0], &text_len.to_le_bytes()[..start - 8], text].concat();
    bytes.resize(len - 1, b' ');
    bytes.push(b'\n');
    Ok(bytes)
}
