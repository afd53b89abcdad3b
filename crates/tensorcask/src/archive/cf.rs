//! The attributes by which the CF conventions say what a variable's stored numbers mean.

use crate::{
    dtype::DTypeKind,
    error::{Result, bail},
    formats::Document,
    tensor::Tensor,
    tree::{Map, Value},
};

/// Values that stand for no value.
const MASKS: [&str; 2] = ["_FillValue", "missing_value"];
const PACKING: [&str; 3] = ["scale_factor", "add_offset", "_Unsigned"];
const UNITS: [&str; 2] = ["units", "calendar"];

/// The numbers in an attribute, which one format has as a tensor and another as a list or a scalar.
fn numbers_of(value: &Value) -> Option<Vec<f64>> {
    match value {
        Value::Number(number) => Some(vec![number.as_f64()]),
        Value::Tensor(tensor) => tensor.load().ok()?.to_vec_f64().ok(),
        Value::List(items) => items.iter().map(|item| Some(item.as_number()?.as_f64())).collect(),
        _ => None,
    }
}

/// Attributes are small, so they are compared by their values.
pub(super) fn is_same(first: &Value, second: &Value) -> bool {
    if let (Value::Tensor(first), Value::Tensor(second)) = (first, second)
        && first.dtype() == second.dtype()
    {
        return first.load().is_ok_and(|it| Some(it) == second.load().ok());
    }
    let is_equal = |(a, b): (&f64, &f64)| a == b || (a.is_nan() && b.is_nan());
    let are_integers =
        [first, second].iter().all(|it| it.as_number().is_some_and(|number| number.as_int::<i128>().is_some()));
    match (numbers_of(first), numbers_of(second)) {
        (Some(a), Some(b)) if !are_integers => a.len() == b.len() && a.iter().zip(&b).all(is_equal),
        _ => first == second,
    }
}

/// Fails if rows with the attributes `new` would mean something else among those of a tensor that has `old`.
pub(super) fn check_joinable(old: Option<&Map>, new: &Map, is_replaced: impl Fn(&str) -> bool) -> Result<()> {
    for key in MASKS.into_iter().chain(PACKING).chain(UNITS).filter(|key| !is_replaced(key)) {
        let differs = match (old.and_then(|old| old.get(key)), new.get(key)) {
            (Some(old), Some(new)) => !is_same(old, new),
            (None, Some(_)) => PACKING.contains(&key),
            (_, None) => false,
        };
        if differs {
            bail!(
                Lossy,
                "the new rows have another {key:?} than the file's, so they would be misread; open them with xarray and \
                 pass that to tensorcask.append, which encodes them as the file's are"
            );
        }
    }
    Ok(())
}

/// Rounds the masks as a cast has rounded the values, so that they still match.
pub(super) fn cast_masks(document: &mut Document) -> Result<()> {
    let mut changed = Vec::new();
    for (name, attributes) in document.attributes.iter() {
        let name = name.to_string();
        let tensor = document.root.get(&name).and_then(Value::as_tensor);
        let Some(dtype) = tensor.map(|it| it.dtype()).filter(|it| it.kind() == DTypeKind::Float) else { continue };
        for key in MASKS {
            let Some(numbers) = attributes.get(key).and_then(numbers_of) else { continue };
            let rounded = Tensor::from_vec(numbers.clone(), &[numbers.len()])?.cast(dtype.clone())?.to_vec_f64()?;
            let mask: Value = match rounded[..] {
                [only] => only.into(),
                _ => Value::List(rounded.into_iter().map(Value::from).collect()),
            };
            if attributes.get(key).is_some_and(|old| !is_same(old, &mask)) {
                changed.push((name.clone(), Map::from_iter([(key, mask)])));
            }
        }
    }
    changed.into_iter().for_each(|(name, masks)| document.add_attributes(&name, masks));
    Ok(())
}
