//! From the bytes of a sample's members to its values.

use std::sync::Arc;

use super::{Sample, reader::Stored};
use crate::{
    buffer::Buffer,
    engine::LazyTensor,
    error::Result,
    formats::{
        Input, Settings,
        tar::{Arrays, Coding, inflate, without_gzip},
    },
    storage::Region,
    tree::Value,
};

pub(super) type Hook = dyn Fn(&str, &[u8]) -> Result<Option<Value>> + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Decoder {
    pub(super) settings: Settings,
    pub(super) hook: Option<Arc<Hook>>,
    pub(super) keeps_bytes: bool,
}

impl Decoder {
    pub(super) fn sample(&self, stored: Stored, arrays: &mut Arrays) -> Result<Sample> {
        let Stored { key, shard, members, .. } = stored;
        let mut fields = Vec::with_capacity(members.len());
        for (field, bytes) in members {
            let value = self.value(&field, bytes, arrays);
            let value = value.map_err(|error| error.within_member(&format!("{key}.{field}")).in_file(&shard))?;
            fields.push((field, value));
        }
        Ok(Sample { key, shard: Some(shard), fields })
    }

    fn value(&self, field: &str, mut bytes: Vec<u8>, arrays: &mut Arrays) -> Result<Value> {
        if self.keeps_bytes {
            return Ok(Value::Bytes(bytes));
        }
        let ((field, is_gzip), limits) = (without_gzip(field), self.settings.limits.for_file(bytes.len() as u64));
        if is_gzip {
            bytes = inflate(&bytes, &limits)?;
        }
        if let Some(value) = self.hook.as_ref().map_or(Ok(None), |hook| hook(field, &bytes))? {
            return Ok(value);
        }
        let in_memory = |bytes: Vec<u8>| Region::of_buffer(Buffer::from_vec(bytes));
        match Coding::of(field) {
            Coding::Array => {
                let tensor = arrays.read(&in_memory(bytes), &self.settings)?;
                // The member's memory is its own, so a plain array stays where it is.
                let is_ready = tensor.view().is_ok_and(|view| view.is_row_major());
                Ok(if is_ready { tensor.into() } else { tensor.load_aligned()?.into() })
            }
            // No arrays at all make an empty .ten file.
            Coding::Arrays("ten") if bytes.is_empty() => Ok(Value::List(Vec::new())),
            Coding::Arrays(extension) => {
                let mut input = Input::of_region(in_memory(bytes), &self.settings)?;
                input.hint = extension.parse().ok();
                let root = loaded(input.read()?.1.root)?;
                // As in Python, where the labels are dropped.
                let as_list =
                    |root: Value| Value::List(root.into_map("").into_entries().map(|entry| entry.1).collect());
                Ok(if extension == "ten" { as_list(root) } else { root })
            }
            coding => coding.plain_value(bytes, &limits),
        }
    }
}

/// The tree with each tensor checked and in memory of its own.
fn loaded(mut root: Value) -> Result<Value> {
    let mut lazy = Vec::new();
    root.for_each_stored_tensor(&mut |value| lazy.extend(value.tensor().map(Result::<&_>::cloned)));
    let mut tensors = LazyTensor::load_all(&lazy.into_iter().collect::<Result<Vec<_>>>()?)?.into_iter();
    root.for_each_stored_tensor(&mut |value| *value = tensors.next().map_or(Value::Null, Value::from));
    Ok(root)
}
