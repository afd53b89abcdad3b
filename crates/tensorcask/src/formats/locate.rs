//! Finds what a path or a URL stands for: a file, the index of a set, a folder that is a format, or the model in a folder.

use std::{path::Path, sync::Arc};

use super::{
    Format, Input, Settings, detect,
    gguf::split,
    input::Place,
    shards::{self, WELL_KNOWN},
};
use crate::{
    error::{Error, ErrorKind, Result, bail, err},
    storage::{Entry, Location, Opened, Region, Span, Store, is_absence, locate},
};

/// Most markers come whole with a first request of this size.
const MARKER_FETCH: Span = Span::First(256 << 10);

/// Where a missing `key` may be found instead: a set stands in for a file, and either spelling of an index for the other.
fn stand_ins(key: &Path) -> impl Iterator<Item = std::path::PathBuf> {
    shards::index_paths(&shards::single_path(key)).into_iter().filter(move |index| index != key)
}

impl<'a> Input<'a> {
    /// Opens the regular file at `path`, and nothing in its place.
    pub(crate) fn of_file(path: &Path, settings: &'a Settings) -> Result<Self> {
        let Location { store, key } = locate(path, settings.map)?;
        Self::of_key(&store, &key, settings)
    }

    pub(crate) fn of_key(store: &Arc<dyn Store>, key: &Path, settings: &'a Settings) -> Result<Self> {
        Self::of_object(store, key, store.open_file(key, &settings.workers.job(0))?, settings)
    }

    pub(crate) fn of_path(path: &Path, settings: &'a Settings) -> Result<Self> {
        let open = || {
            let Location { store, key } = locate(path, settings.map)?;
            let is_folder_name = settings.format.or_else(|| Format::from_path(&key)).is_some_and(Format::is_folder);
            let is_marker = key.to_str().is_some_and(|name| Format::folder_markers().contains(&name));
            if is_marker || (is_folder_name && store.may_be_folder(&key)) {
                let folder = store.folder(if is_marker { Path::new("") } else { &key })?;
                match Self::of_folder_format(&folder, settings) {
                    Ok(input) => return Ok(input),
                    Err(error) if error.kind() != ErrorKind::NotFound && !is_absence(&error) => return Err(error),
                    // It may be a zip file.
                    Err(error) => {
                        let file = Self::of_key(&store, &key, settings).ok();
                        return file.filter(|file| !detect::is_page(&file.head)).ok_or(error);
                    }
                }
            }
            match store.open(&key, &settings.workers.job(0)) {
                Ok(Opened::Folder) => Self::of_folder(store.folder(&key)?, settings),
                Ok(Opened::File(object)) => {
                    let input = Self::of_object(&store, &key, object, settings)?;
                    // A web server answers for a folder with a page.
                    let may_be_folder =
                        store.may_be_folder(&key) && input.hint.is_none() && detect::is_page(&input.head);
                    Ok(may_be_folder
                        .then(|| Self::of_folder(store.folder(&key).ok()?, settings).ok())
                        .flatten()
                        .unwrap_or(input))
                }
                Err(error) => Self::in_place_of(&store, &key, error, settings),
            }
        };
        open().map_err(|error| error.in_file(path.display()))
    }

    /// What stands in for `key`, which has failed to open with `error`.
    fn in_place_of(store: &Arc<dyn Store>, key: &Path, error: Error, settings: &'a Settings) -> Result<Self> {
        let may_be_folder = store.may_be_folder(key);
        let is_file_name = Format::from_path(key).is_some();
        if !store.may_be_missing(&error) {
            // A web server that lists nothing refuses the URL of a folder.
            let is_tried = may_be_folder && !is_file_name && is_absence(&error);
            let folder = is_tried.then(|| Self::of_folder_format(&store.folder(key)?, settings));
            return folder.and_then(Result::ok).ok_or(error);
        }
        let mut indexes = stand_ins(key).filter(|_| is_file_name || !may_be_folder);
        if let Some(index) = indexes.find_map(|index| Self::of_key(store, &index, settings).ok()) {
            return Ok(index);
        } else if let Some(first) = split::first_part(store, key, &settings.workers.job(0))? {
            return Self::of_key(store, &first, settings);
        } else if (is_file_name && Format::from_path(key) != Some(Format::Parquet)) || !may_be_folder {
            // Spark and Dask give the folder of a table the extension of its parts.
            return Err(error);
        }
        Self::of_folder(store.folder(key)?, settings)
            .map_err(|other| if is_absence(&other) || other.kind() == ErrorKind::NotFound { error } else { other })
    }

    /// The folder `store` as an input, with its markers.
    fn with_markers(store: &Arc<dyn Store>, settings: &'a Settings) -> Result<Self> {
        let name = store.name(Path::new(""));
        let mut folder = Self::new(Region::empty(), name, Place::Folder(store.clone()), settings)?;
        let (names, job) = (Format::folder_markers(), settings.workers.job(0));
        let fetches = store.get_many(names.iter().map(|&name| name.into()).collect(), MARKER_FETCH, &job);
        folder.markers = names.iter().enumerate().map(|(position, &name)| (name, fetches(position))).collect();
        Ok(folder)
    }

    /// Fails with `NotFound` unless this folder is itself of a format.
    fn check_has_format(&self) -> Result<()> {
        let mut errors = self.markers.iter().filter_map(|(_, fetched)| fetched.clone().err());
        let is_failure = |error: &Error| !is_absence(error) && error.kind() != ErrorKind::Corrupt;
        if let Some(failure) = errors.clone().find(is_failure) {
            return Err(failure);
        } else if detect::sure_format(self).is_some() {
            return Ok(());
        }
        let names = Format::folder_markers().join(" or ");
        Err(errors.find(is_absence).unwrap_or_else(|| err!(NotFound, "there is no folder here that has {names}")))
    }

    fn of_folder_format(store: &Arc<dyn Store>, settings: &'a Settings) -> Result<Self> {
        let folder = Self::with_markers(store, settings)?;
        folder.check_has_format().map(|()| folder)
    }

    pub(crate) fn of_folder(store: Arc<dyn Store>, settings: &'a Settings) -> Result<Self> {
        let folder = Self::with_markers(&store, settings)?;
        let unmarked = match folder.check_has_format() {
            Err(error) if error.kind() == ErrorKind::NotFound || is_absence(&error) => error,
            checked => return checked.map(|()| folder),
        };
        match Self::of_model_folder(store, folder.entries()?, settings) {
            Err(error) if error.kind() == ErrorKind::NotFound && folder.hint.is_some_and(Format::is_folder) => {
                Err(unmarked)
            }
            found => found,
        }
    }

    fn of_model_folder(store: Arc<dyn Store>, entries: Option<&[Entry]>, settings: &'a Settings) -> Result<Self> {
        if let Some(entries) = entries {
            let files = entries.iter().filter(|entry| !entry.is_folder).map(|entry| entry.name.clone());
            return Self::of_key(&store, &shards::choose_in_folder(files.collect())?, settings);
        }
        let mut refusal = None;
        for name in WELL_KNOWN {
            match Self::of_key(&store, Path::new(name), settings) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if is_absence(&error) => refusal = Some(error),
                found => return found,
            }
        }
        match refusal {
            Some(error) => Err(error),
            None => {
                bail!(NotFound, "this folder cannot be listed, and has no {} or the like; name a file", WELL_KNOWN[0])
            }
        }
    }
}
