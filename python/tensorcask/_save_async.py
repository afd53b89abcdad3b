"""Saving while training goes on."""

import functools
from concurrent.futures import Future
from typing import Any, Unpack

from . import _background, _errors, _native
from ._archive import Archive
from ._streams import Path, as_path
from ._write import Compression, Metadata, WriteOptions, _casts, _from_xarray, _put, _with_own_metadata, prepare


def save_async(
    path: Path,
    obj: object,
    compression: Compression = None,
    metadata: Metadata = None,
    sync: bool | None = None,
    *,
    dtype: Any = None,
    lossy: bool = False,
    **options: Unpack[WriteOptions],
) -> Future[None]:
    """As `save`, but returns once it has copied `obj`, which may then change. Another thread writes the copy.

    Saves land in the order of their calls, and `save` waits for those to its own path. The interpreter's exit waits for
    all. A failure that nobody asks the future for is printed to standard error, and makes the exit status 1. An object
    that no file can hold raises at once.

    >>> weight = np.zeros(3)
    >>> saving = tc.save_async("step.cask", {"weight": weight})
    >>> weight += 1
    >>> saving.result()
    >>> tc.load("step.cask")
    {'weight': array([0., 0., 0.])}
    """
    name = as_path(path, "write")
    if name is None:
        raise _errors.TypeError("save_async needs a path; a file object goes to save")
    # The working directory may change before the file is written.
    name = _native.absolute_path(name)
    obj, metadata = _with_own_metadata(obj, metadata)
    _, native = prepare(name, compression, metadata, sync, False, **options)
    if native.format_for(name) is None:
        raise _errors.ValueError(f"the name {_native.display_name(name)!r} says no format; pass format=")
    casts = _casts(obj, dtype, lossy)
    _background.wait_for_room()
    if isinstance(obj, Archive):
        # An open file does not change, but it may be closed.
        copied = native.snapshot(name, None).options
        return _background.submit(name, functools.partial(_put, copied, name, Archive(obj._origin), False, casts), 0)
    snapshot = native.snapshot(name, _from_xarray(native, name, obj))
    return _background.submit(name, lambda: _errors._warn(snapshot.save(casts)), snapshot.nbytes)
