//! The way of tensors around serde: a table on this thread, which lives for one save or load.
//!
//! In a tensor's place serde carries the map `{HANDLE: bytes}`, which survives its buffering for `flatten` and for
//! untagged enums. Each table has a random mark, so neither a file nor a handle that was kept can point into it.

use std::{
    cell::RefCell,
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use crate::{
    codec::Compression,
    engine::{ByIdentity, LazyTensor},
    error::Result,
    tensor::Tensor,
    tree::Value,
};

/// The key of the map that carries a handle.
pub(super) const HANDLE: &str = "$tensorcask::handle";
/// The name of the newtype by which a [`Value`] makes itself known to our side of serde.
pub(super) const WHOLE: &str = "$tensorcask::Value";
/// The same for a [`LazyTensor`] that is to be loaded.
pub(super) const LAZY: &str = "$tensorcask::LazyTensor";
/// The same for a [`Tensor`] that is to be loaded.
pub(super) const LOADED: &str = "$tensorcask::Tensor";

pub(super) type Handle = [u8; 16];

thread_local! {
    static TABLE: RefCell<Option<Table>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct Table {
    mark: u64,
    values: Vec<Value>,
    /// Whether our serializer is waiting for the very next value, which can then skip serde altogether.
    is_awaited: bool,
    delivered: Option<Value>,
    /// That of the nearest field with an attribute.
    compression: Option<Compression>,
    loaded: HashMap<ByIdentity, Tensor>,
    /// Whether an ndarray has been given a handle, which it cannot take.
    has_refusing_ndarray: bool,
    shows_ndarrays: bool,
}

/// No user's code may run in `act`, since it could enter a scope of its own.
fn with_table<T>(act: impl FnOnce(&mut Table) -> Option<T>) -> Option<T> {
    TABLE.with_borrow_mut(|table| act(table.as_mut()?))
}

/// Holds the table of the save or load around this one, and puts it back at the end, also after a panic.
pub(super) struct Scope(Option<Table>);

impl Scope {
    pub(super) fn enter() -> Self {
        Self(TABLE.replace(Some(Table { mark: RandomState::new().hash_one(0u8), ..Table::default() })))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        drop(TABLE.replace(self.0.take()));
    }
}

/// While it lives, the tensors that are handed over get a compression, unless they have one.
pub(super) struct Compressing(Option<Compression>);

impl Compressing {
    pub(super) fn with(compression: Compression) -> Self {
        Self(with_table(|table| table.compression.replace(compression)))
    }
}

impl Drop for Compressing {
    fn drop(&mut self) {
        with_table(|table| std::mem::replace(&mut table.compression, self.0));
    }
}

impl Table {
    fn compressed(&self, mut value: Value) -> Value {
        if let Some(compression) = self.compression {
            value.for_each_stored_tensor(&mut |stored| {
                if let Some(tensor) = stored.as_tensor().filter(|tensor| tensor.compression().is_none()) {
                    *stored = tensor.clone().with_compression(compression).into();
                }
            });
        }
        value
    }
}

/// `value` with the compression of the field that is being saved.
pub(super) fn compressed(value: Value) -> Value {
    with_table(|table| Some(table.compressed(value.clone()))).unwrap_or(value)
}

pub(super) fn note_refusing_ndarray() {
    with_table(|table| Some(std::mem::replace(&mut table.has_refusing_ndarray, true)));
}

/// If an ndarray has refused a handle, makes tensors take ndarray's form where serde does not say what it wants.
/// Returns whether it has.
pub(super) fn show_tensors_as_ndarrays() -> bool {
    with_table(|table| {
        table.shows_ndarrays = table.has_refusing_ndarray;
        Some(table.shows_ndarrays)
    }) == Some(true)
}

pub(super) fn shows_ndarrays() -> bool {
    with_table(|table| Some(table.shows_ndarrays)) == Some(true)
}

/// Whether a save or a load is going on on this thread.
pub(super) fn is_in_scope() -> bool {
    with_table(|_| Some(())).is_some()
}

/// Whether a value that is [`deliver`]ed now will be taken.
pub(super) fn is_awaited() -> bool {
    with_table(|table| Some(table.is_awaited)) == Some(true)
}

/// `None` outside a save or load.
pub(super) fn issue(value: Value) -> Option<Handle> {
    with_table(|table| {
        table.values.push(table.compressed(value));
        Some((u128::from(table.mark) << 64 | (table.values.len() - 1) as u128).to_le_bytes())
    })
}

/// A tensor stays in the table, since an untagged enum may ask for it once for each variant.
pub(super) fn redeem(handle: &[u8]) -> Option<Value> {
    let handle = u128::from_le_bytes(handle.try_into().ok()?);
    with_table(|table| {
        let is_ours = (handle >> 64) as u64 == table.mark;
        let value = table.values.get_mut(usize::try_from(handle as u64).ok()?).filter(|_| is_ours)?;
        Some(if value.tensor().is_some() { value.clone() } else { std::mem::take(value) })
    })
}

/// Runs `serialize`, and returns the value that it [`deliver`]ed, if any.
pub(super) fn awaiting<T>(serialize: impl FnOnce() -> T) -> (T, Option<Value>) {
    with_table(|table| Some(std::mem::replace(&mut table.is_awaited, true)));
    let result = serialize();
    let delivered = with_table(|table| {
        table.is_awaited = false;
        table.delivered.take()
    });
    (result, delivered)
}

/// Hands `value` straight to our serializer, if that is the one that asks.
pub(super) fn deliver(value: &Value) -> bool {
    let deliver = |table: &mut Table| {
        std::mem::take(&mut table.is_awaited).then(|| table.delivered = Some(table.compressed(value.clone())))
    };
    with_table(deliver).is_some()
}

/// Reads in one batch the tensors that [`load`] will be asked for.
pub(super) fn load_ahead(tensors: &[LazyTensor]) -> Result<()> {
    let unread: Vec<_> = tensors.iter().filter(|tensor| known(tensor).is_none()).collect();
    let loaded = match unread[..] {
        // It has nothing to share pages with, and this way a `Vec` can take its memory over.
        [only] => vec![only.load()?],
        _ => LazyTensor::load_all(unread.iter().copied())?,
    };
    unread.into_iter().zip(loaded).for_each(|(lazy, tensor)| remember(lazy, tensor));
    Ok(())
}

/// Each tensor is read once in a load, so tied tensors come back tied.
pub(super) fn load(lazy: &LazyTensor) -> Result<Tensor> {
    known(lazy).map_or_else(|| lazy.load().inspect(|tensor| remember(lazy, tensor.clone())), Ok)
}

fn known(lazy: &LazyTensor) -> Option<Tensor> {
    lazy.in_memory().or_else(|| with_table(|table| table.loaded.get(&ByIdentity(lazy.clone())).cloned()))
}

fn remember(lazy: &LazyTensor, tensor: Tensor) {
    with_table(|table| table.loaded.insert(ByIdentity(lazy.clone()), tensor));
}
