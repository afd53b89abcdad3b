//! Appends that only add new names, and so need not read what the file has.

use std::{path::Path, sync::Mutex};

use super::WriteOptions;
use crate::{
    error::Result,
    formats::{Addition, Document, Format, Input, Summary},
    lru::{Capacity, Lru},
    parallel::PerProcess,
    storage::{AppendLock, Stamp},
};

/// The files that this process has added to last, each as it was left.
static RECENT: PerProcess<Mutex<Lru<(Stamp, Format, Summary)>>> = PerProcess::new();
const MAX_RECENT: Capacity = Capacity { entries: 64, bytes: 64 << 20 };

impl WriteOptions {
    /// Returns `false`, having changed nothing, if the format cannot do it or if there is more to the append.
    pub(super) fn add_unread(&self, path: &Path, lock: &AppendLock, input: &Input<'_>, new: &Document) -> Result<bool> {
        if self.stack || !new.root.is_container() {
            return Ok(false);
        }
        let stamp = lock.stamp()?;
        let recent = RECENT.lock().remove(|(known, ..)| *known == stamp);
        let (format, known) = recent.map(|(_, format, summary)| (format, summary)).unzip();
        let format = format.or_else(|| input.sure_format());
        let Some(format) = format.filter(|format| format.handler().adds_without_reading(input)) else {
            return Ok(false);
        };
        let options = Self { format: Some(format), ..self.clone() };
        // Options may be for names that only the file has.
        let Ok((_, new)) = options.prepare(path, new.clone()) else { return Ok(false) };
        if !format.info().losses(&new)?.is_empty() {
            return Ok(false);
        }
        let sync = self.durability.sync.unwrap_or(true);
        let addition =
            Addition { input, new: &new, compression: self.compression, replaces: !self.replace.is_empty(), sync };
        if let Some(file) = lock.file_to_change()
            && let Some(summary) = format.handler().add_in_place(file, &addition, known, &self.job(&new.root))?
        {
            // The append has taken effect, so it must not fail here.
            if let Ok(stamp) = lock.stamp() {
                let bytes = summary.bytes;
                RECENT.lock().insert((stamp, format, summary), bytes, MAX_RECENT);
            }
            return Ok(true);
        }
        match format.handler().plan_addition(&addition)?.filter(|_| !self.durability.direct) {
            Some(plan) => options.replace_file(path, input, &new, plan).map(|()| true),
            None => Ok(false),
        }
    }
}
