//! Keeps Ctrl-C out of the few steps that put finished files in place.
#![allow(unsafe_code)]

/// While it lives, this thread takes no signal that asks a process to end. One that comes is delivered afterwards.
pub(super) struct SignalGuard {
    #[cfg(unix)]
    before: libc::sigset_t,
}

impl SignalGuard {
    #[cfg(unix)]
    pub(super) fn begin() -> Self {
        // SAFETY: a set of signals is plain integers, and the calls touch only these two and the thread's own mask.
        unsafe {
            let (mut held, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigemptyset(&mut held);
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
                libc::sigaddset(&mut held, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut before);
            Self { before }
        }
    }

    #[cfg(not(unix))]
    pub(super) fn begin() -> Self {
        Self {}
    }
}

#[cfg(unix)]
impl Drop for SignalGuard {
    fn drop(&mut self) {
        // SAFETY: the set is the one that `begin` was given.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, std::ptr::null_mut()) };
    }
}
