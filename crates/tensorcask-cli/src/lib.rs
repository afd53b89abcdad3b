//! The `tensorcask` command as a library, so that other programs can carry it.

mod commands;
mod failure;
mod interrupt;
mod json;
mod listing;
mod metadata;
mod plain;
mod progress;
mod reading;
mod selection;
mod table;
mod terminal;
mod text;

use std::ffi::OsString;

use clap::Parser;

use crate::{commands::Command, failure::SUCCESS, terminal::Stdout};

/// Open any tensor file, read just the part you need, and write it as anything else.
#[derive(Parser)]
#[command(name = "tensorcask", bin_name = "tensorcask", version, max_term_width = 120)]
#[command(after_help = "Examples:
  tensorcask ls model.safetensors
  tensorcask show model.safetensors wte.weight --slice '0:10,::2'
  tensorcask convert model.npz half.safetensors --dtype bfloat16

The exit status is 0 for success, 1 for a bad file or a finding, and 2 for bad usage.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

/// Runs the command line `args`, which starts with the program's name, and returns the exit status.
/// It never ends the process.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match Arguments::try_parse_from(args) {
        Ok(arguments) => arguments.command,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { failure::BAD_USAGE } else { SUCCESS };
        }
    };
    let mut out = Stdout::new();
    let outcome = command.run(&mut out);
    let flushed = out.flush();
    outcome
        .and_then(|status| flushed.map(|()| status))
        .unwrap_or_else(|failure| failure.report(command.trouble_status()))
}
