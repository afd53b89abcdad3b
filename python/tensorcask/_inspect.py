"""Inspecting tensors: what is in them, how they differ, and what they look like."""

import os
import shutil
import sys
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, Unpack, overload

from . import _errors, _native
from ._archive import Archive
from ._lazy import LazyTensor
from ._read import Globs, ReadOptions, archive_of, selection
from ._streams import Path, Source, is_path

PlotKind: TypeAlias = Literal["auto", "heatmap", "histogram", "line", "image"]


class InputOptions(ReadOptions, total=False):
    format: str | None


class Shaped(Protocol):
    """One tensor that `save` would take: an array, a `LazyTensor`, a torch tensor or a sparse matrix."""

    @property
    def shape(self) -> Any: ...


class Histogram(NamedTuple):
    """In the order of `np.histogram`. A bin has its lower edge, but not its upper.

    >>> histogram = tc.stats(np.array([True, True, False])).histogram
    >>> histogram.counts, histogram.edges
    ([1, 2], [0.0, 1.0, 2.0])
    """

    counts: list[int]
    """The number of values in each bin."""
    edges: list[float]
    """One more than there are bins."""


@dataclass(frozen=True)
class Stats:
    """What is in a tensor. NaNs and infinities are counted, and take no part in anything else.

    `min`, `max`, `mean` and `std` are None if there is no finite value. Complex values count by their magnitude.

    >>> s = tc.stats(np.array([0.0, 4.0, np.nan]))
    >>> s.dtype, s.shape, s.min, s.max, s.mean, s.std
    ('float64', (3,), 0.0, 4.0, 2.0, 2.0)
    >>> s.nans, s.infinities, s.zeros, s.finite, sum(s.histogram.counts)
    (1, 0, 1, False, 2)
    """

    dtype: str
    """The name of the dtype as stored."""
    shape: tuple[int, ...]
    """The length of each axis."""
    min: float | None
    """The smallest value; exact, also of 64-bit integers."""
    max: float | None
    """The largest value."""
    mean: float | None
    """The arithmetic mean."""
    std: float | None
    """The standard deviation of the population, as in NumPy."""
    nans: int
    """The number of NaNs."""
    infinities: int
    """The number of infinities of either sign."""
    zeros: int
    """The number of zeros."""
    histogram: Histogram = field(repr=False)
    """At most 32 bins, each a power of two wide."""

    @property
    def finite(self) -> bool:
        """Whether there is neither a NaN nor an infinity."""
        return not (self.nans or self.infinities)


@dataclass(frozen=True)
class Deviation:
    """A tensor's largest error, and the index of the first element that has it.

    >>> worst = tc.diff(np.array([1.0, 2.5]), np.array([1.0, 2.0])).max_absolute
    >>> worst.error, worst.index
    (0.5, (1,))
    """

    error: float
    """Absolute or relative; infinite between a number and a NaN."""
    index: tuple[int, ...]
    """A position for each axis."""


class _Verdict:
    def __bool__(self) -> bool:
        raise _errors.TypeError("whether a diff is true is ambiguous; ask for .equal")


@dataclass(frozen=True)
class TensorDiff(_Verdict):
    """How a tensor differs from its reference. The deviations are None if no numbers differ.

    >>> d = tc.diff(np.float32([1, 2.5]), np.float64([1, 2]), atol=0.1)
    >>> d.equal, d.dtypes, d.shapes, d.out_of_tolerance, d.max_absolute.error, d.max_relative.error
    (False, ('float32', 'float64'), ((2,), (2,)), 1, 0.5, 0.25)
    """

    equal: bool
    """Whether the dtypes agree, the shapes are the same and all elements pass."""
    dtypes: tuple[str, str]
    """The names of the tensor's dtype and the reference's."""
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    """The tensor's shape and the reference's."""
    out_of_tolerance: int | None
    """The number of elements that fail; None if the shapes or dtypes allow no comparison."""
    max_absolute: Deviation | None
    """The largest `abs(a - b)`."""
    max_relative: Deviation | None
    """The largest `abs(a - b) / abs(b)`."""


@dataclass(frozen=True, repr=False)
class Diff(_Verdict):
    """How two files differ.

    >>> tc.save("a.cask", {"x": np.ones(2), "y": np.ones(2), "step": 1})
    >>> tc.save("b.cask", {"x": np.ones(2), "step": 2})
    >>> d = tc.diff("a.cask", "b.cask")
    >>> d.equal, d.missing, d.extra, d.tensors["x"].equal, d.values
    (False, ['y'], [], True, {'step': (1, 2)})
    """

    equal: bool
    """Whether both have the same names, and all tensors and values pass."""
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
    """A picture of a tensor, drawn when asked. A notebook shows it as an image, and `print` as text.

    >>> picture = tc.plot(np.eye(8), "identity")
    >>> "identity" in picture.to_text(60, 20), picture.to_png()[1:4]
    (True, b'PNG')
    >>> picture.save("identity.png")
    """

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
    is_file_object = hasattr(source, "read") and not hasattr(source, "shape")
    return is_path(source) or is_file_object or isinstance(source, Archive)


def _archive(source: Any, only: Globs, exclude: Globs, options: InputOptions) -> _native.Archive:
    archive = archive_of(source, **options)
    only, exclude = selection(only, exclude)
    return _native.Conversion(only=only, exclude=exclude, dtype=None).apply(archive)


def _subject(
    source: Any, name: str | None, only: Globs, exclude: Globs, options: InputOptions, index: Any = None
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
    source: Source | Archive, *, only: Globs = None, exclude: Globs = None, **options: Unpack[InputOptions]
) -> dict[str, Stats]: ...
@overload
def stats(source: Shaped) -> Stats: ...
def stats(
    source: Any, *, only: Globs = None, exclude: Globs = None, **options: Unpack[InputOptions]
) -> dict[str, Stats] | Stats:
    """Returns the statistics of one tensor, or of every tensor of a file by name, in one pass and in bounded memory.

    Tensors of text, dates, records or raw bytes are skipped with a `LossWarning`. A scalar is listed only if it is NaN
    or infinite, and a field of records only if it holds such a value. The arguments are those of `load`.

    >>> tc.stats(np.array([1.0, 3.0, np.nan])).mean
    2.0
    """
    if not _is_file(source):
        return _stats(_subject(source, None, only, exclude, options).stats())
    found, skipped = _native.file_stats(_archive(source, only, exclude, options))
    _errors._warn(skipped)
    return {name: _stats(parts) for name, parts in found.items()}


@overload
def diff(
    a: Source | Archive,
    b: Source | Archive,
    rtol: float | None = None,
    atol: float | None = None,
    *,
    only: Globs = None,
    exclude: Globs = None,
    **options: Unpack[InputOptions],
) -> Diff: ...
@overload
def diff(
    a: Shaped, b: Shaped | Source | Archive, rtol: float | None = None, atol: float | None = None
) -> TensorDiff: ...
@overload
def diff(a: Source | Archive, b: Shaped, rtol: float | None = None, atol: float | None = None) -> TensorDiff: ...
def diff(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    *,
    only: Globs = None,
    exclude: Globs = None,
    **options: Unpack[InputOptions],
) -> Diff | TensorDiff:
    """Compares two files of any formats in bounded memory; or a tensor with another, or with a file's only one.

    By default dtypes and values must be the same, and NaN equals NaN. With a tolerance an element passes if
    `abs(a - b) <= atol + rtol * abs(b)`, and float types may differ. 64-bit integers are subtracted exactly, and
    only `atol` applies to them. The blocks of TensorMaps are paired by their keys.

    >>> tc.diff(np.array([1.0, 2.5]), np.array([1.0, 2.0])).max_absolute
    Deviation(error=0.5, index=(1,))
    """
    if not (_is_file(a) and _is_file(b)):
        ours, theirs = (_subject(source, None, only, exclude, options) for source in (a, b))
        return _tensor_diff(ours.diff(theirs, rtol, atol))
    parts = _native.file_diff(archive_of(a, **options), archive_of(b, **options), rtol, atol, *selection(only, exclude))
    parts["tensors"] = {name: _tensor_diff(tensor) for name, tensor in parts["tensors"].items()}
    return Diff(**parts)


def plot(
    source: Source | Archive | Shaped,
    name: str | None = None,
    output: Path | None = None,
    *,
    kind: PlotKind = "auto",
    slice: Any = None,
    size: tuple[int, int] | None = None,
    **options: Unpack[InputOptions],
) -> Plot:
    """Draws a tensor of any size as a heat map, a histogram, a line or an image. Every NaN leaves a mark.

    >>> np.savez("data.npz", x=np.arange(1000.0))
    >>> picture = tc.plot("data.npz", "x", "x.png", kind="histogram")

    Args:
        source: A file, or one tensor.
        name: The tensor, if the file has several; for one tensor, its title.
        output: A PNG file to write at once.
        kind: How to draw it; by default as suits its shape and values.
        slice: The part to draw: text such as "0:10,::2", or `np.s_[0:10, ::2]`.
        size: The width and height of the PNG.
        **options: `format`, `verify`, `threads`, `void_as` and `limits`, as in `load`.
    """
    picture = Plot(_subject(source, name, None, None, options, slice), kind, size)
    if output is not None:
        picture.save(output)
    return picture
