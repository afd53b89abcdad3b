//! One module for each command.

mod completions;
mod convert;
mod diff;
mod ls;
mod plot;
mod shard;
mod show;
mod stats;
mod truncate;
mod verify;

use clap::Subcommand;

use crate::{
    failure::{BAD_USAGE, FINDING, Outcome},
    terminal::Stdout,
};

#[derive(Subcommand)]
pub(crate) enum Command {
    Ls(ls::Ls),
    Show(show::Show),
    Convert(convert::Convert),
    Truncate(truncate::Truncate),
    Verify(verify::Verify),
    Stats(stats::StatsCommand),
    Diff(diff::DiffCommand),
    Plot(plot::PlotCommand),
    Shard(shard::Shard),
    Completions(completions::Completions),
}

impl Command {
    pub(crate) fn run(&self, out: &mut Stdout) -> Outcome {
        match self {
            Self::Ls(command) => command.run(out),
            Self::Show(command) => command.run(out),
            Self::Convert(command) => command.run(out),
            Self::Truncate(command) => command.run(),
            Self::Verify(command) => command.run(out),
            Self::Stats(command) => command.run(out),
            Self::Plot(command) => command.run(out),
            Self::Diff(command) => command.run(out),
            Self::Shard(command) => command.run(out),
            Self::Completions(command) => command.run(out),
        }
    }

    /// The exit status for a file that cannot be read.
    pub(crate) fn trouble_status(&self) -> u8 {
        // As in diff(1), where 1 means that the files differ.
        if matches!(self, Self::Diff(_)) { BAD_USAGE } else { FINDING }
    }
}
