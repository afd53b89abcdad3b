//! Objects in S3, Google Cloud Storage and Azure, through the object_store crate.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    Attribute, BackoffConfig, ClientConfigKey, GetOptions, GetRange, ObjectStore, ObjectStoreExt,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    client::HttpResponse,
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    path::Path,
};
use once_cell::race::OnceBox;

use super::{
    aws_profile,
    connector::{Attempts, Connector},
    google, keys,
    network::{RetryConfig, network},
    replace::SAVE_ID,
    s3,
    transfer::{Fault, Reply, describe},
    variables::variable,
    version::{Version, is_gzipped},
};
use crate::{
    error::{Error, Result, bail, err},
    parallel::lock,
};

/// Sending a part shows no progress, so it gets this many time-outs in all.
const TIMEOUTS_FOR_A_PART: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Service {
    S3,
    Google,
    Azure,
}

/// What a client is made for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Reading,
    Writing,
    /// S3's request that removes many objects. Not every store has it, so the other clients do without.
    BulkDelete,
}

enum Builder {
    S3(AmazonS3Builder),
    Google(GoogleCloudStorageBuilder),
    Azure(MicrosoftAzureBuilder),
}

/// How to reach a bucket, and the clients that have been made for it, by purpose.
pub(super) struct Bucket {
    builder: Builder,
    clients: [OnceBox<Arc<dyn ObjectStore>>; 3],
}

#[derive(Clone)]
pub(super) struct Stored {
    service: Service,
    bucket: String,
    pub(super) key: Path,
}

pub(super) fn store_error(error: object_store::Error) -> Error {
    use object_store::Error::*;
    let (kind, text) = match &error {
        NotFound { .. } => (io::ErrorKind::NotFound, "there is no such object or bucket".into()),
        PermissionDenied { source, .. } | Unauthenticated { source, .. } => {
            (io::ErrorKind::PermissionDenied, describe(&**source))
        }
        Generic { source, .. } => (io::ErrorKind::Other, describe(&**source)),
        _ => (io::ErrorKind::Other, describe(&error)),
    };
    io::Error::new(kind, keys::unmarked_urls(&text)).into()
}

fn seconds(retry: RetryConfig, timeouts: u32) -> String {
    format!("{}s", (retry.timeout * timeouts).as_secs())
}

impl Builder {
    fn new(service: Service, bucket: &str, retry: RetryConfig) -> Result<Self> {
        let backoff = BackoffConfig {
            init_backoff: RetryConfig::INITIAL_BACKOFF,
            max_backoff: RetryConfig::MAX_BACKOFF,
            base: 3.0,
        };
        let retries =
            object_store::RetryConfig { backoff, max_retries: retry.retries as usize, retry_timeout: Duration::MAX };
        macro_rules! configured {
            ($builder:ty, $key:path, $allow_http:literal) => {
                <$builder>::from_env()
                    // The services' own endpoints are HTTPS, so this only lets users name a plain one.
                    .with_config($key(ClientConfigKey::AllowHttp), variable($allow_http).unwrap_or("true".into()))
                    .with_config($key(ClientConfigKey::ConnectTimeout), seconds(retry, 1))
                    .with_config($key(ClientConfigKey::ReadTimeout), seconds(retry, 1))
                    .with_config($key(ClientConfigKey::Timeout), seconds(retry, TIMEOUTS_FOR_A_PART))
                    .with_retry(retries)
                    .with_http_connector(Connector::default())
            };
        }
        Ok(match service {
            Service::S3 => {
                let builder = configured!(AmazonS3Builder, AmazonS3ConfigKey::Client, "AWS_ALLOW_HTTP");
                Self::S3(s3::configure(builder.with_bucket_name(bucket), retry)?)
            }
            Service::Google => {
                let builder = configured!(GoogleCloudStorageBuilder, GoogleConfigKey::Client, "GOOGLE_ALLOW_HTTP");
                Self::Google(google::configure(builder.with_bucket_name(bucket), retry))
            }
            Service::Azure => {
                let builder = configured!(MicrosoftAzureBuilder, AzureConfigKey::Client, "AZURE_ALLOW_HTTP");
                Self::Azure(builder.with_container_name(bucket))
            }
        })
    }

    fn build(&self, retry: RetryConfig, purpose: Purpose) -> object_store::Result<Arc<dyn ObjectStore>> {
        let timeouts = if purpose == Purpose::Reading { 1 } else { TIMEOUTS_FOR_A_PART };
        let (key, timeout) = (ClientConfigKey::ReadTimeout, seconds(retry, timeouts));
        Ok(match self {
            Self::S3(builder) => {
                let builder = builder.clone().with_config(AmazonS3ConfigKey::Client(key), timeout);
                let is_bulk = purpose == Purpose::BulkDelete;
                Arc::new(if is_bulk { builder } else { builder.with_disable_bulk_delete(true) }.build()?)
            }
            Self::Google(builder) => {
                Arc::new(builder.clone().with_config(GoogleConfigKey::Client(key), timeout).build()?)
            }
            Self::Azure(builder) => {
                Arc::new(builder.clone().with_config(AzureConfigKey::Client(key), timeout).build()?)
            }
        })
    }
}

impl Stored {
    /// `rest` is `bucket/key`, where the key is taken as it stands, without unescaping.
    pub(super) fn new(scheme: &str, rest: &str) -> Result<Self> {
        let service = match scheme {
            "s3" | "s3a" => Service::S3,
            "gs" | "gcs" => Service::Google,
            "az" => Service::Azure,
            _ => bail!(InvalidArgument, "a file URL is written file:///absolute/path, without a host"),
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() {
            bail!(InvalidArgument, "an object is written {scheme}://bucket/key");
        }
        let key = keys::parse(key)?;
        if service == Service::Azure && keys::has_empty_part(&key) {
            bail!(Unsupported, "a path in Azure cannot have two slashes in a row");
        }
        Ok(Self { service, bucket: bucket.into(), key })
    }

    pub(super) fn is_s3(&self) -> bool {
        self.service == Service::S3
    }

    /// Text that changes with the configuration, and so also when the keys in AWS's files are rotated.
    fn configuration(&self, retry: RetryConfig) -> String {
        let prefixes = ["AWS_", "GOOGLE_", "AZURE_", "SERVICE_ACCOUNT", "IDENTITY_", "HOME"];
        let is_relevant =
            |name: &std::ffi::OsStr| prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix));
        let settings: Vec<_> = std::env::vars_os().filter(|(name, _)| is_relevant(name)).collect();
        let state =
            |path: Option<std::path::PathBuf>| path?.metadata().ok().map(|file| (file.len(), file.modified().ok()));
        let files = self.is_s3().then(|| aws_profile::paths().map(state));
        format!("{:?} {} {retry:?} {settings:?} {files:?}", self.service, self.bucket)
    }

    /// The store as the environment now configures it.
    pub(super) fn store(&self, retry: RetryConfig, purpose: Purpose) -> Result<Arc<dyn ObjectStore>> {
        let (configuration, buckets) = (self.configuration(retry), &network()?.buckets);
        let known = lock(buckets).get(&configuration).cloned();
        let bucket = match known {
            Some(bucket) => bucket,
            None => {
                let bucket =
                    Bucket { builder: Builder::new(self.service, &self.bucket, retry)?, clients: Default::default() };
                lock(buckets).entry(configuration).or_insert(Arc::new(bucket)).clone()
            }
        };
        let build = || bucket.builder.build(retry, purpose).map(Box::new).map_err(store_error);
        bucket.clients[purpose as usize].get_or_try_init(build).cloned()
    }

    /// For an answer with all of the object, as Google gives for one that it unpacks on the way.
    fn whole_reply(&self, response: HttpResponse) -> Reply {
        let size = response.headers().get("content-length").and_then(|size| size.to_str().ok()?.parse().ok());
        let mut version = Version::of_headers(response.headers(), size, self.key.as_ref());
        version.is_gzipped &= self.service == Service::Google;
        let stamp = version.modified.clone().unwrap_or_default();
        let body = response.into_body().bytes_stream();
        let body = body.map_err(|error| Fault::Passing(err!(Io, "{}", describe(&error)), None));
        Reply { version, start: None, stamp, body: body.boxed() }
    }

    /// The store retries requests by itself, so a refusal is final.
    pub(super) async fn get(&self, range: GetRange, retry: RetryConfig) -> Result<Reply, Fault> {
        let range = match range {
            // Azure knows no range that counts from the end.
            GetRange::Suffix(len) if self.service == Service::Azure => GetRange::Bounded(0..len),
            range => range,
        };
        let store = self.store(retry, Purpose::Reading)?;
        let version = |meta: &object_store::ObjectMeta| Version {
            size: Some(meta.size),
            etag: meta.e_tag.clone(),
            modified: Some(meta.last_modified.to_string()),
            ..Version::default()
        };
        let (mut options, attempts) = (GetOptions::new().with_range(Some(range)), Arc::<Attempts>::default());
        options.extensions.insert(attempts.clone());
        let got = store.get_opts(&self.key, options).await;
        if let Some(response) = lock(&attempts.whole).take() {
            return Ok(self.whole_reply(response));
        }
        let (count, status) = (attempts.count.load(Relaxed), attempts.status.load(Relaxed));
        match got {
            Ok(got) => {
                let (mut version, start) = (version(&got.meta), Some(got.range.start));
                // Google's clients unpack such an object, and those of the other stores do not.
                let encoding = got.attributes.get(&Attribute::ContentEncoding).map(|name| name.as_ref());
                version.is_gzipped = self.service == Service::Google && is_gzipped(encoding, self.key.as_ref());
                let save = got.attributes.get(&SAVE_ID).map_or("", |id| id.as_ref());
                let stamp = format!("{}{save}", got.meta.last_modified);
                let body = got.into_stream().map_err(|error| Fault::Passing(store_error(error), None));
                Ok(Reply { version, start, stamp, body: body.boxed() })
            }
            // No range lies within an object that is empty or has shrunk.
            Err(_) if status == 416 => {
                let meta = store.head(&self.key).await.map_err(store_error)?;
                Ok(Reply {
                    version: version(&meta),
                    start: Some(0),
                    stamp: String::new(),
                    body: stream::empty().boxed(),
                })
            }
            // The store does not retry a connection that breaks in some ways before the answer begins.
            Err(error) if count == 1 && status == 0 => Err(Fault::Passing(store_error(error), None)),
            Err(error) => Err(store_error(error).into()),
        }
    }
}
