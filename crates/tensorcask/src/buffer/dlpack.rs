//! The structs of DLPack 1.x, which the C and Python interfaces share. They are no part of the Rust API.
//!
//! The fields are plain integers, since a code from a later version would be no valid enum.
#![allow(missing_docs, reason = "dlpack.h describes the fields")]

use std::ffi::c_void;

pub const READ_ONLY: u64 = 1;
pub const IS_COPIED: u64 = 1 << 1;

/// `DLTensor`. A legacy `DLManagedTensor` starts with it.
#[derive(Debug)]
#[repr(C)]
pub struct DlTensor {
    pub data: *mut c_void,
    pub device: [i32; 2],
    pub rank: i32,
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
    pub shape: *const i64,
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// `DLManagedTensorVersioned`. All versions share the fields up to the deleter.
#[derive(Debug)]
#[repr(C)]
pub struct ManagedTensor {
    pub version: [u32; 2],
    pub context: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut c_void)>,
    pub flags: u64,
    pub tensor: DlTensor,
}
