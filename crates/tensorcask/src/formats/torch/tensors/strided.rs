//! Ordinary tensors: views of a storage.

use super::{Tensors, malformed};
use crate::{
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{Result, bail},
    formats::torch::{dtypes, pickle::Id},
    layout::Layout,
    storage::Region,
};

/// The elements with their signs changed: all of them for `neg`, and the imaginary ones for `conj`.
fn with_signs(bytes: Region, dtype: &DType, is_conjugate: bool, is_negated: bool) -> Result<Region> {
    let (size, unit) = (dtype.block().1, dtype.swap_unit());
    let flips = match dtype.kind() {
        DTypeKind::Complex if is_conjugate || is_negated => [is_negated, is_negated != is_conjugate],
        _ if !is_negated => return Ok(bytes),
        DTypeKind::Float if size > 1 => [true, false],
        DTypeKind::Int | DTypeKind::UInt => {
            return Ok(bytes.mapped(size, size, move |_, src, dst| {
                for (src, dst) in src.chunks_exact(size).zip(dst.chunks_exact_mut(size)) {
                    let mut word = [0; 8];
                    word[..size].copy_from_slice(src);
                    dst.copy_from_slice(&u64::from_le_bytes(word).wrapping_neg().to_le_bytes()[..size]);
                }
            }));
        }
        _ => bail!(Unsupported, "it is marked as negated, which {dtype} cannot be"),
    };
    Ok(bytes.mapped(size, size, move |_, src, dst| {
        dst.copy_from_slice(src);
        for element in dst.chunks_exact_mut(size) {
            element.chunks_exact_mut(unit).zip(flips).for_each(|(float, flip)| float[unit - 1] ^= u8::from(flip) << 7);
        }
    }))
}

impl Tensors<'_> {
    /// Applies the offset, the shape and the strides.
    pub(super) fn view(&self, bytes: Region, dtype: DType, [offset, shape, strides]: [Id; 3]) -> Result<LazyTensor> {
        let offset: usize = self.pickle.int(offset).ok_or_else(|| malformed("an offset"))?;
        let (mut shape, strides) = (self.sizes::<usize>(shape)?, self.sizes::<isize>(strides)?);
        if !dtype.is_packed() {
            return LazyTensor::strided(bytes, dtype, (&shape, &strides, offset), self.limits);
        }
        // torch counts the bytes of 4-bit floats, and we their elements.
        let pairs = LazyTensor::strided(bytes.clone(), DType::UInt8, (&shape, &strides, offset), self.limits)?;
        let is_row_major = Layout::strided(&shape, &strides, offset, bytes.len())?.is_row_major() && !pairs.is_empty();
        let row = shape.pop().unwrap_or(1);
        shape.push(row.saturating_mul(2));
        let (bytes, start) = if is_row_major { (bytes, offset as u64) } else { (pairs.row_major_bytes(), 0) };
        LazyTensor::dense(&bytes, start, dtype, Layout::row_major(&shape)?)
    }

    /// Whether the tensor is lazily conjugated, and whether it is lazily negated.
    fn flags(&self, id: Option<Id>) -> Result<(bool, bool)> {
        let (mut is_conjugate, mut is_negated) = (false, false);
        let Some(id) = id.filter(|&id| !self.pickle.is_none(id)) else { return Ok((false, false)) };
        let flags = self.pickle.dict(id).filter(|flags| flags.len() <= 2).ok_or_else(|| malformed("a set of flags"))?;
        for &[key, value] in flags {
            match self.pickle.str(key) {
                Some("conj") => is_conjugate = self.pickle.is_true(value),
                Some("neg") => is_negated = self.pickle.is_true(value),
                _ => bail!(Unsupported, "it has a flag that is unknown, and that may change its values"),
            }
        }
        Ok((is_conjugate, is_negated))
    }

    /// `_rebuild_tensor(storage, offset, shape, strides)`. `_v2` adds `requires_grad`, hooks and perhaps flags, and
    /// `_v3` a dtype before the flags.
    pub(super) fn strided(&mut self, function: &str, args: &[Id]) -> Result<LazyTensor> {
        let &[storage, offset, shape, strides, ref rest @ ..] = args else {
            return Err(malformed("a list of arguments"));
        };
        let storage = self.storage(storage)?;
        let mut extras = rest.iter().copied().skip(2);
        let dtype = match function {
            "_rebuild_tensor_v3" => {
                let name = extras.next().and_then(|dtype| self.pickle.global(dtype));
                dtypes::by_name(name.ok_or_else(|| malformed("a dtype"))?.1)?
            }
            _ => storage.dtype.clone(),
        };
        let (is_conjugate, is_negated) = self.flags(extras.next())?;
        let bytes = with_signs(self.native(storage, &dtype), &dtype, is_conjugate, is_negated)?;
        self.view(bytes, dtype, [offset, shape, strides])
    }
}
