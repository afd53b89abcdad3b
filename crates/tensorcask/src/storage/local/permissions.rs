//! Gives a new file the owner, mode, ACL and extended attributes of the one that it replaces.

use std::{
    fs::{File, Metadata, Permissions},
    io,
    path::Path,
};

#[derive(Clone)]
pub(super) struct Access {
    metadata: Metadata,
    /// Names and values. On Linux the ACL is among them.
    #[cfg(target_os = "linux")]
    attributes: Vec<(Vec<u8>, Vec<u8>)>,
}

#[cfg(target_os = "linux")]
const ACL: &str = "system.posix_acl_access";
/// What a folder passes on to new files.
#[cfg(target_os = "linux")]
const DEFAULT_ACL: &str = "system.posix_acl_default";

#[cfg(target_os = "linux")]
fn attributes_of(path: &Path) -> Vec<(Vec<u8>, Vec<u8>)> {
    /// The kernel's limit for a list of names, and for a value.
    const MAX_LEN: usize = 64 << 10;
    if rustix::fs::listxattr_query(path).unwrap_or(0) == 0 {
        return Vec::new();
    }
    let mut buffer = vec![0; MAX_LEN];
    let len = rustix::fs::listxattr(path, &mut buffer[..]).unwrap_or(0);
    let names = buffer[..len].to_vec();
    // These sign the old contents, or give them rights.
    let is_kept = |name: &&[u8]| !matches!(*name, b"" | b"security.capability" | b"security.ima" | b"security.evm");
    let with_value = |name: &[u8]| {
        let len = rustix::fs::getxattr(path, name, &mut buffer[..]).ok()?;
        Some((name.to_vec(), buffer[..len].to_vec()))
    };
    names.split(|&byte| byte == 0).filter(is_kept).filter_map(with_value).collect()
}

impl Access {
    /// That of the regular file at `path`, if there is one.
    pub(super) fn of(path: &Path) -> Option<Self> {
        Self::of_kind(path, Metadata::is_file)
    }

    pub(super) fn of_folder(path: &Path) -> Option<Self> {
        Self::of_kind(path, Metadata::is_dir)
    }

    fn of_kind(path: &Path, is_of_kind: fn(&Metadata) -> bool) -> Option<Self> {
        Some(Self {
            metadata: path.metadata().ok().filter(is_of_kind)?,
            #[cfg(target_os = "linux")]
            attributes: attributes_of(path),
        })
    }

    fn permissions(&self) -> Permissions {
        self.metadata.permissions()
    }

    /// Only root may give a file away, and some mounts have no modes; neither is a reason to fail. An ACL that cannot
    /// be set is one, since the mode alone may grant the file's group what the ACL did not.
    pub(super) fn apply(&self, file: &File) -> io::Result<()> {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            let (owner, group) = (self.metadata.uid(), self.metadata.gid());
            let _ = fchown(file, Some(owner), Some(group)).or_else(|_| fchown(file, None, Some(group)));
        }
        #[cfg(target_os = "linux")]
        {
            // The folder may have passed one on.
            let _ = rustix::fs::fremovexattr(file, ACL);
            if self.metadata.is_dir() {
                let _ = rustix::fs::fremovexattr(file, DEFAULT_ACL);
            }
            for (name, value) in &self.attributes {
                let result = rustix::fs::fsetxattr(file, &name[..], value, rustix::fs::XattrFlags::empty());
                if name == ACL.as_bytes() || name == DEFAULT_ACL.as_bytes() {
                    result?;
                }
            }
        }
        let _ = file.set_permissions(self.permissions());
        Ok(())
    }
}
