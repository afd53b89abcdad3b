//! A mapping to copy scattered bytes from, which survives the truncation of its file.
//!
//! Touching a page that the file no longer has raises SIGBUS. While bytes are lent, and only then, a handler is in
//! place that puts zeros where the mapping was and marks it as failed, so that the caller reads the file instead.
#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    fs::File,
    mem, ptr,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst},
    },
};

use memmap2::{MmapOptions, MmapRaw};

use crate::parallel::PerProcess;

/// Far below the mappings that Linux allows a process. Further files are read without one.
const MAX_MAPPINGS: usize = 4096;

/// What the handler knows of a mapping.
struct Slot {
    /// 0 while the slot is free.
    start: AtomicUsize,
    len: AtomicUsize,
    has_failed: AtomicBool,
}

static SLOTS: [Slot; MAX_MAPPINGS] =
    [const { Slot { start: AtomicUsize::new(0), len: AtomicUsize::new(0), has_failed: AtomicBool::new(false) } };
        MAX_MAPPINGS];
/// The action that ours has displaced. It is never freed, since the handler may be reading it.
static DISPLACED: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());
/// How many calls need the handler.
static GUARDS: PerProcess<Mutex<usize>> = PerProcess::new();

pub(in crate::storage) struct GuardedMapping {
    mapping: MmapRaw,
    slot: &'static Slot,
}

impl GuardedMapping {
    /// `None` if the file cannot be mapped. `len` is not 0.
    pub(in crate::storage) fn new(file: &File, len: u64) -> Option<Self> {
        let mapping = MmapOptions::new().len(len.try_into().ok()?).map_raw_read_only(file).ok()?;
        let start = mapping.as_ptr().addr();
        let slot = SLOTS.iter().find(|slot| slot.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok())?;
        slot.has_failed.store(false, SeqCst);
        slot.len.store(mapping.len(), SeqCst);
        Some(Self { mapping, slot })
    }

    /// Calls `copy` with the file's bytes. `None` means that it was not called, or that it may have seen zeros instead.
    ///
    /// Others may write to the file meanwhile, so `copy` must only copy or hash bytes, and decide nothing else by them.
    pub(in crate::storage) fn lend<T>(&self, copy: impl FnOnce(&[u8]) -> T) -> Option<T> {
        if self.slot.has_failed.load(SeqCst) {
            return None;
        }
        let _guard = Guard::begin()?;
        // SAFETY: the range is mapped, and stays readable under the guard. No access depends on the values in it.
        let result = copy(unsafe { std::slice::from_raw_parts(self.mapping.as_ptr(), self.mapping.len()) });
        (!self.slot.has_failed.load(SeqCst)).then_some(result)
    }
}

impl Drop for GuardedMapping {
    fn drop(&mut self) {
        self.slot.len.store(0, SeqCst);
        self.slot.start.store(0, SeqCst);
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: with SA_SIGINFO the kernel passes a valid `info`. Its address means something only for a fault.
    let (is_fault, address) = unsafe { ((*info).si_code > 0, (*info).si_addr().addr()) };
    for slot in SLOTS.iter().filter(|_| is_fault) {
        let (start, len) = (slot.start.load(SeqCst), slot.len.load(SeqCst));
        if address.wrapping_sub(start) >= len || slot.start.load(SeqCst) != start {
            continue;
        }
        slot.has_failed.store(true, SeqCst);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the range is the mapping's own, and the interrupted code keeps that alive.
        if unsafe { libc::mmap(start as *mut c_void, len, libc::PROT_READ, flags, -1, 0) } != libc::MAP_FAILED {
            return;
        }
    }
    // The signal is for the displaced action. A fault comes again by itself.
    // SAFETY: both calls are allowed in a handler, and `DISPLACED` was set before this one was installed.
    unsafe {
        libc::sigaction(signal, DISPLACED.load(SeqCst), ptr::null_mut());
        if !is_fault {
            libc::raise(signal);
        }
    }
}

fn our_handler() -> libc::sighandler_t {
    on_bus_error as *const () as libc::sighandler_t
}

fn current_action() -> Option<libc::sigaction> {
    // SAFETY: an action is plain integers, and the call only writes to this one.
    unsafe {
        let mut action = mem::zeroed();
        (libc::sigaction(libc::SIGBUS, ptr::null(), &mut action) == 0).then_some(action)
    }
}

/// A fault kills the process if its thread blocks the signal.
fn is_blocked() -> bool {
    // SAFETY: a set of signals is plain integers, and the calls touch only this one.
    unsafe {
        let mut blocked = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked) != 0
            || libc::sigismember(&blocked, libc::SIGBUS) != 0
    }
}

/// Keeps the handler installed. Between calls the process has its own, as torch's workers and `faulthandler` set one.
struct Guard;

impl Guard {
    fn begin() -> Option<Self> {
        if is_blocked() {
            return None;
        }
        let mut guards = GUARDS.lock();
        let current = current_action()?;
        if current.sa_sigaction != our_handler() {
            // SAFETY: the pointer is null, or one that was leaked below.
            let known = unsafe { DISPLACED.load(SeqCst).as_ref() };
            if known
                .is_none_or(|known| (known.sa_sigaction, known.sa_flags) != (current.sa_sigaction, current.sa_flags))
            {
                DISPLACED.store(Box::leak(Box::new(current)), SeqCst);
            }
            let mut ours = current;
            (ours.sa_sigaction, ours.sa_flags) = (our_handler(), libc::SA_SIGINFO | libc::SA_ONSTACK);
            // SAFETY: the handler has the signature that SA_SIGINFO asks for, and neither locks nor allocates.
            if unsafe { libc::sigaction(libc::SIGBUS, &ours, ptr::null_mut()) } != 0 {
                return None;
            }
        }
        *guards += 1;
        Some(Self)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let mut guards = GUARDS.lock();
        *guards = guards.saturating_sub(1);
        if *guards == 0 && current_action().is_some_and(|action| action.sa_sigaction == our_handler()) {
            // SAFETY: this is an action that the process had before.
            unsafe { libc::sigaction(libc::SIGBUS, DISPLACED.load(SeqCst), ptr::null_mut()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_cut_during_a_copy_fails_the_mapping() -> std::io::Result<()> {
        let mut file = tempfile::tempfile()?;
        file.write_all(&[7; 1 << 20])?;
        let mapping = GuardedMapping::new(&file, 1 << 20).unwrap();
        assert_eq!(mapping.lend(|bytes| bytes[900_000]), Some(7));
        assert!(mapping.lend(|bytes| file.set_len(10).map(|()| bytes.to_vec())).is_none());
        assert_eq!(mapping.lend(|bytes| bytes[0]), None);
        Ok(())
    }
}
