//! Views of a mapped file for code that may write to them.

use super::{Spec, Tensor};
use crate::{buffer::Buffer, layout::Layout};

impl Tensor {
    /// Moves [views](crate::LazyTensor::view) of mapped files to new copy-on-write mappings, without reading them.
    /// What foreign code then writes to the results changes neither the files nor any other tensor. Results that
    /// overlap in a file overlap in memory too.
    ///
    /// A result is `None` if the tensor is no view of a mapped file, if the file has been replaced or removed, or if
    /// some 16,000 such mappings are alive. [Load](crate::LazyTensor::load) that tensor instead.
    ///
    /// ```
    /// use tensorcask::{OpenOptions, Tensor};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// let ids = Tensor::from_vec(vec![7, 8], &[2])?;
    /// tensorcask::save("ids.npy", &ids)?;
    /// // SAFETY: nothing changes the file in place.
    /// let view = unsafe { OpenOptions::new().mmap() }.open("ids.npy")?.tensor("ids")?.view()?;
    /// let [Some(private), None] = &Tensor::remap_all([&view, &ids])[..] else { unreachable!() };
    /// assert!(*private == view && private.as_ptr() != view.as_ptr());
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn remap_all<'a>(tensors: impl IntoIterator<Item = &'a Self>) -> Vec<Option<Self>> {
        let (specs, buffers): (Vec<_>, Vec<_>) = tensors.into_iter().map(Self::trimmed).unzip();
        let remapped = Buffer::remap_all(&buffers);
        specs.into_iter().zip(remapped).map(|(spec, buffer)| Some(Self { spec, buffer: buffer? })).collect()
    }

    /// The parts of the tensor, with the buffer cut down to the span of its elements.
    fn trimmed(&self) -> (Spec, Buffer) {
        let trim = || {
            let (layout, size) = (&self.spec.layout, self.dtype().item_size().filter(|_| !self.is_empty())?);
            let (mut first, mut last) = (layout.offset(), layout.offset());
            for (&len, &stride) in layout.shape().iter().zip(layout.strides()) {
                let reach = (len - 1) * stride.unsigned_abs();
                if stride < 0 { first -= reach } else { last += reach }
            }
            let layout = Layout::strided(layout.shape(), layout.strides(), layout.offset() - first, u64::MAX).ok()?;
            Some((Spec { layout, ..self.spec.clone() }, self.buffer.slice(first * size..(last + 1) * size)))
        };
        trim().unwrap_or_else(|| (self.spec.clone(), self.buffer.clone()))
    }
}
