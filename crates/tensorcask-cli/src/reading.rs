//! The flags that say how to open a file, which all commands share.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use clap::Args;
use tensorcask::{
    Archive, Comparison, Conversion, DType, Error, ErrorKind, Format, Index, Limits, OpenOptions, Result,
};

use crate::{progress::Bar, terminal};

#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub(crate) struct Reading {
    /// The format to prefer where the contents of an input fit several
    #[arg(long, value_name = "FORMAT")]
    pub(crate) input_format: Option<Format>,

    /// Read NumPy's void data as this dtype of the same size; NumPy saves bfloat16 as <V2
    #[arg(long, value_name = "DTYPE")]
    void_as: Option<DType>,

    /// Do not check checksums, to rescue what is left in a damaged file
    #[arg(long)]
    pub(crate) no_verify: bool,

    /// Change a limit: index_bytes (256MiB), rank (64), nesting (128), nodes (10M) or expanded_bytes (256MiB)
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_limit)]
    limit: Vec<(String, u64)>,

    /// The most threads to use; 0 stands for one a core
    #[arg(long, short = 'j', value_name = "N", default_value_t = 0)]
    pub(crate) threads: usize,
}

fn parse_limit(text: &str) -> Result<(String, u64), Box<dyn std::error::Error + Send + Sync>> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, such as index_bytes=1GiB")?;
    let (name, value) = (name.replace('-', "_"), tensorcask::parse_size(value)?);
    Limits::new().named(&name, value)?;
    Ok((name, value))
}

/// Calls a builder's method with each of the values, of which there may be none.
pub(crate) fn with<B, T>(builder: B, values: impl IntoIterator<Item = T>, set: impl FnMut(B, T) -> B) -> B {
    values.into_iter().fold(builder, set)
}

#[derive(Args)]
pub(crate) struct NameFilter {
    /// Keep only the names that match, or that have this prefix; may be repeated
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,

    /// Leave out the names that match, or that have this prefix; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
}

impl NameFilter {
    pub(crate) fn conversion(&self) -> Conversion {
        with(with(Conversion::new(), &self.only, Conversion::only), &self.exclude, Conversion::exclude)
    }

    pub(crate) fn comparison(&self) -> Comparison {
        with(with(Comparison::new(), &self.only, Comparison::only), &self.exclude, Comparison::exclude)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.only.is_empty() && self.exclude.is_empty()
    }
}

/// Converts a file that [`Reading::open`] has opened, and tells the user of patterns that match nothing.
pub(crate) fn apply(conversion: &Conversion, archive: &Archive) -> Result<Archive> {
    let converted = conversion.apply(std::slice::from_ref(archive))?;
    converted.warnings().iter().skip(archive.warnings().len()).for_each(|warning| terminal::warning(warning));
    Ok(converted)
}

/// The value of `--slice`.
#[derive(Clone)]
pub(crate) struct Slice(pub(crate) Vec<Index>);

impl std::str::FromStr for Slice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Index::parse(text).map(Self)
    }
}

/// Whether `path` stands for standard input or output.
pub(crate) fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

impl Reading {
    pub(crate) fn limits(&self) -> Result<Limits> {
        self.limit.iter().try_fold(Limits::new(), |limits, (name, value)| limits.named(name, *value))
    }

    pub(crate) fn options(&self, bar: Option<&Bar>) -> Result<OpenOptions> {
        let limits = self.limits()?;
        let options = OpenOptions::new().limits(limits).verify(!self.no_verify).threads(self.threads);
        let options = with(options, self.input_format, OpenOptions::format);
        let options = with(options, self.void_as.clone(), OpenOptions::void_as);
        Ok(with(options, bar.map(Bar::callback), OpenOptions::progress))
    }

    /// Opens a file or standard input. Reads of its tensors move `bar`.
    pub(crate) fn open_quietly(&self, path: &Path, bar: Option<&Bar>) -> Result<Archive> {
        let options = self.options(bar)?;
        match is_standard(path) {
            true if io::stdin().is_terminal() => {
                Err(Error::new(ErrorKind::InvalidArgument, "standard input is a terminal; pipe a file into it"))
            }
            true => options.open_reader(io::stdin().lock()),
            false => options.open(path),
        }
    }

    /// As [`open_quietly`](Self::open_quietly), and tells the user what was skipped.
    pub(crate) fn open(&self, path: &Path, bar: Option<&Bar>) -> Result<Archive> {
        let archive = self.open_quietly(path, bar)?;
        archive
            .warnings()
            .iter()
            .for_each(|warning| terminal::warning(&format!("{}: {warning}", tensorcask::display_name(path))));
        Ok(archive)
    }
}
