"""Open files."""

from __future__ import annotations

import html
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

from . import _errors, _native, _python_types, _streams
from ._frameworks import Delivery, delivery
from ._lazy import LazyTensor, with_scalars
from ._lazy_sparse import LazySparseTensor
from ._objects import TAG

_MAX_ROWS_AS_TEXT = 20
_MAX_ROWS_AS_HTML = 500


def load_value(archive: _native.Archive, name: str | None, how: Delivery) -> Any:
    """Reads the value called `name`, or the root, with the types that it was saved with."""
    value = archive.load(name, how)
    if name is None and isinstance(value, dict):
        value.update({alias: value[stored] for alias, stored in archive.tied_names() if stored in value})
    return _python_types.restore(value, archive.python_types(name), for_torch=how.wrap is not None)


class Origin:
    """An open archive and how it was opened, which a file shares with its tensors. It pickles as the latter."""

    def __init__(self, source: _streams.Source, framework: str, device: Any, options: dict[str, Any]) -> None:
        self._arguments = (framework, device, options)
        self.mmap: bool = options["mmap"]
        self.delivery = delivery(framework, device, self.mmap, _streams.is_path(source))
        self.archive = _streams.open_archive(source, _native.OpenOptions(**options))
        path = _streams.as_path(source, "read")
        self.name = _streams.name_of(source) if path is None else _native.display_name(path)
        self.path = None if path is None else _native.absolute_path(path)
        self._own_id: bytes | None = None

    def identity(self) -> tuple[Any, ...]:
        """Data that is the same for each opening of one version of a file, in any process, and for no other."""
        if self.path is not None and self.archive.fingerprint:
            return self.path, self.archive.fingerprint, self._arguments[2].get("format")
        self._own_id = self._own_id or os.urandom(16)
        return (self._own_id,)

    def showing(self, archive: _native.Archive, mmap: bool) -> Origin:
        """The same options for a tree that has been made from this file's. It has no path."""
        origin = object.__new__(Origin)
        vars(origin).update(vars(self), archive=archive, mmap=mmap, path=None)
        return origin

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path is None:
            raise _errors.TypeError("what was opened from a file object cannot be pickled; open it by its path")
        return Origin, (self.path, *self._arguments)


class Archive(Mapping[str, Any]):
    """An open file, from `tensorcask.open`: a mapping from names to lazy tensors and scalars, in the file's order.

    A name is the keys on the way to a value, joined with "/". The name of a container gives a dict or a list of lazy
    tensors. So does a prefix that ends at a dot, such as "layers.0", though `in` and `get` know only names. The file
    can be shared by threads, inherited over a fork, and pickled as a reference.

    A save that replaces the file does not disturb it. If the file is written to in place, so that its size or its time
    changes (`touch` is enough), later reads raise an `Error` that is an `OSError`. They do not with `verify=False`, nor
    for .cask, where each chunk has a checksum.

    >>> tc.save("run.cask", {"model": {"weight": np.eye(2)}, "step": 7}, metadata={"by": "me"})
    >>> archive = tc.open("run.cask")
    >>> archive.format, archive.metadata, archive.attributes, archive.has_checksums, archive.warnings
    ('cask', {'by': 'me'}, {}, True, [])
    >>> list(archive), archive["step"], archive["model"]
    (['model/weight', 'step'], 7, {'weight': <LazyTensor 'model/weight': float64 (2, 2)>})
    >>> archive.ties, archive.get("epoch", 0)
    ({}, 0)
    >>> archive.load("model")["weight"].tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    >>> archive.close()
    """

    def __init__(self, origin: Origin) -> None:
        if not isinstance(origin, Origin):
            raise _errors.TypeError("an Archive comes from tensorcask.open")
        self._held: Origin | None = origin
        self._name = origin.name
        self._names: list[str] | None = None

    @property
    def _origin(self) -> Origin:
        if self._held is None:
            raise _errors.ValueError("the file is closed")
        return self._held

    @property
    def format(self) -> str:
        """The format, as found from the contents."""
        return self._origin.archive.format

    @property
    def metadata(self) -> dict[Any, Any]:
        """What the file says about itself, as a new dict."""
        return with_scalars(self._origin.archive.metadata())

    @property
    def attributes(self) -> dict[str, dict[str, Any]]:
        """By the name of each tensor or group that has attributes, a new dict of them. The root's are `metadata`."""
        return {name: with_scalars(entries) for name, entries in self._origin.archive.attributes().items()}

    @property
    def ties(self) -> dict[str, str]:
        """For each second name of a tensor, such as a tied weight has, its first."""
        return dict(self._origin.archive.ties())

    @property
    def warnings(self) -> list[str]:
        """What was skipped in the file, and what else `open` has warned of, each as a sentence."""
        return self._origin.archive.warnings

    @property
    def has_checksums(self) -> bool:
        """Whether the file has checksums, so that `tensorcask.verify` notices a changed value."""
        return self._origin.archive.has_checksums

    def load(self, name: str | None = None) -> Any:
        """Reads the value called `name`, or the whole file, as `tensorcask.load` would give it."""
        archive = self._origin.archive
        if name is not None and not archive.contains(name):
            archive, name = _native.Conversion(root=name).apply(archive), None
        return load_value(archive, name, self._origin.delivery)

    def get(self, name: str, default: Any = None) -> Any:
        """The value called `name`, or else `default`."""
        if name not in self:
            return default
        return self[name]

    def close(self) -> None:
        """Lets go of the file. Lazy tensors and arrays from it stay good, and the last of them closes it."""
        self._held = None

    def __getitem__(self, name: str | int) -> Any:
        archive, name = self._origin.archive, str(name)
        try:
            outline = archive.outline(name)
        except _errors.KeyError:
            if not (below := archive.names_under(name)):
                raise
            start = len(name.rstrip("/.")) + 1
            return {full[start:]: self[full] for full in below}
        value = self._lazily(outline, name)
        if isinstance(value, LazyTensor | LazySparseTensor):
            return value
        return _python_types.restore(value, archive.python_types(name), self._origin.delivery.wrap is not None)

    def _lazily(self, outline: Any, name: str) -> Any:
        if isinstance(outline, _native.Lazy):
            return LazyTensor(outline, self._origin, name)
        if isinstance(outline, list):
            return [self._lazily(item, f"{name}/{at}") for at, item in enumerate(outline)]
        if isinstance(outline, dict):
            if outline.get(TAG) == "tensor_map":
                from .labelled import LazyTensorMap

                return LazyTensorMap(self._origin, name)
            if outline.get(TAG) == "sparse":
                return LazySparseTensor(self._origin, name)
            if isinstance(outline.get(TAG), str):
                return self.load(name)
            return {key: self._lazily(item, f"{name}/{key}") for key, item in outline.items()}
        return outline

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return _native.ArrowData(self._origin.archive, self._origin.mmap).stream()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str | int) and self._origin.archive.contains(str(name))

    def _all_names(self) -> list[str]:
        archive = self._origin.archive
        if self._names is None:
            self._names = archive.names()
        return self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._all_names())

    def __len__(self) -> int:
        return len(self._all_names())

    # A Mapping compares its values, which here would mean reading them.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._origin,)

    def _title(self) -> str:
        state = "closed" if self._held is None else f"{self.format}, {len(self)} entr{'y' if len(self) == 1 else 'ies'}"
        return f"tensorcask.Archive {self._name!r}: {state}"

    def _rows(self, max_rows: int) -> list[tuple[str, str, str]]:
        """Name, type, and shape or value, of the first entries. No tensor is read."""
        names = [] if self._held is None else self._all_names()
        rows = [(name if name.isprintable() else repr(name), *self._describe(name)) for name in names[:max_rows]]
        return rows + [(f"... {len(names) - max_rows} more", "", "")] * (len(names) > max_rows)

    def _describe(self, name: str) -> tuple[str, str]:
        try:
            value = self._origin.archive.outline(name)
        except _errors.Error as error:
            return "unreadable", repr(str(error))
        if isinstance(value, _native.Lazy):
            return value.dtype_name, str(value.shape)
        if isinstance(value, dict) and TAG in value:
            return repr(value[TAG]).strip("'"), ""
        text = repr(value)
        return type(value).__name__, text if len(text) <= 60 else f"{text[:57]}..."

    def __repr__(self) -> str:
        rows = self._rows(_MAX_ROWS_AS_TEXT)
        names, kinds = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
        lines = (f"\n  {name:{names}}  {kind:{kinds}}  {detail}".rstrip() for name, kind, detail in rows)
        return f"<{self._title()}{''.join(lines)}>"

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            inner = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
            return f"<tr>{inner}</tr>"

        head = row(("name", "type", "shape or value"), "th")
        body = "".join(row(cells, "td") for cells in self._rows(_MAX_ROWS_AS_HTML))
        table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        return f'<b>{html.escape(self._title())}</b><div style="max-height:30em;overflow:auto">{table}</div>'
