//! Range requests to a web server.

use std::{
    io,
    sync::Mutex,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, stream};
use object_store::GetRange;
use once_cell::race::OnceBox;
use reqwest::{Client, ClientBuilder, Method, Response, StatusCode, Url, header, redirect::Policy};

use super::{
    network::{RetryConfig, network},
    transfer::{Fault, Reply, describe},
    version::Version,
};
use crate::{
    error::{Error, Result, err},
    parallel::PerProcess,
};

pub(super) const MAX_REDIRECTS: usize = 10;

pub(super) struct Web {
    url: Url,
    /// Like a password in `url`, it is sent only to that server.
    token: Option<String>,
    /// Where the redirects last led. Asking there first halves the requests, and spares a hub's rate limit.
    shortcut: PerProcess<Mutex<Option<Url>>>,
    /// The commit that the hub has resolved the revision to.
    pub(super) commit: OnceBox<String>,
    /// The hub's own ETag, for a file that it leaves to another server.
    pub(super) linked_tag: OnceBox<String>,
    /// From a `HEAD`, for a server that does not tell it with a part.
    size: OnceBox<Option<u64>>,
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

/// Returns `true` if `url` is at the origin of `home`, or at the HTTPS port of a host whose HTTP port that is.
fn is_same_server(home: &Url, url: &Url) -> bool {
    let is_upgrade = (home.scheme(), home.port(), url.scheme(), url.port()) == ("http", None, "https", None);
    url.origin() == home.origin() || (is_upgrade && url.host() == home.host())
}

/// Where a part starts, and the size of the file, as far as `Content-Range` tells.
fn content_range(response: &Response) -> (Option<u64>, Option<u64>) {
    let parts = text(response, "content-range").and_then(|text| text.strip_prefix("bytes ")?.split_once('/'));
    let (span, size) = parts.unwrap_or_default();
    (span.split_once('-').and_then(|(start, _)| start.parse().ok()), size.parse().ok())
}

/// How long the server asks us to wait.
fn pause(response: &Response) -> Option<Duration> {
    // The hub says `RateLimit: "resolvers";r=0;t=12`.
    let until_reset = || text(response, "ratelimit")?.split(';').find_map(|part| part.trim().strip_prefix("t="));
    let asked = text(response, "retry-after").or_else(|| until_reset().filter(|_| response.status() == 429))?;
    if let Ok(seconds) = asked.parse() {
        return Some(Duration::from_secs(seconds));
    }
    // The server's clock may differ from ours.
    let now = text(response, "date").and_then(|date| httpdate::parse_http_date(date).ok());
    httpdate::parse_http_date(asked).ok()?.duration_since(now.unwrap_or_else(SystemTime::now)).ok()
}

impl Web {
    pub(super) fn new(url: Url, token: Option<String>) -> Self {
        Self {
            url,
            token,
            shortcut: PerProcess::new(),
            commit: OnceBox::new(),
            linked_tag: OnceBox::new(),
            size: OnceBox::new(),
        }
    }

    /// Follows redirects itself, to decide for each step whether it gets the token or the password.
    async fn follow(
        &self,
        method: Method,
        mut url: Url,
        range: Option<&GetRange>,
        retry: RetryConfig,
    ) -> Result<Response, Fault> {
        for _ in 0..=MAX_REDIRECTS {
            let is_home = is_same_server(&self.url, &url);
            if is_home && !url.authority().contains('@') {
                // These fail only for a URL without a host.
                let _ = (url.set_username(self.url.username()), url.set_password(self.url.password()));
            }
            let mut request =
                client()?.request(method.clone(), url.clone()).header(header::ACCEPT_ENCODING, "identity");
            if let Some(range) = range {
                request = request.header(header::RANGE, range.to_string());
            }
            if let Some(token) = self.token.as_ref().filter(|_| is_home) {
                request = request.bearer_auth(token);
            }
            let response = in_time(retry, request.send()).await?;
            for (name, known) in [("x-repo-commit", &self.commit), ("x-linked-etag", &self.linked_tag)] {
                if let Some(value) = text(&response, name) {
                    known.get_or_init(|| Box::new(value.to_owned()));
                }
            }
            let Some(next) = text(&response, "location").filter(|_| response.status().is_redirection()) else {
                *self.shortcut.lock() = (response.status().is_success() && url != self.url).then_some(url);
                return Ok(response);
            };
            url = redirect_target(&url, next)?;
        }
        Err(too_many_redirects().into())
    }

    /// The size of the file that `part` is of, if a `HEAD` tells it.
    async fn ask_size(&self, part: &Response, retry: RetryConfig) -> Result<Option<u64>, Fault> {
        if let Some(&size) = self.size.get() {
            return Ok(size);
        }
        let head = self.follow(Method::HEAD, self.url.clone(), None, retry).await?;
        let [whole, part] = [&head, part].map(|response| Version::of_headers(response.headers(), None, ""));
        let size = text(&head, "content-length").filter(|_| head.status() == StatusCode::OK && whole == part);
        Ok(*self.size.get_or_init(|| Box::new(size.and_then(|size| size.parse().ok()))))
    }

    pub(super) async fn get(&self, range: GetRange, retry: RetryConfig) -> Result<Reply, Fault> {
        let shortcut = self.shortcut.lock().clone();
        let first = shortcut.clone().unwrap_or_else(|| self.url.clone());
        let mut response = self.follow(Method::GET, first, Some(&range), retry).await?;
        // A signed address expires.
        if shortcut.is_some() && matches!(response.status().as_u16(), 400..=404 | 410) {
            response = self.follow(Method::GET, self.url.clone(), Some(&range), retry).await?;
        }
        // Simple servers know no range that counts from the end.
        if let (GetRange::Suffix(len), 400 | 416 | 501) = (&range, response.status().as_u16()) {
            response = self.follow(Method::GET, self.url.clone(), Some(&GetRange::Bounded(0..*len)), retry).await?;
        }
        let (start, mut size) = content_range(&response);
        // As in `bytes 0-99/*`. A file of unknown size can only be fetched whole.
        if response.status() == StatusCode::PARTIAL_CONTENT && start.is_some() && size.is_none() {
            size = self.ask_size(&response, retry).await?;
            if size.is_none() {
                response = self.follow(Method::GET, self.url.clone(), None, retry).await?;
            }
        }
        let (start, size) = match response.status() {
            StatusCode::OK => (None, response.content_length()),
            StatusCode::PARTIAL_CONTENT if start.is_some() && size.is_some() => (start, size),
            StatusCode::PARTIAL_CONTENT => {
                return Err(err!(Io, "the server sends a part without saying which, and of how much").into());
            }
            // The file is empty, or has shrunk.
            StatusCode::RANGE_NOT_SATISFIABLE => (Some(0), size.or(Some(0))),
            _ => return Err(self.refusal(&response)),
        };
        let mut version = Version::of_headers(response.headers(), size, self.url.path());
        version.is_gzipped &= response.status().is_success();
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
            408 | 429 | 500 | 502.. => Fault::Passing(error(io::ErrorKind::Other, ""), pause(response)),
            _ => error(io::ErrorKind::Other, "").into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_may_go_from_http_to_https_and_nowhere_else() {
        let is_same = |home: &str, url: &str| is_same_server(&home.parse().unwrap(), &url.parse().unwrap());
        assert!(is_same("http://me:pw@a.example/x", "https://a.example/y"));
        for url in ["https://a.example:8443/", "http://a.example:81/", "https://b.example/", "http://b.a.example/"] {
            assert!(!is_same("http://a.example/", url), "{url}");
        }
        assert!(!is_same("https://a.example/", "http://a.example/"));
    }
}
