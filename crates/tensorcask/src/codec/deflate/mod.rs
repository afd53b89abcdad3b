//! Raw deflate streams (RFC 1951), in independent pieces that threads can work on.

use std::io::{self, BufReader, Read};

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

/// Appends `raw` as one piece that refers to no earlier one.
pub(crate) fn compress_chunk(raw: &[u8], level: Option<u32>, last: bool, out: &mut Vec<u8>) {
    let mut zlib = Compress::new(Compression::new(level.unwrap_or(6).min(9)), false);
    let flush = if last { FlushCompress::Finish } else { FlushCompress::Sync };
    loop {
        let rest = &raw[zlib.total_in() as usize..];
        out.reserve(rest.len() + rest.len() / 8 + 1024);
        let status = zlib.compress_vec(rest, out, flush).expect("any bytes can be compressed");
        let flushed = zlib.total_in() as usize == raw.len() && out.len() < out.capacity();
        if status == Status::StreamEnd || (flushed && !last) {
            break;
        }
    }
    if !last {
        out.extend_from_slice(&[0, 0, 0, 0xFF, 0xFF]);
    }
}

/// Inflates one piece, or one whole stream, to exactly `raw.len()` bytes.
pub(crate) fn inflate_chunk(stored: &[u8], raw: &mut [u8]) -> io::Result<()> {
    let damaged = |text: String| io::Error::new(io::ErrorKind::InvalidData, text);
    let mut zlib = Decompress::new(false);
    let mut step = |out: &mut [u8]| {
        let rest = &stored[zlib.total_in() as usize..];
        let status = zlib.decompress(rest, out, FlushDecompress::None).map_err(|e| damaged(e.to_string()))?;
        io::Result::Ok((status, zlib.total_out()))
    };
    step(raw)?;
    let (status, len) = step(&mut [0])?;
    if len <= raw.len() as u64 && status != Status::StreamEnd && !stored.ends_with(&[0, 0, 0xFF, 0xFF]) {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the deflate stream is cut short"));
    }
    if len != raw.len() as u64 {
        return Err(damaged(format!("the deflate stream does not hold the {} bytes expected", raw.len())));
    }
    Ok(())
}

/// Inflates a stream of any length in bounded memory.
pub(crate) struct Inflater<R: Read>(flate2::bufread::DeflateDecoder<BufReader<R>>);

impl<R: Read> Inflater<R> {
    pub(crate) fn new(reader: R) -> Self {
        Self(flate2::bufread::DeflateDecoder::new(BufReader::new(reader)))
    }
}

impl<R: Read> Read for Inflater<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_inflate_alone_and_joined() {
        let (mut stream, mut all) = (Vec::new(), Vec::new());
        for (len, last) in [(1000, false), (0, false), (70_000, true)] {
            let raw: Vec<u8> = (0..len).map(|i| (i % 251) as u8).collect();
            let start = stream.len();
            compress_chunk(&raw, None, last, &mut stream);
            let mut back = vec![0; len];
            inflate_chunk(&stream[start..], &mut back).unwrap();
            assert_eq!(back, raw);
            all.extend(raw);
        }
        let mut back = Vec::new();
        Inflater::new(&stream[..]).read_to_end(&mut back).unwrap();
        assert_eq!(back, all);
    }
}
