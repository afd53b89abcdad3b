//! zstd's interface for coding matches that its caller has found, which zstd-safe does not wrap.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use zstd_safe::zstd_sys::{self as sys, ZSTD_cParameter as Parameter};

use super::zstd::Sequence;
use crate::error::{Result, bail, err};

struct Context(NonNull<sys::ZSTD_CCtx>);

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context came from `ZSTD_createCCtx`, and nothing else has it.
        unsafe { sys::ZSTD_freeCCtx(self.0.as_ptr()) };
    }
}

thread_local! {
    static CONTEXT: std::cell::Cell<Option<Context>> = const { std::cell::Cell::new(None) };
}

/// Appends one frame of `raw`, in which all after the last sequence is literal. The matches must be true ones.
pub(crate) fn compress_sequences(raw: &[u8], sequences: &[Sequence], out: &mut Vec<u8>) -> Result<()> {
    // SAFETY: the call has no preconditions.
    let create = || NonNull::new(unsafe { sys::ZSTD_createCCtx() }).map(Context);
    let context = CONTEXT.take().or_else(create).ok_or_else(|| err!(LimitExceeded, "no memory for a zstd context"))?;
    let settings = [
        (Parameter::ZSTD_c_compressionLevel, 1),
        (Parameter::ZSTD_c_windowLog, raw.len().next_power_of_two().ilog2().max(10) as i32),
        (Parameter::ZSTD_c_minMatch, 4),
        // `ZSTD_c_validateSequences`: each must lie within `raw`, and reach back no further than its start.
        (Parameter::ZSTD_c_experimentalParam12, 1),
    ];
    out.reserve(zstd_safe::compress_bound(raw.len()));
    let room = out.spare_capacity_mut();
    // SAFETY: the context is ours alone, each pointer comes with the length of its slice, a `Sequence` is laid out as
    // a `ZSTD_Sequence`, and zstd checks the sequences against `raw`.
    let len = unsafe {
        let context = context.0.as_ptr();
        // The last frame has left the context within a session, in which it takes no new window.
        sys::ZSTD_CCtx_reset(context, sys::ZSTD_ResetDirective::ZSTD_reset_session_only);
        for (parameter, value) in settings {
            sys::ZSTD_CCtx_setParameter(context, parameter, value);
        }
        let (dst, src, matches) = (room.as_mut_ptr().cast(), raw.as_ptr().cast(), sequences.as_ptr().cast());
        sys::ZSTD_compressSequences(context, dst, room.len(), matches, sequences.len(), src, raw.len())
    };
    // An error is a small negative number.
    if len > room.len() {
        bail!(LimitExceeded, "zstd cannot compress a chunk: {}", zstd_safe::get_error_name(len));
    }
    // SAFETY: zstd has written so many bytes.
    unsafe { out.set_len(out.len() + len) };
    CONTEXT.set(Some(context));
    Ok(())
}
