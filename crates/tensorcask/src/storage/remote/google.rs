//! Google's `external_account` credentials, which object_store lacks: the token of another identity provider is
//! exchanged for one of Google's, and that perhaps for a service account's.

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use reqwest::Method;
use serde_json::{Value as Json, json};

use super::{
    credentials::{self, Issuer, Renewing, add_header, field, parse_time},
    network::RetryConfig,
};
use crate::error::{Result, bail, err};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const ALLOW_EXECUTABLES: &str = "GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES";
const HOUR: u64 = 3600;

/// Where `gcloud auth application-default login` writes.
fn default_file() -> Option<PathBuf> {
    let (home, folder) = if cfg!(windows) { ("APPDATA", "gcloud") } else { ("HOME", ".config/gcloud") };
    Some(Path::new(&env::var_os(home)?).join(folder).join("application_default_credentials.json"))
}

fn read_json(path: impl AsRef<Path>) -> Option<Json> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Gives `builder` the default credentials if they are an external account's. It finds all others by itself.
pub(super) fn configure(builder: GoogleCloudStorageBuilder, retry: RetryConfig) -> GoogleCloudStorageBuilder {
    use GoogleConfigKey::{ApplicationCredentials, BearerToken, ServiceAccount, ServiceAccountKey};
    if [BearerToken, ServiceAccount, ServiceAccountKey].iter().any(|key| builder.get_config_value(key).is_some()) {
        return builder;
    }
    let path = builder.get_config_value(&ApplicationCredentials).map(PathBuf::from).or_else(default_file);
    match path.and_then(read_json).filter(|file| file["type"] == "external_account") {
        Some(file) => builder.with_credentials(Renewing::new(ExternalAccount { file, retry })),
        None => builder,
    }
}

struct ExternalAccount {
    file: Json,
    retry: RetryConfig,
}

fn parse_answer(answer: &[u8]) -> Result<Json> {
    serde_json::from_slice(answer).map_err(|_| err!(Io, "what should hold a token is no JSON"))
}

/// The token in what an executable has printed or stored.
fn token_of_output(output: &Json) -> Result<String> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    if output["version"] != 1 || output["success"] != true {
        bail!(Io, "it reports no success of version 1");
    } else if output["expiration_time"].as_u64().is_some_and(|expiry| expiry <= now) {
        bail!(Io, "its token has expired");
    }
    let is_saml = field(output, "token_type")?.ends_with(":saml2");
    field(output, if is_saml { "saml_response" } else { "id_token" }).map(Into::into)
}

impl ExternalAccount {
    fn impersonation_url(&self) -> Option<&str> {
        field(&self.file, "service_account_impersonation_url").ok()
    }

    /// What the other provider has issued.
    async fn subject_token(&self) -> Result<String> {
        let source = &self.file["credential_source"];
        let bytes = if source.get("environment_id").is_some() || source.get("certificate").is_some() {
            bail!(Unsupported, "AWS and certificates are not supported as its source; set GOOGLE_BEARER_TOKEN");
        } else if let Some(executable) = source.get("executable") {
            return self.run(executable).await.map_err(|error| error.context("its executable"));
        } else if let Some(file) = source["file"].as_str() {
            fs::read(file).map_err(|error| err!(Io, "cannot read {file}: {error}"))?
        } else if let Some(url) = source["url"].as_str() {
            let mut request = credentials::request(Method::GET, url, String::new())?;
            for (name, value) in source["headers"].as_object().into_iter().flatten() {
                add_header(&mut request, name, value.as_str().unwrap_or_default())?;
            }
            credentials::send(request, self.retry).await?.into()
        } else {
            bail!(InvalidArgument, "its credential_source has no file, url or executable");
        };
        if source["format"]["type"] == "json" {
            return field(&parse_answer(&bytes)?, field(&source["format"], "subject_token_field_name")?)
                .map(Into::into);
        }
        Ok(String::from_utf8_lossy(&bytes).trim().into())
    }

    async fn run(&self, executable: &Json) -> Result<String> {
        if env::var_os(ALLOW_EXECUTABLES).is_none_or(|allowed| allowed != "1") {
            bail!(InvalidArgument, "it is run only if {ALLOW_EXECUTABLES} is 1");
        }
        let output_file = executable["output_file"].as_str();
        let stored = output_file.and_then(read_json).filter(|output| output["expiration_time"].is_u64());
        if let Some(Ok(token)) = stored.as_ref().map(token_of_output) {
            return Ok(token);
        }
        let email = self.impersonation_url().and_then(|url| url.rsplit('/').next()?.split(':').next());
        let mut command = credentials::shell(field(executable, "command")?);
        for (name, value) in [
            ("AUDIENCE", self.file["audience"].as_str()),
            ("TOKEN_TYPE", self.file["subject_token_type"].as_str()),
            ("INTERACTIVE", Some("0")),
            ("IMPERSONATED_EMAIL", email),
            ("OUTPUT_FILE", output_file),
        ] {
            command.envs(value.map(|value| (format!("GOOGLE_EXTERNAL_ACCOUNT_{name}"), value)));
        }
        let limit = Duration::from_millis(executable["timeout_millis"].as_u64().unwrap_or(30_000));
        let output = tokio::time::timeout(limit, credentials::run(command)).await;
        token_of_output(&output.map_err(|_| err!(Io, "timed out after {limit:?}"))??)
    }

    /// As RFC 8693 has it.
    async fn exchange(&self) -> Result<(String, SystemTime)> {
        let (file, subject_token) = (&self.file, self.subject_token().await?);
        let mut fields = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("scope", SCOPE),
            ("audience", field(file, "audience")?),
            ("subject_token_type", field(file, "subject_token_type")?),
            ("subject_token", &subject_token),
        ];
        let client = field(file, "client_id").ok();
        let project = field(file, "workforce_pool_user_project").ok().filter(|_| client.is_none());
        let options = project.map(|project| json!({"userProject": project}).to_string());
        fields.extend(options.as_deref().map(|options| ("options", options)));
        let mut request = credentials::form(field(file, "token_url")?, fields)?;
        if let Some(client) = client {
            let login = format!("{client}:{}", file["client_secret"].as_str().unwrap_or_default());
            add_header(&mut request, "authorization", &format!("Basic {}", BASE64_STANDARD.encode(login)))?;
        }
        let answer = parse_answer(&credentials::send(request, self.retry).await?)?;
        let seconds = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let lifetime = Duration::from_secs(seconds.unwrap_or(HOUR).min(12 * HOUR));
        Ok((field(&answer, "access_token")?.into(), SystemTime::now() + lifetime))
    }

    async fn access_token(&self) -> Result<(String, SystemTime)> {
        let (token, expiry) = self.exchange().await?;
        let Some(url) = self.impersonation_url() else { return Ok((token, expiry)) };
        let seconds = self.file["service_account_impersonation"]["token_lifetime_seconds"].as_u64().unwrap_or(HOUR);
        let body = json!({"scope": [SCOPE], "lifetime": format!("{seconds}s")});
        let mut request = credentials::request(Method::POST, url, body.to_string())?;
        add_header(&mut request, "content-type", "application/json")?;
        add_header(&mut request, "authorization", &format!("Bearer {token}"))?;
        let answer = parse_answer(&credentials::send(request, self.retry).await?)?;
        Ok((field(&answer, "accessToken")?.into(), parse_time(field(&answer, "expireTime")?)?))
    }
}

#[async_trait]
impl Issuer for ExternalAccount {
    type Credential = GcpCredential;

    async fn issue(&self) -> Result<(GcpCredential, Option<SystemTime>)> {
        let (bearer, expiry) = self.access_token().await.map_err(|error| error.context("Google's external account"))?;
        Ok((GcpCredential { bearer }, Some(expiry)))
    }
}
