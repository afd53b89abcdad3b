//! Random tensors and slices, and a source that counts its reads.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use fastrand::Rng;
use tensorcask::{DType, Index, Map, Source, Tensor, Value};

pub(crate) fn dtype(name: &str) -> DType {
    name.parse().unwrap()
}

/// A row-major tensor of random bits.
pub(crate) fn random_tensor(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let mut tensor = Tensor::zeros(dtype, shape).unwrap();
    rng.fill(tensor.as_bytes_mut().unwrap());
    tensor
}

/// float32 values 0, 1, 2, …
pub(crate) fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_vec((0..shape.iter().product::<usize>()).map(|n| n as f32).collect(), shape).unwrap()
}

pub(crate) fn random_shape(rng: &mut Rng, longest: usize) -> Vec<usize> {
    (0..rng.usize(..5)).map(|_| if rng.u8(..20) == 0 { 0 } else { rng.usize(1..=longest) }).collect()
}

/// A slice that is valid for `shape`, with ends that may lie far outside it.
pub(crate) fn random_slice(rng: &mut Rng, shape: &[usize]) -> Vec<Index> {
    let given = rng.usize(..=shape.len());
    let index = |&len: &usize| {
        let len = len as i64;
        let [start, stop] = [(); 2].map(|()| (rng.u8(..3) == 0).then(|| rng.i64(-len - 2..=len + 2)));
        match rng.u8(..6) {
            0 if len > 0 => Index::At(rng.i64(-len..len)),
            1 | 2 => Index::Range { start, stop, step: rng.choice([-7, -2, -1, 2, 3, 50]).unwrap() },
            _ => Index::Range { start, stop, step: 1 },
        }
    };
    shape[..given].iter().map(index).collect()
}

pub(crate) fn random_permutation(rng: &mut Rng, rank: usize) -> Vec<usize> {
    let mut axes: Vec<_> = (0..rank).collect();
    rng.shuffle(&mut axes);
    axes
}

pub(crate) fn map_of<V: Into<Value>>(entries: impl IntoIterator<Item = (&'static str, V)>) -> Value {
    Map::from_iter(entries).into()
}

/// Bytes in memory that can only be reached by positioned reads, which it counts.
#[derive(Clone)]
pub(crate) struct Counted(Arc<(Vec<u8>, AtomicU64, AtomicU64)>);

impl Counted {
    pub(crate) fn new(bytes: Vec<u8>) -> Self {
        Self(Arc::new((bytes, AtomicU64::new(0), AtomicU64::new(0))))
    }

    /// The bytes read since the last call.
    pub(crate) fn take_count(&self) -> u64 {
        self.0.1.swap(0, Relaxed)
    }

    /// The number of reads since the last call.
    pub(crate) fn take_reads(&self) -> u64 {
        self.0.2.swap(0, Relaxed)
    }
}

impl Source for Counted {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.0.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.1.fetch_add(buffer.len() as u64, Relaxed);
        self.0.2.fetch_add(1, Relaxed);
        buffer.copy_from_slice(&self.0.0[offset as usize..][..buffer.len()]);
        Ok(())
    }
}
