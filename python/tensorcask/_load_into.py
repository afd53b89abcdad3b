"""Filling a model or a dict of tensors: which value of the file goes where."""

import collections
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Unpack

from . import _errors, _native, _steps
from ._archive import Archive, load_value
from ._fill import Fill, as_lazy, fill_all
from ._frameworks import Delivery, delivery
from ._read import ReadOptions, read_options
from ._slots import Slot, Target
from ._steps import Rename
from ._streams import Source, as_path, name_of, open_archive

_MAX_NAMED = 20


class IncompatibleKeys(NamedTuple):
    """What `load_into` has found on only one side.

    >>> tc.save("w.npz", {"w": np.ones(2)})
    >>> keys = tc.load_into("w.npz", {"v": np.zeros(2)}, strict=False)
    >>> keys.missing_keys, keys.unexpected_keys
    (['v'], ['w'])
    """

    missing_keys: list[str]
    """The keys of the target that the file has nothing for."""
    unexpected_keys: list[str]
    """The names in the file that the target has no place for."""


def _dotted(name: str) -> str:
    return name.replace("/", ".")


def _prefixes(name: str) -> Iterator[str]:
    """The name, and those of the containers above it."""
    while name:
        yield name
        name = name.rpartition("/")[0]


class _File:
    """The contents of a file under `root`, by their names after `rename`."""

    def __init__(self, archive: _native.Archive, root: str | None, rename: Rename) -> None:
        self._original, self._root = archive, root
        # The file may be converted twice.
        self._rename: Rename = functools.cache(rename) if callable(rename) else _steps.rename_rules(rename)
        self.archive = _steps.apply(self._conversion(None), archive)
        self.leaves = dict.fromkeys(self.archive.names())
        self._by_dots = {_dotted(name): name for name in self.leaves}
        self._groups: dict[str, tuple[str, list[str]]] | None = None
        self._dequantized: _native.Archive | None = None
        # By the name of a module, the scales that dequantizing its weights applies.
        self._scales: dict[str, list[str]] = collections.defaultdict(list)

    def _conversion(self, dtype: str | None) -> _native.Conversion:
        return _steps.conversion(dtype=dtype, lossy=True, root=self._root, rename=self._rename)

    def find(self, name: str) -> str | None:
        """The leaf called `name`. Dots and slashes stand for each other."""
        return name if name in self.leaves else self._by_dots.get(_dotted(name))

    def find_group(self, name: str) -> tuple[str, list[str]] | None:
        """What the list or dict `name` is called in `archive`, and the leaves within it."""
        if self._groups is None:
            self._groups = {}
            for leaf in self.leaves:
                for group_name in list(_prefixes(leaf))[1:]:
                    self._groups.setdefault(_dotted(group_name), (group_name, []))[1].append(leaf)
        group = self._groups.get(_dotted(name))
        return group if group and self.archive.contains(group[0]) else None

    def dequantized(self, name: str) -> tuple[_native.Lazy, list[str]]:
        """The float8 or int8 tensor `name` with its scales applied, and the names of those."""
        if self._dequantized is None:
            self._dequantized = self._conversion("float32").apply(self._original)
            kept = set(self._dequantized.names())
            for leaf in self.leaves:
                if leaf not in kept:
                    self._scales[_dotted(leaf).rpartition(".")[0]].append(leaf)
        return self._dequantized.outline(name), self._scales[_dotted(name).rpartition(".")[0]]

    def versions(self, name: str) -> dict[str, Any]:
        """The `_metadata` of the state dict `name`, which tells a module's hooks how old its weights are."""
        if name and not self.archive.contains(name):
            return {}
        description = self.archive.python_types(name or None).get("", {})
        versions = description.get("attributes", {}).get("_metadata")
        return versions if isinstance(versions, dict) else {}


class _Plan:
    """What is to be read for each slot. Making it changes nothing in the target."""

    def __init__(self, file: _File, target: Target, lossy: bool, device: Any) -> None:
        self.file, self.target, self.lossy, self.device = file, target, lossy, device
        self.how = delivery("torch", None, False, False) if target.has_torch else Delivery()
        self.used: set[str] = set()
        self.missing: list[str] = []
        self.mismatches: list[str] = []
        # By the identity of a tensor: its slots, and how it is filled.
        self.fills: dict[object, tuple[list[Slot], Fill]] = {}
        self.values: list[tuple[Slot, str]] = []
        self.wanted = {file.find(slot.name) for slot in target.slots}
        unmatched = [slot for slot in self.expanded(target.slots) if not self.match(slot)]
        for slot in unmatched:
            if slot.identity in self.fills:
                self.fills[slot.identity][0].append(slot)
            elif not slot.is_optional:
                self.missing.append(slot.name)
        self.unexpected = [name for name in file.leaves if name not in self.used]

    def expanded(self, slots: Iterable[Slot]) -> Iterator[Slot]:
        """A file without nesting has the items of a list of numbers each under a name of its own."""
        for slot in slots:
            is_whole = not slot.parts or self.file.find(slot.name) or self.file.find_group(slot.name)
            is_spread = not is_whole and any(self.file.find(part.name) for part in slot.parts)
            yield from self.expanded(slot.parts) if is_spread else [slot]

    def match(self, slot: Slot) -> bool:
        name = self.file.find(slot.name)
        if name is None and slot.former_name:
            name = self.file.find(slot.former_name)
        if name is None:
            group = None if slot.tensor is not None or slot.is_optional else self.file.find_group(slot.name)
            if group:
                self.values.append((slot, group[0]))
                self.used.update(group[1])
            return group is not None
        self.used.add(name)
        found = self.file.archive.outline(name)
        if slot.tensor is not None:
            self.match_tensor(slot, name, found)
        elif slot.shape is not None and isinstance(found, _native.Lazy) and found.shape != slot.shape:
            self.add_mismatch(slot, found.shape)
        else:
            self.values.append((slot, name))
        return True

    def takes_scale_of(self, weight: str) -> bool:
        """Whether the target gets the scale too, and so applies it itself."""
        module = _dotted(weight)[: _dotted(weight).rfind(".") + 1]
        names = [f"{weight}_scale", f"{weight}_scale_inv"]
        if weight.endswith("weight"):
            names += [module + name for name in ("scale_weight", "qscale_weight", "scale")]
        return any(found in self.wanted for found in map(self.file.find, names) if found is not None)

    def add_mismatch(self, slot: Slot, shape: tuple[int, ...]) -> None:
        self.mismatches.append(f"size mismatch for {slot.name}: the file has {shape}, and the target {slot.shape}")

    def match_tensor(self, slot: Slot, name: str, found: object) -> None:
        source = as_lazy(found)
        if source is None:
            self.mismatches.append(f"{slot.name} is a tensor, but the file has {type(found).__name__} for it")
            return
        if source.shape == (1,) and slot.shape == ():
            source = source.slice(0)
        if source.shape != slot.shape:
            return self.add_mismatch(slot, source.shape)
        may_be_codes = source.dtype_name.startswith(("float8", "int8")) and source.dtype_name != slot.tensor.dtype_name
        if may_be_codes and "float" in slot.tensor.dtype_name and not self.takes_scale_of(name):
            source, scales = self.file.dequantized(name)
            self.used.update(scales)
        # Of tied names the last wins, as in `load_state_dict`.
        earlier = self.fills.pop(slot.identity, ([], None))[0]
        self.fills[slot.identity] = ([*earlier, slot], slot.tensor.plan(source, self.lossy, self.device))

    def check(self, file_name: str, strict: bool) -> None:
        faults = self.mismatches[:_MAX_NAMED]
        if len(self.mismatches) > _MAX_NAMED:
            faults.append(f"and {len(self.mismatches) - _MAX_NAMED} more mismatches")
        for kind, keys in (("Missing", self.missing), ("Unexpected", self.unexpected)):
            if strict and keys:
                more = f" and {len(keys) - _MAX_NAMED} more" if len(keys) > _MAX_NAMED else ""
                faults.append(f"{kind} key(s) in state_dict: {', '.join(map(_quoted, keys[:_MAX_NAMED]))}{more}.")
        if not faults:
            return
        if not self.mismatches:
            faults.append("Choose a part with root=, change names with rename=, or allow this with strict=False.")
        error = _errors.StateDictError("\n\t".join([f"{file_name} does not fit, so nothing was loaded:", *faults]))
        error.file, error.missing_keys, error.unexpected_keys = file_name, self.missing, self.unexpected
        raise error

    def run(self, is_mapped: bool) -> None:
        values = [(slot, load_value(self.file.archive, name, self.how)) for slot, name in self.values]
        fill_all([fill for _, fill in self.fills.values()], is_mapped)
        for slots, fill in self.fills.values():
            for slot in slots:
                slot.finish(fill.result)
        for slot, value in values:
            slot.finish(value)
        self.target.finish(self.file.versions)


def _quoted(name: str) -> str:
    return f'"{name}"' if name.isprintable() else repr(name)


def load_into(
    path: Source | Archive,
    target: Any,
    strict: bool = True,
    *,
    root: str | None = None,
    rename: Rename = None,
    lossy: bool = False,
    device: Any = None,
    format: str | None = None,
    **options: Unpack[ReadOptions],
) -> IncompatibleKeys:
    """Fills the tensors of a module or a dict in place, from a file of any format, with no second copy of them.

    Names and shapes are checked before anything is changed, and a misfit raises an `Error` and `RuntimeError`.
    Values are cast to the target's dtypes. A DTensor reads only its own shard. docs/training.md has the rules.

    >>> tc.save("run.cask", {"model": {"weight": np.ones(2)}, "step": 7})
    >>> weight = np.zeros(2, np.float32)
    >>> tc.load_into("run.cask", {"weight": weight}, root="model")
    IncompatibleKeys(missing_keys=[], unexpected_keys=[])
    >>> weight
    array([1., 1.], dtype=float32)

    Args:
        path: As in `load`, as are `format` and the other options of reading; or an open `Archive`.
        target: A torch module, or dicts and lists of torch tensors, NumPy arrays and modules. Other values in those,
            such as a step, are replaced by the file's.
        strict: Raises if a key is missing or unexpected, instead of only returning it.
        root: Takes only what lies under this name, and removes it from the names.
        rename: As in `convert`: patterns with their replacements, or a function.
        lossy: Allows a cast that overflows, saturates, truncates or flushes most of a tensor to zero.
        device: Where the tensors are made that are on the meta device. By default in main memory, and those of a
            DTensor on the devices of its mesh.
    """
    if isinstance(path, Archive):
        archive, file_name, is_mapped = path._origin.archive, path._origin.name, path._origin.mmap
    else:
        archive = open_archive(path, _native.OpenOptions(**read_options(format, False, **options)))
        given = as_path(path, "read")
        file_name, is_mapped = name_of(path) if given is None else _native.display_name(given), False
        _errors._warn(archive.warnings)
    plan = _Plan(_File(archive, root, rename), Target(target), lossy, device)
    plan.check(file_name or "the file", strict)
    plan.run(is_mapped)
    return IncompatibleKeys(plan.missing, plan.unexpected)
