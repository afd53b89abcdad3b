//! What a URL stands for.

use std::{env, fs, path::PathBuf};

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

/// Adds the parts of a path, escaped, to that of `url`.
fn extend<'a>(mut url: Url, drops_last: bool, parts: impl Iterator<Item = &'a str>) -> Url {
    if let Ok(mut path) = url.path_segments_mut() {
        if drops_last { path.pop() } else { path.pop_if_empty() }.extend(parts);
    }
    url
}

impl Location {
    /// For a file on the Hugging Face hub, `commit` takes the place of the revision.
    pub(super) fn parse(text: &str, commit: Option<&str>) -> Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        Ok(match &*scheme.to_ascii_lowercase() {
            "http" | "https" => Self::Web(Web::new(parse_web(text)?, None)),
            "hf" => Self::Web(Web::new(hub_url(rest, commit)?, hub_token())),
            scheme => Self::Stored(Stored::new(scheme, rest)?),
        })
    }
}

/// The URL of the file `name` in the folder of `text`.
pub(super) fn sibling(text: &str, name: &str) -> Result<String> {
    if text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("http")) {
        return Ok(extend(parse_web(text)?, true, name.split('/')).into());
    }
    Ok(format!("{}/{}", text.rsplit_once('/').map_or(text, |(folder, _)| folder), name.trim_start_matches("./")))
}

/// `[datasets/|spaces/]owner/repo[@revision]/path`, where a slash in the revision is written `%2F`.
fn hub_url(text: &str, commit: Option<&str>) -> Result<Url> {
    let text = text.strip_prefix("models/").unwrap_or(text);
    let kind = ["datasets", "spaces"].into_iter().find(|kind| text.split('/').next() == Some(kind));
    let parts: Vec<&str> = text.split('/').skip(usize::from(kind.is_some())).collect();
    let [owner, repo, path @ ..] = &parts[..] else {
        bail!(InvalidArgument, "a file on the hub is written hf://owner/repo[@revision]/path");
    };
    if path.is_empty() || parts.iter().any(|part| matches!(*part, "" | "." | "..")) {
        bail!(InvalidArgument, "name a file in the repository, as in hf://{owner}/{repo}/model.safetensors");
    }
    let (repo, revision) = repo.split_once('@').unwrap_or((repo, "main"));
    let revision = commit.unwrap_or(revision).replace("%2F", "/").replace("%2f", "/");
    let endpoint = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let route = kind.into_iter().chain([*owner, repo, "resolve", &revision]).chain(path.iter().copied());
    Ok(extend(parse_web(&endpoint)?, false, route))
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
