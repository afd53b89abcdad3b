//! S3 as AWS's own tools configure it, in whatever region the bucket turns out to be.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use object_store::{
    ClientConfigKey,
    aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsAuthorizer, AwsCredentialProvider},
    client::{HttpClient, HttpError, HttpRequest, HttpResponse, HttpService},
};
use reqwest::{StatusCode, header};

use super::{
    aws_credentials::Chain,
    aws_profile::SharedFiles,
    connector::{Connector, buffered, element, is_on, refused},
    keys::Rewritten,
    network::RetryConfig,
    variables::variable,
};
use crate::{
    error::{Result, bail},
    parallel::lock,
};

/// Adds to `builder`, which has what the variables say, what the profile says.
pub(super) fn configure(builder: AmazonS3Builder, retry: RetryConfig) -> Result<AmazonS3Builder> {
    let (files, name) = (SharedFiles::read()?, variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE")));
    let profile = files.profile(name.as_deref())?;
    let (region, endpoint) = (profile.region(), profile.endpoint("s3"));
    if !is_region(&region) {
        bail!(InvalidArgument, "{region:?} is no name of an AWS region");
    }
    let mut builder = builder.with_region(&region);
    if let Some(endpoint) = &endpoint {
        let allows_http = builder.get_config_value(&AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp));
        match reqwest::Url::parse(endpoint).as_ref().map(|url| url.scheme()) {
            Ok("https") => {}
            Ok("http") if allows_http.is_some_and(|text| is_on(&text)) => {}
            Ok("http") => bail!(InvalidArgument, "the S3 endpoint is plain HTTP, which AWS_ALLOW_HTTP forbids"),
            _ => bail!(InvalidArgument, "the S3 endpoint must be a URL that starts with https:// or http://"),
        }
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
    }
    let credentials = Chain { builder: &builder, profile, retry }.credentials()?;
    let signer = Signer {
        credentials: credentials.clone(),
        region: Mutex::new(region.clone()),
        configured_region: region,
        has_endpoint: endpoint.is_some(),
    };
    Ok(builder.with_credentials(credentials).with_http_connector(Connector { signer: Some(Arc::new(signer)) }))
}

/// Signs the requests to one bucket anew, where object_store's own signature does not do.
pub(super) struct Signer {
    credentials: AwsCredentialProvider,
    /// What object_store signs for.
    configured_region: String,
    /// Where the bucket is, as far as is known.
    region: Mutex<String>,
    has_endpoint: bool,
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signer").finish_non_exhaustive()
    }
}

/// It becomes a part of a host's name.
fn is_region(name: &str) -> bool {
    (1..64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// The URL at Amazon's endpoint for another region.
fn moved(url: &str, from: &str, to: &str) -> String {
    url.replacen(&format!("s3.{from}.amazonaws.com/"), &format!("s3.{to}.amazonaws.com/"), 1)
}

/// `None` for an unsigned payload.
fn payload_digest(request: &HttpRequest) -> Option<Vec<u8>> {
    let hex = request.headers().get("x-amz-content-sha256")?.to_str().ok()?;
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok()).collect()
}

impl Signer {
    async fn for_region(&self, mut request: HttpRequest, region: &str) -> Result<HttpRequest, HttpError> {
        if region == self.configured_region && request.extensions().get::<Rewritten>().is_none() {
            return Ok(request);
        } else if !self.has_endpoint {
            let url = moved(&request.uri().to_string(), &self.configured_region, region);
            *request.uri_mut() = url.parse().map_err(refused)?;
        }
        if request.headers().contains_key(header::AUTHORIZATION) {
            let (keys, digest) = (self.credentials.get_credential().await.map_err(refused)?, payload_digest(&request));
            let authorizer = AwsAuthorizer::new(&keys, "s3", region).with_sign_payload(digest.is_some());
            authorizer.try_authorize(&mut request, digest.as_deref()).map_err(refused)?;
        }
        Ok(request)
    }
}

#[derive(Debug)]
pub(super) struct Signing {
    pub(super) client: HttpClient,
    pub(super) signer: Arc<Signer>,
}

impl Signing {
    /// Also returns the region that a refusal names.
    async fn send(&self, request: &HttpRequest, region: &str) -> Result<(HttpResponse, Option<String>), HttpError> {
        let mut response = self.client.execute(self.signer.for_region(request.clone(), region).await?).await?;
        // object_store would take it for a passing failure.
        if response.status() == StatusCode::NOT_IMPLEMENTED && request.uri().query() == Some("delete") {
            *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
        }
        if !matches!(response.status().as_u16(), 301 | 400) {
            return Ok((response, None));
        }
        let (response, xml) = buffered(response).await?;
        let in_header = response.headers().get("x-amz-bucket-region").and_then(|name| name.to_str().ok());
        let named = element(&xml, "Region").or(in_header).filter(|name| is_region(name)).map(str::to_owned);
        Ok((response, named))
    }
}

#[async_trait]
impl HttpService for Signing {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let assumed = lock(&self.signer.region).clone();
        let (response, named) = self.send(&request, &assumed).await?;
        let Some(region) = named.filter(|named| *named != assumed) else { return Ok(response) };
        let (mut response, named) = self.send(&request, &region).await?;
        if response.status() == StatusCode::MOVED_PERMANENTLY || named.is_some_and(|named| named != region) {
            let hint = format!("the bucket is in the region {region}; set AWS_REGION and the endpoint to that one");
            (*response.status_mut(), *response.body_mut()) = (StatusCode::BAD_REQUEST, hint.into());
        } else {
            *lock(&self.signer.region) = region;
        }
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_region_changes_only_the_host() {
        for start in ["https://", "https://bucket."] {
            let url = |region| format!("{start}s3.{region}.amazonaws.com/a/s3.us-east-1.amazonaws.com/b");
            assert_eq!(moved(&url("us-east-1"), "us-east-1", "eu-west-1"), url("eu-west-1"));
        }
        assert!(is_region("eu-west-1") && !is_region("example.org/") && !is_region(""));
    }
}
