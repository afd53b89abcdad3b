//! The groups above a store that is being written.

use std::path::Path;

use super::{
    json,
    node::{V2_CONSOLIDATED, V2_GROUP, V3_CONSOLIDATED, V3_NODE},
};
use crate::{
    error::{Result, bail},
    formats::{Input, Settings},
    storage::{canonical_path, display_name, folder_of},
};

/// Fails if a group above `path` has a copy of its metadata, which other readers would go on believing.
pub(super) fn check_none_is_consolidated(path: &Path, settings: &Settings) -> Result<()> {
    let read = |path: &Path| json::parse(&Input::of_file(path, settings).ok()?.file.head(usize::MAX).ok()?).ok();
    let store = canonical_path(path).or_else(|_| canonical_path(folder_of(path)).map(|folder| folder.join("new")));
    // Where not even its folder exists, the write itself says so.
    for parent in store.iter().flat_map(|store| store.ancestors().skip(1)) {
        let Some(group) = read(&parent.join(V3_NODE)).or_else(|| read(&parent.join(V2_GROUP))) else { break };
        if group.get(V3_CONSOLIDATED).is_some_and(|it| !it.is_null()) || read(&parent.join(V2_CONSOLIDATED)).is_some() {
            let store = display_name(parent);
            bail!(
                Unsupported,
                "it is a part of {store}, whose consolidated metadata would go stale; append to that, with replace= \
                 (--replace) for what is to be overwritten"
            );
        }
    }
    Ok(())
}
