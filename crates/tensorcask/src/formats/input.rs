//! A file that is being opened, and the way to the files beside and within it.

use std::{
    any::Any,
    cell::OnceCell,
    collections::HashSet,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Document, Format, Match, OnDemand, detect,
    expansion::{ExpansionBudget, Sizes},
    shards,
};
use crate::{
    buffer::MayMap,
    codec::Wrapper,
    dtype::DType,
    engine::Origin,
    error::{Result, bail, err},
    limits::Limits,
    parallel::{Job, Workers},
    storage::{Entry, Location, Object, Region, Source, Spool, Store},
    tree::Value,
    zip::{Zip, is_zip},
};

const HEAD: usize = 1024;
/// How deep files may lie within files, or be named by them.
const MAX_DEPTH: usize = 8;

/// How the user asked for files to be opened.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) format: Option<Format>,
    pub(crate) limits: Limits,
    pub(crate) skips_checksums: bool,
    pub(crate) workers: Workers,
    pub(crate) map: Option<MayMap>,
    pub(crate) void_as: Option<DType>,
}

/// Where an input lies.
#[derive(Clone)]
pub(super) enum Place {
    /// Bytes or a stream of the user's.
    Nowhere,
    /// Within another file.
    Member,
    /// The file `key` in `store`.
    File { store: Arc<dyn Store>, key: PathBuf, object: Object },
    /// The input is this folder, and has no bytes of its own.
    Folder(Arc<dyn Store>),
}

/// What an input shares with the files that it holds or names.
#[derive(Clone)]
struct Bounds {
    limits: Limits,
    budget: Arc<ExpansionBudget>,
    depth: usize,
}

/// A file or a folder that is being opened.
pub(crate) struct Input<'a> {
    pub(crate) file: Region,
    /// The first kibibyte.
    pub(crate) head: Vec<u8>,
    /// For messages; empty for bytes and streams.
    pub(crate) name: String,
    pub(crate) settings: &'a Settings,
    /// The format that the user or the extension suggests. It only breaks ties.
    pub(crate) hint: Option<Format>,
    place: Place,
    bounds: Bounds,
    zip: OnceCell<Result<Zip>>,
    /// What its format has read beside the document, and needs again for an append.
    pub(super) index: OnceCell<Box<dyn Any + Send>>,
    /// For a folder, what has come of fetching each format's markers.
    pub(super) markers: Vec<(&'static str, Result<Option<Object>>)>,
    entries: OnceCell<Result<Option<Vec<Entry>>>>,
    /// That of the reads from `file`, for as long as it is being opened.
    opening: Job,
}

/// What it takes to read an input again after it has been opened.
pub(super) struct Reopener {
    file: Region,
    name: String,
    place: Place,
    settings: Settings,
}

impl Reopener {
    pub(super) fn open(&self) -> Result<Input<'_>> {
        Input::new(self.file.clone(), self.name.clone(), self.place.clone(), &self.settings)
    }
}

/// The name that a lone tensor takes from its file.
pub(crate) fn stem_of(file: &str) -> String {
    let path = Path::new(file.strip_suffix(".gz").or(file.strip_suffix(".bz2")).unwrap_or(file));
    path.file_stem().map_or("array".into(), |stem| stem.to_string_lossy().into_owned())
}

impl<'a> Input<'a> {
    pub(super) fn new(file: Region, name: String, place: Place, settings: &'a Settings) -> Result<Self> {
        let opening = settings.workers.job(0);
        let file = file.in_job(&opening);
        let head = file.head(HEAD).map_err(|error| error.in_file(&name))?;
        let hint = settings.format.or_else(|| Format::from_path(&name));
        let bounds = Bounds { limits: settings.limits.for_file(file.len()), budget: Arc::default(), depth: 0 };
        bounds.budget.add_file(file.len());
        Ok(Self {
            file,
            head,
            name,
            settings,
            hint,
            place,
            bounds,
            zip: OnceCell::new(),
            index: OnceCell::new(),
            markers: Vec::new(),
            entries: OnceCell::new(),
            opening,
        })
    }

    pub(super) fn of_object(
        store: &Arc<dyn Store>,
        key: &Path,
        object: Object,
        settings: &'a Settings,
    ) -> Result<Self> {
        let (file, name) = (object.bytes.clone(), store.name(key));
        Self::new(file, name, Place::File { store: store.clone(), key: key.into(), object }, settings)
    }

    pub(crate) fn of_region(file: Region, settings: &'a Settings) -> Result<Self> {
        Self::new(file, String::new(), Place::Nowhere, settings)
    }

    pub(crate) fn of_reader(reader: impl Read, settings: &'a Settings) -> Result<Self> {
        Self::of_region(Spool::drain(reader, &settings.workers.job(0))?, settings)
    }

    pub(crate) fn of_source(source: Arc<dyn Source>, settings: &'a Settings) -> Result<Self> {
        let name = source.name().to_owned();
        let (object, store) = Location::of_source(source).map_err(|error| error.in_file(&name))?;
        let key = Path::new(&name).file_name().unwrap_or_default().into();
        Self::new(object.bytes.clone(), name, Place::File { store, key, object }, settings)
    }

    /// A zip file whose directory has been read.
    pub(super) fn of_zip(file: Region, name: String, zip: Zip, settings: &'a Settings) -> Result<Self> {
        let input = Self::new(file, name, Place::Nowhere, settings)?;
        Ok(Self { zip: OnceCell::from(Ok(zip.with_file(input.file.clone()))), ..input })
    }

    fn job(&self) -> Job {
        self.settings.workers.job(0)
    }

    fn object(&self) -> Option<&Object> {
        if let Place::File { object, .. } = &self.place { Some(object) } else { None }
    }

    /// The folder that this input is, if it is one.
    pub(crate) fn folder(&self) -> Option<&Arc<dyn Store>> {
        if let Place::Folder(store) = &self.place { Some(store) } else { None }
    }

    /// One of the [markers](crate::storage::FolderLayout::markers) of this folder, as it was when that was opened.
    /// `None` if it is not known whether there is one.
    pub(crate) fn marker(&self, name: &str) -> Option<Option<Object>> {
        self.markers.iter().find(|(known, _)| *known == name)?.1.clone().ok()
    }

    /// Counts a file that the format has read by itself, and returns the limits for it.
    pub(super) fn count_file(&self, len: u64) -> Limits {
        if self.folder().is_none() {
            return self.bounds.limits;
        }
        self.bounds.budget.add_file(len);
        self.settings.limits.for_file(len)
    }

    /// The format of this folder, if it is one that has a format.
    pub(crate) fn folder_format(&self) -> Option<Format> {
        self.folder().and_then(|_| detect::sure_format(self))
    }

    /// What lies right within this folder, unless it is none or cannot be listed. It is listed once.
    pub(super) fn entries(&self) -> Result<Option<&[Entry]>> {
        let list = || self.folder().map_or(Ok(None), |store| store.list(&self.job()));
        self.entries.get_or_init(list).as_ref().map(Option::as_deref).map_err(Clone::clone)
    }

    /// The name of the file within its folder.
    pub(super) fn file_name(&self) -> String {
        let path = if let Place::File { key, .. } = &self.place { key } else { Path::new(&self.name) };
        path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// See `Archive::fingerprint`.
    pub(crate) fn version(&self) -> Option<&str> {
        // That of a folder lies in the versions of its files.
        self.folder().map(|_| "").or(self.object().and_then(|object| object.version.as_deref()))
    }

    /// What the user should know about how the file was fetched.
    pub(crate) fn notice(&self) -> Option<&'static str> {
        self.object()?.notice
    }

    /// Returns `true` if an append may change the file in place while it is open, and reads would notice.
    pub(super) fn can_grow(&self) -> bool {
        self.object().is_some_and(Object::can_grow)
    }

    /// Returns `true` if the path now leads to another file, or to none.
    pub(crate) fn is_replaced(&self) -> bool {
        self.object().is_some_and(Object::is_replaced) || self.folder().is_some_and(|folder| folder.is_replaced())
    }

    /// The limits for this file. Those for a whole set are in `settings`.
    pub(crate) fn limits(&self) -> &Limits {
        &self.bounds.limits
    }

    /// The contents of a wrapper in this file.
    pub(super) fn unpack(&self, wrapper: Wrapper, packed: &Region) -> Result<impl Read> {
        Ok(self.bounds.budget.unpacking(wrapper.unwrap(packed.stream()?)?, &self.settings.limits))
    }

    /// The directory, if this is a zip file. It is read once, however many formats look at it.
    pub(crate) fn zip(&self) -> Result<&Zip> {
        // An append may cut the file before its directory while that is being read.
        let file = self.object().and_then(|object| object.unmapped.as_ref()).unwrap_or(&self.file);
        let open = || Ok(Zip::open(file, self.limits())?.with_file(self.file.clone()));
        self.zip.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    fn is_member(&self) -> bool {
        matches!(self.place, Place::Member)
    }

    /// Counts `inner` against this input's bounds.
    fn nested(&self, mut inner: Self) -> Result<Self> {
        if self.bounds.depth >= MAX_DEPTH {
            bail!(LimitExceeded, "files lie within or refer to each other more than {MAX_DEPTH} deep");
        }
        let limits = if inner.is_member() {
            self.bounds.limits
        } else {
            self.bounds.budget.add_file(inner.file.len());
            inner.bounds.limits
        };
        inner.bounds = Bounds { limits, budget: self.bounds.budget.clone(), depth: self.bounds.depth + 1 };
        Ok(inner)
    }

    /// A file that this one holds.
    pub(crate) fn member(&self, name: String, file: Region) -> Result<Self> {
        self.nested(Self::new(file, name, Place::Member, self.settings)?)
    }

    /// The store in which the files that this input names lie, and the key of `name` in it.
    fn locate(&self, name: &str) -> Result<(&Arc<dyn Store>, PathBuf)> {
        shards::check_stays_in_folder(name)?;
        match &self.place {
            Place::File { store, key, .. } => Ok((store, key.with_file_name(name))),
            Place::Folder(store) => Ok((store, name.into())),
            Place::Nowhere | Place::Member => {
                bail!(Unsupported, "its part {name}: it needs this file beside it, so it must be opened by its path")
            }
        }
    }

    /// Says that `count` files that this one names will be in use together.
    pub(crate) fn expect_siblings(&self, count: usize) {
        if let Place::File { store, .. } | Place::Folder(store) = &self.place {
            store.will_open(count);
        }
    }

    /// A file beside this one, or within this folder. The name cannot lead out of there.
    pub(crate) fn sibling(&self, name: &str) -> Result<Self> {
        let (store, key) = self.locate(name)?;
        self.opened_sibling(name, store.open_file(&key, &self.job()))
    }

    /// As [`sibling`](Self::sibling) for each name. Remote files are opened several at a time.
    pub(crate) fn siblings(&self, names: &[&str]) -> Result<Vec<Self>> {
        self.try_siblings(names)?.into_iter().collect()
    }

    /// As [`siblings`](Self::siblings), with an outcome for each.
    pub(super) fn try_siblings(&self, names: &[&str]) -> Result<Vec<Result<Self>>> {
        let located: Vec<_> = names.iter().map(|name| self.locate(name)).collect::<Result<_>>()?;
        let Some((store, _)) = located.first() else { return Ok(Vec::new()) };
        let keys: Vec<&Path> = located.iter().map(|(_, key)| &**key).collect();
        let opened = store.open_many(&keys, &self.job())?;
        Ok(names.iter().zip(opened).map(|(name, object)| self.opened_sibling(name, object)).collect())
    }

    /// The bytes of files that this one names for its data, each with its own outcome, and a hash of their versions.
    /// Not even a link leads out of the folder, except as those of the hub's cache do.
    pub(super) fn data_files(&self, names: &[&str]) -> Result<(Vec<Result<Region>>, u32)> {
        let (Place::File { store, object: own, .. }, true) = (&self.place, !names.is_empty()) else {
            let error = err!(Unsupported, "it must lie beside the model, so that must be opened by its path");
            return Ok((vec![Err(error); names.len()], 0));
        };
        let located: Vec<_> = names.iter().map(|name| self.locate(name).map(|(_, key)| key)).collect();
        let keys: Vec<&Path> = located.iter().flatten().map(PathBuf::as_path).collect();
        let (mut opened, mut versions) = (store.open_many(&keys, &self.job())?.into_iter(), crc32fast::Hasher::new());
        let (boundary, mut counted) = (own.boundary(), HashSet::new());
        let mut admit = |key: &Result<PathBuf>| {
            let key = key.as_ref().map_err(Clone::clone)?;
            let object = opened.next().unwrap_or_else(|| Err(err!(Io, "it was not opened")))?;
            // A file counts once, under however many names.
            if counted.insert(boundary.admit(&object)?.unwrap_or_else(|| key.components().collect())) {
                self.bounds.budget.add_file(object.bytes.len());
            }
            versions.update(object.version.unwrap_or_default().as_bytes());
            Ok(object.bytes)
        };
        let files = located.iter().map(&mut admit).collect();
        Ok((files, versions.finalize()))
    }

    fn opened_sibling(&self, name: &str, object: Result<Object>) -> Result<Self> {
        let (store, key) = self.locate(name)?;
        let input = object.and_then(|object| Self::of_object(store, &key, object, self.settings));
        self.nested(input.map_err(|error| error.context(format_args!("its part {name}")))?)
    }

    /// Finds out the format and reads the index.
    pub(crate) fn read(&self) -> Result<(Format, Document)> {
        if self.file.prefetches()
            && is_zip(&self.head)
            && let Ok(zip) = self.zip()
            && super::zip_folder::ZipFolder::root_with(zip, &Format::folder_markers()).is_none()
        {
            zip.prefetch_headers(&self.opening);
        }
        let (format, document) = detect::read(self).map_err(|error| error.in_file(&self.name))?;
        Ok((format, self.bounded(format, document)?))
    }

    /// Holds a document that was read from this input to the limits, and tells its tensors where they come from.
    pub(super) fn bounded(&self, format: Format, mut document: Document) -> Result<Document> {
        let (limits, sizes) = (&self.settings.limits, Sizes::of(&document.root));
        self.bounds.budget.check_names(sizes, limits).map_err(|error| error.in_file(&self.name))?;
        if format.info().accounts_for_tensors && self.is_bare(format) {
            self.bounds.budget.add_accounted(&mut document.root, sizes, self.limits());
        }
        if self.bounds.depth == 0 {
            document.provenance.max_tensor_bytes =
                Some(self.bounds.budget.bound_tensors(&mut document.root, sizes, limits));
        }
        label(&mut document.root, &self.origin(), &stem_of(&self.name));
        Ok(document)
    }

    pub(super) fn reopener(&self) -> Reopener {
        let (file, name, place) = (self.file.clone(), self.name.clone(), self.place.clone());
        Reopener { file, name, place, settings: self.settings.clone() }
    }

    /// Whether the stored bytes themselves are of `format`, and not a wrapper or an index around such files.
    fn is_bare(&self, format: Format) -> bool {
        !self.is_member() && format.handler().probe(self) == Match::Yes
    }

    /// See [`Handler::read_on_demand`](super::Handler::read_on_demand).
    pub(crate) fn read_on_demand(&self) -> Option<(Format, Document, Arc<dyn OnDemand>)> {
        let format = detect::sure_format(self)?;
        format.handler().read_on_demand(self).map(|(document, root)| (format, document, root))
    }

    pub(super) fn origin(&self) -> Arc<Origin> {
        let Settings { skips_checksums, workers, .. } = self.settings;
        Arc::new(Origin {
            file: self.name.clone(),
            is_memory: false,
            verify: !skips_checksums,
            workers: workers.clone(),
            limits: self.bounds.limits,
        })
    }
}

/// Tells each tensor, readable or not, its file and its name.
pub(super) fn label(root: &mut Value, origin: &Arc<Origin>, stem: &str) {
    /// Returns whether all are readable.
    fn label_readable(value: &Value, origin: &Arc<Origin>, name: &str) -> bool {
        let and = |all: bool, part: &Value| label_readable(part, origin, name) && all;
        match value {
            Value::Tensor(tensor) => {
                tensor.label(origin, name);
                true
            }
            Value::Map(map) => map.iter().map(|(_, part)| part).fold(true, and),
            Value::List(items) => items.iter().fold(true, and),
            other => !matches!(other, Value::Unreadable(_)),
        }
    }
    // A walk that may change the tree copies the maps that are shared, so it is made only for errors.
    let mut are_readable = true;
    root.for_each_leaf(stem, '/', &mut |name, value| are_readable &= label_readable(value, origin, name));
    if are_readable {
        return;
    }
    // This fails only if the visit does.
    let _ = root.retain_leaves(stem, &mut |name, value| {
        value.for_each_stored_tensor(&mut |stored| {
            if let Value::Unreadable(error) = stored {
                *error = error.clone().in_tensor(name).in_file(&origin.file);
            }
        });
        Ok(true)
    });
}
