//! Files on web servers and in object stores, read by range and written in parts.
//!
//! All requests run on one small async runtime; the rest of the library only ever waits for their results.

mod cache;
mod connector;
mod folder;
mod http;
mod location;
mod network;
mod object;
mod prefetch;
mod store;
mod transaction;
mod transfer;
mod upload;

pub(super) use folder::locate;
pub(super) use transaction::begin;
pub(super) use upload::remove;
