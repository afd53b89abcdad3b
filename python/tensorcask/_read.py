"""Opening, loading and checking files."""

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

from . import _errors, _like, _native, _steps
from ._archive import Archive, Origin, load_value
from ._frameworks import Delivery, Framework, delivery
from ._steps import Globs, Rename
from ._streams import Source, is_path, open_archive

Limits = Mapping[str, int | str] | None


class ReadOptions(TypedDict, total=False):
    """The rarer options of every read, which `load` describes."""

    verify: bool
    threads: int | None
    void_as: Any
    limits: Limits


def read_options(format: str | None, mmap: bool, /, **options: Unpack[ReadOptions]) -> dict[str, Any]:
    """The arguments of `_native.OpenOptions`, in a form that can be pickled."""
    if unknown := sorted(options.keys() - ReadOptions.__annotations__.keys()):
        raise _errors.TypeError(f"unexpected keyword argument {unknown[0]!r}")
    return {**options, "format": format, "mmap": mmap, "limits": dict(options.get("limits") or {})}


def open(
    path: Source,
    framework: Framework = "numpy",
    mmap: bool = False,
    format: str | None = None,
    *,
    device: Any = None,
    **options: Unpack[ReadOptions],
) -> Archive:
    """Opens a file of any format, and reads only its index. The arguments are those of `load`.

    A file object must stay open while tensors are read, unless it is a plain file or a `BytesIO`.

    >>> np.savez("data.npz", x=np.arange(100), y=np.zeros(100))
    >>> with tc.open("data.npz") as data:
    ...     data["x"][-3:].tolist()
    [97, 98, 99]
    """
    origin = Origin(path, framework, device, read_options(format, mmap, **options))
    _errors._warn(origin.archive.warnings)
    return Archive(origin)


def load(
    path: Source,
    framework: Framework = "numpy",
    mmap: bool = False,
    only: Globs = None,
    format: str | None = None,
    *,
    exclude: Globs = None,
    root: str | None = None,
    rename: Rename = None,
    dtype: Any = None,
    lossy: bool = False,
    like: Any = None,
    device: Any = None,
    **options: Unpack[ReadOptions],
) -> Any:
    """Reads a file of any format, and returns what was saved: an array, or dicts and lists of arrays and scalars.

    Arrays are writable, row-major and independent of the file. Checksums are checked, and no code in the file is run.

    >>> np.savez("data.npz", x=np.ones(2), y=np.zeros(2))
    >>> tc.load("data.npz", only="x", dtype="float16")
    {'x': array([1., 1.], dtype=float16)}

    Args:
        path: A file, a shard index, a model's folder, or a binary file object, which is read from its position on.
        framework: "numpy" or "torch"; or "metatensor" for NumPy's arrays, and that package's Labels, blocks and maps.
        mmap: Returns read-only views of the mapped file where tensors are stored plainly, and loads the rest. Views are
            not checksummed. While one lives, nothing may change the file in place; `save` does that only with
            `direct=True`. torch has no read-only tensors, so its views are copied page by page when written, and the
            file and all other reads of it stay as they are.
        only: Names or globs to read. A container's name, or a prefix that ends at a dot, stands for all in it.
        format: The format to prefer where the contents fit more than one.
        exclude: Names or globs to leave out.
        root: Takes only what lies under this name or prefix, and removes it from the names, before all else.
        rename: As in `convert`. It comes last, so the other arguments take the old names.
        dtype: Casts floating and quantized tensors on the way, and with a complex type complex ones too. Integers,
            counters and scales keep their type, and a float8 or int8 weight has its scale applied (docs/casts.md).
            A dict has a type for each glob, and the first that matches counts.
        lossy: Allows a cast that overflows, saturates, truncates or flushes most of a tensor to zero.
        like: A template of dataclasses, named tuples and the like, whose types the result gets (docs/python-types.md).
        device: Where torch tensors go.
        verify: False skips checksums, to rescue what is left in a damaged file.
        threads: The most threads to use; by default one a core.
        void_as: The dtype to read NumPy's void data of that size as. `np.save` writes bfloat16 as `V2`.
        limits: Other bounds on what a file may claim, each a number or text such as "2GB": `index_bytes` (256MiB),
            `rank` (64), `nesting` (128), `nodes` (10M) and `expanded_bytes` (256MiB).
    """
    how = delivery(framework, device, mmap, is_path(path))
    archive = open_archive(path, _native.OpenOptions(**read_options(format, mmap, **options)))
    steps = {"only": only, "exclude": exclude, "root": root, "rename": rename, "dtype": dtype}
    return _like.load(like, archive, how, lambda how: _load_chosen(archive, how, lossy, **steps))


def loads(
    data: bytes | bytearray | memoryview,
    framework: Framework = "numpy",
    mmap: bool = False,
    only: Globs = None,
    format: str | None = None,
    *,
    exclude: Globs = None,
    root: str | None = None,
    rename: Rename = None,
    dtype: Any = None,
    lossy: bool = False,
    like: Any = None,
    device: Any = None,
    **options: Unpack[ReadOptions],
) -> Any:
    """As `load`, for a file that lies in memory. With `mmap=True`, NumPy arrays are read-only views of `data`.

    >>> tc.loads(tc.dumps(np.arange(3), "npy"))
    array([0, 1, 2])
    """
    how = delivery(framework, device, mmap, False)
    try:
        view = memoryview(data)
    except TypeError:
        raise _errors.TypeError(f"loads takes bytes, not {type(data).__name__}; paths and files go to load") from None
    flat = view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()
    archive = _native.OpenOptions(**read_options(format, False, **options)).open_bytes(flat)
    steps = {"only": only, "exclude": exclude, "root": root, "rename": rename, "dtype": dtype}
    return _like.load(like, archive, how, lambda how: _load_chosen(archive, how, lossy, **steps))


def verify(path: Source | Archive, format: str | None = None, **options: Unpack[ReadOptions]) -> None:
    """Reads a whole file in bounded memory, and raises if anything that its format lets us check is wrong.

    In a format without checksums, such as .npy or safetensors, a changed value cannot be noticed. The arguments
    are those of `load`; an open `Archive` brings its own.

    >>> tc.save("x.cask", np.arange(3))
    >>> tc.verify("x.cask")
    """
    archive_of(path, format, **options).verify()


def archive_of(source: Source | Archive, format: str | None = None, **options: Unpack[ReadOptions]) -> _native.Archive:
    """An open file keeps the options that it was opened with."""
    opened = source if isinstance(source, Archive) else open(source, "numpy", False, format, device=None, **options)
    return opened._origin.archive


def _load_chosen(archive: _native.Archive, how: Delivery, lossy: bool, **steps: Any) -> Any:
    _errors._warn(archive.warnings)
    if any(step is not None for step in steps.values()):
        archive = _steps.apply(_steps.conversion(lossy=lossy, **steps), archive)
    return load_value(archive, None, how)
