//! Standalone Pco files.

pub(super) use imp::{compress, decompress};

use crate::dtype::DType;

/// The type that Pco is to take the bytes for.
#[derive(Clone, Copy)]
pub(super) enum Number {
    U16,
    U32,
    U64,
    I16,
    I32,
    I64,
    F16,
    F32,
    F64,
}

impl Number {
    /// `None` where Pco has nothing to offer.
    pub(super) fn of(dtype: &DType, raw: &[u8]) -> Option<Self> {
        let number = match dtype {
            DType::UInt16 => Self::U16,
            DType::UInt32 => Self::U32,
            DType::UInt64 => Self::U64,
            DType::Int16 => Self::I16,
            DType::Int32 => Self::I32,
            DType::Int64 | DType::DateTime(_) | DType::TimeDelta(_) => Self::I64,
            // The bits of a bfloat16 sort as those of a float16 do, and Pco keeps every bit.
            DType::Float16 | DType::BFloat16 => Self::F16,
            DType::Float32 | DType::Complex64 => Self::F32,
            DType::Float64 | DType::Complex128 => Self::F64,
            _ => return None,
        };
        (!raw.is_empty() && raw.len().is_multiple_of(dtype.swap_unit())).then_some(number)
    }
}

#[cfg(feature = "pco")]
mod imp {
    use bytemuck::Pod;
    use half::f16;
    use pco::{
        ChunkConfig,
        data_types::{self, NumberType},
        errors::PcoError,
        standalone::{DecompressorItem, FileDecompressor, simple_compress},
    };

    use super::Number;
    use crate::error::{Error, Result, bail, err};

    /// Appends one file.
    pub(crate) fn compress(number: Number, raw: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let compress = match number {
            Number::U16 => compress_as::<u16>,
            Number::U32 => compress_as::<u32>,
            Number::U64 => compress_as::<u64>,
            Number::I16 => compress_as::<i16>,
            Number::I32 => compress_as::<i32>,
            Number::I64 => compress_as::<i64>,
            Number::F16 => compress_as::<f16>,
            Number::F32 => compress_as::<f32>,
            Number::F64 => compress_as::<f64>,
        };
        out.extend(compress(raw).map_err(|error| err!(InvalidArgument, "pco cannot compress a chunk: {error}"))?);
        Ok(())
    }

    fn compress_as<T: data_types::Number + Pod>(raw: &[u8]) -> Result<Vec<u8>, PcoError> {
        let mut numbers: Vec<T> = bytemuck::pod_collect_to_vec(raw);
        swap_if_big_endian(&mut numbers);
        simple_compress(&numbers, &ChunkConfig::default())
    }

    pub(crate) fn decompress(stored: &[u8], raw: &mut [u8]) -> Result<()> {
        let (file, chunks) = FileDecompressor::new(stored).map_err(bad)?;
        let decompress = match file.peek_number_type_or_termination(chunks).map_err(bad)? {
            Some(NumberType::U16) => decompress_as::<u16>,
            Some(NumberType::U32) => decompress_as::<u32>,
            Some(NumberType::U64) => decompress_as::<u64>,
            Some(NumberType::I16) => decompress_as::<i16>,
            Some(NumberType::I32) => decompress_as::<i32>,
            Some(NumberType::I64) => decompress_as::<i64>,
            Some(NumberType::F16) => decompress_as::<f16>,
            Some(NumberType::F32) => decompress_as::<f32>,
            Some(NumberType::F64) => decompress_as::<f64>,
            _ => bail!(Corrupt, "pco data in a chunk holds no numbers of 16, 32 or 64 bits"),
        };
        decompress(&file, chunks, raw)
    }

    fn decompress_as<T: data_types::Number + Pod>(
        file: &FileDecompressor,
        mut chunks: &[u8],
        mut raw: &mut [u8],
    ) -> Result<()> {
        loop {
            check_tables(chunks, size_of::<T>())?;
            let mut chunk = match file.chunk_decompressor::<T, _>(chunks).map_err(bad)? {
                DecompressorItem::Chunk(chunk) => chunk,
                DecompressorItem::EndOfData([]) if raw.is_empty() => return Ok(()),
                DecompressorItem::EndOfData(_) => bail!(Corrupt, "pco data in a chunk ends too early"),
            };
            let Some(part) = raw.split_off_mut(..chunk.n() * size_of::<T>()) else {
                bail!(Corrupt, "pco data in a chunk holds too many numbers");
            };
            let mut numbers = vec![T::zeroed(); chunk.n()];
            chunk.read(&mut numbers).map_err(bad)?;
            swap_if_big_endian(&mut numbers);
            part.copy_from_slice(bytemuck::cast_slice(&numbers));
            chunks = chunk.into_src();
        }
    }

    /// Pco allocates a chunk's dictionary and lookback window, up to 256 MiB each, on the chunk's word alone. This
    /// reads their sizes from the front of `chunk` first, and leaves every other fault for Pco to find.
    fn check_tables(chunk: &[u8], width: usize) -> Result<()> {
        const MODE_AT: usize = 32;
        const LOOKBACK: usize = 2;
        const MAX_WINDOW_LOG: usize = 20;
        let bit = |at: usize| chunk.get(at / 8).map_or(0, |byte| usize::from(byte >> (at % 8) & 1));
        let field = |at: usize, bits: usize| (0..bits).map(|index| bit(at + index) << index).sum::<usize>();
        let mode_bits = match field(MODE_AT, 4) {
            // A multiplier, a count of zero bits, a dictionary.
            1 | 2 => 4 + 8 * width,
            3 => 4 + 8,
            4 => 32 + 8 * width * field(MODE_AT + 4, 25),
            _ => 4,
        };
        let delta_at = MODE_AT + mode_bits;
        let window_log = if field(delta_at, 4) == LOOKBACK { field(delta_at + 4, 5) + 1 } else { 0 };
        if mode_bits / 8 > chunk.len() || window_log > MAX_WINDOW_LOG {
            bail!(Corrupt, "pco data in a chunk asks for a dictionary or a window that is too large");
        }
        Ok(())
    }

    fn swap_if_big_endian<T: Pod>(numbers: &mut [T]) {
        if cfg!(target_endian = "big") {
            numbers.iter_mut().for_each(|number| bytemuck::bytes_of_mut(number).reverse());
        }
    }

    fn bad(error: PcoError) -> Error {
        err!(Corrupt, "bad pco data in a chunk: {error}")
    }
}

#[cfg(not(feature = "pco"))]
mod imp {
    use crate::{codec::chunk::missing_feature, error::Result};

    pub(crate) fn compress(_: super::Number, _: &[u8], _: &mut Vec<u8>) -> Result<()> {
        Err(missing_feature("pco"))
    }

    pub(crate) fn decompress(_: &[u8], _: &mut [u8]) -> Result<()> {
        Err(missing_feature("pco"))
    }
}
