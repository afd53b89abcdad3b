//! The C interface. Its comments become those of `include/tensorcask.h`, whose head states the rules for all calls.
//!
//! Every exported function has one contract, which the safety comments call "the header's rules": each pointer is
//! null or leads to what its type and its comment say, and a handle that is changed has no other user.
#![allow(unsafe_code)]
#![allow(non_camel_case_types, reason = "the types have their C names")]
#![allow(clippy::missing_safety_doc, reason = "all functions share the contract above")]

#[cfg(panic = "abort")]
compile_error!("the C interface turns a panic into a status, so panics must unwind");

pub mod archive;
pub mod block;
pub mod contents;
pub mod dlpack;
mod foreign;
pub mod labels;
pub mod memory;
mod options;
pub mod status;
pub mod strided;
pub mod tensor;
pub mod tensormap;
pub mod value;
