//! Time series: tensors that grow by one step at a time, and can go back to an earlier one.
//!
//! A series is told from other tensors by the name of its first axis, never by its length. That name is `time`,
//! unless the file's metadata has another under [`APPEND_DIM`].

use std::collections::HashSet;

use super::{WriteOptions, dim_names::StepNames, merge::Merged, patterns::Globs};
use crate::{
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{Document, Format, Metadata, Rows, TIME, scalars},
    layout::{Index, tuple_text},
    sparse::SparseTensor,
    tree::{Map, Value, python_types::type_of},
};

/// xarray's word for the dimension along which a store grows.
const APPEND_DIM: &str = "append_dim";
/// Where each chunk is a file, small steps share one of about this size, which each of them writes again.
const SHARED_CHUNK_BYTES: u64 = 8 << 10;

fn dimension_of(document: &Document) -> &str {
    document.metadata.get(APPEND_DIM).and_then(Value::as_str).unwrap_or(TIME)
}

/// Empty for an axis without a name.
fn axis_name(tensor: &LazyTensor, axis: usize) -> &str {
    tensor.dim_names().and_then(|names| names.get(axis)).map_or("", String::as_str)
}

/// As in NetCDF, a coordinate has one axis, and the name of that.
fn is_coordinate(name: &str, tensor: &LazyTensor) -> bool {
    tensor.rank() == 1 && !name.is_empty() && name.rsplit('/').next() == Some(axis_name(tensor, 0))
}

fn series_in(root: &Value, dimension: &str) -> Vec<String> {
    let mut names = Vec::new();
    root.for_each_leaf("", '/', &mut |name, value| {
        names.extend(value.as_tensor().filter(|tensor| axis_name(tensor, 0) == dimension).map(|_| name.to_owned()));
    });
    names
}

/// `step` as a series of one step along `dimension`. `inner` are names for its own axes.
fn one_step(step: &LazyTensor, format: Format, dimension: &str, inner: Option<Vec<String>>) -> Result<LazyTensor> {
    let mut names = inner.unwrap_or_else(|| (0..step.rank()).map(|axis| axis_name(step, axis).into()).collect());
    if names.iter().any(|name| name == dimension) {
        bail!(InvalidArgument, "it has the dimension {dimension:?} already, so append it without stacking");
    }
    names.insert(0, if format.info().names_time() { dimension.into() } else { String::new() });
    let series = step.reshape(&[&[1], step.shape()].concat())?.with_dim_names(names)?;
    match SHARED_CHUNK_BYTES.checked_div(step.byte_len()) {
        Some(steps @ 2..) if format.is_folder() && !step.dtype().is_packed() => {
            series.with_chunks(&[&[steps as usize], step.shape()].concat())
        }
        _ => Ok(series),
    }
}

/// Finds what is to be stacked in a tree, and makes a tensor of each scalar and list of scalars.
struct Walker<'a> {
    separator: char,
    replace: &'a Globs,
}

/// Gets the keys that lead to a tensor, and the tensor.
type Visit<'a> = dyn FnMut(&[String], &mut LazyTensor) -> Result<()> + 'a;

impl Walker<'_> {
    fn name(&self, keys: &[String]) -> String {
        keys.join(self.separator.encode_utf8(&mut [0; 4]))
    }

    fn walk(&self, value: &mut Value, keys: &mut Vec<String>, visit: &mut Visit<'_>) -> Result<()> {
        let name = self.name(keys);
        if !keys.is_empty() && self.replace.matches(&name) {
            return Ok(());
        }
        if let Some(array) = scalars::to_array(value) {
            *value = array.into();
        }
        let keys_within: Vec<String> = match &mut *value {
            Value::Tensor(tensor) if is_coordinate(&name, tensor) => return Ok(()),
            Value::Tensor(step) => return visit(keys, step).map_err(|error| error.in_tensor(&name)),
            Value::Map(map) if map.tag().is_none() => map.iter().map(|(key, _)| key.to_string()).collect(),
            Value::List(items) => (0..items.len()).map(|at| at.to_string()).collect(),
            Value::Unreadable(error) => return Err(error.clone()),
            other => {
                let what = if other.as_map().is_some() && !other.is_sparse() { "labelled" } else { other.describe() };
                return Err(err!(TypeMismatch, "it is {what}, which no array of steps can hold").in_tensor(&name));
            }
        };
        for (key, child) in keys_within.into_iter().zip(value.children_mut()) {
            keys.push(key);
            self.walk(child, keys, visit)?;
            keys.pop();
        }
        Ok(())
    }
}

impl WriteOptions {
    /// Gives each tensor of `step` its new first axis and its dimension names. `old` is what the file holds, if there
    /// is one. Returns the name of that axis, if these options give one.
    pub(super) fn stack_step(
        &self,
        step: &mut Document,
        old: Option<&Document>,
        format: Format,
        replace: &Globs,
    ) -> Result<Option<String>> {
        let walker = Walker { separator: if format.info().is_flat() { step.separator() } else { '/' }, replace };
        let usual = old.map_or(TIME, dimension_of);
        let mut names = StepNames::default();
        if !self.dim_names.is_empty() {
            let mut ranks = Vec::new();
            walker.walk(&mut step.root, &mut Vec::new(), &mut |keys, tensor| {
                ranks.push((keys.join("/"), tensor.rank()));
                Ok(())
            })?;
            names = self.dim_names.for_step(&step.root, &ranks, usual)?;
            names.of_step.apply(&mut step.root, "")?;
        }
        let dimension = names.dimension.as_deref().unwrap_or(usual);
        if dimension != usual && old.is_some_and(|old| !series_in(&old.root, usual).is_empty()) {
            bail!(InvalidArgument, "the file's steps are along {usual:?}, not {dimension:?}");
        } else if dimension != TIME && !(format.info().dim_names && format.info().metadata != Metadata::None) {
            bail!(
                Lossy,
                "{format} cannot record that steps are along {dimension:?}; leave that name out, or write .cask"
            );
        }
        // The paths of the series, as those of Python types are spelled.
        let mut paths = HashSet::<String>::new();
        walker.walk(&mut step.root, &mut Vec::new(), &mut |keys, tensor| {
            *tensor = one_step(tensor, format, dimension, names.of_series.remove(&keys.join("/")))?;
            paths.insert(keys.iter().flat_map(|key| ["/", key]).collect());
            Ok(())
        })?;
        // A tuple or a Parameter is that no longer, but an array of NumPy's stays one.
        step.types.retain(|path, description| !paths.contains(path) || type_of(description) == "numpy");
        if old.is_none() && dimension != dimension_of(step) {
            step.metadata.insert(APPEND_DIM, dimension);
        }
        Ok(names.dimension)
    }
}

/// A step that has been found to fit the series of a file.
pub(super) struct Step {
    /// The name of their first axis.
    dimension: String,
    /// Each series by its name, with the names that its axes are to have.
    series: Vec<(String, Vec<String>)>,
}

/// The names for the axes of a series after the first.
fn inner_names(stored: &LazyTensor, step: &LazyTensor) -> Result<Vec<String>> {
    let name = |axis| match (axis_name(stored, axis), axis_name(step, axis)) {
        (name, "") | ("", name) => Ok(name.to_owned()),
        (old, new) if old == new => Ok(old.to_owned()),
        (old, new) => bail!(TypeMismatch, "the step has the dimension {new:?} where the file's steps have {old:?}"),
    };
    (1..stored.rank()).map(name).collect()
}

fn check_step(stored: &LazyTensor, step: &LazyTensor) -> Result<()> {
    let describe =
        |it: &LazyTensor, first: usize| format!("{} of shape {}", it.dtype(), tuple_text(&it.shape()[first..]));
    if stored.rank() != step.rank() {
        bail!(
            TypeMismatch,
            "the file has it as {}, which is no series of steps of {}; leave out of a step what does not change",
            describe(stored, 0),
            describe(step, 1)
        );
    }
    let is_same_dtype = stored.widened_for(step.dtype())?.dtype() == step.widened_for(stored.dtype())?.dtype();
    if !is_same_dtype || stored.shape()[1..] != step.shape()[1..] {
        let (old, new) = (describe(stored, 1), describe(step, 1));
        bail!(TypeMismatch, "each step so far is {old}, but this one is {new}; the dtype and the shape must match");
    }
    Ok(())
}

impl Step {
    /// Fails unless `new` has a step for all series in `known`, which is the tree of `old`, and for no other tensor
    /// there. The coordinates that the file has already are taken out of `new`. `given` is the user's name for the
    /// first axis.
    pub(super) fn fit(
        old: &Document,
        known: &Value,
        new: &mut Value,
        replace: &Globs,
        given: Option<&str>,
    ) -> Result<Self> {
        let new_axis = given.unwrap_or(dimension_of(old));
        let mut step = Self { dimension: new_axis.into(), series: Vec::new() };
        // The first step for tensors whose first axis has another name makes that the dimension.
        let mut may_rename = given.is_none() && series_in(known, new_axis).is_empty();
        let mut lengths: Vec<(String, usize)> = Vec::new();
        new.retain_leaves("", &mut |name, value| {
            let Some(tensor) = value.as_tensor().filter(|_| !replace.matches(name)) else { return Ok(true) };
            let stored = known.get(name).and_then(Value::as_tensor);
            let mut fit = || {
                if is_coordinate(name, tensor) && axis_name(tensor, 0) != new_axis {
                    return match stored {
                        Some(stored) if stored.shape() != tensor.shape() || !has_same_values(stored, tensor)? => {
                            bail!(TypeMismatch, "it is a coordinate, and differs from the file's")
                        }
                        stored => Ok(stored.is_none()),
                    };
                }
                stored.iter().try_for_each(|stored| check_step(stored, tensor))?;
                let first = stored.map_or("", |stored| axis_name(stored, 0));
                if !first.is_empty() && std::mem::take(&mut may_rename) {
                    step.dimension = first.into();
                } else if !first.is_empty() && first != step.dimension {
                    bail!(TypeMismatch, "it is no series: its first axis is {first:?}, and not {:?}", step.dimension);
                }
                step.series.push((name.into(), inner_names(stored.unwrap_or(tensor), tensor)?));
                lengths.push((name.into(), stored.map_or(0, |stored| stored.shape()[0])));
                Ok(true)
            };
            fit().map_err(|error| error.in_tensor(name))
        })?;
        let given: HashSet<_> = lengths.iter().map(|(name, _)| name).collect();
        let series = series_in(known, &step.dimension);
        if let Some(name) = series.iter().find(|name| !given.contains(name) && !replace.matches(name)) {
            bail!(InvalidArgument, "the step lacks {name:?}; all series of a file must grow together");
        }
        if let Some([(first, steps), (second, others)]) = lengths.windows(2).find(|pair| pair[0].1 != pair[1].1) {
            bail!(
                InvalidArgument,
                "the file has {steps} steps of {first:?} but {others} of {second:?}; all series must grow together"
            );
        }
        Ok(step)
    }

    /// Names the axes of the series that have no names yet, and notes in `metadata` which is the first.
    pub(super) fn mark(self, merged: &mut Merged, metadata: &mut Map, format: Format) -> Result<()> {
        if !format.info().names_time() {
            return Ok(());
        }
        for (name, inner) in self.series {
            let Some(Value::Tensor(tensor)) = merged.root.get_mut(&name) else { continue };
            let names: Vec<_> = [self.dimension.clone()].into_iter().chain(inner).collect();
            if tensor.dim_names() != Some(&names) {
                let named = tensor.clone().with_dim_names(names)?;
                let rows = merged.rows.iter_mut().filter(|rows| rows.grown.identity() == tensor.identity());
                rows.for_each(|rows| rows.grown = named.clone());
                *tensor = named;
            }
        }
        let is_noted = self.dimension == metadata.get(APPEND_DIM).and_then(Value::as_str).unwrap_or(TIME);
        if !is_noted && format.info().metadata != Metadata::None {
            metadata.insert(APPEND_DIM, self.dimension);
        }
        Ok(())
    }
}

fn has_same_values(first: &LazyTensor, second: &LazyTensor) -> Result<bool> {
    Ok(first.dtype() == second.dtype() && first.load()?.as_bytes()? == second.load()?.as_bytes()?)
}

/// The series that were longer.
#[derive(Default)]
pub(super) struct Cuts {
    pub(super) dense: Vec<Rows>,
    pub(super) has_sparse: bool,
}

/// Cuts each series in `document` to its first `steps`.
pub(super) fn cut(document: &mut Document, format: Format, steps: usize) -> Result<Cuts> {
    let (dimension, is_lone) = (dimension_of(document).to_owned(), !document.root.is_container());
    let (mut cuts, mut has_series) = (Cuts::default(), false);
    let mut is_longer = |name: &str, shape: &[usize], names: Option<&[String]>| {
        let (first, others) = names.and_then(<[_]>::split_first).map_or(("", &[][..]), |(it, rest)| (&**it, rest));
        if others.contains(&dimension) {
            bail!(Unsupported, "{name:?} has {dimension:?} as another axis than its first, so it cannot be cut");
        }
        let is_series = first == dimension || (is_lone && first.is_empty());
        let Some(&len) = shape.first().filter(|_| is_series) else { return Ok(false) };
        has_series = true;
        if len < steps {
            bail!(OutOfBounds, "{name:?} has only {len} steps, so it cannot be cut to {steps}");
        }
        Ok(len > steps)
    };
    document.root.retain_leaves(&document.stem, &mut |name, value| {
        if let Some(old) = SparseTensor::if_sparse(value).transpose()? {
            if is_longer(name, old.shape(), old.dim_names())? {
                (*value, cuts.has_sparse) = (old.slice(&[Index::from(..steps)])?.into(), true);
            }
        } else if let Some(old) = value.tensor().transpose()?.cloned()
            && is_longer(name, old.shape(), old.dim_names())?
        {
            let (kept, added) = (old.slice(&[Index::from(..steps)])?, old.slice(&[Index::from(..0)])?);
            *value = kept.clone().into();
            cuts.dense.push(Rows { old, added, grown: kept });
        }
        Ok(true)
    })?;
    if !has_series && format.info().names_time() {
        bail!(InvalidArgument, "it has no series: no tensor was stacked, or has {dimension:?} as its first axis");
    } else if !has_series {
        bail!(Unsupported, "{format} does not record which tensors are series; write .cask, .zarr or .npz");
    }
    Ok(cuts)
}
