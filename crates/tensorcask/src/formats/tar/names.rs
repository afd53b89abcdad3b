//! A member's name is `key.field`, by the rules of the Python webdataset library. What macOS adds is in no sample.

use crate::{
    error::{Error, Result, bail, err},
    formats::detect::is_macos_metadata,
};

/// Whether the path starts with a part like `__meta__`.
fn is_meta(path: &str) -> bool {
    path.strip_prefix("__").is_some_and(|rest| rest.split('/').next().is_some_and(|first| first.ends_with("__")))
}

/// The key and the lower-case field; `None` for a member that belongs to no sample.
pub(crate) fn split_name(path: &str) -> Option<(&str, String)> {
    let last = path.bytes().rposition(|byte| byte == b'/').map_or(0, |slash| slash + 1);
    let dot = last + path[last..].bytes().position(|byte| byte == b'.')?;
    // A hidden file counts only in a folder without a dot, and then that folder is its key.
    let is_hidden = dot == last && path[..last].rsplit('/').nth(1).is_none_or(|folder| folder.contains('.'));
    (!is_hidden && !is_meta(path) && !is_macos_metadata(path)).then(|| (&path[..dot], path[dot + 1..].to_lowercase()))
}

/// The member's name. It is an error unless that reads back as this key and field, and unpacks within its folder.
pub(crate) fn join_name(key: &str, field: &str) -> Result<String> {
    let name = format!("{key}.{field}");
    if field.is_empty() || field.contains(['/', '\0']) {
        bail!(InvalidArgument, "{field:?} cannot be a field: it is empty, or has a slash or a NUL");
    }
    let fault = match key.rsplit('/').next().unwrap_or(key) {
        "" => "it is empty or ends in a slash",
        last if last.contains('.') => "readers would end it at its first dot; use _ instead",
        _ if key.starts_with('/') || key.split('/').any(|part| part == "..") => "it leads out of the archive's folder",
        _ if key.contains('\0') => "it has a NUL",
        _ if is_meta(&name) => "readers skip names of the form __x__",
        _ if is_macos_metadata(&name) => "readers skip what lies in __MACOSX",
        _ => return Ok(name),
    };
    bail!(InvalidArgument, "{key:?} cannot be a key: {fault}")
}

pub(crate) fn duplicate(key: &str, field: &str) -> Error {
    err!(Corrupt, "duplicate member: the sample {key:?} has the field {field:?} twice")
}

pub(crate) fn linked_field(name: &str) -> Error {
    err!(
        Unsupported,
        "the member {name:?} is a link, so its sample would lack that field; make the archive with tar's --dereference \
         and --hard-dereference"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_as_python_does() {
        let kept = [
            ("v1.0/take 2.0.NPY", "v1.0/take 2", "0.npy"),
            ("./a.npy", "./a", "npy"),
            ("d/.a.jpg", "d/", "a.jpg"),
            ("d/__m__/a.txt", "d/__m__/a", "txt"),
            ("__m__.json", "__m__", "json"),
            ("a.", "a", ""),
        ];
        for (path, key, field) in kept {
            assert_eq!(split_name(path), Some((key, field.into())));
        }
        for path in [
            "README",
            ".h",
            "./._a.jpg",
            "d/._a.jpg",
            "d/.DS_Store",
            "__MACOSX/a.jpg",
            "v1.0/.h",
            "v1.0/a",
            "__m__/a.txt",
            "__a.b__",
            "",
        ] {
            assert_eq!(split_name(path), None, "{path}");
        }
    }
}
