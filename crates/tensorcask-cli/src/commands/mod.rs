//! One module for each command.

mod completions;
mod convert;
mod ls;
mod show;
mod verify;

use clap::Subcommand;

use crate::{
    failure::{FINDING, Outcome},
    terminal::Stdout,
};

#[derive(Subcommand)]
pub(crate) enum Command {
    Ls(ls::Ls),
    Show(show::Show),
    Convert(convert::Convert),
    Verify(verify::Verify),
    Completions(completions::Completions),
}

impl Command {
    pub(crate) fn run(&self, out: &mut Stdout) -> Outcome {
        match self {
            Self::Ls(command) => command.run(out),
            Self::Show(command) => command.run(out),
            Self::Convert(command) => command.run(out),
            Self::Verify(command) => command.run(out),
            Self::Completions(command) => command.run(out),
        }
    }

    /// The exit status for a file that cannot be read.
    pub(crate) fn trouble_status(&self) -> u8 {
        FINDING
    }
}
