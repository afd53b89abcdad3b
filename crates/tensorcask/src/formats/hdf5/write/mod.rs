//! Writes a document as an HDF5 file: all structures first, each under a checksum, and then the data.
//!
//! | module | job |
//! |---|---|
//! | `tree`, `attribute`, `dataset`, `datatype` | the objects that stand for a document, or why none can |
//! | `scales` | adds the dimension scales that NetCDF needs |
//! | `structures`, `chunk_tree`, `dense`, `heap`, `bytes` | the superblock, the headers and the indexes, as bytes |
//! | `data` | the elements |

mod attribute;
mod bytes;
mod chunk_tree;
mod data;
mod dataset;
mod datatype;
mod dense;
mod heap;
mod scales;
mod structures;
mod tree;

use std::io::{BufWriter, Seek, Write};

use super::Dialect;
use crate::{
    error::Result,
    formats::{Document, Plan},
    parallel::Job,
    storage::{Output, in_temporary_folder, temporary_file},
};
use data::Places;
use structures::Addresses;
use tree::Tree;

pub(super) fn plan(document: &Document, dialect: Dialect) -> Result<Plan<'_>> {
    let (mut tree, losses) = Tree::of(document, dialect)?;
    scales::attach(&mut tree, dialect)?;
    // No structure changes its size with the addresses in it, so a first pass finds where each will lie.
    let (head, addresses) = structures::encode(&tree, &Addresses::default(), &Places::if_plain(&tree, 0))?;
    let head_len = head.len() as u64;
    Ok(Plan::new(losses, move |output, job| write(&tree, &addresses, head_len, output, job)))
}

fn write(tree: &Tree, addresses: &Addresses, head_len: u64, output: &mut Output<'_>, job: &Job) -> Result<()> {
    let head = |places: &Places| structures::encode(tree, addresses, places).map(|(bytes, _)| bytes);
    if tree.datasets().all(|(_, dataset)| dataset.has_known_size()) {
        output.write(&head(&Places::if_plain(tree, head_len))?)?;
        return data::write(tree, head_len, output, job).map(drop);
    }
    if output.can_patch() {
        let start = output.position();
        output.write(&vec![0; head_len as usize])?;
        let places = data::write(tree, head_len, output, job)?;
        return output.patch(start, &head(&places)?);
    }
    // The superblock has the size of the file, so the data waits until that is known.
    let mut file = temporary_file()?;
    let mut spooled = Output::file(&file, 0);
    let places = data::write(tree, head_len, &mut spooled, job)?;
    spooled.flush()?;
    output.write(&head(&places)?)?;
    file.rewind().map_err(in_temporary_folder)?;
    let mut output = BufWriter::with_capacity(1 << 20, output);
    std::io::copy(&mut file, &mut output)?;
    Ok(output.flush()?)
}
