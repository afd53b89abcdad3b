//! What a comparison found.

use crate::{dtype::DType, tree::Value};

/// How two files differ. Metadata and the names of axes take no part.
///
/// ```
/// use tensorcask::{Comparison, Format, Map, OpenOptions, Tensor, Value, WriteOptions};
///
/// let run = |step: i32, other: &str| {
///     let weight = Value::from(Tensor::from_vec(vec![0.5], &[1])?);
///     let run = Map::from_iter([("weight", weight), ("step", step.into()), (other, Value::Null)]);
///     OpenOptions::new().open_bytes(WriteOptions::new().format(Format::Cask).to_bytes(&Value::from(run))?)
/// };
/// let found = Comparison::new().diff(&run(1, "old")?, &run(2, "new")?)?;
/// assert!(!found.is_equal() && found.tensors()[0].1.is_equal());
/// assert!(found.missing() == ["old"] && found.extra() == ["new"]);
/// assert_eq!(found.values(), [("step".into(), [1.into(), 2.into()])]);
/// assert!(found.worst_first().len() == 1 && found.warnings().is_empty());
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Diff {
    pub(super) missing: Vec<String>,
    pub(super) extra: Vec<String>,
    pub(super) tensors: Vec<(String, TensorDiff)>,
    pub(super) values: Vec<(String, [Value; 2])>,
    pub(super) suggestion: Option<Suggestion>,
    pub(super) transposed: Vec<String>,
    pub(super) warnings: Vec<String>,
}

impl Diff {
    /// Whether both files have the same names, and the same under each, within the tolerance.
    pub fn is_equal(&self) -> bool {
        let has_same_names = self.missing.is_empty() && self.extra.is_empty();
        has_same_names && self.values.is_empty() && self.tensors.iter().all(|(_, tensor)| tensor.is_equal())
    }

    /// The names that only the first file has.
    pub fn missing(&self) -> &[String] {
        &self.missing
    }

    /// The names that only the second file has.
    pub fn extra(&self) -> &[String] {
        &self.extra
    }

    /// Every tensor that both files have, equal or not, by its name in the first and in that file's order.
    pub fn tensors(&self) -> &[(String, TensorDiff)] {
        &self.tensors
    }

    /// The other values that both files have and that differ, as the first and the second have them.
    pub fn values(&self) -> &[(String, [Value; 2])] {
        &self.values
    }

    /// The [`tensors`](Self::tensors), with those that fail before those that pass, and else by their
    /// [relative L2 error](TensorDiff::relative_l2). One that allows no comparison comes first.
    pub fn worst_first(&self) -> Vec<&(String, TensorDiff)> {
        let error = |tensor: &TensorDiff| tensor.relative_l2.unwrap_or(if tensor.is_equal() { 0.0 } else { f64::NAN });
        let mut sorted: Vec<_> = self.tensors.iter().collect();
        sorted
            .sort_by(|(_, a), (_, b)| a.is_equal().cmp(&b.is_equal()).then(error(b).abs().total_cmp(&error(a).abs())));
        sorted
    }

    /// How to pair tensors whose names differ by a prefix, or in their separators.
    pub fn suggestion(&self) -> Option<&Suggestion> {
        self.suggestion.as_ref()
    }

    /// The matrices that seem to be transposed: by their shapes or, if they are square, by the values of a corner.
    /// [`Comparison::transpose`](crate::Comparison::transpose) compares them so.
    pub fn transposed(&self) -> &[String] {
        &self.transposed
    }

    /// A sentence for each pattern that has matched nothing.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// What to add to a comparison so that more names are paired. Each pair of fields is for the first file and the second.
///
/// ```
/// use tensorcask::{Archive, Comparison, Conversion, Map, Tensor};
///
/// let weight = Tensor::from_vec(vec![1f32, 2.0], &[1, 2])?;
/// let a = Archive::from_value(Map::from_iter([("module.w", weight.permute(&[1, 0])?), ("module.v", weight.clone())]));
/// let b = Archive::from_value(Map::from_iter([("w", &weight), ("v", &weight)]));
/// let found = Comparison::new().diff(&a, &b)?;
/// let suggestion = found.suggestion().unwrap();
/// assert_eq!((&suggestion.roots, suggestion.pairs), (&[Some("module".into()), None], 2));
///
/// let comparison = Comparison::new().sides(Conversion::new().root("module"), Conversion::new());
/// assert_eq!(comparison.diff(&a, &b)?.transposed(), ["w"]);
/// assert!(comparison.transpose("w").slice(tensorcask::s![0]).diff(&a, &b)?.is_equal());
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Suggestion {
    /// For [`Conversion::root`](crate::Conversion::root).
    pub roots: [Option<String>; 2],
    /// For [`Conversion::rename`](crate::Conversion::rename), after any that the side has.
    pub renames: [Vec<(String, String)>; 2],
    /// The number of tensors that would be paired besides.
    pub pairs: usize,
}

/// How a tensor differs from another, its reference.
///
/// ```
/// use tensorcask::{Comparison, DType, Tensor};
///
/// let (a, b) = (Tensor::from_vec(vec![1f32, 2.5], &[2])?, Tensor::from_vec(vec![1f64, 2.0], &[2])?);
/// let found = Comparison::new().atol(0.1).diff_tensors(&a.into(), &b.into())?;
/// assert_eq!((found.dtypes(), found.dtypes_agree()), (&[DType::Float32, DType::Float64], true));
/// assert_eq!((found.shapes()[0], found.out_of_tolerance()), (&[2][..], Some(1)));
/// assert_eq!((found.max_absolute().unwrap().index(), found.max_relative().unwrap().error()), (&[1][..], 0.25));
/// assert!(found.relative_l2().unwrap() < 0.23 && found.cosine().unwrap() > 0.99);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct TensorDiff {
    pub(super) dtypes: [DType; 2],
    pub(super) shapes: [Vec<usize>; 2],
    pub(super) dtypes_agree: bool,
    pub(super) out_of_tolerance: Option<u64>,
    pub(super) absolute: Option<Deviation>,
    pub(super) relative: Option<Deviation>,
    pub(super) relative_l2: Option<f64>,
    pub(super) cosine: Option<f64>,
}

impl TensorDiff {
    /// Whether the shapes are the same, the dtypes agree, and no element is out of tolerance.
    pub fn is_equal(&self) -> bool {
        self.dtypes_agree && self.out_of_tolerance == Some(0)
    }

    /// The dtypes of the first tensor and the second.
    pub fn dtypes(&self) -> &[DType; 2] {
        &self.dtypes
    }

    /// The shapes of the first tensor and the second.
    pub fn shapes(&self) -> [&[usize]; 2] {
        self.shapes.each_ref().map(Vec::as_slice)
    }

    /// Whether the dtypes are the same or, if there is a tolerance, of the same family of floats.
    pub fn dtypes_agree(&self) -> bool {
        self.dtypes_agree
    }

    /// The number of elements that are out of tolerance; `None` if the shapes or dtypes allow no comparison.
    pub fn out_of_tolerance(&self) -> Option<u64> {
        self.out_of_tolerance
    }

    /// The largest `|a - b|`; `None` if no numbers differ.
    pub fn max_absolute(&self) -> Option<&Deviation> {
        self.absolute.as_ref()
    }

    /// The largest `|a - b| / |b|`; `None` if no numbers differ.
    pub fn max_relative(&self) -> Option<&Deviation> {
        self.relative.as_ref()
    }

    /// `‖a - b‖ / ‖b‖`; `None` if there are no numbers to compare. A NaN or an infinity that both have is passed over,
    /// and one that only one has makes it infinite.
    pub fn relative_l2(&self) -> Option<f64> {
        self.relative_l2
    }

    /// The cosine of the angle between the tensors, which is 1 if no numbers differ. Otherwise it is `None` if one is
    /// all zeros, or has a NaN or an infinity that the other lacks.
    pub fn cosine(&self) -> Option<f64> {
        self.cosine
    }
}

/// The largest error of a tensor, and where it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Deviation {
    pub(super) error: f64,
    pub(super) index: Vec<usize>,
}

impl Deviation {
    /// The error. It is infinite where only one side has a NaN or that infinity.
    pub fn error(&self) -> f64 {
        self.error
    }

    /// The index of the first element with that error.
    pub fn index(&self) -> &[usize] {
        &self.index
    }
}
