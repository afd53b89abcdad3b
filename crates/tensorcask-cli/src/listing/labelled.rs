//! Labels as tables, and a TensorMap as a row for each key.

use console::style;
use tensorcask::{Labels, LazyTensor, Result, Value};

use super::Row;
use crate::{
    failure::Outcome,
    table::{Align::*, Table},
    terminal::{Stdout, escaped, escaped_lines},
    text,
};

pub(super) fn labels_row(value: &Value) -> Option<Result<Row>> {
    let columns = value.columns()?;
    let (note, details) = (format!("labels: {}", columns.join(", ")), vec![("columns", columns.into())]);
    Some(value.to_dense()?.map(|rows| Row { note, details, ..Row::of_tensor(&rows) }))
}

/// The table of a row of Labels, if `rows` are whole rows of it. Only with `is_full` is the middle of a long one shown.
pub(crate) fn table(row: &Row, rows: &LazyTensor, is_full: bool) -> Option<Result<String>> {
    let (_, columns) = row.details.iter().find(|(key, _)| *key == "columns").filter(|_| rows.rank() == 2)?;
    let names = columns.as_array()?.iter().filter_map(|name| name.as_str());
    let labels = rows.load().and_then(|rows| Labels::from_tensor(names, &rows));
    Some(labels.map(|labels| if is_full { format!("{labels:#}") } else { labels.to_string() }))
}

fn items<'a>(block: &'a Value, name: &str) -> &'a [Value] {
    block.get(name).and_then(Value::as_list).unwrap_or_default()
}

/// The gradients at all depths, with names such as `positions/strain`.
fn gradients(block: &Value) -> Vec<(String, &Value)> {
    let mut all = Vec::new();
    for (name, gradient) in block.get("gradients").and_then(Value::as_map).into_iter().flat_map(|map| map.iter()) {
        all.push((name.to_string(), gradient));
        all.extend(gradients(gradient).into_iter().map(|(inner, gradient)| (format!("{name}/{inner}"), gradient)));
    }
    all
}

fn values_of(block: &Value) -> Row {
    block.get("values").and_then(|values| Row::of("", values)).unwrap_or_default()
}

/// `samples (system, atom), components (xyz), properties (n)`.
fn label_names(block: &Value) -> String {
    let axis = |axis: &str| {
        let labels = block.get(axis).map(|one| one.as_list().unwrap_or(std::slice::from_ref(one)))?;
        Some(format!("{axis} ({})", labels.iter().filter_map(Value::columns).flatten().collect::<Vec<_>>().join(", ")))
    };
    ["samples", "components", "properties"].into_iter().filter_map(axis).collect::<Vec<_>>().join(", ")
}

fn gradient_line(name: &str, gradient: &Value) -> String {
    format!("gradient {name}: {}", label_names(gradient))
}

/// The maps in a tree, each with the start of the names of its parts.
pub(super) fn maps_in<'a>(value: &'a Value, prefix: &str, found: &mut Vec<(String, &'a Value)>) {
    let mut visit = |key: &dyn std::fmt::Display, child: &'a Value| {
        if matches!(child, Value::Map(_) | Value::List(_)) {
            maps_in(child, &format!("{prefix}{key}/"), found);
        }
    };
    match value {
        _ if value.is_tensor_map() => found.push((prefix.into(), value)),
        Value::Map(map) => map.iter().for_each(|(key, child)| visit(key, child)),
        Value::List(items) => items.iter().enumerate().for_each(|(at, child)| visit(&at, child)),
        _ => {}
    }
}

/// Prints the names of the labels, which all blocks share, and a row for each key. Only the keys are read.
pub(super) fn print_map(prefix: &str, map: &Value, out: &mut Stdout) -> Outcome<()> {
    let (keys, blocks) = (Labels::from_value(map.get("keys").unwrap_or(&Value::Null))?, items(map, "blocks"));
    let title = format!("{}TensorMap", prefix.strip_suffix('/').map_or_else(String::new, |name| format!("{name}: ")));
    let count = text::counted(keys.len() as u64, "block");
    out.line(format!("{} of {count}, keys ({})", style(escaped(&title)).bold(), keys.names().join(", ")))?;
    if let Some(first) = blocks.first() {
        out.line(escaped(&format!("values: {}", label_names(first))))?;
        gradients(first).iter().try_for_each(|(name, gradient)| out.line(escaped(&gradient_line(name, gradient))))?;
        out.line("")?;
    }
    let columns =
        [("block", Right), ("key", Left), ("dtype", Left), ("shape", Left), ("size", Right), ("gradients", Left)];
    let mut table = Table::new(&columns);
    for (at, (key, block)) in keys.rows().zip(blocks).enumerate() {
        let key: Vec<_> = keys.names().iter().zip(key).map(|(name, value)| format!("{name}={value}")).collect();
        let values = values_of(block);
        let gradients: Vec<_> =
            gradients(block).into_iter().map(|(name, gradient)| (name, values_of(gradient))).collect();
        let bytes = gradients.iter().fold(values.bytes, |bytes, (_, row)| bytes.saturating_add(row.bytes));
        let shapes: Vec<_> = gradients.iter().map(|(name, row)| format!("{name} {}", row.shape_text())).collect();
        let cells = [
            at.to_string(),
            key.join(","),
            values.dtype.clone(),
            values.shape_text(),
            text::size(bytes),
            shapes.join(", "),
        ];
        table.row(cells, values.error.is_some());
    }
    table.print(out)
}

/// For `show`: the labels of a block as tables, its values, and a line for each gradient.
pub(super) fn block_view(name: &str, block: &Value, out: &mut Stdout) -> Option<Outcome<()>> {
    let mut print = || {
        let components = (0..items(block, "components").len()).map(|at| format!("components/{at}"));
        for part in ["samples".into()].into_iter().chain(components).chain(["properties".into(), "values".into()]) {
            let Some(row) = block.get(&part).and_then(|value| Row::of(&part, value)) else { continue };
            let Some(tensor) = row.error.clone().map(Err).or_else(|| row.dense.clone()).transpose()? else { continue };
            let text = table(&row, &tensor, false).unwrap_or_else(|| tensor.preview())?;
            let (gap, name) = (if part == "samples" { "" } else { "\n" }, format!("{name}/{part}"));
            let name = style(escaped(name.trim_start_matches('/')).into_owned()).bold();
            out.line(format!("{gap}{name}  {}  {}", row.dtype, row.shape_text()))?;
            out.line(escaped_lines(&text))?;
        }
        for (at, (name, gradient)) in gradients(block).iter().enumerate() {
            let line = format!("{}, shape {}", gradient_line(name, gradient), values_of(gradient).shape_text());
            out.line(format!("{}{}", if at == 0 { "\n" } else { "" }, escaped(&line)))?;
        }
        Ok(())
    };
    block.is_tensor_block().then(&mut print)
}
