//! The HTTP client of the object stores.
//!
//! object_store's own lets reqwest follow redirects, which passes on every header that reqwest does not know to be a
//! credential, such as AWS's session token, and the whole first URL as the `Referer`. This one follows them itself.

use std::{
    io,
    net::ToSocketAddrs,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed},
    },
};

use async_trait::async_trait;
use object_store::{
    ClientConfigKey, ClientOptions,
    client::{HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService},
};
use reqwest::{
    Certificate, Client, Method, NoProxy, Proxy, StatusCode, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{self, HeaderMap, HeaderName},
};

use super::{
    http::{MAX_REDIRECTS, client_builder, redirect_target, too_many_redirects},
    keys,
    s3::{Signer, Signing},
};
use crate::{
    error::{Error, err},
    parallel::lock,
};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The only headers that go to another origin.
const PUBLIC_HEADERS: [HeaderName; 7] = [
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::IF_MATCH,
    header::IF_NONE_MATCH,
    header::RANGE,
    HeaderName::from_static("x-ms-blob-type"),
    HeaderName::from_static("x-ms-version"),
];

#[derive(Debug, Default)]
pub(super) struct Connector {
    /// For S3.
    pub(super) signer: Option<Arc<Signer>>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = client(options).map_err(|source| object_store::Error::Generic { store: "HTTP client", source })?;
        let mut client = HttpClient::new(Redirecting(client));
        if let Some(signer) = self.signer.clone() {
            client = HttpClient::new(Signing { client, signer });
        }
        Ok(HttpClient::new(Adapting(client)))
    }
}

/// As object_store reads a switch.
pub(super) fn is_on(text: &str) -> bool {
    ["1", "true", "on", "yes", "y"].iter().any(|yes| text.eq_ignore_ascii_case(yes))
}

/// The answer once all of it has arrived, and the text of its body.
pub(super) async fn buffered(response: HttpResponse) -> Result<(HttpResponse, String), HttpError> {
    let (head, body) = response.into_parts();
    let body = body.bytes().await?;
    let text = String::from_utf8_lossy(&body).into_owned();
    Ok((HttpResponse::from_parts(head, body.into()), text))
}

/// The text of the first element `name` in the XML of a refusal.
pub(super) fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    xml.split_once(&format!("<{name}>"))?.1.split('<').next()
}

/// A client that follows no redirect, with the options that the environment can set for HTTP/1.
fn client(options: &ClientOptions) -> Result<Client, BoxError> {
    use ClientConfigKey::*;
    let text = |key| options.get_config_value(&key);
    let is_on = |key| text(key).is_some_and(|text| is_on(&text));
    let duration = |key| text(key).map(|text| humantime::parse_duration(&text)).transpose();

    let mut builder = client_builder().https_only(!is_on(AllowHttp));
    builder = builder.danger_accept_invalid_certs(is_on(AllowInvalidCertificates));
    if let Some(agent) = text(UserAgent) {
        builder = builder.user_agent(agent);
    }
    if let Some(url) = text(ProxyUrl) {
        let excluded = text(ProxyExcludes).and_then(|hosts| NoProxy::from_string(&hosts));
        builder = builder.proxy(Proxy::all(url)?.no_proxy(excluded));
        if let Some(pem) = text(ProxyCaCertificate) {
            builder = builder.tls_certs_merge([Certificate::from_pem(pem.as_bytes())?]);
        }
    }
    if is_on(NoSystemCertificates) {
        builder = builder.tls_certs_only([]);
    }
    if let Some(timeout) = duration(Timeout)? {
        builder = builder.timeout(timeout);
    }
    if let Some(timeout) = duration(ConnectTimeout)? {
        builder = builder.connect_timeout(timeout);
    }
    if let Some(timeout) = duration(ReadTimeout)? {
        builder = builder.read_timeout(timeout);
    }
    if let Some(timeout) = duration(PoolIdleTimeout)? {
        builder = builder.pool_idle_timeout(timeout);
    }
    if let Some(count) = text(PoolMaxIdlePerHost) {
        builder = builder.pool_max_idle_per_host(count.parse()?);
    }
    if is_on(RandomizeAddresses) {
        builder = builder.dns_resolver(RoundRobin::default());
    }
    Ok(builder.no_gzip().no_brotli().no_zstd().no_deflate().build()?)
}

/// Spreads connections over all addresses of a store, since each address has a bandwidth of its own.
#[derive(Default)]
struct RoundRobin(AtomicUsize);

impl Resolve for RoundRobin {
    fn resolve(&self, name: Name) -> Resolving {
        let turn = self.0.fetch_add(1, Relaxed);
        let look_up = move || -> io::Result<Addrs> {
            let mut addresses: Vec<_> = (name.as_str(), 0).to_socket_addrs()?.collect();
            let first = turn % addresses.len().max(1);
            addresses.rotate_left(first);
            Ok(Box::new(addresses.into_iter()))
        };
        Box::pin(async { Ok(tokio::task::spawn_blocking(look_up).await??) })
    }
}

#[derive(Debug)]
struct Redirecting(Client);

pub(super) fn refused(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

/// Where the answer to a request with this method leads, if it is a redirect that can be followed.
fn location<'a>(response: &'a HttpResponse, method: &Method) -> Option<&'a str> {
    let is_followed = match response.status() {
        // It asks for a GET, whose success would say nothing about a write.
        StatusCode::SEE_OTHER => method.is_safe(),
        status => matches!(status.as_u16(), 301 | 302 | 307 | 308),
    };
    response.headers().get(header::LOCATION).filter(|_| is_followed)?.to_str().ok()
}

/// The headers of `request` for another origin. A request for a token has its credentials in its body, and is refused.
fn public_headers(request: &HttpRequest) -> Result<HeaderMap, Error> {
    let content_type = request.headers().get(header::CONTENT_TYPE);
    if content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form-urlencoded")) {
        return Err(err!(Io, "the server redirects a request that holds credentials to another origin"));
    }
    let public = request.headers().iter().filter(|(name, _)| PUBLIC_HEADERS.contains(name));
    Ok(public.map(|(name, value)| (name.clone(), value.clone())).collect())
}

/// An extension of a request that learns how it went. object_store's errors tell that only in their text.
#[derive(Default)]
pub(super) struct Attempts {
    pub(super) count: AtomicUsize,
    /// Of the last answer; 0 if there was none.
    pub(super) status: AtomicU16,
    /// An answer that ignores the range, which object_store would throw away.
    pub(super) whole: Mutex<Option<HttpResponse>>,
}

/// Passes what object_store cannot say or understand around it.
#[derive(Debug)]
struct Adapting(HttpClient);

#[async_trait]
impl HttpService for Adapting {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (attempts, is_listing) = (request.extensions().get::<Arc<Attempts>>().cloned(), keys::is_listing(&request));
        keys::unmark_request(&mut request)?;
        let response = self.0.execute(request).await;
        if let Some(attempts) = &attempts {
            attempts.count.fetch_add(1, Relaxed);
            attempts.status.store(response.as_ref().map_or(0, |response| response.status().as_u16()), Relaxed);
        }
        match (response?, attempts) {
            (response, Some(attempts)) if response.status() == StatusCode::OK => {
                *lock(&attempts.whole) = Some(response);
                Ok(HttpResponse::new(String::new().into()))
            }
            (response, _) if is_listing => keys::mark_listing(response).await,
            (response, _) => Ok(response),
        }
    }
}

#[async_trait]
impl HttpService for Redirecting {
    /// The body of a refusal ends up in a message, and may quote the request. So it loses that one's tokens.
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let secrets = ["authorization", "x-amz-security-token"].map(|name| request.headers().get(name).cloned());
        let response = self.follow(request).await?;
        if response.status().as_u16() < 400 {
            return Ok(response);
        }
        let (response, mut text) = buffered(response).await?;
        let secrets = secrets.iter().flatten().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        for secret in secrets.filter(|secret| secret.len() >= 8) {
            text = text.replace(secret, "***");
        }
        Ok(response.map(|_| text.into()))
    }
}

impl Redirecting {
    async fn follow(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut url = Url::parse(&request.uri().to_string()).map_err(refused)?;
        let (origin, mut step) = (url.origin(), request.clone());
        for _ in 0..=MAX_REDIRECTS {
            let response = self.0.call(step).await?;
            let Some(next) = location(&response, request.method()) else { return Ok(response) };
            url = redirect_target(&url, next).map_err(refused)?;
            step = request.clone();
            *step.uri_mut() = url.as_str().parse().map_err(refused)?;
            if url.origin() != origin {
                *step.headers_mut() = public_headers(&request).map_err(refused)?;
            }
        }
        Err(refused(too_many_redirects()))
    }
}
