//! `tensorcask show`.

use std::path::PathBuf;

use clap::Args;
use console::style;
use tensorcask::{Archive, Conversion, Value};

use crate::{
    failure::{Failure, Outcome, SUCCESS},
    listing::{Listing, Row, VIEWS, labelled},
    reading::{Reading, Slice},
    terminal::{Stdout, escaped, escaped_lines},
    text,
};

/// Without a name, a file with more tensors is listed instead.
const MAX_SHOWN: usize = 12;

/// Print the values of a tensor, reading only those that are shown
#[derive(Args)]
#[command(after_help = "Examples:
  tensorcask show matrix.npy
  tensorcask show model.safetensors wte.weight --slice '0:10,::2'
  tensorcask show checkpoint.pt optimizer/param_groups")]
pub(crate) struct Show {
    /// A file, or the folder of a sharded model; - is standard input
    file: PathBuf,

    /// A tensor, a value, a group of them or a metadata key; by default the whole file
    name: Option<String>,

    /// Show only this part, as in NumPy: '0:10,::2', '-1' or '...,0'
    #[arg(long, allow_hyphen_values = true)]
    slice: Option<Slice>,

    #[command(flatten)]
    reading: Reading,
}

impl Show {
    pub(crate) fn run(&self, out: &mut Stdout) -> Outcome {
        let archive = self.reading.open(&self.file, None)?;
        match &self.name {
            Some(name) => self.show_named(archive, name, out)?,
            None => match self.view("", archive.root(), out) {
                Some(shown) => shown?,
                None => self.show_all(&archive, out)?,
            },
        }
        Ok(SUCCESS)
    }

    fn view(&self, name: &str, value: &Value, out: &mut Stdout) -> Option<Outcome<()>> {
        VIEWS.iter().filter(|_| self.slice.is_none()).find_map(|view| view(name, value, out))
    }

    fn show_named(&self, archive: Archive, name: &str, out: &mut Stdout) -> Outcome<()> {
        let inside = archive.get(name);
        if let Some(value) = inside.or_else(|| archive.metadata().get(name)) {
            if let Some(shown) = self.view(name, value, out) {
                return shown;
            } else if let Some(row) = Row::of(name, value) {
                return self.show_row(&row, out);
            } else if inside.is_none() || !matches!(value, Value::Map(_) | Value::List(_)) {
                return self.show_value(value, out);
            }
        }
        self.show_all(&Conversion::new().root(name).apply(&[archive])?, out)
    }

    fn show_value(&self, value: &Value, out: &mut Stdout) -> Outcome<()> {
        match value.as_str() {
            _ if self.slice.is_some() => Err(Failure::Usage("only a tensor can be sliced".into())),
            Some(text) if out.is_terminal() => out.line(escaped_lines(text)),
            Some(text) => out.line(text),
            None => out.line(escaped(&text::value(value, usize::MAX))),
        }
    }

    fn show_all(&self, archive: &Archive, out: &mut Stdout) -> Outcome<()> {
        let listing = Listing::of(archive)?;
        match listing.rows.len() {
            count if count != 1 && self.slice.is_some() => {
                let count = text::counted(count as u64, "tensor");
                return Err(Failure::Usage(format!("there are {count}; name the one to slice")));
            }
            1..=MAX_SHOWN => {}
            _ => return listing.print(&self.file, false, out),
        }
        for (number, row) in listing.rows.iter().enumerate() {
            if number > 0 {
                out.line("")?;
            }
            match (archive.get(&row.name).and_then(|value| self.view(&row.name, value, out)), &row.error) {
                (Some(shown), _) => shown?,
                (None, Some(error)) if listing.rows.len() > 1 => {
                    out.line(escaped(&format!("{}  error: {}", row.name, error.reason())))?;
                }
                (None, _) => self.show_row(row, out)?,
            }
        }
        listing.print_values(false, out)
    }

    fn show_row(&self, row: &Row, out: &mut Stdout) -> Outcome<()> {
        let values = row.shown.clone().map(Ok).or_else(|| row.dense.clone());
        let Some(mut tensor) = row.error.clone().map(Err).or(values).transpose()? else {
            return Ok(());
        };
        let mut heading = format!("{}  {}  {}", row.dtype, row.shape_text(), row.note).trim_end().to_owned();
        if let Some(slice) = &self.slice {
            tensor = tensor.slice(&slice.0)?;
            heading += &format!(", sliced to {}", Row::of_tensor(&tensor).shape_text());
        }
        let has_whole_rows = self.slice.as_ref().is_none_or(|slice| slice.0.len() == 1);
        let table = has_whole_rows.then(|| labelled::table(row, &tensor, self.slice.is_some())).flatten();
        let values = table.unwrap_or_else(|| tensor.preview())?;
        out.line(format!("{}  {}", style(escaped(&row.name)).bold(), escaped(&heading)))?;
        out.line(escaped_lines(&values))
    }
}
