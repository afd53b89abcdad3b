//! Dataspaces: the shape of a dataset or an attribute, and how far it may grow.

use super::file::Reader;
use crate::{buffer::memory_size, error::Result, layout::Dims};

pub(super) struct Dataspace {
    pub(super) shape: Dims<usize>,
    /// `None` for an axis that is unlimited.
    pub(super) max_shape: Dims<Option<u64>>,
}

impl Dataspace {
    /// `None` for the null dataspace, which has neither a shape nor elements.
    pub(super) fn parse(reader: &Reader, message: &[u8]) -> Result<Option<Self>> {
        let mut fields = reader.fields(message, "a dataspace");
        let (version, rank, flags, kind) = (fields.version(1..=2)?, fields.size(1)?, fields.u8()?, fields.u8()?);
        if version == 2 && kind == 2 {
            return Ok(None);
        }
        reader.file.limits.check_rank(rank)?;
        fields.skip(if version == 1 { 4 } else { 0 })?;
        let shape: Dims<usize> = (0..rank).map(|_| memory_size(fields.length()?)).collect::<Result<_>>()?;
        let max_len = |&len: &usize| if flags & 1 != 0 { fields.max_length() } else { Ok(Some(len as u64)) };
        let max_shape = shape.iter().map(max_len).collect::<Result<_>>()?;
        Ok(Some(Self { shape, max_shape }))
    }
}
