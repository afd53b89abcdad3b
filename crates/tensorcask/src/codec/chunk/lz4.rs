//! LZ4 blocks.

pub(crate) use imp::{compress, decompress};

#[cfg(feature = "lz4")]
mod imp {
    use lz4_flex::block;

    use crate::{
        buffer::with_scratch,
        error::{Result, bail, err},
    };

    /// Appends one block.
    pub(crate) fn compress(raw: &[u8], out: &mut Vec<u8>) -> Result<()> {
        with_scratch(block::get_maximum_output_size(raw.len()), |room| {
            let size = block::compress_into(raw, room)
                .map_err(|error| err!(LimitExceeded, "lz4 cannot compress a chunk: {error}"))?;
            out.extend_from_slice(&room[..size]);
            Ok(())
        })
    }

    pub(crate) fn decompress(stored: &[u8], raw: &mut [u8]) -> Result<()> {
        match block::decompress_into(stored, raw) {
            Ok(size) if size == raw.len() => Ok(()),
            Ok(size) => bail!(Corrupt, "lz4 data in a chunk holds {size} bytes, not {}", raw.len()),
            Err(error) => bail!(Corrupt, "bad lz4 data in a chunk: {error}"),
        }
    }
}

#[cfg(not(feature = "lz4"))]
mod imp {
    use crate::{codec::chunk::missing_feature, error::Result};

    pub(crate) fn compress(_: &[u8], _: &mut Vec<u8>) -> Result<()> {
        Err(missing_feature("lz4"))
    }

    pub(crate) fn decompress(_: &[u8], _: &mut [u8]) -> Result<()> {
        Err(missing_feature("lz4"))
    }
}
