//! `tensorcask stats`.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};
use tensorcask::{Archive, Conversion, DType, DTypeKind, ErrorKind, Histogram, Number, Result, Stats};

use crate::{
    failure::{self, Outcome},
    json::Json,
    progress::Bar,
    reading::{self, NameFilter, Reading, Slice, with},
    table::{Align::*, Table},
    terminal::{self, Stdout},
    text,
};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_BARS: usize = 16;

/// Print the range, mean, deviation, NaNs, infinities, zeros and a histogram of each tensor
#[derive(Args)]
#[command(after_help = "NaNs and infinities are counted, and take no part in the other figures.

Examples:
  tensorcask stats model.safetensors --only '*.attn.*'
  tensorcask stats model.safetensors wte.weight --slice :100
  tensorcask stats checkpoint.pt --check-finite > /dev/null")]
pub(crate) struct StatsCommand {
    /// A file, or the folder of a sharded model; - is standard input
    file: PathBuf,

    /// Tensors, groups or globs, as for --only; by default the whole file
    #[arg(value_name = "NAME")]
    names: Vec<String>,

    /// Take only this part of each tensor, as in NumPy: '0:10,::2'
    #[arg(long, allow_hyphen_values = true)]
    slice: Option<Slice>,

    /// Name the tensors and scalars with a NaN or an infinity, and exit with 1 if there is one
    #[arg(long)]
    check_finite: bool,

    /// Print a JSON document
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    filter: NameFilter,

    #[command(flatten)]
    reading: Reading,
}

/// A bin with anything in it has a bar.
fn sparkline(histogram: &Histogram) -> String {
    let counts = histogram.counts();
    let bars: Vec<u64> = counts.chunks(counts.len().div_ceil(MAX_BARS).max(1)).map(|bins| bins.iter().sum()).collect();
    let highest = bars.iter().copied().max().unwrap_or(1) as f64;
    bars.iter().map(|&bar| BARS[(bar as f64 / highest * 8.0).ceil() as usize]).collect()
}

fn cells(stats: &Stats) -> Vec<String> {
    let figures = [stats.min(), stats.max(), stats.mean().map(Number::from), stats.std().map(Number::from)];
    let figures = figures.map(|figure| figure.map_or("-".into(), text::figure));
    let counts = [stats.nans(), stats.infinities(), stats.zeros()].map(text::count);
    let head = [stats.dtype().to_string(), format!("{:?}", stats.shape())];
    let firsts =
        [stats.first_nan(), stats.first_infinity()].map(|index| index.map_or(String::new(), |it| format!("{it:?}")));
    [&head[..], &figures, &counts, &firsts, &[sparkline(stats.histogram())]].concat()
}

fn print(rows: &[(String, Result<Stats>)], out: &mut Stdout) -> Outcome<()> {
    let figures = ["min", "max", "mean", "std", "nan", "inf", "zeros"].map(|title| (title, Right));
    let last = ["first nan", "first inf", "histogram"].map(|title| (title, Left));
    let columns = [&[("name", Left), ("dtype", Left), ("shape", Left)][..], &figures, &last].concat();
    let mut table = Table::new(&columns);
    for (name, stats) in rows {
        if let Ok(stats) = stats {
            table.row([name.clone()].into_iter().chain(cells(stats)), !stats.is_finite());
        }
    }
    table.print(out)
}

fn as_json((name, stats): &(String, Result<Stats>)) -> Value {
    let stats = match stats {
        Ok(stats) => stats,
        Err(error) => return json!({"name": name, "error": error.reason()}),
    };
    let edges: Vec<_> = stats.histogram().edges().into_iter().map(Json).collect();
    json!({
        "name": name, "dtype": stats.dtype().to_string(), "shape": stats.shape(),
        "min": stats.min().map(Json), "max": stats.max().map(Json), "mean": stats.mean(), "std": stats.std(),
        "nans": stats.nans(), "infinities": stats.infinities(), "zeros": stats.zeros(),
        "first_nan": stats.first_nan(), "first_infinity": stats.first_infinity(),
        "histogram": {"edges": edges, "counts": stats.histogram().counts()},
    })
}

fn may_be_floats(archive: &Archive, name: &str) -> bool {
    let is_small_void = |dtype: &DType| dtype.kind() == DTypeKind::Void && matches!(dtype.item_size(), Some(1 | 2));
    archive.tensor(name).is_ok_and(|tensor| is_small_void(tensor.dtype()))
}

impl StatsCommand {
    pub(crate) fn run(&self, out: &mut Stdout) -> Outcome {
        let bar = Bar::new("reading");
        let conversion = with(self.filter.conversion(), &self.names, Conversion::only);
        let conversion = with(conversion, &self.slice, |conversion, slice| conversion.dense(true).slice(&slice.0));
        let archive = reading::apply(&conversion, &self.reading.open(&self.file, Some(&bar))?)?;
        let rows = archive.stats()?;
        drop(bar);
        if self.json {
            let tensors: Vec<_> = rows.iter().map(as_json).collect();
            out.json(&json!({"file": tensorcask::display_name(&self.file), "tensors": tensors}))?;
        } else {
            print(&rows, out)?;
        }
        out.flush()?;
        let faults = rows.iter().filter(|(name, stats)| self.report_fault(&archive, name, stats)).count();
        Ok(failure::status(faults == 0))
    }

    /// Tells the user what is wrong with a tensor, and returns whether that fails the command.
    fn report_fault(&self, archive: &Archive, name: &str, stats: &Result<Stats>) -> bool {
        let file = tensorcask::display_name(&self.file);
        match stats {
            Ok(stats) if stats.is_finite() || !self.check_finite => return false,
            Ok(stats) => {
                let (nans, infinities) = (text::count(stats.nans()), text::count(stats.infinities()));
                let first = stats.first_nan().into_iter().chain(stats.first_infinity()).min();
                let place = first.filter(|index| !index.is_empty()).map(|index| format!("; the first is at {index:?}"));
                let place = place.unwrap_or_default();
                terminal::error(&format!("{file}: {name:?}: not finite: {nans} NaN, {infinities} infinite{place}"));
            }
            Err(_) if self.check_finite && may_be_floats(archive, name) => terminal::error(&format!(
                "{file}: {name:?}: it is raw bytes, as which NumPy saves bfloat16 and float8; name its dtype (--void-as), \
                 or leave it out (--exclude)"
            )),
            Err(error) if error.kind() == ErrorKind::TypeMismatch => {
                terminal::warning(&format!("{file}: {name:?}: skipped: {}", error.reason()));
                return false;
            }
            Err(error) => failure::report(error),
        }
        true
    }
}
