//! The layout message, which says where the elements of a dataset lie.

use super::{
    chunks::{Index, StoredChunk},
    fields::Fields,
    file::Reader,
};
use crate::{
    error::{Result, bail},
    layout::Dims,
};

const SKIPS_FILTERS_AT_EDGES: u8 = 1;
const SINGLE_CHUNK_IS_FILTERED: u8 = 2;

pub(super) enum Storage {
    /// In the message itself.
    Compact(Vec<u8>),
    /// At this address, once something has been written.
    Contiguous(Option<u64>),
    Chunked(Chunking),
    /// In other datasets.
    Virtual,
}

pub(super) struct Chunking {
    /// It ends in the size of an element.
    pub(super) lens: Dims<usize>,
    /// `None` until a chunk has been written.
    pub(super) index: Option<Index>,
    /// Whether chunks that reach past the dataset's edge are stored without filters.
    pub(super) skips_filters_at_edges: bool,
}

pub(super) fn parse(reader: &Reader, message: &[u8]) -> Result<Storage> {
    let mut fields = reader.fields(message, "the layout of a dataset");
    let version = fields.version(1..=5)?;
    if version < 3 {
        return parse_oldest(fields);
    }
    Ok(match fields.u8()? {
        0 => {
            let len = fields.size(2)?;
            Storage::Compact(fields.take(len)?.into())
        }
        1 => Storage::Contiguous(fields.optional_address()?),
        2 if version == 3 => {
            let (count, address) = (fields.size(1)?, fields.optional_address()?);
            with_btree1(lens(&mut fields, count, 4)?, address)
        }
        2 => Storage::Chunked(parse_chunking(fields)?),
        3 => Storage::Virtual,
        other => bail!(Corrupt, "it has the unknown layout {other}"),
    })
}

fn lens(fields: &mut Fields<'_>, count: usize, size: usize) -> Result<Dims<usize>> {
    (0..count).map(|_| fields.size(size)).collect()
}

fn with_btree1(lens: Dims<usize>, address: Option<u64>) -> Storage {
    Storage::Chunked(Chunking { lens, index: address.map(Index::BTree1), skips_filters_at_edges: false })
}

fn parse_oldest(mut fields: Fields<'_>) -> Result<Storage> {
    let (count, kind, _) = (fields.size(1)?, fields.u8()?, fields.take(5)?);
    let address = if kind == 0 { None } else { fields.optional_address()? };
    let lens = lens(&mut fields, count, 4)?;
    Ok(match kind {
        0 => {
            let len = fields.size(4)?;
            Storage::Compact(fields.take(len)?.into())
        }
        1 => Storage::Contiguous(address),
        2 => with_btree1(lens, address),
        other => bail!(Corrupt, "it has the unknown layout {other}"),
    })
}

fn parse_chunking(mut fields: Fields<'_>) -> Result<Chunking> {
    let (flags, count, size) = (fields.u8()?, fields.size(1)?, fields.size(1)?);
    let lens = lens(&mut fields, count, size)?;
    // The parameters of an index stand in its own header too.
    let index = match fields.u8()? {
        1 if flags & SINGLE_CHUNK_IS_FILTERED != 0 => {
            let (len, skipped_filters) = (Some(fields.length()?), fields.u32()?);
            fields.optional_address()?.map(|address| Index::Single(StoredChunk { address, len, skipped_filters }))
        }
        1 => fields.optional_address()?.map(|address| Index::Single(StoredChunk::plain(address))),
        2 => fields.optional_address()?.map(Index::Implicit),
        3 => fields.skip(1).and_then(|()| fields.optional_address())?.map(Index::FixedArray),
        4 => fields.skip(5).and_then(|()| fields.optional_address())?.map(Index::ExtensibleArray),
        5 => fields.skip(6).and_then(|()| fields.optional_address())?.map(Index::BTree2),
        other => bail!(Corrupt, "it has the unknown chunk index {other}"),
    };
    Ok(Chunking { lens, index, skips_filters_at_edges: flags & SKIPS_FILTERS_AT_EDGES != 0 })
}
