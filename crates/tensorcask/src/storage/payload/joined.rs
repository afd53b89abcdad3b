//! Payloads put together from parts of others.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Range,
    sync::{Arc, Mutex},
};

use super::{Access, Pass, Payload, Reader, Region};
use crate::{
    buffer::Buffer,
    error::{Result, err},
    parallel::{Job, lock},
};

struct Joined {
    parts: Vec<Region>,
    ends: Vec<u64>,
    access: Access,
    prefetches: bool,
}

struct Joining {
    payload: Arc<Joined>,
    /// By the number of their part. A slice gets only those that it needs.
    readers: Mutex<BTreeMap<usize, Arc<dyn Reader>>>,
    verify: bool,
    job: Job,
}

impl Region {
    /// The parts, one after the other.
    pub(crate) fn joined(regions: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut parts: Vec<Self> = Vec::new();
        for next in regions {
            match parts.last_mut() {
                Some(last) if Arc::ptr_eq(&last.payload, &next.payload) && last.start + last.len == next.start => {
                    last.len += next.len;
                }
                _ => parts.push(next),
            }
        }
        if let [only] = &parts[..] {
            return Ok(only.clone());
        }
        let mut len = 0u64;
        let add = |part: &Self| {
            len = len.checked_add(part.len).ok_or_else(|| err!(LimitExceeded, "the joined size overflows"))?;
            Ok(len)
        };
        let ends = parts.iter().map(add).collect::<Result<_>>()?;
        let access = parts.iter().map(Self::access).max().unwrap_or(Access::Random);
        let prefetches = parts.iter().any(Self::prefetches);
        Ok(Self::new(Joined { parts, ends, access, prefetches }, len))
    }

    /// The region, and then the few zeros that make it `len` bytes long if it is shorter.
    pub(crate) fn padded_to(&self, len: u64) -> Result<Self> {
        match len.saturating_sub(self.len) {
            0 => Ok(self.clone()),
            missing => Self::joined([self.clone(), Self::of_buffer(Buffer::zeroed(missing as usize)?)]),
        }
    }
}

impl Payload for Joined {
    fn access(&self) -> Access {
        self.access
    }

    fn prefetches(&self) -> bool {
        self.prefetches
    }

    fn prefetch(&self, range: Range<u64>, job: &Job) {
        let first = self.ends.partition_point(|&end| end <= range.start);
        let starts = self.parts.iter().zip(&self.ends).skip(first).map(|(part, end)| (part, end - part.len));
        for (part, start) in starts.take_while(|&(_, start)| start < range.end) {
            part.prefetch(range.start.saturating_sub(start)..range.end - start, job);
        }
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        let at_once = if pass.whole { &self.parts[..] } else { &[] };
        let readers = at_once.iter().enumerate().map(|(number, part)| Ok((number, part.reader(pass)?)));
        let readers = Mutex::new(readers.collect::<Result<_>>()?);
        Ok(Arc::new(Joining { payload: self, readers, verify: pass.verify, job: pass.job.clone() }))
    }
}

impl Joining {
    fn reader(&self, part: usize) -> Result<Arc<dyn Reader>> {
        let pass = Pass { whole: false, verify: self.verify, job: &self.job };
        Ok(match lock(&self.readers).entry(part) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(self.payload.parts[part].reader(pass)?).clone(),
        })
    }
}

impl Reader for Joining {
    fn read(&self, mut offset: u64, mut dst: &mut [u8]) -> Result<()> {
        let Joined { parts, ends, .. } = &*self.payload;
        let mut part = ends.partition_point(|&end| end <= offset);
        while !dst.is_empty() {
            let piece;
            (piece, dst) = dst.split_at_mut((ends[part] - offset).min(dst.len() as u64) as usize);
            self.reader(part)?.read(offset + parts[part].len - ends[part], piece)?;
            offset += piece.len() as u64;
            part += 1;
        }
        Ok(())
    }

    fn finish(&self, job: &Job) -> Result<()> {
        lock(&self.readers).values().try_for_each(|reader| reader.finish(job))
    }
}
