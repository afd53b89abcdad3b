//! Range requests to a web server.

use std::{io, sync::Mutex, time::Duration};

use futures_util::{StreamExt, stream};
use object_store::GetRange;
use once_cell::race::OnceBox;
use reqwest::{Client, ClientBuilder, Response, StatusCode, Url, header, redirect::Policy};

use super::{
    network::{RetryConfig, network},
    transfer::{Fault, Reply, Version, describe},
};
use crate::{
    error::{Error, Result, err},
    parallel::PerProcess,
};

pub(super) const MAX_REDIRECTS: usize = 10;

pub(super) struct Web {
    url: Url,
    /// Sent only to the origin of `url`.
    token: Option<String>,
    /// Where the redirects last led. Asking there first halves the requests, and spares a hub's rate limit.
    shortcut: PerProcess<Mutex<Option<Url>>>,
    /// The commit that the hub has resolved the revision to.
    pub(super) commit: OnceBox<String>,
}

/// The client follows no redirect, since only its caller knows which headers are credentials.
pub(super) fn client_builder() -> ClientBuilder {
    let agent = concat!("tensorcask/", env!("CARGO_PKG_VERSION"));
    Client::builder().user_agent(agent).redirect(Policy::none()).http1_only()
}

/// Where a `Location` header leads from `url`. It never leads from HTTPS to HTTP.
pub(super) fn redirect_target(url: &Url, location: &str) -> Result<Url> {
    match url.join(location) {
        Ok(next) if next.scheme() == "https" || (next.scheme() == "http" && url.scheme() == "http") => Ok(next),
        _ => Err(err!(Io, "the server redirects to an invalid or less secure address")),
    }
}

pub(super) fn too_many_redirects() -> Error {
    err!(Io, "the server redirects more than {MAX_REDIRECTS} times")
}

fn client() -> Result<Client> {
    // Plain HTTP should work on a machine without certificates.
    let build = || client_builder().build().or_else(|_| client_builder().tls_certs_only([]).build());
    network()?.web.get_or_init(|| Box::new(build().map_err(|error| err!(Io, "{}", describe(&error))))).clone()
}

/// Returns `true` if the server's certificate has been refused.
fn is_untrusted(error: &(dyn std::error::Error + 'static)) -> bool {
    // The source of an I/O error is that of the error within it, not that error itself.
    let cause = match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &(dyn std::error::Error + 'static)),
        None => error.source(),
    };
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))) || cause.is_some_and(is_untrusted)
}

fn broken(error: reqwest::Error) -> Fault {
    let is_final = error.is_builder() || is_untrusted(&error);
    let error = err!(Io, "{}", describe(&error.without_url()));
    if is_final { Fault::Final(error) } else { Fault::Passing(error, None) }
}

async fn in_time<T>(retry: RetryConfig, step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Fault> {
    let late = || io::Error::new(io::ErrorKind::TimedOut, format!("timed out after {:?}", retry.timeout));
    tokio::time::timeout(retry.timeout, step).await.map_err(|_| Fault::Passing(late().into(), None))?.map_err(broken)
}

fn text<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

impl Web {
    pub(super) fn new(url: Url, token: Option<String>) -> Self {
        Self { url, token, shortcut: PerProcess::new(), commit: OnceBox::new() }
    }

    /// Follows redirects itself, to decide for each step whether it gets the token.
    async fn follow(&self, mut url: Url, range: &GetRange, retry: RetryConfig) -> Result<Response, Fault> {
        for _ in 0..=MAX_REDIRECTS {
            let wanted = range.to_string();
            let mut request =
                client()?.get(url.clone()).header(header::RANGE, wanted).header(header::ACCEPT_ENCODING, "identity");
            if let Some(token) = self.token.as_ref().filter(|_| url.origin() == self.url.origin()) {
                request = request.bearer_auth(token);
            }
            let response = in_time(retry, request.send()).await?;
            if let Some(commit) = text(&response, "x-repo-commit") {
                self.commit.get_or_init(|| Box::new(commit.to_owned()));
            }
            let Some(next) = text(&response, "location").filter(|_| response.status().is_redirection()) else {
                *self.shortcut.lock() = (response.status().is_success() && url != self.url).then_some(url);
                return Ok(response);
            };
            url = redirect_target(&url, next)?;
        }
        Err(too_many_redirects().into())
    }

    pub(super) async fn get(&self, range: GetRange, retry: RetryConfig) -> Result<Reply, Fault> {
        let shortcut = self.shortcut.lock().clone();
        let mut response = self.follow(shortcut.clone().unwrap_or_else(|| self.url.clone()), &range, retry).await?;
        // A signed address expires.
        if shortcut.is_some() && matches!(response.status().as_u16(), 400..=404 | 410) {
            response = self.follow(self.url.clone(), &range, retry).await?;
        }
        // Simple servers know no range that counts from the end.
        if let (GetRange::Suffix(len), 400 | 416 | 501) = (&range, response.status().as_u16()) {
            response = self.follow(self.url.clone(), &GetRange::Bounded(0..*len), retry).await?;
        }
        let content_range =
            text(&response, "content-range").and_then(|text| text.strip_prefix("bytes ")?.split_once('/'));
        let size = content_range.and_then(|(_, size)| size.parse().ok());
        let (start, size) = match response.status() {
            StatusCode::OK => (None, response.content_length()),
            StatusCode::PARTIAL_CONTENT => {
                match content_range.and_then(|(span, _)| span.split_once('-')?.0.parse().ok()) {
                    Some(start) if size.is_some() => (Some(start), size),
                    _ => return Err(err!(Io, "the server sends a part without saying which, and of how much").into()),
                }
            }
            // The file is empty, or has shrunk.
            StatusCode::RANGE_NOT_SATISFIABLE => (Some(0), size.or(Some(0))),
            _ => return Err(self.refusal(&response)),
        };
        let tag = text(&response, "etag").map(|tag| tag.trim_start_matches("W/")).or(text(&response, "last-modified"));
        let version = Version { size, tag: tag.map(str::to_owned) };
        let stamp = ["last-modified", "x-amz-meta-tensorcask"].map(|name| text(&response, name).unwrap_or_default());
        let stamp = stamp.concat();
        let body = stream::try_unfold(response, move |mut response| async move {
            Ok(in_time(retry, response.chunk()).await?.map(|bytes| (bytes, response)))
        });
        Ok(Reply { version, start, stamp, body: body.boxed() })
    }

    fn refusal(&self, response: &Response) -> Fault {
        let status = response.status();
        let error = |kind, hint: &str| Error::from(io::Error::new(kind, format!("the server answers {status}{hint}")));
        match status.as_u16() {
            404 => error(io::ErrorKind::NotFound, "").into(),
            401 | 403 if text(response, "x-error-code").or(text(response, "x-error-message")).is_some() => {
                let hint =
                    "; the repository is missing, private or gated, and HF_TOKEN must hold a token that may read it";
                error(io::ErrorKind::PermissionDenied, hint).into()
            }
            401 | 403 => error(io::ErrorKind::PermissionDenied, "").into(),
            408 | 429 | 500 | 502.. => {
                // The hub says `RateLimit: "resolvers";r=0;t=12`.
                let until_reset =
                    || text(response, "ratelimit")?.split(';').find_map(|part| part.trim().strip_prefix("t="));
                let asked = text(response, "retry-after").or_else(|| until_reset().filter(|_| status == 429));
                let pause = asked.and_then(|seconds| seconds.parse().ok());
                Fault::Passing(error(io::ErrorKind::Other, ""), pause.map(Duration::from_secs))
            }
            _ => error(io::ErrorKind::Other, "").into(),
        }
    }
}
