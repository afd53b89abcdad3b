//! Names for saves that are under way, from which a later one can tell what a killed writer has left.

use std::{
    collections::HashSet,
    fs,
    hash::{BuildHasher, RandomState},
    path::Path,
    process,
    sync::Mutex,
};

use crate::parallel::PerProcess;

/// The ids that this process has in use.
static LIVE: PerProcess<Mutex<HashSet<String>>> = PerProcess::new();

/// What tells the machine from all others that may see the same folder: its kernel, and its namespace of processes.
pub(super) fn machine() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!("{}/{}", boot.trim(), namespace.display()))
}

/// For a process of this [`machine`].
pub(super) fn has_ended(process: u32) -> bool {
    !Path::new(&format!("/proc/{process}")).exists()
}

fn machine_hash() -> Option<String> {
    Some(format!("{:016x}", twox_hash::XxHash3_64::oneshot(machine()?.as_bytes())))
}

/// Hexadecimal digits: 16 for the machine, 8 for the process, and 8 at random.
pub(super) struct SaveId {
    text: String,
    process: u32,
}

impl SaveId {
    pub(super) fn new() -> Self {
        let (machine, process) = (machine_hash().unwrap_or_else(|| "0".repeat(16)), process::id());
        let text = format!("{machine}{process:08x}{:08x}", RandomState::new().hash_one(()) as u32);
        LIVE.lock().insert(text.clone());
        Self { text, process }
    }

    pub(super) fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns `false` in a forked child, which must leave the save to its parent.
    pub(super) fn is_ours(&self) -> bool {
        self.process == process::id()
    }

    /// Returns `true` if the save called `id` is sure to have ended. Of one on another machine, that is never known.
    pub(super) fn is_abandoned(id: &str) -> bool {
        let is_here = machine_hash().is_some_and(|own| id.starts_with(&own));
        match id.get(16..24).and_then(|digits| u32::from_str_radix(digits, 16).ok()).filter(|_| is_here) {
            Some(process) if process == process::id() => !LIVE.lock().contains(id),
            Some(process) => has_ended(process),
            None => false,
        }
    }
}

impl Drop for SaveId {
    fn drop(&mut self) {
        LIVE.lock().remove(&self.text);
    }
}
