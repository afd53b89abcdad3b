//! Copies of what is to be saved, for a save that goes on while the originals change.

use super::WriteOptions;
use crate::{engine::LazyTensor, error::Result, tree::Value};

/// A tensor of a file stays as it is, since a save that replaces the file does not disturb it.
fn borrowed(value: &Value) -> Option<&LazyTensor> {
    value.as_tensor().filter(|tensor| !tensor.is_from_a_file())
}

impl WriteOptions {
    /// These options and `value`, with a copy of each tensor that lies in memory. That is for memory which is only
    /// lent, as by another language. All threads copy, and tied tensors stay tied.
    ///
    /// ```
    /// use tensorcask::{Tensor, Value, WriteOptions};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// let weights = Value::from(Tensor::from_vec(vec![1f32, 2.0], &[2])?);
    /// let (options, copy) = WriteOptions::new().snapshot(&weights)?;
    /// let saving = std::thread::spawn(move || options.save("weights.npy", &copy));
    /// saving.join().unwrap()?;
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if there is not enough memory, or if the progress callback says to stop.
    pub fn snapshot(&self, value: &Value) -> Result<(Self, Value)> {
        let mut trees = [value.clone(), self.metadata.clone().into(), self.attributes.clone().into()];
        let mut originals = Vec::new();
        for tree in &mut trees {
            tree.for_each_stored_tensor(&mut |value| originals.extend(borrowed(value).cloned()));
        }
        let mut copies = LazyTensor::load_all_with(&originals, Some(&self.workers))?.into_iter();
        let mut replace = |value: &mut Value| {
            let Some((original, copy)) = borrowed(value).and_then(|original| Some((original, copies.next()?))) else {
                return;
            };
            let copy = LazyTensor::from(copy).described_as(original);
            *value = original.compression().into_iter().fold(copy, LazyTensor::with_compression).into();
        };
        trees.iter_mut().for_each(|tree| tree.for_each_stored_tensor(&mut replace));
        let [value, metadata, attributes] = trees;
        Ok((Self { metadata: metadata.into_map(""), attributes: attributes.into_map(""), ..self.clone() }, value))
    }
}
