//! Notices that the members of a sample lie apart in a shard, as they do after `tar -c folder` without `--sort=name`.
//!
//! The sign is a key that comes back with only other fields. One that comes back with a field that it had is a sample
//! of its own, as in shards that were joined.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap};

use crate::error::{Result, bail};

/// They fill a table of 4 MiB, and are twice what a shard has by default.
const MAX_KEYS: usize = 229_376;
const MAX_FIELD_LEN: usize = 256;

/// A bit for each field. Those that a shard has beyond 63 share the last.
pub(super) type FieldSet = u64;

/// The keys of one shard with their fields: all of them, or past [`MAX_KEYS`] the latest and a random part of the rest.
#[derive(Default)]
pub(super) struct SeenKeys {
    hasher: DefaultHashBuilder,
    /// By the hash of the key.
    keys: HashMap<u64, FieldSet>,
    /// The name of each bit.
    names: Vec<String>,
    /// The fields that any sample has had.
    all: FieldSet,
    is_mixed: bool,
    /// Of the samples that lack a field, and of those that have all, one in 2 to this power outlasts a thinning.
    levels: [u32; 2],
}

impl SeenKeys {
    pub(super) fn field(&mut self, name: &str) -> FieldSet {
        match self.names.iter().position(|known| known == name) {
            Some(at) => 1 << at,
            None if self.names.len() < 63 && name.len() <= MAX_FIELD_LEN => {
                self.names.push(name.into());
                1 << (self.names.len() - 1)
            }
            None => 1 << 63,
        }
    }

    /// Whether a sample has had this field.
    pub(super) fn has_field(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    /// Whether the samples so far differ in their fields.
    pub(super) fn is_mixed(&self) -> bool {
        self.is_mixed
    }

    /// Fails, with the kind `Lossy`, if these fields belong to an earlier sample.
    pub(super) fn add(&mut self, key: &str, fields: FieldSet) -> Result<()> {
        self.is_mixed |= self.all != 0 && self.all != fields;
        self.all |= fields;
        if self.keys.len() == MAX_KEYS {
            self.thin_out();
        }
        let earlier = self.keys.entry(self.hasher.hash_one(key)).or_insert(fields);
        if *earlier & fields == 0 {
            bail!(
                Lossy,
                "the members of the sample {key:?} are not adjacent, so it would be read in parts; unpack the shard, \
                 and pack it again with `tar --sort=name`"
            );
        }
        *earlier = fields;
        Ok(())
    }

    /// Forgets half of the keys. Samples that lack a field are likelier to come back, so a few of them are all kept.
    fn thin_out(&mut self) {
        let group = |fields: FieldSet| usize::from(fields == self.all);
        let mut kept: Vec<_> = self.keys.drain().collect();
        loop {
            kept.retain(|&(hash, fields)| hash.leading_zeros() >= self.levels[group(fields)]);
            if kept.len() <= MAX_KEYS / 2 {
                return self.keys.extend(kept);
            }
            let whole = kept.iter().filter(|&&(_, fields)| fields == self.all).count();
            self.levels[usize::from(2 * whole >= kept.len())] += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_part_is_remembered_among_more_keys_than_are_kept() {
        let mut seen = SeenKeys::default();
        seen.add("lone", 0b01).unwrap();
        for number in 0..MAX_KEYS + 10 {
            seen.add(&number.to_string(), 0b11).unwrap();
        }
        assert!(seen.keys.len() < MAX_KEYS && seen.keys.capacity() <= MAX_KEYS);
        assert!(seen.add("lone", 0b10).is_err());
    }

    #[test]
    fn fields_in_long_runs_are_noticed_soon() {
        let mut seen = SeenKeys::default();
        for number in 0..MAX_KEYS + 10 {
            seen.add(&number.to_string(), 0b01).unwrap();
        }
        assert!((0..100).any(|number| seen.add(&number.to_string(), 0b10).is_err()));
    }
}
