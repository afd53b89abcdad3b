//! The files of a converted model, and the one transaction that puts them among those that its folder has.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::IndexSet;

use crate::{
    archive::WriteOptions,
    error::{Error, Result},
    formats::{Document, Format, Plan, shards::single_path},
    parallel::Job,
    storage::{self, Commit, Index, NewFolders, Output, Pass, Store},
};

/// What a new file is made of.
pub(super) enum Content {
    Copy { store: Arc<dyn Store>, name: String },
    Text(String),
    Weights(Format, Box<Document>),
}

type IndexText = Box<dyn Fn(&[String]) -> String>;

/// The weights of one part of a model.
pub(super) struct Set {
    pub(super) files: Vec<(String, Content)>,
    /// Its key, and its text given the names under which the files are found.
    pub(super) index: Option<(String, IndexText)>,
}

/// What a conversion does to the target. Keys are paths within that.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) companions: Vec<(String, Content)>,
    pub(super) sets: Vec<Set>,
    /// Old files that new ones replace, or that a loader would take in their place.
    pub(super) old: Vec<String>,
    /// Whether a companion is replaced by one that does not go with the old weights, as another tokenizer does not.
    pub(super) changes_meaning: bool,
}

fn copy(store: &dyn Store, name: &str, output: &mut Output<'_>, job: &Job) -> Result<()> {
    let in_source = |error: Error| error.in_file(store.name(name.as_ref()));
    let file = store.open_file(name.as_ref(), job).map_err(in_source)?.bytes;
    file.prefetch(0..file.len(), job);
    let mut failed_write = None;
    let write = |piece: &[u8]| output.write(piece).inspect_err(|error| failed_write = Some(error.clone()));
    let copied = file.for_each_piece(Pass { whole: true, verify: true, job }, write);
    copied.map_err(|error| failed_write.unwrap_or_else(|| in_source(error)))
}

impl Changes {
    /// The plan of each file of weights, and what the format leaves out.
    fn plans(&self, folder: &Path, options: &WriteOptions) -> Result<(HashMap<&str, Plan<'_>>, IndexSet<String>)> {
        let (mut plans, mut losses) = (HashMap::new(), IndexSet::new());
        for (key, content) in self.sets.iter().flat_map(|set| &set.files) {
            let Content::Weights(format, document) = content else { continue };
            let mut plan = format.plan(document).map_err(|error| error.in_file(folder.join(key).display()))?;
            losses.extend(options.accept(std::mem::take(&mut plan.losses))?);
            plans.insert(&**key, plan);
        }
        Ok((plans, losses))
    }

    /// Returns what the format would leave out, and writes nothing.
    pub(super) fn check(&self, folder: &Path, options: &WriteOptions) -> Result<Vec<String>> {
        Ok(self.plans(folder, options)?.1.into_iter().collect())
    }

    fn tensor_bytes(&self) -> u64 {
        let bytes = |(_, content): &(String, Content)| match content {
            Content::Weights(_, document) => document.root.tensor_bytes(),
            _ => 0,
        };
        self.sets.iter().flat_map(|set| &set.files).map(bytes).fold(0, u64::saturating_add)
    }

    /// Writes all new files before any old one goes, and returns what the format has left out.
    ///
    /// One set of weights is then replaced as any set is, so that the old model or the new one loads at every moment.
    /// Where more must change together, the old weights go first and the new ones come last, and nothing loads between.
    pub(super) fn apply(&self, folder: &Path, options: &WriteOptions) -> Result<Vec<String>> {
        let (mut plans, losses) = self.plans(folder, options)?;
        let job = options.workers.job(self.tensor_bytes());
        let old_files = || Ok(self.old.iter().map(|key| folder.join(key)).collect::<Vec<PathBuf>>());
        let mut folders = NewFolders::default();
        folders.create(folder)?;
        let first =
            self.sets.first().and_then(|set| set.index.as_ref().map(|it| &it.0).or(set.files.first().map(|it| &it.0)));
        let known_as = single_path(&folder.join(first.map_or("", String::as_str)));
        let transaction = storage::begin(&known_as, options.durability, &old_files, &job)?;
        let only_set = match &self.sets[..] {
            [set] if !self.changes_meaning && (transaction.can_rename() || set.index.is_none()) => Some(set),
            _ => None,
        };
        let mut write = |key: &str, content: &Content| {
            let path = folder.join(key);
            let write = |output: &mut Output<'_>| match content {
                Content::Copy { store, name } => copy(&**store, name, output, &job),
                Content::Text(text) => output.write(text.as_bytes()),
                Content::Weights(..) => plans.remove(key).map_or(Ok(()), |plan| (plan.write)(output, &job)),
            };
            let created =
                folders.create(path.parent().unwrap_or(folder)).and_then(|()| transaction.create_member(&path));
            created.and_then(|file| file.fill(write)).map_err(|error| error.in_file(path.display()))
        };
        self.companions.iter().try_for_each(|(key, content)| write(key, content))?;
        for set in &self.sets {
            set.files.iter().try_for_each(|(key, content)| write(key, content))?;
            if let Some((key, text)) = set.index.as_ref().filter(|_| only_set.is_none()) {
                let names = set.files.iter().map(|(key, _)| key.rsplit('/').next().unwrap_or(key).to_owned());
                write(key, &Content::Text(text(&names.collect::<Vec<_>>())))?;
            }
        }
        job.finish()?;
        let commit = Commit { old_files: Some(&old_files), is_numbered: only_set.is_none(), ..Commit::default() };
        match only_set.and_then(|set| set.index.as_ref()) {
            Some((key, text)) => {
                let text = |files: &[String]| text(&files[self.companions.len()..]);
                transaction.commit(Commit { index: Some(Index { path: &folder.join(key), text: &text }), ..commit })?;
            }
            None => transaction.commit(commit)?,
        }
        Ok(losses.into_iter().collect())
    }
}
