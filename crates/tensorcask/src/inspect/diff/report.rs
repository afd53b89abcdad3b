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
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Diff {
    pub(super) missing: Vec<String>,
    pub(super) extra: Vec<String>,
    pub(super) tensors: Vec<(String, TensorDiff)>,
    pub(super) values: Vec<(String, [Value; 2])>,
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
