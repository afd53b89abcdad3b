//! One dense array with labels for each axis, and its gradients.

use super::{BlockValues, Labels};
use crate::{
    dtype::{DType, DTypeKind},
    error::{Result, bail},
    tensor::Tensor,
};

/// An array of shape `[samples, components…, properties]` with [`Labels`] for each axis, and its gradients.
///
/// The values are a [`Tensor`], or a [`LazyTensor`](crate::LazyTensor) while they are still in their file.
///
/// ```
/// use tensorcask::{Labels, Tensor, TensorBlock};
///
/// let energy = Labels::range("energy", 1)?;
/// let values = Tensor::from_vec(vec![-1.5, -2.5], &[2, 1])?;
/// let mut block = TensorBlock::new(values, Labels::range("system", 2)?, vec![], energy.clone())?;
/// assert_eq!((block.samples().len(), block.components().len(), block.properties()), (2, 0, &energy));
///
/// let atoms = Labels::from_rows(["sample", "atom"], [[1, 0]])?;
/// let slopes = Tensor::from_vec(vec![0.1, 0.2, 0.3], &[1, 3, 1])?;
/// block.add_gradient("positions", TensorBlock::new(slopes, atoms, vec![Labels::range("xyz", 3)?], energy)?)?;
/// assert_eq!(block.gradient("positions").unwrap().values().shape(), [1, 3, 1]);
/// assert_eq!(block.gradients().len(), 1);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TensorBlock<V = Tensor> {
    pub(super) values: V,
    pub(super) samples: Labels,
    pub(super) components: Vec<Labels>,
    pub(super) properties: Labels,
    pub(super) gradients: Vec<(String, Self)>,
}

pub(super) fn check_dtype(dtype: &DType) -> Result<()> {
    let is_number = matches!(
        dtype.kind(),
        DTypeKind::Bool | DTypeKind::Int | DTypeKind::UInt | DTypeKind::Float | DTypeKind::Complex
    );
    if !is_number || dtype.is_packed() {
        bail!(InvalidArgument, "the values of a block are bools or numbers of whole bytes, not {dtype}");
    }
    Ok(())
}

fn check_components(components: &[Labels]) -> Result<()> {
    for (at, component) in components.iter().enumerate() {
        let [name] = component.names() else {
            bail!(InvalidArgument, "a component must have exactly one column, not {:?}", component.names());
        };
        if component.is_empty() {
            bail!(InvalidArgument, "the component {name:?} must have at least one row");
        } else if components[..at].iter().any(|earlier| earlier.names() == component.names()) {
            bail!(InvalidArgument, "the component name {name:?} occurs twice");
        }
    }
    Ok(())
}

impl<V: BlockValues> TensorBlock<V> {
    /// A block without gradients. The values are bools or numbers, and each axis is as long as its labels.
    /// Each component has one column, with a name of its own, and at least one row.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if one of these rules is broken.
    pub fn new(values: V, samples: Labels, components: Vec<Labels>, properties: Labels) -> Result<Self> {
        let shape = values.shape();
        check_dtype(values.dtype())?;
        let counts = || [&samples].into_iter().chain(&components).chain([&properties]).map(Labels::len);
        if !counts().eq(shape.iter().copied()) {
            bail!(
                InvalidArgument,
                "the values have the shape {shape:?}, but the samples, components and properties count {:?} rows",
                counts().collect::<Vec<_>>()
            );
        }
        check_components(&components)?;
        Ok(Self { values, samples, components, properties, gradients: Vec::new() })
    }

    /// Adds the gradient with respect to `parameter`. It has this block's dtype and properties. Its first sample
    /// column is `sample`, the number of a row of this block. Its components are its own, then this block's.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if one of these rules is broken.
    pub fn add_gradient(&mut self, parameter: impl Into<String>, gradient: Self) -> Result<()> {
        let parameter = parameter.into();
        if self.gradient(&parameter).is_some() {
            bail!(InvalidArgument, "there already is a gradient {parameter:?}");
        }
        self.push_gradient(parameter, gradient)
    }

    /// As [`add_gradient`](Self::add_gradient), for a name that is known to be new.
    pub(super) fn push_gradient(&mut self, parameter: String, gradient: Self) -> Result<()> {
        self.check_gradient(&gradient).map_err(|error| error.context(format_args!("gradient {parameter:?}")))?;
        self.gradients.push((parameter, gradient));
        Ok(())
    }

    fn check_gradient(&self, gradient: &Self) -> Result<()> {
        let (ours, theirs, count) = (self.values.dtype(), gradient.values.dtype(), self.samples.len());
        if ours != theirs {
            bail!(InvalidArgument, "it must have the dtype of its block, {ours}, not {theirs}");
        } else if gradient.properties != self.properties {
            bail!(InvalidArgument, "it must have the properties of its block");
        } else if !gradient.components.ends_with(&self.components) {
            bail!(InvalidArgument, "its last components must be those of its block");
        } else if gradient.samples.names().first().is_none_or(|first| first != "sample") {
            bail!(InvalidArgument, "its first sample column must be \"sample\"; it has {:?}", gradient.samples.names());
        }
        match gradient.samples.rows().find(|row| !usize::try_from(row[0]).is_ok_and(|sample| sample < count)) {
            Some(row) => bail!(InvalidArgument, "it refers to sample {}, but its block has {count} samples", row[0]),
            None => Ok(()),
        }
    }

    /// Fails unless this block can stand in one map with `first`.
    pub(super) fn check_like(&self, first: &Self) -> Result<()> {
        let differ = |what: &str, ours: &dyn std::fmt::Debug, theirs: &dyn std::fmt::Debug| {
            bail!(InvalidArgument, "all blocks must have the same {what}, but it has {ours:?} and the first {theirs:?}")
        };
        let (ours, theirs) = (self.values.dtype(), first.values.dtype());
        if ours != theirs {
            return differ("dtype", &format_args!("{ours}"), &format_args!("{theirs}"));
        } else if self.samples.names() != first.samples.names() {
            return differ("sample names", &self.samples.names(), &first.samples.names());
        } else if !self.component_names().eq(first.component_names()) {
            return differ(
                "component names",
                &Vec::from_iter(self.component_names()),
                &Vec::from_iter(first.component_names()),
            );
        } else if self.properties.names() != first.properties.names() {
            return differ("property names", &self.properties.names(), &first.properties.names());
        }
        let Some(pairs) = self.paired_gradients(first) else {
            return differ("gradients", &self.gradient_names(), &first.gradient_names());
        };
        pairs.into_iter().try_for_each(|(name, ours, theirs)| {
            ours.check_like(theirs).map_err(|error| error.context(format_args!("gradient {name:?}")))
        })
    }
}

impl<V> TensorBlock<V> {
    /// The array.
    pub fn values(&self) -> &V {
        &self.values
    }

    /// The labels of the first axis.
    pub fn samples(&self) -> &Labels {
        &self.samples
    }

    /// The labels of each axis between the first and the last.
    pub fn components(&self) -> &[Labels] {
        &self.components
    }

    /// The labels of the last axis.
    pub fn properties(&self) -> &Labels {
        &self.properties
    }

    /// The gradient with respect to `parameter`.
    pub fn gradient(&self, parameter: &str) -> Option<&Self> {
        self.gradients().find_map(|(name, gradient)| (name == parameter).then_some(gradient))
    }

    /// Each gradient with its parameter, in the order in which they were added.
    pub fn gradients(&self) -> impl ExactSizeIterator<Item = (&str, &Self)> + Clone {
        self.gradients.iter().map(|(name, gradient)| (name.as_str(), gradient))
    }

    pub(super) fn gradient_names(&self) -> Vec<&str> {
        self.gradients().map(|(name, _)| name).collect()
    }

    fn component_names(&self) -> impl Iterator<Item = &String> {
        self.components.iter().flat_map(Labels::names)
    }

    /// Each gradient with that of the same name in `other`, if both have the same names.
    pub(super) fn paired_gradients<'a>(&'a self, other: &'a Self) -> Option<Vec<(&'a str, &'a Self, &'a Self)>> {
        if self.gradients.len() != other.gradients.len() {
            return None;
        }
        let [ours, theirs] = [self, other].map(|block| {
            let mut gradients: Vec<_> = block.gradients().collect();
            gradients.sort_by_key(|&(name, _)| name);
            gradients
        });
        ours.into_iter().zip(theirs).map(|((name, a), (other, b))| (name == other).then_some((name, a, b))).collect()
    }

    /// Adds the values of the block, then those of its gradients, depth first.
    pub(super) fn list_values<'a>(&'a self, all: &mut Vec<&'a V>) {
        all.push(&self.values);
        self.gradients.iter().for_each(|(_, gradient)| gradient.list_values(all));
    }

    /// The same labels around other values, which are asked for in the order of [`list_values`](Self::list_values).
    pub(super) fn with_values<W>(&self, new: &mut dyn FnMut(&V) -> Result<W>) -> Result<TensorBlock<W>> {
        Ok(TensorBlock {
            values: new(&self.values)?,
            samples: self.samples.clone(),
            components: self.components.clone(),
            properties: self.properties.clone(),
            gradients: self.map_gradients(|gradient| gradient.with_values(new))?,
        })
    }

    pub(super) fn map_gradients<T>(&self, mut change: impl FnMut(&Self) -> Result<T>) -> Result<Vec<(String, T)>> {
        self.gradients.iter().map(|(name, gradient)| Ok((name.clone(), change(gradient)?))).collect()
    }
}
