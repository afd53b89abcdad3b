//! What a URL stands for.

use std::{env, fs, path::PathBuf};

use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::{http::Web, store::Stored};
use crate::error::{Result, bail, err};

pub(super) enum Location {
    Web(Web),
    Stored(Stored),
}

fn parse_web(text: &str) -> Result<Url> {
    Url::parse(text).map_err(|error| err!(InvalidArgument, "this is no valid URL: {error}"))
}

pub(super) fn is_web(url: &str) -> bool {
    url.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("http"))
}

/// Adds the parts of a path, escaped, to that of `url`.
fn extend<'a>(mut url: Url, parts: impl IntoIterator<Item = &'a str>) -> Url {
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
            None if is_web(url) => Ok(Self::Web(Web::new(parse_web(url)?, None))),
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

/// `hf://[datasets/|spaces/]owner/repo[@revision]/path`, where a slash in the revision is written `%2F`.
pub(super) struct Hub<'a> {
    kind: Option<&'a str>,
    owner: &'a str,
    repository: &'a str,
    revision: &'a str,
    /// Within the repository.
    pub(super) path: &'a str,
}

impl<'a> Hub<'a> {
    /// `None` if the URL is not one of the hub.
    pub(super) fn parse(url: &'a str) -> Result<Option<Self>> {
        let Some((_, rest)) = url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("hf")) else {
            return Ok(None);
        };
        let (kind, rest) = match rest.split_once('/') {
            Some((kind @ ("datasets" | "spaces"), rest)) => (Some(kind), rest),
            Some(("models", rest)) => (None, rest),
            _ => (None, rest),
        };
        let mut parts = rest.splitn(3, '/');
        let is_malformed = rest.trim_end_matches('/').split('/').any(|part| matches!(part, "" | "." | ".."));
        let (Some(owner), Some(repository), false) =
            (parts.next(), parts.next().filter(|it| !it.is_empty()), is_malformed)
        else {
            bail!(InvalidArgument, "a repository on the hub is written hf://owner/repo[@revision][/path]");
        };
        let (repository, revision) = repository.split_once('@').unwrap_or((repository, "main"));
        Ok(Some(Self { kind, owner, repository, revision, path: parts.next().unwrap_or_default() }))
    }

    fn revision(&self, commit: Option<&str>) -> String {
        commit.unwrap_or(self.revision).replace("%2F", "/").replace("%2f", "/")
    }

    fn at<'b>(route: impl IntoIterator<Item = &'b str>) -> Result<Location> {
        let endpoint = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
        Ok(Location::Web(Web::new(extend(parse_web(&endpoint)?, route), hub_token())))
    }

    fn file(&self, commit: Option<&str>) -> Result<Location> {
        let revision = self.revision(commit);
        let start = [self.owner, self.repository, "resolve", &revision];
        Self::at(self.kind.into_iter().chain(start).chain(self.path.split('/')))
    }

    /// The JSON that lists the files of the repository.
    pub(super) fn description(&self, commit: Option<&str>) -> Result<Location> {
        Self::at([
            "api",
            self.kind.unwrap_or("models"),
            self.owner,
            self.repository,
            "revision",
            &self.revision(commit),
        ])
    }
}

/// From where the hub's own client takes it.
fn hub_token() -> Option<String> {
    let path = |name: &str| env::var_os(name).map(PathBuf::from);
    let from_file = || {
        let cache = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = || path("HF_HOME").or_else(|| Some(cache()?.join("huggingface")));
        fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?).ok()
    };
    let token = env::var("HF_TOKEN").ok().filter(|token| !token.is_empty()).or_else(from_file)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}
