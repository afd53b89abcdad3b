//! Comparing files: pair up the names, then stream both sides together.

mod blocks;
mod method;
mod report;
mod sparse;
mod suggest;

use std::path::Path;

use indexmap::IndexMap;
use method::{Found, Method};
pub use report::{Deviation, Diff, Suggestion, TensorDiff};
use sparse::Union;

use crate::{
    archive::{Archive, Conversion, Globs, Unmatched, open},
    dtype::{DType, DTypeKind},
    engine::{LazyTensor, stream_pairs},
    error::{Result, bail},
    kernels::{
        deviations::{Tolerance, Worst, distance},
        products::Products,
    },
    layout::Index,
    tree::Value,
};

/// Compares two files of any formats exactly. See [`Comparison`].
///
/// # Errors
///
/// Fails if a file does not open, or if a [read](crate#errors) fails. A difference is no error.
///
/// # Examples
///
/// ```
/// use tensorcask::Tensor;
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let ids = Tensor::from_vec(vec![7, 8], &[2])?;
/// tensorcask::save("ids.npy", &ids)?;
/// tensorcask::save("ids.cask", &ids)?;
/// assert!(tensorcask::diff("ids.npy", "ids.cask")?.is_equal());
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub fn diff(a: impl AsRef<Path>, b: impl AsRef<Path>) -> Result<Diff> {
    Comparison::new().diff(&open(a)?, &open(b)?)
}

/// How to compare. By default dtypes and values must be the same; NaN equals NaN, and -0 equals 0.
///
/// With a tolerance, even one of 0, an element `a` passes if `|a - b| <= atol + rtol * |b|`, as in NumPy's `isclose`,
/// and floating and quantized dtypes may differ. 64-bit integers are subtracted exactly, and only `atol` applies to them.
///
/// ```
/// use tensorcask::{Comparison, DType, LazyTensor, Tensor};
///
/// let full = LazyTensor::from(Tensor::from_vec(vec![0.5f32, 0.1], &[2])?);
/// let found = Comparison::new().rtol(0.01).diff_tensors(&full.cast(DType::BFloat16)?, &full)?;
/// assert!(found.is_equal());
/// assert_eq!(found.max_absolute().unwrap().index(), [1]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Comparison {
    tolerance: Option<Tolerance>,
    sides: [Conversion; 2],
    names: Conversion,
    transposed: Vec<String>,
    slice: Vec<Index>,
}

/// Every leaf by name. Labels are their dense form and their column names, as in the formats that have no trees.
fn leaves(archive: &Archive) -> Result<IndexMap<String, Value>> {
    let mut leaves = IndexMap::new();
    for (name, value) in archive.entries()? {
        for (number, column) in value.columns().into_iter().flatten().enumerate() {
            leaves.insert(format!("{name}/columns/{number}"), column.into());
        }
        let dense = value.to_dense().filter(|_| !value.is_sparse()).transpose()?;
        leaves.insert(name, dense.map_or_else(|| value.clone(), Value::Tensor));
    }
    Ok(leaves)
}

fn only_tensor(leaves: &IndexMap<String, Value>) -> Option<&String> {
    let mut names = leaves.iter().filter(|(_, value)| value.to_dense().is_some()).map(|(name, _)| name);
    names.next().filter(|_| names.next().is_none())
}

fn deviation(worst: Worst, shape: &[usize]) -> Option<Deviation> {
    (worst.error > 0.0).then(|| {
        let (mut index, mut rest) = (shape.to_vec(), worst.position as usize);
        index.iter_mut().rev().for_each(|len| (*len, rest) = (rest % *len, rest / *len));
        Deviation { error: worst.error, index }
    })
}

impl Comparison {
    /// An exact comparison.
    pub fn new() -> Self {
        Self::default()
    }

    /// The tolerance relative to the magnitude of the second file's element.
    pub fn rtol(mut self, rtol: f64) -> Self {
        self.tolerance.get_or_insert_default().relative = rtol;
        self
    }

    /// The absolute tolerance.
    pub fn atol(mut self, atol: f64) -> Self {
        self.tolerance.get_or_insert_default().absolute = atol;
        self
    }

    /// Compares only the names that match this glob or an earlier one, as [`Conversion::only`] keeps them.
    ///
    /// ```
    /// use tensorcask::{Comparison, Map, Value};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// tensorcask::save("a.cask", &Value::from(Map::from_iter([("rate", 1), ("step", 1)])))?;
    /// tensorcask::save("b.cask", &Value::from(Map::from_iter([("rate", 1), ("step", 2)])))?;
    /// let (a, b) = (tensorcask::open("a.cask")?, tensorcask::open("b.cask")?);
    /// assert!(Comparison::new().only("rate").diff(&a, &b)?.is_equal());
    /// assert!(Comparison::new().exclude("step").diff(&a, &b)?.is_equal());
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn only(mut self, glob: impl Into<String>) -> Self {
        self.names = self.names.only(glob);
        self
    }

    /// Leaves out the names that match this glob.
    pub fn exclude(mut self, glob: impl Into<String>) -> Self {
        self.names = self.names.exclude(glob);
        self
    }

    /// Converts each file first, to give it a root or other names. All else goes by the names that result.
    pub fn sides(mut self, a: Conversion, b: Conversion) -> Self {
        self.sides = [a, b];
        self
    }

    /// Transposes the matrices of the first file that match this glob.
    pub fn transpose(mut self, glob: impl Into<String>) -> Self {
        self.transposed.push(glob.into());
        self
    }

    /// Compares only this part of each tensor of the files. Indices in the result count within it.
    pub fn slice(mut self, indices: &[Index]) -> Self {
        self.slice = indices.to_vec();
        self
    }

    /// Compares two files, in bounded memory and on all threads. Tensors are paired by name, or whatever their names
    /// if each file has just one. Sparse tensors and Labels count in their [dense form](Value::to_dense).
    /// The blocks of a [`TensorMap`](crate::TensorMap) are paired by their keys, and named as in `a`.
    ///
    /// # Errors
    /// If a tensor cannot be read, a glob of [`only`](Self::only) matches nothing in one of the files, or a root or a
    /// slice does not fit.
    pub fn diff(&self, a: &Archive, b: &Archive) -> Result<Diff> {
        let (a, unmatched_a) = self.sides[0].apply_quietly(std::slice::from_ref(a))?;
        let (b, unmatched_b) = self.sides[1].apply_quietly(std::slice::from_ref(b))?;
        let mut aligned = b.root().clone();
        blocks::align(a.root(), &mut aligned)?;
        let (mut a, excluded_a) = self.names.apply_quietly(&[a])?;
        let (mut b, excluded_b) = self.names.apply_quietly(&[b.with_root(aligned)])?;
        let mut unmatched = excluded_a.intersection(&excluded_b);
        if !self.transposed.is_empty() {
            a = self.with_transposed(&a, &mut unmatched)?;
        }
        if !self.slice.is_empty() {
            let slice = Conversion::new().dense(true).slice(&self.slice);
            (a, b) = (slice.apply(&[a])?, slice.apply(&[b])?);
        }
        // A rename that both sides have needs to match on only one.
        let mut warnings = unmatched_a.without(&self.sides[1].rename_patterns()).sentences();
        warnings.extend(unmatched_b.without(&self.sides[0].rename_patterns()).sentences());
        warnings.extend(unmatched_a.intersection(&unmatched_b).sentences());
        warnings.extend(unmatched.sentences());
        Ok(Diff { warnings, ..self.diff_by_name(&a, &b)? })
    }

    fn with_transposed(&self, archive: &Archive, unmatched: &mut Unmatched) -> Result<Archive> {
        let names: Vec<_> = archive.entries()?.into_iter().map(|(name, _)| name).collect();
        let (mut globs, mut root) = (Globs::new(&self.transposed), archive.root().clone());
        unmatched.add("transpose pattern", globs.resolve(&names), &names);
        root.retain_leaves(names.first().map_or("", String::as_str), &mut |name, value| {
            let dense = globs.matches(name).then(|| value.to_dense()).flatten().transpose()?;
            if let Some(matrix) = dense.filter(|tensor| tensor.rank() == 2) {
                let matrix = if matrix.dtype().is_packed() { matrix.cast(matrix.dtype().shown_as())? } else { matrix };
                *value = matrix.permute(&[1, 0])?.into();
            }
            Ok(true)
        })?;
        Ok(archive.with_root(root))
    }

    fn diff_by_name(&self, a: &Archive, b: &Archive) -> Result<Diff> {
        let must_stay_sparse = a.must_stay_sparse()? | b.must_stay_sparse()?;
        let (ours, mut theirs) = (leaves(a)?, leaves(b)?);
        let lone_names = only_tensor(&ours).cloned().zip(only_tensor(&theirs).cloned());
        let (mut diff, mut names, mut pairs) = (Diff::default(), Vec::new(), Vec::new());
        let lone = lone_names.and_then(|(ours, other)| Some((ours, theirs.shift_remove(&other)?)));
        let mut is_paired = vec![false; theirs.len()];
        for (name, value) in ours.iter().map(|(name, value)| (name.clone(), value.clone())) {
            let other = match &lone {
                Some((lone_name, other)) if *lone_name == name => Some(other),
                _ => theirs.get_index_of(&name).inspect(|&at| is_paired[at] = true).map(|at| &theirs[at]),
            };
            match (value, other) {
                (_, None) => diff.missing.push(name),
                (a, Some(b)) if must_stay_sparse && let Some(union) = Union::of([&a, b]) => {
                    names.push((name, Some(union?.diff(self)?)));
                }
                (a, Some(b)) if let Some(dense) = a.to_dense().zip(b.to_dense()) => match dense {
                    (Ok(a), Ok(b)) => {
                        names.push((name, None));
                        pairs.push([a, b]);
                    }
                    (Err(error), _) | (_, Err(error)) => {
                        let union = Union::of([&a, b]).unwrap_or(Err(error))?;
                        names.push((name, Some(union.diff(self)?)));
                    }
                },
                (a, Some(b)) if self.is_same_value(&a, b) => {}
                (a, Some(b)) => diff.values.push((name, [a, b.clone()])),
            }
        }
        diff.extra = theirs.keys().zip(is_paired).filter(|(_, is_paired)| !is_paired).map(|it| it.0.clone()).collect();
        let may_take_root = self.sides.each_ref().map(|side| names.is_empty() && !side.changes_names());
        let unpaired = [tensor_lens(&diff.missing, &ours), tensor_lens(&diff.extra, &theirs)];
        diff.suggestion = suggest::for_names(unpaired, may_take_root);
        let streamed = self.diff_pairs(&pairs)?;
        let streamed_names = names.iter().filter(|(_, known)| known.is_none()).map(|(name, _)| name);
        let verdicts = streamed_names.zip(suggest::are_transposed(&pairs, &streamed)?);
        diff.transposed = verdicts.filter(|(_, is_transposed)| *is_transposed).map(|(name, _)| name.clone()).collect();
        let mut streamed = streamed.into_iter();
        let report = |(name, known): (_, Option<_>)| Some((name, known.or_else(|| streamed.next())?));
        diff.tensors = names.into_iter().filter_map(report).collect();
        Ok(diff)
    }

    /// Compares two tensors, as [`diff`](Self::diff) does.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails. A difference is no error.
    pub fn diff_tensors(&self, a: &LazyTensor, b: &LazyTensor) -> Result<TensorDiff> {
        Ok(self.diff_pairs(&[[a.clone(), b.clone()]])?.remove(0))
    }

    fn is_same_value(&self, a: &Value, b: &Value) -> bool {
        match (a.as_number(), b.as_number()) {
            (Some(a), Some(b)) if a.is_float() && b.is_float() => {
                !self.tolerance.unwrap_or_default().is_exceeded(distance(a.as_f64(), b.as_f64()), b.as_f64().abs())
            }
            _ => a == b,
        }
    }

    fn dtypes_agree(&self, dtypes: [&DType; 2]) -> bool {
        let kinds = dtypes.map(DType::kind);
        let are_real = kinds.iter().all(|kind| matches!(kind, DTypeKind::Float | DTypeKind::Quantized));
        dtypes[0] == dtypes[1] || self.tolerance.is_some() && (are_real || kinds == [DTypeKind::Complex; 2])
    }

    fn diff_pairs(&self, pairs: &[[LazyTensor; 2]]) -> Result<Vec<TensorDiff>> {
        let tolerance = self.tolerance.unwrap_or_default();
        if ![tolerance.relative, tolerance.absolute].iter().all(|bound| (0.0..f64::INFINITY).contains(bound)) {
            bail!(InvalidArgument, "a tolerance must be finite and not negative");
        }
        let (mut reports, mut methods, mut streamed) = (Vec::new(), Vec::new(), Vec::new());
        for [a, b] in pairs {
            let dtypes = [a.dtype(), b.dtype()];
            if let Some(method) = Method::between(dtypes, tolerance).filter(|_| a.shape() == b.shape()) {
                streamed.push([a.cast(method.dtypes[0].clone())?, b.cast(method.dtypes[1].clone())?]);
                methods.push((reports.len(), method));
            }
            reports.push(TensorDiff {
                dtypes: dtypes.map(DType::clone),
                shapes: [a.shape().into(), b.shape().into()],
                dtypes_agree: self.dtypes_agree(dtypes),
                out_of_tolerance: None,
                absolute: None,
                relative: None,
                relative_l2: None,
                cosine: None,
            });
        }
        let Some([first, _]) = streamed.first() else { return Ok(reports) };
        let job = first.job(streamed.iter().fold(0, |len, [a, _]| len.saturating_add(a.byte_len())));
        let mut all = vec![Found::default(); streamed.len()];
        let compare = |pair: usize, offset, bytes: [&[u8]; 2]| methods[pair].1.compare(offset, bytes);
        stream_pairs(&streamed, &job, compare, |pair, found| all[pair].merge(found))?;
        complete_products(&streamed, &methods, &mut all)?;
        for ((number, method), Found { deviations, products, .. }) in methods.iter().zip(all) {
            let report = &mut reports[*number];
            report.out_of_tolerance = Some(deviations.out_of_tolerance);
            report.absolute = deviation(deviations.absolute, &report.shapes[0]);
            report.relative = deviation(deviations.relative, &report.shapes[0]);
            if method.is_numeric() {
                report.relative_l2 = Some(products.relative_l2());
                report.cosine = if report.absolute.is_some() { products.cosine() } else { Some(1.0) };
            }
        }
        Ok(reports)
    }
}

/// Reads the pairs again that differ in only some pieces, since their norms need the others too.
fn complete_products(pairs: &[[LazyTensor; 2]], methods: &[(usize, Method)], all: &mut [Found]) -> Result<()> {
    let is_incomplete = |&at: &usize| all[at].lacks_products && all[at].deviations.absolute.error > 0.0;
    let numbers: Vec<_> = (0..all.len()).filter(is_incomplete).collect();
    let pairs: Vec<_> = numbers.iter().map(|&at| pairs[at].clone()).collect();
    let Some([first, _]) = pairs.first() else { return Ok(()) };
    let job = first.job(pairs.iter().fold(0, |len, [a, _]| len.saturating_add(a.byte_len())));
    numbers.iter().for_each(|&at| all[at].products = Products::default());
    let measure = |pair: usize, _, bytes: [&[u8]; 2]| methods[numbers[pair]].1.products(bytes);
    stream_pairs(&pairs, &job, measure, |pair, products| all[numbers[pair]].products.merge(products))
}

/// Those of `names` that are tensors, with their numbers of elements.
fn tensor_lens<'a>(names: &'a [String], leaves: &IndexMap<String, Value>) -> Vec<suggest::Unpaired<'a>> {
    names.iter().filter_map(|name| Some((&**name, leaves.get(name)?.as_tensor()?.len()))).collect()
}
