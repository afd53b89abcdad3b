//! A tensor's bytes as a stream, and bytes of the user's own storage as a tensor.

use std::{io, sync::Arc};

use super::{LazyTensor, view::View};
use crate::{
    buffer::HUGE_PAGE,
    dtype::DType,
    error::Result,
    layout::Layout,
    parallel::Job,
    storage::{Access, Reader, Region, Source},
};

struct TensorReader {
    view: View,
    window: usize,
    position: u64,
    job: Job,
}

impl io::Read for TensorReader {
    fn read(&mut self, dst: &mut [u8]) -> io::Result<usize> {
        let Self { view, window, position, job } = self;
        let len = (view.len() - *position).min(dst.len() as u64);
        let pieces = (*position..).step_by(*window).zip(dst[..len as usize].chunks_mut(*window)).collect();
        let threads = if view.access() == Access::Sequential { 1 } else { job.threads_for(len) };
        job.for_each_on(threads, pieces, |(offset, piece)| view.read(offset, piece))?;
        job.advance(len)?;
        if len > 0 && *position + len == view.len() {
            view.finish(job)?;
        }
        *position += len;
        Ok(len as usize)
    }
}

/// ```
/// use std::io::{self, Read};
/// use tensorcask::{DType, LazyTensor, Source};
///
/// struct Ones;
///
/// impl Source for Ones {
///     fn size(&self) -> io::Result<u64> {
///         Ok(6)
///     }
///
///     fn read_at(&self, _: u64, buffer: &mut [u8]) -> io::Result<()> {
///         buffer.fill(1);
///         Ok(())
///     }
/// }
///
/// let mut first = [0; 4];
/// LazyTensor::from_source(Ones, DType::UInt8, &[2, 3])?.reader()?.read_exact(&mut first)?;
/// assert_eq!(first, [1; 4]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl LazyTensor {
    /// The elements, row-major and little-endian, in bounded memory. A long read uses all threads, and the read that
    /// reaches the end checks the checksums.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails. The reader's own errors convert back into an [`Error`](crate::Error).
    pub fn reader(&self) -> Result<impl io::Read + Send + use<>> {
        let job = self.job(self.byte_len());
        self.prefetch(&job);
        let (view, window) = View::open_bounded(self, self.pass(&job), HUGE_PAGE as u64)?;
        Ok(TensorReader { view, window: window as usize, position: 0, job })
    }

    /// The tensor whose row-major, little-endian elements `source` starts with, such as the memory of a GPU.
    ///
    /// # Errors
    ///
    /// `Truncated` if the source is too short.
    pub fn from_source(source: impl Source, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::dense(&Region::of_source(Arc::new(source))?, 0, dtype, Layout::row_major(shape)?)
    }
}
