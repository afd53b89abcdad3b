//! Operations that pick or reorder the entries of each block by itself. On lazy values they read nothing.

use super::{BlockValues, LabelAxis, Labels, TensorBlock, TensorMap, rows::Rows, values::Lazy};
use crate::{
    buffer::try_vec,
    engine::LazyTensor,
    error::{Result, bail, err},
    layout::Index,
};

/// The given positions, which are distinct and in range, of one axis.
fn take(tensor: &LazyTensor, axis: usize, positions: &[usize]) -> Result<LazyTensor> {
    let first = positions.first().copied().unwrap_or(0);
    if !positions.iter().copied().eq(first..first + positions.len()) {
        return tensor.take_columns(vec![(axis, positions.into())]);
    }
    let mut indices = vec![Index::from(..); axis];
    indices.push(Index::from(first..first + positions.len()));
    tensor.slice(&indices)
}

impl Lazy {
    /// The given rows, under the labels `samples`. The rows of gradients are filtered and renumbered, and with
    /// `Some(descending)` sorted.
    fn take_samples(&self, rows: &[usize], samples: Labels, sort: Option<bool>) -> Result<Self> {
        let mut places = vec![None; if self.gradients.is_empty() { 0 } else { self.samples.len() }];
        if !self.gradients.is_empty() {
            (0i32..).zip(rows).for_each(|(place, &row)| places[row] = Some(place));
        }
        let gradients = self.map_gradients(|gradient| {
            let (mut kept, mut values, names) = (Vec::new(), Vec::new(), gradient.samples.names());
            for (at, row) in gradient.samples.rows().enumerate() {
                if let Some(place) = places[row[0] as usize] {
                    kept.push(at);
                    values.push(place);
                    values.extend_from_slice(&row[1..]);
                }
            }
            if let Some(descending) = sort {
                let rows = Rows { values: &values, width: names.len() };
                let order = rows.order(descending);
                (kept, values) = (order.iter().map(|&at| kept[at]).collect(), rows.gather(&order));
            }
            gradient.take_samples(&kept, Labels::of_distinct(names.to_vec(), values)?, sort)
        })?;
        Ok(Self { values: take(&self.values, 0, rows)?, samples, gradients, ..self.clone() })
    }

    fn take_properties(&self, columns: &[usize], properties: &Labels) -> Result<Self> {
        Ok(Self {
            values: take(&self.values, self.components.len() + 1, columns)?,
            properties: properties.clone(),
            gradients: self.map_gradients(|gradient| gradient.take_properties(columns, properties))?,
            ..self.clone()
        })
    }

    fn sort_components(&self, descending: bool) -> Result<Self> {
        let gradients = self.map_gradients(|gradient| gradient.sort_components(descending))?;
        let mut sorted = Self { gradients, ..self.clone() };
        for (at, component) in sorted.components.iter_mut().enumerate() {
            let order = component.matrix().order(descending);
            (sorted.values, *component) = (take(&sorted.values, at + 1, &order)?, component.take(&order)?);
        }
        Ok(sorted)
    }

    fn sliced(self, is_samples: bool, selection: &Labels) -> Result<Self> {
        if is_samples {
            let rows = self.samples.select(selection)?;
            return self.take_samples(&rows, self.samples.take(&rows)?, None);
        }
        let mut columns = self.properties.select(selection)?;
        columns.sort_unstable();
        self.take_properties(&columns, &self.properties.take(&columns)?)
    }

    fn sorted(mut self, axes: &[LabelAxis], descending: bool) -> Result<Self> {
        if axes.contains(&LabelAxis::Samples) {
            let order = self.samples.matrix().order(descending);
            self = self.take_samples(&order, self.samples.take(&order)?, Some(descending))?;
        }
        if axes.contains(&LabelAxis::Components) {
            self = self.sort_components(descending)?;
        }
        if axes.contains(&LabelAxis::Properties) {
            let order = self.properties.matrix().order(descending);
            self = self.take_properties(&order, &self.properties.take(&order)?)?;
        }
        Ok(self)
    }

    /// Moves the component that has `following` more after it. That count is the same in all gradients.
    fn move_component(&self, following: usize, properties: &Labels) -> Result<Self> {
        let mut components = self.components.clone();
        let axis = components.len() - following;
        components.remove(axis - 1);
        let mut axes: Vec<usize> = (0..self.values.rank()).filter(|&other| other != axis).collect();
        axes.insert(axes.len() - 1, axis);
        let shape = Vec::from_iter([&self.samples].into_iter().chain(&components).chain([properties]).map(Labels::len));
        Ok(Self {
            values: self.values.permute(&axes)?.reshape(&shape)?,
            samples: self.samples.clone(),
            components,
            properties: properties.clone(),
            gradients: self.map_gradients(|gradient| gradient.move_component(following, properties))?,
        })
    }

    fn with_components_moved(self, names: &[impl AsRef<str>]) -> Result<Self> {
        names.iter().map(AsRef::as_ref).try_fold(self, |block, name| {
            let following = block.components.iter().rev().position(|component| component.names()[0] == name);
            let following = following.ok_or_else(|| err!(InvalidArgument, "the values have no component {name:?}"))?;
            let component = &block.components[block.components.len() - 1 - following];
            block.move_component(following, &component.product(&block.properties)?)
        })
    }
}

impl Labels {
    /// Each of these rows before each row of `inner`.
    pub(super) fn product(&self, inner: &Self) -> Result<Self> {
        if let Some(name) = self.names().iter().find(|name| inner.names().contains(name)) {
            bail!(InvalidArgument, "{name:?} cannot move to the properties, which already have such a column");
        }
        let names = [self.names(), inner.names()].concat();
        let mut values = try_vec(self.len().saturating_mul(inner.len()).saturating_mul(names.len()))?;
        self.rows().for_each(|outer| inner.rows().for_each(|row| values.extend(outer.iter().chain(row))));
        Self::of_distinct(names, values)
    }
}

/// ```
/// use tensorcask::{LabelAxis, Labels, Tensor, TensorBlock};
///
/// let (atoms, xyz) = (Labels::range("atom", 2)?, Labels::range("xyz", 3)?);
/// let values = Tensor::from_vec((0..6).collect::<Vec<i32>>(), &[2, 3, 1])?;
/// let block = TensorBlock::new(values, atoms.clone(), vec![xyz], Labels::range("n", 1)?)?;
///
/// let second = Labels::from_rows(["atom"], [[1]])?;
/// assert_eq!(block.slice(LabelAxis::Samples, &second)?.values().to_vec::<i32>()?, [3, 4, 5]);
/// assert_eq!(block.split(LabelAxis::Samples, &[second, atoms])?.len(), 2);
/// assert_eq!(block.sort(LabelAxis::ALL, true)?.values().to_vec::<i32>()?, [5, 4, 3, 2, 1, 0]);
/// assert_eq!(block.components_to_properties(&["xyz"])?.values().shape(), [2, 3]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl<V: BlockValues> TensorBlock<V> {
    /// The samples or the properties that match `selection`, and the matching parts of all gradients.
    /// Samples come in the order of [`Labels::select`]; properties keep their order.
    ///
    /// # Errors
    ///
    /// Fails for an axis other than these two, if its labels lack a column of the selection, or if a
    /// [read](crate#errors) fails.
    pub fn slice(&self, axis: LabelAxis, selection: &Labels) -> Result<Self> {
        self.lazily(|block| block.sliced(axis.is_samples()?, selection))
    }

    /// One [`slice`](Self::slice) for each selection.
    ///
    /// # Errors
    ///
    /// Fails for an axis other than these two, if its labels lack a column of the selection, or if a
    /// [read](crate#errors) fails.
    pub fn split(&self, axis: LabelAxis, selections: &[Labels]) -> Result<Vec<Self>> {
        selections.iter().map(|selection| self.slice(axis, selection)).collect()
    }

    /// The block with the labels of these axes in lexicographic order, in the gradients too.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails.
    pub fn sort(&self, axes: &[LabelAxis], descending: bool) -> Result<Self> {
        self.lazily(|block| block.sorted(axes, descending))
    }

    /// Moves these components, one after the other, to the front of the properties.
    ///
    /// # Errors
    ///
    /// Fails if there is no such component, or if a [read](crate#errors) fails.
    pub fn components_to_properties(&self, names: &[impl AsRef<str>]) -> Result<Self> {
        self.lazily(|block| block.with_components_moved(names))
    }
}

impl<V: BlockValues> TensorMap<V> {
    /// Does [`TensorBlock::slice`] for each block. Blocks that end up empty stay.
    ///
    /// # Errors
    ///
    /// Fails for an axis other than these two, if its labels lack a column of the selection, or if a
    /// [read](crate#errors) fails.
    pub fn slice(&self, axis: LabelAxis, selection: &Labels) -> Result<Self> {
        let is_samples = axis.is_samples()?;
        self.lazily(|block| block.sliced(is_samples, selection))
    }

    /// One [`slice`](Self::slice) for each selection.
    ///
    /// # Errors
    ///
    /// Fails for an axis other than these two, if its labels lack a column of the selection, or if a
    /// [read](crate#errors) fails.
    pub fn split(&self, axis: LabelAxis, selections: &[Labels]) -> Result<Vec<Self>> {
        selections.iter().map(|selection| self.slice(axis, selection)).collect()
    }

    /// The map with the labels of these axes in lexicographic order, in the gradients too.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails.
    pub fn sort(&self, axes: &[LabelAxis], descending: bool) -> Result<Self> {
        let sorted = self.lazily(|block| block.sorted(axes, descending))?;
        if axes.contains(&LabelAxis::Keys) { sorted.take(&self.keys.matrix().order(descending)) } else { Ok(sorted) }
    }

    /// Does [`TensorBlock::components_to_properties`] for each block.
    ///
    /// # Errors
    ///
    /// Fails if there is no such component, or if a [read](crate#errors) fails.
    pub fn components_to_properties(&self, names: &[impl AsRef<str>]) -> Result<Self> {
        self.lazily(|block| block.with_components_moved(names))
    }
}
