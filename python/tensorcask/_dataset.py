"""Datasets: the rows of any file, and WebDataset shards, in which adjacent members named `key.field` are a sample."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self, SupportsIndex, TypeAlias, TypedDict, Unpack

import numpy as np

from . import _errors, _native
from ._archive import Archive
from ._frameworks import Framework, delivery
from ._lazy import LazyTensor
from ._read import Limits, read_options
from ._row_order import DEFAULT_BUFFER_SIZE, windows_for
from ._rows import Indices, Table, is_tensor_file, paths_of
from ._steps import Globs, globs
from ._streams import Path, Readable, as_path
from ._write import prepare

Patterns: TypeAlias = Path | Iterable[Path]
Sample: TypeAlias = dict[str, Any]
RowSource: TypeAlias = Patterns | Archive | LazyTensor | Mapping[str, Any]
# Iteration reads rows in batches of about this many bytes, unless they lie in chunks.
_BATCH_BYTES = 4 << 20


class ShardOptions(TypedDict, total=False):
    """How shards are read, which `samples` describes."""

    decode: bool
    decoders: Mapping[str, Callable[[bytes], Any]] | None
    skip_damaged: bool
    framework: Framework
    verify: bool
    void_as: Any
    limits: Limits


class Reading(NamedTuple):
    """`dataset.rs` reads it."""

    shuffle: int
    seed: int
    decode: bool
    decoders: list[tuple[str, Callable[[bytes], Any]]]
    skip_damaged: bool
    wrap: Callable[[Any], Any] | None


def at_least(least: int, **numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None and not hasattr(number, "__index__"):
            raise _errors.TypeError(f"{name} must be an integer, not {number!r}")
        if number is not None and (isinstance(number, bool) or operator.index(number) < least):
            raise _errors.ValueError(f"{name} must be a number of at least {least}, not {number!r}")


def as_patterns(shards: Any) -> list[str]:
    if hasattr(shards, "read"):
        raise _errors.TypeError("a file object can be read only once; pass paths, or stream it with samples()")
    is_one = isinstance(shards, str | bytes | os.PathLike) or not isinstance(shards, Iterable)
    items = [shards] if is_one else list(shards)
    if odd := [item for item in items if not isinstance(item, str | bytes | os.PathLike)]:
        raise _errors.TypeError(f"expected a path or a list of paths, not {type(odd[0]).__name__}")
    return list(map(os.fsdecode, items))


def open_shards(
    source: Any,
    shuffle: int = 0,
    seed: int = 0,
    *,
    decode: bool = True,
    decoders: Mapping[str, Callable[[bytes], Any]] | None = None,
    skip_damaged: bool = False,
    framework: Framework = "numpy",
    verify: bool = True,
    void_as: Any = None,
    limits: Limits = None,
) -> _native.Shards:
    shuffle = shuffle or 0
    at_least(0, shuffle=shuffle, seed=seed)
    if decoders and not decode:
        raise _errors.ValueError("decode=False turns off your decoders too; pass one or the other")
    hooks = [(ending.lower().lstrip("."), decoder) for ending, decoder in (decoders or {}).items()]
    if gzipped := [ending for ending, _ in hooks if ending.split(".")[-1] == "gz"]:
        raise _errors.ValueError(f"decoders get inflated bytes, so leave the gz out of {gzipped[0]!r}")
    reading = Reading(shuffle, seed, decode, hooks, skip_damaged, delivery(framework, None, False, False).wrap)
    is_file = hasattr(source, "read") and as_path(source, "read") is None
    options = _native.OpenOptions(**read_options(None, False, verify=verify, void_as=void_as, limits=limits))
    return _native.Shards(source if is_file else as_patterns(source), options, reading)


class Samples:
    """The iterator that `samples` gives. Threads may share it.

    >>> with tc.ShardWriter("train-%d.tar", max_samples=2) as writer:
    ...     writer.write_rows({"x": np.eye(3), "cls": np.arange(3)})
    >>> samples = tc.samples("train-{0..1}.tar", skip_damaged=True)
    >>> next(samples)["cls"], samples.skipped
    (0, 0)
    """

    __slots__ = ("_samples",)

    def __init__(self, samples: _native.Samples) -> None:
        self._samples = samples

    @property
    def skipped(self) -> int:
        """How often damage has been skipped so far."""
        return self._samples.skipped

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Sample:
        return next(self._samples)


def samples(
    shards: Patterns | Readable,
    batch_size: int | None = None,
    *,
    shuffle: int = 0,
    seed: int = 0,
    epoch: int = 0,
    **options: Unpack[ShardOptions],
) -> Samples:
    """Iterates once over the samples of tar shards, which may be compressed with gzip, bzip2, xz or zstd.

    A sample is a dict with `__key__`, `__url__` and its fields, decoded by their extension: npy, npz, ten, safetensors,
    pth, cls, txt and json, also under `.gz`. Other fields are bytes. No pickle and no command is ever run. Damage
    raises an error that names the shard and the member; with `skip_damaged`, the iterator's `skipped` counts it.
    A shard in which the members of a sample are not adjacent is always an error.

    >>> with tc.ShardWriter("train-%d.tar", max_samples=2) as writer:
    ...     writer.write_rows({"x": np.eye(3), "cls": np.arange(3)})
    >>> [batch["x.npy"].shape for batch in tc.samples("train-{0..1}.tar", 2, shuffle=100)]
    [(2, 3), (1, 3)]

    Args:
        shards: A pattern such as "train-{000..099}.tar", a wids index, a list of those, "-" for standard input, or a
            binary file object.
        batch_size: Returns batches instead: arrays and numbers are stacked, the rest are lists. The last may be short.
        shuffle: Shuffles the shards, and their samples within a buffer of this many.
        seed: With `epoch`, decides the shuffled order.
        epoch: Each has an order of its own.
        decode: False gives each field as the bytes that the shard has.
        decoders: Your functions for fields or their endings, such as {"jpg": f}. They come before the built-in ones.
        skip_damaged: Goes on after damage, with a `LossWarning`: a bad field costs its sample, and a bad shard the rest
            of that shard.
        framework: As in `load`, as are `verify`, `void_as` and `limits`.
    """
    at_least(1, batch_size=batch_size)
    at_least(0, epoch=epoch)
    return Samples(open_shards(shards, shuffle, seed, **options).samples(epoch, batch_size))


class Dataset:
    """The rows of tensors that share a first axis, or the samples of uncompressed tar shards, with random access.

    `dataset[i]` is a dict by name, and a slice, a list of numbers or a mask gives a batch. Only those rows are read.
    It is a map-style dataset for torch's DataLoader, though `tensorcask.torch.RowDataset` is faster.

    >>> tc.save("train.npz", {"x": np.eye(3), "y": np.arange(3)})
    >>> dataset = tc.Dataset("train.npz")
    >>> len(dataset), dataset[-1]["x"], dataset[[2, 0]]["y"]
    (3, array([0., 0., 1.]), array([2, 0]))
    >>> with tc.ShardWriter("train-%d.tar", max_samples=2) as writer:
    ...     writer.write_rows({"x": np.eye(3), "cls": np.arange(3)})
    >>> tc.Dataset("train-{0..1}.tar")[[2, 0]]["cls"]
    array([2, 0])

    Args:
        shards: A file of any format, a pattern such as "part-{0..9}.parquet", or a list of those. Files with the same
            names follow each other, as do `x-0.npy` and `x-1.npy`; others lie side by side. It may also be an open
            file, or a dict that gives each name its paths, lazy tensors or arrays.
        only: Names or globs of the tensors to serve. Scalars are left out anyway.
        exclude: Names or globs to leave out.
        **options: Those of `samples`. `decode`, `decoders` and `skip_damaged` are for tar shards, whose headers are
            read at once unless a wids index states the numbers of samples.
    """

    def __init__(
        self, shards: RowSource, *, only: Globs = None, exclude: Globs = None, **options: Unpack[ShardOptions]
    ) -> None:
        if unknown := sorted(options.keys() - ShardOptions.__annotations__.keys()):
            raise _errors.TypeError(f"unexpected keyword argument {unknown[0]!r}")
        source = shards if isinstance(shards, LazyTensor | Mapping) else as_patterns(shards)
        chosen = {"only": only, "exclude": exclude}
        chosen = {name: globs(it) for name, it in chosen.items() if it is not None}
        self.__setstate__((source, {**options, **chosen}))

    def __getstate__(self) -> tuple[Any, dict[str, Any]]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, dict[str, Any]]) -> None:
        self._arguments = source, options = arguments
        paths = paths_of(source) if isinstance(source, list) else None
        are_shards = paths is not None and not (paths and is_tensor_file(paths[0]))
        for name in ("only", "exclude") if are_shards else ("decode", "decoders", "skip_damaged"):
            if name in options:
                raise _errors.TypeError(f"{name}= is {'not' if are_shards else 'only'} for tar shards")
        self._rows = open_shards(source, **options).dataset() if are_shards else Table(paths or source, **options)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Sample]:
        rows = self._rows
        if not isinstance(rows, Table):
            return map(rows.sample, range(len(self)))
        windows = windows_for(rows, _native.size_in_bytes("", DEFAULT_BUFFER_SIZE))
        step = windows.rows if windows else max(1, _BATCH_BYTES // max(rows.row_bytes, 64))
        return (row for start in range(0, len(self), step) for row in rows.split(self[start : start + step]))

    def __getitem__(self, index: SupportsIndex | slice | Iterable[SupportsIndex]) -> Sample:
        rows: Any = index
        if type(index) is int or (hasattr(index, "__index__") and np.ndim(rows) == 0):
            return self._rows.sample(self._position(rows))
        positions = np.arange(*index.indices(len(self))) if isinstance(index, slice) else self._positions(index)
        return self._rows.batch(positions) if isinstance(self._rows, Table) else self._rows.batch(positions.tolist())

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Sample]:
        """The samples of one of a DataLoader's batches, in one read."""
        positions = self._positions(indices)
        # A subclass may change each sample as it gets it.
        if isinstance(self._rows, Table) and type(self).__getitem__ is Dataset.__getitem__:
            return list(self._rows.split(self._rows.batch(positions)))
        return [self[position] for position in positions.tolist()]

    def _position(self, index: SupportsIndex) -> int:
        position, count = operator.index(index), len(self._rows)
        if not -count <= position < count:
            kind = "row" if isinstance(self._rows, Table) else "sample"
            raise _errors.IndexError(f"there is no {kind} {position} among {count}")
        return position % count

    def _positions(self, index: Any) -> Indices:
        rows = np.asarray(index)
        if rows.dtype == bool:
            if rows.shape != (len(self),):
                raise _errors.IndexError(f"a mask of shape {rows.shape} does not fit {len(self)} samples")
            return np.flatnonzero(rows)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            found = repr(index) if rows.ndim == 0 else f"{rows.dtype} of shape {rows.shape}"
            raise _errors.IndexError(f"a dataset takes a number, a slice, a list of numbers or a mask, not {found}")
        lowest = rows.min() if rows.size else 0
        for extreme in (lowest, rows.max()) if rows.size else ():
            self._position(extreme)
        positions: Indices = rows.astype(np.int64)
        return positions % len(self) if lowest < 0 else positions

    def __repr__(self) -> str:
        if not isinstance(self._rows, Table):
            return f"<tensorcask.Dataset of {len(self)} samples>"
        columns = ", ".join(f"{name!r}: {it.dtype} {it.shape[1:]}" for name, it in self._rows.columns.items())
        return f"<tensorcask.Dataset of {len(self)} rows; {columns}>"


class ShardWriter:
    """Writes samples to numbered tar shards. The same samples give the same bytes.

    A shard appears only when it is whole. Leaving the `with` block by an exception discards the unfinished one.
    From the first shard that replaces a file, all are held back until `close`, so that an old dataset is never mixed
    with a new one. The disk needs room for both until then, and an exception leaves the old files.

    >>> writer = tc.ShardWriter("train-%03d.tar", max_samples=2)
    >>> writer.write({"__key__": "first", "x.npy": np.zeros(4), "cls": 7})
    >>> writer.write_rows({"x": np.ones((2, 4)), "cls": np.arange(2)})
    >>> writer.close()  # Or writer.abort(); a `with` block chooses between the two.
    >>> writer.shards
    {'train-000.tar': 2, 'train-001.tar': 1}

    Args:
        pattern: Has the shard's number as %d or %06d; without one, all goes to one file. `.gz` or `.zst` compresses.
        max_samples: The most samples in a shard. Without any limit, a shard ends at 100,000 samples or 3 GB.
        max_shard_size: The largest size of a shard before compression, in bytes or such as "500MB".
        first_shard: The number to start from, by default 0. Other writers may then own the other numbers, so of an old
            dataset only those shards are removed that its `index` lists.
        index: Where to write a wids index, which spares readers the counting.
        compression: A level for the codec that the name asks for, such as "zstd:9".
        sync: Whether to wait until each shard is on the disk. By default that is done when one is replaced.
        direct: Writes straight to the shards' names, for mounts that cannot rename.
    """

    shards: dict[str, int]
    """Once the writer is closed, the name and the number of samples of each shard."""
    _needs_closing = False

    def __init__(
        self,
        pattern: Path,
        max_samples: int | None = None,
        max_shard_size: int | str | None = None,
        *,
        first_shard: int | None = None,
        index: Path | None = None,
        compression: str | None = None,
        sync: bool | None = None,
        direct: bool = False,
    ) -> None:
        at_least(1, max_samples=max_samples)
        at_least(0, first_shard=first_shard)
        name, options = prepare(os.fsdecode(pattern), compression, None, sync, direct=direct)
        index = None if index is None else os.fsdecode(index)
        self._writer = _native.ShardWriter(name, options, max_samples, max_shard_size, first_shard, index)
        self.shards = {}

    def write(self, sample: Mapping[str, Any]) -> None:
        """Adds a sample: a `__key__` whose last part has no dot, and fields. Other `__names__` are left out.

        Bytes and text are stored as they are, and all else as the field's extension says.
        """
        key = sample.get("__key__")
        if not isinstance(key, str):
            raise _errors.TypeError(f'a sample needs a str under "__key__", not {key!r}')
        fields = {field: value for field, value in sample.items() if not str(field)[:2] == "__" == str(field)[-2:]}
        self._writer.write(key, fields)
        self._needs_closing = True

    def write_rows(self, arrays: Mapping[str, Any]) -> None:
        """Adds a sample for each row of arrays or lazy tensors that share their first axis, keyed by its number.

        The array `x` gives the field `x.npy`, and integers named `cls` are stored as text.
        """
        self._writer.write_rows(dict(arrays))
        self._needs_closing = True

    def close(self) -> None:
        """Puts the last shard, those that were held back and the index in place. Later calls do nothing."""
        self._needs_closing = False
        self.shards.update(self._writer.close(True) or ())

    def abort(self) -> None:
        """Throws away the unfinished shard, and those that were held back. Those that have appeared stay."""
        self._needs_closing = False
        self._writer.close(False)

    def __del__(self) -> None:
        if self._needs_closing:
            _errors._warn(["a ShardWriter was never closed, so its unfinished shard and its index are lost"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()
