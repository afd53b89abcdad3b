//! Inserting, removing, renaming and permuting the columns of labels, which metatensor calls dimensions.

use super::{BlockValues, LabelAxis, Labels, TensorBlock, TensorMap};
use crate::error::{Result, bail};

/// ```
/// use tensorcask::Labels;
///
/// let atoms = Labels::range("atom", 2)?.insert(0, "system", &[7])?.append("z", &[8, 1])?;
/// assert_eq!(atoms.values(), [7, 0, 8, 7, 1, 1]);
/// assert_eq!(atoms.remove("system")?.rename("z", "type")?.permute(&[1, 0])?.names(), ["type", "atom"]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl Labels {
    /// These labels with one more column before column `index`. `values` has one for each row, or one for all.
    ///
    /// # Errors
    ///
    /// Fails if the index is out of range, the name is invalid or taken, or there is another number of values.
    pub fn insert(&self, index: usize, name: &str, values: &[i32]) -> Result<Self> {
        let mut names = self.names().to_vec();
        if index > names.len() {
            bail!(OutOfBounds, "a column cannot be inserted at {index} among {names:?}");
        } else if values.len() != 1 && values.len() != self.len() {
            bail!(InvalidArgument, "{} values do not make a column of {} rows", values.len(), self.len());
        }
        names.insert(index, name.into());
        let mut all = Vec::with_capacity(self.len() * names.len());
        for (row, value) in self.rows().zip(values.iter().cycle()) {
            all.extend(row[..index].iter().chain([value]).chain(&row[index..]));
        }
        Self::of_distinct(names, all)
    }

    /// [Inserts](Self::insert) a column at the end.
    ///
    /// # Errors
    ///
    /// As for [`insert`](Self::insert).
    pub fn append(&self, name: &str, values: &[i32]) -> Result<Self> {
        self.insert(self.names().len(), name, values)
    }

    /// These labels without one column.
    ///
    /// # Errors
    ///
    /// Fails if there is no such column, or if the rows are not distinct without it.
    pub fn remove(&self, name: &str) -> Result<Self> {
        let removed = self.column_number(name)?;
        let kept: Vec<usize> = (0..self.names().len()).filter(|&column| column != removed).collect();
        if kept.is_empty() && !self.is_empty() {
            bail!(InvalidArgument, "{name:?} is the only column, so it cannot be removed");
        }
        let (names, values) = self.columns(&kept);
        Self::new(names, values).map_err(|error| error.context(format_args!("without {name:?}")))
    }

    /// These labels with another name for one column.
    ///
    /// # Errors
    ///
    /// Fails if there is no such column, or if the new name is invalid or taken.
    pub fn rename(&self, old: &str, new: &str) -> Result<Self> {
        let mut names = self.names().to_vec();
        names[self.column_number(old)?] = new.into();
        Self::of_matrix(names, self.as_tensor().clone())
    }

    /// These labels with column `order[i]` as column `i`.
    ///
    /// # Errors
    ///
    /// Fails unless `order` names each column once.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        let mut sorted = order.to_vec();
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..self.names().len()) {
            bail!(InvalidArgument, "{order:?} is no order of the columns {:?}", self.names());
        }
        let (names, values) = self.columns(order);
        Self::of_distinct(names, values)
    }

    /// The names and the rows of some columns. The rows may repeat.
    pub(super) fn columns(&self, columns: &[usize]) -> (Vec<String>, Vec<i32>) {
        let names = columns.iter().map(|&column| self.names()[column].clone()).collect();
        (names, self.rows().flat_map(|row| columns.iter().map(|&column| row[column])).collect())
    }

    fn has_column(&self, name: &str) -> bool {
        self.names().iter().any(|known| known == name)
    }
}

impl<V: BlockValues> TensorBlock<V> {
    fn with_properties(&self, properties: &Labels) -> Result<Self> {
        let gradients = self.map_gradients(|gradient| gradient.with_properties(properties))?;
        Ok(Self { properties: properties.clone(), gradients, ..self.clone() })
    }

    fn has_component(&self, name: &str) -> bool {
        self.components.iter().any(|component| component.has_column(name))
            || self.gradients().any(|(_, gradient)| gradient.has_component(name))
    }

    /// Renames a column of the samples or a component wherever it occurs. The first column of a gradient's samples
    /// numbers the rows of its block, and keeps its name.
    fn renamed(&self, axis: LabelAxis, (old, new): (&str, &str), is_gradient: bool) -> Result<Self> {
        let rename =
            |labels: &Labels| if labels.has_column(old) { labels.rename(old, new) } else { Ok(labels.clone()) };
        let (mut samples, mut components) = (self.samples.clone(), self.components.clone());
        if axis == LabelAxis::Components {
            components = components.iter().map(rename).collect::<Result<_>>()?;
        } else if !is_gradient {
            samples = samples.rename(old, new)?;
        } else if samples.names()[0] != old {
            samples = rename(&samples)?;
        }
        let mut block = Self::new(self.values.clone(), samples, components, self.properties.clone())?;
        for (name, gradient) in self.gradients() {
            let gradient = gradient.renamed(axis, (old, new), true);
            block.push_gradient(name.into(), gradient.map_err(|it| it.context(format_args!("gradient {name:?}")))?)?;
        }
        Ok(block)
    }
}

/// These change only labels, and share the values.
///
/// ```
/// use tensorcask::{DType, LabelAxis::*, Labels, Tensor, TensorBlock, TensorMap};
///
/// let values = Tensor::zeros(DType::Float64, &[2, 3])?;
/// let block = TensorBlock::new(values, Labels::range("atom", 2)?, vec![], Labels::range("n", 3)?)?;
/// let map = TensorMap::new(Labels::single(), vec![block])?;
///
/// let map = map.append_dimension(Keys, "z", &[8])?.remove_dimension(Keys, "_")?;
/// let map = map.insert_dimension(Samples, 1, "system", &[0])?.permute_dimensions(Samples, &[1, 0])?;
/// let map = map.rename_dimension(Samples, "atom", "center")?;
/// assert_eq!(map.keys().names(), ["z"]);
/// assert_eq!(map.blocks()[0].samples().names(), ["system", "center"]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl<V: BlockValues> TensorMap<V> {
    /// The map with what `change` makes of its keys, or of the samples or properties of each block. The rows keep
    /// their number and their order.
    fn relabelled(&self, axis: LabelAxis, change: impl Fn(&Labels) -> Result<Labels>) -> Result<Self> {
        let blocks = match axis {
            LabelAxis::Keys => return Ok(self.with_blocks(change(&self.keys)?, self.blocks.clone())),
            LabelAxis::Samples => {
                self.map_blocks(|block| Ok(TensorBlock { samples: change(&block.samples)?, ..block.clone() }))
            }
            LabelAxis::Properties => self.map_blocks(|block| block.with_properties(&change(&block.properties)?)),
            LabelAxis::Components => bail!(InvalidArgument, "a component has one column, so it can only be renamed"),
        };
        Ok(self.with_blocks(self.keys.clone(), blocks?))
    }

    /// Does [`Labels::insert`] for the keys, or for the samples or the properties of each block.
    ///
    /// # Errors
    ///
    /// Fails for the components, and as [`Labels::insert`] does.
    pub fn insert_dimension(&self, axis: LabelAxis, index: usize, name: &str, values: &[i32]) -> Result<Self> {
        self.relabelled(axis, |labels| labels.insert(index, name, values))
    }

    /// [Inserts](Self::insert_dimension) a column at the end.
    ///
    /// # Errors
    ///
    /// Fails for the components, and as [`Labels::insert`] does.
    pub fn append_dimension(&self, axis: LabelAxis, name: &str, values: &[i32]) -> Result<Self> {
        self.relabelled(axis, |labels| labels.append(name, values))
    }

    /// Does [`Labels::remove`] for the keys, or for the samples or the properties of each block.
    ///
    /// # Errors
    ///
    /// Fails for the components, and as [`Labels::remove`] does.
    pub fn remove_dimension(&self, axis: LabelAxis, name: &str) -> Result<Self> {
        self.relabelled(axis, |labels| labels.remove(name))
    }

    /// Does [`Labels::permute`] for the keys, or for the samples or the properties of each block.
    ///
    /// # Errors
    ///
    /// Fails for the components, and as [`Labels::permute`] does.
    pub fn permute_dimensions(&self, axis: LabelAxis, order: &[usize]) -> Result<Self> {
        self.relabelled(axis, |labels| labels.permute(order))
    }

    /// Renames a column of the keys, the samples or the properties, or a component. Gradients follow.
    ///
    /// # Errors
    ///
    /// Fails if nothing is called `old`, or if the new name is invalid or taken.
    pub fn rename_dimension(&self, axis: LabelAxis, old: &str, new: &str) -> Result<Self> {
        if matches!(axis, LabelAxis::Keys | LabelAxis::Properties) {
            return self.relabelled(axis, |labels| labels.rename(old, new));
        } else if axis == LabelAxis::Components && self.blocks.first().is_some_and(|it| !it.has_component(old)) {
            bail!(InvalidArgument, "there is no component {old:?}");
        }
        Ok(self.with_blocks(self.keys.clone(), self.map_blocks(|block| block.renamed(axis, (old, new), false))?))
    }
}
