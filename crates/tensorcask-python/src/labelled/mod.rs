//! Labels, blocks and maps. They stay Rust values, and `labelled/` in the Python package makes an object for a part
//! only when it is asked for.

mod blocks;
mod labels;
mod lazy;
mod reading;

use pyo3::prelude::*;
use tensorcask::Value;

pub(crate) use reading::load;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<labels::Labels>()?;
    module.add_class::<blocks::Block>()?;
    module.add_class::<blocks::BlockMap>()?;
    module.add_class::<lazy::LazyMap>()?;
    module.add_function(wrap_pyfunction!(reading::join_labelled, module)?)?;
    module.add_function(wrap_pyfunction!(reading::load_labelled, module)?)?;
    module.add_function(wrap_pyfunction!(reading::select_labelled, module)?)
}

pub(crate) fn is_labelled(value: &Value) -> bool {
    value.is_tensor_map() || value.is_tensor_block() || value.is_labels()
}

/// The tree of `object`, if it is one of this module's.
pub(crate) fn to_value(object: &Bound<'_, PyAny>) -> Option<Value> {
    if let Ok(map) = object.cast::<blocks::BlockMap>() {
        Some(Value::from(&map.get().0))
    } else if let Ok(map) = object.cast::<lazy::LazyMap>() {
        Some(Value::from(&map.get().0))
    } else if let Ok(block) = object.cast::<blocks::Block>() {
        Some(Value::from(&block.get().0))
    } else {
        object.cast::<labels::Labels>().ok().map(|labels| Value::from(&labels.get().0))
    }
}
