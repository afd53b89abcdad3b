//! A remote .npz whose members are looked at only when they are asked for.
//!
//! Each array's dtype and shape lie in front of its data, so listing all of them takes a request apiece.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use indexmap::IndexMap;

use super::{Format, Input, Settings, detect};
use crate::{
    error::{Error, Result},
    storage::Region,
    tree::{Map, Value},
    zip::Zip,
};

pub(crate) struct OnDemand {
    file: Region,
    name: String,
    settings: Settings,
    zip: Arc<Zip>,
    /// The number of each array's entry, and the array once it is known.
    arrays: IndexMap<String, (usize, OnceLock<Value>)>,
    root: OnceLock<Value>,
}

impl OnDemand {
    /// `None` unless this is a remote zip file of plain arrays and nothing else.
    pub(crate) fn of(input: &Input<'_>) -> Option<Self> {
        if !input.file.is_remote() || detect::sure_format(input) != Some(Format::Npz) {
            return None;
        }
        let zip = input.zip().ok()?.clone();
        let array = |(number, entry): (usize, &crate::zip::Entry)| {
            let name = entry.name.strip_suffix(".npy").filter(|name| *name != "format" && !name.contains("._"))?;
            Some((name.to_owned(), (number, OnceLock::new())))
        };
        let arrays = zip.entries.iter().enumerate().map(array).collect::<Option<_>>()?;
        let (file, name, settings) = (input.file.clone(), input.name.clone(), input.settings.clone());
        Some(Self { file, name, settings, zip: Arc::new(zip), arrays, root: OnceLock::new() })
    }

    fn read(&self, zip: Zip) -> Result<Value> {
        let input = Input::of_zip(self.file.clone(), self.name.clone(), zip, &self.settings)?;
        Ok(input.read()?.1.root)
    }

    fn unreadable(&self, name: &str, error: &Error) -> Value {
        Value::Unreadable(error.clone().in_tensor(name).in_file(&self.name))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Value> {
        let (name, (number, array)) =
            self.arrays.get_key_value(name).or_else(|| self.arrays.get_key_value(name.strip_suffix(".npy")?))?;
        if let Some(root) = self.root.get() {
            return root.get(name);
        }
        Some(array.get_or_init(|| match self.read(self.zip.only(*number)) {
            Ok(root) => root.get(name).cloned().unwrap_or_default(),
            Err(error) => self.unreadable(name, &error),
        }))
    }

    pub(crate) fn root(&self) -> &Value {
        self.root.get_or_init(|| {
            let unreadable =
                |error| self.arrays.keys().map(|name| (&**name, self.unreadable(name, &error))).collect::<Map>().into();
            self.read((*self.zip).clone()).unwrap_or_else(unreadable)
        })
    }
}

impl fmt::Debug for OnDemand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.arrays.keys()).finish()
    }
}
