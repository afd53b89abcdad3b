"""Files whose tensors share a first axis, as one table."""

import collections
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _errors, _native
from ._archive import Archive
from ._frameworks import Framework, delivery
from ._lazy import LazyTensor
from ._objects import TAG
from ._read import read_options
from ._steps import Globs, conversion, globs
from ._streams import open_archive

Indices: TypeAlias = NDArray[np.int64]
Arrays: TypeAlias = list[NDArray[Any]]
# A list of numbers or text is a part of a file's index, and so lies in memory.
Part: TypeAlias = _native.Lazy | NDArray[Any]
_NUMBER_IN_A_NAME = re.compile(r"[-_. ]*\d+(-of-\d+)?")
_MAX_NAMES_SHOWN = 8


def paths_of(patterns: Any) -> list[str]:
    items = [patterns] if isinstance(patterns, str | bytes | os.PathLike) else patterns
    return [path for pattern in items for path in _native.expand_pattern(os.fsdecode(pattern))]


def is_tensor_file(path: str) -> bool:
    try:
        return _native.is_tensor_file(path)
    except _errors.Error:
        # The reader that its name asks for reports it.
        return _native.format_of_path(path) not in (None, "tar")


def _listed(names: Any) -> str:
    shown = list(map(repr, names))
    return ", ".join(shown[:_MAX_NAMES_SHOWN]) + (", …" if len(shown) > _MAX_NAMES_SHOWN else "")


def _columns_in(value: Any, name: str) -> Iterator[tuple[str, Part]]:
    """The tensors with an axis, and the lists of numbers or text. Scalars have no rows."""
    if isinstance(value, _native.Lazy):
        if value.shape:
            yield name, value
    elif isinstance(value, dict) and TAG in value:
        raise _errors.TypeError(
            f"{name!r} is no dense tensor, so its rows cannot be served; leave it out with exclude="
        )
    elif isinstance(value, list) and value and set(map(type, value)) in ({str}, {bool}, {int}, {float}, {int, float}):
        yield name, np.asarray(value)
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _columns_in(item, f"{name}/{key}" if name else str(key))


def _is_lone(archive: _native.Archive) -> bool:
    """Whether the file is one tensor, which has the file's name."""
    return len(archive.names()) == 1 and isinstance(archive.outline(None), _native.Lazy)


class _File:
    """The columns of one file, which have one length."""

    def __init__(self, name: str, archive: _native.Archive) -> None:
        root = archive.outline(None)
        self.name = name
        self.columns = dict(_columns_in(root, archive.names()[0] if isinstance(root, _native.Lazy) else ""))
        if not self.columns:
            raise _errors.ValueError(f"{name}: there is no tensor with rows")
        _common_length({key: part.shape[0] for key, part in self.columns.items()}, f"{name}: ", "only= or exclude=")


def _selected(archive: _native.Archive, only: Globs, exclude: Globs) -> _native.Archive:
    return conversion(only=only, exclude=exclude).apply(archive)


def _warn_unless_matched(archives: list[tuple[str, _native.Archive]], excluded: str) -> None:
    unmatched: list[str] = []
    for _, archive in archives:
        if not (own := _selected(archive, None, excluded).warnings[len(archive.warnings) :]):
            return
        unmatched = unmatched or own
    _errors._warn(unmatched)


def _chosen_files(archives: list[tuple[str, _native.Archive]], only: Globs, exclude: Globs) -> list[_File]:
    """Each glob of `only` must match in some file. Files of which nothing is chosen are left out."""
    if only is None and exclude is None:
        return [_File(name, archive) for name, archive in archives]
    files, matched, failures = [], set(), {}
    for name, archive in archives:
        own = []
        for glob in globs(only):
            try:
                _selected(archive, glob, None)
                own.append(glob)
            except _errors.KeyError as error:
                failures[glob] = error
        matched.update(own)
        if (chosen := _selected(archive, None if only is None else own, exclude)).names():
            files.append(_File(name, chosen))
    if unmatched := [error for glob, error in failures.items() if glob not in matched]:
        raise unmatched[0]
    for glob in globs(exclude):
        _warn_unless_matched(archives, glob)
    return files


def _common_length(lengths: dict[str, int], where: str, way_out: str) -> int:
    usual = collections.Counter(lengths.values()).most_common(1)[0][0]
    example = next(name for name, length in lengths.items() if length == usual)
    for name, length in lengths.items():
        if length != usual:
            cause = f"{name!r} has {length} rows, but {example!r} has {usual}"
            raise _errors.ValueError(f"{where}{cause}; choose tensors of one length with {way_out}")
    return usual


def _without_number(name: str) -> str:
    return _NUMBER_IN_A_NAME.sub("", name).strip("-_. ") or "data"


def _name_numbered_files(archives: list[tuple[str, _native.Archive]]) -> list[tuple[str, _native.Archive]]:
    """Lone tensors are named after their files, so `x-0.npy` and `x-1.npy` are made parts of `x`."""
    names = {at: archive.names()[0] for at, (_, archive) in enumerate(archives) if _is_lone(archive)}
    counts = collections.Counter(map(_without_number, set(names.values())))
    renamed, steps = list(archives), conversion(rename=_without_number)
    for at, name in names.items():
        if counts[_without_number(name)] > 1:
            renamed[at] = archives[at][0], steps.apply(archives[at][1])
    return renamed


def _parts_by_name(files: list[_File]) -> dict[str, list[tuple[str, Part]]]:
    """Files with the same names follow each other, and files with other names lie side by side."""
    parts: dict[str, list[tuple[str, Part]]] = {}
    first_with: dict[str, _File] = {}
    for file in files:
        for first in {first_with.setdefault(name, file) for name in file.columns}:
            if odd := sorted(file.columns.keys() ^ first.columns.keys()):
                cause = f"only one of {first.name} and {file.name} has {_listed(odd)}"
                raise _errors.ValueError(f"{cause}; choose what all files have with only= or exclude=")
        for name, part in file.columns.items():
            parts.setdefault(name, []).append((file.name, part))
    return parts


def _varying_parts(paths: list[str]) -> list[str]:
    """The paths without the start and the end that they share."""
    start = len(os.path.commonprefix(paths))  # noqa: RUF071
    end = len(os.path.commonprefix([path[start:][::-1] for path in paths]))  # noqa: RUF071
    return [path[start : len(path) - end] for path in paths]


def _check_same_order(parts: dict[str, list[tuple[str, Part]]]) -> None:
    """`glob` lists files in no order, which would give the rows of `x-0.npy` the labels of `y-1.npy`."""
    first_with: dict[tuple[str, ...], tuple[list[str], list[str]]] = {}
    for own in parts.values():
        paths = [path for path, _ in own]
        keys = _varying_parts(paths)
        first_keys, first_paths = first_with.setdefault(tuple(sorted(keys)), (keys, paths))
        if keys != first_keys:
            at = next(at for at, key in enumerate(keys) if key != first_keys[at])
            cause = f"the rows of {first_paths[at]} would lie beside those of {paths[at]}"
            raise _errors.ValueError(f"{cause}; give the files in one order, as sorted() does")


def _row_type(part: Part) -> str:
    dtype = part.dtype
    kind = {"U": "text", "S": "bytes"}.get(getattr(dtype, "kind", ""), dtype)
    return f"{kind} of shape {part.shape[1:]}"


def _joined(name: str, parts: list[tuple[str, Part]]) -> Part:
    (first_file, first), values = parts[0], [part for _, part in parts]
    for file, part in parts[1:]:
        if _row_type(part) != _row_type(first):
            cause = f"a row of {name!r} is {_row_type(part)}, but in {first_file} it is {_row_type(first)}"
            raise _errors.TypeError(f"{file}: {cause}")
    if isinstance(first.dtype, str):
        raise _errors.TypeError(f"arrays cannot hold {name!r}, which is {first.dtype}; pass its astype(…) in a dict")
    lazy = [part for part in values if isinstance(part, _native.Lazy)]
    if len(lazy) == len(values):
        return _native.join_rows(lazy)
    how = delivery("numpy", None, False, False)
    return np.concatenate([part.load(how) if isinstance(part, _native.Lazy) else part for part in values])


def _rows_per_read(part: Part) -> int:
    return _native.rows_per_read(part) if isinstance(part, _native.Lazy) else 1


class Table:
    """Columns of one length, of which any rows can be read."""

    def __init__(
        self, source: Any, *, only: Globs = None, exclude: Globs = None, framework: Framework = "numpy", **options: Any
    ) -> None:
        self._wrap = delivery(framework, None, False, False).wrap
        self._options = _native.OpenOptions(**read_options(None, False, **options))
        if isinstance(source, LazyTensor):
            source = {source.name: source}
        if isinstance(source, Archive):
            parts = _parts_by_name(_chosen_files([(source._origin.name, source._origin.archive)], only, exclude))
        elif isinstance(source, Mapping):
            if only is not None or exclude is not None:
                raise _errors.ValueError("a dict names its tensors already, so it takes neither only= nor exclude=")
            parts = {name: self._named_parts(name, value) for name, value in source.items()}
        else:
            archives = [self._open(path) for path in source]
            archives = _name_numbered_files(archives) if len(archives) > 1 else archives
            parts = _parts_by_name(_chosen_files(archives, only, exclude))
        if not parts:
            raise _errors.ValueError("there is no tensor with rows")
        _check_same_order(parts)
        self.columns = {name: _joined(name, own) for name, own in parts.items()}
        lengths = {name: column.shape[0] for name, column in self.columns.items()}
        self._len = _common_length(lengths, "", 'a dict, in which {"x": ["a.npy", "b.npy"]} joins files')
        largest_first = sorted(parts, key=lambda name: -self.columns[name].nbytes)
        # How many rows each column decodes or fetches at once.
        self.rows_per_read = [max(_rows_per_read(part) for _, part in parts[name]) for name in largest_first]
        self.files = max(map(len, parts.values()))
        # What the framework cannot hold is refused now, not in a worker.
        self.deliver([np.empty((0, *column.shape[1:]), column.dtype) for column in self.columns.values()])

    def _open(self, path: str) -> tuple[str, _native.Archive]:
        archive = open_archive(path, self._options)
        _errors._warn(archive.warnings)
        return _native.display_name(path), archive

    def _named_parts(self, name: str, value: Any) -> list[tuple[str, Part]]:
        parts: list[tuple[str, Part]] = []
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, LazyTensor | np.ndarray) and item.ndim:
                parts.append(("the dict", item._handle if isinstance(item, LazyTensor) else item))
            elif isinstance(item, str | bytes | os.PathLike):
                for file in (_File(*self._open(path)) for path in paths_of(item)):
                    if name not in file.columns and len(file.columns) > 1:
                        raise _errors.KeyError(f"{file.name}: there is no {name!r}, but {_listed(file.columns)}")
                    parts.append((file.name, file.columns.get(name, next(iter(file.columns.values())))))
            else:
                raise _errors.TypeError(f"{name!r} must be paths, or lazy tensors or arrays with an axis, not {item!r}")
        if not parts:
            raise _errors.ValueError(f"the list for {name!r} is empty")
        return parts

    def __len__(self) -> int:
        return self._len

    @property
    def row_bytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values()) // max(self._len, 1)

    def read(self, rows: Indices) -> Arrays:
        return [it[rows] if isinstance(it, np.ndarray) else _native.take_rows(it, rows) for it in self.columns.values()]

    def deliver(self, arrays: Arrays) -> dict[str, Any]:
        """The arrays by name, in the framework that was asked for. torch gets text as lists."""
        if self._wrap is None:
            return dict(zip(self.columns, arrays, strict=True))
        batch = {}
        for name, array in zip(self.columns, arrays, strict=True):
            try:
                batch[name] = array.tolist() if array.dtype.kind in "US" else self._wrap(array)
            except _errors.TypeError:
                cause = f"torch cannot hold {name!r}, which is {array.dtype}"
                raise _errors.TypeError(f'{cause}; leave it out with exclude=, or pass framework="numpy"') from None
        return batch

    def batch(self, rows: Indices) -> dict[str, Any]:
        return self.deliver(self.read(rows))

    def sample(self, row: int) -> dict[str, Any]:
        return next(self.split(self.batch(np.array([row], np.int64))))

    @staticmethod
    def split(batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
        return (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))
