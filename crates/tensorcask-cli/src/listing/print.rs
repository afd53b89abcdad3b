//! A listing for people.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    path::Path,
};

use console::style;
use tensorcask::{Map, Value};

use super::{Listing, Row, labelled};
use crate::{
    failure::Outcome,
    table::{Align::*, Table},
    terminal::{Stdout, escaped},
    text,
};

const MAX_VALUES: usize = 50;

/// How many tensors there are, with their elements and bytes.
#[derive(Default)]
struct Total {
    tensors: u64,
    elements: u64,
    bytes: u64,
}

impl Total {
    fn add(&mut self, row: &Row) {
        self.tensors += 1;
        self.elements = self.elements.saturating_add(row.elements());
        self.bytes = self.bytes.saturating_add(row.bytes);
    }

    fn cells(&self) -> [String; 3] {
        [text::counted(self.tensors, "tensor"), text::counted(self.elements, "element"), text::size(self.bytes)]
    }
}

fn print_values(title: &'static str, values: &[(String, &Value)], is_full: bool, out: &mut Stdout) -> Outcome<()> {
    if values.is_empty() {
        return Ok(());
    }
    let shown = if is_full { values } else { &values[..values.len().min(MAX_VALUES)] };
    let widest_name = shown.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    // The rest of the line is for the quotes, and for the size of what was cut.
    let room = out.size().map_or(120, |(columns, _)| columns).saturating_sub(widest_name + 24).max(24);
    out.line("")?;
    let mut table = Table::new(&[(title, Left), ("", Left)]);
    for (name, value) in shown {
        table.row([name.clone(), text::value(value, if is_full { usize::MAX } else { room })], false);
    }
    table.print(out)?;
    print_rest(values.len() - shown.len(), out)
}

fn print_rest(count: usize, out: &mut Stdout) -> Outcome<()> {
    if count > 0 {
        out.line(format!("… and {} more; --full shows all", text::count(count as u64)))?;
    }
    Ok(())
}

impl Listing<'_> {
    /// The totals come last, where they stay in sight after a long list.
    pub(crate) fn print(&self, path: &Path, is_full: bool, out: &mut Stdout) -> Outcome<()> {
        let columns = [("name", Left), ("dtype", Left), ("shape", Left), ("size", Right), ("sha256", Left), ("", Left)];
        let mut table = Table::new(&columns);
        let mut maps = Vec::new();
        if !is_full && self.rows.iter().all(|row| row.sha256.is_none() && row.error.is_none()) {
            labelled::maps_in(self.archive.root(), "", &mut maps);
        }
        let prefixes: HashSet<&str> = maps.iter().map(|(prefix, _)| prefix.as_str()).collect();
        let is_in_a_map = |name: &str| {
            prefixes.contains("") || name.match_indices('/').any(|(slash, _)| prefixes.contains(&name[..=slash]))
        };
        let rows: Vec<_> = self.rows.iter().filter(|row| !is_in_a_map(&row.name)).collect();
        for row in &rows {
            let size = row.shape.as_ref().map_or_else(String::new, |_| text::size(row.bytes));
            let note =
                row.error.as_ref().map_or_else(|| row.note.clone(), |error| format!("error: {}", error.reason()));
            let hash = row.sha256.clone().unwrap_or_default();
            table.row([row.name.clone(), row.dtype.clone(), row.shape_text(), size, hash, note], row.error.is_some());
        }
        table.print(out)?;
        for (number, (prefix, map)) in maps.iter().enumerate() {
            if number > 0 || !rows.is_empty() {
                out.line("")?;
            }
            labelled::print_map(prefix, map, out)?;
        }
        self.print_ties(is_full, out)?;
        self.print_values(is_full, out)?;
        out.line("")?;
        self.print_totals(path, out)
    }

    fn print_ties(&self, is_full: bool, out: &mut Stdout) -> Outcome<()> {
        let shown = if is_full { &self.ties } else { &self.ties[..self.ties.len().min(MAX_VALUES)] };
        if shown.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(&[("tied", Left), ("to", Left)]);
        for (name, first) in shown {
            table.row([name.clone(), first.clone()], false);
        }
        out.line("")?;
        table.print(out)?;
        print_rest(self.ties.len() - shown.len(), out)
    }

    /// Prints the values, the metadata and the attributes, each after an empty line.
    pub(crate) fn print_values(&self, is_full: bool, out: &mut Stdout) -> Outcome<()> {
        print_values("values", &self.values, is_full, out)?;
        let metadata: Vec<_> = self.archive.metadata().iter().map(|(key, value)| (key.to_string(), value)).collect();
        print_values("metadata", &metadata, is_full, out)?;
        let mut attributes = Vec::new();
        for (name, all) in self.archive.attributes().iter() {
            let entries = all.as_map().into_iter().flat_map(Map::iter);
            attributes.extend(entries.map(|(key, value)| (format!("{name}: {key}"), value)));
        }
        print_values("attributes", &attributes, is_full, out)
    }

    fn print_totals(&self, path: &Path, out: &mut Stdout) -> Outcome<()> {
        let (mut all, mut by_dtype) = (Total::default(), BTreeMap::<&str, Total>::new());
        for row in &self.rows {
            all.add(row);
            by_dtype.entry(if row.shape.is_some() { &row.dtype } else { "unreadable" }).or_default().add(row);
        }
        let name = style(escaped(&tensorcask::display_name(path)).into_owned()).bold();
        out.line(format!("{name}: {}, {}", self.archive.format(), all.cells().join(", ")))?;
        let mut by_dtype: Vec<_> = by_dtype.into_iter().collect();
        by_dtype.sort_by_key(|(_, total)| Reverse(total.bytes));
        let mut table = Table::new(&[("", Left), ("", Right), ("", Right), ("", Right)]);
        for (dtype, total) in by_dtype.iter().filter(|_| self.rows.len() > 1) {
            table.row([format!("  {dtype}")].into_iter().chain(total.cells()), false);
        }
        table.print(out)
    }
}
