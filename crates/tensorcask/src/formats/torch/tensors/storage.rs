//! The bytes behind tensors: storages, and bytes within the pickle.

use super::{
    Tensors, malformed,
    quantized::{QUANTIZED_TYPES, QuantizedType},
};
use crate::{
    buffer::Buffer,
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::torch::{
        container::{StorageId, Storages, split_legacy},
        pickle::{Id, Node},
    },
    layout::Layout,
    storage::{Region, Swap},
};

#[derive(Clone)]
pub(super) struct Storage<'a> {
    bytes: Region,
    /// That of its class.
    pub(super) dtype: DType,
    /// What its class holds, if that is quantized.
    pub(super) quantized: Option<&'static QuantizedType>,
    /// Its key, if it is big-endian.
    swap_key: Option<&'a str>,
}

impl Storage<'_> {
    fn of(id: &StorageId<'_>, storages: &Storages) -> Result<Self> {
        let (key, dtype) = (id.key, id.dtype()?);
        let stored =
            storages.regions.get(key).ok_or_else(|| err!(Corrupt, "its storage {key:?} is not in the file"))?;
        let (start, len) = id.part.unwrap_or((0, id.len));
        let bytes = stored.clone()?.part(dtype.size_of(start)?, dtype.size_of(len)?);
        let bytes = bytes.map_err(|error| error.context(format_args!("its storage {key:?}")))?;
        Ok(Self {
            bytes,
            dtype,
            quantized: QUANTIZED_TYPES.iter().find(|known| known.storage == id.class),
            swap_key: None,
        })
    }
}

impl<'a> Tensors<'a> {
    /// The legacy file that `pickle.dump` makes of a storage.
    fn embedded_file(&self, id: Id) -> Option<Id> {
        if let (("torch.storage", "_load_from_bytes"), &[bytes]) = self.pickle.call(id)? { Some(bytes) } else { None }
    }

    pub(super) fn is_storage(&self, id: Id) -> bool {
        let is_outside = matches!(self.pickle.node(id), Node::Persistent(_)) && self.pickle.global(id).is_none();
        is_outside || self.embedded_file(id).is_some()
    }

    fn read_embedded(&mut self, file: Id) -> Result<Storage<'a>> {
        let file = self.bytes(file).ok_or_else(|| malformed("a storage"))?;
        let (pickle, storages, _) = split_legacy(&file, self.limits)?;
        Storage::of(&StorageId::of(&pickle, pickle.root).ok_or_else(|| malformed("a storage"))?, &storages)
    }

    pub(super) fn storage(&mut self, id: Id) -> Result<Storage<'a>> {
        if !self.is_storage(id) {
            return Err(malformed("a storage"));
        }
        self.used.insert(id);
        if let Some(file) = self.embedded_file(id) {
            let source = self.bytes_source(file);
            if !self.embedded.contains_key(&source) {
                let storage = self.read_embedded(file);
                self.embedded.insert(source, storage);
            }
            return self.embedded[&source].clone();
        }
        let Some(id) = StorageId::of(self.pickle, id) else {
            bail!(Unsupported, "it refers to something outside the pickle that is no storage");
        };
        Ok(Storage { swap_key: self.storages.is_big_endian.then_some(id.key), ..Storage::of(&id, self.storages)? })
    }

    /// The storage as native elements of `dtype`.
    pub(super) fn native(&mut self, storage: Storage<'a>, dtype: &DType) -> Region {
        let Some(key) = storage.swap_key else { return storage.bytes };
        let unit = dtype.swap_unit();
        self.swapped.entry((key, unit)).or_insert_with(|| storage.bytes.swapped(Swap::Units(unit))).clone()
    }

    fn listed(&self, id: Id) -> Option<&Result<LazyTensor>> {
        let Node::Persistent(key) = *self.pickle.node(id) else { return None };
        self.storages.listed.get(&self.pickle.str(key)?.parse().ok()?)
    }

    pub(in crate::formats::torch) fn is_listed(&self, id: Id) -> bool {
        self.listed(id).is_some()
    }

    pub(super) fn whole_storage(&mut self, id: Id) -> Result<LazyTensor> {
        if let Some(tensor) = self.listed(id) {
            return tensor.clone();
        }
        let storage = self.storage(id)?;
        let dtype = storage.dtype.clone();
        let bytes = self.native(storage, &dtype);
        let len = usize::try_from(bytes.len()).unwrap_or(usize::MAX) / dtype.block().1;
        LazyTensor::dense(&bytes, 0, dtype, Layout::row_major(&[len])?)
    }

    /// The node that holds what `id` decodes or wraps.
    fn bytes_source(&self, id: Id) -> Id {
        let unwrap = |id| match self.pickle.call(id) {
            Some((("builtins", "bytearray" | "bytes") | ("_codecs", "encode"), &[inner, ..])) => inner,
            _ => id,
        };
        unwrap(unwrap(id))
    }

    /// The contents of `bytes` or a `bytearray` in any protocol, or of a string of Python 2.
    pub(in crate::formats::torch) fn bytes(&mut self, id: Id) -> Option<Region> {
        let (pickle, region) = (self.pickle, |bytes: Vec<u8>| Region::of_buffer(Buffer::from_vec(bytes)));
        let source = self.bytes_source(id);
        match pickle.node(source) {
            Node::Bytes(bytes) | Node::ByteArray(bytes) => Some((**bytes).clone()),
            Node::Str(text) => {
                // Protocol 2 has no bytes, so Python 3 writes a call on text with a character for each.
                let decode = || match source == id {
                    true => Some(text.as_bytes().to_vec()),
                    false => text.chars().map(|byte| u8::try_from(byte).ok()).collect(),
                };
                self.decoded.entry(source).or_insert_with(|| decode().map(region)).clone()
            }
            _ => matches!(pickle.call(source)?, (("builtins", "bytes" | "bytearray"), [])).then(|| region(Vec::new())),
        }
    }
}
