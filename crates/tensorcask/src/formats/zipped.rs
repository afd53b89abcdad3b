//! Streams tensors into a zip file, for every format that is one.

use super::Plan;
use crate::{
    engine::{Item, Piece, stream},
    error::Result,
    parallel::Job,
    storage::Output,
    zip::{CHUNK, Encoded, ZipWriter},
};

pub(super) const DEFLATE_EFFORT: u64 = 8;

/// Deflates a piece of an item whose grain is [`CHUNK`]. With `ends_stream`, the item's end is the stream's.
pub(super) fn deflate(piece: &Piece<'_>, level: Option<u32>, ends_stream: bool) -> Result<Encoded> {
    let mut encoded = Encoded::default();
    encoded.deflated.reserve(piece.len() + 1024);
    piece.for_each_chunk(CHUNK, |chunk, is_last| {
        encoded.deflate(chunk, level, is_last && ends_stream);
        Ok(())
    })?;
    Ok(encoded)
}

/// A zip file of these members, stored and aligned to 64 bytes, or with `Some(level)` deflated.
pub(super) fn plan<'a>(
    members: Vec<(String, Item)>,
    compression: Option<Option<u32>>,
    losses: Vec<String>,
) -> Result<Plan<'a>> {
    plan_mixed(members.into_iter().map(|(name, item)| (name, item, compression)).collect(), losses)
}

/// As [`plan`], with a compression for each member.
pub(super) fn plan_mixed<'a>(
    members: Vec<(String, Item, Option<Option<u32>>)>,
    losses: Vec<String>,
) -> Result<Plan<'a>> {
    let members = Members::new(members, |_| "")?;
    Ok(Plan::new(losses, move |output, job| members.write_file(output, job)))
}

/// Tensors that are to become members.
pub(super) struct Members {
    names: Vec<String>,
    items: Vec<Item>,
    /// `Some(level)` for one that is deflated.
    compressions: Vec<Option<Option<u32>>>,
    comment_of: fn(&Item) -> &'static str,
}

impl Members {
    pub(super) fn new(
        members: Vec<(String, Item, Option<Option<u32>>)>,
        comment_of: fn(&Item) -> &'static str,
    ) -> Result<Self> {
        let (names, mut items, compressions): (Vec<_>, Vec<_>, Vec<_>) = members.into_iter().collect();
        names.iter().try_for_each(|name| ZipWriter::check_name(name).map_err(|error| error.in_tensor(name)))?;
        let deflated = items.iter_mut().zip(&compressions).filter(|(_, compression)| compression.is_some());
        deflated.for_each(|(item, _)| item.grain = CHUNK);
        Ok(Self { names, items, compressions, comment_of })
    }

    pub(super) fn deflates(&self) -> bool {
        self.compressions.iter().any(Option::is_some)
    }

    /// The least that they will take.
    pub(super) fn min_len(&self) -> u64 {
        let stored = self.items.iter().zip(&self.compressions).filter(|(_, compression)| compression.is_none());
        stored.fold(0, |len, (item, _)| len.saturating_add(item.len()))
    }

    pub(super) fn write(&self, zip: &mut ZipWriter, output: &mut Output<'_>, job: &Job) -> Result<()> {
        let Self { names, items, compressions, comment_of } = self;
        output.reserve(self.min_len());
        let encode = |piece: &Piece<'_>| match compressions[piece.item] {
            Some(level) => deflate(piece, level, true),
            None => {
                let mut encoded = Encoded::default();
                encoded.crc.update(piece.prefix);
                encoded.crc.update(piece.bytes);
                Ok(encoded)
            }
        };
        stream(items, job, if self.deflates() { DEFLATE_EFFORT } else { 1 }, encode, |piece, encoded| {
            if piece.is_first {
                zip.begin(&names[piece.item], items[piece.item].len(), compressions[piece.item].is_some());
                zip.comment(comment_of(&items[piece.item]));
            }
            zip.write([piece.prefix, piece.bytes], encoded, piece.is_last, output)
        })
    }

    /// Writes a zip file of these alone.
    pub(super) fn write_file(&self, output: &mut Output<'_>, job: &Job) -> Result<()> {
        let mut zip = ZipWriter::default();
        self.write(&mut zip, output, job)?;
        zip.finish(output)
    }
}
