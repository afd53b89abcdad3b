//! The `tensorcask` command.

fn main() -> std::process::ExitCode {
    tensorcask_cli::run(std::env::args_os()).into()
}
