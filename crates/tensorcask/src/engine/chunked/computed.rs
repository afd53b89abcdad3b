//! Tensors whose chunks a function of the user's supplies.

use std::{ops::Range, sync::Arc};

use super::{ChunkBatch, ChunkSource, Grid, Missing, StoredSize};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail, err},
    layout::{Bounds, Boxes, Dims, Layout, RegularGrid, shape_of, tuple_text, unravel},
    limits::Limits,
    parallel::Job,
    storage::{Access, Pass, Payload, Reader, Region},
};

struct Computed<F> {
    dtype: DType,
    /// For each axis, where its chunks start, and where the last one ends.
    edges: Vec<Vec<usize>>,
    largest: Dims<usize>,
    read: F,
}

impl<F> Computed<F> {
    fn counts(&self) -> Dims<usize> {
        self.edges.iter().map(|edges| edges.len() - 1).collect()
    }

    fn bounds(&self, index: u64) -> Bounds {
        unravel(index, &self.counts()).iter().zip(&self.edges).map(|(&at, edges)| edges[at]..edges[at + 1]).collect()
    }
}

impl<F: Fn(&[Range<usize>]) -> Result<LazyTensor> + Send + Sync + 'static> ChunkSource for Computed<F> {
    fn batch<'a>(&'a self, indices: &'a [u64], _: &'a Job) -> Result<ChunkBatch<'a>> {
        Ok(Box::new(|position| {
            let bounds = self.bounds(indices[position]);
            let (chunk, shape) = ((self.read)(&bounds)?, shape_of(&bounds));
            if (chunk.dtype(), chunk.shape()) != (&self.dtype, &shape[..]) {
                let (found, wanted) = (tuple_text(chunk.shape()), tuple_text(&shape));
                bail!(TypeMismatch, "it is {} of shape {found}, not {} of shape {wanted}", chunk.dtype(), self.dtype);
            }
            let bytes = Region::new(Whole(chunk.row_major_bytes()), chunk.byte_len());
            LazyTensor::dense(&bytes, 0, self.dtype.clone(), Layout::row_major(&shape)?).map(Some)
        }))
    }

    /// No chunk is absent.
    fn stored_size(&self, enough: u64, _: &Job) -> Result<Option<StoredSize>> {
        Ok(Some(StoredSize { encoded: 0, decoded: enough }))
    }

    fn read_unit(&self) -> Option<Dims<usize>> {
        Some(self.largest.clone())
    }
}

/// Bytes that were made for one read. As one decoded unit, they count in full against what a pass may keep open.
struct Whole(Region);

impl Payload for Whole {
    fn access(&self) -> Access {
        Access::Chunked
    }

    fn chunk_len(&self) -> Option<u64> {
        Some(self.0.len())
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        self.0.reader(pass)
    }
}

impl LazyTensor {
    /// A tensor that is made a chunk at a time, when it is read. So it can be saved though it is larger than memory.
    ///
    /// `lens` has for each axis the lengths of its chunks, which add up to the length of the axis. `read` gets the box
    /// of a chunk, on any thread, and returns its elements. A read of all the tensor asks for each chunk once, unless
    /// the lengths are irregular and the chunks that it must come back to do not fit in 64 MiB.
    ///
    /// ```
    /// use tensorcask::{DType, LazyTensor, Tensor};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// let squares = LazyTensor::from_fn(DType::UInt64, &[vec![4, 4, 2]], |chunk| {
    ///     let values: Vec<u64> = chunk[0].clone().map(|n| (n * n) as u64).collect();
    ///     Ok(Tensor::from_vec(values, &[chunk[0].len()])?.into())
    /// })?;
    /// tensorcask::save("squares.npy", &squares)?;
    /// assert_eq!(tensorcask::load::<Tensor>("squares.npy")?.get::<u64>(&[9])?, 81);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if a length is 0, or if the elements of `dtype` share bytes. A read fails if `read` does, or if that
    /// returns another dtype or shape.
    pub fn from_fn(
        dtype: DType,
        lens: &[Vec<usize>],
        read: impl Fn(&[Range<usize>]) -> Result<Self> + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut edges = vec![vec![0usize]; lens.len()];
        for (edges, lens) in edges.iter_mut().zip(lens) {
            for &len in lens {
                let end = edges[edges.len() - 1].checked_add(len).filter(|_| len > 0);
                edges.push(end.ok_or_else(|| err!(InvalidArgument, "a chunk cannot have the length {len}"))?);
            }
        }
        let shape: Dims<usize> = edges.iter().map(|edges| edges[edges.len() - 1]).collect();
        Layout::row_major(&shape)?;
        let largest: Dims<usize> = lens.iter().map(|lens| lens.iter().copied().max().unwrap_or(1)).collect();
        let is_regular = lens.iter().zip(&largest).all(|(lens, most)| lens.iter().rev().skip(1).all(|len| len == most));
        let source = Computed { dtype: dtype.clone(), edges, largest, read };
        let grid = if is_regular {
            Grid::Regular(RegularGrid::new(&shape, &source.largest)?)
        } else {
            let count: usize = source.counts().iter().product();
            Grid::Boxes(Boxes::new(&shape, (0..count as u64).map(|index| source.bounds(index)).collect())?)
        };
        Ok(Self::chunked(dtype, grid, Missing::Error, source, &Limits::new())?.without_chunks())
    }
}
