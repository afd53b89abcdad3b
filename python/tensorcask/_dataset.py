"""WebDataset shards: tar files in which adjacent members named `key.field` make up a sample."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self, SupportsIndex, TypeAlias, TypedDict, Unpack

import numpy as np

from . import _native, errors
from ._frameworks import Framework, delivery
from ._streams import Path, Readable, as_path
from ._write import prepare

Patterns: TypeAlias = Path | Iterable[Path]
Sample: TypeAlias = dict[str, Any]


class ShardOptions(TypedDict, total=False):
    """How shards are read."""

    decode: bool
    """False gives each field as the bytes that the shard has."""
    decoders: Mapping[str, Callable[[bytes], Any]] | None
    """Your functions for fields or their endings, such as {"jpg": f}. They come before the built-in decoders."""
    skip_damaged: bool
    """Goes on after damage, with a `LossWarning`: a bad field costs its sample, a bad shard the rest of that shard."""
    framework: Framework
    """Whether arrays are NumPy's or torch's."""
    verify: bool
    """False skips the checksums of arrays and of a wids index."""
    void_as: Any
    """The dtype to read NumPy's void data of that size as."""
    limits: dict[str, int] | None
    """Other bounds on what a member may claim, as for `load`."""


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
        if number is not None and (isinstance(number, bool) or operator.index(number) < least):
            raise errors.ValueError(f"{name} must be a number of at least {least}, not {number!r}")


def as_patterns(shards: Any) -> list[str]:
    if hasattr(shards, "read"):
        raise errors.TypeError("a file object can be read only once; pass paths, or stream it with samples()")
    return [os.fsdecode(item) for item in ([shards] if isinstance(shards, str | bytes | os.PathLike) else shards)]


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
    limits: dict[str, int] | None = None,
) -> _native.Shards:
    shuffle = shuffle or 0
    at_least(0, shuffle=shuffle, seed=seed)
    if decoders and not decode:
        raise errors.ValueError("decode=False turns off your decoders too; pass one or the other")
    hooks = [(ending.lower().lstrip("."), decoder) for ending, decoder in (decoders or {}).items()]
    if gzipped := [ending for ending, _ in hooks if ending.split(".")[-1] == "gz"]:
        raise errors.ValueError(f"decoders get inflated bytes, so leave the gz out of {gzipped[0]!r}")
    reading = Reading(shuffle, seed, decode, hooks, skip_damaged, delivery(framework, None, False, None).wrap)
    is_file = hasattr(source, "read") and as_path(source, "read") is None
    options = _native.OpenOptions(verify=verify, void_as=void_as, limits=limits)
    return _native.Shards(source if is_file else as_patterns(source), options, reading)


def samples(
    shards: Patterns | Readable,
    batch_size: int | None = None,
    *,
    shuffle: int = 0,
    seed: int = 0,
    epoch: int = 0,
    **options: Unpack[ShardOptions],
) -> _native.Samples:
    """Iterates once over the samples of tar shards, which may be compressed with gzip, xz or zstd.

    A sample is a dict with `__key__`, `__url__` and its fields, decoded by their extension: npy, npz, ten, safetensors,
    pth, cls, txt and json, also under `.gz`. Other fields are bytes. No pickle and no command is ever run. Damage
    raises an error that names the shard and the member; with `skip_damaged`, the iterator's `skipped` counts it.

    Args:
        shards: A pattern such as "train-{000..099}.tar", a wids index, a list of those, "-" for standard input, or a
            binary file object.
        batch_size: Gives batches instead: arrays and numbers are stacked, the rest are lists. The last may be short.
        shuffle: Shuffles the shards, and their samples within a buffer of this many.
        seed: With `epoch`, decides the shuffled order.
        epoch: Each has an order of its own.
        **options: `decode`, `decoders`, `skip_damaged`, `framework` and more; see `ShardOptions`.
    """
    at_least(1, batch_size=batch_size)
    at_least(0, epoch=epoch)
    return open_shards(shards, shuffle, seed, **options).samples(epoch, batch_size)


class Dataset:
    """Uncompressed shards with a length and random access; a map-style dataset for torch's DataLoader.

    `dataset[i]` is a sample as `samples` gives it, and a slice, a list of numbers or a mask gives a batch. The shards'
    headers are read at once, unless a wids index states the numbers of samples.
    """

    def __init__(self, shards: Patterns, **options: Unpack[ShardOptions]) -> None:
        self.__setstate__((as_patterns(shards), options))

    def __getstate__(self) -> tuple[list[str], ShardOptions]:
        return self._arguments

    def __setstate__(self, arguments: tuple[list[str], ShardOptions]) -> None:
        self._arguments = arguments
        self._dataset = open_shards(arguments[0], **arguments[1]).dataset()

    def __len__(self) -> int:
        return len(self._dataset)

    def __iter__(self) -> Iterator[Sample]:
        return map(self._dataset.sample, range(len(self)))

    def __getitem__(self, index: SupportsIndex | slice | Iterable[SupportsIndex]) -> Sample:
        if isinstance(index, slice):
            return self._dataset.batch(list(range(len(self))[index]))
        rows: Any = index
        if type(index) is int or np.ndim(rows) == 0:
            return self._dataset.sample(self._position(rows))
        if np.asarray(rows).dtype == bool:
            if np.shape(rows) != (len(self),):
                raise errors.IndexError(f"a mask of shape {np.shape(rows)} does not fit {len(self)} samples")
            rows = np.flatnonzero(rows)
        return self._dataset.batch([self._position(row) for row in rows])

    def _position(self, index: SupportsIndex) -> int:
        position, count = operator.index(index), len(self._dataset)
        if not -count <= position < count:
            raise errors.IndexError(f"there is no sample {position} among {count}")
        return position % count

    def __repr__(self) -> str:
        return f"<tensorcask.Dataset of {len(self)} samples>"


class ShardWriter:
    """Writes samples to numbered tar shards. The same samples give the same bytes.

    A shard appears only when it is whole. Leaving the `with` block by an exception discards the unfinished one.

    >>> with tc.ShardWriter("train-%03d.tar", max_samples=2) as writer:
    ...     for n in range(3):
    ...         writer.write({"__key__": f"{n}", "x.npy": np.full(4, n), "cls": n})
    >>> writer.shards
    {'train-000.tar': 2, 'train-001.tar': 1}

    Args:
        pattern: Has the shard's number as %d or %06d; without one, all goes to one file. `.gz` or `.zst` compresses.
        max_samples: The most samples in a shard. Without any limit, a shard ends at 100,000 samples or 3 GB.
        max_shard_size: The largest size of a shard before compression, such as "500MB".
        first_shard: The number to start from.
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
        first_shard: int = 0,
        index: Path | None = None,
        compression: str | None = None,
        sync: bool | None = None,
        direct: bool = False,
    ) -> None:
        at_least(1, max_samples=max_samples)
        at_least(0, first_shard=first_shard)
        name, options = prepare(os.fsdecode(pattern), compression, None, sync, direct=direct)
        max_size = None if max_shard_size is None else str(max_shard_size)
        index = None if index is None else os.fsdecode(index)
        self._writer = _native.ShardWriter(name, options, max_samples, max_size, first_shard, index)
        self.shards = {}

    def write(self, sample: Mapping[str, Any]) -> None:
        """Adds a sample: a `__key__` whose last part has no dot, and fields. Other `__names__` are left out.

        Bytes and text are stored as they are, and all else as the field's extension says.
        """
        key = sample.get("__key__")
        if not isinstance(key, str):
            raise errors.TypeError(f'a sample needs a str under "__key__", not {key!r}')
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
        """Puts the last shard and the index in place. Later calls do nothing."""
        self._needs_closing = False
        self.shards.update(self._writer.close(True) or ())

    def abort(self) -> None:
        """Throws away the unfinished shard. Those before it stay."""
        self._needs_closing = False
        self._writer.close(False)

    def __del__(self) -> None:
        if self._needs_closing:
            errors._warn(["a ShardWriter was never closed, so its unfinished shard and its index are lost"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()
