//! The library's tests, as one program: linking is most of their build time.

mod engine;
mod structs;
mod support;
