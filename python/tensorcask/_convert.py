"""Converting from file to file."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any, Unpack

from . import _errors, _native, _steps
from ._archive import Archive
from ._frameworks import Delivery, Framework, delivery
from ._read import Limits, read_options
from ._steps import Globs, Map, Rename, globs
from ._streams import Source, Target, is_path, open_archive
from ._write import Compression, Metadata, WriteOptions, prepare, updating
from .labelled._labels import Selection, as_labels


def convert(
    src: Source | Archive | Sequence[Source | Archive],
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
    join: str | None = None,
    different_keys: str = "error",
    add_dimension: str | None = None,
    rename: Rename = None,
    map: Map = None,
    framework: Framework | None = None,
    dense: bool = False,
    slice: Any = None,
    metadata: Metadata = None,
    remove_metadata: Globs = None,
    append: bool = False,
    stack: bool = False,
    lossy: bool = False,
    replace: Globs = None,
    strict: bool = False,
    dry_run: bool = False,
    input_format: str | None = None,
    verify: bool = True,
    void_as: Any = None,
    limits: Limits = None,
    **options: Unpack[WriteOptions],
) -> None:
    """Writes the contents of one or more files as another, in bounded memory, as `tensorcask convert` does.

    A tensor that the target cannot hold is an error. Scalars and metadata that it has no place for are left out with a
    `LossWarning`.

    >>> np.savez("full.npz", weight=np.ones((4, 2)), moment=np.ones((4, 2)))
    >>> tc.convert("full.npz", "half.safetensors", "bfloat16", exclude="moment")
    >>> dict(tc.open("half.safetensors"))
    {'weight': <LazyTensor 'weight': bfloat16 (4, 2)>}

    Args:
        src: A path, a file object, an open `Archive` (which brings its read options), or a list of them to merge.
        dst: As in `save`, as are `compression`, `sync`, `metadata`, `format` and the other options of writing.
            A folder, or a path that ends in a slash, gets a model as `from_pretrained` wants it (docs/models.md).
        dtype: Casts floating and quantized tensors, as in `load`. A dict has a type for each glob.
        lossy: Allows a cast that overflows, saturates, truncates or flushes most of a tensor to zero.
        only: Names or globs to keep.
        exclude: Names or globs to leave out.
        root: Takes only what lies under this name, and removes it from the names.
        keys: Keeps the blocks of each TensorMap that match: Labels, or a dict of an integer or a list for each name.
        samples: Keeps the samples of each TensorMap that match.
        properties: Keeps the properties of each TensorMap that match.
        join: Joins the TensorMaps or blocks that have one name in several sources, along the "samples" or the
            "properties". `different_keys` and `add_dimension` are those of `labelled.join`.
        rename: Regular expressions and their replacements, applied to each name in turn. Groups are written as for
            `re.sub`, or as `$1` and `${name}`. Or a function from a name to its new one, or to None for leaving it out.
        map: A function from a tensor's name and array to the array to write, or to None for leaving it out. It runs
            once for each tensor, after `slice` and before `dtype` and `rename` (docs/editing.md).
        framework: Whose arrays `map` gets: "numpy" or "torch". By default NumPy's, or those of an open `Archive`.
        dense: Fills in the zeros of sparse tensors.
        slice: Slices every tensor: text such as "0:10,::2", or `np.s_[0:10, ::2]`.
        remove_metadata: Keys or globs of the metadata to leave out.
        append: Adds to `dst`, as `tensorcask.append` does.
        stack: Has that append add the input as one step of a time series.
        replace: Names or globs of what an append may overwrite.
        strict: Raises instead of warning when anything would be left out or a pattern matches nothing.
        dry_run: Prints what would be renamed, cast and dropped, and writes nothing.
        input_format: What `load` calls `format`. `verify`, `void_as` and `limits` are as there.
    """
    if stack and not append:
        raise _errors.ValueError("stack=True needs append=True")
    target, native = prepare(dst, compression, metadata, sync, **options)
    steps = _steps.conversion(
        only=only,
        exclude=exclude,
        dtype=dtype,
        lossy=lossy,
        root=root,
        slice=slice,
        rename=rename,
        remove_metadata=remove_metadata,
        strict=strict,
        dense=dense,
    )
    sources: list[Any] = list(src) if isinstance(src, list | tuple) else [src]
    opened = next((source._origin.delivery for source in sources if isinstance(source, Archive)), Delivery())
    steps = _steps.with_map(steps, map, (opened if framework is None else delivery(framework, None, False, False)).wrap)
    changes: list[str] = []
    if dry_run:
        steps = steps.as_dry_run(changes.append)
    for axis, chosen in (("keys", keys), ("samples", samples), ("properties", properties)):
        if chosen is not None:
            steps = _native.select_labelled(steps, axis, as_labels(chosen)._native)
    if join is not None:
        steps = _native.join_labelled(steps, join, different_keys, add_dimension)
    elif different_keys != "error" or add_dimension is not None:
        raise _errors.ValueError('different_keys and add_dimension need join="samples" or join="properties"')
    threads = options.get("threads")
    reading = _native.OpenOptions(
        **read_options(input_format, False, verify=verify, threads=threads, void_as=void_as, limits=limits)
    )
    is_one_path = isinstance(target, str) and not append and len(sources) == 1 and is_path(sources[0])
    if is_one_path and native.is_model_folder(path := os.fsdecode(sources[0]), target):
        losses = native.convert_model(steps, path, target, reading)
    else:
        inputs = [it._origin.archive if isinstance(it, Archive) else open_archive(it, reading) for it in sources]
        native = native.appending(globs(replace), dict(limits or {}), stack)
        updates = append and not dry_run
        with updating(target) if updates else contextlib.nullcontext(target) as place:
            losses = native.convert(steps, inputs, place, append)
    for change in changes:
        print(change if change.isprintable() else repr(change)[1:-1])
    _errors._warn(losses)
