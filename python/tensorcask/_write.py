"""Saving and appending."""

import contextlib
import io
import operator
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self, TypedDict, Unpack

import numpy as np

from . import _background, _batches, _dim_names, _errors, _foreign, _native
from ._archive import Archive, Origin
from ._dim_names import DimNames
from ._foreign import is_instance
from ._frames import columns_of
from ._objects import is_arrow, is_xarray
from ._read import Limits, read_options
from ._steps import Globs, conversion, globs
from ._streams import Target, as_path, is_path, name_of

# For bytes and file objects, which have no extension to go by. It holds everything.
_DEFAULT_FORMAT = "cask"
Metadata = Mapping[Any, Any] | None
Attributes = Mapping[str, Mapping[str, Any]] | None
Compression = str | bool | None
ChunkShape = Sequence[int] | Literal["none"]
Chunks = ChunkShape | Mapping[str, ChunkShape | None] | None


class WriteOptions(TypedDict, total=False):
    """The rarer options of every write, which `save` describes."""

    attributes: Attributes
    format: str | None
    chunks: Chunks
    dim_names: DimNames
    byte_order: str | None
    max_shard_size: int | str | None
    direct: bool
    threads: int | None


def _chunk_shape(shape: Any) -> list[int] | None:
    if shape is None or (isinstance(shape, str) and shape == "none"):
        return None
    try:
        lengths = [operator.index(length) for length in shape]
    except TypeError:
        expected = 'a tuple of integers such as (64, 64), "none", or a dict of those by name'
        raise _errors.TypeError(f"chunks must be {expected}, not {shape!r}") from None
    if not all(0 < length < 2**63 for length in lengths):
        raise _errors.ValueError(f"chunks of {tuple(lengths)} cannot be; give a length of at least 1 for each axis")
    return lengths


def _chunk_rules(chunks: Chunks) -> list[tuple[str | None, list[int] | None]]:
    """Each shape, with the name or glob that it is for."""
    if chunks is None:
        return []
    if isinstance(chunks, Mapping):
        return [(str(name), _chunk_shape(shape)) for name, shape in chunks.items()]
    return [(None, _chunk_shape(chunks))]


def prepare(
    target: Any,
    compression: Compression,
    metadata: Metadata,
    sync: bool | None,
    waits: bool = True,
    /,
    *,
    attributes: Attributes = None,
    format: str | None = None,
    chunks: Chunks = None,
    dim_names: DimNames = None,
    byte_order: str | None = None,
    max_shard_size: int | str | None = None,
    direct: bool = False,
    threads: int | None = None,
    **unknown: object,
) -> tuple[Any, _native.WriteOptions]:
    """The target as a str or a file object, and the options for writing to it. It `waits` for earlier saves there."""
    if unknown:
        raise _errors.TypeError(f"unexpected keyword argument {min(unknown)!r}")
    path = as_path(target, "write")
    if path and waits:
        _background.wait_for(path)
    if path is None:
        format = format or _native.format_of_path(name_of(target)) or _DEFAULT_FORMAT
    if isinstance(compression, bool):
        compression = "auto" if compression else "none"
    return target if path is None else path, _native.WriteOptions(
        format=format,
        compression=compression,
        chunks=_chunk_rules(chunks),
        dim_names=_dim_names.rules(dim_names),
        byte_order=byte_order,
        metadata=dict(metadata or {}),
        attributes=[(name, _entries(name, entries)) for name, entries in (attributes or {}).items()],
        max_shard_size=max_shard_size,
        sync=sync,
        direct=direct,
        threads=threads,
    )


_DEFAULT_OPTIONS = prepare("", None, None, None)[1]


def _entries(name: str, entries: object) -> dict[str, Any]:
    if not isinstance(entries, Mapping) or not all(isinstance(key, str) for key in entries):
        raise _errors.TypeError(
            f'the attributes of {name!r} must be a dict with str keys, as in attributes={{"t": {{"units": "K"}}}}'
        )
    return dict(entries)


def _with_own_metadata(obj: object, metadata: Metadata) -> tuple[object, Metadata]:
    """An Arrow table as its arrays, with its metadata under the caller's."""
    if not is_arrow(obj):
        return obj, metadata
    arrays, own = _native.from_arrow(obj)
    return arrays, {**own, **(metadata or {})}


def _from_xarray(options: _native.WriteOptions, target: Any, obj: object) -> object:
    """What to write for `obj`. For xarray's objects and pandas' frames, that depends on the format."""
    is_frame = is_instance(obj, "pandas", "DataFrame")
    format = options.format_for(target if isinstance(target, str) else "") if is_frame or is_xarray(obj) else None
    if format is None:
        return obj
    if is_frame:
        return columns_of(obj) if format[0] == "parquet" else obj
    from ._xarray_save import to_saved

    return to_saved(obj, *format)


def _casts(obj: object, dtype: Any, lossy: bool) -> _native.Conversion | None:
    return None if dtype is None else conversion(dtype=dtype, lossy=lossy, strict=isinstance(obj, Archive))


def _put(
    options: _native.WriteOptions, target: Any, obj: object, appends: bool, casts: _native.Conversion | None = None
) -> None:
    """An open file is converted, which keeps its tree and its metadata, and may leave nothing out."""
    obj = _from_xarray(options, target, obj)
    if casts is not None and isinstance(obj, Archive):
        _errors._warn(options.convert(casts, [obj._origin.archive], target, appends))
    elif casts is not None:
        _errors._warn(options.put_converted(casts, target, obj, appends))
    elif isinstance(obj, Archive):
        unchanged = _native.Conversion(strict=True)
        options.convert(unchanged, [obj._origin.archive], target, appends)
    elif appends:
        options.append(target, obj)
    else:
        options.save(target, obj)


def save(
    path: Target,
    obj: object,
    compression: Compression = None,
    metadata: Metadata = None,
    sync: bool | None = None,
    *,
    dtype: Any = None,
    lossy: bool = False,
    **options: Unpack[WriteOptions],
) -> None:
    """Writes an array, or dicts and lists of arrays and scalars, in the format that the extension names.

    The path holds its old contents or the new ones, whatever happens. What the format cannot hold is refused before a
    byte is written. Arrays of any layout are read where they lie, so no other thread may change them meanwhile.

    >>> tc.save("mask.npz", {"mask": np.zeros((100, 100), bool)}, compression="deflate")
    >>> np.load("mask.npz")["mask"].shape
    (100, 100)

    Args:
        path: A path, or a binary file object, which is written from its position on.
        obj: Arrays may be NumPy's, torch's, lazy tensors, or anything with DLPack or the buffer protocol. An open
            `Archive` or an Arrow table brings its metadata; `dict(archive)` and `from_arrow(table)` leave that out.
            xarray's Dataset, DataArray and DataTree bring their coordinates and attributes (docs/xarray.md).
            Dask's, h5py's, Zarr's and other arrays that can be sliced are read a piece at a time.
        compression: "auto" (or True), "max", "none", or a codec with an optional level, such as "deflate:9".
        metadata: What the file is to say about itself.
        sync: Whether to wait until the data is on the disk. By default that is done when a file is replaced.
        dtype: Casts floating tensors as they are written, as in `load`; so does a dict of types by glob.
        lossy: Allows a cast that overflows, saturates, truncates or flushes most of a tensor to zero.
        attributes: By the name of a tensor or a group, a dict of what is to be said about it, such as its units. Lazy
            tensors bring their own; a format without attributes leaves those out with a `LossWarning`.
        format: The format, whatever the extension. For a file object without a telling name, the default is "cask".
        chunks: Stores tensors as grids of chunks of this shape, so that any box of one is read without the rest. A
            tuple applies to the tensors of its rank, a dict to those that match its names or globs. Other tensors keep
            the chunks that they are stored in, unless it says "none".
        dim_names: Names the axes. A tuple such as ("time", "x") applies to the tensors of its rank, a dict to those
            that match its names or globs. Other tensors keep the names that they were read with, unless it says "none".
        byte_order: One of "little" (the default), "big" and "native". Only Hpt files can be big-endian.
        max_shard_size: Splits the tensors among files of at most this many bytes, or such as "2GB", with an index.
        direct: Writes straight to the target, for mounts that cannot rename. A failure then destroys the old file,
            and nothing may have it open or mapped.
        threads: The most threads to use; by default one a core. The bytes written do not depend on it.
    """
    has_options = options or not (compression is None and metadata is None and sync is None and dtype is None)
    if type(obj) is np.ndarray and is_path(path) and not has_options:
        # Small arrays are saved in loops, so they are spared the general rules.
        name = os.fsdecode(path)
        _background.wait_for(name)
        return _DEFAULT_OPTIONS.save(name, obj)
    obj, metadata = _with_own_metadata(obj, metadata)
    target, native = prepare(path, compression, metadata, sync, **options)
    _put(native, target, obj, appends=False, casts=_casts(obj, dtype, lossy))


def dumps(
    obj: object,
    format: str = _DEFAULT_FORMAT,
    compression: Compression = None,
    metadata: Metadata = None,
    *,
    dtype: Any = None,
    lossy: bool = False,
    attributes: Attributes = None,
    chunks: Chunks = None,
    dim_names: DimNames = None,
    byte_order: str | None = None,
    threads: int | None = None,
) -> bytes:
    """The bytes of the file that `save` would write.

    >>> tc.dumps(np.arange(3), "npy")[1:6]
    b'NUMPY'
    """
    obj, metadata = _with_own_metadata(obj, metadata)
    _, native = prepare(
        "",
        compression,
        metadata,
        None,
        attributes=attributes,
        format=format,
        chunks=chunks,
        dim_names=dim_names,
        byte_order=byte_order,
        threads=threads,
    )
    if dtype is None and not isinstance(obj, Archive):
        return native.dumps(_from_xarray(native, "", obj))
    _put(native, written := io.BytesIO(), obj, appends=False, casts=_casts(obj, dtype, lossy))
    return written.getvalue()


def append(
    path: Target,
    obj: object,
    compression: Compression = None,
    metadata: Metadata = None,
    sync: bool | None = None,
    *,
    stack: bool = False,
    dtype: Any = None,
    lossy: bool = False,
    replace: Globs = None,
    limits: Limits = None,
    **options: Unpack[WriteOptions],
) -> None:
    """Adds to a file, or creates it. The other arguments are those of `save`.

    An array whose name the file has adds its rows to that tensor, and so does a lone array to a file's only one. A list
    of scalars grows likewise, and other names are added. A scalar that differs from the file's is refused, unless
    `replace` has its name or a glob for it; whatever `replace` names is overwritten. `limits` are those of `load`.

    With `stack=True`, `obj` is one step of a time series (docs/time-series.md): each array gets a new first axis,
    "time", and each scalar becomes a series. A step must have all series of the file, with their dtypes and shapes.
    `dim_names` may leave out the new axis, or give it another name.

    Appenders to one path wait for each other. A file object must be readable and seekable too, and is written anew; if
    that fails, its old contents are written back.

    >>> for step in range(3):
    ...     tc.append("log.npy", np.full((1, 2), step))
    >>> np.load("log.npy").tolist()
    [[0, 0], [1, 1], [2, 2]]
    """
    obj, metadata = _with_own_metadata(obj, metadata)
    target, native = prepare(path, compression, metadata, sync, **options)
    with updating(target) as place:
        if is_xarray(obj) and (format := native.format_for(place)):
            from ._xarray_append import to_appended, to_step

            if not stack:
                obj = to_appended(obj, place, format, globs(replace), casts=dtype is not None)
            elif options.get("dim_names") is None:
                obj, stack = to_step(obj, place, format, globs(replace))
            else:
                raise _errors.ValueError("a step from xarray has its dimension names, so leave out dim_names")
        native = native.appending(globs(replace), dict(limits or {}), stack)
        _put(native, place, obj, appends=True, casts=_casts(obj, dtype, lossy))


def truncate(
    path: Target, steps: int, sync: bool | None = None, *, format: str | None = None, limits: Limits = None
) -> None:
    """Keeps the first `steps` of each series that `append(stack=True)` has written, to go on from a restart point.

    Coordinates and all else that is no series stay. Whatever happens, the file has either all of its old steps or just
    these. It is an error if a series has fewer. The other arguments are those of `append`.

    >>> tc.save("run.cask", {"x": np.arange(3)})
    >>> for step in range(3):
    ...     tc.append("run.cask", {"u": np.ones(3), "step": step}, stack=True)
    >>> tc.truncate("run.cask", 2)
    >>> {name: lazy.shape for name, lazy in tc.open("run.cask").items()}
    {'x': (3,), 'u': (2, 3), 'step': (2,)}
    """
    if not 0 <= operator.index(steps) < 2**63:
        raise _errors.ValueError(f"steps is the number of steps to keep, so it cannot be {steps}")
    target, native = prepare(path, None, None, sync, format=format)
    with updating(target) as place:
        native.appending([], dict(limits or {}), False).truncate(place, steps)


@contextlib.contextmanager
def updating(target: Any) -> Iterator[str]:
    """A path at which to change `target`: itself, or a copy of the file object that replaces its contents after."""
    if isinstance(target, str):
        yield target
        return
    if not (hasattr(target, "seekable") and target.seekable() and target.readable()):
        raise _errors.ValueError('appending needs a file object that can read and seek; open it with "r+b"')
    with tempfile.TemporaryDirectory() as folder:
        path = _stand_in(folder, target)
        with tempfile.TemporaryFile() as old:
            target.seek(0)
            shutil.copyfileobj(target, old)
            if old.tell():
                with open(path, "wb") as copy:
                    _refill(copy, old)
            yield path
            try:
                with open(path, "rb") as new:
                    _refill(target, new)
            except BaseException:
                _refill(target, old)
                raise


def _refill(file: Any, contents: Any) -> None:
    contents.seek(0)
    file.seek(0)
    file.truncate()
    _native.copy_stream(contents, file)


def _stand_in(folder: str, file: object) -> str:
    """A path in `folder` with the stem of the file object, after which a lone tensor is named."""
    return os.path.join(folder, (os.path.basename(name_of(file)).partition(".")[0] or "data") + ".tmp")


class Writer:
    """Writes a file a piece at a time, with only sparse pieces held in memory. The arguments are those of `save`.

    Nothing appears at the path before `commit` or `close`. A kill, or leaving the `with` block by an exception, leaves
    the file of the last commit, or else the old one. With `append=True`, the writer adds to the file that is there.

    >>> with tc.Writer("features.npz") as writer:
    ...     writer.add("mean", np.zeros(4))
    ...     for batch in range(3):
    ...         writer.append("x", np.full((2, 4), batch))
    >>> writer = tc.Writer("features.npz")
    >>> writer.abort()  # Or writer.close(), which would replace the file.
    >>> tc.open("features.npz")["x"].shape
    (6, 4)
    >>> with tc.Writer("log.cask", append=True) as writer:
    ...     writer.append({"loss": np.array([0.5, 0.25]), "note": ["start", "lower rate"]})
    ...     writer.commit()
    ...     tc.load("log.cask")["note"].tolist()
    ['start', 'lower rate']
    """

    # The process that has yet to close it.
    _owner: int | None = None

    def __init__(
        self,
        path: Target,
        compression: Compression = None,
        metadata: Metadata = None,
        sync: bool | None = None,
        *,
        append: bool = False,
        **options: Unpack[WriteOptions],
    ) -> None:
        with _foreign.sharing():
            target, native = prepare(path, compression, metadata, sync, **options)
        self._staging: tuple[tempfile.TemporaryDirectory[str], Any] | None = None
        if not isinstance(target, str):
            if options.get("max_shard_size") is not None:
                raise _errors.ValueError("shards can only be written to a path")
            if append:
                raise _errors.ValueError("a Writer appends only to a path; tensorcask.append takes a file object")
            self._staging = (tempfile.TemporaryDirectory(), target)
            target = _stand_in(self._staging[0].name, target)
        # The working directory may change before the file is written.
        self._path = _native.absolute_path(target)
        self._writer = native.create(self._path, append)
        self._owner = os.getpid()
        goes_on = append and (os.path.isfile(self._path) or os.path.isdir(self._path))
        stored = Archive(Origin(self._path, "numpy", None, read_options(None, False))) if goes_on else {}
        self._tables = _batches.Tables(stored)
        self._has_committed = self._has_changed = False

    def add(self, name: str, obj: object) -> None:
        """Adds an array, a scalar, or dicts and lists of them under a new name. The array is free again at once."""
        self._writer.add(name, obj)
        self._has_changed = True

    def append(self, name: str | Mapping[str, Any], rows: object = None) -> None:
        """Adds rows to the tensor called `name`, or starts it. The dtype and all other axes must stay the same.

        Rows are an array, or a list of strings or numbers. A dict of those adds to each of its names, or after an
        error to none. They must have one length, and come together each time. With `append=True`, so must the
        tensors of their group that have as many rows in the file.
        """
        batch = _batches.as_batch(name, rows)
        with self._tables.adding(batch, batch is name) as arrays:
            self._writer.append(arrays)
        self._has_changed = True

    def commit(self) -> None:
        """Puts all that was added into the file, where it survives a kill. Writing can go on.

        .cask, .npy and Zarr grow in place. Other formats are written anew each time.
        """
        if self._staging:
            raise _errors.ValueError("a file object is written only once, by close; commit needs a path")
        self._writer.commit()
        self._has_committed, self._has_changed = True, False

    def close(self) -> None:
        """Writes the file and puts it in place. Later calls do nothing."""
        self._end(keep=True)

    def abort(self) -> None:
        """Throws away all that was added since the last commit, and leaves the file as it is."""
        self._end(keep=False)

    def _end(self, keep: bool) -> None:
        staging, self._staging, self._owner = self._staging, None, None
        with staging[0] if staging else contextlib.nullcontext():
            self._writer.close(keep)
            if staging and keep:
                with open(self._path, "rb") as written:
                    _native.copy_stream(written, staging[1])

    def __del__(self) -> None:
        if self._owner == os.getpid() and (self._has_changed or not self._has_committed):
            what = "nothing was written" + " after the last commit" * self._has_committed
            _errors._warn([f"{self._path}: {what}, since the Writer was not closed"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._end(keep=kind is None)
