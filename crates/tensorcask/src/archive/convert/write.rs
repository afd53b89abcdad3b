//! Writes what a conversion has made, unless that would lose data unawares.

use std::{collections::HashSet, io::Write, path::Path};

use super::{Applied, Conversion, Target};
use crate::{
    archive::{Archive, WriteOptions, patterns::Unmatched},
    error::{Result, bail, err},
    formats::{Document, Format, Sets, gguf::split, is_rank_file, shards},
    labelled::check_tree,
    storage::{Output, canonical_path, is_special, local_path},
};

/// Where a conversion goes, and how.
struct Destination<'a> {
    /// Empty for a stream.
    path: &'a Path,
    options: &'a WriteOptions,
    /// Otherwise casts are checked before the write starts.
    is_atomic: bool,
    /// Whether to refuse when anything would be left out.
    is_strict: bool,
}

impl Conversion {
    /// A file whose name is no shard's looks like a whole model, so it must not be made from some shards of one.
    pub(in crate::archive) fn check_is_whole(&self, inputs: &[Archive], target: &Path) -> Result<()> {
        let is_chosen = self.root.is_some() || !self.only.is_empty();
        if self.lossy || is_chosen || shards::Numbered::of_path(target).is_some() {
            return Ok(());
        }
        let has_pieces =
            |name: &&str| Path::new(name).file_name().is_some_and(|it| is_rank_file(&it.to_string_lossy()));
        if let Some(name) = inputs.iter().map(|input| &*input.name).find(has_pieces) {
            bail!(Lossy, "{name} has only one rank's pieces of the tensors; convert its folder, or allow it (--lossy)");
        }
        let models =
            inputs.iter().filter(|input| input.format.info().sets != Sets::None && !input.document.provenance.is_set);
        let given: Vec<_> = models.filter_map(|input| shards::Numbered::of_path(Path::new(&input.name))).collect();
        for shard in &given {
            let numbers: HashSet<_> = given.iter().filter(|it| it.is_beside(shard)).map(|it| it.number).collect();
            if numbers.len() < shard.count as usize {
                bail!(
                    Lossy,
                    "{} is one shard of {}, and the result would look like a whole model; convert the set by its \
                     folder, its index or (GGUF) its first part, choose tensors (--only), or allow it (--lossy)",
                    shard.name,
                    shard.count
                );
            }
        }
        Ok(())
    }

    /// A copy of a dataset in its own format looks complete, so it must not lack the fields that are no tensors.
    fn check_is_complete(&self, inputs: &[Archive], target: Format) -> Result<()> {
        let is_allowed = self.lossy || self.root.is_some() || !self.only.is_empty();
        match inputs.iter().find(|input| !is_allowed && input.document.provenance.incomplete_as.contains(&target)) {
            Some(input) => Err(err!(
                Lossy,
                "the copy would lack data: {}; choose what to keep (--only), or allow it (--lossy)",
                input.document.warnings.join("; ")
            )
            .in_file(&input.name)),
            None => Ok(()),
        }
    }

    /// A sentence for each pattern that has matched nothing, or a refusal if the conversion is strict.
    pub(in crate::archive) fn accept_unmatched(&self, unmatched: &Unmatched) -> Result<Vec<String>> {
        let sentences = unmatched.sentences();
        if self.strict && !sentences.is_empty() {
            bail!(NoSuchTensor, "{}", sentences.join("; "));
        }
        Ok(sentences)
    }

    fn run(
        &self,
        inputs: &[Archive],
        Destination { path, options, is_atomic, is_strict }: Destination<'_>,
        write: impl FnOnce(&WriteOptions, Document) -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let target = options.format_for(path);
        target.iter().try_for_each(|&format| self.check_is_complete(inputs, format))?;
        let Applied { archive: converted, casts, unmatched } = self.apply_for(
            inputs,
            &Target {
                path,
                format: target.as_ref().ok().copied(),
                metadata: &options.metadata,
                is_model_folder: false,
            },
        )?;
        let unmatched = self.accept_unmatched(&unmatched)?;
        let holds_everything = target.is_ok_and(|format| format.info().holds_everything);
        // Such a format keeps ties, and what is distinct was bounded when it was opened.
        if self.dense || !self.slice.is_empty() || !holds_everything {
            converted.check_total(converted.root().tensor_bytes())?;
        } else {
            converted.check_chunked_total()?;
        }
        let Archive { mut document, mut warnings, .. } = converted;
        check_tree(&document.root)?;
        if is_strict && !document.warnings.is_empty() {
            bail!(Lossy, "{}", document.warnings.join("; "));
        }
        if let Some(casts) = casts.filter(|_| !is_atomic && self.dry_run.is_none()) {
            casts.check()?;
        }
        // Such a copy of a set keeps even what describes its files.
        let is_copy = self.keeps_all() && !self.renames() && self.removed_metadata.is_empty();
        if let ([input], true) = (inputs, holds_everything && is_copy) {
            document.metadata = input.metadata().clone();
        }
        // What is left out of a value that no file holds is gone for good.
        let tolerates_losses = !is_strict && !inputs.iter().any(|input| input.document.provenance.is_unsaved);
        warnings.extend(unmatched);
        warnings.extend(write(&WriteOptions { tolerates_losses, ..options.clone() }, document)?);
        Ok(warnings)
    }

    /// Saves the converted inputs, piece by piece, and returns a sentence for each thing that was left out.
    /// A tensor is never left out: one that the format cannot hold is an error.
    /// If `path` [is a model's folder](WriteOptions::is_model_folder), this does what [`save_model`](Self::save_model) does.
    ///
    /// # Errors
    ///
    /// As for [`apply`](Self::apply) and [`WriteOptions::save`]. `Lossy` if a cast would lose values.
    pub fn save(&self, inputs: &[Archive], path: impl AsRef<Path>, options: &WriteOptions) -> Result<Vec<String>> {
        let path = &*local_path(path.as_ref());
        if options.is_model_folder(inputs.first().and_then(|input| input.path.as_deref()), path) {
            return self.save_as_model(inputs, path, options);
        }
        let is_target = |input: &Path| is_same_file(input, path);
        let replaces_an_input = inputs.iter().filter_map(|input| input.path.as_deref()).any(is_target);
        if options.durability.direct && replaces_an_input {
            bail!(InvalidArgument, "{} is an input, so it cannot be written directly", path.display());
        }
        let replaced = inputs.iter().filter(|input| !self.lossy && input.path.as_deref().is_some_and(is_target));
        if let Some(what) = replaced.filter_map(|input| input.whole_document().provenance.lost_in_conversion()).next() {
            let error = err!(Lossy, "replacing it would lose {what}; choose another name, or allow it (--lossy)");
            return Err(error.in_file(path.display()));
        }
        inputs.iter().try_for_each(|input| self.check_spares_set(input, path))?;
        let options = &self.sparing_split_inputs(inputs, path, options)?;
        let is_atomic = !options.durability.direct && !is_special(path);
        self.check_is_whole(inputs, path)?;
        // What is left out of a file that takes the place of its input is gone for good.
        let is_strict = self.strict || (replaces_an_input && !self.lossy);
        options.format_for(&shards::single_path(path)).map_err(|error| error.in_file(path.display()))?;
        self.run(inputs, Destination { path, options, is_atomic, is_strict }, |options, document| match self.dry_run {
            Some(_) => options.check_document(path, document),
            None => options.save_document(path, document),
        })
    }

    /// A file replaces the set of its name. That must not cost data unless the user has given one name for both.
    fn check_spares_set(&self, input: &Archive, target: &Path) -> Result<()> {
        let Some(named) = input.path.as_deref().filter(|_| input.document.provenance.is_set && !self.keeps_all())
        else {
            return Ok(());
        };
        let indexes = shards::index_paths(&shards::single_path(target));
        let replaces_it = indexes.iter().any(|index| is_same_file(index, Path::new(&input.name)));
        if replaces_it && named.file_name() != target.file_name() {
            bail!(
                InvalidArgument,
                "writing {} would remove the set {}; choose another name, or give that name for the input too",
                target.display(),
                input.name
            );
        }
        Ok(())
    }

    /// The parts of a split set stay when they are merged into the file of the set's name, since readers tell the two
    /// apart. New parts cannot lie beside them.
    fn sparing_split_inputs(&self, inputs: &[Archive], target: &Path, options: &WriteOptions) -> Result<WriteOptions> {
        let is_named_apart = |input: &&Archive| {
            let named = input.path.as_deref().filter(|_| input.document.provenance.is_set);
            named.is_some_and(|named| named.file_name() != target.file_name())
        };
        let set = split::set_of(target).map_or(target.into(), |(set, _)| set);
        let is_replaced = |input: &&Archive| {
            let first = Path::new(&input.name);
            split::set_of(first).is_some_and(|(_, parts)| is_same_file(&split::part_path(&set, 0, parts), first))
        };
        let Some(input) = inputs.iter().filter(is_named_apart).find(is_replaced) else { return Ok(options.clone()) };
        let writes_parts = options.max_shard_size.is_some() || set != target;
        if writes_parts && !self.keeps_all() {
            bail!(
                InvalidArgument,
                "writing {} would remove the set {}; choose another name, or give that name for the input too",
                target.display(),
                input.name
            );
        }
        Ok(WriteOptions { spares_split_set: true, ..options.clone() })
    }

    /// As [`save`](Self::save), but adds to the file as [`WriteOptions::append`] does.
    ///
    /// # Errors
    ///
    /// As for [`save`](Self::save) and [`WriteOptions::append`].
    pub fn append(&self, inputs: &[Archive], path: impl AsRef<Path>, options: &WriteOptions) -> Result<Vec<String>> {
        let path = &*local_path(path.as_ref());
        let is_unnamed = inputs.iter().all(|input| input.root().tensor().is_some());
        let destination = Destination { path, options, is_atomic: !options.durability.direct, is_strict: self.strict };
        self.run(inputs, destination, |options, document| match self.dry_run {
            Some(_) => Ok(Vec::new()),
            None => options.append_document(path, document, is_unnamed),
        })
    }

    /// As [`save`](Self::save), but to a stream.
    ///
    /// # Errors
    ///
    /// As for [`save`](Self::save).
    pub fn write(&self, inputs: &[Archive], mut writer: impl Write, options: &WriteOptions) -> Result<Vec<String>> {
        let path = Path::new("");
        self.check_is_whole(inputs, path)?;
        let destination = Destination { path, options, is_atomic: false, is_strict: self.strict };
        self.run(inputs, destination, |options, document| match self.dry_run {
            Some(_) => options.check_document(path, document),
            None => options.write_document(&mut Output::stream(&mut writer), document),
        })
    }
}

pub(in crate::archive) fn is_same_file(first: &Path, second: &Path) -> bool {
    canonical_path(first).is_ok_and(|first| canonical_path(second).is_ok_and(|second| first == second))
}
