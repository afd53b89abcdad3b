//! TensorMaps.

use std::ffi::c_char;

use tensorcask::{Result, TensorMap};

use crate::{
    block::tcask_block,
    foreign::{Pairs, array, create, free, handle, handle_mut, nth, text},
    labels::tcask_labels,
    status::{guard, tcask_status},
};

/// A TensorMap: a block for each row of its keys, and some text about it.
pub struct tcask_tensormap {
    pub(crate) map: TensorMap,
    info: Pairs,
}

impl From<TensorMap> for tcask_tensormap {
    fn from(map: TensorMap) -> Self {
        Self { info: Pairs::new(map.info().iter()), map }
    }
}

/// A TensorMap with a block for each row of `keys`. It shares the memory of the blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensormap_new(
    keys: *const tcask_labels,
    blocks: *const *const tcask_block,
    count: u64,
    out: *mut *mut tcask_tensormap,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let blocks = array(blocks, count, "blocks")?.iter().map(|&one| Ok(handle(one, "blocks")?.block.clone()));
            Ok(TensorMap::new(handle(keys, "keys")?.labels.clone(), blocks.collect::<Result<_>>()?)?.into())
        })
    })
}

/// Frees a TensorMap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensormap_free(map: *mut tcask_tensormap) {
    // SAFETY: the header's rules.
    unsafe { free(map) }
}

/// The keys, which have a row for each block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensormap_keys(
    map: *const tcask_tensormap,
    out: *mut *mut tcask_labels,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(handle(map, "map")?.map.keys().clone().into())) })
}

/// The block of a row of the keys, which shares the map's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensormap_block(
    map: *const tcask_tensormap,
    row: u64,
    out: *mut *mut tcask_block,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(nth(handle(map, "map")?.map.blocks(), row, "block")?.clone().into())) })
}

/// The text that is kept with the map, sorted by key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensormap_info(
    map: *const tcask_tensormap,
    keys: *mut *const *const c_char,
    values: *mut *const *const c_char,
    count: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { handle(map, "map")?.info.show(keys, values, count) })
}

/// Adds or replaces an entry of the info.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensormap_set_info(
    map: *mut tcask_tensormap,
    key: *const c_char,
    value: *const c_char,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let tcask_tensormap { map, info } = handle_mut(map, "map")?;
        map.set_info(text(key, "key")?, text(value, "value")?)?;
        *info = Pairs::new(map.info().iter());
        Ok(())
    })
}
