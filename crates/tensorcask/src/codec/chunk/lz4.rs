//! LZ4 blocks.

pub(crate) use imp::{compress, decompress_up_to};

use crate::error::{Result, bail};

pub(crate) fn decompress(stored: &[u8], raw: &mut [u8]) -> Result<()> {
    let size = decompress_up_to(stored, raw)?;
    if size != raw.len() {
        bail!(Corrupt, "lz4 data in a chunk holds {size} bytes, not {}", raw.len());
    }
    Ok(())
}

#[cfg(feature = "lz4")]
mod imp {
    use lz4_flex::block;

    use crate::{
        buffer::with_scratch,
        error::{Result, err},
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

    /// Decodes a block that may not fill `room`, and returns its size.
    pub(crate) fn decompress_up_to(stored: &[u8], room: &mut [u8]) -> Result<usize> {
        block::decompress_into(stored, room).map_err(|error| err!(Corrupt, "bad lz4 data in a chunk: {error}"))
    }
}

#[cfg(not(feature = "lz4"))]
mod imp {
    use crate::{codec::chunk::missing_feature, error::Result};

    pub(crate) fn compress(_: &[u8], _: &mut Vec<u8>) -> Result<()> {
        Err(missing_feature("lz4"))
    }

    pub(crate) fn decompress_up_to(_: &[u8], _: &mut [u8]) -> Result<usize> {
        Err(missing_feature("lz4"))
    }
}
