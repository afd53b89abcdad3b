//! What a file is to hold, and saving or appending it.

use std::ffi::{c_char, c_void};

use tensorcask::{Map, Result, Value, WriteOptions};

use crate::{
    block::tcask_block,
    foreign::{self, create, free, handle, handle_mut, optional_text, put, text},
    labels::tcask_labels,
    memory::{Growing, tcask_grow},
    options,
    status::{guard, invalid, tcask_status},
    tensor::tcask_tensor,
    tensormap::tcask_tensormap,
    value::tcask_value,
};

/// What a file is to hold: things with names, or one thing without. It shares their memory, and a lazy tensor is read
/// only while it is saved, a piece at a time.
#[derive(Default)]
pub struct tcask_contents {
    named: Map,
    lone: Option<Value>,
    metadata: Map,
    /// The name, the key and the value of each; a later one replaces an earlier.
    attributes: Vec<(String, String, Value)>,
}

impl tcask_contents {
    fn add(&mut self, name: Option<&str>, value: Value) -> Result<()> {
        match (name, &self.lone) {
            (Some(name), None) if self.named.get(name).is_some() => {
                return Err(invalid(format!("{name:?} has been added already")));
            }
            (Some(name), None) => _ = self.named.insert(name, value),
            (None, None) if self.named.is_empty() => self.lone = Some(value),
            _ => return Err(invalid("what has no name must be the only thing in its file")),
        }
        Ok(())
    }

    fn request(&self, options: Option<&str>) -> Result<(WriteOptions, Value)> {
        let add = |options: WriteOptions, (key, value): (_, &Value)| options.metadata(Clone::clone(key), value.clone());
        let options = self.metadata.iter().fold(options::for_writing(options)?, add);
        let add = |options: WriteOptions, (name, key, value): &(String, String, Value)| {
            options.attribute(name, key, value.clone())
        };
        let options = self.attributes.iter().fold(options, add);
        Ok((options, self.lone.clone().unwrap_or_else(|| self.named.clone().into())))
    }
}

/// Contents with nothing in them yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_new(out: *mut *mut tcask_contents) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(tcask_contents::default())) })
}

/// Frees contents. It writes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_free(contents: *mut tcask_contents) {
    // SAFETY: the header's rules.
    unsafe { free(contents) }
}

/// Adds a tensor under a new name, or for NULL as all that the file holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_add_tensor(
    contents: *mut tcask_contents,
    name: *const c_char,
    tensor: *const tcask_tensor,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        handle_mut(contents, "contents")?.add(optional_text(name, "name")?, handle(tensor, "tensor")?.lazy().into())
    })
}

/// Adds a scalar or another value under a new name, or for NULL as all that the file holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_add_value(
    contents: *mut tcask_contents,
    name: *const c_char,
    value: *const tcask_value,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        handle_mut(contents, "contents")?.add(optional_text(name, "name")?, handle(value, "value")?.value.clone())
    })
}

/// Adds Labels under a new name, or for NULL as all that the file holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_add_labels(
    contents: *mut tcask_contents,
    name: *const c_char,
    labels: *const tcask_labels,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        handle_mut(contents, "contents")?.add(optional_text(name, "name")?, (&handle(labels, "labels")?.labels).into())
    })
}

/// Adds a block under a new name, or for NULL as all that the file holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_add_block(
    contents: *mut tcask_contents,
    name: *const c_char,
    block: *const tcask_block,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        handle_mut(contents, "contents")?.add(optional_text(name, "name")?, (&handle(block, "block")?.block).into())
    })
}

/// Adds a TensorMap under a new name, or for NULL as all that the file holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_add_tensormap(
    contents: *mut tcask_contents,
    name: *const c_char,
    map: *const tcask_tensormap,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        handle_mut(contents, "contents")?.add(optional_text(name, "name")?, (&handle(map, "map")?.map).into())
    })
}

/// Adds or replaces an entry of the file's metadata.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_set_metadata(
    contents: *mut tcask_contents,
    key: *const c_char,
    value: *const c_char,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        handle_mut(contents, "contents")?.metadata.insert(text(key, "key")?, text(value, "value")?);
        Ok(())
    })
}

/// Adds or replaces an attribute of the tensor or group called `name`, or for NULL an entry of the file's metadata.
/// Saving fails if nothing has that name, or if the format has no place for attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_set_attribute(
    contents: *mut tcask_contents,
    name: *const c_char,
    key: *const c_char,
    value: *const tcask_value,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let contents = handle_mut(contents, "contents")?;
        let (key, value) = (text(key, "key")?, handle(value, "value")?.value.clone());
        match optional_text(name, "name")? {
            Some(name) => contents.attributes.push((name.into(), key.into(), value)),
            None => _ = contents.metadata.insert(key, value),
        }
        Ok(())
    })
}

/// Writes the file, in the format of its extension. Whatever happens, `path` holds the old contents or the new ones.
/// Options: format, compression, chunks, byte_order, threads, sync, direct and max_shard_size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_save(
    contents: *const tcask_contents,
    path: *const c_char,
    options: *const c_char,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (options, root) = handle(contents, "contents")?.request(optional_text(options, "options")?)?;
        options.save(foreign::path(path)?, &root)
    })
}

/// Adds to a file, or creates it. A tensor whose name the file has adds its rows to that tensor, and so does one
/// without a name to the file's only tensor; other names are added. The options are those of saving, and replace.
/// With "stack=true" the contents are one step of a time series: each tensor gets a new first axis, called time, and
/// each scalar becomes a tensor with that axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_append(
    contents: *const tcask_contents,
    path: *const c_char,
    options: *const c_char,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (options, root) = handle(contents, "contents")?.request(optional_text(options, "options")?)?;
        options.append(foreign::path(path)?, &root)
    })
}

/// Keeps the first `steps` of each time series in a file, and all else that it holds. Whatever happens, it has all of
/// its old steps or just these. The options are those of saving.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_truncate(path: *const c_char, steps: u64, options: *const c_char) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        options::for_writing(optional_text(options, "options")?)?
            .truncate(foreign::path(path)?, foreign::size(steps, "steps")?)
    })
}

/// Writes the file to the start of `*buffer`, which has `*capacity` bytes and may be NULL if that is 0, and sets
/// `*size` to its length. The option format is needed. `grow` is called when the buffer is full; with NULL that is an
/// error. `*buffer` and `*capacity` are brought up to date also after a failure, and the buffer stays yours.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_contents_to_bytes(
    contents: *const tcask_contents,
    options: *const c_char,
    grow: tcask_grow,
    context: *mut c_void,
    buffer: *mut *mut c_void,
    capacity: *mut u64,
    size: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        put(size, "size", 0)?;
        let mut output = Growing::new(buffer, capacity, grow, context)?;
        let (options, root) = handle(contents, "contents")?.request(optional_text(options, "options")?)?;
        options.write(&mut output, &root)?;
        put(size, "size", output.size)
    })
}
