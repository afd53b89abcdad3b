//! The samples of one shard, as they are stored.

use std::{collections::HashSet, sync::Arc};

use crate::{
    error::{Error, Result, err},
    formats::tar::{Member, Members, duplicate, split_name},
};

/// Up to this many fields, looking through them all is faster than hashing.
const FEW_FIELDS: usize = 32;

pub(super) type Warn = dyn Fn(&str) + Send + Sync;

/// A sample that is not yet decoded.
pub(super) struct Stored {
    pub(super) key: String,
    pub(super) shard: Arc<str>,
    pub(super) members: Vec<(String, Vec<u8>)>,
    /// Where its first header lies in the tar file.
    pub(super) start: u64,
}

impl Stored {
    /// Fails if a field occurs twice.
    pub(super) fn checked(self) -> Result<Self> {
        let (mut fields, mut seen) = (self.members.iter().map(|(field, _)| field).enumerate(), HashSet::new());
        let twice = match self.members.len() <= FEW_FIELDS {
            true => fields.find(|&(at, field)| self.members[..at].iter().any(|(known, _)| known == field)),
            false => fields.find(|&(_, field)| !seen.insert(field)),
        };
        match twice {
            Some((_, field)) => Err(duplicate(&self.key, field).in_file(&self.shard)),
            None => Ok(self),
        }
    }
}

pub(super) struct ShardReader {
    members: Members,
    name: Arc<str>,
    /// The first member of the next sample, with its key and field. Only it shows that the last sample was whole.
    ahead: Option<(Member, String, String)>,
    is_at_end: bool,
    /// The samples passed so far.
    pub(super) count: u64,
    /// Hears at the end of what was left out.
    pub(super) warn: Option<Arc<Warn>>,
}

impl ShardReader {
    pub(super) fn new(members: Members, name: Arc<str>) -> Self {
        Self { members, name, ahead: None, is_at_end: false, count: 0, warn: None }
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// Where the next sample starts, or the archive ends.
    pub(super) fn sample_end(&self) -> u64 {
        self.ahead.as_ref().map_or(self.members.position(), |(member, ..)| member.start)
    }

    /// The error for a shard that does not have the `stated` number of samples.
    pub(super) fn miscounted(&self, stated: u64) -> Error {
        let found = if self.is_at_end { self.count.to_string() } else { "more".into() };
        err!(Corrupt, "it should have {stated} samples, but has {found}; its index or count is stale")
            .in_file(&self.name)
    }

    /// The next sample, without its members unless it `is_wanted`. An error leaves the rest unreadable.
    pub(super) fn next(&mut self, is_wanted: bool) -> Result<Option<Stored>> {
        let sample = self.group(is_wanted).map_err(|error| error.in_file(&self.name))?;
        self.count += u64::from(sample.is_some());
        if let Some(warn) = self.warn.take_if(|_| self.is_at_end) {
            let prefix = if self.name.is_empty() { String::new() } else { format!("{}: ", self.name) };
            self.warnings().for_each(|warning| warn(&format!("{prefix}{warning}")));
        }
        Ok(sample)
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let last = Some(self.members.name()).filter(|last| self.count == 0 && !last.is_empty());
        let no_samples = last.map(|last| format!("it has no samples, since names such as {last:?} are not KEY.FIELD"));
        self.members.warning().into_iter().chain(no_samples)
    }

    fn group(&mut self, is_wanted: bool) -> Result<Option<Stored>> {
        let mut sample: Option<Stored> = None;
        while !self.is_at_end {
            let (member, field) = if let Some((member, key, field)) = self.ahead.take() {
                sample = Some(Stored { key, shard: self.name.clone(), members: Vec::new(), start: member.start });
                (member, field)
            } else if let Some(member) = self.members.next()? {
                let Some((key, field)) = split_name(self.members.name()) else { continue };
                if sample.as_ref().is_none_or(|sample| sample.key != key) {
                    self.ahead = Some((member, key.into(), field));
                    if sample.is_some() { break } else { continue }
                }
                (member, field)
            } else {
                self.is_at_end = true;
                break;
            };
            if let (Some(sample), true) = (&mut sample, is_wanted) {
                sample.members.push((field, self.members.read(member)?));
            }
        }
        Ok(sample)
    }
}
