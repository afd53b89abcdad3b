//! The index of a checkpoint: a pickle of torch's `Metadata`, of which nothing is run.

use std::ops::Range;

use hashbrown::HashMap;
use indexmap::{IndexMap, IndexSet};

use crate::{
    dtype::DType,
    error::{Error, Result, bail, err},
    formats::{
        Input,
        cursor::Cursor,
        detect::impostor,
        torch::{
            dtypes,
            pickle::{Emitter, Id, Node, PROTO, Pickle},
        },
    },
    layout::{Bounds, Dims, bounds_text},
    limits::Limits,
    tree::Key,
};

const MODULE: &str = "torch.distributed.checkpoint.metadata";
/// Where torch 2.1 has the classes of a tensor's properties. Later versions still read those.
const OLD_MODULE: &str = "torch.distributed._shard.sharded_tensor.metadata";
const ZSTD: &str = "stream.zstd/1";
/// The attribute in which a checkpoint of ours has its [skeleton](super::nesting). torch passes it by.
const SKELETON: &str = "tensorcask";
/// A piece takes about this many values of the pickle, and counts as one for the `nodes` limit.
const VALUES_PER_PIECE: u64 = 32;
const MAX_ATTRIBUTES: usize = 64;

/// Where an item or a piece is stored.
#[derive(Clone)]
pub(super) struct Place {
    /// The position in [`Index::files`].
    pub(super) file: usize,
    pub(super) range: Range<u64>,
    pub(super) is_zstd: bool,
}

pub(super) struct TensorEntry {
    pub(super) dtype: DType,
    /// As torch counts, so for float4 in pairs.
    pub(super) shape: Dims<usize>,
    pub(super) pieces: Vec<(Bounds, Place)>,
    /// The true shape of a tensor that Megatron has stored as flattened blocks.
    pub(super) unflattened: Option<Dims<usize>>,
}

pub(super) enum Item {
    Tensor(TensorEntry),
    /// What `torch.save` has made of any other value.
    Value(Place),
    Unreadable(Error),
}

pub(super) struct Entry {
    /// The keys and list positions that lead to the item. There is at least one.
    pub(super) path: Vec<Key>,
    pub(super) item: Item,
}

#[derive(Default)]
pub(super) struct Index {
    pub(super) files: IndexSet<String>,
    /// By the paths, joined with dots.
    pub(super) entries: IndexMap<String, Entry>,
    pub(super) skeleton: Option<Vec<u8>>,
}

/// Whether a file that starts with `head` is a pickle of a `Metadata`.
pub(super) fn is_index(head: &[u8]) -> bool {
    // The module's name follows the protocol, the length of a frame and its own length.
    let start = &head[..head.len().min(80)];
    let has = |text: &[u8]| start.windows(text.len()).any(|window| window == text);
    start.first() == Some(&PROTO) && has(b"torch.distributed.") && has(b"checkpoint.metadata") && has(b"Metadata")
}

pub(super) fn is_empty(bounds: &Bounds) -> bool {
    bounds.iter().any(Range::is_empty)
}

fn malformed(what: &str) -> Error {
    err!(Corrupt, "the index of the checkpoint has no valid {what}")
}

struct Parser<'a> {
    pickle: &'a Pickle,
    limits: &'a Limits,
    files: IndexSet<String>,
    /// The `_StorageInfo` of each key and offset. It is taken out when it is used.
    storage: HashMap<(&'a str, Option<Dims<usize>>), Id>,
    /// A pickle stores a shared value once, so these count how much its uses add up to.
    text_bytes: u64,
    values: u64,
}

impl<'a> Parser<'a> {
    fn attribute(&self, object: Id, name: &str) -> Option<Id> {
        self.entry(*self.pickle.object(object)?.states.first()?, name)
    }

    fn entry(&self, dict: Id, name: &str) -> Option<Id> {
        let mut entries = self.pickle.dict(dict)?.iter().take(MAX_ATTRIBUTES);
        let found = entries.find(|&&[key, _]| self.pickle.str(key) == Some(name));
        found.map(|&[_, value]| value).filter(|&value| !self.pickle.is_none(value))
    }

    /// The entries of a dict that is an attribute of the root. There are none if that is missing or something else.
    fn table(&self, name: &str) -> Vec<[Id; 2]> {
        self.attribute(self.pickle.root, name).and_then(|dict| self.pickle.entries(dict)).unwrap_or_default()
    }

    fn text(&mut self, id: Option<Id>, what: &str) -> Result<&'a str> {
        let text = id.and_then(|id| self.pickle.str(id)).ok_or_else(|| malformed(what))?;
        self.text_bytes += text.len() as u64;
        self.limits.check_repeated(self.text_bytes)?;
        Ok(text)
    }

    fn items(&mut self, id: Option<Id>, what: &str) -> Result<&'a [Id]> {
        let items = id.and_then(|id| self.pickle.sequence(id)).ok_or_else(|| malformed(what))?;
        self.values += items.len() as u64;
        if self.values > 4 * self.pickle.pushes {
            bail!(Corrupt, "the index of the checkpoint repeats its lists more often than any writer does");
        }
        Ok(items)
    }

    /// A `torch.Size`, or a plain list.
    fn sizes(&mut self, id: Option<Id>, what: &str) -> Result<Dims<usize>> {
        let lengths = match id.and_then(|id| self.pickle.call(id)) {
            Some((("torch", "Size"), &[lengths])) => Some(lengths),
            _ => id,
        };
        let lengths = self.items(lengths, what)?;
        self.limits.check_rank(lengths.len())?;
        lengths.iter().map(|&length| self.pickle.int(length).ok_or_else(|| malformed(what))).collect()
    }

    fn read_storage_data(&mut self) -> Result<()> {
        for [index, info] in self.table("storage_data") {
            let key = self.text(self.attribute(index, "fqn"), "key in its storage_data")?;
            let offset = self.attribute(index, "offset").map(|offset| self.sizes(Some(offset), "offset"));
            self.storage.insert((key, offset.transpose()?), info);
        }
        Ok(())
    }

    fn place(&mut self, info: Id) -> Result<Place> {
        let name = self.text(self.attribute(info, "relative_path"), "file name")?;
        let file = self.files.get_index_of(name).unwrap_or_else(|| self.files.insert_full(name.into()).0);
        let number = |name: &str| self.pickle.int::<u64>(self.attribute(info, name)?);
        let (start, len) = number("offset").zip(number("length")).ok_or_else(|| malformed("range of bytes"))?;
        let transforms = match self.attribute(info, "transform_descriptors") {
            Some(list) => self.items(Some(list), "list of transforms")?,
            None => &[],
        };
        for (position, &transform) in transforms.iter().enumerate() {
            let name = self.text(Some(transform), "transform")?;
            if name != ZSTD || position > 0 {
                bail!(Unsupported, "it went through the extension {name:?}, and only {ZSTD} alone is read");
            }
        }
        Ok(Place { file, range: start..start + len, is_zstd: !transforms.is_empty() })
    }

    /// The first of the properties. Before torch 2.1 they may be a dict.
    fn dtype(&self, tensor: Id) -> Result<DType> {
        let find = || {
            let properties = self.attribute(tensor, "properties")?;
            let state = self.pickle.sequence(*self.pickle.object(properties)?.states.first()?);
            self.pickle.global(state.and_then(|state| state.first().copied()).or(self.attribute(properties, "dtype"))?)
        };
        dtypes::by_name(find().ok_or_else(|| malformed("dtype"))?.1)
    }

    fn tensor(&mut self, key: &'a str, tensor: Id, megatron: Option<Id>) -> Result<TensorEntry> {
        let (dtype, shape) = (self.dtype(tensor)?, self.sizes(self.attribute(tensor, "size"), "size")?);
        let mut boxes: IndexSet<Bounds> = IndexSet::new();
        for &chunk in self.items(self.attribute(tensor, "chunks"), "list of chunks")? {
            let offsets = self.sizes(self.attribute(chunk, "offsets"), "offsets of a chunk")?;
            let sizes = self.sizes(self.attribute(chunk, "sizes"), "sizes of a chunk")?;
            if offsets.len() != sizes.len() {
                return Err(malformed("chunk"));
            }
            // Planners that do not drop replicas list a box once for each.
            boxes.insert(offsets.iter().zip(&sizes).map(|(&at, &len)| at..at.saturating_add(len)).collect());
        }
        // An empty box may have the offsets of another, and then no place of its own.
        boxes.sort_by_key(is_empty);
        let mut pieces = Vec::with_capacity(boxes.len());
        for bounds in boxes {
            match self.storage.remove(&(key, Some(bounds.iter().map(|side| side.start).collect()))) {
                Some(info) => pieces.push((bounds, self.place(info)?)),
                None if is_empty(&bounds) => {}
                None => bail!(Corrupt, "the index does not say where its piece {} lies", bounds_text(&bounds)),
            }
        }
        let unflattened = megatron.and_then(|data| self.entry(data, "nd_reformulated_orig_global_shape"));
        let unflattened = unflattened.map(|shape| self.sizes(Some(shape), "original shape")).transpose()?;
        Ok(TensorEntry { dtype, shape, pieces, unflattened })
    }

    fn item(&mut self, key: &'a str, item: Id, megatron: Option<Id>) -> Result<Item> {
        match self.pickle.call(item).map(|((_, class), _)| class) {
            Some("BytesStorageMetadata") => match self.storage.remove(&(key, None)) {
                Some(info) => self.place(info).map(Item::Value),
                None => bail!(Corrupt, "the index does not say where it lies"),
            },
            _ => self.tensor(key, item, megatron).map(Item::Tensor),
        }
    }

    fn by_key(&mut self, name: &str) -> Result<HashMap<&'a str, Id>> {
        let entries = self.table(name).into_iter().filter(|&[key, _]| self.pickle.str(key).is_some());
        entries.collect::<Vec<_>>().into_iter().map(|[key, value]| Ok((self.text(Some(key), "key")?, value))).collect()
    }

    /// Other planners than the default one may keep anything in `planner_data`. The key is then the path.
    fn path(&mut self, key: &str, planned: Option<Id>) -> Result<Vec<Key>> {
        let parts = planned.and_then(|path| self.pickle.sequence(path)).unwrap_or_default();
        self.limits.check_nesting(parts.len())?;
        let mut path = Vec::with_capacity(parts.len());
        for &part in parts {
            path.push(match self.pickle.node(part) {
                Node::Int(position) => Key::Int(*position),
                Node::Str(_) => self.text(Some(part), "path")?.into(),
                _ => return Ok(vec![key.into()]),
            });
        }
        Ok(if path.is_empty() { vec![key.into()] } else { path })
    }

    fn skeleton(&self) -> Option<Vec<u8>> {
        let (("_codecs", "encode"), &[text, _]) = self.pickle.call(self.attribute(self.pickle.root, SKELETON)?)? else {
            return None;
        };
        self.pickle.str(text)?.chars().map(|byte| u8::try_from(byte).ok()).collect()
    }

    fn index(mut self) -> Result<Index> {
        let items = self.attribute(self.pickle.root, "state_dict_metadata").and_then(|dict| self.pickle.entries(dict));
        let items = items.ok_or_else(|| malformed("state_dict_metadata"))?;
        self.read_storage_data()?;
        let (paths, megatron) = (self.by_key("planner_data")?, self.by_key("mcore_data")?);
        let mut entries = IndexMap::with_capacity(items.len());
        for [key, item] in items {
            let key = self.text(Some(key), "key")?;
            let item = match self.item(key, item, megatron.get(key).copied()) {
                Err(error) if error.limit().is_some() => return Err(error),
                item => item.unwrap_or_else(Item::Unreadable),
            };
            entries.insert(key.to_owned(), Entry { path: self.path(key, paths.get(key).copied())?, item });
        }
        Ok(Index { skeleton: self.skeleton(), files: self.files, entries })
    }
}

impl Index {
    pub(super) fn read(input: &Input<'_>) -> Result<Self> {
        let read = || {
            if let Some(error) = impostor(&input.head) {
                return Err(error);
            }
            let limits = input.limits();
            let for_pickle = limits.nodes(limits.nodes.saturating_mul(VALUES_PER_PIECE));
            let pickle = Pickle::read(&mut Cursor::new(&input.file, limits)?, &for_pickle)?;
            let (files, storage) = Default::default();
            let index = Parser { pickle: &pickle, limits, files, storage, text_bytes: 0, values: 0 }.index()?;
            limits.check_nodes(index.entries.len() as u64).map(|()| index)
        };
        read().map_err(|error| error.in_file(&input.name))
    }

    /// The pickle that `dcp.load` reads. Unreadable items are left out.
    pub(super) fn to_pickle(&self) -> Result<Vec<u8>> {
        let mut pickle = Emitter::new();
        pickle.new_object((MODULE, "Metadata")).begin_dict().str("state_dict_metadata")?.begin_dict();
        for (key, entry) in &self.entries {
            match &entry.item {
                Item::Tensor(tensor) => emit_tensor(pickle.str(key)?, tensor)?,
                Item::Value(_) => _ = pickle.str(key)?.new_object((MODULE, "BytesStorageMetadata")),
                Item::Unreadable(_) => {}
            }
        }
        pickle.end_dict().str("planner_data")?.begin_dict();
        for (key, entry) in &self.entries {
            pickle.str(key)?.begin_tuple();
            for part in &entry.path {
                match part {
                    Key::Str(text) => pickle.str(text)?,
                    Key::Int(position) => pickle.number(*position),
                };
            }
            pickle.end_tuple();
        }
        pickle.end_dict().str("storage_data")?.begin_dict();
        for (key, entry) in &self.entries {
            match &entry.item {
                Item::Tensor(tensor) => {
                    for (bounds, place) in &tensor.pieces {
                        self.emit_place(&mut pickle, key, Some(bounds), place)?;
                    }
                }
                Item::Value(place) => self.emit_place(&mut pickle, key, None, place)?,
                Item::Unreadable(_) => {}
            }
        }
        pickle.end_dict().str("version")?.str("1.0.0")?;
        if let Some(skeleton) = &self.skeleton {
            pickle.str(SKELETON)?.bytes(skeleton)?;
        }
        pickle.end_dict().build();
        Ok(pickle.finish())
    }

    fn emit_place(&self, pickle: &mut Emitter, key: &str, bounds: Option<&Bounds>, place: &Place) -> Result<()> {
        pickle.new_object((MODULE, "MetadataIndex")).begin_dict().str("fqn")?.str(key)?;
        if let Some(bounds) = bounds {
            emit_size(pickle.str("offset")?, bounds.iter().map(|side| side.start));
        }
        pickle.end_dict().build();
        pickle.new_object(("torch.distributed.checkpoint.filesystem", "_StorageInfo")).begin_dict();
        pickle.str("relative_path")?.str(&self.files[place.file])?.str("offset")?.number(place.range.start);
        pickle.str("length")?.number(place.range.end - place.range.start).end_dict().build();
        Ok(())
    }
}

fn emit_size(pickle: &mut Emitter, lengths: impl IntoIterator<Item = usize>) {
    pickle.begin_call(("torch", "Size")).sizes(lengths).end_call();
}

fn emit_tensor(pickle: &mut Emitter, tensor: &TensorEntry) -> Result<()> {
    let (dtype, _) = dtypes::names(&tensor.dtype).ok_or_else(|| err!(Lossy, "torch has no {}", tensor.dtype))?;
    let (requires_grad, contiguous_format, pin_memory) = (false, 0, false);
    pickle.new_object((MODULE, "TensorStorageMetadata")).begin_dict().str("properties")?;
    pickle.new_object((OLD_MODULE, "TensorProperties")).begin_tuple().global(("torch", dtype));
    pickle.begin_call(("torch.serialization", "_get_layout")).str("torch.strided")?.end_call().bool(requires_grad);
    pickle.begin_call((OLD_MODULE, "MEM_FORMAT_ENCODING")).number(contiguous_format).end_call().bool(pin_memory);
    pickle.end_tuple().build();
    emit_size(pickle.str("size")?, tensor.shape.iter().copied());
    pickle.str("chunks")?.begin_list();
    for (bounds, _) in &tensor.pieces {
        pickle.new_object((MODULE, "ChunkStorageMetadata")).begin_dict();
        emit_size(pickle.str("offsets")?, bounds.iter().map(|side| side.start));
        emit_size(pickle.str("sizes")?, bounds.iter().map(Range::len));
        pickle.end_dict().build();
    }
    pickle.end_list().end_dict().build();
    Ok(())
}
