//! Saving and appending.

use std::ffi::{c_char, c_void};

use tensorcask::{Map, Result, Value, WriteOptions};

use crate::{
    block::tcask_block,
    foreign::{self, create, free, handle, handle_mut, optional_text, put, text},
    labels::tcask_labels,
    map::tcask_map,
    memory::{Growing, tcask_grow},
    options,
    status::{guard, invalid, tcask_status},
    tensor::tcask_tensor,
};

/// What a file is to hold: things with names, or one thing without. It shares their memory, and reads a lazy tensor
/// only while it writes it, a piece at a time.
#[derive(Default)]
pub struct tcask_writer {
    named: Map,
    lone: Option<Value>,
    metadata: Map,
}

impl tcask_writer {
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
        Ok((options, self.lone.clone().unwrap_or_else(|| self.named.clone().into())))
    }
}

/// An empty writer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_writer_new(out: *mut *mut tcask_writer) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(tcask_writer::default())) })
}

/// Frees a writer. It writes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_writer_free(writer: *mut tcask_writer) {
    // SAFETY: the header's rules.
    unsafe { free(writer) }
}

/// Adds a tensor under a new name, or for NULL as all that the file holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_writer_add_tensor(
    writer: *mut tcask_writer,
    name: *const c_char,
    tensor: *const tcask_tensor,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        handle_mut(writer, "writer")?.add(optional_text(name, "name")?, handle(tensor, "tensor")?.lazy().into())
    })
}

/// Adds Labels under a new name, or for NULL as all that the file holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_writer_add_labels(
    writer: *mut tcask_writer,
    name: *const c_char,
    labels: *const tcask_labels,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        handle_mut(writer, "writer")?.add(optional_text(name, "name")?, (&handle(labels, "labels")?.labels).into())
    })
}

/// Adds a block under a new name, or for NULL as all that the file holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_writer_add_block(
    writer: *mut tcask_writer,
    name: *const c_char,
    block: *const tcask_block,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        handle_mut(writer, "writer")?.add(optional_text(name, "name")?, (&handle(block, "block")?.block).into())
    })
}

/// Adds a TensorMap under a new name, or for NULL as all that the file holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_writer_add_map(
    writer: *mut tcask_writer,
    name: *const c_char,
    map: *const tcask_map,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        handle_mut(writer, "writer")?.add(optional_text(name, "name")?, (&handle(map, "map")?.map).into())
    })
}

/// Adds or replaces an entry of the file's metadata.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_writer_set_metadata(
    writer: *mut tcask_writer,
    key: *const c_char,
    value: *const c_char,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        handle_mut(writer, "writer")?.metadata.insert(text(key, "key")?, text(value, "value")?);
        Ok(())
    })
}

/// Writes the file, in the format of its extension. Whatever happens, `path` holds the old contents or the new ones.
/// Options: format, compression, threads, sync, direct and max_shard_size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_writer_save(
    writer: *const tcask_writer,
    path: *const c_char,
    options: *const c_char,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (options, root) = handle(writer, "writer")?.request(optional_text(options, "options")?)?;
        options.save(foreign::path(path)?, &root)
    })
}

/// Adds to a file, or creates it. A tensor whose name the file has adds its rows to that tensor, and so does one
/// without a name to the file's only tensor; other names are added. The options are those of saving.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_writer_append(
    writer: *const tcask_writer,
    path: *const c_char,
    options: *const c_char,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (options, root) = handle(writer, "writer")?.request(optional_text(options, "options")?)?;
        options.append(foreign::path(path)?, &root)
    })
}

/// Writes the file to the start of `*buffer`, which has `*capacity` bytes and may be NULL if that is 0, and sets
/// `*size` to its length. The option format is needed. `grow` is called when the buffer is full; with NULL that is an
/// error. `*buffer` and `*capacity` are brought up to date also after a failure, and the buffer stays yours.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_writer_save_buffer(
    writer: *const tcask_writer,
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
        let (options, root) = handle(writer, "writer")?.request(optional_text(options, "options")?)?;
        options.write(&mut output, &root)?;
        put(size, "size", output.size)
    })
}
