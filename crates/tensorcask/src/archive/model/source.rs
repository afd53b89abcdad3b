//! Finds the weights in a model's folder and in the folders within it, and the files that go with them.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    config::{CONFIG, Config},
    names::{self, FAMILIES, Family, PIPELINE_CONFIG, USUAL_FILES, WeightsFile},
};
use crate::{
    archive::Archive,
    error::{Result, bail},
    formats::{
        Format, Input, Settings,
        shards::{check_stays_in_folder, is_shard_of, single_path},
    },
    parallel::Job,
    storage::{Store, canonical_path, is_absence},
};

/// How deep folders may lie. Links are followed, and may lead in a circle.
const MAX_DEPTH: usize = 16;

/// One set of weights.
pub(super) struct Weights {
    /// They are merged.
    pub(super) inputs: Vec<Archive>,
    /// `None` for a checkpoint, whose name does not say what it is for.
    pub(super) family: Option<&'static Family>,
    pub(super) variant: Option<String>,
}

/// One folder of a model.
#[derive(Default)]
pub(super) struct Folder {
    /// From the top, with a slash at its end unless it is the top.
    pub(super) key: String,
    pub(super) store: Option<Arc<dyn Store>>,
    pub(super) weights: Vec<Weights>,
    pub(super) config: Option<Config>,
    /// The files that are copied as they are.
    pub(super) files: Vec<String>,
}

/// The names in a folder, sorted.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) files: Vec<String>,
    pub(super) folders: Vec<String>,
}

impl Listing {
    /// `None` if the store lists nothing.
    pub(super) fn of(store: &dyn Store, job: &Job) -> Result<Option<Self>> {
        let Some(entries) = store.list(job)? else { return Ok(None) };
        let mut listing = Self::default();
        for entry in entries {
            let Some(name) = entry.name.to_str() else {
                bail!(Unsupported, "the name of {} is not UTF-8; rename it", store.name(&entry.name));
            };
            check_stays_in_folder(name)?;
            if !names::is_bookkeeping(name) {
                if entry.is_folder { &mut listing.folders } else { &mut listing.files }.push(name.into());
            }
        }
        listing.files.sort();
        listing.folders.sort();
        Ok(Some(listing))
    }

    /// Those of the usual files that are there.
    pub(super) fn by_trying(store: &dyn Store, job: &Job) -> Result<Self> {
        let weights = FAMILIES.iter().flat_map(|family| family.names);
        let weights = weights.flat_map(|name| [name.into(), names::index_name(name, None)]);
        let names: Vec<String> = USUAL_FILES.split(' ').map(String::from).chain(weights).collect();
        let opened = store.open_many(&names.iter().map(Path::new).collect::<Vec<_>>(), job)?;
        let mut files = Vec::new();
        for (name, outcome) in names.into_iter().zip(opened) {
            match outcome {
                Ok(_) => files.push(name),
                Err(error) if is_absence(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self { files, folders: Vec::new() })
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.files.iter().any(|file| file == name)
    }
}

pub(super) fn read_config(store: &dyn Store, settings: &Settings, job: &Job) -> Result<Config> {
    let read = || {
        let file = store.open_file(CONFIG.as_ref(), job)?.bytes.in_job(job);
        Config::parse(file.read(0, settings.limits.check_index(file.len())?)?)
    };
    read().map_err(|error| error.in_file(store.name(CONFIG.as_ref())))
}

/// Returns `true` if `name` is one of the files that `archive` was read from.
fn is_part_of(archive: &Archive, name: &str) -> bool {
    let opened = single_path(Path::new(&archive.name));
    match archive.format.info().folder {
        Some(layout) => (layout.is_member)(name),
        None if archive.document.provenance.shards.contains(name) => true,
        None => opened.file_name() == single_path(Path::new(name)).file_name() || is_shard_of(&opened, name),
    }
}

/// A walk through a model's folder.
pub(super) struct Source<'a> {
    settings: &'a Settings,
    job: Job,
    /// The local folders that are passed by: the target, and those that the walk is within.
    closed: HashSet<PathBuf>,
    pub(super) folders: Vec<Folder>,
    /// The keys of what holds the same model once more.
    pub(super) skipped: Vec<String>,
    pub(super) warnings: Vec<String>,
}

impl<'a> Source<'a> {
    pub(super) fn new(settings: &'a Settings, target: &Path) -> Self {
        let (job, closed) = (settings.workers.job(0), canonical_path(target).into_iter().collect());
        Self { settings, job, closed, folders: Vec::new(), skipped: Vec::new(), warnings: Vec::new() }
    }

    fn open(&self, store: &Arc<dyn Store>, name: &str) -> Result<Archive> {
        let input = Input::of_key(store, name.as_ref(), self.settings);
        Archive::read(&input.map_err(|error| error.in_file(store.name(name.as_ref())))?)
    }

    /// Opens what each library would load of a folder's `files`, and takes all of their weights out of that list.
    fn take_weights(&mut self, folder: &mut Folder, store: &Arc<dyn Store>) -> Result<()> {
        let mut found: Vec<_> =
            folder.files.iter().filter_map(|name| Some((WeightsFile::parse(name)?, name))).collect();
        found.sort_by_key(|(file, _)| (file.variant.clone(), file.preference()));
        for (file, name) in found {
            if folder.weights.iter().flat_map(|weights| &weights.inputs).any(|input| is_part_of(input, name)) {
                continue;
            }
            let is_taken = |variant: &Option<String>| {
                folder.weights.iter().any(|taken| taken.family == Some(file.family) && taken.variant == *variant)
            };
            if is_taken(&file.variant) {
                continue;
            } else if is_taken(&None) {
                self.skipped.push(format!("{}{name}", folder.key));
            } else if file.is_shard {
                let name = store.name(name.as_ref());
                bail!(NotFound, "{name} lies there without its index; the download is probably incomplete");
            } else {
                let inputs = vec![self.open(store, name)?];
                folder.weights.push(Weights { inputs, family: Some(file.family), variant: file.variant });
            }
        }
        Ok(())
    }

    /// Returns `true` if one of `folders` has weights under a library's name.
    fn has_parts(&self, store: &dyn Store, folders: &[String]) -> Result<bool> {
        for name in folders.iter().filter(|name| !names::is_other_copy_folder(name)) {
            let path = PathBuf::from(store.name(name.as_ref()));
            if canonical_path(&path).is_ok_and(|path| self.closed.contains(&path)) {
                continue;
            }
            let listing = Listing::of(&*store.folder(name.as_ref())?, &self.job)?.unwrap_or_default();
            if listing.files.iter().any(|file| WeightsFile::parse(file).is_some()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A folder's weights where no library's name tells them: those that its config names, or at the top a checkpoint.
    fn other_weights(&self, folder: &Folder, store: &Arc<dyn Store>, folders: &[String]) -> Result<Option<Weights>> {
        let named = folder.config.as_ref().and_then(Config::weights_file);
        if let Some(name) = named.filter(|name| folder.files.contains(name)) {
            return Ok(Some(Weights::named(vec![self.open(store, &name)?], &names::TRANSFORMERS)));
        }
        let is_marked = folder.files.iter().any(|name| Format::of_marker(name).is_some());
        let has_weights = folder.files.iter().any(|name| WeightsFile::parse(name).is_some() || name == PIPELINE_CONFIG);
        if !folder.key.is_empty() || (has_weights && !is_marked) {
            return Ok(None);
        }
        match Input::of_folder(store.clone(), self.settings) {
            Ok(input) if input.folder().is_some() => Ok(Some(Weights::of_checkpoint(vec![Archive::read(&input)?]))),
            _ if has_weights || self.has_parts(&**store, folders)? => Ok(None),
            Ok(input) => Ok(Some(Weights::of_checkpoint(vec![Archive::read(&input)?]))),
            Err(error) => Err(error.in_file(store.name("".as_ref()))),
        }
    }

    /// Adds the folder `store` and all within it. `chosen` takes the place of the weights that lie right in it.
    pub(super) fn add(&mut self, store: Arc<dyn Store>, key: String, chosen: Option<Weights>) -> Result<()> {
        let own_name = store.name("".as_ref());
        if key.matches('/').count() > MAX_DEPTH {
            bail!(LimitExceeded, "{own_name} lies more than {MAX_DEPTH} folders deep");
        }
        let own_path = canonical_path(Path::new(&own_name)).unwrap_or_else(|_| own_name.clone().into());
        let is_new = self.closed.insert(own_path.clone());
        if !is_new && !key.is_empty() {
            return Ok(());
        }
        let listing = match Listing::of(&*store, &self.job).map_err(|error| error.in_file(&own_name))? {
            Some(listing) => listing,
            None => {
                self.warnings
                    .push(format!("{own_name} cannot be listed, so only files with the usual names are taken"));
                Listing::by_trying(&*store, &self.job)?
            }
        };
        let is_pipeline = listing.has(PIPELINE_CONFIG);
        let config = listing.has(CONFIG).then(|| read_config(&*store, self.settings, &self.job));
        let (config, damage) = config.map_or((None, None), |config| (config.clone().ok(), config.err()));
        let mut folder = Folder { key, store: Some(store.clone()), config, files: listing.files, weights: Vec::new() };
        match chosen.map_or_else(|| self.other_weights(&folder, &store, &listing.folders), |chosen| Ok(Some(chosen)))? {
            Some(weights) => folder.weights.push(weights),
            None => self.take_weights(&mut folder, &store)?,
        }
        let inputs = || folder.weights.iter().flat_map(|weights| &weights.inputs);
        // Without weights beside it, a config is a file like any other.
        match damage {
            _ if folder.weights.is_empty() => folder.config = None,
            Some(error) => return Err(error),
            None => folder.files.retain(|name| name != CONFIG),
        }
        folder.files.retain(|name| WeightsFile::parse(name).is_none() && !inputs().any(|it| is_part_of(it, name)));
        let is_model = is_pipeline || !folder.weights.is_empty();
        let copies = folder.files.extract_if(.., |name| is_model && names::is_other_copy(name, is_pipeline));
        self.skipped.extend(copies.map(|name| format!("{}{name}", folder.key)));

        // The folders within a format that is a folder are a part of it, or no part of the model.
        let is_checkpoint = folder.weights.iter().flat_map(|weights| &weights.inputs).any(|it| it.format.is_folder());
        let key = folder.key.clone();
        self.folders.push(folder);
        for name in listing.folders {
            if is_checkpoint && !name.contains("tokenizer") || is_model && names::is_other_copy_folder(&name) {
                self.skipped.push(format!("{key}{name}/"));
            } else {
                self.add(store.folder(name.as_ref())?, format!("{key}{name}/"), None)?;
            }
        }
        if is_new {
            self.closed.remove(&own_path);
        }
        Ok(())
    }
}

impl Folder {
    /// The config that lies beside a checkpoint, with the usual files, if it is that of a model.
    pub(super) fn beside_checkpoint(store: Arc<dyn Store>, settings: &Settings) -> Result<Self> {
        let job = &settings.workers.job(0);
        let config = read_config(&*store, settings, job).ok();
        let Some(config) = config.filter(|config| config.is_of_transformers() || config.is_of_diffusers()) else {
            return Ok(Self::default());
        };
        let mut files = Listing::by_trying(&*store, job)?.files;
        files.retain(|name| name != CONFIG && WeightsFile::parse(name).is_none() && !names::is_documentation(name));
        Ok(Self { store: Some(store), config: Some(config), files, ..Self::default() })
    }
}

impl Weights {
    pub(super) fn named(inputs: Vec<Archive>, family: &'static Family) -> Self {
        Self { inputs, family: Some(family), variant: None }
    }

    pub(super) fn of_checkpoint(inputs: Vec<Archive>) -> Self {
        Self { inputs, family: None, variant: None }
    }
}
