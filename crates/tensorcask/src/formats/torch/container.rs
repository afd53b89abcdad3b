//! Where the pickle and the storages lie: in a zip file, or one after the other in a legacy file.

use std::collections::HashMap;

use super::{
    HINTS, dtypes,
    pickle::{Id, Node, PROTO, Pickle},
    tree,
};
use crate::{
    buffer::Buffer,
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{Document, Input, Provenance, Settings, cursor::Cursor, stem_of},
    limits::Limits,
    parallel::Job,
    storage::{Pass, Region},
    tree::{PythonTypes, from_json},
    zip::{Entry, Zip},
};

/// The integer that the first pickle of a legacy file holds.
const LEGACY_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// The same in protocol 1.
const LEGACY_MAGIC_AS_TEXT: &[u8] = b"L119547037146038801333356L\n";
const MAX_KEY_LEN: usize = 1024;
/// The key of the tensors that TorchScript's code refers to.
const CONSTANTS: &str = "__constants__";

/// A pickle's reference to a storage.
pub(super) struct StorageId<'a> {
    pub(super) class: &'a str,
    pub(super) key: &'a str,
    /// In elements of the class.
    pub(super) len: u64,
    /// Before PyTorch 0.4.1, a storage could be a part of another: its start and length.
    pub(super) part: Option<(u64, u64)>,
}

impl<'a> StorageId<'a> {
    pub(super) fn of(pickle: &'a Pickle, id: Id) -> Option<Self> {
        let Node::Persistent(id) = *pickle.node(id) else { return None };
        let (&[kind, class, key, _device, len], rest) = pickle.sequence(id)?.split_first_chunk()?;
        let part = match rest.first().and_then(|&view| pickle.sequence(view)) {
            Some(&[_key, start, len]) => Some((pickle.int(start)?, pickle.int(len)?)),
            _ => None,
        };
        let key = pickle.str(key).filter(|key| key.len() <= MAX_KEY_LEN && pickle.str(kind) == Some("storage"))?;
        Some(Self { class: pickle.global(class)?.1, key, len: pickle.int(len)?, part })
    }

    pub(super) fn dtype(&self) -> Result<DType> {
        dtypes::by_storage(self.class)
    }

    fn all(pickle: &'a Pickle) -> impl Iterator<Item = Self> {
        pickle.ids().filter_map(|id| Self::of(pickle, id))
    }
}

/// The bytes of each storage, by key.
#[derive(Default)]
pub(super) struct Storages {
    pub(super) regions: HashMap<String, Result<Region>>,
    pub(super) is_big_endian: bool,
    /// The tensors of the tar form, which lists them outside the pickle.
    pub(super) listed: HashMap<u64, Result<LazyTensor>>,
}

pub(super) fn is_legacy(head: &[u8]) -> bool {
    // From protocol 4 on, the length of a frame comes first.
    let has_magic_at = |at: usize| head.get(at..).is_some_and(|it| it.starts_with(LEGACY_MAGIC));
    head.starts_with(LEGACY_MAGIC_AS_TEXT) || (head.first() == Some(&PROTO) && (has_magic_at(2) || has_magic_at(11)))
}

/// The folder that holds the members, with its slash. It is the name that the file was first saved under.
pub(super) fn folder(zip: &Zip) -> Option<&str> {
    let names = || zip.entries.iter().map(|entry| &*entry.name);
    let folders = names().filter_map(|name| name.strip_suffix("data.pkl"));
    let folder = folders.filter(|folder| folder.is_empty() || folder.ends_with('/')).min_by_key(|it| it.len())?;
    let is_sign = |name: &str| matches!(name, "version" | ".data/version") || name.starts_with("data/");
    let mut within = names().filter_map(|name| name.strip_prefix(folder));
    within.any(|name| is_sign(name) && !name.ends_with(".npy")).then_some(folder)
}

struct Members<'a> {
    settings: &'a Settings,
    /// Those for this file.
    limits: &'a Limits,
    job: &'a Job,
    zip: &'a Zip,
    /// By their names within the folder.
    entries: HashMap<&'a str, &'a Entry>,
}

impl Members<'_> {
    fn region(&self, name: &str) -> Result<Region> {
        let entry = self.entries.get(name).ok_or_else(|| err!(Corrupt, "the zip file lacks the member {name:?}"))?;
        let member = self.zip.member(entry)?;
        // `set_crc32_options(False)` writes 0 for every checksum.
        Ok(if entry.crc == 0 { member.contents } else { member.checked() })
    }

    fn contents(&self, name: &str) -> Result<Vec<u8>> {
        let (region, settings) = (self.region(name)?, self.settings);
        settings.limits.check_index(region.len())?;
        let pass = Pass { whole: true, verify: !settings.skips_checksums, job: self.job };
        let mut bytes = Vec::new();
        let keep = |piece: &[u8]| {
            bytes.extend(piece);
            Ok(())
        };
        region.for_each_piece(pass, keep).map_err(|error| error.context(name))?;
        Ok(bytes)
    }

    fn is_big_endian(&self) -> Result<bool> {
        match self.entries.contains_key("byteorder").then(|| self.contents("byteorder")).transpose()?.as_deref() {
            None | Some(b"little") => Ok(false),
            Some(b"big") => Ok(true),
            Some(_) => bail!(Corrupt, "its byteorder is neither \"little\" nor \"big\""),
        }
    }

    fn hints(&self) -> Result<PythonTypes> {
        let text = self.contents(HINTS)?;
        self.limits.check_json(&text)?;
        let json = serde_json::from_slice(&text).map_err(|error| err!(Corrupt, "{HINTS} is no JSON: {error}"))?;
        Ok(from_json(json).into_map("").into())
    }

    /// Reads `{part}.pkl`, whose storages lie in `{part}/`.
    fn read(&self, part: &str, stem: &str) -> Result<Document> {
        let limits = self.limits;
        let bytes = self.contents(&format!("{part}.pkl"))?;
        let bytes = Region::of_buffer(Buffer::from_vec(bytes));
        let pickle = Pickle::read(&mut Cursor::new(&bytes, limits)?, limits)?;
        let mut storages = Storages { is_big_endian: self.is_big_endian()?, ..Storages::default() };
        for StorageId { key, .. } in StorageId::all(&pickle) {
            storages.regions.entry(key.into()).or_insert_with(|| self.region(&format!("{part}/{key}")));
        }
        tree::unfold(&pickle, &storages, stem, limits)
    }
}

pub(super) fn read_zip(input: &Input<'_>) -> Result<Document> {
    read_members(input.zip()?, &stem_of(&input.name), input.settings, input.limits(), &input.settings.workers.job(0))
}

/// Reads a zip file that is a range of another, as a part of `job`. Its tensors have no label yet.
pub(in crate::formats) fn read_embedded(file: &Region, settings: &Settings, job: &Job) -> Result<Document> {
    let limits = settings.limits.for_file(file.len());
    read_members(&Zip::open(&file.in_job(job), &limits)?, "value", settings, &limits, job)
}

fn read_members(zip: &Zip, stem: &str, settings: &Settings, limits: &Limits, job: &Job) -> Result<Document> {
    let folder = folder(zip).ok_or_else(|| err!(Corrupt, "the zip file has no data.pkl"))?;
    let entries = zip.entries.iter().filter_map(|entry| Some((entry.name.strip_prefix(folder)?, entry))).collect();
    let members = Members { settings, limits, job, zip, entries };
    let mut contents = members.read("data", stem)?;
    if members.entries.contains_key(HINTS) {
        contents.types.extend_below("", &members.hints()?);
    }
    if members.entries.iter().any(|(name, entry)| name.starts_with("constants/") && !entry.is_folder()) {
        let mut root = contents.root.into_map(stem);
        tree::insert_anew(&mut root, CONSTANTS.into(), members.read("constants", stem)?.root);
        contents.root = root.into();
    }
    let others =
        zip.entries.iter().filter(|entry| !entry.name.starts_with(folder) && entry.name.ends_with("/data.pkl"));
    contents.warnings.extend(others.map(|entry| format!("skipped a second checkpoint, {:?}", entry.name)));
    Ok(Document {
        provenance: Provenance::checksummed(members.entries.get("data.pkl").is_some_and(|entry| entry.crc != 0)),
        ..contents
    })
}

/// Five pickles: the magic, a version, facts about the machine, the object, and the keys of the storages.
/// Then each storage follows, after the number of its elements; all of that is always little-endian.
pub(super) fn split_legacy(file: &Region, limits: &Limits) -> Result<(Pickle, Storages, u64)> {
    let mut cursor = Cursor::new(file, limits)?;
    for _ in 0..3 {
        Pickle::read(&mut cursor, limits)?;
    }
    let (pickle, keys) = (Pickle::read(&mut cursor, limits)?, Pickle::read(&mut cursor, limits)?);
    let ids: HashMap<_, _> = StorageId::all(&pickle).map(|id| (id.key, id)).collect();
    let mut storages = Storages::default();
    for &key in keys.sequence(keys.root).ok_or_else(|| err!(Corrupt, "the list of storages is no list"))? {
        let id = keys.str(key).and_then(|key| ids.get(key));
        let id = id.ok_or_else(|| err!(Corrupt, "it holds a storage whose type the pickle does not give"))?;
        let len = u64::from_le_bytes(cursor.array()?);
        if len != id.len {
            bail!(Corrupt, "the storage {:?} has {len} elements, but the pickle says {}", id.key, id.len);
        }
        storages.regions.insert(id.key.into(), Ok(cursor.skip(id.dtype()?.size_of(len)?)?));
    }
    Ok((pickle, storages, cursor.position()))
}

/// Unfolds a pickle whose file should stop at `end`.
fn unfold_ending(input: &Input<'_>, pickle: &Pickle, storages: &Storages, end: u64) -> Result<Document> {
    let mut contents = tree::unfold(pickle, storages, &stem_of(&input.name), input.limits())?;
    if end < input.file.len() {
        contents.warnings.push(format!("skipped the {} bytes that follow the first object", input.file.len() - end));
    }
    Ok(contents)
}

pub(super) fn read_legacy(input: &Input<'_>) -> Result<Document> {
    let (pickle, storages, end) = split_legacy(&input.file, input.limits())?;
    unfold_ending(input, &pickle, &storages, end)
}

/// What `pickle.dump` writes, with the storages inside.
pub(super) fn read_bare(input: &Input<'_>) -> Result<Document> {
    let pickle = Pickle::read(&mut Cursor::new(&input.file, input.limits())?, input.limits())?;
    unfold_ending(input, &pickle, &Storages::default(), pickle.len)
}
