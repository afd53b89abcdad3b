//! NumPy's .npy: a Python literal, then the elements. Several arrays may follow each other.

pub(super) mod descr;
mod growth;
pub(super) mod header;
mod literal;

use std::io::{Seek, SeekFrom};

use header::{Header, MAGIC};

use super::{Document, FileAppend, Flat, Handler, Info, Input, Match, Names, Plan, Rows, gzip};
use crate::{
    engine::{Item, LazyTensor, write_items},
    error::{Result, bail},
    parallel::Job,
    storage::{Output, switch_header, sync_data, write_at},
    tree::Value,
};

/// A write within one page is not torn by a kill.
const PAGE: u64 = 4096;

pub(super) struct Npy;

/// The array as the bytes of an .npy file.
pub(super) fn item(name: &str, tensor: &LazyTensor) -> Result<Item> {
    let prefix = header::encode(tensor.dtype(), tensor.shape()).map_err(|error| error.in_tensor(name))?;
    Ok(Item { prefix, ..Item::new(tensor.clone()) })
}

impl Handler for Npy {
    fn info(&self) -> &'static Info {
        &Info {
            name: "npy",
            extensions: &["npy"],
            title: ".npy",
            names: Names::None,
            scalars_as_arrays: true,
            holds_some_only_alone: true,
            compresses_whole: true,
            ..Info::PLAIN
        }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        Match::of_magic(&input.head, MAGIC)
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        let (mut arrays, mut offset, mut data) = (Vec::new(), 0, 0..0);
        while let Some(header) = Header::read(&input.file, offset, input.limits())? {
            if let Err(error) = &header.stored {
                let error = error.clone();
                arrays.push(Value::Unreadable(if offset > 0 {
                    error.context("this and any arrays after it")
                } else {
                    error
                }));
                return Ok(Document::of(Value::of_unnamed(arrays)));
            }
            let tensor = header.tensor(&input.file, offset, input.settings)?;
            data = offset + header.len..offset + header.len + tensor.byte_len();
            offset = data.end;
            arrays.push(tensor.into());
            input.limits().check_nodes(arrays.len() as u64)?;
        }
        if arrays.len() == 1 && input.can_grow() {
            input.file.may_grow(growth::check(&input.file, data)?);
        }
        let mut contents = Document::of(Value::of_unnamed(arrays));
        if offset < input.file.len() {
            contents.warnings.push(format!("the last {} bytes belong to no array", input.file.len() - offset));
        }
        Ok(contents)
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        let flat = Flat::of(document)?;
        let is_chain = document.root.as_list().is_some_and(|items| items.iter().all(Value::is_leaf));
        match flat.tensors.len() {
            0 if document.is_dotted && document.root.as_list().is_some() => {
                bail!(
                    Lossy,
                    "an .npy file holds an array, but serde gives a Vec or a slice as a list; wrap it in a TensorView"
                )
            }
            0 => {
                bail!(Lossy, "an .npy file holds an array, and there is none to write")
            }
            count @ 2.. if !is_chain => {
                bail!(
                    Lossy,
                    "an .npy file holds one array, not {count} with names; write .npz, or pick one (--only NAME)"
                )
            }
            _ => {}
        }
        let items: Vec<_> = flat.tensors.iter().map(|(name, tensor)| item(name, tensor)).collect::<Result<_>>()?;
        let compression = document.compression.as_deflate(".npy")?;
        Ok(Plan::new(flat.losses(".npy"), move |output, job| match compression {
            Some(level) => gzip::write(items, level, job, output),
            None => write_items(&items, job, output),
        }))
    }

    fn grows_in_place(&self) -> bool {
        true
    }

    /// The rows go first and the header last, so a kill leaves the old array, with some bytes after it.
    /// A truncation goes the other way round.
    fn append_in_place(&self, growth: &FileAppend<'_>, whole: &Document, job: &Job) -> Result<bool> {
        let (true, Value::Tensor(grown)) = (growth.is_only_rows, &whole.root) else { return Ok(false) };
        let Some(old) = Header::read(&growth.input.file, 0, growth.input.limits())? else { return Ok(false) };
        let text = header::dictionary(&descr::text(grown.dtype())?, grown.shape());
        let new_header = header::frame(&text, |min_len| min_len.max(old.len as usize))?;
        let is_plain = !old.is_fortran && matches!(old.stored, Ok((_, None)));
        if !is_plain || new_header.len() as u64 != old.len || old.len > PAGE {
            return Ok(false);
        }
        let end = old.len + old.tensor(&growth.input.file, 0, growth.input.settings)?.byte_len();
        let old_header = growth.input.file.read(0, new_header.len())?;
        if new_header == old_header {
            return Ok(true);
        }
        let items: Vec<_> = growth.rows.iter().map(|rows| Item::new(rows.added.clone())).collect();
        let mut file = growth.file;
        let sync = move || if growth.sync { sync_data(growth.file) } else { Ok(()) };
        let switch = || switch_header(|header| write_at(growth.file, 0, header), sync, &old_header, &new_header);
        if growth.rows.iter().any(Rows::is_truncation) {
            switch()?;
            // Only tidying: the new header is in force.
            let _ = file.set_len(old.len + grown.byte_len());
            return Ok(true);
        }
        let mut write_rows = || {
            // The size changes first: by that, readers tell an append from a file that is written anew.
            file.set_len(old.len.saturating_add(grown.byte_len()))?;
            file.seek(SeekFrom::Start(end))?;
            let mut output = Output::file(file, end);
            write_items(&items, job, &mut output)?;
            output.flush()?;
            job.finish()?;
            Ok(sync()?)
        };
        if let Err(error) = write_rows() {
            // Only tidying: the old header is still in force.
            let _ = growth.file.set_len(end);
            return Err(error);
        }
        switch().map(|()| true)
    }
}
