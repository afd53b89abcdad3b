//! Blocks.

use std::ffi::c_char;

use tensorcask::{Error, ErrorKind, Result, TensorBlock};

use crate::{
    foreign::{Texts, axes, create, free, handle, handle_mut, nth, show, text},
    labels::tcask_labels,
    status::{guard, invalid, tcask_status},
    tensor::tcask_tensor,
};

/// An array of shape [samples, components..., properties] with Labels for each axis, and its gradients.
pub struct tcask_block {
    pub(crate) block: TensorBlock,
    gradients: Texts,
}

impl From<TensorBlock> for tcask_block {
    fn from(block: TensorBlock) -> Self {
        Self { gradients: block.gradients().map(|(name, _)| name).collect(), block }
    }
}

/// A block with Labels for each of the `rank` axes of `values`: the samples, the components, then the properties.
/// It shares the memory of a loaded tensor, and reads a lazy one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_block_new(
    values: *const tcask_tensor,
    labels: *const *const tcask_labels,
    rank: u64,
    out: *mut *mut tcask_block,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let values = handle(values, "values")?;
            let all = axes(labels, rank, "labels")?.iter().map(|&one| Ok(handle(one, "labels")?.labels.clone()));
            let [samples, components @ .., properties] = &all.collect::<Result<Vec<_>>>()?[..] else {
                return Err(invalid("a block needs Labels for at least its samples and its properties"));
            };
            Ok(TensorBlock::new(values.loaded()?, samples.clone(), components.into(), properties.clone())?.into())
        })
    })
}

/// Frees a block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_block_free(block: *mut tcask_block) {
    // SAFETY: the header's rules.
    unsafe { free(block) }
}

/// The loaded array, which shares the block's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_block_values(block: *const tcask_block, out: *mut *mut tcask_tensor) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(handle(block, "block")?.block.values().clone().into())) })
}

/// The Labels of an axis of the values: the first has the samples, the last the properties.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_block_labels(
    block: *const tcask_block,
    axis: u64,
    out: *mut *mut tcask_labels,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let block = &handle(block, "block")?.block;
            let all = [block.samples()].into_iter().chain(block.components()).chain([block.properties()]);
            Ok((*nth(&Vec::from_iter(all), axis, "axis")?).clone().into())
        })
    })
}

/// The parameters that the block has gradients for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_block_gradients(
    block: *const tcask_block,
    out: *mut *const *const c_char,
    count: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { show(&handle(block, "block")?.gradients.pointers, out, count) })
}

/// The gradient with respect to `parameter`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_block_gradient(
    block: *const tcask_block,
    parameter: *const c_char,
    out: *mut *mut tcask_block,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let parameter = text(parameter, "parameter")?;
            let missing = || Error::new(ErrorKind::NoSuchTensor, format!("there is no gradient {parameter:?}"));
            Ok(handle(block, "block")?.block.gradient(parameter).ok_or_else(missing)?.clone().into())
        })
    })
}

/// Adds a gradient. It has the block's dtype and properties; its first sample column is "sample", a row of the block;
/// its components are its own, then the block's. Whatever was given the block before does not change.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_block_add_gradient(
    block: *mut tcask_block,
    parameter: *const c_char,
    gradient: *const tcask_block,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        // Cloned before the block is borrowed, since the two may be one handle.
        let gradient = handle(gradient, "gradient")?.block.clone();
        let ours = handle_mut(block, "block")?;
        ours.block.add_gradient(text(parameter, "parameter")?, gradient)?;
        *ours = ours.block.clone().into();
        Ok(())
    })
}
