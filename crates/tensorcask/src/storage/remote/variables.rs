//! Environment variables, as the services' own clients read them.

use std::{env, path::PathBuf};

/// One that is empty counts as not set.
pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.is_empty())
}

/// The path in a variable, where `~` is the home folder.
pub(super) fn path_in(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|path| !path.is_empty())?);
    path.strip_prefix("~").ok().and_then(|within| Some(env::home_dir()?.join(within))).or(Some(path))
}
