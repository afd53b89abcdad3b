//! `tensorcask verify`.

use std::path::{Path, PathBuf};

use clap::Args;
use console::style;
use serde_json::json;
use tensorcask::{Archive, Error, Result};

use crate::{
    failure::{self, Failure, Outcome},
    listing::Listing,
    progress::Bar,
    reading::Reading,
    terminal::{Stdout, escaped},
    text,
};

/// Read every tensor of files, and check all that their formats let us check
#[derive(Args)]
#[command(after_help = "Examples:
  tensorcask verify model.npz
  tensorcask verify --json checkpoints/* | jq -r 'select(.ok | not).file'")]
pub(crate) struct Verify {
    /// Files, or folders of sharded models; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Print a JSON document for each file
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: Reading,
}

#[derive(Default)]
struct Verdict {
    tensors: u64,
    bytes: u64,
    has_checksums: bool,
    errors: Vec<Error>,
}

/// Goes through a damaged file tensor by tensor, to name all the damage.
fn damage(listing: &Listing<'_>) -> Vec<Error> {
    let read = |dense: &Result<tensorcask::LazyTensor>| dense.as_ref().ok()?.write_to(std::io::sink()).err();
    listing.rows.iter().filter_map(|row| row.error.clone().or_else(|| read(row.dense.as_ref()?))).collect()
}

fn judge(archive: &Archive) -> Result<Verdict> {
    let listing = Listing::of(archive)?;
    let errors = match archive.verify() {
        Ok(()) => Vec::new(),
        Err(first) => Some(damage(&listing)).filter(|all| !all.is_empty()).unwrap_or_else(|| vec![first]),
    };
    let (tensors, bytes) = (listing.rows.len() as u64, listing.bytes());
    Ok(Verdict { tensors, bytes, has_checksums: archive.has_checksums(), errors })
}

impl Verify {
    pub(crate) fn run(&self, out: &mut Stdout) -> Outcome {
        if self.reading.no_verify {
            return Err(Failure::Usage("--no-verify would leave nothing to verify".into()));
        }
        let mut is_good = true;
        for path in &self.files {
            let bar = Bar::new("verifying");
            let verdict = self.reading.open(path, Some(&bar)).and_then(|archive| judge(&archive));
            let verdict = verdict.unwrap_or_else(|error| Verdict { errors: vec![error], ..Verdict::default() });
            drop(bar);
            is_good &= verdict.errors.is_empty();
            self.print(path, &verdict, out)?;
            out.flush()?;
        }
        Ok(failure::status(is_good))
    }

    fn print(&self, path: &Path, verdict: &Verdict, out: &mut Stdout) -> Outcome<()> {
        let Verdict { tensors, bytes, has_checksums, errors } = verdict;
        let file = tensorcask::display_name(path);
        if self.json {
            let errors: Vec<_> =
                errors.iter().map(|error| json!({"tensor": error.tensor(), "error": error.reason()})).collect();
            return out.json(&json!({
                "file": file, "ok": errors.is_empty(), "tensors": tensors, "bytes": bytes, "checksums": has_checksums,
                "errors": errors,
            }));
        }
        if !errors.is_empty() {
            errors.iter().for_each(failure::report);
            return out.line(format!("{}: {}", escaped(&file), style("FAILED").red().bold()));
        }
        let checked = if *has_checksums { "checksums match" } else { "no checksums to check the values against" };
        let (tensors, size) = (text::counted(*tensors, "tensor"), text::size(*bytes));
        out.line(format!("{}: {}, {tensors}, {size}, {checked}", escaped(&file), style("ok").green()))
    }
}
