//! The arrays of blocks: in memory or still in their file, and the ways from the one to the other.

use super::{TensorBlock, TensorMap, block::check_dtype};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail, err},
    tensor::Tensor,
};

mod sealed {
    use super::{DType, LazyTensor, Result};

    #[allow(unreachable_pub, reason = "a sealed trait must be public, and out of reach")]
    pub trait Sealed: Clone + Sync {
        const IS_LAZY: bool;
        fn dtype(&self) -> &DType;
        fn shape(&self) -> &[usize];
        fn lazy(&self) -> LazyTensor;
        /// Operations are worked out on lazy tensors, which are then read if they must be.
        fn realize(lazy: Vec<&LazyTensor>) -> Result<Vec<Self>>;
        /// As `realize`, but without a copy of what lies in memory.
        fn share(lazy: LazyTensor) -> Result<Self>;
    }
}

/// What the values of a [`TensorBlock`] can be: a [`Tensor`] or a [`LazyTensor`].
///
/// ```
/// use tensorcask::{BlockValues, DType, Labels, LazyTensor, Tensor, TensorBlock};
///
/// let values = Tensor::from_vec(vec![1.0, 2.0, 3.0, 4.0], &[2, 2])?;
/// let block = TensorBlock::new(values, Labels::range("atom", 2)?, vec![], Labels::range("n", 2)?)?;
///
/// fn rows<V: BlockValues>(block: &TensorBlock<V>) -> usize {
///     block.samples().len()
/// }
/// let lazy = block.map_values(|values| LazyTensor::from(values.clone()).cast(DType::Float32))?;
/// assert_eq!(rows(&lazy), rows(&lazy.load()?));
///
/// let in_vectors = lazy.load_with(|dtype, shape| Tensor::zeros(dtype.clone(), shape)?.as_bytes().map(Vec::from))?;
/// assert!(in_vectors.equal(&block)?);
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub trait BlockValues: sealed::Sealed {}

macro_rules! values {
    ($type:ty, $is_lazy:expr, $realize:expr, $share:expr) => {
        impl BlockValues for $type {}
        impl sealed::Sealed for $type {
            const IS_LAZY: bool = $is_lazy;

            fn dtype(&self) -> &DType {
                self.dtype()
            }

            fn shape(&self) -> &[usize] {
                self.shape()
            }

            fn lazy(&self) -> LazyTensor {
                self.clone().into()
            }

            fn realize(lazy: Vec<&LazyTensor>) -> Result<Vec<Self>> {
                $realize(lazy)
            }

            fn share(lazy: LazyTensor) -> Result<Self> {
                $share(lazy)
            }
        }
    };
}

values!(Tensor, false, LazyTensor::load_all, |lazy: LazyTensor| lazy.view().or_else(|_| lazy.load()));
values!(LazyTensor, true, |lazy: Vec<&LazyTensor>| Ok(lazy.into_iter().cloned().collect()), Ok);

pub(super) type Lazy = TensorBlock<LazyTensor>;

/// The blocks with all their values replaced in one go, so that small ones share threads and huge pages.
pub(super) fn replace_all<V, W>(
    blocks: &[TensorBlock<V>],
    replace: impl FnOnce(Vec<&V>) -> Result<Vec<W>>,
) -> Result<Vec<TensorBlock<W>>> {
    let mut old = Vec::with_capacity(blocks.len());
    blocks.iter().for_each(|block| block.list_values(&mut old));
    let mut new = replace(old)?.into_iter();
    blocks.iter().map(|block| block.with_values(&mut |_| Ok(new.next().expect("one for each old array")))).collect()
}

/// Reads each tensor into memory that `allocate` gives.
fn read_into<M>(
    tensors: Vec<&LazyTensor>,
    mut allocate: impl FnMut(&DType, &[usize]) -> Result<M>,
) -> Result<Vec<Tensor>>
where
    M: AsRef<[u8]> + AsMut<[u8]> + Send + Sync + 'static,
{
    let mut memories: Vec<M> = tensors.iter().map(|it| allocate(it.dtype(), it.shape())).collect::<Result<_>>()?;
    for (tensor, memory) in tensors.iter().zip(&memories) {
        let (bytes, alignment) = (memory.as_ref(), tensor.dtype().alignment());
        if !bytes.is_empty() && !bytes.as_ptr().addr().is_multiple_of(alignment) {
            bail!(InvalidArgument, "the memory for {tensor:?} must be aligned to {alignment} bytes");
        }
    }
    LazyTensor::read_all_into(tensors.iter().copied().zip(memories.iter_mut().map(AsMut::as_mut)))?;
    let wrap = |(tensor, memory): (&&LazyTensor, M)| Tensor::from_bytes(memory, tensor.dtype().clone(), tensor.shape());
    tensors.iter().zip(memories).map(wrap).collect()
}

impl<V: BlockValues> TensorBlock<V> {
    /// The block with each array, of the values and then of each gradient, replaced by what `change` makes of it:
    /// [`LazyTensor::view`] or a cast, say. Shapes must stay, and all arrays get one dtype.
    ///
    /// # Errors
    ///
    /// Fails if `change` does, or if its result does not fit the labels.
    pub fn map_values<W: BlockValues>(&self, mut change: impl FnMut(&V) -> Result<W>) -> Result<TensorBlock<W>> {
        let mut dtype = None;
        self.with_values(&mut |old| {
            let new = change(old)?;
            if new.shape() != old.shape() || dtype.get_or_insert_with(|| new.dtype().clone()) != new.dtype() {
                let (dtype, shape) = (new.dtype(), new.shape());
                let rule = "new values must keep their shape and share a dtype";
                return Err(err!(InvalidArgument, "{rule}, but {:?} became {dtype} of shape {shape:?}", old.shape()));
            }
            check_dtype(new.dtype()).map(|()| new)
        })
    }

    pub(super) fn lazy(&self) -> Result<Lazy> {
        self.with_values(&mut |values| Ok(values.lazy()))
    }

    /// Runs an operation on the lazy form of the block, and reads the result if these values are in memory.
    pub(super) fn lazily(&self, operation: impl FnOnce(Lazy) -> Result<Lazy>) -> Result<Self> {
        Ok(replace_all(&[operation(self.lazy()?)?], V::realize)?.remove(0))
    }
}

impl<V: BlockValues> TensorMap<V> {
    /// Does [`TensorBlock::map_values`] for each block.
    ///
    /// # Errors
    ///
    /// Fails if `change` does, or if its result does not fit the labels.
    pub fn map_values<W: BlockValues>(&self, mut change: impl FnMut(&V) -> Result<W>) -> Result<TensorMap<W>> {
        let blocks = self.map_blocks(|block| block.map_values(&mut change))?;
        Ok(TensorMap { info: self.info.clone(), ..TensorMap::new(self.keys.clone(), blocks)? })
    }

    /// As [`TensorBlock::lazily`], for each block.
    pub(super) fn lazily(&self, operation: impl Fn(Lazy) -> Result<Lazy>) -> Result<Self> {
        let blocks = self.map_blocks(|block| operation(block.lazy()?))?;
        Ok(self.with_blocks(self.keys.clone(), replace_all(&blocks, V::realize)?))
    }
}

impl TensorBlock<LazyTensor> {
    /// Reads the values and the gradients.
    ///
    /// # Errors
    ///
    /// Fails if there is not enough memory, or if a [read](crate#errors) fails.
    pub fn load(&self) -> Result<TensorBlock> {
        Ok(replace_all(std::slice::from_ref(self), |all| LazyTensor::load_all(all))?.remove(0))
    }

    /// Reads the values and the gradients into memory of yours; see [`TensorMap::load_with`].
    ///
    /// # Errors
    ///
    /// Fails if `allocate` does or returns another size, or if a [read](crate#errors) fails.
    pub fn load_with<M>(&self, allocate: impl FnMut(&DType, &[usize]) -> Result<M>) -> Result<TensorBlock>
    where
        M: AsRef<[u8]> + AsMut<[u8]> + Send + Sync + 'static,
    {
        Ok(replace_all(std::slice::from_ref(self), |all| read_into(all, allocate))?.remove(0))
    }
}

impl TensorMap<LazyTensor> {
    /// Reads the values and the gradients of all blocks, on all cores.
    ///
    /// # Errors
    ///
    /// Fails if there is not enough memory, or if a [read](crate#errors) fails.
    pub fn load(&self) -> Result<TensorMap> {
        Ok(self.with_blocks(self.keys.clone(), replace_all(&self.blocks, |all| LazyTensor::load_all(all))?))
    }

    /// Reads the values and the gradients into memory of yours, which the result keeps and does not copy.
    ///
    /// `allocate` is called on this thread with the dtype and the shape of each array: block by block, the values
    /// and then the gradients, depth first. It gives exactly the bytes of a row-major array, aligned for the dtype,
    /// that stay in place when their owner moves.
    ///
    /// # Errors
    ///
    /// Fails if `allocate` does or returns another size, or if a [read](crate#errors) fails.
    pub fn load_with<M>(&self, allocate: impl FnMut(&DType, &[usize]) -> Result<M>) -> Result<TensorMap>
    where
        M: AsRef<[u8]> + AsMut<[u8]> + Send + Sync + 'static,
    {
        Ok(self.with_blocks(self.keys.clone(), replace_all(&self.blocks, |all| read_into(all, allocate))?))
    }
}
