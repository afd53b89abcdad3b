//! Where bytes come from and where they go.

mod atomic;
mod descriptors;
mod destination;
mod output;
mod payload;
#[cfg_attr(not(feature = "remote"), path = "no_remote.rs")]
pub(crate) mod remote;
mod signals;
mod source;
mod spool;
mod staged;
mod url;

pub(crate) use atomic::{
    Durability, Pending, folder_of, is_hidden_name, leads_to, lock_folder, lock_for_update, switch_header, sync_folder,
};
pub(crate) use descriptors::spare_descriptors;
pub(crate) use destination::{Destination, is_absence, is_there, remove_if_there};
pub(crate) use output::Output;
pub(crate) use payload::{Access, Chunks, Partials, Pass, Payload, Reader, Region, Swap, Transform};
pub(crate) use signals::Uninterrupted;
pub use source::Source;
pub(crate) use source::{FileSource, write_at};
pub(crate) use spool::{Spool, temporary_file};
pub(crate) use staged::{Exchange, Staged};
pub(crate) use url::as_url;
pub use url::display_name;
