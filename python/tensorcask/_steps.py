"""The arguments that say what a conversion does, as `load`, `save`, `convert` and `diff` share them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _errors, _native

Globs = str | Iterable[str] | None
Rename = Mapping[str, str] | Iterable[tuple[str, str]] | Callable[[str], str | None] | None
Map = Callable[[str, Any], Any] | None


def globs(patterns: Globs) -> list[str]:
    if patterns is None or isinstance(patterns, str):
        return [] if patterns is None else [patterns]
    listed = list(patterns) if isinstance(patterns, Iterable) else [patterns]
    for pattern in listed:
        if not isinstance(pattern, str):
            raise _errors.TypeError(f"a name or a glob must be a str, not {pattern!r}")
    return listed


def selection(only: Globs, exclude: Globs) -> tuple[list[str], list[str]]:
    """The globs to keep and to leave out. An empty `only` keeps nothing, where no `only` keeps all."""
    kept = globs(only)
    return kept, globs(exclude) if kept or only is None else ["*"]


def rename_rules(rename: Rename) -> list[tuple[str, str]]:
    """The patterns with their replacements. A function has none."""
    if rename is None or callable(rename):
        return []
    is_listed = isinstance(rename, Iterable) and not isinstance(rename, str)
    rules: list[Any] = list(rename.items() if isinstance(rename, Mapping) else rename if is_listed else [rename])
    for rule in rules:
        if not (isinstance(rule, tuple | list) and len(rule) == 2 and all(isinstance(part, str) for part in rule)):
            raise _errors.TypeError(f"rename takes a function, or patterns with their replacements, not {rule!r}")
    return [(pattern, new) for pattern, new in rules]


def _checked(rename: Callable[[str], str | None]) -> Callable[[str], str | None]:
    def new_name(name: str) -> str | None:
        try:
            result = rename(name)
        except Exception as error:
            error.add_note(f"while renaming {name!r}")
            raise
        if result is None or (isinstance(result, str) and (result or not name)):
            return result
        raise _errors.TypeError(f"rename must return a name or None, but gives {result!r} for {name!r}")

    return new_name


def _dtype_rules(dtype: Any) -> list[tuple[str | None, Any]]:
    # NumPy describes records by a dict too, but nothing is cast to those.
    if isinstance(dtype, Mapping):
        for glob, own in dtype.items():
            if own is None:
                raise _errors.TypeError(f"the dtype for {glob!r} is None; name a type")
        return list(zip(globs(dtype.keys()), dtype.values(), strict=True))
    return [] if dtype is None else [(None, dtype)]


def conversion(
    *,
    only: Globs = None,
    exclude: Globs = None,
    dtype: Any = None,
    rename: Rename = None,
    remove_metadata: Globs = None,
    root: str | None = None,
    **plain: Any,
) -> _native.Conversion:
    """The `plain` arguments are those of `_native.Conversion`."""
    if not (root is None or isinstance(root, str)):
        raise _errors.TypeError(f"root must be a str, not {root!r}")
    only, exclude = selection(only, exclude)
    return _native.Conversion(
        only=only,
        exclude=exclude,
        dtypes=_dtype_rules(dtype),
        rename=rename_rules(rename),
        rename_with=_checked(rename) if callable(rename) else None,
        remove_metadata=globs(remove_metadata),
        root=root,
        **plain,
    )


def with_map(steps: _native.Conversion, function: Map, wrap: Callable[[Any], Any] | None) -> _native.Conversion:
    if function is None:
        return steps
    if not callable(function):
        raise _errors.TypeError(f"map must be a function of a name and an array, not {type(function).__name__}")

    def mapped(name: str, array: Any) -> Any:
        try:
            return function(name, array)
        except Exception as error:
            error.add_note(f"while mapping {name!r} of shape {tuple(array.shape)}")
            raise

    return steps.with_map(mapped, wrap)


def apply(steps: _native.Conversion, archive: _native.Archive) -> _native.Archive:
    """The converted archive. This gives the warnings that `archive` does not have."""
    converted = steps.apply(archive)
    _errors._warn(converted.warnings[len(archive.warnings) :])
    return converted
