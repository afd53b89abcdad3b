//! A remote .npz whose members are looked at only when they are asked for.
//!
//! Each array's dtype and shape lie in front of its data, so listing all of them takes a request apiece.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::{
    error::{Error, Result},
    formats::{Document, Input, OnDemand, Provenance, Settings, attempts::Attempts},
    storage::Region,
    tree::{Map, Value},
    zip::{Entry, Zip},
};

struct Members {
    file: Region,
    name: String,
    settings: Settings,
    zip: Zip,
    /// The number of each array's entry, and the array once it is known.
    arrays: IndexMap<String, (usize, Attempts<Value>)>,
    root: Attempts<Value>,
}

/// `None` unless this is a remote zip file of plain arrays with distinct names, and nothing else.
pub(super) fn open(input: &Input<'_>) -> Option<(Document, Arc<dyn OnDemand>)> {
    let zip = input.file.prefetches().then(|| input.zip().ok()).flatten()?.clone();
    let array = |(number, entry): (usize, &Entry)| {
        let name = entry.name.strip_suffix(".npy").filter(|name| *name != "format" && !name.contains("._"))?;
        Some((name.to_owned(), (number, Attempts::default())))
    };
    let arrays: IndexMap<_, _> = zip.entries.iter().enumerate().map(array).collect::<Option<_>>()?;
    if arrays.len() < zip.entries.len() {
        return None;
    }
    let (file, name, settings) = (input.file.clone(), input.name.clone(), input.settings.clone());
    let members = Members { file, name, settings, zip, arrays, root: Attempts::default() };
    Some((Document { provenance: Provenance::checksummed(true), ..Document::default() }, Arc::new(members)))
}

impl Members {
    fn read(&self, zip: Zip) -> Result<Value> {
        let input = Input::of_zip(self.file.clone(), self.name.clone(), zip, &self.settings)?;
        Ok(input.read()?.1.root)
    }

    fn unreadable(&self, name: &str, error: &Error) -> Value {
        Value::Unreadable(error.clone().in_tensor(name).in_file(&self.name))
    }
}

impl OnDemand for Members {
    fn get(&self, name: &str) -> Option<&Value> {
        let (name, (number, array)) =
            self.arrays.get_key_value(name).or_else(|| self.arrays.get_key_value(name.strip_suffix(".npy")?))?;
        if let Some(root) = self.root.get() {
            return root.get(name);
        }
        let read = || Ok(self.read(self.zip.only(*number))?.get(name).cloned().unwrap_or_default());
        Some(array.get_or_try(read, |error| self.unreadable(name, error)))
    }

    fn root(&self) -> &Value {
        let failed = |error: &Error| {
            self.arrays.keys().map(|name| (&**name, self.unreadable(name, error))).collect::<Map>().into()
        };
        self.root.get_or_try(|| self.read(self.zip.clone()), failed)
    }
}
