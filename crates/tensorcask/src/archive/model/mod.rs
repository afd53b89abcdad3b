//! Converts a model's folder: its weights under the names that its library looks for, and the files beside them.
//!
//! | module | job |
//! |---|---|
//! | `names` | what the libraries call their files |
//! | `source` | finds the weights and the other files |
//! | `state_dict` | finds the weights within a training checkpoint |
//! | `config` | brings config.json up to date |
//! | `plan` | works out the new files, and which old ones must go |
//! | `target` | writes them, in one transaction |

mod config;
mod names;
mod plan;
mod source;
mod state_dict;
mod target;

use std::{path::Path, sync::Arc};

use config::CONFIG;
use names::{ADAPTER_CONFIG, TRANSFORMERS, WeightsFile};
use plan::Planner;
use source::{Folder, Source, Weights};
use target::Changes;

use super::{Archive, Conversion, OpenOptions, WriteOptions, convert::is_same_file};
use crate::{
    error::{Result, bail, err},
    formats::{Format, Settings, info::names_text},
    storage::{Location, Opened, Store, local_path, locate},
};

fn names_a_folder(path: &Path) -> bool {
    let last = path.as_os_str().as_encoded_bytes().last();
    last.is_some_and(|&last| std::path::is_separator(last.into())) || path.is_dir()
}

/// The folder that `path` names. `None` if it is a file, or the name of a set.
fn open_folder(path: &Path, settings: &Settings) -> Result<Option<Arc<dyn Store>>> {
    let Location { store, key } = locate(path, settings.map)?;
    let is_folder = match path.exists() || key.as_os_str().is_empty() {
        true => names_a_folder(path) || key.as_os_str().is_empty(),
        false if !store.may_be_folder(&key) || Format::from_path(&key).is_some_and(|it| !it.is_folder()) => false,
        false => !matches!(store.open(&key, &settings.workers.job(0)), Ok(Opened::File(_))),
    };
    is_folder.then(|| store.folder(&key)).transpose()
}

impl WriteOptions {
    /// Returns `true` if converting `source` to `target` means writing a model's folder. It does if `target` ends in a
    /// slash, is a folder, or has no extension while `source` is a folder; unless the format is itself a folder.
    ///
    /// ```
    /// use tensorcask::WriteOptions;
    ///
    /// let options = WriteOptions::new();
    /// assert!(options.is_model_folder(None, "out/".as_ref()));
    /// assert!(!options.is_model_folder(None, "out/model.safetensors".as_ref()));
    /// ```
    pub fn is_model_folder(&self, source: Option<&Path>, target: &Path) -> bool {
        let (source, target) = (source.map(local_path), &*local_path(target));
        let format = self.format.or_else(|| Format::from_path(target));
        let is_bare = self.format.is_none() && target.extension().is_none() && !target.exists();
        let is_folder = names_a_folder(target) || (is_bare && source.as_deref().is_some_and(names_a_folder));
        is_folder && !format.is_some_and(Format::is_folder)
    }
}

impl Conversion {
    /// Converts the model in the folder or hub repository `source` into `folder`, where transformers, diffusers or PEFT
    /// load it. Returns a sentence for each thing that was left out. docs/models.md has the rules.
    ///
    /// The weights in `source` and in the folders within it are converted, to safetensors unless the options name the
    /// format `torch`. The other files are copied, and each config.json is brought up to date. `source` may also be a
    /// checkpoint, as a file or a folder. Of the files in `folder`, only those of the same names and the weights that a
    /// loader would prefer are replaced.
    ///
    /// ```
    /// use tensorcask::{Conversion, DType, Map, OpenOptions, Tensor, Value, WriteOptions};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// std::fs::create_dir("model")?;
    /// std::fs::write("model/config.json", r#"{"dtype": "float32"}"#)?;
    /// let weights = Map::from_iter([("fc.weight", Tensor::zeros(DType::Float32, &[2, 2])?)]);
    /// tensorcask::save("model/pytorch_model.bin", &Value::from(weights))?;
    ///
    /// Conversion::new().dtype(DType::BFloat16).save_model("model", "half", &OpenOptions::new(), &WriteOptions::new())?;
    /// assert_eq!(std::fs::read_to_string("half/config.json")?, r#"{"dtype": "bfloat16"}"#);
    /// assert_eq!(tensorcask::open("half/model.safetensors")?.tensors()?.len(), 1);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`OpenOptions::open`] and [`save`](Self::save). `NotFound` if there are no weights, and `InvalidArgument`
    /// if `folder` holds something else that a loader would use, such as an adapter.
    pub fn save_model(
        &self,
        source: impl AsRef<Path>,
        folder: impl AsRef<Path>,
        reading: &OpenOptions,
        options: &WriteOptions,
    ) -> Result<Vec<String>> {
        let (path, folder, settings) = (&*local_path(source.as_ref()), &*local_path(folder.as_ref()), &reading.0);
        let Some(store) = open_folder(path, settings).map_err(|error| error.in_file(path.display()))? else {
            return self.save_opened(&[reading.open(path)?], folder, settings, options);
        };
        let mut source = Source::new(settings, folder);
        source.add(store, String::new(), None)?;
        if source.folders.iter().all(|folder| folder.weights.is_empty()) {
            return Err(
                err!(NotFound, "there are no weights in this folder, or in any within it").in_file(path.display())
            );
        }
        self.write_model(source, folder, settings, options)
    }

    /// As [`save_model`](Self::save_model), for weights that are open already.
    pub(super) fn save_as_model(
        &self,
        inputs: &[Archive],
        folder: &Path,
        options: &WriteOptions,
    ) -> Result<Vec<String>> {
        let limits = inputs.first().map_or(options.limits, |input| input.limits.for_file(u64::MAX));
        self.save_opened(
            inputs,
            folder,
            &Settings { limits, workers: options.workers.clone(), ..Settings::default() },
            options,
        )
    }

    /// The other files are those beside the first input, if a model's config is among them.
    fn save_opened(
        &self,
        inputs: &[Archive],
        folder: &Path,
        settings: &Settings,
        options: &WriteOptions,
    ) -> Result<Vec<String>> {
        let Some(first) = inputs.first() else { bail!(InvalidArgument, "there is no input to convert") };
        let named = Path::new(&first.name).file_name().and_then(|name| WeightsFile::parse(name.to_str()?));
        let mut store = first.path.as_deref().map(|path| open_folder(path, settings)).transpose()?.flatten();
        if let (None, Some(path), Some(_)) = (&store, &first.path, &named) {
            let beside = locate(path, settings.map)?.store.folder("".as_ref())?;
            let has = |name: &&str| beside.open_file(name.as_ref(), &settings.workers.job(0)).is_ok();
            store = [CONFIG, ADAPTER_CONFIG].iter().any(has).then_some(beside);
        }
        let weights = Weights { inputs: inputs.to_vec(), family: named.map(|file| file.family), variant: None };
        let mut source = Source::new(settings, folder);
        match store {
            Some(store) => source.add(store, String::new(), Some(weights))?,
            None => {
                let beside = first.path.as_deref().map(|path| locate(path, settings.map)?.store.folder("".as_ref()));
                let found = beside.map(|store| Folder::beside_checkpoint(store?, settings)).transpose()?;
                source.folders.push(Folder { weights: vec![weights], ..found.unwrap_or_default() });
            }
        }
        self.write_model(source, folder, settings, options)
    }

    fn write_model(
        &self,
        source: Source<'_>,
        folder: &Path,
        settings: &Settings,
        options: &WriteOptions,
    ) -> Result<Vec<String>> {
        let formats = TRANSFORMERS.names.map(Format::from_path);
        let form = formats.iter().position(|format| options.format.is_none_or(|wanted| *format == Some(wanted)));
        let Some(form) = form else {
            bail!(
                InvalidArgument,
                "a model's folder holds safetensors or torch files; for another format, name a file"
            );
        };
        let top = source.folders.first().and_then(|top| top.store.as_ref());
        let is_in_place = top.is_some_and(|top| is_same_file(&Path::new(".").join(top.name("".as_ref())), folder))
            || top.is_some_and(|top| Path::new(&top.name("".as_ref())) == folder);
        if is_in_place && options.durability.direct {
            bail!(InvalidArgument, "{} is the input, so it cannot be written directly", folder.display());
        }
        // What is left out of weights that take the place of their input is gone for good.
        let is_strict = self.strict || (is_in_place && !self.lossy);
        let options = WriteOptions { format: formats[form], tolerates_losses: !is_strict, ..options.clone() };
        let (changes, warnings) = (Changes::default(), source.warnings);
        let mut planner = Planner {
            conversion: self,
            options: &options,
            settings,
            folder,
            form,
            is_in_place,
            changes,
            warnings,
            unmatched: None,
        };
        for part in source.folders {
            planner.add_folder(part)?;
        }
        let Planner { changes, mut warnings, unmatched, .. } = planner;
        warnings.extend(self.accept_unmatched(&unmatched.unwrap_or_default())?);
        if let Some(skipped) = names_text(source.skipped.iter()).filter(|_| !is_in_place) {
            warnings.push(format!("left out {skipped}, which the converted model is not loaded from"));
        }
        let losses = match self.dry_run {
            Some(_) => changes.check(folder, &options),
            None => changes.apply(folder, &options),
        };
        warnings.extend(losses.map_err(|error| error.in_file(folder.display()))?);
        Ok(warnings)
    }
}
