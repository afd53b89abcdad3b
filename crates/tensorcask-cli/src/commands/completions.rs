//! `tensorcask completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::{
    Arguments,
    failure::{Outcome, SUCCESS},
    terminal::Stdout,
};

/// Print the script that completes these commands in a shell
#[derive(Args)]
#[command(after_help = "Examples:
  source <(tensorcask completions bash)
  tensorcask completions fish > ~/.config/fish/completions/tensorcask.fish")]
pub(crate) struct Completions {
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(&self, out: &mut Stdout) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "tensorcask", &mut script);
        out.line(String::from_utf8_lossy(&script).trim_end())?;
        Ok(SUCCESS)
    }
}
