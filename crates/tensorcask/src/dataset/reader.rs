//! The samples of one shard, as they are stored.

use std::{collections::HashSet, sync::Arc};

use super::{adjacency::SeenKeys, lookahead::Lookahead};
use crate::{
    error::{Error, Result, err},
    formats::tar::{Feed, Member, Members, duplicate, linked_field, split_name},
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
    /// The name of a member that is a link.
    link: Option<String>,
}

impl Stored {
    /// Fails if a field occurs twice, or is a link.
    pub(super) fn checked(self) -> Result<Self> {
        if let Some(link) = &self.link {
            return Err(linked_field(link).in_file(&self.shard));
        }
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
    /// The key, the name and the start of the last link, if no file has had that key yet.
    link: Option<(String, String, u64)>,
    is_at_end: bool,
    checks_keys: bool,
    pub(super) seen: SeenKeys,
    /// Checks the rest of the shard once a sample has other fields than those before.
    pub(super) lookahead: Option<Lookahead>,
    /// The samples passed so far.
    pub(super) count: u64,
    /// Hears at the end of what was left out.
    pub(super) warn: Option<Arc<Warn>>,
}

impl ShardReader {
    pub(super) fn new(members: Members, name: Arc<str>) -> Self {
        let (ahead, link, seen) = (None, None, SeenKeys::default());
        Self {
            members,
            name,
            ahead,
            link,
            is_at_end: false,
            checks_keys: true,
            seen,
            lookahead: None,
            count: 0,
            warn: None,
        }
    }

    /// For the members of one sample.
    pub(super) fn of_sample(feed: Feed, name: Arc<str>) -> Self {
        Self { checks_keys: false, ..Self::new(Members::of_part(feed), name) }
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
        if self.seen.is_mixed()
            && let Some(lookahead) = self.lookahead.take()
        {
            lookahead.finish()?;
        }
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
        let (mut sample, mut fields): (Option<Stored>, _) = (None, 0);
        while !self.is_at_end {
            let (member, field) = if let Some((member, key, field)) = self.ahead.take() {
                let link = self.link.take().map(|(_, name, _)| name);
                sample = Some(Stored { key, shard: self.name.clone(), members: Vec::new(), start: member.start, link });
                (member, field)
            } else if let Some(mut member) = self.members.next_with_links()? {
                let Some((key, field)) = split_name(self.members.name()) else { continue };
                match (sample.as_mut().filter(|sample| sample.key == key), member.is_link) {
                    (Some(_), false) => (member, field),
                    (Some(sample), true) => {
                        sample.link = Some(self.members.name().into());
                        continue;
                    }
                    (None, true) => {
                        self.link = Some((key.into(), self.members.name().into(), member.start));
                        continue;
                    }
                    (None, false) => {
                        self.link.take_if(|(linked, ..)| linked != key);
                        member.start = self.link.as_ref().map_or(member.start, |&(.., start)| start);
                        self.ahead = Some((member, key.into(), field));
                        if sample.is_some() { break } else { continue }
                    }
                }
            } else {
                self.is_at_end = true;
                break;
            };
            if self.checks_keys {
                fields |= self.seen.field(&field);
            }
            if let (Some(sample), true) = (&mut sample, is_wanted) {
                sample.members.push((field, self.members.read(member)?));
            }
        }
        if let (Some(sample), true) = (&sample, self.checks_keys) {
            self.seen.add(&sample.key, fields)?;
        }
        Ok(sample)
    }
}
