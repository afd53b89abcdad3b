//! Joins the indexes that ranks write apart with `use_collectives=False`. Each has whole shapes and its rank's pieces.

use std::collections::{BTreeSet, HashMap};

use indexmap::{IndexSet, map::Entry as Slot};

use super::{
    metadata::{Index, Item, Place},
    names::{self, index_name, rank_of_data, rank_of_index},
    pieces::suspecting,
    read::{RankFiles, read_from},
};
use crate::{
    error::{Result, bail, err},
    formats::{Document, Input, info::names_text},
    layout::Bounds,
    tree::Value,
};

#[derive(Default)]
struct Joined {
    index: Index,
    /// The place of each box so far, by the position of its entry.
    boxes: HashMap<(usize, Bounds), Place>,
    /// What more than one rank has stored: the position of the entry, the copy that is read, and another.
    replicas: Vec<(usize, Place, Place)>,
}

impl Joined {
    fn add(&mut self, rank: Index) {
        let files: Vec<usize> = rank.files.into_iter().map(|name| self.index.files.insert_full(name).0).collect();
        let moved = |place: Place| Place { file: files[place.file], ..place };
        for (key, mut entry) in rank.entries {
            let mut pieces = Vec::new();
            match &mut entry.item {
                Item::Tensor(tensor) => pieces = std::mem::take(&mut tensor.pieces),
                Item::Value(place) => *place = moved(place.clone()),
                Item::Unreadable(_) => {}
            }
            let slot = self.index.entries.entry(key);
            let position = slot.index();
            let (kept, other) = match slot {
                Slot::Vacant(slot) => (&mut slot.insert(entry).item, None),
                Slot::Occupied(slot) => (&mut slot.into_mut().item, Some(entry.item)),
            };
            match (&*kept, other) {
                (Item::Unreadable(_), _) | (_, None) => {}
                (Item::Value(first), Some(Item::Value(copy))) => self.replicas.push((position, first.clone(), copy)),
                (Item::Tensor(a), Some(Item::Tensor(b))) if (&a.dtype, &a.shape) == (&b.dtype, &b.shape) => {}
                (_, Some(unreadable @ Item::Unreadable(_))) => *kept = unreadable,
                _ => {
                    let cause = "its shape or its type differs among the ranks; open one rank's, such as __0.metadata";
                    *kept = Item::Unreadable(err!(Unsupported, "{cause}"));
                }
            }
            let Item::Tensor(tensor) = kept else { continue };
            for (bounds, place) in pieces {
                let place = moved(place);
                match self.boxes.get(&(position, bounds.clone())) {
                    Some(first) => self.replicas.push((position, first.clone(), place)),
                    None => {
                        self.boxes.insert((position, bounds.clone()), place.clone());
                        tensor.pieces.push((bounds, place));
                    }
                }
            }
        }
    }

    /// The keys whose copies are not all the same, such as the state of each rank's random numbers.
    fn differing(&self, files: &RankFiles<'_>) -> IndexSet<&str> {
        let mut keys = IndexSet::new();
        for (position, first, copy) in &self.replicas {
            let Some((key, _)) = self.index.entries.get_index(*position) else { continue };
            if !keys.contains(&**key) && files.checksums(first) != files.checksums(copy) {
                keys.insert(&**key);
            }
        }
        keys
    }
}

pub(super) fn read(folder: &Input<'_>) -> Result<Document> {
    let ranks: BTreeSet<u32> = names::listed(folder).filter_map(rank_of_index).collect();
    let last = names::listed(folder).filter_map(rank_of_data).chain(ranks.last().copied()).max().unwrap_or(0);
    if let Some(lost) = (0..=last).find(|rank| !ranks.contains(rank)).filter(|_| !folder.settings.skips_checksums) {
        let name = index_name(lost);
        bail!(NotFound, "its rank file {name} is missing; --no-verify (verify=False) reads what is left");
    }
    let names: Vec<String> = ranks.iter().copied().map(index_name).collect();
    let mut joined = Joined::default();
    for index in folder.siblings(&names.iter().map(String::as_str).collect::<Vec<_>>())? {
        joined.add(Index::read(&index)?);
    }
    let files = RankFiles::open(folder, &joined.index)?;
    joined.replicas.iter().try_for_each(|(.., copy)| files.check_is_there(copy))?;
    let differing = names_text(joined.differing(&files).into_iter());
    let mut document = read_from(folder, joined.index, &files)?;
    let next = index_name(last.saturating_add(1));
    document.root.for_each_stored_tensor(&mut |value| {
        if let Value::Unreadable(error) = value {
            *error = suspecting(error.clone(), &next);
        }
    });
    document.warnings.push(format!(
        "assumed that {} ranks saved it, since nothing records their number; check that there was no {next}",
        u64::from(last) + 1
    ));
    document.warnings.extend(differing.map(|keys| {
        format!("skipped all but the first rank's {keys}, which differ among the ranks; __1.metadata opens rank 1's")
    }));
    Ok(document)
}
