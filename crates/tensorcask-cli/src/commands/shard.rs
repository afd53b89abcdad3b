//! `tensorcask shard`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tensorcask::{Conversion, DType, Result, WriteOptions, dataset::ShardWriter};

use super::convert::parse_rename;
use crate::{
    failure::{Failure, Outcome, SUCCESS},
    progress::Bar,
    reading::{NameFilter, Reading, with},
    terminal::{self, Stdout},
    text,
};

/// Cut arrays that share a first axis into samples, and write them as WebDataset shards
#[derive(Args)]
#[command(
    after_help = r"Row 7 of the array x becomes the member 000000007.x.npy. Integers named cls are stored as text.

Examples:
  tensorcask shard data.npz train-%06d.tar --max-samples 10000 --rename '^labels$=cls'
  tensorcask shard x.npy y.npy train-%03d.tar.zst --max-shard-size 500MB --index train.json"
)]
pub(crate) struct Shard {
    /// The files to read, whose arrays are merged; - is standard input
    #[arg(required = true, value_name = "IN")]
    inputs: Vec<PathBuf>,

    /// The shards' names, with %d or %06d for the number; .gz or .zst at the end compresses
    #[arg(value_name = "PATTERN")]
    pattern: PathBuf,

    /// The most samples in a shard; without any limit, a shard ends at 100,000 samples or 3GB
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_samples: Option<u64>,

    /// The largest size of a shard before compression: 1GB, 500MiB
    #[arg(long, value_name = "SIZE", value_parser = tensorcask::parse_size)]
    max_shard_size: Option<u64>,

    /// Also write a wids index, which spares readers the counting
    #[arg(long, value_name = "FILE")]
    index: Option<PathBuf>,

    #[command(flatten)]
    filter: NameFilter,

    /// Cast floating and quantized arrays; integers, counters and scales keep their type
    #[arg(long)]
    dtype: Option<DType>,

    /// Allow a cast that overflows, saturates, truncates or flushes most of an array to zero
    #[arg(long)]
    lossy: bool,

    /// Replace each match in the names, with $1 or \1 for a group; may be repeated
    #[arg(long, value_name = "REGEX=NEW", value_parser = parse_rename)]
    rename: Vec<(String, String)>,

    /// Print the shards as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: Reading,
}

impl Shard {
    fn conversion(&self) -> Result<Conversion> {
        let conversion = with(self.filter.conversion(), self.dtype.clone(), Conversion::dtype).lossy(self.lossy);
        self.rename.iter().try_fold(conversion, |conversion, (regex, new)| conversion.rename(regex, new))
    }

    fn writer(&self) -> Outcome<ShardWriter> {
        // A forgotten pattern would leave the last input in its place.
        let name = self.pattern.to_string_lossy();
        if !name.contains('%') && !name.contains(".tar") && !name.ends_with(".tgz") {
            let hint = "end with a name such as train-%06d.tar";
            return Err(Failure::Usage(format!("{:?} is no name for shards; {hint}", self.pattern)));
        }
        let writer = ShardWriter::new(&self.pattern).map_err(|error| Failure::Usage(error.to_string()))?;
        let writer = with(writer, self.max_samples, ShardWriter::max_samples);
        let writer = with(writer, self.max_shard_size, ShardWriter::max_shard_size);
        Ok(with(writer, &self.index, ShardWriter::index))
    }

    pub(crate) fn run(&self, out: &mut Stdout) -> Outcome {
        let writer = self.writer()?;
        let inputs =
            self.inputs.iter().map(|path| self.reading.open_quietly(path, None)).collect::<Result<Vec<_>>>()?;
        let archive = self.conversion()?.apply(&inputs)?;
        archive.warnings().iter().for_each(|warning| terminal::warning(warning));
        let arrays = archive.tensors()?;
        let others = archive.entries()?.len() - arrays.len();
        if others > 0 {
            terminal::warning(&format!("left out {} that are no arrays", text::counted(others as u64, "value")));
        }
        // Otherwise damage or a lossy cast would show only when most shards are in place, and they would look clean.
        let checks_casts = self.dtype.is_some() && !self.lossy;
        if checks_casts || (!self.reading.no_verify && inputs.iter().any(|input| input.has_checksums())) {
            archive.verify()?;
        }
        let bar = Bar::new("sharding");
        let mut writer = writer.options(WriteOptions::new().threads(self.reading.threads).progress(bar.callback()));
        writer.write_rows(&arrays)?;
        let shards = writer.finish()?;
        drop(bar);
        if self.json {
            let shards: Vec<_> =
                shards.iter().map(|(name, samples)| json!({"name": name, "samples": samples})).collect();
            out.json(&json!({"shards": shards}))?;
        } else {
            for (name, samples) in &shards {
                out.line(format_args!("{}  {}", terminal::escaped(name), text::counted(*samples, "sample")))?;
            }
        }
        Ok(SUCCESS)
    }
}
