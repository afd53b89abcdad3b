//! Passes tensors through the user's function.
//!
//! A format must know every dtype and shape before its first byte, and only the results tell those. So they wait in a
//! temporary file, and the function runs once for each tensor, before the target is touched.

use std::{collections::HashMap, fs::File, path::Path, sync::Arc};

use super::MapFn;
use crate::{
    engine::{ByIdentity, Item, LazyTensor, stream_pairs, write_items},
    error::{Result, bail},
    layout::Layout,
    parallel::Job,
    storage::{Durability, FileSource, Output, Region, spool_beside, temporary_file},
    tree::Value,
};

pub(super) struct Mapper<'a> {
    function: &'a MapFn,
    /// The file beside which the results wait. It is empty where there is none.
    target: &'a Path,
    spool: Option<Arc<FileSource>>,
    spooled: u64,
    /// The first result for each source, which its other names share if theirs are the same.
    results: HashMap<ByIdentity, LazyTensor>,
}

fn have_same_bytes(first: &LazyTensor, second: &LazyTensor, job: &Job) -> Result<bool> {
    let mut are_same = (first.dtype(), first.shape()) == (second.dtype(), second.shape());
    if are_same {
        let compare = |_, _, [ours, theirs]: [&[u8]; 2]| ours == theirs;
        stream_pairs(&[[first.clone(), second.clone()]], job, compare, |_, is_same| are_same &= is_same)?;
    }
    Ok(are_same)
}

fn create_spool(target: &Path) -> Result<File> {
    match target.as_os_str().is_empty() {
        true => temporary_file(),
        // The folder of a model may not be there yet.
        false => spool_beside(target, Durability::default()).or_else(|_| temporary_file()),
    }
}

impl<'a> Mapper<'a> {
    pub(super) fn new(function: &'a MapFn, target: &'a Path) -> Self {
        Self { function, target, spool: None, spooled: 0, results: HashMap::new() }
    }

    /// Replaces `value` if it is a tensor. Returns `false` if the function drops it.
    pub(super) fn apply(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        if value.is_sparse() {
            bail!(Unsupported, "it is sparse, so a function gets it only as dense (dense=True); or exclude it");
        }
        let Some(source) = value.tensor().transpose()? else { return Ok(true) };
        let Some(result) = (self.function)(name, source)? else { return Ok(false) };
        if result.is_from_a_file() || result.identity() == source.identity() {
            *value = result.into();
            return Ok(true);
        }
        let keeps_axes = result.shape() == source.shape() && result.dim_names().is_none();
        let model = if keeps_axes && !result.dtype().is_packed() { source } else { &result };
        let (job, key) = (source.job(result.byte_len()), ByIdentity(source.clone()));
        let spooled = match self.results.get(&key) {
            Some(earlier) if have_same_bytes(earlier, &result, &job)? => earlier.clone(),
            _ => self.spool(&result, &job)?,
        };
        self.results.entry(key).or_insert_with(|| spooled.clone());
        *value = spooled.described_as(model).labelled_as(source).into();
        Ok(true)
    }

    fn spool(&mut self, tensor: &LazyTensor, job: &Job) -> Result<LazyTensor> {
        let spool = match &self.spool {
            Some(spool) => spool.clone(),
            None => self.spool.insert(Arc::new(FileSource(create_spool(self.target)?))).clone(),
        };
        let write = || {
            let mut output = Output::file(&spool.0, self.spooled);
            write_items(&[Item::new(tensor.clone())], job, &mut output)?;
            output.flush()
        };
        write().map_err(|error| error.context("cannot keep the function's result in a temporary file"))?;
        let start = self.spooled;
        self.spooled += tensor.byte_len();
        LazyTensor::dense(&Region::of_source(spool)?, start, tensor.dtype().clone(), Layout::row_major(tensor.shape())?)
    }
}
