//! Lazy tensors, and the one path from a slice to its bytes: ranges, decoding, reordering, threads.

mod checked_cast;
mod chunked;
mod chunking;
mod destination;
mod download;
mod fetch;
mod lazy;
mod load;
mod prefetch;
mod reader;
mod rows;
mod scaled;
mod scattered;
mod select;
mod stream;
mod sub_byte;
mod view;

pub(crate) use chunked::{ChunkBatch, ChunkSource, ChunkedItem, Grid, Missing, RawChunk, StoredSize, stream_chunks};
pub use destination::Destination;
pub(crate) use fetch::READ_COST;
pub use lazy::LazyTensor;
pub(crate) use lazy::{ByIdentity, Identity, Origin};
pub(crate) use scaled::ScaleGrid;
pub(crate) use stream::{Item, Piece, stream, stream_pairs, write_items, write_padded};
