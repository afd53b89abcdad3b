//! `tensorcask ls`.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use clap::Args;
use serde::Serialize;
use tensorcask::{Map, Value};

use crate::{
    failure::{self, Failure, Outcome},
    json::Json,
    listing::{Listing, Row},
    reading::{self, NameFilter, Reading},
    terminal::Stdout,
};

/// List the tensors, values and metadata of files
#[derive(Args)]
#[command(after_help = "Examples:
  tensorcask ls model.safetensors
  tensorcask ls model.safetensors --only '*.attn.*'
  tensorcask ls --json --hash model.npz | jq -r '.tensors[].sha256'
  gunzip < weights.npz.gz | tensorcask ls -")]
pub(crate) struct Ls {
    /// Files, or folders of sharded models; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Print a JSON document for each file
    #[arg(long)]
    json: bool,

    /// Add the SHA-256 of each tensor's elements, in C order and little-endian; exit with 1 if one is unreadable
    #[arg(long)]
    hash: bool,

    /// Do not cut values and metadata short, and list each array of a TensorMap
    #[arg(long)]
    full: bool,

    #[command(flatten)]
    filter: NameFilter,

    #[command(flatten)]
    reading: Reading,
}

#[derive(Serialize)]
pub(super) struct Document<'a> {
    file: Cow<'a, str>,
    format: String,
    tensors: &'a [Row],
    #[serde(skip_serializing_if = "serde_json::Map::is_empty")]
    ties: serde_json::Map<String, serde_json::Value>,
    values: Json<&'a [(String, &'a Value)]>,
    metadata: Json<&'a Map>,
    attributes: Json<&'a Map>,
}

impl<'a> Document<'a> {
    pub(super) fn of(path: &'a Path, listing: &'a Listing<'a>) -> Self {
        Self {
            file: tensorcask::display_name(path).into(),
            format: listing.archive.format().to_string(),
            tensors: &listing.rows,
            ties: listing.ties.iter().map(|(name, first)| (name.clone(), first.as_str().into())).collect(),
            values: Json(&listing.values),
            metadata: Json(listing.archive.metadata()),
            attributes: Json(listing.archive.attributes()),
        }
    }
}

impl Ls {
    pub(crate) fn run(&self, out: &mut Stdout) -> Outcome {
        let mut is_good = true;
        for (number, path) in self.files.iter().enumerate() {
            if number > 0 && !self.json {
                out.line("")?;
            }
            match self.list(path, out) {
                Ok(is_readable) => is_good &= is_readable || !self.hash,
                Err(Failure::Error(error)) => {
                    failure::report(&error);
                    is_good = false;
                }
                Err(other) => return Err(other),
            }
            out.flush()?;
        }
        Ok(failure::status(is_good))
    }

    /// Returns whether every tensor is readable.
    fn list(&self, path: &Path, out: &mut Stdout) -> Outcome<bool> {
        let whole = self.reading.open(path, None)?;
        let chosen =
            (!self.filter.is_empty()).then(|| reading::apply(&self.filter.conversion(), &whole)).transpose()?;
        let archive = chosen.as_ref().unwrap_or(&whole);
        let mut listing = Listing::of(archive)?;
        if chosen.is_some() {
            // A tie is of interest even if its other name is not chosen.
            listing.ties = whole.ties()?;
            listing.ties.retain(|(name, first)| archive.get(name).or(archive.get(first)).is_some());
        }
        if self.hash {
            archive.check()?;
            listing.hash(self.reading.threads);
        }
        if self.json {
            out.json(&Document::of(path, &listing))?;
        } else {
            listing.print(path, self.full, out)?;
        }
        Ok(listing.rows.iter().all(|row| row.error.is_none()))
    }
}
