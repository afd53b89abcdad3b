//! A long header, checked whole, whose tensors are made only when they are asked for. Making and freeing them takes
//! longer than parsing does.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::{read::Listing, split_length};
use crate::{
    engine::Origin,
    formats::{Document, Input, OnDemand, input::label},
    tree::{Map, Value},
};

const SHORTEST_HEADER: u64 = 256 << 10;
/// After so many names, the whole map is cheaper than more scans.
const MAX_SCANS: usize = 16;

struct Scanned {
    listing: Listing,
    origin: Arc<Origin>,
    found: [OnceBox<(String, Option<Value>)>; MAX_SCANS],
    root: OnceBox<Value>,
}

pub(super) fn open(input: &Input<'_>) -> Option<(Document, Arc<dyn OnDemand>)> {
    split_length(&input.head).filter(|&(len, _)| len >= SHORTEST_HEADER)?;
    let listing = Listing::read(input).ok().filter(Listing::is_plain)?;
    let contents = listing.contents(Map::new());
    Some((
        contents,
        Arc::new(Scanned { listing, origin: input.origin(), found: Default::default(), root: OnceBox::new() }),
    ))
}

impl OnDemand for Scanned {
    fn get(&self, name: &str) -> Option<&Value> {
        let scan = || {
            let mut value = self.listing.find(name);
            value.iter_mut().for_each(|value| label(value, &self.origin, name));
            Box::new((name.to_owned(), value))
        };
        let slots = self.found.iter().take_while(|_| self.root.get().is_none());
        match slots.map(|slot| slot.get_or_init(scan)).find(|(known, _)| known == name) {
            Some((_, value)) => value.as_ref(),
            None => self.root().get(name),
        }
    }

    fn root(&self) -> &Value {
        self.root.get_or_init(|| {
            let mut root = self.listing.tensors().into();
            label(&mut root, &self.origin, "");
            Box::new(root)
        })
    }
}
