//! The elements of the datasets: the heaps of their strings, then those in one piece, and then all chunks.

use std::{collections::HashMap, ops::Range};

use super::{
    datatype::VARIABLE_LEN,
    heap::{HeapWriter, utf8_of},
    tree::Tree,
};
use crate::{
    dtype::DType,
    engine::{ChunkedItem, Item, LazyTensor, Piece, RawChunk, stream, stream_chunks, write_padded},
    error::Result,
    formats::zipped::DEFLATE_EFFORT,
    parallel::Job,
    storage::Output,
    tensor::Tensor,
};

/// A dataset in one piece starts at a multiple of this, so that it can be mapped.
pub(super) const ALIGNMENT: usize = 64;

/// Where the data lies.
pub(super) struct Places {
    /// By the number of an object, its one piece or its chunks.
    pub(super) parts: Vec<Vec<Range<u64>>>,
    pub(super) end: u64,
}

impl Places {
    /// Those of the datasets in one piece, from `start` on.
    fn of_pieces(tree: &Tree, start: u64) -> Self {
        let mut places = Self { parts: vec![Vec::new(); tree.objects.len()], end: start };
        for (number, dataset) in tree.datasets() {
            if dataset.tensor.is_some() && dataset.chunking.is_none() && dataset.byte_len() > 0 {
                places.add(number, dataset.byte_len());
                places.end = places.end.next_multiple_of(ALIGNMENT as u64);
            }
        }
        places
    }

    /// Those that the data has from `start` on, if it has no strings and no filters.
    pub(super) fn if_plain(tree: &Tree, start: u64) -> Self {
        let mut places = Self::of_pieces(tree, start);
        for (number, chunking) in
            tree.datasets().filter_map(|(number, dataset)| Some((number, dataset.chunking.as_ref()?)))
        {
            (0..chunking.grid.chunk_count()).for_each(|_| places.add(number, chunking.chunk_len));
        }
        places
    }

    fn add(&mut self, object: usize, len: u64) {
        let start = self.end;
        self.end = start.saturating_add(len).min(i64::MAX as u64);
        self.parts[object].push(start..self.end);
    }
}

/// Writes the strings of all datasets to heaps from `start` on. Returns the elements that stand for them, by dataset.
fn write_strings(tree: &Tree, start: u64, output: &mut Output<'_>, job: &Job) -> Result<HashMap<usize, LazyTensor>> {
    let texts = tree.datasets().filter(|(_, dataset)| dataset.is_text());
    let texts: Vec<_> = texts.filter_map(|(number, dataset)| Some((number, dataset.tensor.as_ref()?))).collect();
    let item_of =
        |&(_, tensor): &(usize, &LazyTensor)| Item { grain: tensor.dtype().block().1, ..Item::new(tensor.clone()) };
    let items: Vec<_> = texts.iter().map(item_of).collect();
    let encode = |piece: &Piece<'_>| {
        let strings: Result<Vec<_>> = piece.bytes.chunks(items[piece.item].grain).map(utf8_of).collect();
        strings.map_err(|error| error.in_tensor(&tree.objects[texts[piece.item].0].path))
    };
    let (mut heap, mut elements) = (HeapWriter::at(start), vec![Vec::new(); items.len()]);
    stream(&items, job, 4, encode, |piece, strings| {
        for string in strings {
            elements[piece.item].extend(heap.add(string.as_bytes(), string.len()).0);
        }
        output.write(&std::mem::take(&mut heap.finished))
    })?;
    heap.finish();
    output.write(&heap.finished)?;
    let stand_in = |((number, tensor), bytes): ((usize, &LazyTensor), Vec<u8>)| {
        Ok((number, Tensor::from_bytes(bytes, DType::Void(VARIABLE_LEN as u32), tensor.shape())?.into()))
    };
    texts.into_iter().zip(elements).map(stand_in).collect()
}

/// Writes the data, whose address is `start`.
pub(super) fn write(tree: &Tree, start: u64, output: &mut Output<'_>, job: &Job) -> Result<Places> {
    let before = output.position();
    let stand_ins = write_strings(tree, start, output, job)?;
    let heaps_len = output.position() - before;
    output.write(&[0; ALIGNMENT][..(heaps_len.wrapping_neg() % ALIGNMENT as u64) as usize])?;
    let mut places = Places::of_pieces(tree, start + output.position() - before);

    let (mut pieces, mut items, mut chunkings) = (Vec::new(), Vec::new(), Vec::new());
    for (number, dataset) in tree.datasets() {
        match (stand_ins.get(&number).or(dataset.tensor.as_ref()), &dataset.chunking) {
            (None, _) => {}
            (Some(tensor), None) => pieces.push(Item::new(tensor.clone())),
            (Some(tensor), Some(chunking)) => {
                let mut item = ChunkedItem::new(tensor, chunking.grid.chunk_shape())?;
                item.pads_edges = true;
                items.push(item);
                chunkings.push((number, chunking, dataset.item));
            }
        }
    }
    write_padded(&pieces, ALIGNMENT, job, output)?;
    let encode = |chunk: &RawChunk<'_>| {
        let (_, chunking, item) = chunkings[chunk.item];
        let mut stored = Vec::new();
        chunking.pipeline.encode(chunk.bytes, item, chunk.shape, &mut stored)?;
        Ok(stored)
    };
    let compresses = chunkings.iter().any(|(_, chunking, _)| !chunking.filters.is_empty());
    stream_chunks(&items, job, if compresses { DEFLATE_EFFORT } else { 1 }, encode, |item, _, stored| {
        places.add(chunkings[item].0, stored.len() as u64);
        output.write(&stored)
    })?;
    Ok(places)
}
