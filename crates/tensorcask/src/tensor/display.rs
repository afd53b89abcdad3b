//! Tensors as text, laid out as NumPy prints them.

use std::fmt;

use super::{
    Tensor,
    scalar_text::{FloatStyle, float_of, scalar_text},
};
use crate::{
    dtype::{DType, DTypeKind},
    error::Result,
    kernels::Cast,
};

/// Tensors with more elements are shortened.
const MAX_SHOWN: usize = 1000;
const LINE_WIDTH: usize = 75;

/// For each axis, how many entries are shown from its start and from its end.
fn edges(shape: &[usize]) -> Vec<(usize, usize)> {
    let mut edges: Vec<_> = shape.iter().map(|&len| (len, 0)).collect();
    let shown = |edges: &[(usize, usize)]| edges.iter().map(|(head, tail)| head + tail).product::<usize>();
    if shown(&edges) > MAX_SHOWN {
        edges.iter_mut().filter(|edge| edge.0 > 6).for_each(|edge| *edge = (3, 3));
    }
    // Many axes are still too much, and the outer ones give way first.
    for fewer in [(1, 1), (1, 0)] {
        for axis in 0..shape.len() {
            if shown(&edges) > 2 * MAX_SHOWN && shape[axis] > fewer.0 + fewer.1 {
                edges[axis] = fewer;
            }
        }
    }
    edges
}

/// The text of a tensor. `fetch` gets row-major positions and gives the bytes of the elements there.
pub(crate) fn preview(
    dtype: &DType,
    shape: &[usize],
    fetch: impl FnOnce(&[usize]) -> Result<Vec<u8>>,
) -> Result<String> {
    if shape.contains(&0) {
        return Ok("[]".into());
    }
    let Some(item) = dtype.item_size() else { return Ok(format!("<packed {dtype} values>")) };
    let edges = edges(shape);
    let mut positions = vec![0];
    for (&len, &(head, tail)) in shape.iter().zip(&edges) {
        let row = |outer: usize| (0..head).chain(len - tail..len).map(move |at| outer * len + at);
        positions = positions.into_iter().flat_map(row).collect();
    }
    let bytes = fetch(&positions)?;
    let elements = (0..positions.len()).map(|at| &bytes[at * item..][..item]);
    let floats: Option<Vec<f64>> = elements.clone().map(|bytes| float_of(dtype, bytes)).collect();
    let mut cells: Vec<String> = match floats {
        Some(floats) if !shape.is_empty() => {
            let style = FloatStyle::fitting(&floats);
            floats.iter().map(|&value| style.text(value)).collect()
        }
        _ => elements.map(|bytes| scalar_text(dtype, bytes)).collect(),
    };
    if !matches!(dtype.kind(), DTypeKind::Str | DTypeKind::Bytes | DTypeKind::Record) {
        let width = cells.iter().map(String::len).max().unwrap_or(0);
        cells.iter_mut().for_each(|cell| *cell = format!("{cell:>width$}"));
    }
    let mut text = String::new();
    nest(&mut text, shape, &edges, 0, &mut cells.into_iter());
    Ok(text)
}

fn nest(
    text: &mut String,
    shape: &[usize],
    edges: &[(usize, usize)],
    axis: usize,
    cells: &mut dyn Iterator<Item = String>,
) {
    let Some(&(head, tail)) = edges.get(axis) else { return text.extend(cells.next()) };
    let inner_axes = shape.len() - axis - 1;
    let gap = usize::from(head + tail < shape[axis]);
    text.push('[');
    for entry in 0..head + gap + tail {
        let word = match inner_axes {
            _ if gap == 1 && entry == head => Some("...".into()),
            0 => cells.next(),
            _ => None,
        };
        let column = text.rsplit('\n').next().map_or(0, |line| line.chars().count());
        let overflows = column + 1 + word.as_ref().map_or(0, String::len) + shape.len() > LINE_WIDTH;
        if entry > 0 && (inner_axes > 0 || overflows) {
            text.truncate(text.trim_end_matches(' ').len());
            text.push_str(&"\n".repeat(inner_axes.max(1)));
            text.push_str(&" ".repeat(axis + 1));
        } else if entry > 0 {
            text.push(' ');
        }
        match word {
            Some(word) => text.push_str(&word),
            None => nest(text, shape, edges, axis + 1, cells),
        }
    }
    text.push(']');
}

/// Prints the values as NumPy's `print` does, and like it only the edges of a large tensor.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unpacks = self.dtype().is_packed() && Cast::between(self.dtype(), &DType::Float32).is_some();
        let shown = if unpacks { self.dtype().shown_as() } else { self.dtype().clone() };
        let text = preview(&shown, self.shape(), |positions| {
            let mut bytes = Vec::new();
            for &flat in positions {
                let position = self.spec.layout.position(flat)?;
                if unpacks && shown == DType::Int32 {
                    bytes.extend(self.widened_at::<i32>(position)?.to_ne_bytes());
                } else if unpacks {
                    bytes.extend(self.widened_at::<f32>(position)?.to_ne_bytes());
                } else {
                    bytes.extend(self.block_at(position));
                }
            }
            Ok(bytes)
        });
        f.write_str(&text.map_err(|_| fmt::Error)?)
    }
}
