//! The zip container, under .npz and other formats.

mod append;
mod gather;
mod growth;
mod method;
mod read;
mod sozip;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use append::Tail;
pub(crate) use gather::Gathered;
pub(crate) use read::{Entry, Member, Zip};
pub(crate) use write::{CHUNK, Encoded, ZipWriter};

const LOCAL_HEADER: &[u8; 4] = b"PK\x03\x04";
const END_OF_DIRECTORY: &[u8; 4] = b"PK\x05\x06";
const DATA_DESCRIPTOR: &[u8; 4] = b"PK\x07\x08";
/// The bytes of a local header before its name.
const LOCAL_HEADER_LEN: usize = 30;
const STORED: u16 = 0;
const DEFLATED: u16 = 8;
/// The flag of a member whose sizes and CRC follow its data.
const HAS_DESCRIPTOR: u16 = 1 << 3;

/// Whether a file that starts with `head` is a zip file, or the cut start of one.
pub(crate) fn is_zip(head: &[u8]) -> bool {
    let head = &head[..head.len().min(4)];
    head.len() >= 2 && (LOCAL_HEADER.starts_with(head) || END_OF_DIRECTORY.starts_with(head))
}

/// The little-endian number in `bytes`, which are at most 8.
fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
