//! Labels.

use std::ffi::c_char;

use tensorcask::{DType, Labels, Result, Tensor};

use crate::{
    foreign::{Texts, array, create, free, handle, put, show, size, text},
    status::{guard, tcask_status},
};

/// What the entries of an axis mean: named int32 columns, and a row for each entry. No two rows are equal.
pub struct tcask_labels {
    pub(crate) labels: Labels,
    names: Texts,
}

impl From<Labels> for tcask_labels {
    fn from(labels: Labels) -> Self {
        Self { names: labels.names().iter().collect(), labels }
    }
}

/// Labels from the names of their columns, and `rows` times `columns` values, row by row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_labels_new(
    names: *const *const c_char,
    columns: u64,
    values: *const i32,
    rows: u64,
    out: *mut *mut tcask_labels,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let names = array(names, columns, "names")?.iter().map(|&name| text(name, "names"));
            let values = array(values, rows.saturating_mul(columns), "values")?;
            let mut matrix = Tensor::zeros(DType::Int32, &[size(rows, "rows")?, names.len()])?;
            matrix.as_mut_slice()?.copy_from_slice(values);
            Ok(Labels::from_tensor(names.collect::<Result<Vec<_>>>()?, &matrix)?.into())
        })
    })
}

/// Frees Labels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_labels_free(labels: *mut tcask_labels) {
    // SAFETY: the header's rules.
    unsafe { free(labels) }
}

/// The names of the columns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_labels_names(
    labels: *const tcask_labels,
    out: *mut *const *const c_char,
    count: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { show(&handle(labels, "labels")?.names.pointers, out, count) })
}

/// The values, row by row, and the number of rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_labels_values(
    labels: *const tcask_labels,
    out: *mut *const i32,
    rows: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let labels = &handle(labels, "labels")?.labels;
        put(out, "out", labels.values().as_ptr())?;
        put(rows, "rows", labels.len() as u64)
    })
}

/// The number of the row that equals `row`, or -1 if none does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_labels_position(
    labels: *const tcask_labels,
    row: *const i32,
    columns: u64,
    out: *mut i64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let found = handle(labels, "labels")?.labels.position(array(row, columns, "row")?)?;
        put(out, "out", found.map_or(-1, |position| position as i64))
    })
}
