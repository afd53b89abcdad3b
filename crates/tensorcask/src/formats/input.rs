//! A file that is being opened, and the way to the files beside and within it.

use std::{
    cell::{Cell, OnceCell},
    fs::{File, Metadata},
    io::{self, Read},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Contents, Format, Match, OnDemand, detect, shards,
    tally::{Sizes, Tally},
};
use crate::{
    buffer::{MayMap, map_file},
    codec::Wrapper,
    dtype::DType,
    engine::Origin,
    error::{ErrorKind, Result, bail},
    limits::Limits,
    parallel::Workers,
    storage::{
        Region, Source, Spool, as_url, is_absence, leads_to,
        remote::{self, Remote},
        spare_descriptors,
    },
    tree::Value,
    zip::{Zip, is_zip},
};

const MOST_OPENED_AT_ONCE: usize = 32;
const HEAD: usize = 1024;
/// How deep files may lie within files, or be named by them.
const MOST_DEPTH: usize = 8;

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

#[derive(Clone)]
enum Neighbours {
    None,
    Folder(PathBuf),
    OfSource(Arc<dyn Source>),
    Remote(Remote),
}

pub(crate) struct Input<'a> {
    pub(crate) file: Region,
    /// The first kibibyte.
    pub(crate) head: Vec<u8>,
    /// For messages; empty for bytes and streams.
    pub(crate) name: String,
    pub(crate) settings: &'a Settings,
    /// The format that the user or the extension suggests. It only breaks ties.
    pub(crate) hint: Option<Format>,
    /// See `Archive::fingerprint`.
    pub(crate) version: Option<String>,
    /// The path of a local file, and what was there.
    local: Option<(PathBuf, Metadata)>,
    neighbours: Neighbours,
    /// How many more files could be kept open when this one was opened.
    spare_descriptors: u64,
    /// Whether the files that this one names are too many to keep open.
    closes_siblings: Cell<bool>,
    depth: usize,
    /// Whether it lies within another file.
    is_member: bool,
    limits: Limits,
    tally: Arc<Tally>,
    zip: OnceCell<Result<Zip>>,
}

/// The name that a lone tensor takes from its file.
pub(crate) fn stem_of(file: &str) -> String {
    let path = Path::new(file.strip_suffix(".gz").or(file.strip_suffix(".bz2")).unwrap_or(file));
    path.file_stem().map_or("array".into(), |stem| stem.to_string_lossy().into_owned())
}

impl<'a> Input<'a> {
    fn new(file: Region, name: String, neighbours: Neighbours, settings: &'a Settings) -> Result<Self> {
        let head = file.head(HEAD).map_err(|error| error.in_file(&name))?;
        let hint = settings.format.or_else(|| Format::from_path(&name));
        let tally = Arc::new(Tally::default());
        tally.add_file(file.len());
        Ok(Self {
            limits: settings.limits.for_file(file.len()),
            tally,
            is_member: false,
            file,
            head,
            name,
            settings,
            hint,
            version: None,
            local: None,
            neighbours,
            spare_descriptors: u64::MAX,
            closes_siblings: Cell::new(false),
            depth: 0,
            zip: OnceCell::new(),
        })
    }

    pub(crate) fn of_region(file: Region, settings: &'a Settings) -> Result<Self> {
        Self::new(file, String::new(), Neighbours::None, settings)
    }

    pub(crate) fn of_reader(reader: impl Read, settings: &'a Settings) -> Result<Self> {
        Self::of_region(Spool::drain(reader, &settings.workers.job(0))?, settings)
    }

    pub(crate) fn of_source(source: Arc<dyn Source>, settings: &'a Settings) -> Result<Self> {
        let name = source.name().to_owned();
        let file = Region::of_source(source.clone()).map_err(|error| error.in_file(&name))?;
        Self::new(file, name, Neighbours::OfSource(source), settings)
    }

    /// Opens a file, the model in a folder, or the sharded set that stands in for a missing file.
    pub(crate) fn of_path(path: &Path, settings: &'a Settings) -> Result<Self> {
        let open = || {
            if let Some(url) = as_url(path) {
                return Self::of_url(url, settings);
            }
            let index = shards::index_path(path);
            match File::open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && index.is_file() => {
                    Self::of_path(&index, settings)
                }
                Err(_) if path.is_dir() => Self::of_path(&shards::find_in_folder(path)?, settings),
                file => Self::of_file(file?, path, false, settings),
            }
        };
        open().map_err(|error| error.in_file(path.display()))
    }

    fn of_url(url: &str, settings: &'a Settings) -> Result<Self> {
        let _current = settings.workers.job(0).enter();
        let opened = remote::open(url).or_else(|error| {
            let is_web = url.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("http"));
            let (file, query) = url.split_at(url.find('?').filter(|_| is_web).unwrap_or(url.len()));
            // A store tells those who may not list it that a missing object is forbidden.
            let may_be_missing = error.kind() == ErrorKind::NotFound || (!is_web && is_absence(&error));
            if !(may_be_missing && shards::could_be_a_set(file)) {
                return Err(error);
            }
            remote::open(&format!("{file}{}{query}", shards::INDEX_SUFFIX)).map_err(|_| error)
        })?;
        Self::of_remote(opened, settings)
    }

    fn of_remote((file, remote): (Region, Remote), settings: &'a Settings) -> Result<Self> {
        let version = Some(format!("{} {}", file.len(), remote.tag()));
        Ok(Self { version, ..Self::new(file, remote.name(), Neighbours::Remote(remote), settings)? })
    }

    /// A zip file whose directory has been read.
    pub(super) fn of_zip(file: Region, name: String, zip: Zip, settings: &'a Settings) -> Result<Self> {
        Ok(Self { zip: OnceCell::from(Ok(zip)), ..Self::new(file, name, Neighbours::None, settings)? })
    }

    /// What the user should know about how the file was fetched.
    pub(crate) fn notice(&self) -> Option<&'static str> {
        if let Neighbours::Remote(remote) = &self.neighbours { remote.notice() } else { None }
    }

    fn of_file(file: File, path: &Path, closes: bool, settings: &'a Settings) -> Result<Self> {
        let (metadata, spare) = (file.metadata()?, spare_descriptors(&file));
        let region = match settings.map {
            _ if metadata.is_dir() => return Self::of_path(&shards::find_in_folder(path)?, settings),
            _ if !metadata.is_file() => Spool::drain(file, &settings.workers.job(0))?,
            Some(promise) if metadata.len() > 0 => Region::of_buffer(map_file(&file, path, promise)?),
            _ if closes || spare.is_none() => Region::of_closable_file(file, &metadata, path)?,
            _ => Region::of_file(file, &metadata),
        };
        // Links are not resolved: in a Hugging Face cache, the shards lie beside the link.
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        let changed = metadata.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        let version =
            changed.filter(|_| metadata.is_file()).map(|time| format!("{} {}", metadata.len(), time.as_nanos()));
        let local = metadata.is_file().then(|| (path.to_owned(), metadata));
        Ok(Self {
            version,
            local,
            spare_descriptors: spare.unwrap_or(0),
            ..Self::new(region, path.display().to_string(), Neighbours::Folder(folder), settings)?
        })
    }

    /// Says that an append in place leaves `data` as it is, so that its readers can go on.
    pub(super) fn may_grow(&self, data: Range<u64>) -> Result<()> {
        if self.local.is_some() { self.file.may_grow(data) } else { Ok(()) }
    }

    /// Whether the path now leads to another file, or to none.
    pub(crate) fn is_replaced(&self) -> bool {
        self.local.as_ref().is_some_and(|(path, opened)| !leads_to(path, opened))
    }

    /// The limits for this file. Those for a whole set are in `settings`.
    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The contents of a wrapper in this file.
    pub(super) fn unpack(&self, wrapper: Wrapper, packed: &Region) -> Result<impl Read> {
        Ok(self.tally.unpacking(wrapper.unwrap(packed.stream()?)?, &self.settings.limits))
    }

    /// The directory, if this is a zip file. It is read once, however many formats look at it.
    pub(crate) fn zip(&self) -> Result<&Zip> {
        self.zip.get_or_init(|| Zip::open(&self.file, self.limits())).as_ref().map_err(Clone::clone)
    }

    fn nested(&self, inner: Self) -> Result<Self> {
        if self.depth >= MOST_DEPTH {
            bail!(LimitExceeded, "files lie within or refer to each other more than {MOST_DEPTH} deep");
        }
        if !inner.is_member {
            self.tally.add_file(inner.file.len());
        }
        Ok(Self { depth: self.depth + 1, tally: self.tally.clone(), ..inner })
    }

    /// A file that this one holds.
    pub(crate) fn member(&self, name: String, file: Region) -> Result<Self> {
        let inner = Self::new(file, name, Neighbours::None, self.settings)?;
        self.nested(Self { is_member: true, limits: self.limits, ..inner })
    }

    /// Says that `count` files that this one names will be in use together. If they cannot all be kept open, none is,
    /// which leaves the descriptors to the files and sets that can.
    pub(crate) fn expect_siblings(&self, count: usize) {
        self.closes_siblings.set(count as u64 > self.spare_descriptors);
    }

    /// A file that this one names. The name cannot lead out of the folder.
    pub(crate) fn sibling(&self, name: &str) -> Result<Self> {
        shards::check_stays_in_folder(name)?;
        let open = || match &self.neighbours {
            Neighbours::None => bail!(Unsupported, "it needs this file beside it, so it must be opened by its path"),
            Neighbours::OfSource(source) => Self::of_source(source.sibling(name)?.into(), self.settings),
            Neighbours::Remote(remote) => Self::of_remote(remote.sibling(name)?, self.settings),
            Neighbours::Folder(folder) => {
                let path = folder.join(name);
                // Opening a pipe would wait for ever.
                if !path.metadata()?.is_file() {
                    bail!(Corrupt, "it is no regular file");
                }
                Self::of_file(File::open(&path)?, &path, self.closes_siblings.get(), self.settings)
            }
        };
        self.nested(open().map_err(|error| error.context(format_args!("its part {name}")))?)
    }

    /// As [`sibling`](Self::sibling) for each name. Remote files are opened several at a time.
    pub(crate) fn siblings(&self, names: &[&str]) -> Result<Vec<Self>> {
        self.expect_siblings(names.len());
        let Neighbours::Remote(remote) = &self.neighbours else {
            return names.iter().map(|name| self.sibling(name)).collect();
        };
        names.iter().try_for_each(|name| shards::check_stays_in_folder(name))?;
        let mut opened: Vec<_> = names.iter().map(|&name| (name, None)).collect();
        let job = Workers { threads: MOST_OPENED_AT_ONCE, ..self.settings.workers.clone() }.job(0);
        job.for_each(opened.iter_mut().collect(), u64::MAX, |(name, place)| {
            *place = Some(remote.sibling(name).map_err(|error| error.context(format_args!("its part {name}")))?);
            Ok(())
        })?;
        opened
            .into_iter()
            .filter_map(|(_, opened)| opened)
            .map(|opened| self.nested(Self::of_remote(opened, self.settings)?))
            .collect()
    }

    /// Finds out the format and reads the index.
    pub(crate) fn read(&self) -> Result<(Format, Contents)> {
        let current = (self.file.is_remote() || matches!(self.neighbours, Neighbours::Remote(_)))
            .then(|| self.settings.workers.job(0).enter());
        if current.is_some()
            && is_zip(&self.head)
            && let Ok(zip) = self.zip()
        {
            zip.expect_headers();
        }
        let (format, mut contents) = detect::read(self).map_err(|error| error.in_file(&self.name))?;
        let (limits, sizes) = (&self.settings.limits, Sizes::of(&contents.root));
        self.tally.check_names(sizes, limits).map_err(|error| error.in_file(&self.name))?;
        if format.handler().accounts_for_tensors() && self.is_bare(format) {
            self.tally.add_accounted(&mut contents.root, sizes, &self.limits);
        }
        if self.depth == 0 {
            contents.vouched = Some(self.tally.bound_tensors(&mut contents.root, sizes, limits));
        }
        label(&mut contents.root, &self.origin(), &stem_of(&self.name));
        Ok((format, contents))
    }

    /// Whether the stored bytes themselves are of `format`, and not a wrapper or an index around such files.
    fn is_bare(&self, format: Format) -> bool {
        !self.is_member && format.handler().probe(self) == Match::Yes
    }

    /// See [`Handler::read_on_demand`](super::Handler::read_on_demand).
    pub(crate) fn read_on_demand(&self) -> Option<(Format, Contents, Arc<dyn OnDemand>)> {
        let _current = self.file.is_remote().then(|| self.settings.workers.job(0).enter());
        let format = detect::sure_format(self)?;
        format.handler().read_on_demand(self).map(|(contents, root)| (format, contents, root))
    }

    pub(super) fn origin(&self) -> Arc<Origin> {
        let Settings { skips_checksums, workers, .. } = self.settings;
        Arc::new(Origin {
            file: self.name.clone(),
            verify: !skips_checksums,
            workers: workers.clone(),
            limits: self.limits,
        })
    }
}

/// Tells each tensor, readable or not, its file and its name.
pub(super) fn label(root: &mut Value, origin: &Arc<Origin>, stem: &str) {
    /// Gives whether all are readable.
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
