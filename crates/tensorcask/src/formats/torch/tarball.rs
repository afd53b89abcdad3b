//! The tar form of PyTorch 0.1, in which torchvision's first models are still handed out.
//!
//! The members `storages` and `tensors` list those, and the pickle refers to them by their keys.

use std::collections::HashMap;

use super::{
    container::Storages,
    dtypes,
    pickle::{Id, Pickle},
    tree,
};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Error, Result, err},
    formats::{
        Document, Format, Input,
        cursor::Cursor,
        stem_of,
        tar::{Feed, Members},
    },
    layout::Layout,
    limits::Limits,
    storage::Region,
};

const FIRST_MEMBER: &[u8] = b"sys_info\0";
const PAX_HEADER: &[u8] = b"././@PaxHeader";
/// Where the first member's header stands after one block of PAX records.
const AFTER_PAX: u64 = 1024;

pub(in crate::formats) fn is_tarball(input: &Input<'_>) -> bool {
    // Most shards start with PAX records too, and are not worth another read.
    let may_follow = input.head.starts_with(PAX_HEADER) && input.hint == Some(Format::Torch);
    input.head.starts_with(FIRST_MEMBER)
        || may_follow && input.file.read(AFTER_PAX, FIRST_MEMBER.len()).is_ok_and(|name| name == FIRST_MEMBER)
}

fn malformed() -> Error {
    err!(Corrupt, "its list of storages or tensors is malformed")
}

/// A member that holds a count, and then a pickled triple and some raw bytes for each entry.
struct List<'a> {
    cursor: Cursor,
    limits: &'a Limits,
}

impl List<'_> {
    fn pickle(&mut self) -> Result<Pickle> {
        Pickle::read(&mut self.cursor, self.limits)
    }

    fn count(&mut self) -> Result<u64> {
        let pickle = self.pickle()?;
        let count = pickle.int(pickle.root).ok_or_else(malformed)?;
        self.limits.check_nodes(count).map(|()| count)
    }

    /// The key of the next entry, and its other two items.
    fn entry(&mut self) -> Result<(Pickle, u64, [Id; 2])> {
        let pickle = self.pickle()?;
        let Some(&[key, second, third]) = pickle.sequence(pickle.root) else { return Err(malformed()) };
        let key = pickle.int(key).ok_or_else(malformed)?;
        Ok((pickle, key, [second, third]))
    }

    fn numbers<T: TryFrom<i64>>(&mut self, count: usize) -> Result<Vec<T>> {
        (0..count).map(|_| T::try_from(i64::from_le_bytes(self.cursor.array()?)).map_err(|_| malformed())).collect()
    }

    fn storages(mut self) -> Result<HashMap<u64, (Region, DType)>> {
        let mut storages = HashMap::new();
        for _ in 0..self.count()? {
            let (pickle, key, [_device, class]) = self.entry()?;
            let dtype = dtypes::by_storage(pickle.global(class).ok_or_else(malformed)?.1)?;
            let len = dtype.size_of(u64::from_le_bytes(self.cursor.array()?))?;
            storages.insert(key, (self.cursor.skip(len)?, dtype));
        }
        let parts = self.pickle()?;
        for &part in parts.sequence(parts.root).ok_or_else(malformed)? {
            let Some(&[key, whole, start, len]) = parts.sequence(part) else { return Err(malformed()) };
            let [key, whole, start, len] = [key, whole, start, len].map(|id| parts.int(id).ok_or_else(malformed));
            let (bytes, dtype) = storages.get(&whole?).cloned().ok_or_else(malformed)?;
            storages.insert(key?, (bytes.part(dtype.size_of(start?)?, dtype.size_of(len?)?)?, dtype));
        }
        Ok(storages)
    }

    /// The tensors, and the storages as vectors.
    fn tensors(mut self, storages: &HashMap<u64, (Region, DType)>) -> Result<HashMap<u64, Result<LazyTensor>>> {
        let vector = |(bytes, dtype): &(Region, DType)| {
            let len = usize::try_from(bytes.len()).unwrap_or(usize::MAX) / dtype.block().1;
            LazyTensor::dense(bytes, 0, dtype.clone(), Layout::row_major(&[len])?)
        };
        let mut tensors: HashMap<_, _> = storages.iter().map(|(&key, storage)| (key, vector(storage))).collect();
        for _ in 0..self.count()? {
            let (pickle, key, [storage, _class]) = self.entry()?;
            // Only the low half of this word was ever set.
            let rank = u64::from_le_bytes(self.cursor.array()?) as u32 as usize;
            self.limits.check_rank(rank)?;
            let (shape, strides, offset) = (self.numbers(rank)?, self.numbers(rank)?, self.numbers(1)?[0]);
            let storage = pickle.int(storage).and_then(|key| storages.get(&key)).cloned();
            let storage = storage.ok_or_else(|| err!(Corrupt, "its storage is not in the file"));
            let view = |(bytes, dtype)| LazyTensor::strided(bytes, dtype, (&shape, &strides, offset), self.limits);
            tensors.insert(key, storage.and_then(view));
        }
        Ok(tensors)
    }
}

pub(super) fn read(input: &Input<'_>) -> Result<Document> {
    let (limits, mut members, mut regions) =
        (input.limits(), Members::new(Feed::of_file(input.file.clone())), HashMap::new());
    while let Some(member) = members.next()? {
        regions.insert(members.name().to_owned(), input.file.part(member.data, member.len)?);
        limits.check_nodes(regions.len() as u64)?;
    }
    let open = |name: &str| {
        let region = regions.get(name).ok_or_else(|| err!(Corrupt, "the tar file lacks the member {name:?}"))?;
        Cursor::new(region, limits).map(|cursor| List { cursor, limits })
    };
    let listed = open("tensors")?.tensors(&open("storages")?.storages()?)?;
    tree::unfold(&open("pickle")?.pickle()?, &Storages { listed, ..Storages::default() }, &stem_of(&input.name), limits)
}
