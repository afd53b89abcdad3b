//! Tells URLs from paths.

use std::path::Path;

const SCHEMES: [&str; 6] = ["http", "https", "hf", "s3", "gs", "az"];

pub(crate) fn as_url(path: &Path) -> Option<&str> {
    let text = path.to_str()?;
    let (scheme, _) = text.split_once("://")?;
    SCHEMES.iter().any(|known| known.eq_ignore_ascii_case(scheme)).then_some(text)
}

/// A path or URL as messages show it: a web URL lacks its password and its query, which may hold a token.
///
/// ```
/// assert_eq!(tensorcask::display_name("https://me:secret@example.org/a.npy?token=1"), "https://example.org/a.npy");
/// ```
pub fn display_name(path: impl AsRef<Path>) -> String {
    crate::error::without_secrets(&path.as_ref().to_string_lossy())
}
