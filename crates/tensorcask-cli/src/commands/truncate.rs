//! `tensorcask truncate`.

use std::path::PathBuf;

use clap::Args;
use tensorcask::WriteOptions;

use crate::{
    failure::{Failure, Outcome, SUCCESS},
    reading::{Reading, is_standard, with},
};

/// Keep only the first steps of a time series, to go on from a restart point
#[derive(Args)]
#[command(
    after_help = "A series is what convert --append --stack writes. Coordinates and other tensors stay as they are.

Examples:
  tensorcask truncate run.cask 500"
)]
pub(crate) struct Truncate {
    /// The file or the Zarr store to change
    file: PathBuf,

    /// How many steps to keep
    steps: usize,

    /// Do not wait for the disk
    #[arg(long)]
    no_sync: bool,

    #[command(flatten)]
    reading: Reading,
}

impl Truncate {
    pub(crate) fn run(&self) -> Outcome {
        if is_standard(&self.file) {
            return Err(Failure::Usage("standard input cannot be truncated; name a file".into()));
        }
        let options = WriteOptions::new().sync(!self.no_sync).threads(self.reading.threads);
        let options = with(options.limits(self.reading.limits()?), self.reading.input_format, WriteOptions::format);
        options.truncate(&self.file, self.steps)?;
        Ok(SUCCESS)
    }
}
