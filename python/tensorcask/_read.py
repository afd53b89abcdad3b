"""Opening, loading and checking files."""

from collections.abc import Iterable
from typing import Any, TypedDict, Unpack

from . import _native, errors
from ._file import File, Origin
from ._frameworks import Delivery, Framework, delivery
from ._streams import Source, open_archive

Globs = str | Iterable[str] | None


class ReadOptions(TypedDict, total=False):
    """The rarer options of every read."""

    verify: bool
    """False skips checksums, to rescue what is left in a damaged file."""
    threads: int | None
    """The most threads to use; by default one a core."""
    void_as: Any
    """The dtype to read NumPy's void data of that size as. `np.save` writes bfloat16 as `V2`."""
    limits: dict[str, int] | None
    """Other bounds on what a file may claim: index_bytes, rank, nesting, nodes, expanded_bytes."""


def open(
    path: Source,
    framework: Framework = "numpy",
    mmap: bool = False,
    format: str | None = None,
    *,
    device: Any = None,
    **options: Unpack[ReadOptions],
) -> File:
    """Opens a file of any format, and reads only its index. The arguments are those of `load`.

    A file object must stay open while tensors are read, unless it is a plain file or a `BytesIO`. With
    `mmap=True`, all torch tensors from one open file share its private mapping, so later reads see what was written to
    earlier ones.
    """
    origin = Origin(path, framework, device, {"format": format, "mmap": mmap, **options})
    errors._warn(origin.archive.warnings)
    return File(origin)


def load(
    path: Source,
    framework: Framework = "numpy",
    mmap: bool = False,
    only: Globs = None,
    format: str | None = None,
    *,
    exclude: Globs = None,
    dtype: Any = None,
    device: Any = None,
    **options: Unpack[ReadOptions],
) -> Any:
    """Reads a file of any format, and gives what was saved: an array, or dicts and lists of arrays and scalars.

    Arrays are writable, row-major and independent of the file. Checksums are checked, and no code in the file is run.

    Args:
        path: A file, a shard index, a model's folder, or a binary file object, which is read from its position on.
        framework: "numpy" or "torch".
        mmap: Gives read-only views of the mapped file where tensors are stored plainly, and loads the rest. Views are
            not checksummed. While one lives, nothing may change the file in place; `save` never does. torch has no
            read-only tensors, so its views are copied page by page when written, and the file stays as it is.
        only: Names or globs to read. A container's name stands for all in it.
        format: The format to prefer where the contents fit more than one.
        exclude: Names or globs to leave out.
        dtype: Casts floating and quantized tensors on the way. All others stay as they are.
        device: Where torch tensors go.
        **options: `verify`, `threads`, `void_as` and `limits`; see `ReadOptions`.
    """
    how = delivery(framework, device, mmap, path)
    archive = open_archive(path, _native.OpenOptions(format=format, mmap=mmap, **options))
    return _load_chosen(archive, how, only, exclude, dtype)


def loads(
    data: bytes | bytearray | memoryview,
    framework: Framework = "numpy",
    mmap: bool = False,
    only: Globs = None,
    format: str | None = None,
    *,
    exclude: Globs = None,
    dtype: Any = None,
    device: Any = None,
    **options: Unpack[ReadOptions],
) -> Any:
    """As `load`, for a file that lies in memory. With `mmap=True`, NumPy arrays are read-only views of `data`."""
    how = delivery(framework, device, mmap, data)
    try:
        view = memoryview(data)
    except TypeError:
        raise errors.TypeError(f"loads takes bytes, not {type(data).__name__}; paths and files go to load") from None
    flat = view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()
    return _load_chosen(_native.OpenOptions(format=format, **options).open_bytes(flat), how, only, exclude, dtype)


def verify(path: Source, format: str | None = None, **options: Unpack[ReadOptions]) -> None:
    """Reads a whole file in bounded memory, and raises if anything that its format lets us check is wrong.

    In a format without checksums, such as .npy or safetensors, a changed value cannot be noticed.
    """
    archive = open_archive(path, _native.OpenOptions(format=format, **options))
    errors._warn(archive.warnings)
    archive.verify()


def globs(patterns: Globs) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())


def selection(only: Globs, exclude: Globs) -> tuple[list[str], list[str]]:
    """The globs to keep and to leave out. An empty `only` keeps nothing, where no `only` keeps all."""
    kept = globs(only)
    return kept, globs(exclude) if kept or only is None else ["*"]


def _load_chosen(archive: _native.Archive, how: Delivery, only: Globs, exclude: Globs, dtype: Any) -> Any:
    errors._warn(archive.warnings)
    if only is not None or exclude is not None or dtype is not None:
        only, exclude = selection(only, exclude)
        archive = _native.Conversion(only=only, exclude=exclude, dtype=dtype).apply(archive)
    return archive.load(None, how)
