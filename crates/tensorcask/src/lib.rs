//! Open any tensor file, read just the part you need, and write it as anything else.

#[allow(dead_code)]
mod codec;
mod dtype;
mod error;
#[allow(dead_code, unused_imports)]
mod kernels;
mod limits;

pub use dtype::{DType, Field, Kind, Quantization, Record, TimeUnit};
pub use error::{Error, ErrorKind, Result};
pub use limits::Limits;
