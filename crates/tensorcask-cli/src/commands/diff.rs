//! `tensorcask diff`.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use clap::Args;
use serde_json::{Value, json};
use tensorcask::{Comparison, Conversion, Deviation, Diff, Result, Suggestion, TensorDiff};

use super::convert::parse_rename;
use crate::{
    failure::{self, Failure, Outcome},
    json::Json,
    progress::Bar,
    reading::{NameFilter, Reading, Slice, is_standard, with},
    table::{Align::*, Table},
    terminal::{self, Stdout, escaped},
    text,
};

/// Of the names that differ only in their numbers, as the items of a list do, so many are printed.
const MAX_ALIKE: usize = 3;
/// A hint names so many transposed matrices.
const MAX_TRANSPOSED: usize = 8;

/// Compare the tensors and values of two files of any formats
#[derive(Args)]
#[command(after_help = "An element passes if |a - b| <= atol + rtol * |b|. With a tolerance, float types may differ.
64-bit integers are subtracted exactly, and only --atol applies to them. Metadata is not compared.
The exit status is 0 if the files are the same, 1 if they differ, and 2 for trouble.

Examples:
  tensorcask diff model.safetensors model.npz
  tensorcask diff half.safetensors model.safetensors --rtol 0.004 --all
  tensorcask diff checkpoint.pt model.safetensors --root-a model --rename-a '^module\\.='")]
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

    /// Compare only this part of each tensor, as in NumPy: '0:10,::2'
    #[arg(long, allow_hyphen_values = true)]
    slice: Option<Slice>,

    /// Also list the tensors that pass, and every item of a list
    #[arg(long)]
    all: bool,

    /// Print a JSON document, with all tensors
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    filter: NameFilter,

    #[command(flatten)]
    pairing: Pairing,

    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
#[command(next_help_heading = "Pairing (--only, --exclude and --transpose take the names that result)")]
struct Pairing {
    /// Take only what lies under this path or name prefix in both files, and remove it from the names
    #[arg(long, value_name = "PATH", conflicts_with_all = ["root_a", "root_b"])]
    root: Option<String>,

    /// As --root, for A
    #[arg(long, value_name = "PATH")]
    root_a: Option<String>,

    /// As --root, for B
    #[arg(long, value_name = "PATH")]
    root_b: Option<String>,

    /// Replace each match in the names of both files, with $1 or \1 for a group; may be repeated
    #[arg(long, value_name = "REGEX=NEW", value_parser = parse_rename)]
    rename: Vec<(String, String)>,

    /// As --rename and after it, for A
    #[arg(long, value_name = "REGEX=NEW", value_parser = parse_rename)]
    rename_a: Vec<(String, String)>,

    /// As --rename and after it, for B
    #[arg(long, value_name = "REGEX=NEW", value_parser = parse_rename)]
    rename_b: Vec<(String, String)>,

    /// Transpose the matrices of A that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    transpose: Vec<String>,
}

impl Pairing {
    fn add_to(&self, comparison: Comparison) -> Result<Comparison> {
        let side = |root: &Option<String>, renames: &[(String, String)]| {
            let conversion = with(Conversion::new(), root.iter().chain(&self.root), Conversion::root);
            self.rename
                .iter()
                .chain(renames)
                .try_fold(conversion, |conversion, (regex, new)| conversion.rename(regex, new))
        };
        let comparison = comparison.sides(side(&self.root_a, &self.rename_a)?, side(&self.root_b, &self.rename_b)?);
        Ok(with(comparison, &self.transpose, Comparison::transpose))
    }
}

/// The flags that follow a suggestion, each with its value.
fn flags_of(suggestion: &Suggestion) -> Vec<[String; 2]> {
    let mut flags = Vec::new();
    for (side, (root, renames)) in ["a", "b"].into_iter().zip(suggestion.roots.iter().zip(&suggestion.renames)) {
        flags.extend(root.iter().map(|root| [format!("--root-{side}"), root.clone()]));
        flags.extend(renames.iter().map(|(regex, new)| [format!("--rename-{side}"), format!("{regex}={new}")]));
    }
    flags
}

/// The flags as they are typed into a shell.
fn command_text(flags: impl IntoIterator<Item = [String; 2]>) -> String {
    let text = |[flag, value]: [String; 2]| {
        let is_plain = !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "._/".contains(c));
        let gap = if value.starts_with('-') { '=' } else { ' ' };
        if is_plain { format!("{flag} {value}") } else { format!("{flag}{gap}'{}'", value.replace('\'', r"'\''")) }
    };
    flags.into_iter().map(text).collect::<Vec<_>>().join(" ")
}

/// The name with `*` for each of its parts that is a number.
fn generalized(name: &str, separators: &[char]) -> String {
    let part = |part: &str| {
        let word = part.trim_end_matches(separators);
        let is_number = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
        if is_number { format!("*{}", &part[word.len()..]) } else { part.into() }
    };
    name.split_inclusive(separators).map(part).collect()
}

fn print_hints(diff: &Diff, out: &mut Stdout) -> Outcome<()> {
    if let Some(suggestion) = diff.suggestion() {
        let (flags, pairs) =
            (command_text(flags_of(suggestion)), text::counted(suggestion.pairs as u64, "more tensor"));
        out.line(escaped(&format!("hint: {flags} would pair {pairs}")))?;
    }
    if diff.transposed().is_empty() {
        return Ok(());
    }
    let mut globs: Vec<String> = Vec::new();
    for name in diff.transposed() {
        let glob = if diff.transposed().len() > MAX_TRANSPOSED { generalized(name, &['/', '.']) } else { name.clone() };
        if globs.len() < MAX_TRANSPOSED && !globs.contains(&glob) {
            globs.push(glob);
        }
    }
    let flags = command_text(globs.into_iter().map(|glob| ["--transpose".into(), glob]));
    let count = text::counted(diff.transposed().len() as u64, "tensor");
    out.line(escaped(&format!("hint: {count} may be transposed; try {flags}")))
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
    if tensor.max_absolute().is_some() {
        cells.push(tensor.relative_l2().map_or("-".into(), |error| text::figure(error.into())));
        cells.push(tensor.cosine().map_or("-".into(), |cosine| format!("{cosine:.6}")));
    }
    cells
}

fn tensor_json((name, tensor): &(String, TensorDiff)) -> Value {
    let deviation = |worst: &Deviation| json!({"error": Json(worst.error()), "index": worst.index()});
    json!({
        "name": name, "equal": tensor.is_equal(),
        "dtypes": tensor.dtypes().each_ref().map(ToString::to_string), "shapes": tensor.shapes(),
        "out_of_tolerance": tensor.out_of_tolerance(),
        "relative_l2": tensor.relative_l2().map(Json), "cosine": tensor.cosine(),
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
    worst: Vec<&'a str>,
    suggestion: Vec<String>,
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
        let comparison = with(comparison, &self.slice, |comparison, slice| comparison.slice(&slice.0));
        let diff = self.pairing.add_to(comparison)?.diff(&open(&self.a)?, &open(&self.b)?)?;
        drop(bar);
        diff.warnings().iter().for_each(|warning| terminal::warning(warning));
        if self.json {
            let values = diff.values().iter().map(|(name, pair)| ValuePair { name, values: pair.each_ref().map(Json) });
            let (tensors, values) = (diff.tensors().iter().map(tensor_json).collect(), values.collect());
            let unequal = diff.worst_first().into_iter().filter(|(_, tensor)| !tensor.is_equal());
            let transposed = diff.transposed().iter().map(|name| ["--transpose".into(), name.clone()]);
            out.json(&Document {
                equal: diff.is_equal(),
                missing: diff.missing(),
                extra: diff.extra(),
                tensors,
                values,
                worst: unequal.map(|(name, _)| name.as_str()).collect(),
                suggestion: diff
                    .suggestion()
                    .into_iter()
                    .flat_map(flags_of)
                    .chain(transposed)
                    .map(|flag| flag.join("="))
                    .collect(),
            })?;
        } else if self.all || !diff.is_equal() {
            self.print(&diff, out)?;
        }
        Ok(failure::status(diff.is_equal()))
    }

    /// Prints the line for each name after `prefix`, but folds the items of a list.
    fn print_folded<'a>(
        &self,
        prefix: &str,
        lines: impl Iterator<Item = (&'a str, String)>,
        out: &mut Stdout,
    ) -> Outcome<()> {
        let lines: Vec<_> = lines.map(|(name, line)| (generalized(name, &['/']), line)).collect();
        // For each kind of name, how many there are and how many have come by.
        let mut counts: HashMap<&str, (usize, usize)> = HashMap::new();
        lines.iter().for_each(|(kind, _)| counts.entry(kind).or_default().0 += 1);
        for (kind, line) in &lines {
            let (count, seen) = counts.entry(kind).or_default();
            *seen += 1;
            if self.all || *seen <= MAX_ALIKE || *count == MAX_ALIKE + 1 {
                out.line(escaped(&format!("{prefix}{line}")))?;
            } else if *seen == MAX_ALIKE + 1 {
                let more = text::count((*count - MAX_ALIKE) as u64);
                out.line(escaped(&format!("{prefix}… and {more} more of {kind}; --all shows them")))?;
            }
        }
        Ok(())
    }

    fn print(&self, diff: &Diff, out: &mut Stdout) -> Outcome<()> {
        let head = [("name", Left), ("dtype", Left), ("shape", Left), ("out of tolerance", Right)];
        let largest = [("max abs", Right), ("at", Left), ("max rel", Right), ("at", Left)];
        let mut table = Table::new(&[&head[..], &largest, &[("rel L2", Right), ("cosine", Right)]].concat());
        for (name, tensor) in diff.worst_first().into_iter().filter(|(_, tensor)| self.all || !tensor.is_equal()) {
            table.row(cells(name, tensor), self.all && !tensor.is_equal());
        }
        table.print(out)?;
        let values = diff.values().iter();
        let lines =
            values.map(|(name, [a, b])| (&**name, format!("{name}: {} vs {}", text::value(a, 50), text::value(b, 50))));
        self.print_folded("", lines, out)?;
        for (path, names) in [(&self.a, diff.missing()), (&self.b, diff.extra())] {
            let prefix = format!("only in {}: ", tensorcask::display_name(path));
            self.print_folded(&prefix, names.iter().map(|name| (&**name, name.clone())), out)?;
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
        out.line(summary)?;
        print_hints(diff, out)
    }
}
