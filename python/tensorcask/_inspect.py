"""Inspecting tensors: what is in them, how they differ, and what they look like."""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias, Unpack, cast, overload

from . import _errors, _like, _native, _records, _steps
from ._archive import Archive
from ._lazy import LazyTensor
from ._read import ReadOptions, archive_of
from ._steps import Globs, Rename
from ._streams import Path, Source, is_path

PlotKind: TypeAlias = Literal["auto", "heatmap", "histogram", "line", "image"]
# The repr of a diff has so many names of each kind.
_MAX_NAMED = 8


class InputOptions(ReadOptions, total=False):
    format: str | None


class Shaped(Protocol):
    """One tensor that `save` would take: an array, a `LazyTensor`, a torch tensor or a sparse matrix."""

    @property
    def shape(self) -> Any: ...


class Stateful(Protocol):
    """A module, or an optimizer."""

    def state_dict(self) -> Mapping[str, Any]: ...


class Record(Protocol):
    """A dataclass."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


Tree: TypeAlias = Source | Mapping[Any, Any] | list[Any] | tuple[Any, ...] | Stateful | Record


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
    >>> s.first_nan, s.first_infinity
    ((2,), None)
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
    first_nan: tuple[int, ...] | None = None
    """The index of the first NaN, in row-major order."""
    first_infinity: tuple[int, ...] | None = None
    """The index of the first infinity."""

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
    >>> round(d.relative_l2, 4), round(d.cosine, 4)
    (0.2236, 0.9965)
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
    relative_l2: float | None = None
    """`norm(a - b) / norm(b)`; None if there are no numbers to compare."""
    cosine: float | None = None
    """The cosine of the angle between the two; 1 if no numbers differ, and None if there is no such angle."""


@dataclass(frozen=True, repr=False)
class Diff(_Verdict):
    """How two files differ.

    >>> tc.save("a.cask", {"x": np.ones(2), "y": np.ones(2), "step": 1})
    >>> tc.save("b.cask", {"x": np.ones(2), "step": 2})
    >>> d = tc.diff("a.cask", "b.cask")
    >>> d.equal, d.missing, d.extra, d.tensors["x"].equal, d.values
    (False, ['y'], [], True, {'step': (1, 2)})
    >>> d = tc.diff({"net.x": np.ones(2), "net.y": np.ones(2)}, "a.cask")
    >>> d.worst, d.suggestion
    ([], {'root_a': 'net'})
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
    worst: list[str] = field(default_factory=list)
    """The names of the tensors that fail, by their relative L2 error, the worst first."""
    suggestion: dict[str, Any] = field(default_factory=dict)
    """Arguments to add to those of `diff`, if names differ by a prefix or matrices seem to be transposed."""

    def __repr__(self) -> str:
        def folded(names: list[str]) -> str:
            more = len(names) - _MAX_NAMED
            return repr(names) if more <= 0 else f"{repr(names[:_MAX_NAMED])[:-1]}, ... {more} more]"

        lists = {"missing": self.missing, "extra": self.extra, "unequal": [*self.worst, *self.values]}
        text = " ".join(f"{title}={folded(names)}" for title, names in lists.items())
        shown = {key: folded(it) if isinstance(it, list) else repr(it) for key, it in self.suggestion.items()}
        hint = ", ".join(f"{key}={it}" for key, it in shown.items())
        return f"<Diff equal={self.equal} {text}{f'; try {hint}' if hint else ''}>"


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


def _is_stateful(source: object) -> bool:
    return not isinstance(source, Mapping) and callable(getattr(source, "state_dict", None))


def _is_tree(source: object) -> bool:
    if _is_file(source) or isinstance(source, Mapping) or _is_stateful(source):
        return True
    is_record = _records.is_dataclass(source) or _records.is_namespace(source)
    return not hasattr(source, "shape") and (is_record or _like.has_array(source))


def _refuse_unknown(options: Mapping[str, Any], known: type) -> None:
    if unknown := sorted(options.keys() - known.__annotations__.keys()):
        raise _errors.TypeError(f"unexpected keyword argument {unknown[0]!r}")


def _refuse_for_one_tensor(**arguments: Any) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise _errors.TypeError(f"{given[0]}= is for the names in a file or a dict, and one tensor has none")


def _archive(source: Any, options: InputOptions) -> _native.Archive:
    if _is_file(source):
        return archive_of(source, **options)
    return _native.Archive.of_object(source.state_dict() if _is_stateful(source) else source)


def _subject(
    source: Any, name: str | None, options: InputOptions, index: Any, steps: _native.Conversion | None = None
) -> _native.Subject:
    if _is_tree(source):
        archive = _steps.apply(steps or _native.Conversion(), _archive(source, options))
        return _native.Subject.of_archive(archive, name, index)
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
    source: Tree, only: Globs = None, *, exclude: Globs = None, slice: Any = None, **options: Unpack[InputOptions]
) -> dict[str, Stats]: ...
@overload
def stats(source: Shaped, *, slice: Any = None) -> Stats: ...
def stats(
    source: Any, only: Globs = None, *, exclude: Globs = None, slice: Any = None, **options: Unpack[InputOptions]
) -> dict[str, Stats] | Stats:
    """Returns the statistics of one tensor; or by name, of those of a file, a state dict or a module.

    It takes one pass, in bounded memory. Tensors of text, dates, records or raw bytes are skipped with a `LossWarning`.
    A scalar is listed only if it is NaN or infinite, and a field of records only if it holds such a value. `slice` is
    that of `convert`, and the other arguments are those of `load`.

    >>> tc.stats(np.array([1.0, 3.0, np.nan])).mean
    2.0
    >>> tc.stats({"bias": np.zeros(2), "weight": np.array([[1.0, np.nan]])}, "weight")["weight"].first_nan
    (0, 1)
    """
    _refuse_unknown(options, InputOptions)
    if not _is_tree(source):
        _refuse_for_one_tensor(only=only, exclude=exclude)
        return _stats(_subject(source, None, options, slice).stats())
    steps = _steps.conversion(only=only, exclude=exclude, slice=slice, dense=slice is not None)
    found, skipped = _native.file_stats(_steps.apply(steps, _archive(source, options)))
    _errors._warn(skipped)
    return {name: _stats(parts) for name, parts in found.items()}


class Pairing(InputOptions, total=False):
    """The arguments of `diff` that say what is compared with what."""

    only: Globs
    exclude: Globs
    root: str | None
    root_a: str | None
    root_b: str | None
    rename: Rename
    rename_a: Rename
    rename_b: Rename
    transpose: Globs


def _side(side: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The root and the renames of one side. Its own renames come after those for both."""
    own_root, own_rename = arguments.get(f"root_{side}"), arguments.get(f"rename_{side}")
    root, rename = arguments.get("root"), arguments.get("rename")
    if root is not None and own_root is not None:
        raise _errors.ValueError(f"root is for both sides, so it cannot go with root_{side}")
    if rename is not None and own_rename is not None:
        if callable(rename) or callable(own_rename):
            raise _errors.ValueError(f"a function cannot go with other renames; give only rename or rename_{side}")
        own_rename = [*_steps.rename_rules(rename), *_steps.rename_rules(own_rename)]
    return {"root": root if own_root is None else own_root, "rename": rename if own_rename is None else own_rename}


@overload
def diff(
    a: Tree,
    b: Tree,
    rtol: float | None = None,
    atol: float | None = None,
    *,
    slice: Any = None,
    **options: Unpack[Pairing],
) -> Diff: ...
@overload
def diff(
    a: Shaped, b: Shaped | Tree, rtol: float | None = None, atol: float | None = None, *, slice: Any = None
) -> TensorDiff: ...
@overload
def diff(
    a: Tree, b: Shaped, rtol: float | None = None, atol: float | None = None, *, slice: Any = None
) -> TensorDiff: ...
def diff(
    a: Any, b: Any, rtol: float | None = None, atol: float | None = None, *, slice: Any = None, **options: Any
) -> Diff | TensorDiff:
    """Compares two files, state dicts or modules in bounded memory; or a tensor with another, or a file's only one.

    By default dtypes and values must be the same, and NaN equals NaN. With a tolerance an element passes if
    `abs(a - b) <= atol + rtol * abs(b)`, and float types may differ. 64-bit integers are subtracted exactly, and
    only `atol` applies to them. The blocks of TensorMaps are paired by their keys.

    >>> tc.diff(np.array([1.0, 2.5]), np.array([1.0, 2.0])).max_absolute
    Deviation(error=0.5, index=(1,))
    >>> tc.diff({"model": {"w": np.ones(2)}, "step": 7}, {"w": np.ones(2)}, root_a="model").equal
    True

    Args:
        a: What is checked.
        b: The reference.
        rtol: The tolerance relative to the element of `b`.
        atol: The absolute tolerance.
        slice: Compares only this part of each tensor: text such as "0:10,::2", or `np.s_[0:10, ::2]`.
        **options: `root` and `rename` as in `load`, for both sides; `root_a`, `root_b`, `rename_a` and `rename_b` for
            one. `only` and `exclude` take the names that result, and so does `transpose`, for matrices of `a`.
            `format`, `verify`, `threads`, `void_as` and `limits` are those of `load`.
    """
    _refuse_unknown(options, Pairing)
    reading = cast(InputOptions, {key: options[key] for key in options.keys() & InputOptions.__annotations__.keys()})
    only, exclude = _steps.selection(options.get("only"), options.get("exclude"))
    transpose = _steps.globs(options.get("transpose"))
    if not (_is_tree(a) and _is_tree(b)):
        if transpose:
            raise _errors.ValueError("transpose takes the names of two files or dicts; for one tensor, pass its .T")
        if not (_is_tree(a) or _is_tree(b)):
            _refuse_for_one_tensor(**{key: value for key, value in options.items() if key not in reading})
        ours, theirs = (
            _subject(source, None, reading, slice, _steps.conversion(only=only or None, exclude=exclude, **side))
            for source, side in ((a, _side("a", options)), (b, _side("b", options)))
        )
        return _tensor_diff(ours.diff(theirs, rtol, atol))
    sides = [_steps.conversion(**_side(side, options)) for side in "ab"]
    archives = [_archive(source, reading) for source in (a, b)]
    parts = _native.file_diff(
        archives, sides, rtol=rtol, atol=atol, only=only, exclude=exclude, transpose=transpose, slice=slice
    )
    _errors._warn(parts.pop("warnings"))
    parts["tensors"] = {name: _tensor_diff(tensor) for name, tensor in parts["tensors"].items()}
    parts["suggestion"] = {key: value for key, value in parts["suggestion"].items() if value}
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
    _refuse_unknown(options, InputOptions)
    picture = Plot(_subject(source, name, options, slice), kind, size)
    if output is not None:
        picture.save(output)
    return picture
