"""Tensors that are read only when indexed, and then only as far as needed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _dlpack, _errors, _native
from ._frameworks import Delivery
from ._indexing import select, select_orthogonally
from ._out import read_into

if TYPE_CHECKING:
    from ._archive import Origin

# Iteration reads rows in batches of about this many bytes.
_BATCH_BYTES = 4 << 20
# Copying a smaller part of a tensor is faster than giving it a mapping of its own.
_MIN_MAPPED_BYTES = 64 << 10
_INT64 = np.dtype(np.int64)
_MUST_BE_READ = "the tensor must be read into new memory; only plainly stored ones are viewed"
# A method of `_native.Lazy` that changes the dtype, and its argument.
Step = tuple[str, Any]


def with_scalars(attributes: dict[Any, Any]) -> dict[Any, Any]:
    """Attributes in which an array without axes is a NumPy scalar, as in h5py and netCDF4."""
    return {key: it[()] if isinstance(it, np.ndarray) and it.ndim == 0 else it for key, it in attributes.items()}


class LazyTensor:
    """A tensor in an open file. It indexes like a NumPy array, and reads just what the index selects.

    It keeps its file open, can be saved without being loaded, and pickles as a reference to the file. A read
    raises an `OSError` if the file has been written to in place since it was opened; see `Archive`.

    >>> tc.save("x.npy", np.arange(12, dtype=np.int8).reshape(3, 4))
    >>> x = tc.open("x.npy")["x"]
    >>> x.name, x.dtype, x.shape, x.ndim, x.size, x.nbytes, x.dim_names
    ('x', dtype('int8'), (3, 4), 2, 12, 12, None)
    >>> x[[2, 0], ::2].tolist()
    [[8, 10], [0, 2]]
    >>> x[[2, 0], [1, 3]].tolist(), x.oindex[[2, 0], [1, 3]].tolist()
    ([9, 3], [[9, 11], [1, 3]])
    >>> x.chunks, x.fill_value, x.attrs
    (None, None, {})
    >>> x.astype("float32").read(1, out=np.empty(4, np.float32))
    array([4., 5., 6., 7.], dtype=float32)
    >>> x.view("uint8").dtype, x.tobytes() == bytes(range(12))
    (dtype('uint8'), True)
    >>> int(x.to_dask().sum())
    66
    """

    __slots__ = ("__weakref__", "_handle", "_name", "_origin", "_steps")

    def __init__(self, handle: _native.Lazy, origin: Origin, name: str, steps: tuple[Step, ...] = ()) -> None:
        self._handle, self._origin, self._name, self._steps = handle, origin, name, steps

    @property
    def name(self) -> str:
        """The tensor's name in its file."""
        return self._name

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._handle.shape

    @property
    def dtype(self) -> Any:
        """The NumPy dtype. For packed types that no array can have, their name, such as "q4_k"."""
        return self._handle.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take without compression."""
        return self._handle.nbytes

    @property
    def dim_names(self) -> tuple[str, ...] | None:
        """The names of the axes, if the file gives any."""
        names = self._handle.dim_names
        return None if names is None else tuple(names)

    @property
    def attrs(self) -> dict[str, Any]:
        """The tensor's attributes, as a new dict. Those of a file's lone tensor are the file's metadata."""
        return with_scalars(self._origin.archive.attributes_of(self._name))

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of the chunks that the tensor is stored in, or None if it has no regular grid of them."""
        chunks = self._handle.chunks
        return None if chunks is None else tuple(chunks)

    @property
    def fill_value(self) -> Any:
        """The NumPy scalar that stands for elements that were never written, or None if the file names none."""
        value = self._handle.fill_value
        return None if value is None else value.load(Delivery())[()]

    @property
    def oindex(self) -> _OrthogonalIndexer:
        """Indexes as in Zarr: each array of integers or bools selects along its own axis, whatever the others do."""
        return _OrthogonalIndexer(self)

    def astype(self, dtype: Any) -> LazyTensor:
        """The tensor as another dtype, still unread. This also dequantizes."""
        return self._after(("cast", dtype))

    def view(self, dtype: Any) -> LazyTensor:
        """The same bytes as another dtype of the same size, still unread. NumPy saves bfloat16 as `V2`, for one."""
        return self._after(("reinterpret", dtype))

    def _after(self, step: Step) -> LazyTensor:
        handle = getattr(self._handle, step[0])(step[1])
        return LazyTensor(handle, self._origin, self._name, (*self._steps, step))

    def read(self, index: Any = ..., *, out: Any = None) -> Any:
        """Reads the tensor, or the part that `index` selects, into a new array or into `out`, which is returned.

        `out` has exactly the right shape and dtype. It is a NumPy array, a torch tensor, a writable buffer, or an array
        that can be assigned to, such as h5py's, Zarr's or CuPy's. One that is row-major and in main memory is filled
        without a copy, unless the file is mapped: then `out` might be a view of it. A failed read leaves `out` partly
        filled.
        """
        part = select(self._handle, index)
        if out is None:
            how = self._origin.delivery
            if how.writable_views and part.nbytes < min(self.nbytes, _MIN_MAPPED_BYTES):
                how = Delivery(wrap=how.wrap)
            return part.load(how)
        read_into(part, out, self._origin.mmap)
        return out

    def tobytes(self) -> bytes:
        """The elements in row-major order, little-endian; of a packed or quantized dtype, the blocks as stored."""
        return self._handle.tobytes()

    def to_dask(self, chunks: Any = "auto") -> Any:
        """A Dask array whose chunks the workers read themselves, from the same path or URL.

        By default its chunks are whole multiples of the file's, of about Dask's `array.chunk-size`. A size such as
        "32MiB" sets another target, and anything else that Dask takes for `chunks` is used as it is.
        """
        from ._dask import from_lazy

        return from_lazy(self, chunks)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is np.ndarray and index.dtype is _INT64 and index.ndim == 1 and index.flags.aligned:
            # Batches of rows are asked for in loops, so they are spared the general rules.
            rows, wrap = _native.take_rows(self._handle, index), self._origin.delivery.wrap
            return rows if wrap is None else wrap(rows)
        return _scalar_if_due(self.read(index), index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """The whole tensor, for `np.asarray`."""
        views = self._origin.mmap and not copy
        if views or copy is not False:
            array = self._handle.load(Delivery(views))
            if copy is not False or not array.flags.writeable:
                return np.asarray(array, dtype, copy=False if copy is False else None)
        raise _errors.ValueError(f"{_MUST_BE_READ}, with mmap=True")

    def __buffer__(self, flags: int, /) -> memoryview:
        """The whole tensor, for `memoryview` in Python 3.12 and later."""
        return self.__array__().data

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The whole tensor, for any library's `from_dlpack`.

        A view of a mapped file is marked read-only. Some consumers ignore that, so it has a mapping of its own.
        """
        if copy is None and (max_version is None or max_version[0] < 1):
            # The legacy form has no such mark.
            copy = True
        array = None if copy else self._handle.private_view()
        if array is None:
            if copy is False:
                raise BufferError(f"{_MUST_BE_READ}, if they are aligned in a file that is mapped with mmap=True")
            array = self._handle.load(Delivery())
        return _dlpack.export(array, array.flags.writeable, stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        """Main memory."""
        return _dlpack.CPU

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        data = _native.ArrowData(self._handle, self._origin.mmap)
        return data.schema(), data.array()

    def __len__(self) -> int:
        if not self.shape:
            raise _errors.TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        rows = max(1, len(self) * _BATCH_BYTES // max(self.nbytes, 1))
        return (row for start in range(0, len(self), rows) for row in self[start : start + rows])

    def __repr__(self) -> str:
        return f"<LazyTensor {self._name!r}: {self._handle.dtype_name} {self.shape}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._origin, self._name, self._steps, (self._handle.dtype_name, self.shape))


class _OrthogonalIndexer:
    """What `LazyTensor.oindex` returns."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor = tensor

    def __getitem__(self, index: Any) -> Any:
        part = select_orthogonally(self._tensor._handle, index)
        return _scalar_if_due(part.load(self._tensor._origin.delivery), index)


def _scalar_if_due(result: Any, index: Any) -> Any:
    """NumPy returns one element as a scalar, unless the index has an ellipsis."""
    if isinstance(result, np.ndarray) and result.ndim == 0:
        items = index if isinstance(index, tuple) else (index,)
        return result if any(item is ... for item in items) else result[()]
    return result


def _reopen(origin: Origin, name: str, steps: tuple[Step, ...], expected: tuple[str, tuple[int, ...]]) -> LazyTensor:
    handle = origin.archive.outline(name)
    if isinstance(handle, _native.Lazy):
        tensor = LazyTensor(handle, origin, name)
        for step in steps:
            tensor = tensor._after(step)
        if (tensor._handle.dtype_name, tensor.shape) == expected:
            return tensor
    raise _errors.ValueError(f"{origin.name}: {name!r} is no longer the {expected[0]} {expected[1]} that was pickled")
