//! URLs of the Hugging Face hub, and the variables that its own client obeys.

use std::{borrow::Cow, env, fs, path::PathBuf};

use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::{
    http::Web,
    location::{Location, extend, parse_web},
    variables::{path_in, variable},
};
use crate::error::{Result, bail};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
/// It redirects to the default endpoint.
const SHORT_ENDPOINT: &str = "https://hf.co/";

/// `hf://[datasets/|spaces/]owner/repo[@revision]/path`.
pub(super) struct Hub<'a> {
    kind: Option<&'a str>,
    owner: &'a str,
    repository: &'a str,
    pub(super) revision: Cow<'a, str>,
    /// Within the repository.
    pub(super) path: &'a str,
}

/// The revision that `text` starts with, and the path. Only the hub's own refs may have slashes that are not escaped.
fn split_revision(text: &str) -> (&str, &str) {
    let slashes = match text.splitn(4, '/').collect::<Vec<_>>()[..] {
        ["refs", "pr", number, ..] if number.parse::<u64>().is_ok() => 2,
        ["refs", "convert", name, ..] if !name.is_empty() => 2,
        _ => 0,
    };
    text.match_indices('/').nth(slashes).map_or((text, ""), |(at, _)| (&text[..at], &text[at + 1..]))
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
        let (owner, within) = rest.split_once('/').unwrap_or((rest, ""));
        let (repository, (revision, path)) = match within.find(['/', '@']).map(|at| within.split_at(at)) {
            Some((repository, after)) if after.starts_with('@') => (repository, split_revision(&after[1..])),
            Some((repository, after)) => (repository, ("main", &after[1..])),
            None => (within, ("main", "")),
        };
        let revision = percent_decode_str(revision).decode_utf8_lossy();
        let is_malformed = |path: &str| path.split('/').any(|part| matches!(part, "" | "." | ".."));
        if [rest.trim_end_matches('/'), repository, &revision].into_iter().any(is_malformed) {
            bail!(InvalidArgument, "a repository on the hub is written hf://owner/repo[@revision][/path]");
        }
        Ok(Some(Self { kind, owner, repository, revision, path }))
    }

    fn at<'b>(route: impl IntoIterator<Item = &'b str>) -> Result<Location> {
        web(extend(endpoint()?, route)).map(Location::Web)
    }

    /// `commit` takes the place of the revision.
    pub(super) fn file(&self, commit: Option<&str>) -> Result<Location> {
        let start = [self.owner, self.repository, "resolve", commit.unwrap_or(&self.revision)];
        Self::at(self.kind.into_iter().chain(start).chain(self.path.split('/')))
    }

    /// The JSON that lists the files of the repository.
    pub(super) fn description(&self, commit: Option<&str>) -> Result<Location> {
        let revision = commit.unwrap_or(&self.revision);
        Self::at(["api", self.kind.unwrap_or("models"), self.owner, self.repository, "revision", revision])
    }

    pub(super) fn is_dataset(&self) -> bool {
        self.kind == Some("datasets")
    }

    /// Where the hub's client keeps what it has downloaded of this repository.
    pub(super) fn cache_folder(&self) -> Option<PathBuf> {
        let name = format!("{}--{}--{}", self.kind.unwrap_or("models"), self.owner, self.repository);
        let cache = path_in("HF_HUB_CACHE").or_else(|| path_in("HUGGINGFACE_HUB_CACHE"));
        Some(cache.or_else(|| Some(home()?.join("hub")))?.join(name))
    }
}

/// With a slash at its end.
fn endpoint() -> Result<Url> {
    let text = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
    parse_web(&format!("{}/", text.trim_end_matches('/'))).map_err(|error| error.context("HF_ENDPOINT"))
}

/// The path of `url` below the endpoint, if it lies there.
fn route<'a>(url: &'a Url, endpoint: &Url) -> Option<&'a str> {
    let is_short = url.as_str().starts_with(SHORT_ENDPOINT) && endpoint.as_str() == format!("{DEFAULT_ENDPOINT}/");
    url.path().strip_prefix(endpoint.path()).filter(|_| is_short || url.origin() == endpoint.origin())
}

/// Any web URL. One that lies below the hub's endpoint gets the token, unless it has credentials of its own.
pub(super) fn web(url: Url) -> Result<Web> {
    if !endpoint().is_ok_and(|endpoint| route(&url, &endpoint).is_some()) {
        return Ok(Web::new(url, None));
    } else if let Some(name) = offline_variable() {
        bail!(Io, "{name} is set, so the hub is not asked");
    }
    let token = token().filter(|_| url.username().is_empty() && url.password().is_none());
    Ok(Web::new(url, token))
}

/// The `hf://` form of a link to a file or a folder of the hub.
pub(super) fn from_link(link: &str) -> Option<String> {
    translate(&Url::parse(link).ok()?, &endpoint().ok()?)
}

fn translate(url: &Url, endpoint: &Url) -> Option<String> {
    if url.authority().contains('@') || !matches!(url.query(), None | Some("download=true")) {
        return None;
    }
    let route = route(url, endpoint)?;
    let names = if route.starts_with("datasets/") || route.starts_with("spaces/") { 3 } else { 2 };
    let (repository, rest) = route.split_at(route.match_indices('/').nth(names - 1)?.0);
    let (view, rest) = rest[1..].split_once('/')?;
    let (revision, path) = split_revision(rest);
    let path = percent_decode_str(path).decode_utf8().ok()?;
    let translated = format!("hf://{repository}@{revision}/{path}");
    (matches!(view, "resolve" | "blob" | "tree") && Hub::parse(&translated).is_ok()).then_some(translated)
}

fn is_on(text: &str) -> bool {
    ["1", "on", "yes", "true"].iter().any(|yes| text.eq_ignore_ascii_case(yes))
}

/// The variable that forbids requests to the hub, if one does.
pub(super) fn offline_variable() -> Option<&'static str> {
    let is_set = |name| Some((name, variable(name)?));
    let (name, text) = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find_map(is_set)?;
    is_on(&text).then_some(name)
}

fn home() -> Option<PathBuf> {
    let cache = || path_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path_in("HF_HOME").or_else(|| Some(cache()?.join("huggingface")))
}

fn token() -> Option<String> {
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(|text| is_on(&text)) {
        return None;
    }
    let stored = || fs::read_to_string(path_in("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?).ok();
    let token = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).or_else(stored)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_ends_where_the_hub_s_client_ends_it() {
        for (url, revision, path) in [
            ("hf://a/b", "main", ""),
            ("hf://a/b/c@d/e", "main", "c@d/e"),
            ("hf://a/b@refs/pr/12", "refs/pr/12", ""),
            ("hf://a/b@refs/pr/12/c/d", "refs/pr/12", "c/d"),
            ("hf://a/b@refs%2Fpr%2f12/c", "refs/pr/12", "c"),
            ("hf://datasets/a/b@refs/convert/parquet/c/", "refs/convert/parquet", "c/"),
            ("hf://a/b@refs/pr/c", "refs", "pr/c"),
        ] {
            let hub = Hub::parse(url).unwrap().unwrap();
            assert_eq!((hub.repository, &*hub.revision, hub.path), ("b", revision, path), "{url}");
        }
        for url in ["hf://a", "hf://a/", "hf://a/@v", "hf://a/b@/c", "hf://a/b@%2E%2E%2Fc/d", "hf://a/b/../c"] {
            assert!(Hub::parse(url).is_err(), "{url}");
        }
    }

    #[test]
    fn only_links_to_the_endpoint_are_the_hub_s() {
        let translated = |link: &str, endpoint: &str| translate(&link.parse().unwrap(), &endpoint.parse().unwrap());
        for (link, url) in [
            ("https://huggingface.co/a/b/resolve/main/c%20d.npy?download=true", Some("hf://a/b@main/c d.npy")),
            ("https://hf.co/datasets/a/b/blob/refs%2Fpr%2F1/c", Some("hf://datasets/a/b@refs%2Fpr%2F1/c")),
            ("https://huggingface.co/a/b/tree/refs/pr/1", Some("hf://a/b@refs/pr/1/")),
            ("https://huggingface.co/a/b/commits/main", None),
            ("http://huggingface.co/a/b/resolve/main/c", None),
            ("https://huggingface.co.example.org/a/b/resolve/main/c", None),
        ] {
            assert_eq!(translated(link, DEFAULT_ENDPOINT).as_deref(), url, "{link}");
        }
        for link in ["https://hf.co/a/b/resolve/main/c", "https://example.org/other/a/b/resolve/main/c"] {
            assert_eq!(route(&link.parse().unwrap(), &"https://example.org/hub/".parse().unwrap()), None);
        }
    }
}
