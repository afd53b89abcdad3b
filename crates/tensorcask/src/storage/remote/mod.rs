//! Files on web servers and in object stores, read by range and written in parts.
//!
//! All requests run on one small async runtime; the rest of the library only ever waits for their results.

mod aws_credentials;
mod aws_profile;
mod backup;
mod cache;
mod connector;
mod credentials;
mod download;
mod edit;
mod folder;
mod google;
mod http;
mod hub;
mod hub_cache;
mod keys;
mod location;
mod lock;
mod network;
mod object;
mod prefetch;
mod prefix;
mod replace;
mod s3;
mod store;
mod transaction;
mod transfer;
mod upload;
mod variables;
mod version;

pub(crate) use download::{can_download, download};
pub(super) use edit::{edit_folder, join_folder};
pub(super) use folder::locate;
pub(super) use replace::{begin_folder, share_folder};
pub(super) use transaction::begin;
pub(super) use upload::remove;
