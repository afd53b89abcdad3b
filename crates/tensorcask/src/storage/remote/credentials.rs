//! Credentials that a service or a program issues, and that expire.
//!
//! No error here quotes an answer or a program's output, since either may hold a secret.

use std::{
    fmt,
    io::Read,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use bytes::Bytes;
use object_store::{
    ClientOptions, CredentialProvider,
    client::{HttpConnector, HttpRequest},
};
use reqwest::{Method, header};
use serde_json::Value as Json;

use super::{
    connector::{Connector, element},
    network::RetryConfig,
    store::store_error,
    transfer::describe,
};
use crate::error::{Error, Result, bail, err, without_secrets};

/// Credentials are renewed this long before they expire, or halfway if they last less than twice as long.
const MARGIN: Duration = Duration::from_secs(300);
const MAX_OUTPUT: u64 = 1 << 20;

#[async_trait]
pub(super) trait Issuer: Send + Sync + 'static {
    type Credential: Send + Sync;

    /// New credentials, and when they expire.
    async fn issue(&self) -> Result<(Self::Credential, Option<SystemTime>)>;
}

/// Credentials, and when they are due to be renewed.
type Issued<T> = (Arc<T>, Option<SystemTime>);

pub(super) struct Renewing<I: Issuer> {
    issuer: I,
    current: tokio::sync::Mutex<Option<Issued<I::Credential>>>,
}

impl<I: Issuer> Renewing<I> {
    pub(super) fn new(issuer: I) -> Arc<Self> {
        Arc::new(Self { issuer, current: Default::default() })
    }
}

impl<I: Issuer> fmt::Debug for Renewing<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Renewing").finish_non_exhaustive()
    }
}

#[async_trait]
impl<I: Issuer> CredentialProvider for Renewing<I> {
    type Credential = I::Credential;

    async fn get_credential(&self) -> object_store::Result<Arc<I::Credential>> {
        let mut current = self.current.lock().await;
        let now = SystemTime::now();
        if let Some((credential, _)) = current.as_ref().filter(|(_, due)| due.is_none_or(|due| now < due)) {
            return Ok(credential.clone());
        }
        let failed = |error: Error| object_store::Error::Generic { store: "credentials", source: error.into() };
        let (credential, expiry) = self.issuer.issue().await.map_err(failed)?;
        let due = expiry.map(|expiry| expiry - MARGIN.min(expiry.duration_since(now).unwrap_or_default() / 2));
        Ok(current.insert((Arc::new(credential), due)).0.clone())
    }
}

/// A time as RFC 3339 writes it.
pub(super) fn parse_time(text: &str) -> Result<SystemTime> {
    let time = chrono::DateTime::parse_from_rfc3339(text);
    time.map(Into::into).map_err(|_| err!(Io, "the time at which the credentials expire is malformed"))
}

pub(super) fn request(method: Method, url: &str, body: String) -> Result<HttpRequest> {
    let mut request = HttpRequest::new(body.into());
    let url = reqwest::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let uri = url.and_then(|url| url.as_str().parse().ok());
    *request.uri_mut() = uri.ok_or_else(|| err!(InvalidArgument, "the address to ask for a token is no valid URL"))?;
    *request.method_mut() = method;
    Ok(request)
}

pub(super) fn add_header(request: &mut HttpRequest, name: &str, value: &str) -> Result<()> {
    let (Ok(name), Ok(value)) = (name.parse::<header::HeaderName>(), value.parse()) else {
        bail!(InvalidArgument, "the header {name:?} has characters that HTTP does not allow");
    };
    request.headers_mut().insert(name, value);
    Ok(())
}

pub(super) fn form<'a>(url: &str, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<HttpRequest> {
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let mut request = request(Method::POST, url, body)?;
    add_header(&mut request, "content-type", "application/x-www-form-urlencoded")?;
    Ok(request)
}

/// The word by which OAuth, Google or AWS names the cause of a refusal.
fn error_code(body: &str) -> Option<String> {
    let json: Json = serde_json::from_str(body).unwrap_or_default();
    let code = json["error"].as_str().or(json["error"]["status"].as_str()).or(element(body, "Code"))?;
    (code.len() <= 40 && code.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '_')).then(|| code.into())
}

/// The body of a successful answer.
pub(super) async fn send(request: HttpRequest, retry: RetryConfig) -> Result<Bytes> {
    let options = ClientOptions::new().with_allow_http(true).with_timeout(retry.timeout);
    let client = Connector::default().connect(&options).map_err(store_error)?;
    let exchange = async || {
        let response = client.execute(request.clone()).await?;
        let status = response.status();
        response.into_body().bytes().await.map(|body| (status, body))
    };
    let mut failures = 0;
    loop {
        let (cause, may_pass) = match exchange().await {
            Ok((status, body)) if status.is_success() => return Ok(body),
            Ok((status, body)) => {
                let code = error_code(&String::from_utf8_lossy(&body)).map(|code| format!(": {code}"));
                let may_pass = matches!(status.as_u16(), 408 | 429 | 500 | 502..);
                (format!("the server answers {status}{}", code.unwrap_or_default()), may_pass)
            }
            Err(error) => (describe(&error), true),
        };
        if !may_pass || failures == retry.retries {
            bail!(Io, "no token from {}: {cause}", without_secrets(&request.uri().to_string()));
        }
        tokio::time::sleep(RetryConfig::INITIAL_BACKOFF.saturating_mul(1 << failures.min(7))).await;
        failures += 1;
    }
}

/// A command line from the user's configuration.
pub(super) fn shell(line: &str) -> Command {
    let mut command = Command::new(if cfg!(windows) { "cmd" } else { "sh" });
    #[cfg(windows)]
    std::os::windows::process::CommandExt::raw_arg(&mut command, format!("/S /C \"{line}\""));
    #[cfg(not(windows))]
    command.args(["-c", line]);
    command
}

/// Ends the program if nobody waits for it any more.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The JSON that a program prints. Its prompts and complaints go to the user, on standard error.
pub(super) async fn run(mut command: Command) -> Result<Json> {
    let started = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let mut running = Running(started.map_err(|error| err!(Io, "it cannot be started: {error}"))?);
    let stdout = running.0.stdout.take();
    let read = tokio::task::spawn_blocking(move || {
        let mut output = Vec::new();
        stdout.map_or(Ok(0), |stdout| stdout.take(MAX_OUTPUT).read_to_end(&mut output)).map(|_| output)
    });
    let output = read.await.map_err(std::io::Error::other)??;
    loop {
        match running.0.try_wait()? {
            None => tokio::time::sleep(Duration::from_millis(5)).await,
            Some(status) if status.success() => break,
            Some(status) => bail!(Io, "it has failed with {status}"),
        }
    }
    serde_json::from_slice(&output).map_err(|_| err!(Io, "it prints no JSON"))
}

/// The text under `name` in a JSON object.
pub(super) fn field<'a>(json: &'a Json, name: &str) -> Result<&'a str> {
    json[name].as_str().filter(|text| !text.is_empty()).ok_or_else(|| err!(Io, "the JSON has no text {name:?}"))
}
