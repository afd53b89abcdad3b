//! Stands in for `remote` in a build without that feature.

use super::{FolderLayout, FolderTransaction, Location, Transaction};
use crate::{
    error::{Error, Result, bail},
    parallel::Job,
};

fn absent<T>() -> Result<T> {
    bail!(Unsupported, "URLs need a build with the cargo feature `remote`")
}

pub(super) fn locate(_: &str, _: Option<crate::buffer::MayMap>) -> Result<Location> {
    absent()
}

pub(super) fn remove(_: &std::path::Path) -> Result<()> {
    absent()
}

pub(super) fn begin(_: &std::path::Path, _: &Job) -> Result<Box<dyn Transaction>> {
    absent()
}

pub(super) fn begin_folder(_: &str, _: &FolderLayout, _: &Job) -> Result<Box<dyn FolderTransaction>> {
    absent()
}

pub(super) fn share_folder(_: &str, _: &FolderLayout, _: &Job) -> Result<(Box<dyn FolderTransaction>, String)> {
    absent()
}

pub(super) fn join_folder(_: &str, _: &str, _: &Job) -> Result<Box<dyn FolderTransaction>> {
    absent()
}

pub(super) fn edit_folder(_: &str, _: &FolderLayout, _: &Job) -> Result<Box<dyn super::update::FolderEditor>> {
    absent()
}

pub(crate) fn can_download(_: &super::Region) -> bool {
    false
}

pub(crate) fn download(_: Vec<(super::Region, &mut [u8])>, _: &Job, _: impl Fn(usize, Error) -> Error) -> Result<()> {
    absent()
}
