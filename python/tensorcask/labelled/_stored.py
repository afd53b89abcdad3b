"""What Labels, blocks and maps have in common: a native value, and the ways to and from a file."""

from __future__ import annotations

import abc
import io
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack

from .. import _errors, _native, _streams, _write
from .._archive import Archive, Origin
from .._frameworks import Framework
from .._objects import Wrap
from .._read import ReadOptions, open
from ._arrays import Recorder

if TYPE_CHECKING:
    from ._block import TensorBlock
    from ._labels import Selection

CreateArray = Callable[[tuple[int, ...], Any], Any]


class Choice(NamedTuple):
    """Which part to read. `labelled/reading.rs` reads it."""

    keys: _native.Labels | None
    samples: _native.Labels | None
    properties: _native.Labels | None
    create: CreateArray | None


def from_native(native: object, wrap: Wrap | None, for_metatensor: bool = False) -> Any:
    from . import Labels, TensorBlock, TensorMap

    if for_metatensor:
        return from_native(native, wrap).to_metatensor()
    if isinstance(native, _native.BlockMap):
        return TensorMap._of(native, wrap)
    if isinstance(native, _native.Block):
        return TensorBlock._of(native, wrap)
    assert isinstance(native, _native.Labels)
    return Labels._of(native)


def delivered(loaded: Any, origin: Origin) -> Any:
    """What has been read, as metatensor's object if the file was opened for those."""
    return loaded.to_metatensor() if origin.delivery.metatensor else loaded


def origin_of(
    file: _streams.Source | Archive, framework: Framework, device: Any, mmap: bool, options: ReadOptions
) -> Origin:
    """An open file brings its own options. For others, an .npy of records is taken as Labels."""
    opened = file if isinstance(file, Archive) else open(file, framework, mmap, "mts", device=device, **options)
    return opened._origin


def save(file: _streams.Target, obj: object, **options: Any) -> None:
    path = _streams.as_path(file, "write")
    if path is None or _native.format_of_path(path) in (None, "npy"):
        options.setdefault("format", "mts")
    _write.save(file, obj, **options)


class Stored(abc.ABC):
    """The base of Labels, TensorBlock and TensorMap."""

    __slots__ = ()

    @abc.abstractmethod
    def _current(self) -> Any:
        """The native value, with all that has been done to the Python objects since it was made."""

    def _every_block(self) -> Iterator[TensorBlock]:
        """The blocks and their gradients, depth first."""
        return iter(())

    @classmethod
    def _read(
        cls,
        origin: Origin,
        name: str | None,
        selections: tuple[Selection | None, Selection | None, Selection | None] = (None, None, None),
        create_array: CreateArray | None = None,
    ) -> Self:
        from ._labels import as_labels

        keys, samples, properties = (None if given is None else as_labels(given)._native for given in selections)
        recorder = None if create_array is None else Recorder(create_array, origin.mmap)
        choice = Choice(keys, samples, properties, recorder)
        native = _native.load_labelled(origin.archive, name, choice, origin.delivery)
        loaded = from_native(native, origin.delivery.wrap)
        if not isinstance(loaded, cls):
            raise _errors.TypeError(f"{origin.name}: it holds {type(loaded).__name__}, not {cls.__name__}")
        if recorder is not None:
            loaded._adopt(recorder.filled())
        return loaded

    def _adopt(self, arrays: list[Any]) -> None:
        """Hands out the caller's own objects for the arrays that were read into them."""
        for block, array in zip(self._every_block(), arrays, strict=True):
            block._hold(array)

    @classmethod
    def load(
        cls,
        file: _streams.Source | Archive,
        use_numpy: bool = False,
        *,
        name: str | None = None,
        keys: Selection | None = None,
        samples: Selection | None = None,
        properties: Selection | None = None,
        create_array: CreateArray | None = None,
        framework: Framework = "numpy",
        device: Any = None,
        mmap: bool = False,
        **options: Unpack[ReadOptions],
    ) -> Self:
        """Reads and checks a file of this kind, or only a part of it.

        Args:
            file: A path, a binary file object, or an open `Archive`, which brings its own framework and options.
            use_numpy: Has no effect: the files of both of metatensor's writers are read.
            name: The entry of a .cask file to read, if it holds more.
            keys: Reads only the blocks that match: Labels, or a dict of an integer or a list for each name.
            samples: Reads only the samples that match, as `labelled.slice` picks them.
            properties: Reads only the properties that match.
            create_array: Is called with a shape and a NumPy dtype, and gives the row-major NumPy array or CPU torch
                tensor that the values are read into; with `mmap`, by way of a copy.
            framework: As in `tensorcask.load`, as are `device`, `mmap` and `options`.
        """
        origin = origin_of(file, framework, device, mmap, options)
        loaded: Self = delivered(cls._read(origin, name, (keys, samples, properties), create_array), origin)
        return loaded

    @classmethod
    def load_buffer(cls, buffer: bytes | bytearray | memoryview, use_numpy: bool = False, **options: Any) -> Self:
        """As `load`, for a file that lies in memory."""
        return cls.load(io.BytesIO(buffer), **options)

    def save(
        self,
        file: _streams.Target,
        use_numpy: bool = False,
        *,
        compression: _write.Compression = None,
        metadata: _write.Metadata = None,
        sync: bool | None = None,
        **options: Unpack[_write.WriteOptions],
    ) -> None:
        """As `tensorcask.save`, but in metatensor's format unless the extension names another."""
        save(file, self, compression=compression, metadata=metadata, sync=sync, **options)

    def save_buffer(self, use_numpy: bool = False) -> memoryview:
        """The bytes of an .mts file."""
        return memoryview(_write.dumps(self, "mts"))
