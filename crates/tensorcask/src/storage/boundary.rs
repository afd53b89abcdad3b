//! Keeps the symbolic links in a model's folder from leading a reader to other files.

use std::path::{Path, PathBuf};

use super::{Object, folder_of, local::leads_to};
use crate::error::{Result, bail};

/// The folders, without links in their paths, in which the files that a model names may lie.
pub(crate) struct Boundary(Vec<PathBuf>);

/// For a folder within a snapshot of the hub's cache: where the blobs of its repository lie, and those that all share.
fn hub_blobs(folder: &Path) -> Option<[PathBuf; 2]> {
    let snapshots = folder.ancestors().find(|above| above.ends_with("snapshots"))?;
    let repository =
        snapshots.parent().filter(|it| it.file_name().is_some_and(|it| it.to_string_lossy().contains("--")))?;
    Some([repository.join("blobs"), repository.parent()?.join("blobs")])
}

impl Object {
    /// The folder of this file, that of the file which it is a link to, and in the hub's cache those of the blobs.
    pub(crate) fn boundary(&self) -> Boundary {
        let Some((path, _)) = self.local.as_deref() else { return Boundary(Vec::new()) };
        let folder = folder_of(path).canonicalize().ok();
        let blobs = folder.as_deref().and_then(hub_blobs).into_iter().flatten();
        let of_target = path.canonicalize().ok().map(|target| folder_of(&target).into());
        Boundary(blobs.chain(folder).chain(of_target).collect())
    }
}

impl Boundary {
    /// Fails if `object` is a local file that lies outside. Returns its path without links, if it has one.
    pub(crate) fn admit(&self, object: &Object) -> Result<Option<PathBuf>> {
        let Some((path, opened)) = object.local.as_deref() else { return Ok(None) };
        let target = path.canonicalize()?;
        if !(self.0.iter().any(|folder| target.starts_with(folder)) && leads_to(&target, opened)) {
            bail!(Corrupt, "a link leads outside the model's folder; put the file itself there");
        }
        Ok(Some(target))
    }
}
