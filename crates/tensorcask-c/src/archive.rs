//! Opening a file, and what it holds.

use std::ffi::{CString, c_char, c_void};

use once_cell::race::OnceBox;
use tensorcask::{Archive, Error, ErrorKind, Labels, Map, Result, TensorBlock, TensorMap, Value};

use crate::{
    block::tcask_block,
    foreign::{self, Pairs, Texts, create, free, handle, optional_text, put, show},
    labels::tcask_labels,
    memory::{Lent, Loan, allocator, tcask_allocate, tcask_release},
    options,
    status::{c_text, guard, tcask_status},
    tensor::{tcask_tensor, with_valid_bools},
    tensormap::tcask_tensormap,
    value::tcask_value,
};

/// An open file. Its tensors are read only when asked.
pub struct tcask_archive {
    archive: Archive,
    format: CString,
    names: OnceBox<Result<Texts>>,
    metadata: OnceBox<Pairs>,
    warnings: Texts,
}

impl tcask_archive {
    fn new(archive: Archive) -> Self {
        let (format, warnings) = (c_text(archive.format()), archive.warnings().iter().collect());
        Self { archive, format, names: OnceBox::new(), metadata: OnceBox::new(), warnings }
    }

    fn names(&self) -> Result<Texts> {
        let entries = self.archive.entries()?.into_iter();
        Ok(entries.filter(|(_, value)| value.to_dense().is_some()).map(|(name, _)| name).collect())
    }

    fn value(&self, name: Option<&str>) -> Result<&Value> {
        let Some(name) = name else { return Ok(self.archive.root()) };
        self.archive.get(name).ok_or_else(|| Error::new(ErrorKind::NoSuchTensor, format!("nothing is called {name:?}")))
    }

    fn attributes(&self, name: Option<&str>) -> Result<Map> {
        match name.map(|name| self.archive.attributes_of(name)) {
            None => Ok(self.archive.metadata().clone()),
            Some(Some(attributes)) => Ok(attributes.clone()),
            Some(None) => self.value(name).map(|_| Map::new()),
        }
    }
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::Str(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(truth) => Some(truth.to_string()),
        _ => None,
    }
}

/// Opens a file of any format and reads its index.
/// Options: format, threads, verify, void_as, and the limits index_bytes, rank, nesting, nodes and expanded_bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_open(
    path: *const c_char,
    options: *const c_char,
    out: *mut *mut tcask_archive,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            options::for_opening(optional_text(options, "options")?)?.open(foreign::path(path)?).map(tcask_archive::new)
        })
    })
}

/// Opens a file that lies in memory, without a copy. Leave the bytes unchanged until they are released.
/// Labels that are a file of their own need the option "format=mts", since they are also a valid .npy file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_open_bytes(
    data: *const c_void,
    size: u64,
    release: tcask_release,
    owner: *mut c_void,
    options: *const c_char,
    out: *mut *mut tcask_archive,
) -> tcask_status {
    let loan = Loan { release, owner };
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let bytes = Lent::new(data, size, loan)?;
            options::for_opening(optional_text(options, "options")?)?.open_bytes(bytes).map(tcask_archive::new)
        })
    })
}

/// Frees an archive. The file stays open for as long as a lazy tensor needs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_archive_free(archive: *mut tcask_archive) {
    // SAFETY: the header's rules.
    unsafe { free(archive) }
}

/// The name of the format, such as "npz".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_archive_format(archive: *const tcask_archive, out: *mut *const c_char) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { put(out, "out", handle(archive, "archive")?.format.as_ptr()) })
}

/// The names of all tensors, in the order of the file. Those that cannot be read are among them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_archive_names(
    archive: *const tcask_archive,
    out: *mut *const *const c_char,
    count: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let archive = handle(archive, "archive")?;
        let names = archive.names.get_or_init(|| Box::new(archive.names()));
        show(&names.as_ref().map_err(Error::clone)?.pointers, out, count)
    })
}

/// The entries of the file's metadata that are text, numbers or bools, all as text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_archive_metadata(
    archive: *const tcask_archive,
    keys: *mut *const *const c_char,
    values: *mut *const *const c_char,
    count: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let tcask_archive { archive, metadata, .. } = handle(archive, "archive")?;
        let scalars = archive.metadata().iter().filter_map(|(key, value)| Some((key, scalar_text(value)?)));
        metadata.get_or_init(|| Box::new(Pairs::new(scalars))).show(keys, values, count)
    })
}

/// A sentence for each part of the file that was skipped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_archive_warnings(
    archive: *const tcask_archive,
    out: *mut *const *const c_char,
    count: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { show(&handle(archive, "archive")?.warnings.pointers, out, count) })
}

/// The lazy tensor called `name`, or for NULL the only one of the file. A sparse tensor comes in its dense form.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_archive_tensor(
    archive: *const tcask_archive,
    name: *const c_char,
    out: *mut *mut tcask_tensor,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let archive = &handle(archive, "archive")?.archive;
            let tensor = match optional_text(name, "name")? {
                Some(name) => archive.tensor(name)?,
                None => archive.only_tensor()?.1,
            };
            Ok(tensor.into())
        })
    })
}

/// What is called `name`, such as a scalar, a series or a group; for NULL, all that the file holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_archive_value(
    archive: *const tcask_archive,
    name: *const c_char,
    out: *mut *mut tcask_value,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || handle(archive, "archive")?.value(optional_text(name, "name")?).cloned().map(tcask_value::new))
    })
}

/// The attributes of the tensor or group called `name`, as a map that may be empty; for NULL, the file's metadata.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_archive_attributes(
    archive: *const tcask_archive,
    name: *const c_char,
    out: *mut *mut tcask_value,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || handle(archive, "archive")?.attributes(optional_text(name, "name")?).map(tcask_value::new))
    })
}

/// Loads the Labels called `name`, or for NULL those that the whole file is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_archive_labels(
    archive: *const tcask_archive,
    name: *const c_char,
    out: *mut *mut tcask_labels,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || Ok(Labels::from_value(handle(archive, "archive")?.value(optional_text(name, "name")?)?)?.into()))
    })
}

/// Loads the block called `name`, or for NULL the one that the whole file is. The callbacks are those of
/// `tcask_archive_tensormap`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_archive_block(
    archive: *const tcask_archive,
    name: *const c_char,
    allocate: tcask_allocate,
    release: tcask_release,
    context: *mut c_void,
    out: *mut *mut tcask_block,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let block = TensorBlock::from_value(handle(archive, "archive")?.value(optional_text(name, "name")?)?)?;
            let block = block.map_values(with_valid_bools)?;
            Ok(allocator(allocate, release, context)
                .map_or_else(|| block.load(), |yours| block.load_with(yours))?
                .into())
        })
    })
}

/// Loads the TensorMap called `name`, or for NULL the one that the whole file is.
/// With `allocate` the arrays are read straight into memory of yours. It is called block by block, for the values
/// and then for the gradients, depth first. With NULL they go into the library's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_archive_tensormap(
    archive: *const tcask_archive,
    name: *const c_char,
    allocate: tcask_allocate,
    release: tcask_release,
    context: *mut c_void,
    out: *mut *mut tcask_tensormap,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let map = TensorMap::from_value(handle(archive, "archive")?.value(optional_text(name, "name")?)?)?;
            let map = map.map_values(with_valid_bools)?;
            Ok(allocator(allocate, release, context).map_or_else(|| map.load(), |yours| map.load_with(yours))?.into())
        })
    })
}
