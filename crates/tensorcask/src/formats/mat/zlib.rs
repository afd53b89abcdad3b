//! A compressed variable of version 5, which is one zlib stream.

use std::io::{self, Read};

use crate::{
    codec::deflate::{
        Inflater,
        frame::{Checksum, Frame},
    },
    error::Result,
    parallel::Job,
    storage::Region,
};

/// Gives the first bytes of a stream. Asked for more, it reads the rest and checks the checksum.
struct Prefix<R> {
    inflater: Inflater<R>,
    left: u64,
    checksum: Checksum,
    /// `None` if it is not to be checked.
    trailer: Option<Region>,
}

impl<R: Read> Prefix<R> {
    fn inflate(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.inflater.read(buffer)?;
        self.checksum = self.checksum.with(&buffer[..len]);
        Ok(len)
    }
}

impl<R: Read> Read for Prefix<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left > 0 {
            let room = self.left.min(buffer.len() as u64) as usize;
            let len = self.inflate(&mut buffer[..room])?;
            self.left -= len as u64;
            return Ok(len);
        }
        if let Some(trailer) = self.trailer.take() {
            while self.inflate(&mut [0; 4096])? > 0 {}
            self.checksum.check(&trailer.head(4)?)?;
        }
        Ok(0)
    }
}

/// The first `len` bytes that `stored` holds. With `verify`, a read of the last of them checks all.
pub(super) fn inflated(stored: &Region, len: u64, verify: bool) -> Result<Region> {
    let place = Frame::Zlib.stream_in(&stored.head(2)?, stored.len())?;
    let (stream, whole) = (stored.part(place.start, place.end - place.start)?, stored.clone());
    let start = move |job: &Job| -> Result<Box<dyn Read + Send>> {
        let (inflater, checksum) = (Inflater::new(stream.in_job(job).stream()?), Checksum::new(Frame::Zlib));
        let trailer = verify.then(|| whole.part(place.end, 4)).transpose()?;
        Ok(Box::new(Prefix { inflater, left: len, checksum, trailer }))
    };
    Ok(Region::sequential(len, start).stored_in(stored.clone()))
}
