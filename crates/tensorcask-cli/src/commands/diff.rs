//! `tensorcask diff`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};
use tensorcask::{Comparison, Deviation, Diff, TensorDiff};

use crate::{
    failure::{self, Failure, Outcome},
    json::Json,
    progress::Bar,
    reading::{NameFilter, Reading, is_standard, with},
    table::{Align::*, Table},
    terminal::{Stdout, escaped},
    text,
};

/// Compare the tensors and values of two files of any formats
#[derive(Args)]
#[command(after_help = "An element passes if |a - b| <= atol + rtol * |b|. With a tolerance, float types may differ.
64-bit integers are subtracted exactly, and only --atol applies to them. Metadata is not compared.
The exit status is 0 if the files are the same, 1 if they differ, and 2 for trouble.

Examples:
  tensorcask diff model.safetensors model.npz
  tensorcask diff half.safetensors model.safetensors --rtol 0.004 --all")]
pub(crate) struct DiffCommand {
    /// The file to check; - is standard input
    a: PathBuf,

    /// The reference. If each file has one tensor, these are paired whatever their names
    b: PathBuf,

    /// The tolerance relative to the element of B
    #[arg(long, value_name = "R", value_parser = parse_tolerance)]
    rtol: Option<f64>,

    /// The absolute tolerance
    #[arg(long, value_name = "A", value_parser = parse_tolerance)]
    atol: Option<f64>,

    /// Also list the tensors that pass
    #[arg(long)]
    all: bool,

    /// Print a JSON document, with all tensors
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    filter: NameFilter,

    #[command(flatten)]
    reading: Reading,
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|bound| (0.0..f64::INFINITY).contains(bound)).ok_or("write a number from 0, such as 1e-5")
}

fn one_or_both<T: PartialEq>([a, b]: [T; 2], text: impl Fn(T) -> String) -> String {
    if a == b { text(a) } else { format!("{} vs {}", text(a), text(b)) }
}

fn cells(name: &str, tensor: &TensorDiff) -> Vec<String> {
    let elements = tensor.shapes()[0].iter().fold(1u64, |count, &len| count.saturating_mul(len as u64));
    let mut cells = vec![
        name.into(),
        one_or_both(tensor.dtypes().each_ref(), ToString::to_string),
        one_or_both(tensor.shapes(), |shape| format!("{shape:?}")),
        tensor
            .out_of_tolerance()
            .map_or("-".into(), |out| format!("{} of {}", text::count(out), text::count(elements))),
    ];
    for worst in [tensor.max_absolute(), tensor.max_relative()].into_iter().flatten() {
        cells.extend([text::figure(worst.error().into()), format!("{:?}", worst.index())]);
    }
    cells
}

fn tensor_json((name, tensor): &(String, TensorDiff)) -> Value {
    let deviation = |worst: &Deviation| json!({"error": Json(worst.error()), "index": worst.index()});
    json!({
        "name": name, "equal": tensor.is_equal(),
        "dtypes": tensor.dtypes().each_ref().map(ToString::to_string), "shapes": tensor.shapes(),
        "out_of_tolerance": tensor.out_of_tolerance(),
        "max_absolute": tensor.max_absolute().map(deviation), "max_relative": tensor.max_relative().map(deviation),
    })
}

#[derive(serde::Serialize)]
struct Document<'a> {
    equal: bool,
    missing: &'a [String],
    extra: &'a [String],
    tensors: Vec<Value>,
    values: Vec<ValuePair<'a>>,
}

#[derive(serde::Serialize)]
struct ValuePair<'a> {
    name: &'a str,
    values: [Json<&'a tensorcask::Value>; 2],
}

impl DiffCommand {
    pub(crate) fn run(&self, out: &mut Stdout) -> Outcome {
        if is_standard(&self.a) && is_standard(&self.b) {
            return Err(Failure::Usage("standard input can be read only once".into()));
        }
        let bar = Bar::new("comparing");
        let open = |path: &Path| self.reading.open(path, Some(&bar));
        let comparison = with(with(self.filter.comparison(), self.rtol, Comparison::rtol), self.atol, Comparison::atol);
        let diff = comparison.diff(&open(&self.a)?, &open(&self.b)?)?;
        drop(bar);
        if self.json {
            let values = diff.values().iter().map(|(name, pair)| ValuePair { name, values: pair.each_ref().map(Json) });
            let (tensors, values) = (diff.tensors().iter().map(tensor_json).collect(), values.collect());
            out.json(&Document {
                equal: diff.is_equal(),
                missing: diff.missing(),
                extra: diff.extra(),
                tensors,
                values,
            })?;
        } else if self.all || !diff.is_equal() {
            self.print(&diff, out)?;
        }
        Ok(failure::status(diff.is_equal()))
    }

    fn print(&self, diff: &Diff, out: &mut Stdout) -> Outcome<()> {
        let head = [("name", Left), ("dtype", Left), ("shape", Left), ("out of tolerance", Right)];
        let mut table =
            Table::new(&[head, [("max abs", Right), ("at", Left), ("max rel", Right), ("at", Left)]].concat());
        for (name, tensor) in diff.tensors().iter().filter(|(_, tensor)| self.all || !tensor.is_equal()) {
            table.row(cells(name, tensor), self.all && !tensor.is_equal());
        }
        table.print(out)?;
        for (name, [a, b]) in diff.values() {
            out.line(escaped(&format!("{name}: {} vs {}", text::value(a, 50), text::value(b, 50))))?;
        }
        for (path, names) in [(&self.a, diff.missing()), (&self.b, diff.extra())] {
            names.iter().try_for_each(|name| {
                out.line(escaped(&format!("only in {}: {name}", tensorcask::display_name(path))))
            })?;
        }
        let unequal = || diff.tensors().iter().map(|(_, tensor)| tensor).filter(|tensor| !tensor.is_equal());
        let (count, all) =
            (text::count(unequal().count() as u64), text::counted(diff.tensors().len() as u64, "tensor"));
        if diff.is_equal() {
            return out.line(format!("\nsame: {all}"));
        }
        let mut summary = format!("\ndifferent: {count} of {all} in both files");
        for (count, noun) in
            [(diff.values().len(), "value"), (diff.missing().len() + diff.extra().len(), "unpaired name")]
        {
            if count > 0 {
                summary += &format!(", {}", text::counted(count as u64, noun));
            }
        }
        let has_floats =
            |tensor: &TensorDiff| tensor.dtypes().iter().all(|dtype| dtype.kind() == tensorcask::DTypeKind::Float);
        if unequal().any(|tensor| !tensor.dtypes_agree() && has_floats(tensor)) {
            summary += "; give --rtol or --atol to compare across float types";
        }
        out.line(summary)
    }
}
