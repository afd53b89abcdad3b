//! Files on web servers and in object stores, read by range and written in parts.
//!
//! All requests run on one small async runtime; the rest of the library only ever waits for their results.

mod cache;
mod connector;
mod forecast;
mod http;
mod location;
mod network;
mod object;
mod store;
mod transfer;
mod upload;

pub(crate) use object::{Remote, open};
pub(crate) use upload::{Upload, remove};
