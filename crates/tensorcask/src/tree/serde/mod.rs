//! Users' own types, to and from the tree.
//!
//! serde's data model has no tensors, so they go around it (`handles`). Before a type is loaded, it is asked what it
//! expects where (`probe`), so that dotted names can be nested to suit it and its tensors read in one batch (`fit`).

mod de;
mod fault;
mod fit;
mod handles;
mod impls;
mod key;
mod ndarray;
mod probe;
mod ser;
mod typed;
pub mod with;

use serde::{Serialize, de::DeserializeOwned};

pub(crate) use impls::deserialize_view;

use super::Value;
use crate::{
    error::{ErrorKind, Result},
    limits::Limits,
};
use fault::Fault;
use fit::Fitter;
use handles::Scope;

/// The tree that [`save`](crate::save) would write for `value`. Tensors are neither read nor copied.
///
/// # Errors
///
/// Fails if `value` has a part that a tree cannot hold, or if its `Serialize` fails.
///
/// # Examples
///
/// ```
/// use tensorcask::Tensor;
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Layer {
///     weight: Tensor,
///     scale: f32,
/// }
///
/// let tree = tensorcask::to_value(&Layer { weight: Tensor::from_vec(vec![1u8, 2], &[2])?, scale: 0.5 })?;
/// assert_eq!(tree.get("scale"), Some(&0.5.into()));
/// assert_eq!(tensorcask::from_value::<Layer>(&tree)?.weight.shape(), [2]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub fn to_value<T: Serialize + ?Sized>(value: &T) -> Result<Value> {
    Ok(to_tree(value)?.0)
}

/// The tree, and whether it was a [`Value`] already.
pub(crate) fn to_tree<T: Serialize + ?Sized>(value: &T) -> Result<(Value, bool)> {
    let _scope = Scope::enter();
    let was_a_value = std::cell::Cell::new(false);
    let tree = value.serialize(ser::Builder::root(&was_a_value)).map_err(Fault::into_error)?;
    Ok((tree, was_a_value.get()))
}

/// Builds a `T` from a tree, or from any part of a file's, as [`load`](crate::load) does.
/// A [`Tensor`](crate::Tensor) that was put into the tree from memory comes back without a copy.
///
/// # Errors
///
/// Fails if the tree does not fit `T`, or if a [read](crate#errors) fails.
pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T> {
    from_tree(value, None, false, &Limits::new())
}

/// `stem` is the name of a file's lone tensor. `is_flat` says that the tree comes from a format without nesting, so
/// that any of its names may be a path.
pub(crate) fn from_tree<T: DeserializeOwned>(
    tree: &Value,
    stem: Option<&str>,
    is_flat: bool,
    limits: &Limits,
) -> Result<T> {
    let _scope = Scope::enter();
    load(tree, stem, is_flat, limits).or_else(|error| {
        // Under `flatten` and in some enums, serde takes the data before it says what it wants.
        if !handles::show_tensors_as_ndarrays() {
            return Err(error);
        }
        let hint = "an ndarray that serde buffers (under flatten, or in an enum that is not externally tagged) \
                    may need the attribute with::AsTensor";
        load(tree, stem, is_flat, limits).map_err(|error| error.context(hint))
    })
}

fn load<T: DeserializeOwned>(tree: &Value, stem: Option<&str>, is_flat: bool, limits: &Limits) -> Result<T> {
    let attempt = |fitter: &mut Fitter<'_>| {
        let mut tree = stem.map_or_else(|| tree.clone(), |stem| fitter.adapt_root(tree, stem));
        handles::load_ahead(&fitter.fit(&mut tree, is_flat)?)?;
        T::deserialize(de::Node::root(&mut tree, limits)).map_err(Fault::into_error)
    };
    let mut guessing = Fitter::new(probe::ask::<T>, limits, true);
    attempt(&mut guessing).or_else(|error| {
        if !guessing.has_guessed() || !matches!(error.kind(), ErrorKind::TypeMismatch | ErrorKind::NoSuchTensor) {
            return Err(error);
        }
        attempt(&mut Fitter::new(probe::ask::<T>, limits, false)).map_err(|_| error)
    })
}
