//! A count in an extended attribute of a folder, by which readers tell that its files have got other contents.
//!
//! It stays 0 on other systems than Linux, and on mounts without such attributes.

use std::path::Path;

#[cfg(target_os = "linux")]
const ATTRIBUTE: &str = "user.tensorcask.generation";

#[cfg_attr(not(target_os = "linux"), allow(unused_variables, unused_mut))]
pub(super) fn of(folder: &Path) -> u64 {
    let mut bytes = [0; 8];
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::getxattr(folder, ATTRIBUTE, &mut bytes[..]);
    u64::from_le_bytes(bytes)
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn advance(folder: &Path) {
    let next = of(folder).wrapping_add(1).to_le_bytes();
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::setxattr(folder, ATTRIBUTE, &next, rustix::fs::XattrFlags::empty());
}
