//! Decodes zstd frames of any length as a stream.

use std::io::{self, BufRead, Read};

use zstd_safe::{DCtx, InBuffer, OutBuffer, get_error_name};

use crate::error::{Result, err};

pub(crate) struct Decoder<R> {
    frames: R,
    context: DCtx<'static>,
    is_within_a_frame: bool,
}

impl<R: BufRead> Decoder<R> {
    pub(crate) fn new(frames: R) -> Result<Self> {
        let context = DCtx::try_create().ok_or_else(|| err!(LimitExceeded, "no memory for a zstd context"))?;
        Ok(Self { frames, context, is_within_a_frame: false })
    }
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut output = OutBuffer::around(buffer);
        while output.pos() == 0 && output.capacity() > 0 {
            let mut input = InBuffer::around(self.frames.fill_buf()?);
            let is_at_the_end = input.src.is_empty();
            if is_at_the_end && !self.is_within_a_frame {
                break;
            }
            let wanted = self.context.decompress_stream(&mut output, &mut input);
            self.is_within_a_frame =
                wanted.map_err(|code| err!(Corrupt, "bad zstd data: {}", get_error_name(code)))? > 0;
            let used = input.pos();
            self.frames.consume(used);
            if is_at_the_end && self.is_within_a_frame && output.pos() == 0 {
                return Err(err!(Truncated, "truncated: the zstd data ends within a frame").into());
            }
        }
        Ok(output.pos())
    }
}
