"""The everyday questions about tensors: what is in them, how they differ, and what they look like."""

import os
import shutil
import sys
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, Unpack, overload

from . import _native, errors
from ._file import File
from ._lazy import LazyTensor
from ._read import Globs, ReadOptions, selection
from ._streams import Path, Source, open_archive

PlotKind: TypeAlias = Literal["auto", "heatmap", "histogram", "line", "image"]


class Shaped(Protocol):
    """One tensor that `save` would take: an array, a `LazyTensor`, a torch tensor or a sparse matrix."""

    @property
    def shape(self) -> Any: ...


class Histogram(NamedTuple):
    """In the order of `np.histogram`. A bin has its lower edge, but not its upper."""

    counts: list[int]
    edges: list[float]


@dataclass(frozen=True)
class Stats:
    """What is in a tensor. NaNs and infinities are counted, and take no part in anything else.

    `min`, `max`, `mean` and `std` are None if there is no finite value. Complex values count by their magnitude.
    """

    dtype: str
    shape: tuple[int, ...]
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nans: int
    infinities: int
    zeros: int
    histogram: Histogram = field(repr=False)

    @property
    def finite(self) -> bool:
        """Whether there is neither a NaN nor an infinity."""
        return not (self.nans or self.infinities)


@dataclass(frozen=True)
class Deviation:
    """A tensor's largest error, and the index of the first element that has it."""

    error: float
    index: tuple[int, ...]


class _Verdict:
    def __bool__(self) -> bool:
        raise errors.TypeError("whether a diff is true is ambiguous; ask for .equal")


@dataclass(frozen=True)
class TensorDiff(_Verdict):
    """How a tensor differs from its reference. The deviations are None if no numbers differ."""

    equal: bool
    dtypes: tuple[str, str]
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    out_of_tolerance: int | None
    """None if the shapes or dtypes allow no comparison."""
    max_absolute: Deviation | None
    max_relative: Deviation | None


@dataclass(frozen=True, repr=False)
class Diff(_Verdict):
    """How two files differ."""

    equal: bool
    missing: list[str]
    """The names that only the first file has."""
    extra: list[str]
    """The names that only the second file has."""
    tensors: dict[str, TensorDiff]
    """Every tensor that both have, equal or not."""
    values: dict[str, tuple[Any, Any]]
    """The other values that both have and that differ."""

    def __repr__(self) -> str:
        unequal = [name for name, tensor in self.tensors.items() if not tensor.equal] + list(self.values)
        return f"<Diff equal={self.equal} missing={self.missing} extra={self.extra} unequal={unequal}>"


class Plot:
    """A picture of a tensor, drawn when asked. A notebook shows it as an image, and `print` as text."""

    def __init__(self, subject: _native.Subject, kind: PlotKind, size: tuple[int, int] | None) -> None:
        self._subject, self._kind, self._size = subject, kind, size

    def save(self, path: Path) -> None:
        """Writes a PNG file."""
        self._subject.save_plot(self._kind, self._size, os.fsdecode(path))

    def to_png(self) -> bytes:
        """The bytes of a PNG file."""
        return self._subject.plot_png(self._kind, self._size)

    def to_text(self, columns: int = 80, lines: int = 24, color: bool = False) -> str:
        """Text of at most this size. With `color`, it has what colours the environment says that the terminal has."""
        return self._subject.plot_text(self._kind, (columns, lines), color)

    def _repr_png_(self) -> bytes:
        return self.to_png()

    def __repr__(self) -> str:
        columns, lines = shutil.get_terminal_size()
        return self.to_text(min(max(columns, 40), 140), min(max(lines - 2, 10), 44), sys.stdout.isatty())


def _is_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike | File) or (hasattr(source, "read") and not hasattr(source, "shape"))


def _archive(source: Any, only: Globs, exclude: Globs, options: ReadOptions) -> _native.Archive:
    if isinstance(source, File):
        archive = source._origin.archive
    else:
        archive = open_archive(source, _native.OpenOptions(**options))
        errors._warn(archive.warnings)
    only, exclude = selection(only, exclude)
    return _native.Conversion(only=only, exclude=exclude, dtype=None).apply(archive)


def _subject(
    source: Any, name: str | None, only: Globs, exclude: Globs, options: ReadOptions, index: Any = None
) -> _native.Subject:
    if _is_file(source):
        return _native.Subject.of_archive(_archive(source, only, exclude, options), name, index)
    whole = _native.Subject.of_object(source, name or (source.name if isinstance(source, LazyTensor) else ""))
    return whole if index is None else whole.slice(index)


def _stats(parts: dict[str, Any]) -> Stats:
    parts["histogram"] = Histogram(*parts["histogram"])
    return Stats(**parts)


def _tensor_diff(parts: dict[str, Any]) -> TensorDiff:
    for key in ("max_absolute", "max_relative"):
        parts[key] = parts[key] and Deviation(parts[key][0], tuple(parts[key][1]))
    return TensorDiff(**parts)


@overload
def stats(
    source: Source | File, *, only: Globs = None, exclude: Globs = None, **options: Unpack[ReadOptions]
) -> dict[str, Stats]: ...
@overload
def stats(source: Shaped) -> Stats: ...
def stats(
    source: Any, *, only: Globs = None, exclude: Globs = None, **options: Unpack[ReadOptions]
) -> dict[str, Stats] | Stats:
    """Gives the statistics of one tensor, or of every tensor of a file by name, in one pass and in bounded memory.

    Tensors of text, dates, records or raw bytes are skipped with a `LossWarning`. The arguments are those of `load`.

    >>> tc.stats(np.array([1.0, 3.0, np.nan])).mean
    2.0
    """
    if not _is_file(source):
        return _stats(_subject(source, None, only, exclude, options).stats())
    found, skipped = _native.file_stats(_archive(source, only, exclude, options))
    errors._warn(skipped)
    return {name: _stats(parts) for name, parts in found.items()}


@overload
def diff(
    a: Source | File,
    b: Source | File,
    rtol: float | None = None,
    atol: float | None = None,
    *,
    only: Globs = None,
    exclude: Globs = None,
    **options: Unpack[ReadOptions],
) -> Diff: ...
@overload
def diff(a: Shaped, b: Shaped | Source | File, rtol: float | None = None, atol: float | None = None) -> TensorDiff: ...
@overload
def diff(a: Source | File, b: Shaped, rtol: float | None = None, atol: float | None = None) -> TensorDiff: ...
def diff(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    *,
    only: Globs = None,
    exclude: Globs = None,
    **options: Unpack[ReadOptions],
) -> Diff | TensorDiff:
    """Compares two files of any formats in bounded memory; or a tensor with another, or with a file's only one.

    By default dtypes and values must be the same, and NaN equals NaN. With a tolerance an element passes if
    `abs(a - b) <= atol + rtol * abs(b)`, and float types may differ. 64-bit integers are subtracted exactly, and
    only `atol` applies to them.

    >>> tc.diff(np.array([1.0, 2.5]), np.array([1.0, 2.0])).max_absolute
    Deviation(error=0.5, index=(1,))
    """
    if not (_is_file(a) and _is_file(b)):
        ours, theirs = (_subject(source, None, only, exclude, options) for source in (a, b))
        return _tensor_diff(ours.diff(theirs, rtol, atol))
    parts = _native.file_diff(_archive(a, only, exclude, options), _archive(b, only, exclude, options), rtol, atol)
    parts["tensors"] = {name: _tensor_diff(tensor) for name, tensor in parts["tensors"].items()}
    return Diff(**parts)


def plot(
    source: Source | File | Shaped,
    name: str | None = None,
    output: Path | None = None,
    *,
    kind: PlotKind = "auto",
    slice: Any = None,
    size: tuple[int, int] | None = None,
    **options: Unpack[ReadOptions],
) -> Plot:
    """Draws a tensor of any size as a heat map, a histogram, a line or an image. Every NaN leaves a mark.

    Args:
        source: A file, or one tensor.
        name: The tensor, if the file has several; for one tensor, its title.
        output: A PNG file to write at once.
        kind: How to draw it; by default as suits its shape and values.
        slice: The part to draw: text such as "0:10,::2", or `np.s_[0:10, ::2]`.
        size: The width and height of the PNG.
        **options: As in `load`.
    """
    picture = Plot(_subject(source, name, None, None, options, slice), kind, size)
    if output is not None:
        picture.save(output)
    return picture
