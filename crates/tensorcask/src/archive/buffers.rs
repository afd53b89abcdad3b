//! Labels, blocks and maps from the bytes of a file, under metatensor's name for that.

use super::OpenOptions;
use crate::{
    error::Result,
    labelled::{Labels, TensorBlock, TensorMap},
};

impl Labels {
    /// Reads Labels from the bytes of a file.
    ///
    /// ```
    /// use tensorcask::{Format, Labels, WriteOptions};
    ///
    /// let atoms = Labels::range("atom", 3)?;
    /// let buffer = WriteOptions::new().format(Format::Mts).to_bytes(&atoms)?;
    /// assert_eq!(Labels::load_buffer(&buffer)?, atoms);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the file holds something else, or is damaged.
    pub fn load_buffer(buffer: &[u8]) -> Result<Self> {
        OpenOptions::new().open_bytes(buffer.to_vec())?.load()
    }
}

impl TensorBlock {
    /// Reads a block from a copy of the bytes of a file. [`OpenOptions::open_bytes`] takes them without one.
    ///
    /// # Errors
    ///
    /// Fails if the file holds something else, or is damaged.
    pub fn load_buffer(buffer: &[u8]) -> Result<Self> {
        OpenOptions::new().open_bytes(buffer.to_vec())?.load()
    }
}

impl TensorMap {
    /// Reads a map from a copy of the bytes of a file. [`OpenOptions::open_bytes`] takes them without one.
    ///
    /// # Errors
    ///
    /// Fails if the file holds something else, or is damaged.
    pub fn load_buffer(buffer: &[u8]) -> Result<Self> {
        OpenOptions::new().open_bytes(buffer.to_vec())?.load()
    }
}
