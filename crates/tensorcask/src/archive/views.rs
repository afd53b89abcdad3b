//! Saving what is only borrowed, without a copy.
//!
//! serde lends a field only while it is being serialized, which is over before a byte is written. So views are not
//! `Serialize`: they are handed over whole, and the borrow lasts as long as the save.

use std::{io, sync::Arc};

use indexmap::IndexMap;
use serde::Serialize;

use crate::{
    buffer::{Borrowed, Gathered, Loan},
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    layout::Layout,
    storage::{Region, Source},
    tensor::{Element, Row, Spec, Tensor, shape_of_rows},
    tree::{Key, Map, Value, serde::to_tree},
};

/// What can be saved or appended: a [`TensorView`], a [`MapView`], or anything that is `Serialize`, as a [`Tensor`], a
/// [`Value`], an ndarray and [types of your own](crate::with) are.
#[allow(private_bounds, reason = "this seals the trait")]
#[diagnostic::on_unimplemented(note = "derive `serde::Serialize`, or put borrowed arrays in a `tensorcask::MapView`")]
pub trait Savable: ToTree {}

impl<T: Serialize + ?Sized> Savable for T {}
impl Savable for TensorView<'_> {}
impl Savable for MapView<'_> {}

pub(super) trait ToTree {
    /// The tree, and whether its names are those of a [`Value`].
    fn to_tree<'a>(&'a self, loan: &Loan<'a>) -> Result<(Value, bool)>;
}

impl<T: Serialize + ?Sized> ToTree for T {
    #[cfg_attr(not(feature = "ndarray-0_17"), allow(unused_variables))]
    fn to_tree<'a>(&'a self, loan: &Loan<'a>) -> Result<(Value, bool)> {
        #[cfg(feature = "ndarray-0_17")]
        if let Some(view) = ndarrays::view_of(crate::buffer::AnyRef::of(self)) {
            return Ok((view.lend(loan)?.into(), false));
        }
        to_tree(self)
    }
}

/// A tensor in memory that stays yours: a slice, a `Vec`, a nested array, or an ndarray with any strides. It is saved
/// without a copy, alone or in a [`MapView`].
///
/// ```
/// use tensorcask::{Tensor, TensorView};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let positions = vec![[0.0, 0.0, 0.0], [0.5, 1.5, 2.5]];
/// tensorcask::save("positions.npy", &TensorView::from(&positions))?;
/// assert_eq!(tensorcask::load::<Tensor>("positions.npy")?.into_vec::<[f64; 3]>()?, positions);
///
/// let cells = [1u8, 2, 3, 4, 5, 6];
/// let by_rows = TensorView::new(&cells, &[2, 3])?.with_dim_names(["y", "x"])?;
/// let by_columns = TensorView::new_column_major(&cells, &[2, 3])?;
/// assert_eq!(by_rows.to_tensor()?, Tensor::from([[1u8, 2, 3], [4, 5, 6]]));
/// assert_eq!(by_columns.to_tensor()?, Tensor::from([[1u8, 3, 5], [2, 4, 6]]));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TensorView<'a> {
    elements: Borrowed<'a>,
    /// Row-major if the elements have gaps between them. The size of a broadcast may overflow, which the save reports.
    spec: Result<Spec>,
}

impl<'a> TensorView<'a> {
    /// Borrows `elements`, in row-major order.
    ///
    /// # Errors
    ///
    /// Fails if the number of elements does not fit the shape.
    pub fn new<T: Row>(elements: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::filling(T::as_elements(elements), Layout::row_major(shape)?)
    }

    /// Borrows `elements`, in column-major order, as nalgebra and faer keep them.
    ///
    /// # Errors
    ///
    /// Fails if the number of elements does not fit the shape.
    pub fn new_column_major<T: Element>(elements: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::filling(elements, Layout::column_major(shape)?)
    }

    fn filling<T: Element>(elements: &'a [T], layout: Layout) -> Result<Self> {
        if layout.count() != elements.len() {
            bail!(
                InvalidArgument,
                "the shape {:?} has {} elements, not {}",
                layout.shape(),
                layout.count(),
                elements.len()
            );
        }
        Ok(Self::of(T::DTYPE, Borrowed::of_slice(elements), Ok(layout)))
    }

    fn of(dtype: DType, elements: Borrowed<'a>, layout: Result<Layout>) -> Self {
        Self { elements, spec: layout.and_then(|layout| Spec::new(dtype, layout)) }
    }

    /// Names the axes; an empty name stands for none.
    ///
    /// # Errors
    ///
    /// Fails unless there is a name for each axis.
    pub fn with_dim_names<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Result<Self> {
        Ok(Self { spec: Ok(self.spec?.named(names)?), ..self })
    }

    /// A row-major copy, for calls that keep what they are given, such as those of a [`Writer`](crate::Writer).
    ///
    /// # Errors
    ///
    /// Fails if there is not enough memory.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Loan::during(|loan| self.lend(loan)?.load())
    }

    fn lend(&self, loan: &Loan<'a>) -> Result<LazyTensor> {
        let spec = self.spec.clone()?;
        let storage = match self.elements.without_gaps() {
            Some((bytes, _)) => Region::of_buffer(loan.share(bytes)),
            None => Region::of_source(Arc::new(loan.gather(self.elements.clone())))?,
        };
        Ok(LazyTensor::over(storage, spec))
    }
}

impl Source for Gathered {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read(offset, buffer);
        Ok(())
    }
}

impl ToTree for TensorView<'_> {
    fn to_tree<'a>(&'a self, loan: &Loan<'a>) -> Result<(Value, bool)> {
        Ok((self.lend(loan)?.into(), true))
    }
}

/// A `&[[f64; 3]]` of length n has the shape `[n, 3]`.
impl<'a, T: Row> From<&'a [T]> for TensorView<'a> {
    fn from(rows: &'a [T]) -> Self {
        let layout = Layout::row_major(&shape_of_rows::<T>(rows.len()));
        Self::of(T::Element::DTYPE, Borrowed::of_slice(T::as_elements(rows)), layout)
    }
}

impl<'a, T: Row, const N: usize> From<&'a [T; N]> for TensorView<'a> {
    fn from(rows: &'a [T; N]) -> Self {
        rows.as_slice().into()
    }
}

impl<'a, T: Row> From<&'a Vec<T>> for TensorView<'a> {
    fn from(rows: &'a Vec<T>) -> Self {
        rows.as_slice().into()
    }
}

impl<'a, T: Row> From<&'a Box<[T]>> for TensorView<'a> {
    fn from(rows: &'a Box<[T]>) -> Self {
        rows[..].into()
    }
}

#[cfg(feature = "ndarray-0_17")]
mod ndarrays {
    use ndarray::{ArrayBase, ArrayRef, ArrayView, Data, Dimension};

    use super::{Borrowed, DType, Element, Layout, TensorView};
    use crate::buffer::AnyRef;

    fn strided(dtype: DType, elements: Borrowed<'_>) -> TensorView<'_> {
        let layout = match elements.without_gaps() {
            Some((bytes, before)) => {
                Layout::strided(elements.shape(), elements.strides(), before, (bytes.len() / dtype.block().1) as u64)
            }
            None => Layout::row_major(elements.shape()),
        };
        TensorView::of(dtype, elements, layout)
    }

    /// The view of a value that is an ndarray of an [`Element`].
    pub(super) fn view_of(value: AnyRef<'_>) -> Option<TensorView<'_>> {
        macro_rules! try_elements {
            ($($element:ty),*) => {$(
                if let Some(elements) = value.as_array::<$element>() {
                    return Some(strided(<$element>::DTYPE, elements));
                }
            )*};
        }
        try_elements!(f32, f64, bool, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
        #[cfg(feature = "half-2")]
        try_elements!(half::f16, half::bf16);
        #[cfg(feature = "num-complex-0_4")]
        try_elements!(num_complex::Complex<f32>, num_complex::Complex<f64>);
        None
    }

    impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for TensorView<'a> {
        fn from(view: ArrayView<'a, T, D>) -> Self {
            strided(T::DTYPE, Borrowed::of_view(&view))
        }
    }

    impl<'a, T: Element, D: Dimension> From<&'a ArrayRef<T, D>> for TensorView<'a> {
        fn from(array: &'a ArrayRef<T, D>) -> Self {
            strided(T::DTYPE, Borrowed::of_array(array))
        }
    }

    impl<'a, T: Element, S: Data<Elem = T>, D: Dimension> From<&'a ArrayBase<S, D, T>> for TensorView<'a> {
        fn from(array: &'a ArrayBase<S, D, T>) -> Self {
            array.view().into()
        }
    }
}

/// A [`Map`] whose tensors may be borrowed, to be saved or appended without a copy. A key that is given again replaces
/// its entry.
///
/// ```
/// use tensorcask::MapView;
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let (positions, masses) = (vec![[0f32; 3]; 100], vec![1f32; 100]);
/// let atoms = MapView::new().tensor("positions", &positions).tensor("masses", &masses);
/// tensorcask::save("state.cask", &MapView::new().map("atoms", atoms).value("time", 0.25))?;
///
/// let file = tensorcask::open("state.cask")?;
/// assert_eq!(file.tensor("atoms/positions")?.shape(), [100, 3]);
/// assert_eq!(file.get("time"), Some(&0.25.into()));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MapView<'a>(IndexMap<Key, Entry<'a>>);

#[derive(Clone, Debug)]
enum Entry<'a> {
    Tensor(Box<TensorView<'a>>),
    Map(MapView<'a>),
    Value(Value),
}

impl<'a> MapView<'a> {
    /// An empty map.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a borrowed tensor.
    pub fn tensor(self, key: impl Into<Key>, tensor: impl Into<TensorView<'a>>) -> Self {
        self.with(key.into(), Entry::Tensor(Box::new(tensor.into())))
    }

    /// Adds a map within this one.
    pub fn map(self, key: impl Into<Key>, map: Self) -> Self {
        self.with(key.into(), Entry::Map(map))
    }

    /// Adds what is not borrowed, such as a scalar or a [`Tensor`].
    pub fn value(self, key: impl Into<Key>, value: impl Into<Value>) -> Self {
        self.with(key.into(), Entry::Value(value.into()))
    }

    fn with(mut self, key: Key, entry: Entry<'a>) -> Self {
        self.0.insert(key, entry);
        self
    }

    fn lend(&self, loan: &Loan<'a>) -> Result<Map> {
        let lend = |(key, entry): (&Key, &Entry<'a>)| {
            let value = match entry {
                Entry::Tensor(view) => view.lend(loan).map_err(|error| error.in_tensor(&key.to_string()))?.into(),
                Entry::Map(map) => map.lend(loan)?.into(),
                Entry::Value(value) => value.clone(),
            };
            Ok((key.clone(), value))
        };
        self.0.iter().map(lend).collect()
    }
}

impl ToTree for MapView<'_> {
    fn to_tree<'a>(&'a self, loan: &Loan<'a>) -> Result<(Value, bool)> {
        Ok((self.lend(loan)?.into(), true))
    }
}

impl<'a, K: Into<Key>, V: Into<TensorView<'a>>> FromIterator<(K, V)> for MapView<'a> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        entries.into_iter().fold(Self::new(), |map, (key, tensor)| map.tensor(key, tensor))
    }
}
