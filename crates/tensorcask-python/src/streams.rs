//! Python's file objects as sources, readers and writers. Each takes the GIL for one piece at a time.

use std::io::{self, Read, Write};

use pyo3::{prelude::*, types::PyBytes};
use tensorcask::Source;

/// The most bytes that become one `bytes` object.
const PIECE: usize = 4 << 20;

/// Runs `call` with the GIL. What it raises travels inside the error, and is raised again at the border.
fn attached<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> io::Result<T> {
    Python::try_attach(call).ok_or_else(|| io::Error::other("Python is shutting down"))?.map_err(io::Error::other)
}

/// Copies what a read gave to the start of `buffer`, and gives its length.
fn receive(data: &Bound<'_, PyAny>, buffer: &mut [u8]) -> PyResult<usize> {
    let (py, data) = (data.py(), crate::arrays::lend_buffer(data)?);
    let data = data.as_ref();
    let room = buffer.get_mut(..data.len()).ok_or_else(|| io::Error::other("read() gave more than was asked for"))?;
    if data.len() >= PIECE / 4 {
        py.detach(|| room.copy_from_slice(data))
    } else {
        room.copy_from_slice(data)
    }
    Ok(data.len())
}

/// A `RandomAccess` of `_streams.py`.
#[derive(FromPyObject)]
pub(crate) struct RandomAccess {
    read_at: Py<PyAny>,
    size: u64,
    name: String,
}

impl Source for RandomAccess {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            let wanted = buffer.len().min(PIECE);
            match attached(|py| receive(&self.read_at.bind(py).call1((offset, wanted))?, buffer))? {
                0 => {
                    return Err(io::Error::new(
                        io::ErrorKind::UnexpectedEof,
                        "the file has shrunk since it was opened",
                    ));
                }
                len => (buffer, offset) = (&mut buffer[len..], offset + len as u64),
            }
        }
        Ok(())
    }

    fn name(&self) -> &str {
        &self.name
    }
}

/// A binary file object, used from its position on.
pub(crate) struct Stream(pub(crate) Py<PyAny>);

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        attached(|py| {
            py.check_signals()?;
            receive(&self.0.bind(py).call_method1("read", (buffer.len().min(PIECE),))?, buffer)
        })
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        attached(|py| {
            let file = self.0.bind(py);
            match file.call_method1("write", (PyBytes::new(py, piece),))?.extract::<usize>() {
                Ok(len) => Ok(len.min(piece.len())),
                // From a raw file, no count means that it would block. Many other writers just never count.
                Err(_) if file.is_instance(&py.import("io")?.getattr("RawIOBase")?)? => Ok(0),
                Err(_) => Ok(piece.len()),
            }
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        attached(|py| self.0.bind(py).getattr_opt("flush")?.map_or(Ok(()), |flush| flush.call0().map(drop)))
    }
}
