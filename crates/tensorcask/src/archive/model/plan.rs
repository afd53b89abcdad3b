//! Works out the files of a converted model, and which of those in its folder must go.

use std::path::Path;

use indexmap::IndexSet;

use super::{
    config::{CONFIG, Config, differ_only_in_dtype, is_model_dtype},
    names::{self, ADAPTER_CONFIG, Family, QUANTIZATION_CONFIG, WeightsFile},
    source::{Folder, Listing, Weights, read_config},
    state_dict,
    target::{Changes, Content, Set},
};
use crate::{
    archive::{
        Archive, Conversion, WriteOptions,
        convert::{Applied, Target},
        patterns::Unmatched,
        shard::{index_text, shards_of},
    },
    dtype::DType,
    error::{Error, ErrorKind, Result, bail},
    formats::{
        Document, Format, Input, Settings,
        info::names_text,
        shards::{files_named_by, split_name},
    },
    parallel::Job,
    storage::{Location, Object, display_name, is_temporary_name, locate},
};

/// The size of shards, unless the user has another.
const MAX_SHARD_SIZE: u64 = 5_000_000_000;
/// A larger file is copied without a look at the one that it replaces.
const MAX_COMPARED: u64 = 64 << 20;

/// Works out the changes to the target. Nothing is written yet.
pub(super) struct Planner<'a> {
    pub(super) conversion: &'a Conversion,
    pub(super) options: &'a WriteOptions,
    pub(super) settings: &'a Settings,
    pub(super) folder: &'a Path,
    /// The position of the format in [`Family::names`].
    pub(super) form: usize,
    pub(super) is_in_place: bool,
    pub(super) changes: Changes,
    pub(super) warnings: Vec<String>,
    /// The patterns that have matched nothing in any part of the model.
    pub(super) unmatched: Option<Unmatched>,
}

/// Weights that are ready to be written.
struct Converted {
    document: Document,
    /// What the config should say, if that may have changed.
    dtype: Option<DType>,
    is_dequantized: bool,
}

impl Planner<'_> {
    /// The files that the target has in its folder `key`, and its config if `needs_config`.
    fn existing(&self, key: &str, needs_config: bool) -> Result<(Listing, Option<Config>)> {
        let (path, job) = (self.folder.join(key), self.settings.workers.job(0));
        let open = || {
            let Location { store, key } = locate(&path, None)?;
            let store = store.folder(&key)?;
            let listing = Listing::of(&*store, &job)?.map_or_else(|| Listing::by_trying(&*store, &job), Ok)?;
            let config = (needs_config && listing.has(CONFIG)).then(|| read_config(&*store, self.settings, &job));
            Ok::<_, Error>((listing, config.transpose()?))
        };
        match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok((Listing::default(), None)),
            found => found.map_err(|error| error.in_file(path.display())),
        }
    }

    fn convert(&mut self, weights: &Weights) -> Result<Converted> {
        let conversion = self.conversion;
        conversion.check_is_whole(&weights.inputs, Path::new(""))?;
        let target = Target {
            path: self.folder,
            format: self.options.format,
            metadata: &self.options.metadata,
            is_model_folder: true,
        };
        let Applied { archive: mut converted, casts, unmatched } = conversion.apply_for(&weights.inputs, &target)?;
        self.unmatched = Some(match self.unmatched.take() {
            Some(earlier) => earlier.intersection(&unmatched),
            None => unmatched,
        });
        let mut dtype = casts.as_ref().and_then(|casts| casts.main_dtype().cloned());
        if weights.family.is_none() || converted.entries()?.iter().any(|(name, _)| name.contains('/')) {
            converted = state_dict::extract(&converted, conversion)?;
            dtype = dtype.or_else(|| state_dict::main_dtype(&converted));
        }
        converted.check_total(converted.root().tensor_bytes())?;
        let Archive { mut document, warnings, .. } = converted;
        if !self.options.tolerates_losses && !document.warnings.is_empty() {
            bail!(Lossy, "{}", document.warnings.join("; "));
        }
        if let Some(casts) = casts.as_ref().filter(|_| self.options.durability.direct && conversion.dry_run.is_none()) {
            casts.check()?;
        }
        self.warnings.extend(warnings);
        document.types.set_torch(true);
        let is_dequantized = casts.map_or(Ok(false), |casts| casts.dequantizes_model())?;
        Ok(Converted { document, dtype: dtype.filter(is_model_dtype), is_dequantized })
    }

    fn add_weights(&mut self, key: &str, file: &WeightsFile, document: Document, reads_shards: bool) -> Result<()> {
        let (plain, variant) = (file.family.names[self.form], file.variant.as_deref());
        let name = names::with_variant(plain, variant);
        let (format, document) = self.options.prepare(Path::new(&name), document)?;
        let shards = shards_of(&document, format, self.options.max_shard_size.unwrap_or(MAX_SHARD_SIZE))?;
        if shards.len() == 1 || !reads_shards {
            if shards.len() > 1 && self.options.max_shard_size.is_some() {
                self.warnings.push(format!("{key}{name} stays one file, since its library reads no shards"));
            }
            let files = vec![(format!("{key}{name}"), Content::Weights(format, document.into()))];
            self.changes.sets.push(Set { files, index: None });
            return Ok(());
        }
        let (stem, extension) = split_name(Path::new(&name)).unwrap_or_default();
        let count = shards.len();
        let files: Vec<_> = (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}{extension}")).collect();
        let index = format!("{key}{}", names::index_name(plain, variant));
        let contents = shards.iter().map(|shard| Content::Weights(format, shard.clone().into()));
        let files = files.iter().map(|file| format!("{key}{file}")).zip(contents).collect();
        let text = Box::new(move |files: &[String]| index_text(&document, &shards, files));
        self.changes.sets.push(Set { files, index: Some((index, text)) });
        Ok(())
    }

    /// Old weights go if they are in the new ones' format or in one that loaders prefer. Others stay, with a warning.
    fn replace_old_weights(&mut self, key: &str, new: &WeightsFile, existing: &Listing) {
        let mut kept = Vec::new();
        let is_replaced =
            |old: &WeightsFile| old.family == new.family && old.variant == new.variant && old.form <= new.form;
        for name in &existing.files {
            match WeightsFile::parse(name).filter(|old| old.family == new.family) {
                Some(old) if is_replaced(&old) => {
                    self.changes.old.push(format!("{key}{name}"));
                    // An index may give its shards any names, and after a kill they have hidden ones.
                    let (path, job) = (self.folder.join(key).join(name), self.settings.workers.job(0));
                    let named = old.is_index.then(|| files_named_by(&path, &job).ok()?).flatten().unwrap_or_default();
                    let mut shards: IndexSet<_> = named.into_iter().collect();
                    shards.retain(|file| {
                        is_temporary_name(file)
                            || (existing.has(file) && Format::from_path(file) == Format::from_path(name))
                    });
                    shards.retain(|file| !WeightsFile::parse(file).is_some_and(|it| is_replaced(&it)));
                    self.changes.old.extend(shards.into_iter().map(|file| format!("{key}{file}")));
                }
                Some(old) if !old.is_shard => kept.push(format!("{key}{name}")),
                _ => {}
            }
        }
        if let Some(kept) = names_text(kept.iter()).filter(|_| !self.is_in_place) {
            let folder = display_name(self.folder);
            self.warnings
                .push(format!("{folder} still has the older weights {kept}, which loaders take only if asked"));
        }
    }

    /// Fails if the target has something that is loaded in place of the new weights, or on top of them.
    fn check_target(&self, source: &Folder, existing: &Listing, family: &Family) -> Result<()> {
        let name = display_name(self.folder.join(&source.key));
        let brings_adapter = source.files.iter().any(|file| file == ADAPTER_CONFIG);
        if let Some(format) = existing.files.iter().find_map(|file| Format::of_marker(file)) {
            bail!(
                InvalidArgument,
                "{name} is {}; name that format (--format {format}), or another folder",
                format.info().title
            );
        } else if *family == names::TRANSFORMERS && existing.has(ADAPTER_CONFIG) && !brings_adapter {
            bail!(
                InvalidArgument,
                "{name} holds a PEFT adapter, which from_pretrained would apply; choose another folder"
            );
        }
        Ok(())
    }

    /// Fails if the target holds another model, parts of which would be loaded together with the new weights.
    fn check_old_model(
        &self,
        source: &Folder,
        existing: &Listing,
        new: (&Family, &Document),
        brings_config: bool,
    ) -> Result<()> {
        let (family, document) = new;
        let is_weights =
            |name: &&String| WeightsFile::parse(name).is_some_and(|old| old.family == family && !old.is_shard);
        let Some(old) = existing.files.iter().find(is_weights).filter(|_| !self.is_in_place) else { return Ok(()) };
        let folder = self.folder.join(&source.key);
        let name = display_name(&folder);
        if brings_config {
            let is_stale = |file: &&str| {
                family.has_config
                    && *file != CONFIG
                    && !names::is_documentation(file)
                    && existing.has(file)
                    && !source.files.iter().any(|it| it == file)
            };
            if let Some(stale) = names_text(names::USUAL_FILES.split(' ').filter(is_stale)) {
                bail!(
                    InvalidArgument,
                    "{name} holds an older model whose {stale} would be loaded with the new one; remove that, copy it \
                     to the source, or choose another folder"
                );
            }
        } else if let Ok(old) = Input::of_file(&folder.join(old), self.settings).and_then(|it| Archive::read(&it))
            && document.root.leaves("").iter().all(|(name, _)| old.get(name).is_none())
        {
            bail!(
                InvalidArgument,
                "{name} holds a model that has none of the new weights' names, and would be lost; name a file within \
                 it, or another folder, or remove its weights first"
            );
        }
        Ok(())
    }

    /// The bytes of a file, unless it is large or cannot be read.
    fn small_file(&self, open: impl FnOnce(&Job) -> Result<Object>) -> Option<Vec<u8>> {
        let job = self.settings.workers.job(0);
        let file = Some(open(&job).ok()?.bytes).filter(|file| file.len() <= MAX_COMPARED)?;
        file.in_job(&job).head(usize::MAX).ok()
    }

    /// A file that the target has already is left alone.
    fn add_companion(&mut self, key: &str, name: &str, content: Content, existing: &Listing) {
        let key = format!("{key}{name}");
        if existing.has(name) {
            let old = self.small_file(|job| {
                let Location { store, key } = locate(&self.folder.join(&key), None)?;
                store.open_file(&key, job)
            });
            let new = match &content {
                Content::Copy { store, name } => self.small_file(|job| store.open_file(name.as_ref(), job)),
                Content::Text(text) => Some(text.clone().into_bytes()),
                Content::Weights(..) => None,
            };
            match old.zip(new) {
                Some((old, new)) if old == new => return,
                Some((old, new)) if name == CONFIG && differ_only_in_dtype(&old, &new) => {}
                _ => self.changes.changes_meaning = true,
            }
            self.changes.old.push(key.clone());
        }
        self.changes.companions.push((key, content));
    }

    pub(super) fn add_folder(&mut self, mut source: Folder) -> Result<()> {
        let key = source.key.clone();
        let (existing, own_config) = self.existing(&key, source.config.is_none() && !source.weights.is_empty())?;
        let is_copied = source.config.is_some() && !self.is_in_place;
        let original = source.config.take().or(own_config);
        let mut config = original.clone();
        for weights in std::mem::take(&mut source.weights) {
            let brings_adapter = source.files.iter().any(|name| name == ADAPTER_CONFIG);
            let has_adapter = brings_adapter || existing.has(ADAPTER_CONFIG);
            let family = weights.family.unwrap_or(match &config {
                Some(config) if config.is_of_diffusers() => &names::DIFFUSERS,
                None if has_adapter => &names::PEFT,
                _ => &names::TRANSFORMERS,
            });
            self.check_target(&source, &existing, family)?;
            let Converted { document, dtype, is_dequantized } = self.convert(&weights)?;
            self.check_old_model(&source, &existing, (family, &document), is_copied || brings_adapter)?;
            match config.as_mut().filter(|_| family.has_config) {
                Some(config) => {
                    config.forget_weights_file();
                    dtype.iter().for_each(|dtype| config.set_dtype(dtype));
                    if is_dequantized {
                        config.forget_quantization();
                        source.files.retain(|name| name != QUANTIZATION_CONFIG);
                        let stale = existing.has(QUANTIZATION_CONFIG).then(|| format!("{key}{QUANTIZATION_CONFIG}"));
                        self.changes.old.extend(stale);
                    }
                }
                None if family.has_config && weights.family.is_none() => {
                    self.warnings.push(format!("there is no {CONFIG}, which from_pretrained needs beside the weights"));
                }
                None => {}
            }
            // sentence-transformers and timm use the same names, and read no index.
            let reads_shards =
                family.reads_shards && config.as_ref().is_none_or(|it| it.is_of_transformers() || it.is_of_diffusers());
            let file =
                WeightsFile { family, form: self.form, variant: weights.variant, is_index: false, is_shard: false };
            self.replace_old_weights(&key, &file, &existing);
            self.add_weights(&key, &file, document, reads_shards)?;
        }
        if let Some(store) = source.store.filter(|_| !self.is_in_place) {
            for name in source.files.into_iter().filter(|name| !(names::is_documentation(name) && existing.has(name))) {
                self.add_companion(&key, &name.clone(), Content::Copy { store: store.clone(), name }, &existing);
            }
        }
        if let Some((config, original)) = config.zip(original)
            && (is_copied || config.text() != original.text())
        {
            self.add_companion(&key, CONFIG, Content::Text(config.text().into()), &existing);
        }
        Ok(())
    }
}
