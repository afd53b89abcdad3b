//! Where a shard is, and the one way to its bytes.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use md5::{Digest, Md5};

use crate::{
    codec::Wrapper,
    error::{Result, bail, err},
    formats::{
        Input, Settings,
        tar::{Feed, wids},
    },
    storage::{Region, display_name, is_special},
};

type Pipe = Box<dyn Read + Send>;

pub(super) struct Shard {
    /// For messages and for samples.
    pub(super) name: Arc<str>,
    /// Of the shard, or of the index that lists it.
    path: Arc<Path>,
    listed: Option<wids::Listed>,
    /// That of the index, when it was read.
    version: Option<String>,
    /// A stream that stands in for the path, until it is taken.
    reader: Option<Mutex<Option<Pipe>>>,
}

/// A shard as it is stored, which may be compressed.
pub(super) enum Opened {
    File(ShardFile),
    Pipe(Pipe),
}

/// A shard that can be read more than once.
#[derive(Clone)]
pub(super) struct ShardFile {
    pub(super) file: Region,
    pub(super) wrapper: Option<Wrapper>,
    /// See `Archive::fingerprint`.
    pub(super) version: Option<Arc<str>>,
    verifies: bool,
    /// The MD5 sum that reading it to its end must give.
    md5sum: Option<String>,
}

fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn is_pipe(path: &Path) -> bool {
    is_standard_input(path) || is_special(path)
}

impl Shard {
    /// The shard at `path`, or those of the index there. Only a path that `is_alone` or ends in .json is looked into,
    /// so that a long list costs nothing before it is read.
    pub(super) fn list(path: PathBuf, is_alone: bool) -> Result<Vec<Self>> {
        let (name, path): (String, Arc<Path>) = (display_name(&path), path.into());
        if name.starts_with("pipe:") {
            bail!(Unsupported, "{name:?} is a command, and none is run; run it yourself, and read its output");
        }
        let (is_json, settings) = (name.ends_with(".json"), Settings::default());
        if (is_json || is_alone) && !is_pipe(&path) {
            match Input::of_path(&path, &settings) {
                Ok(index) if is_json || wids::is_index(&index.head) => {
                    let folder = path.parent().unwrap_or(Path::new(""));
                    let shard = |listed: wids::Listed| {
                        let name = display_name(folder.join(&listed.url)).into();
                        Self {
                            name,
                            path: path.clone(),
                            listed: Some(listed),
                            version: index.version().map(str::to_owned),
                            reader: None,
                        }
                    };
                    return Ok(wids::list(&index)?.into_iter().map(shard).collect());
                }
                Err(error) if is_json => return Err(error),
                _ => {}
            }
        }
        Ok(vec![Self { name: name.into(), path, listed: None, version: None, reader: None }])
    }

    pub(super) fn of_reader(reader: Pipe) -> Self {
        Self {
            name: "".into(),
            path: Path::new("-").into(),
            listed: None,
            version: None,
            reader: Some(Mutex::new(Some(reader))),
        }
    }

    /// The number of samples, if an index states it.
    pub(super) fn stated_count(&self) -> Option<u64> {
        self.listed.as_ref().map(|listed| listed.nsamples)
    }

    /// Fails for a shard that can be read only once.
    pub(super) fn expect_file(&self) -> Result<()> {
        if is_pipe(&self.path) {
            return Err(err!(Unsupported, "a pipe can be read only once, so it has no length").in_file(&self.name));
        }
        Ok(())
    }

    pub(super) fn open(&self, settings: &Settings) -> Result<Opened> {
        if let Some(reader) = &self.reader {
            // Whoever holds the lock is taking the stream.
            let pipe = reader.try_lock().ok().and_then(|mut pipe| pipe.take());
            return pipe.map(Opened::Pipe).ok_or_else(|| err!(Unsupported, "the stream has been read already"));
        } else if is_standard_input(&self.path) {
            return Ok(Opened::Pipe(Box::new(io::stdin())));
        } else if is_pipe(&self.path) {
            return Ok(Opened::Pipe(Box::new(File::open(&self.path)?)));
        }
        let mut input = Input::of_path(&self.path, settings)?;
        if let Some(listed) = &self.listed {
            let shard = listed.open(&input);
            // A writer takes the index away first, so under an index that is still there, the shard is its own.
            if !settings.skips_checksums && (input.version() != self.version.as_deref() || input.is_replaced()) {
                bail!(Io, "its index has been written to since it was opened; open it again");
            }
            input = shard?;
        }
        let (wrapper, verifies) = (Wrapper::of(&input.head), !settings.skips_checksums);
        let version = input.version().map(Arc::from);
        Ok(Opened::File(ShardFile { file: input.file, wrapper, version, verifies, md5sum: None }))
    }

    /// For reading all of the shard, so that the MD5 sum in its index is due.
    pub(super) fn open_checked(&self, settings: &Settings) -> Result<Opened> {
        let md5sum = self.listed.as_ref().and_then(|listed| listed.md5sum.clone());
        Ok(match self.open(settings)? {
            Opened::File(file) if file.verifies => Opened::File(ShardFile { md5sum, ..file }),
            opened => opened,
        })
    }
}

impl ShardFile {
    /// The bytes of the tar file, without a look at its MD5 sum.
    pub(super) fn feed(&self) -> Result<Feed> {
        Ok(match self.wrapper {
            None => Feed::of_file(self.file.clone()).verifying(self.verifies),
            Some(wrapper) => Feed::of_stream(wrapper.unwrap(self.file.stream()?)?),
        })
    }

    /// Some bytes of a plain tar file.
    pub(super) fn part(&self, start: u64, end: u64) -> Result<Feed> {
        Ok(Feed::of_part(self.file.part(start, end - start)?).verifying(self.verifies))
    }
}

impl Opened {
    /// The bytes of the tar file.
    pub(super) fn into_feed(self) -> Result<Feed> {
        match self {
            Self::File(ShardFile { file, md5sum: Some(stated), .. }) => {
                Self::Pipe(Box::new(Summed { stream: file.stream()?, sum: Md5::new(), stated })).into_feed()
            }
            Self::File(file) => file.feed(),
            Self::Pipe(mut pipe) => {
                let mut head = Vec::new();
                pipe.by_ref().take(Wrapper::MAGIC_LEN as u64).read_to_end(&mut head)?;
                let wrapper = Wrapper::of(&head);
                let whole = io::Cursor::new(head).chain(pipe);
                Ok(match wrapper {
                    Some(wrapper) => Feed::of_stream(wrapper.unwrap(whole)?),
                    None => Feed::of_stream(whole),
                })
            }
        }
    }
}

/// A stream that fails at its end unless it has the stated MD5 sum.
struct Summed<R> {
    stream: R,
    sum: Md5,
    stated: String,
}

impl<R: Read> Read for Summed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.stream.read(buffer)?;
        self.sum.update(&buffer[..len]);
        if len == 0 && !buffer.is_empty() {
            let found: String = self.sum.clone().finalize().iter().map(|byte| format!("{byte:02x}")).collect();
            if !found.eq_ignore_ascii_case(&self.stated) {
                return Err(err!(Checksum, "its MD5 checksum is {found}, but its index says {}", self.stated).into());
            }
        }
        Ok(len)
    }
}
