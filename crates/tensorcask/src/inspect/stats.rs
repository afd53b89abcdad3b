//! Statistics in one pass over the file.

use std::path::Path;

use super::{
    histogram::{Binning, Histogram},
    numbers::{is_integer, numbers, reals, typed},
};
use crate::{
    archive::{Archive, open},
    dtype::{DType, DTypeKind},
    engine::{Item, LazyTensor, Piece, stream},
    error::Result,
    kernels::reduce::{Float, count_finite_and_zero, moments, range_and_sum},
    layout::{Layout, unravel},
    sparse::{SparseLayout, SparseTensor},
    tensor::Tensor,
    tree::{Number, Value},
};

const MAX_BINS: usize = 32;
/// The bytes that are summarised at a time, in several passes through the L1 cache.
const BLOCK: usize = 16 << 10;

/// The statistics of every tensor of a file. See [`Archive::stats`].
///
/// # Errors
///
/// Fails if a [read](crate#errors) fails.
///
/// # Examples
///
/// ```
/// use tensorcask::Tensor;
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// tensorcask::save("x.npy", &Tensor::from_vec(vec![1, 3], &[2])?)?;
/// let (name, stats) = tensorcask::stats("x.npy")?.remove(0);
/// assert_eq!((name.as_str(), stats?.mean()), ("x", Some(2.0)));
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub fn stats(path: impl AsRef<Path>) -> Result<Vec<(String, Result<Stats>)>> {
    open(path)?.stats()
}

/// What is in a tensor. NaNs and infinities are counted, and take no part in anything else. Complex values count by
/// their magnitude, and booleans as 0 and 1.
///
/// ```
/// use tensorcask::{DType, LazyTensor, Tensor};
///
/// let stats = LazyTensor::from(Tensor::from_vec(vec![0.0, 4.0, f32::NAN], &[3])?).stats()?;
/// assert_eq!((stats.dtype(), stats.shape()), (&DType::Float32, &[3][..]));
/// assert_eq!((stats.min(), stats.max()), (Some(0.0.into()), Some(4.0.into())));
/// assert_eq!((stats.mean(), stats.std()), (Some(2.0), Some(2.0)));
/// assert_eq!((stats.nans(), stats.infinities(), stats.zeros(), stats.is_finite()), (1, 0, 1, false));
/// assert_eq!((stats.first_nan(), stats.first_infinity()), (Some(&[2][..]), None));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Stats {
    dtype: DType,
    shape: Vec<usize>,
    summary: Summary,
    first_nan: Option<Vec<usize>>,
    first_infinity: Option<Vec<usize>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Summary {
    nans: u64,
    infinities: u64,
    zeros: u64,
    /// The number of elements, and the positions among them of the first NaN and the first infinity.
    count: u64,
    first_nan: Option<u64>,
    first_infinity: Option<u64>,
    finite: Option<Finite>,
    /// The exact extremes of 64-bit integers.
    integers: Option<(i128, i128)>,
}

#[derive(Clone, Debug, PartialEq)]
struct Finite {
    count: u64,
    min: f64,
    max: f64,
    mean: f64,
    /// Not the variance, which overflows and underflows for values that do not.
    std: f64,
    histogram: Histogram,
}

impl Finite {
    /// The corrected two-pass algorithm, in units of the bins' width.
    fn of<F: Float>(values: &[F], binning: Binning) -> Option<Self> {
        if values.is_empty() {
            return None;
        }
        let (count, (min, max, sum)) = (values.len() as f64, range_and_sum(values));
        let histogram = binning.count(values, min, max);
        let centre = if sum.is_finite() { (sum / count).clamp(min, max) } else { min.midpoint(max) };
        let unit = histogram.bin_width();
        let (first, second) = moments(values, centre, 1.0 / unit);
        let (shift, variance) = (first / count, (second - first * first / count) / count);
        let (mean, std) = (centre + shift * unit, variance.max(0.0).sqrt() * unit);
        Some(Self { count: values.len() as u64, min, max, mean, std, histogram })
    }

    /// Chan's formula, in a form that cannot overflow.
    fn merge(&self, other: &Self, binning: Binning) -> Self {
        let (count, min, max) = (self.count + other.count, self.min.min(other.min), self.max.max(other.max));
        let [ours, theirs] = [self.count, other.count].map(|part| part as f64 / count as f64);
        let half_gap = other.mean / 2.0 - self.mean / 2.0;
        let within = (self.std * ours.sqrt()).hypot(other.std * theirs.sqrt());
        Self {
            count,
            min,
            max,
            mean: self.mean + half_gap * theirs + half_gap * theirs,
            std: within.hypot(half_gap * (2.0 * (ours * theirs).sqrt())),
            histogram: binning.merge([&self.histogram, &other.histogram], min, max),
        }
    }
}

fn range<T: Copy + Ord + Into<i128>>(values: &[T]) -> Option<(i128, i128)> {
    Some((values.iter().copied().min()?.into(), values.iter().copied().max()?.into()))
}

fn either_or_both<T>(ours: Option<T>, theirs: Option<T>, merge: impl Fn(T, T) -> T) -> Option<T> {
    ours.into_iter().chain(theirs).reduce(merge)
}

impl Summary {
    fn of_floats<F: Float>(values: &[F], binning: Binning) -> Self {
        let (finite, zeros) = count_finite_and_zero(values);
        let summary = Self { zeros: zeros.into(), count: values.len() as u64, ..Self::default() };
        if finite as usize == values.len() {
            return Self { finite: Finite::of(values, binning), ..summary };
        }
        let nans = values.iter().filter(|&&value| value.into().is_nan()).count() as u64;
        let kept: Vec<F> = values.iter().copied().filter(|&value| value.into().is_finite()).collect();
        let infinities = (values.len() - kept.len()) as u64 - nans;
        let first = |is_it: fn(f64) -> bool| values.iter().position(|&value| is_it(value.into())).map(|at| at as u64);
        let (first_nan, first_infinity) = (first(f64::is_nan), first(f64::is_infinite));
        Self { nans, infinities, first_nan, first_infinity, finite: Finite::of(&kept, binning), ..summary }
    }

    fn of_block(working: &DType, bytes: &[u8], binning: Binning) -> Self {
        let integers = match working {
            DType::Float32 => return Self::of_floats(&typed::<f32>(bytes), binning),
            DType::Int64 => range(&typed::<i64>(bytes)),
            DType::UInt64 => range(&typed::<u64>(bytes)),
            _ => None,
        };
        Self { integers, ..Self::of_floats(&reals(working, bytes), binning) }
    }

    fn merge(self, other: Self, binning: Binning) -> Self {
        Self {
            nans: self.nans + other.nans,
            infinities: self.infinities + other.infinities,
            zeros: self.zeros + other.zeros,
            count: self.count + other.count,
            first_nan: self.first_nan.or(other.first_nan.map(|at| self.count + at)),
            first_infinity: self.first_infinity.or(other.first_infinity.map(|at| self.count + at)),
            finite: either_or_both(self.finite, other.finite, |ours, theirs| ours.merge(&theirs, binning)),
            integers: either_or_both(self.integers, other.integers, |a, b| (a.0.min(b.0), a.1.max(b.1))),
        }
    }
}

fn binning(stored: &DType, working: &DType, most_bins: usize) -> Binning {
    Binning { most_bins, is_integer: is_integer(stored), is_single: *working == DType::Float32 }
}

/// From the stored elements and the number of the others. `None` if that number is beyond counting.
fn of_sparse(sparse: &SparseTensor) -> Result<Option<Stats>> {
    let count = sparse.shape().iter().try_fold(1u64, |count, &len| count.checked_mul(len as u64));
    let Some(count) = count else { return Ok(None) };
    let coo = sparse.to_layout(SparseLayout::Coo)?;
    let values = coo.values().clone();
    let (mut stats, zeros, working) = (values.stats()?, count - values.len() as u64, numbers(&values)?.dtype().clone());
    if zeros > 0 {
        let binning = binning(values.dtype(), &working, MAX_BINS);
        let one = Summary::of_block(&working, &vec![0; working.block().1], binning);
        let finite = one.finite.map(|one| Finite { count: zeros, histogram: one.histogram.times(zeros), ..one });
        // The zeros come first, so that the small mean is no difference of large ones.
        stats.summary = Summary { zeros, finite, ..one }.merge(stats.summary, binning);
    }
    // The first axis of the values stands for the axes that the sorted indices address.
    for index in stats.first_nan.iter_mut().chain(&mut stats.first_infinity) {
        let place = coo.indices()[0].take_along(1, &[index[0] as i64])?.cast(DType::Int64)?.load()?.to_vec::<i64>()?;
        index.splice(..1, place.into_iter().map(|at| at as usize));
    }
    Ok(Some(Stats { shape: sparse.shape().into(), ..stats }))
}

/// Summarises tensors, each given with its [`numbers`].
fn summarise(tensors: &[(LazyTensor, LazyTensor)], most_bins: usize) -> Result<Vec<Stats>> {
    let Some((first, _)) = tensors.first() else { return Ok(Vec::new()) };
    let item = |(_, numbers): &(_, LazyTensor)| Item { grain: numbers.dtype().block().1, ..Item::new(numbers.clone()) };
    let items: Vec<_> = tensors.iter().map(item).collect();
    let binning = |item: usize| binning(tensors[item].0.dtype(), tensors[item].1.dtype(), most_bins);
    let of_piece = |piece: &Piece<'_>| {
        let (working, binning) = (tensors[piece.item].1.dtype(), binning(piece.item));
        let blocks = piece.bytes.chunks(BLOCK).map(|bytes| Summary::of_block(working, bytes, binning));
        Ok(blocks.fold(Summary::default(), |so_far, block| so_far.merge(block, binning)))
    };
    let mut summaries = vec![Summary::default(); tensors.len()];
    let job = first.job(items.iter().fold(0, |len, item| len.saturating_add(item.len())));
    stream(&items, &job, 2, of_piece, |piece, summary| {
        summaries[piece.item] = std::mem::take(&mut summaries[piece.item]).merge(summary, binning(piece.item));
        Ok(())
    })?;
    let stats = |((tensor, _), summary): (&(LazyTensor, _), Summary)| Stats {
        dtype: tensor.dtype().clone(),
        shape: tensor.shape().into(),
        first_nan: summary.first_nan.map(|at| unravel(at, tensor.shape()).to_vec()),
        first_infinity: summary.first_infinity.map(|at| unravel(at, tensor.shape()).to_vec()),
        summary,
    };
    Ok(tensors.iter().zip(summaries).map(stats).collect())
}

/// The fields of floating or complex numbers in a tensor of records, at any depth, each as a tensor with its name.
fn float_fields(name: &str, tensor: &LazyTensor) -> Result<Vec<(String, LazyTensor)>> {
    let DType::Record(record) = tensor.dtype() else { return Ok(Vec::new()) };
    let mut fields = Vec::new();
    for field in record.fields() {
        let is_float = matches!(field.dtype().kind(), DTypeKind::Float | DTypeKind::Complex);
        let size = field.dtype().size_of(field.shape().iter().product::<usize>() as u64)? as usize;
        if size == 0 || !(is_float || matches!(field.dtype(), DType::Record(_))) {
            continue;
        }
        let (stride, offset) = (record.size(), field.offset());
        let bytes = tensor.row_major_bytes().mapped(stride, size, move |_, records, values| {
            for (record, value) in records.chunks_exact(stride).zip(values.chunks_exact_mut(size)) {
                value.copy_from_slice(&record[offset..][..size]);
            }
        });
        let layout = Layout::row_major(&[tensor.shape(), field.shape()].concat())?;
        let values = LazyTensor::dense(&bytes, 0, field.dtype().clone(), layout)?.labelled_as(tensor);
        let name = format!("{name}/{}", field.name());
        if is_float { fields.push((name, values)) } else { fields.extend(float_fields(&name, &values)?) }
    }
    Ok(fields)
}

/// The statistics of a scalar that is NaN or infinite, or of the fields of records that hold such a value.
fn not_finite(name: &str, value: &Value) -> Result<Vec<(String, Result<Stats>)>> {
    let tensors = match value {
        Value::Number(number) if !number.as_f64().is_finite() => {
            vec![(name.to_owned(), Tensor::from_vec(vec![number.as_f64()], &[])?.into())]
        }
        Value::Tensor(tensor) => float_fields(name, tensor)?,
        _ => Vec::new(),
    };
    let mut rows = Vec::new();
    for (name, tensor) in tensors {
        match numbers(&tensor) {
            Ok(_) => {
                rows.extend(Some(tensor.stats()?).filter(|stats| !stats.is_finite()).map(|stats| (name, Ok(stats))))
            }
            Err(error) => rows.push((name, Err(error))),
        }
    }
    Ok(rows)
}

impl Archive {
    /// The statistics of every tensor, in the order of the file, read once in bounded memory and on all threads.
    /// Sparse tensors and Labels count in their [dense form](crate::Value::to_dense).
    ///
    /// A scalar is listed only if it is NaN or infinite, and a field of records only if it holds such a value.
    ///
    /// A tensor that has none comes with the reason, which is of kind [`TypeMismatch`](crate::ErrorKind::TypeMismatch)
    /// if it holds text, dates, records or raw bytes. A failure to read is an error of the whole.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails.
    pub fn stats(&self) -> Result<Vec<(String, Result<Stats>)>> {
        let (mut tensors, mut rows, must_stay_sparse) = (Vec::new(), Vec::new(), self.must_stay_sparse()?);
        for (name, value) in self.entries()? {
            rows.extend(not_finite(&name, value)?.into_iter().map(|(name, stats)| (name, Some(stats))));
            let Some(tensor) = value.to_dense() else { continue };
            let known = match SparseTensor::if_sparse(value) {
                Some(Ok(vast)) if must_stay_sparse || tensor.is_err() => of_sparse(&vast)?.map(Ok),
                _ => None,
            };
            let queue = |tensor: LazyTensor| numbers(&tensor).map(|numbers| tensors.push((tensor, numbers)));
            rows.push((name, known.or_else(|| tensor.and_then(queue).err().map(Err))));
        }
        let mut streamed = summarise(&tensors, MAX_BINS)?.into_iter().map(Ok);
        Ok(rows.into_iter().filter_map(|(name, known)| Some((name, known.or_else(|| streamed.next())?))).collect())
    }
}

impl LazyTensor {
    /// Reads the tensor once, in bounded memory, for its statistics. They do not depend on the number of threads.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails.
    pub fn stats(&self) -> Result<Stats> {
        self.stats_with_bins(MAX_BINS)
    }

    pub(super) fn stats_with_bins(&self, most_bins: usize) -> Result<Stats> {
        Ok(summarise(&[(self.clone(), numbers(self)?)], most_bins)?.remove(0))
    }
}

impl Stats {
    /// The dtype of the tensor.
    pub fn dtype(&self) -> &DType {
        &self.dtype
    }

    /// The shape of the tensor.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn extremes(&self) -> Option<[Number; 2]> {
        let Finite { min, max, .. } = *self.summary.finite.as_ref()?;
        Some(match self.summary.integers {
            Some((min, max)) => [min.into(), max.into()],
            None if is_integer(&self.dtype) => [min, max].map(|whole| Number::from(whole as i64)),
            None => [min.into(), max.into()],
        })
    }

    /// The least finite value, exactly, if there is one.
    pub fn min(&self) -> Option<Number> {
        self.extremes().map(|[min, _]| min)
    }

    /// The greatest finite value, exactly, if there is one.
    pub fn max(&self) -> Option<Number> {
        self.extremes().map(|[_, max]| max)
    }

    /// The mean of the finite values, if there is one.
    pub fn mean(&self) -> Option<f64> {
        self.summary.finite.as_ref().map(|finite| finite.mean)
    }

    /// The standard deviation of the finite values, as a population: NumPy's default.
    pub fn std(&self) -> Option<f64> {
        self.summary.finite.as_ref().map(|finite| finite.std)
    }

    /// The number of NaNs.
    pub fn nans(&self) -> u64 {
        self.summary.nans
    }

    /// The index of the first NaN, in row-major order.
    pub fn first_nan(&self) -> Option<&[usize]> {
        self.first_nan.as_deref()
    }

    /// The index of the first infinity of either sign, in row-major order.
    pub fn first_infinity(&self) -> Option<&[usize]> {
        self.first_infinity.as_deref()
    }

    /// The number of infinities of either sign.
    pub fn infinities(&self) -> u64 {
        self.summary.infinities
    }

    /// The number of zeros of either sign.
    pub fn zeros(&self) -> u64 {
        self.summary.zeros
    }

    /// Whether there is neither a NaN nor an infinity.
    pub fn is_finite(&self) -> bool {
        self.nans() == 0 && self.infinities() == 0
    }

    /// The finite values in at most 32 bins, whose width is a power of two.
    pub fn histogram(&self) -> &Histogram {
        self.summary.finite.as_ref().map_or(Histogram::EMPTY, |finite| &finite.histogram)
    }
}
