//! The library's tests, as one program: linking is most of their build time.

mod damage;
mod engine;
mod saving;
mod structs;
mod support;
mod tensor;
