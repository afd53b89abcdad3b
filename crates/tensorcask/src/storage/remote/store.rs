//! Objects in S3, Google Cloud Storage and Azure, through the object_store crate.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    BackoffConfig, ClientConfigKey, GetOptions, GetRange, ObjectStore, ObjectStoreExt,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    path::Path,
};

use super::{
    connector::{Attempts, Connector},
    network::{RetryConfig, network},
    replace::SAVE_ID,
    transfer::{Fault, Reply, Version, describe},
};
use crate::{
    error::{Error, Result, bail, err},
    parallel::lock,
};

/// Sending a part shows no progress, so it gets this many time-outs in all.
const TIMEOUTS_FOR_A_PART: u32 = 20;

#[derive(Clone)]
pub(super) struct Stored {
    scheme: String,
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
    io::Error::new(kind, text).into()
}

impl Stored {
    /// `rest` is `bucket/key`, where the key is taken as it stands, without unescaping.
    pub(super) fn new(scheme: &str, rest: &str) -> Result<Self> {
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() {
            bail!(InvalidArgument, "an object is written {scheme}://bucket/key");
        }
        let key = Path::parse(key).map_err(|error| err!(InvalidArgument, "this is no valid key: {error}"))?;
        Ok(Self { scheme: scheme.into(), bucket: bucket.into(), key })
    }

    /// The store as the environment now configures it.
    pub(super) fn store(&self, retry: RetryConfig, uploads: bool) -> Result<Arc<dyn ObjectStore>> {
        let prefixes = ["AWS_", "GOOGLE_", "AZURE_", "SERVICE_ACCOUNT", "IDENTITY_"];
        let is_relevant =
            |name: &std::ffi::OsStr| prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix));
        let settings: Vec<_> = std::env::vars_os().filter(|(name, _)| is_relevant(name)).collect();
        let identity = format!("{} {} {retry:?} {uploads} {settings:?}", self.scheme, self.bucket);
        let stores = &network()?.stores;
        if let Some(store) = lock(stores).get(&identity) {
            return Ok(store.clone());
        }
        let store = self.connect(retry, uploads).map_err(store_error)?;
        Ok(lock(stores).entry(identity).or_insert(store).clone())
    }

    fn connect(&self, retry: RetryConfig, uploads: bool) -> object_store::Result<Arc<dyn ObjectStore>> {
        let backoff = BackoffConfig {
            init_backoff: RetryConfig::INITIAL_BACKOFF,
            max_backoff: RetryConfig::MAX_BACKOFF,
            base: 3.0,
        };
        let retries =
            object_store::RetryConfig { backoff, max_retries: retry.retries as usize, retry_timeout: Duration::MAX };
        let seconds = |timeouts: u32| format!("{}s", (retry.timeout * timeouts).as_secs());
        let options = [
            // The services' own endpoints are HTTPS, so this only lets users name a plain one.
            (ClientConfigKey::AllowHttp, "true".into()),
            (ClientConfigKey::ConnectTimeout, seconds(1)),
            (ClientConfigKey::ReadTimeout, seconds(if uploads { TIMEOUTS_FOR_A_PART } else { 1 })),
            (ClientConfigKey::Timeout, seconds(TIMEOUTS_FOR_A_PART)),
        ];
        macro_rules! build {
            ($builder:expr, $key:path) => {{
                let configure =
                    options.into_iter().fold($builder, |builder, (key, value)| builder.with_config($key(key), value));
                Arc::new(configure.with_retry(retries).with_http_connector(Connector).build()?)
            }};
        }
        Ok(match &*self.scheme {
            "s3" => build!(AmazonS3Builder::from_env().with_bucket_name(&self.bucket), AmazonS3ConfigKey::Client),
            "gs" => {
                build!(GoogleCloudStorageBuilder::from_env().with_bucket_name(&self.bucket), GoogleConfigKey::Client)
            }
            _ => build!(MicrosoftAzureBuilder::from_env().with_container_name(&self.bucket), AzureConfigKey::Client),
        })
    }

    /// The store retries requests by itself, so a refusal is final.
    pub(super) async fn get(&self, range: GetRange, retry: RetryConfig) -> Result<Reply, Fault> {
        let range = match range {
            // Azure knows no range that counts from the end.
            GetRange::Suffix(len) if self.scheme == "az" => GetRange::Bounded(0..len),
            range => range,
        };
        let store = self.store(retry, false)?;
        let version = |meta: &object_store::ObjectMeta| Version {
            size: Some(meta.size),
            tag: meta.e_tag.clone().or_else(|| Some(meta.last_modified.to_string())),
        };
        let (mut options, attempts) = (GetOptions::new().with_range(Some(range)), Arc::<Attempts>::default());
        options.extensions.insert(attempts.clone());
        let got = store.get_opts(&self.key, options).await;
        let (count, status) = (attempts.count.load(Relaxed), attempts.status.load(Relaxed));
        match got {
            Ok(got) => {
                let (version, start) = (version(&got.meta), Some(got.range.start));
                let save = got.attributes.get(&SAVE_ID).map_or("", |id| id.as_ref());
                let stamp = format!("{}{save}", got.meta.last_modified);
                let body = got.into_stream().map_err(|error| Fault::Passing(store_error(error), None));
                Ok(Reply { version, start, stamp, body: body.boxed() })
            }
            // No range lies within an object that is empty or has shrunk.
            Err(_) if matches!(status, 200 | 416) => {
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
