"""Paths and binary file objects, as places to read from and write to."""

import io
import os
import stat
import threading
import weakref
from typing import Any, Protocol, TypeAlias, TypeGuard

from . import _errors, _native


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Source: TypeAlias = Path | Readable
Target: TypeAlias = Path | Writable

# Their files can seek, but only by decompressing from the start.
_DECOMPRESSORS = ("gzip", "bz2", "lzma", "zipfile", "compression")


def is_path(place: object) -> TypeGuard[Path]:
    """Bytes with a NUL are no path, but most likely the contents of a file."""
    return isinstance(place, str | os.PathLike) or (isinstance(place, bytes) and b"\0" not in place)


def as_path(place: object, method: str) -> str | None:
    """The path that `place` is, or None if it is a binary file object with this method."""
    if is_path(place):
        return os.fsdecode(place)
    if isinstance(place, io.TextIOBase):
        raise _errors.TypeError(f'the file is open as text; open it with "{method[0]}b"')
    # A lazy tensor has a `read` too.
    if not hasattr(place, method) or hasattr(place, "__array__"):
        hint = "; bytes in memory go to loads" if isinstance(place, bytes | bytearray | memoryview) else ""
        raise _errors.TypeError(f"expected a path or a binary file object, not {type(place).__name__}{hint}")
    return None


def name_of(file: object) -> str:
    name = getattr(file, "name", "")
    return os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else ""


class RandomAccess:
    """A seekable file object from its position on, for reads from several threads. `streams.rs` calls it."""

    def __init__(self, file: Any) -> None:
        self.name = name_of(file).encode(errors="replace").decode()
        self._file, self._start = file, file.tell()
        # By process: a forked child would wait for ever for a lock that another thread of its parent held.
        self._locks: dict[int, threading.Lock] = {}
        file.seek(0, os.SEEK_END)
        self.size: int = max(file.tell() - self._start, 0)
        self._descriptor: int | None = None
        is_plain = type(getattr(file, "raw", file)) is io.FileIO and hasattr(os, "pread") and file.readable()
        if is_plain and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            # It outlives the file object, and has no position for a forked child to share.
            file.flush()
            self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)

    def read_at(self, offset: int, size: int) -> bytes:
        if self._descriptor is not None:
            return os.pread(self._descriptor, size, self._start + offset)
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self._file.seek(self._start + offset)
            data: bytes = self._file.read(size)
            self._file.seek(self._start + self.size)
            return data


def open_archive(source: Any, options: _native.OpenOptions) -> _native.Archive:
    """Opens a path, or all that a file object holds from its position on. The position ends up at the end."""
    if (path := as_path(source, "read")) is not None:
        return options.open_path(path)
    if type(source) is io.BytesIO:
        start = source.tell()
        source.seek(0, os.SEEK_END)
        return options.open_bytes(memoryview(source.getvalue())[start:])
    if type(source).__module__.partition(".")[0] not in _DECOMPRESSORS and _can_seek(source):
        return options.open_source(RandomAccess(source))
    return options.open_stream(source)


def _can_seek(file: Any) -> bool:
    try:
        return bool(file.seekable())
    except AttributeError:
        # A member of a streamed tar file has the method, which then fails in this way.
        return False
