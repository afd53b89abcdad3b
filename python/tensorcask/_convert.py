"""Converting from file to file."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from . import _native, errors
from ._file import File
from ._read import Globs, selection
from ._streams import Source, Target, open_archive
from ._write import Compression, Metadata, WriteOptions, prepare, updating
from .labelled._labels import Selection, as_labels


def convert(
    src: Source | File | Sequence[Source | File],
    dst: Target,
    dtype: Any = None,
    compression: Compression = None,
    sync: bool | None = None,
    *,
    only: Globs = None,
    exclude: Globs = None,
    root: str | None = None,
    keys: Selection | None = None,
    samples: Selection | None = None,
    properties: Selection | None = None,
    rename: Mapping[str, str] | Iterable[tuple[str, str]] | None = None,
    dense: bool = False,
    slice: Any = None,
    metadata: Metadata = None,
    append: bool = False,
    strict: bool = False,
    **options: Unpack[WriteOptions],
) -> None:
    """Writes the contents of one or more files as another, in bounded memory, as `tensorcask convert` does.

    A tensor that the target cannot hold is an error. Scalars and metadata that it has no place for are left out with a
    `LossWarning`.

    Args:
        src: A path, a file object, an open `File` (which brings its read options), or a list of them to merge.
        dst: As in `save`, as are `compression`, `sync`, `metadata` and `options`.
        dtype: Casts floating and quantized tensors. All others stay as they are.
        only: Names or globs to keep.
        exclude: Names or globs to leave out.
        root: Takes only what lies under this name, and removes it from the names.
        keys: Keeps the blocks of each TensorMap that match: Labels, or a dict of an integer or a list for each name.
        samples: Keeps the samples of each TensorMap that match.
        properties: Keeps the properties of each TensorMap that match.
        rename: Regular expressions and their replacements, applied to each name in turn.
        dense: Fills in the zeros of sparse tensors.
        slice: Slices every tensor: text such as "0:10,::2", or `np.s_[0:10, ::2]`.
        append: Adds to `dst`, as `tensorcask.append` does.
        strict: Raises instead of warning when anything would be left out.
    """
    target, native = prepare(dst, compression, metadata, sync, **options)
    only, exclude = selection(only, exclude)
    rules = list(rename.items() if isinstance(rename, Mapping) else rename or ())
    steps = _native.Conversion(
        only=only, exclude=exclude, dtype=dtype, root=root, slice=slice, rename=rules, strict=strict, dense=dense
    )
    for axis, chosen in (("keys", keys), ("samples", samples), ("properties", properties)):
        if chosen is not None:
            steps = _native.select_labelled(steps, axis, as_labels(chosen)._native)
    reading = _native.OpenOptions(threads=options.get("threads"))
    inputs = [
        source._origin.archive if isinstance(source, File) else open_archive(source, reading)
        for source in (src if isinstance(src, list | tuple) else [src])
    ]
    with updating(target) if append else contextlib.nullcontext(target) as place:
        losses = native.convert(steps, inputs, place, append)
    errors._warn(losses)
