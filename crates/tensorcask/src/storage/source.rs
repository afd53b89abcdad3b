//! Positioned reads.

use std::{fs::File, io};

/// Bytes that can be read at any position, from several threads at once. Implement it to read tensors from
/// storage of your own.
///
/// ```
/// use std::io;
/// use tensorcask::{Format, OpenOptions, Source, Tensor, Value, WriteOptions};
///
/// struct Blob(Vec<u8>);
///
/// impl Source for Blob {
///     fn size(&self) -> io::Result<u64> {
///         Ok(self.0.len() as u64)
///     }
///
///     fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
///         buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
///         Ok(())
///     }
/// }
///
/// let value = Value::from(Tensor::from_vec(vec![1u8, 2, 3], &[3])?);
/// let bytes = WriteOptions::new().format(Format::Npy).to_bytes(&value)?;
/// assert_eq!(OpenOptions::new().open_source(Blob(bytes))?.format(), Format::Npy);
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub trait Source: Send + Sync + 'static {
    /// The number of bytes. It is asked once.
    ///
    /// # Errors
    ///
    /// Fails if the storage cannot be reached.
    fn size(&self) -> io::Result<u64>;

    /// Fills all of `buffer` with the bytes from `offset` on. The range always lies within the size.
    ///
    /// # Errors
    ///
    /// `UnexpectedEof` if the file ends first, or any failure of the storage.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Fills each buffer from its offset. Storage with a high latency can merge these reads or run them together.
    ///
    /// # Errors
    ///
    /// As for [`read_at`](Self::read_at).
    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        reads.iter_mut().try_for_each(|(offset, buffer)| self.read_at(*offset, buffer))
    }

    /// Opens a file in the same folder, as the shards of an index are. `name` is relative and has no `..`.
    ///
    /// # Errors
    ///
    /// `NotFound` if there is no such file. By default it always fails.
    fn sibling(&self, name: &str) -> io::Result<Box<dyn Source>> {
        Err(io::Error::new(io::ErrorKind::Unsupported, format!("this source has no folder in which to find {name}")))
    }

    /// The name of the file: for messages, for its extension, and for naming a lone tensor.
    fn name(&self) -> &str {
        ""
    }
}

pub(crate) struct FileSource(pub(crate) File);

impl Source for FileSource {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            #[cfg(unix)]
            let read = std::os::unix::fs::FileExt::read_at(&self.0, buffer, offset);
            #[cfg(windows)]
            let read = std::os::windows::fs::FileExt::seek_read(&self.0, buffer, offset);
            match read {
                Ok(0) => {
                    return Err(io::Error::new(
                        io::ErrorKind::UnexpectedEof,
                        "the file has shrunk since it was opened",
                    ));
                }
                Ok(len) => (buffer, offset) = (&mut buffer[len..], offset + len as u64),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Writes at a position, and leaves the file's cursor where it was.
pub(crate) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::write_all_at(file, bytes, offset);
    #[cfg(not(unix))]
    {
        use std::io::{Seek, SeekFrom, Write};
        let mut file = file;
        let cursor = file.stream_position()?;
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)?;
        file.seek(SeekFrom::Start(cursor)).map(drop)
    }
}
