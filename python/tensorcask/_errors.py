"""The exceptions. Each is a `tensorcask.Error`, and also the built-in exception of the same name."""

import builtins
import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar


class Error(Exception):
    """The base of all that tensorcask raises. Each error is also the built-in exception that fits, such as KeyError.

    >>> np.savez("data.npz", x=np.ones(2))
    >>> try:
    ...     tc.load("data.npz", limits={"rank": 0})
    ... except tc.Error as error:
    ...     error.kind, error.file, error.tensor
    ('limit_exceeded', 'data.npz', 'x')
    """

    __module__ = "tensorcask"
    kind: str = "invalid_argument"
    """The category: not_found, io, unknown_format, truncated, corrupt, checksum, unsupported, limit_exceeded,
    no_such_tensor, out_of_bounds, type_mismatch, invalid_argument or lossy."""
    file: str | None = None
    """The file that the error is about, where that is known."""
    tensor: str | None = None
    """The name of the tensor that the error is about, where that is known."""


class LossWarning(UserWarning):
    """A part of a file was skipped, or was left out because the target format has no place for it.

    >>> import warnings
    >>> tc.save("run.cask", {"weight": np.ones(2), "note": None})
    >>> with warnings.catch_warnings(action="ignore", category=tc.LossWarning):
    ...     tc.convert("run.cask", "run.npz")
    >>> list(tc.open("run.npz"))
    ['weight']
    """

    __module__ = "tensorcask"


class ValueError(Error, builtins.ValueError):
    """A file is damaged or beyond a limit, an argument makes no sense, or the format cannot hold what it was given."""


class TypeError(ValueError, builtins.TypeError):
    """An object, a dtype or a shape is not of the kind that is needed. This is a `ValueError` too."""

    kind = "type_mismatch"


class StateDictError(ValueError, RuntimeError):
    """A file does not fit what it is to fill. This is a `RuntimeError` too, as from `load_state_dict`."""

    kind = "type_mismatch"
    missing_keys: list[str]
    unexpected_keys: list[str]


class KeyError(Error, builtins.KeyError):
    """Nothing in the file has that name."""

    kind = "no_such_tensor"

    def __str__(self) -> str:
        # The built-in would put the sentence in quotes.
        return Exception.__str__(self)


class IndexError(Error, builtins.IndexError):
    """An index is out of range, or of a kind that lazy tensors do not take."""

    kind = "out_of_bounds"


class OSError(Error, builtins.OSError):
    """The operating system reported a failure."""

    kind = "io"


class FileNotFoundError(OSError, builtins.FileNotFoundError):
    """The file or its folder does not exist."""


class PermissionError(OSError, builtins.PermissionError):
    """The file may not be read or written."""


class IsADirectoryError(OSError, builtins.IsADirectoryError):
    """The path leads to a folder."""


class NotADirectoryError(OSError, builtins.NotADirectoryError):
    """The path leads through a file."""


class BrokenPipeError(OSError, builtins.BrokenPipeError):
    """The reader of a pipe has gone."""


def lossy(message: str) -> Error:
    """The refusal to leave something out."""
    return _from_native("Lossy", message, None, None, None)


_BY_KIND: dict[str, type[Error]] = {
    "not_found": FileNotFoundError,
    **{error.kind: error for error in (OSError, KeyError, IndexError, TypeError)},
}
_BY_NAME = {error.__name__: error for error in OSError.__subclasses__()}


def _from_native(variant: str, message: str, code: int | None, file: str | None, tensor: str | None) -> Error:
    """The exception for an error of the Rust library, whose kind has the name `variant`."""
    kind = re.sub("(?<!^)(?=[A-Z])", "_", variant).lower()
    if kind == "limit_exceeded" and " limit " in message:
        message += "; if you trust the file, raise it with limits={NAME: VALUE}"
    error: Error
    if code is None:
        error = _BY_KIND.get(kind, ValueError)(message)
    else:
        plain = builtins.OSError(0, "", None, code) if sys.platform == "win32" else builtins.OSError(code, "")
        where = () if file is None else (file,)
        cause = message.removeprefix(f"{file}: ").removesuffix(f" (os error {code})")
        error = _BY_NAME.get(type(plain).__name__, OSError)(plain.errno, cause, *where)
    error.kind, error.file, error.tensor = kind, file, tensor
    return error


_COLLECTED: ContextVar[list[str] | None] = ContextVar("collected", default=None)


@contextlib.contextmanager
def _collecting() -> Iterator[list[str]]:
    """Gathers this thread's warnings in place of giving them."""
    sentences: list[str] = []
    token = _COLLECTED.set(sentences)
    try:
        yield sentences
    finally:
        _COLLECTED.reset(token)


def _warn(sentences: Iterable[str]) -> None:
    """Warns on behalf of the nearest caller outside the package."""
    if (collected := _COLLECTED.get()) is not None:
        return collected.extend(sentences)
    for sentence in sentences:
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
            frame, level = frame.f_back, level + 1
        warnings.warn(sentence, LossWarning, stacklevel=level)
