//! Ctrl-C while a folder is written. An unfinished file has no name, but an unfinished folder must be removed.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
};

/// What a shell reports for a program that Ctrl-C has ended.
pub(crate) const INTERRUPTED: u8 = 130;

/// While it lives, a first signal only sets a flag. A second one ends the process.
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub(crate) fn catch() -> Self {
        let is_set = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // Without a handler, the next save removes what this one leaves.
            let _ =
                flag::register_conditional_default(signal, is_set.clone()).and(flag::register(signal, is_set.clone()));
        }
        Self(is_set)
    }

    pub(crate) fn flag(&self) -> Arc<AtomicBool> {
        self.0.clone()
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
