//! What a URL stands for.

use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::{
    http::Web,
    hub::{self, Hub},
    store::Stored,
};
use crate::error::{Result, err};

pub(super) enum Location {
    Web(Web),
    Stored(Stored),
}

pub(super) fn parse_web(text: &str) -> Result<Url> {
    Url::parse(text).map_err(|error| err!(InvalidArgument, "this is no valid URL: {error}"))
}

pub(super) fn is_web(url: &str) -> bool {
    url.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("http"))
}

/// Adds the parts of a path, escaped, to that of `url`.
pub(super) fn extend<'a>(mut url: Url, parts: impl IntoIterator<Item = &'a str>) -> Url {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(parts);
    }
    url
}

impl Location {
    /// For a file on the Hugging Face hub, `commit` takes the place of the revision.
    pub(super) fn parse(url: &str, commit: Option<&str>) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        match Hub::parse(url)? {
            Some(hub) => hub.file(commit),
            None if is_web(url) => hub::web(parse_web(url)?).map(Self::Web),
            None => Ok(Self::Stored(Stored::new(&scheme.to_ascii_lowercase(), rest)?)),
        }
    }
}

/// The URL of the folder, with a slash at the end of its path, and the name within it, which is empty for a folder.
pub(super) fn split_url(url: &str) -> Result<(String, String)> {
    if is_web(url) {
        let mut url = parse_web(url)?;
        let path = url.path().to_owned();
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        url.set_path(&format!("{folder}/"));
        return Ok((url.into(), percent_decode_str(name).decode_utf8_lossy().into_owned()));
    }
    let is_bucket = url.matches('/').count() == 2;
    match url.rsplit_once('/') {
        Some((folder, name)) if !is_bucket && Hub::parse(url)?.is_none_or(|hub| !hub.path.is_empty()) => {
            Ok((format!("{folder}/"), name.into()))
        }
        _ => {
            Hub::parse(url)?;
            Ok((format!("{}/", url.trim_end_matches('/')), String::new()))
        }
    }
}

/// The URL of `key` within the folder `url`.
pub(super) fn with_key(url: &str, key: &str) -> Result<String> {
    let key = key.trim_start_matches("./");
    Ok(if is_web(url) { extend(parse_web(url)?, key.split('/')).into() } else { format!("{url}{key}") })
}
