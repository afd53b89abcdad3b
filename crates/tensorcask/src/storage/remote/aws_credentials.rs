//! Finds AWS credentials in the order of AWS's own tools: variables, the profile, and then the machine's identity.

use std::{process::Command, sync::Arc, time::SystemTime};

use async_trait::async_trait;
use object_store::{
    StaticCredentialProvider,
    aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsAuthorizer, AwsCredential, AwsCredentialProvider},
};
use serde::Deserialize;

use super::{
    aws_profile::Profile,
    credentials::{self, Issuer, Renewing, field, parse_time},
    network::RetryConfig,
    store::store_error,
    variables::variable,
};
use crate::error::{Error, Result, bail, err};

/// Of roles that are assumed with the credentials of other roles.
const MAX_CHAIN: usize = 16;
/// A profile with one of these needs a person to sign in, which only AWS's command can ask for.
const INTERACTIVE: [&str; 4] = ["sso_session", "sso_start_url", "login_session", "mfa_serial"];

/// Fails for what cannot be a part of a header.
fn credential(key_id: &str, secret_key: &str, token: Option<&str>) -> Result<AwsCredential> {
    if !key_id.bytes().chain(token.unwrap_or_default().bytes()).all(|byte| byte.is_ascii_graphic()) {
        bail!(InvalidArgument, "the AWS key ID or session token has a space, a line break or the like in it");
    }
    Ok(AwsCredential { key_id: key_id.into(), secret_key: secret_key.into(), token: token.map(Into::into) })
}

fn fixed(key_id: Option<&str>, secret: Option<&str>, token: Option<&str>) -> Result<Option<AwsCredentialProvider>> {
    match (key_id, secret) {
        (Some(id), Some(secret)) => Ok(Some(Arc::new(StaticCredentialProvider::new(credential(id, secret, token)?)))),
        (None, None) => Ok(None),
        _ => bail!(InvalidArgument, "of the AWS key ID and its secret access key, only one is given"),
    }
}

pub(super) struct Chain<'a> {
    /// As the variables configure it. It knows how to ask the machine.
    pub(super) builder: &'a AmazonS3Builder,
    /// The one that the user has chosen.
    pub(super) profile: Profile<'a>,
    pub(super) retry: RetryConfig,
}

impl Chain<'_> {
    pub(super) fn credentials(&self) -> Result<AwsCredentialProvider> {
        if let Some(keys) = self.of_variables()? {
            return Ok(keys);
        } else if self.setting(AmazonS3ConfigKey::WebIdentityTokenFile).is_some()
            && self.profile.get("role_arn").is_none()
        {
            return self.of_machine();
        }
        let found = self.of_profile(self.profile, 0);
        let found = found.map_err(|error| error.context(format_args!("the AWS profile {:?}", self.profile.name)))?;
        found.map_or_else(|| self.of_machine(), Ok)
    }

    fn setting(&self, key: AmazonS3ConfigKey) -> Option<String> {
        self.builder.get_config_value(&key).filter(|text| !text.is_empty())
    }

    fn of_variables(&self) -> Result<Option<AwsCredentialProvider>> {
        use AmazonS3ConfigKey::{AccessKeyId, SecretAccessKey, Token};
        let [key_id, secret, token] = [AccessKeyId, SecretAccessKey, Token].map(|key| self.setting(key));
        fixed(key_id.as_deref(), secret.as_deref(), token.as_deref())
    }

    fn of_machine(&self) -> Result<AwsCredentialProvider> {
        use AmazonS3ConfigKey::{ContainerCredentialsFullUri, ContainerCredentialsRelativeUri, WebIdentityTokenFile};
        let others = [WebIdentityTokenFile, ContainerCredentialsRelativeUri, ContainerCredentialsFullUri];
        let is_disabled = variable("AWS_EC2_METADATA_DISABLED").is_some_and(|text| text.eq_ignore_ascii_case("true"));
        if is_disabled && others.into_iter().all(|key| self.setting(key).is_none()) {
            return Ok(Renewing::new(Missing));
        }
        Ok(self.builder.clone().build().map_err(store_error)?.credentials().clone())
    }

    /// `depth` is the number of roles that will be assumed with these credentials.
    fn of_profile(&self, profile: Profile<'_>, depth: usize) -> Result<Option<AwsCredentialProvider>> {
        let [key_id, secret] = ["aws_access_key_id", "aws_secret_access_key"].map(|key| profile.get(key));
        let keys = || fixed(key_id, secret, profile.get("aws_session_token").or(profile.get("aws_security_token")));
        let has_role = profile.get("role_arn").is_some();
        // A profile may be the source of its own role.
        if key_id.is_some() && (depth > 0 || !has_role) {
            return keys();
        } else if INTERACTIVE.iter().any(|key| profile.get(key).is_some()) {
            return Ok(Some(Renewing::new(Program::Export(profile.name.into()))));
        } else if has_role {
            return Ok(Some(Renewing::new(self.role(profile, depth)?)));
        }
        match profile.get("credential_process") {
            Some(line) => Ok(Some(Renewing::new(Program::Configured(line.into())))),
            None => keys(),
        }
    }

    fn role(&self, profile: Profile<'_>, depth: usize) -> Result<Role> {
        if depth == MAX_CHAIN {
            bail!(InvalidArgument, "its source profiles form a loop");
        }
        let keys = ["web_identity_token_file", "source_profile", "credential_source"];
        let source = match keys.map(|key| profile.get(key)) {
            [Some(file), ..] => Some(Proof::WebIdentity(file.into())),
            [_, Some(name), None] => self.of_profile(profile.files.profile(Some(name))?, depth + 1)?.map(Proof::Keys),
            [_, None, Some("Environment")] => self.of_variables()?.map(Proof::Keys),
            [_, None, Some("Ec2InstanceMetadata" | "EcsContainer")] => Some(Proof::Keys(self.of_machine()?)),
            _ => bail!(InvalidArgument, "a role_arn needs one of {}", keys.join(", ")),
        };
        let proof = source.ok_or_else(|| err!(InvalidArgument, "the source of its role has no credentials"))?;
        let settings = [
            ("RoleArn", profile.get("role_arn")),
            ("RoleSessionName", profile.get("role_session_name").or(Some("tensorcask"))),
            ("ExternalId", profile.get("external_id")),
            ("DurationSeconds", profile.get("duration_seconds")),
        ];
        let fields = settings.into_iter().filter_map(|(name, value)| Some((name, value?.into()))).collect();
        let region = self.profile.region();
        let endpoint = self.profile.endpoint("sts").unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com"));
        Ok(Role { proof, fields, endpoint, region, retry: self.retry })
    }
}

/// It fails only when it is asked, which it is not for a public bucket.
struct Missing;

#[async_trait]
impl Issuer for Missing {
    type Credential = AwsCredential;

    async fn issue(&self) -> Result<(AwsCredential, Option<SystemTime>)> {
        bail!(Io, "there are no AWS credentials; set AWS_PROFILE or AWS_ACCESS_KEY_ID, or AWS_SKIP_SIGNATURE=true")
    }
}

enum Program {
    /// A `credential_process`.
    Configured(String),
    /// AWS's command, for the profile of this name.
    Export(String),
}

#[async_trait]
impl Issuer for Program {
    type Credential = AwsCredential;

    async fn issue(&self) -> Result<(AwsCredential, Option<SystemTime>)> {
        let (command, name) = match self {
            Self::Configured(line) => (credentials::shell(line), "the AWS profile's credential_process"),
            Self::Export(profile) => {
                let mut command = Command::new("aws");
                command.args(["configure", "export-credentials", "--format=process", &format!("--profile={profile}")]);
                (command, "the AWS profile needs `aws configure export-credentials`")
            }
        };
        let parse = |json: serde_json::Value| {
            if json["Version"] != 1 {
                bail!(Io, "its output does not have \"Version\": 1");
            }
            let token = field(&json, "SessionToken").ok();
            let keys = credential(field(&json, "AccessKeyId")?, field(&json, "SecretAccessKey")?, token)?;
            Ok((keys, json["Expiration"].as_str().map(parse_time).transpose()?))
        };
        credentials::run(command).await.and_then(parse).map_err(|error: Error| error.context(name))
    }
}

enum Proof {
    Keys(AwsCredentialProvider),
    /// The file with the token.
    WebIdentity(String),
}

/// A role that the Security Token Service lets us assume.
struct Role {
    proof: Proof,
    fields: Vec<(&'static str, String)>,
    endpoint: String,
    region: String,
    retry: RetryConfig,
}

#[derive(Deserialize)]
struct Assumed {
    #[serde(rename = "AssumeRoleResult", alias = "AssumeRoleWithWebIdentityResult")]
    result: AssumedResult,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AssumedResult {
    credentials: Temporary,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Temporary {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    expiration: String,
}

#[async_trait]
impl Issuer for Role {
    type Credential = AwsCredential;

    async fn issue(&self) -> Result<(AwsCredential, Option<SystemTime>)> {
        let mut fields: Vec<_> = self.fields.iter().map(|(name, value)| (*name, value.as_str())).collect();
        fields.push(("Version", "2011-06-15"));
        let request = match &self.proof {
            Proof::Keys(source) => {
                let keys = source.get_credential().await.map_err(store_error)?;
                fields.push(("Action", "AssumeRole"));
                let mut request = credentials::form(&self.endpoint, fields)?;
                AwsAuthorizer::new(&keys, "sts", &self.region)
                    .try_authorize(&mut request, None)
                    .map_err(store_error)?;
                request
            }
            Proof::WebIdentity(file) => {
                let token = std::fs::read_to_string(file).map_err(|error| err!(Io, "cannot read {file}: {error}"))?;
                let own = [("Action", "AssumeRoleWithWebIdentity"), ("WebIdentityToken", token.trim())];
                credentials::form(&self.endpoint, fields.into_iter().chain(own))?
            }
        };
        let answer = credentials::send(request, self.retry).await?;
        let Ok(Assumed { result: AssumedResult { credentials: keys } }) = quick_xml::de::from_reader(&answer[..])
        else {
            bail!(Io, "the answer of AWS's Security Token Service is malformed");
        };
        let expiry = parse_time(keys.expiration.trim())?;
        let token = Some(keys.session_token.trim());
        Ok((credential(keys.access_key_id.trim(), keys.secret_access_key.trim(), token)?, Some(expiry)))
    }
}
