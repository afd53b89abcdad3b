"""Tensors that are read only when indexed, and then only as far as needed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _dlpack, _errors, _foreign, _native, _views
from ._frameworks import Delivery
from ._indexing import select, select_orthogonally
from ._out import read_into
from ._views import Step

if TYPE_CHECKING:
    from ._archive import Origin

# Iteration reads rows in batches of about this many bytes.
_BATCH_BYTES = 4 << 20
# Copying a smaller part of a tensor is faster than giving it a mapping of its own.
_MIN_MAPPED_BYTES = 64 << 10
_INT64 = np.dtype(np.int64)
_MUST_BE_READ = "the tensor must be read into new memory; only plainly stored ones are viewed"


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
    >>> x.T.shape, x.reshape(2, -1, 3).transpose(1, 0, 2).shape, x.view[:, :2]
    ((4, 3), (2, 2, 3), <LazyTensor 'x': int8 (3, 2)>)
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

    @property
    def view(self) -> _Viewer:
        """`view[index]` is the part that `index` selects, still unread.

        `view(dtype)` is the same bytes as another dtype of the same size. NumPy saves bfloat16 as `V2`, for one.
        """
        return _Viewer(self)

    @property
    def T(self) -> LazyTensor:
        """The tensor with its axes reversed, still unread."""
        return self.transpose()

    def transpose(self, *axes: Any) -> LazyTensor:
        """The tensor with its axes in this order, still unread. As in NumPy, name every axis, or none to reverse."""
        return self._after(("permute", _views.permutation(axes, repr(self._name), self.shape)))

    def reshape(self, *shape: Any) -> LazyTensor:
        """The same elements in row-major order under another shape, still unread. One length may be -1."""
        return self._after(("reshape", _views.new_shape(shape, repr(self._name), self.shape)))

    def _after(self, step: Step) -> LazyTensor:
        return LazyTensor(_views.apply_step(self._handle, step), self._origin, self._name, (*self._steps, step))

    def _sources(self) -> Iterator[Any]:
        """This tensor, and the lazy tensors and arrays that have been joined to it."""
        yield self
        for method, argument in self._steps:
            for part in [*argument[0], *argument[1]] if method == "concatenate" else ():
                yield from part._sources() if isinstance(part, LazyTensor) else [part]

    def _may_share_memory(self) -> bool:
        """Whether an array of the caller's may be what the tensor is read from."""
        return any(not isinstance(source, LazyTensor) or source._origin.mmap for source in self._sources())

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
        read_into(part, out, self._may_share_memory())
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

    def __dask_tokenize__(self) -> str:
        """Dask's name for the tensor, which stays until the file changes. No element is read for it."""
        from ._dask import token_of

        return token_of(self)

    def __getitem__(self, index: Any) -> Any:
        how = self._origin.delivery
        if type(index) is np.ndarray and index.dtype is _INT64 and index.ndim == 1 and index.flags.aligned:
            # Batches of rows are asked for in loops, so they are spared the general rules.
            rows = _native.take_rows(self._handle, index)
            return rows if how.wrap is None else how.wrap(rows)
        if how.wrap is None and (part := self._handle.load_slice(index, how.views)) is not None:
            return part if part.ndim else part[()]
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


def concatenate(tensors: Iterable[Any], axis: int = 0) -> LazyTensor:
    """Joins lazy tensors along an axis, without reading them. They may come from different files.

    Arrays may be among them, and are read where they lie when the result is. All have one dtype. The result has the
    name, the attributes and the framework of the first lazy tensor.

    >>> tc.save("attention.npz", {"q": np.zeros((2, 3)), "k": np.ones((1, 3))})
    >>> file = tc.open("attention.npz")
    >>> tc.save("fused.npz", {"qk": tc.concatenate([file["q"], file["k"]])})
    >>> tc.load("fused.npz")["qk"][:, 0].tolist()
    [0.0, 0.0, 1.0]
    """
    if hasattr(tensors, "shape") or not isinstance(tensors, Iterable):
        raise _errors.TypeError(f"concatenate takes a list of tensors, not one {type(tensors).__name__}")
    parts = list(tensors)
    first = next((at for at, part in enumerate(parts) if isinstance(part, LazyTensor)), None)
    if first is None:
        raise _errors.TypeError("concatenate needs at least one lazy tensor, such as tc.open(path)[name]")
    handles = []
    for at, part in enumerate(parts):
        if isinstance(part, LazyTensor):
            handles.append((repr(part.name), part._handle))
        else:
            # A torch tensor must not be resized under the result.
            with _foreign.sharing():
                handles.append((f"the array at position {at}", _native.Lazy.of_array(part)))
    axis = _views.checked_axis(axis, handles[0][0], handles[0][1].shape)
    _views.check_joinable(handles, axis)
    joined, own = _native.Lazy.concatenate([handle for _, handle in handles], axis), parts[first]
    step = ("concatenate", (parts[:first], parts[first + 1 :], axis))
    return LazyTensor(joined, own._origin, own._name, (*own._steps, step))


class _Viewer:
    """What `LazyTensor.view` returns."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor = tensor

    def __call__(self, dtype: Any) -> LazyTensor:
        if isinstance(dtype, int) or (isinstance(dtype, tuple) and all(isinstance(it, int) for it in dtype)):
            raise _errors.TypeError(f"view takes a dtype, as in NumPy; for a shape, call reshape({dtype})")
        return self._tensor._after(("reinterpret", dtype))

    def __getitem__(self, index: Any) -> LazyTensor:
        # The step outlives the call, and the caller may change a list of indices.
        return self._tensor._after(("select", deepcopy(index)))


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
