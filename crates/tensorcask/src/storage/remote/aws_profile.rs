//! The profiles in AWS's shared files, `~/.aws/config` and `~/.aws/credentials`.

use std::{collections::HashMap, env, fs, io, path::PathBuf};

use configparser::ini::{Ini, IniDefault};

use super::variables::{path_in, variable};
use crate::error::{Error, Result, err};

type Settings = HashMap<String, String>;

/// Both files. Sections are named as in the config file: `profile NAME` and `services NAME`.
pub(super) struct SharedFiles(HashMap<String, Settings>);

#[derive(Clone, Copy)]
pub(super) struct Profile<'a> {
    pub(super) name: &'a str,
    pub(super) files: &'a SharedFiles,
}

/// Of the config file and the credentials file.
pub(super) fn paths() -> [Option<PathBuf>; 2] {
    [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
        .map(|(variable, name)| path_in(variable).or_else(|| Some(env::home_dir()?.join(".aws").join(name))))
}

/// The dialect is that of Python's configparser, with which AWS's command reads these files.
fn sections(path: Option<PathBuf>) -> Result<Vec<(String, Settings)>> {
    let Some(path) = path.filter(|path| path.is_file()) else { return Ok(Vec::new()) };
    let text = match fs::read_to_string(&path) {
        // In a container, the home folder is often another user's.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => String::new(),
        text => text.map_err(|error| Error::from(error).context(path.display()))?,
    };
    let mut dialect = IniDefault::default();
    (dialect.case_sensitive, dialect.multiline, dialect.enable_inline_comments) = (true, true, false);
    let parsed = Ini::new_from_defaults(dialect).read(text.trim_start_matches('\u{feff}').into());
    let parsed = parsed.map_err(|error| err!(InvalidArgument, "{} is malformed: {error}", path.display()))?;
    let setting = |(key, value): (String, Option<String>)| Some((key.to_lowercase(), value?));
    Ok(parsed.into_iter().map(|(name, keys)| (name, keys.into_iter().filter_map(setting).collect())).collect())
}

impl SharedFiles {
    pub(super) fn read() -> Result<Self> {
        let ([config, credentials], mut all) = (paths(), HashMap::<String, Settings>::new());
        let mut config = sections(config)?;
        // `[profile default]` wins over `[default]`.
        config.sort_by_key(|(name, _)| name != "default");
        for (name, settings) in config {
            let (kind, name) = match name.split_once(char::is_whitespace) {
                Some((kind, name)) => (kind, name.trim().trim_matches(['"', '\''])),
                None if name == "default" => ("profile", "default"),
                None => continue,
            };
            all.entry(format!("{kind} {name}")).or_default().extend(settings);
        }
        for (name, settings) in sections(credentials)? {
            all.entry(format!("profile {name}")).or_default().extend(settings);
        }
        Ok(Self(all))
    }

    /// A profile that the user has named must exist. Any other credentials would be those of another account.
    pub(super) fn profile<'a>(&'a self, name: Option<&'a str>) -> Result<Profile<'a>> {
        match name {
            Some(name) if !self.0.contains_key(&format!("profile {name}")) => {
                let [config, credentials] = paths().map(|path| path.unwrap_or_default().display().to_string());
                Err(err!(InvalidArgument, "there is no AWS profile {name:?} in {config} or {credentials}"))
            }
            name => Ok(Profile { name: name.unwrap_or("default"), files: self }),
        }
    }

    fn get(&self, kind: &str, name: &str, key: &str) -> Option<&str> {
        self.0.get(&format!("{kind} {name}"))?.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }
}

impl<'a> Profile<'a> {
    pub(super) fn get(&self, key: &str) -> Option<&'a str> {
        self.files.get("profile", self.name, key)
    }

    pub(super) fn region(&self) -> String {
        let set = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
        set.unwrap_or_else(|| self.get("region").unwrap_or("us-east-1").into())
    }

    /// The endpoint that is configured for `s3` or `sts`. Variables come before files, and the service's own before that of all.
    pub(super) fn endpoint(&self, service: &str) -> Option<String> {
        let of_service = || {
            let lines = self.files.get("services", self.get("services")?, service)?.lines();
            lines.filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "endpoint_url")
        };
        let in_files = || of_service().map(|(_, url)| url.trim()).or(self.get("endpoint_url")).map(str::to_owned);
        let names = [&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()), "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
        names.into_iter().find_map(variable).or_else(in_files)
    }
}
