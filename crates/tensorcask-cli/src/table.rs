//! Aligned columns without borders, so that `grep`, `sort` and `awk` work on them.

use console::{Style, measure_text_width};

use crate::{
    failure::Outcome,
    terminal::{Stdout, escaped},
};

/// A cell wider than this does not widen its column.
const MAX_COLUMN_WIDTH: usize = 100;

#[derive(Clone, Copy)]
pub(crate) enum Align {
    Left,
    Right,
}

/// Columns that are empty in every row are left out.
pub(crate) struct Table {
    columns: Vec<(&'static str, Align)>,
    rows: Vec<(Vec<String>, Style)>,
}

impl Table {
    pub(crate) fn new(columns: &[(&'static str, Align)]) -> Self {
        Self { columns: columns.into(), rows: Vec::new() }
    }

    /// Adds a row, in red if it `is_alarming`. Control characters are escaped.
    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = String>, is_alarming: bool) {
        let style = if is_alarming { Style::new().red() } else { Style::new() };
        self.rows.push((cells.into_iter().map(|cell| escaped(&cell).into_owned()).collect(), style));
    }

    pub(crate) fn print(&self, out: &mut Stdout) -> Outcome<()> {
        let width = |(at, (title, _)): (usize, &(&str, Align))| {
            let widths = self.rows.iter().filter_map(|(cells, _)| cells.get(at)).map(|cell| measure_text_width(cell));
            let widest =
                widths.filter(|&width| width > 0).map(|width| if width > MAX_COLUMN_WIDTH { 0 } else { width });
            widest.max().map(|widest| widest.max(title.len()))
        };
        let widths: Vec<_> = self.columns.iter().enumerate().map(width).collect();
        let titles = (self.columns.iter().map(|(title, _)| title.to_string()).collect(), Style::new().bold());
        for (cells, style) in [&titles].into_iter().chain(&self.rows) {
            let mut line = String::new();
            for ((cell, (_, align)), width) in cells.iter().zip(&self.columns).zip(&widths) {
                let Some(width) = width else { continue };
                let padding = " ".repeat(width.saturating_sub(measure_text_width(cell)));
                line.extend(match align {
                    Align::Left => [cell, &padding, "  "],
                    Align::Right => [&padding, cell, "  "],
                });
            }
            if !line.trim_end().is_empty() {
                out.line(style.apply_to(line.trim_end()))?;
            }
        }
        Ok(())
    }
}
