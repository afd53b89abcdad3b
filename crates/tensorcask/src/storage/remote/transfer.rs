//! Fetches one range whatever happens to the connection, and only ever from one version of a file.

use std::{ops::Range, sync::OnceLock, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use object_store::GetRange;

use super::{location::Location, network::RetryConfig, version::Version};
use crate::error::{Error, Result, bail, err};

/// The window of the hub's rate limit.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

pub(super) struct Reply {
    pub(super) version: Version,
    /// Where the body starts in the file; `None` if the server has ignored the range and sends all.
    pub(super) start: Option<u64>,
    /// What else tells one writing of the file from another, even if both have the same bytes.
    pub(super) stamp: String,
    pub(super) body: BoxStream<'static, Result<Bytes, Fault>>,
}

pub(super) enum Fault {
    Final(Error),
    /// Worth another try, perhaps after as long as the server has asked for.
    Passing(Error, Option<Duration>),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

pub(super) fn changed() -> Error {
    err!(Io, "the file has changed on the server since it was opened; open it again")
}

/// One file, as first seen.
pub(super) struct Endpoint {
    pub(super) location: Location,
    pub(super) version: OnceLock<Version>,
    pub(super) retry: RetryConfig,
    /// If set, the first transfer gets so many of the last bytes instead of its range, where the server can do that.
    suffix: Option<u64>,
    /// Where the first transfer has started, and the stamp of its reply.
    pub(super) first: OnceLock<(u64, String)>,
}

impl Endpoint {
    pub(super) fn new(location: Location, suffix: Option<u64>) -> Result<Self> {
        Ok(Self { location, version: OnceLock::new(), retry: RetryConfig::from_env()?, suffix, first: OnceLock::new() })
    }

    /// Gives `take` the bytes of `range`, in order. The first transfer from a file may ask for more than there is,
    /// and gets all of the file if the server ignores ranges.
    pub(super) async fn transfer(
        &self,
        mut range: Range<u64>,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut failures = 0;
        loop {
            let start = range.start;
            let (error, pause) = match self.attempt(&mut range, &mut take).await {
                Ok(()) if range.is_empty() => return Ok(()),
                // A server may send less than was asked for.
                Ok(()) if range.start > start => continue,
                Ok(()) => (err!(Io, "the server's answer ends early"), None),
                Err(Fault::Passing(error, pause)) => (error, pause),
                Err(Fault::Final(error)) => return Err(error),
            };
            failures = if range.start > start { 1 } else { failures + 1 };
            if failures > self.retry.retries {
                return Err(error.context(format_args!("gave up after {failures} tries")));
            }
            let back_off = RetryConfig::INITIAL_BACKOFF.saturating_mul(1 << (failures - 1).min(16));
            tokio::time::sleep(
                pause.map_or(back_off.min(RetryConfig::MAX_BACKOFF), |asked| asked.min(MAX_RETRY_AFTER)),
            )
            .await;
        }
    }

    /// Moves the start of `range` past what has arrived.
    async fn attempt(&self, range: &mut Range<u64>, take: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<(), Fault> {
        let is_first = self.version.get().is_none();
        let suffix = self.suffix.filter(|_| is_first);
        let wanted = suffix.map_or(GetRange::Bounded(range.clone()), GetRange::Suffix);
        let reply = match &self.location {
            Location::Web(web) => web.get(wanted, self.retry).await,
            Location::Stored(stored) => stored.get(wanted, self.retry).await,
        };
        let Reply { version, start, stamp, mut body } = reply.map_err(|fault| match fault {
            Fault::Final(error) if !is_first && error.kind() == crate::error::ErrorKind::NotFound => changed().into(),
            other => other,
        })?;
        if *self.version.get_or_init(|| version.clone()) != version {
            return Err(changed().into());
        }
        if let (Some(len), Some(start)) = (suffix, start) {
            *range = start..start.saturating_add(len);
        }
        if is_first {
            self.first.get_or_init(|| (range.start, stamp));
            range.end = version.size.unwrap_or(u64::MAX).min(if start.is_some() { range.end } else { u64::MAX });
        }
        let mut skip = skipped(start.unwrap_or(0), range.start)?;
        // Reading on to the body's end lets the connection be used again.
        while let Some(bytes) =
            body.next().await.transpose().or_else(|fault| if range.is_empty() { Ok(None) } else { Err(fault) })?
        {
            if range.is_empty() {
                return Ok(());
            }
            let unwanted = skip.min(bytes.len() as u64);
            let wanted = &bytes[unwanted as usize..];
            let wanted = &wanted[..(range.end - range.start).min(wanted.len() as u64) as usize];
            take(wanted)?;
            skip -= unwanted;
            range.start += wanted.len() as u64;
        }
        if version.size.is_none() && skip == 0 {
            range.end = range.start;
        }
        Ok(())
    }
}

fn skipped(sent_from: u64, wanted_from: u64) -> Result<u64> {
    if sent_from > wanted_from {
        bail!(Io, "the server sends bytes from {sent_from} on, when asked for those from {wanted_from} on");
    }
    Ok(wanted_from - sent_from)
}

/// An error with all its causes, and without anything that looks like a secret of the environment.
pub(super) fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    // A store's XML answer can quote the signed request; its code says enough.
    if let Some((before, xml)) = text.split_once('<') {
        let code = xml.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
        text = format!("{}{code}", before.trim_end_matches('\u{feff}'));
    }
    let is_secret = |name: &str| ["TOKEN", "SECRET", "KEY", "SAS"].iter().any(|word| name.contains(word));
    for (name, value) in std::env::vars_os() {
        if let Some(value) = value.to_str().filter(|value| value.len() >= 8 && is_secret(&name.to_string_lossy())) {
            text = text.replace(value, "***");
        }
    }
    text.split(' ').map(crate::error::without_secrets).collect::<Vec<_>>().join(" ")
}
