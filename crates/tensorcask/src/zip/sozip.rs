//! The Seek-Optimized ZIP profile: a deflated member whose chunks are independent, followed by a hidden index.
//!
//! The index has a local header but no entry in the directory, so other readers never see it.

use std::ops::Range;

use super::{LOCAL_HEADER, LOCAL_HEADER_LEN, number};
use crate::{
    buffer::with_scratch,
    codec::deflate::inflate_chunk,
    error::Result,
    storage::{Chunks, Pass, Region},
};

const VERSION: u32 = 1;
const OFFSET_SIZE: u32 = 8;
const HEADER_LEN: usize = 32;
/// Smaller members are not worth a look for an index.
const MIN_INDEXED: u64 = 128 << 10;
const MAX_CHUNK_LEN: u64 = 16 << 20;

/// `dir/.name.sozip.idx` for `dir/name`.
pub(super) fn index_name(member: &[u8]) -> Vec<u8> {
    let (folder, name) = member.split_at(member.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1));
    [folder, b".", name, b".sozip.idx"].concat()
}

/// `ends` holds the end of each compressed chunk.
pub(super) fn index(chunk: usize, len: u64, ends: &[u64]) -> Vec<u8> {
    let (stored_len, starts) = ends.split_last().unwrap_or((&0, &[]));
    let header = [VERSION, 0, chunk as u32, OFFSET_SIZE].into_iter().flat_map(u32::to_le_bytes);
    header.chain([len, *stored_len].iter().chain(starts).flat_map(|number| number.to_le_bytes())).collect()
}

struct Indexed {
    stored: Region,
    len: u64,
    chunk: u64,
    /// Where each compressed chunk starts, and where the last ends.
    edges: Vec<u64>,
}

/// The member with random access, if a sound index follows it. Without one it is still read, from its start.
pub(super) fn open(
    file: &Region,
    (end, has_descriptor): (u64, bool),
    name: &[u8],
    stored: &Region,
    len: u64,
) -> Option<Region> {
    if len <= MIN_INDEXED {
        return None;
    }
    let name = index_name(name);
    let descriptors: &[u64] = if has_descriptor { &[16, 24] } else { &[0] };
    let (at, header) = descriptors.iter().find_map(|skip| {
        let header = file.read(end + skip, LOCAL_HEADER_LEN + name.len()).ok()?;
        (header.starts_with(LOCAL_HEADER) && header.ends_with(&name)).then_some((end + skip, header))
    })?;
    let index_len = number(&header[22..26]);
    if index_len < HEADER_LEN as u64 || index_len > HEADER_LEN as u64 + len / 512 {
        return None;
    }
    let index = file.read(at + header.len() as u64 + number(&header[28..30]), index_len as usize).ok()?;
    let [version, skip, chunk, offset_size] = [0, 4, 8, 12].map(|at| number(&index[at..at + 4]));
    let offsets = index.get(HEADER_LEN + skip as usize..)?.chunks_exact(OFFSET_SIZE as usize).map(number);
    let edges: Vec<u64> = [0].into_iter().chain(offsets).chain([stored.len()]).collect();
    let is_sound = u64::from(crc32fast::hash(&index)) == number(&header[14..18])
        && (version, offset_size) == (VERSION.into(), OFFSET_SIZE.into())
        && (number(&index[16..24]), number(&index[24..32])) == (len, stored.len())
        && (1..=MAX_CHUNK_LEN).contains(&chunk)
        && edges.len() as u64 == len.div_ceil(chunk) + 1
        && edges.windows(2).all(|pair| pair[0] < pair[1] && pair[1] - pair[0] <= 2 * MAX_CHUNK_LEN);
    is_sound.then(|| Region::chunked(Indexed { stored: stored.clone(), len, chunk, edges }, len))
}

impl Chunks for Indexed {
    fn bounds(&self, offset: u64) -> Result<Range<u64>> {
        let start = offset / self.chunk * self.chunk;
        Ok(start..(start + self.chunk).min(self.len))
    }

    fn decode(&self, start: u64, dst: &mut [u8], pass: Pass<'_>) -> Result<()> {
        let number = (start / self.chunk) as usize;
        with_scratch((self.edges[number + 1] - self.edges[number]) as usize, |stored| {
            self.stored.in_job(pass.job).read_into(self.edges[number], stored)?;
            Ok(inflate_chunk(stored, dst)?)
        })
    }
}
