"""What a row of the benchmark is, and how it is timed."""

import ctypes
import gc
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

THREADS = 2
OURS, FLOOR = "tensorcask", "floor"
Call = Callable[..., object]


def assert_same(ours: Any, theirs: Any) -> None:
    """Fails unless two arrays, torch tensors, or dicts or lists of them have the same dtypes, shapes and bits."""
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), "the names differ"
        for name in ours:
            assert_same(ours[name], theirs[name])
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert _fingerprint(ours) == _fingerprint(theirs), "the arrays differ"


def _fingerprint(array: Any) -> tuple[str, tuple[int, ...], bytes]:
    if type(array).__module__.startswith("torch"):
        import torch

        bits = array.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
        return str(array.dtype).removeprefix("torch."), tuple(array.shape), bits.tobytes()
    array = np.asarray(array)
    return str(array.dtype), array.shape, array.tobytes()


@dataclass(frozen=True)
class Contest:
    """Calls that do the same job."""

    ours: Call
    peers: dict[str, Call]
    floor: Call | None = None
    """The least work that any library would have to do."""
    writes: str | None = None
    """If set, each call gets a new path with this suffix to write to, and that path is its result."""
    check: Callable[[Any, Any], None] = assert_same
    """Compares our result with a peer's, before any timing."""
    before: Callable[[], None] = lambda: None
    """Runs, untimed, before each call."""
    huge_pages: bool = True


Setup = Callable[[Path], Contest]


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    need: float
    """The least that the fastest peer's time over ours should be."""
    setup: Setup


ROWS: list[Row] = []


def row(title: str, need: float) -> Callable[[Setup], Setup]:
    """Adds a row, named after the function. That gets an empty folder for its inputs, and is not timed."""

    def register(setup: Setup) -> Setup:
        ROWS.append(Row(setup.__name__.replace("_", "-"), title, need, setup))
        return setup

    return register


@dataclass(frozen=True)
class Result:
    row: Row
    seconds: dict[str, float]
    """The median of each contender."""

    @property
    def fastest_peer(self) -> str:
        return min(self.seconds.keys() - {OURS, FLOOR}, key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.fastest_peer] / self.seconds[OURS]


def _run(contest: Contest, call: Call, folder: Path) -> tuple[float, object]:
    """The seconds that a call takes, and its result. Freeing the result or deleting the output is not timed."""
    arguments = [Path(tempfile.mkdtemp(dir=folder)) / f"out{contest.writes}"] if contest.writes else []
    gc.collect()
    contest.before()
    start = time.perf_counter()
    result = call(*arguments)
    seconds = time.perf_counter() - start
    return seconds, arguments[0] if arguments else result


def _time(contest: Contest, call: Call, folder: Path) -> float:
    seconds, result = _run(contest, call, folder)
    if contest.writes and isinstance(result, Path):
        shutil.rmtree(result.parent)
    return seconds


def _disable_huge_pages(disable: bool) -> None:
    """For this process and all libraries in it. Only Linux can."""
    set_thp_disable = 41
    if ctypes.CDLL(None).prctl(set_thp_disable, *map(ctypes.c_ulong, (disable, 0, 0, 0))):
        raise OSError("huge pages cannot be turned off")


def measure(row: Row, repeats: int, scratch: Path | None, huge_pages: bool = True) -> Result:
    with tempfile.TemporaryDirectory(prefix="tensorcask-bench-", dir=scratch) as name, ExitStack() as afterwards:
        contest = row.setup(Path(name))
        if not (huge_pages and contest.huge_pages):
            _disable_huge_pages(True)
            afterwards.callback(_disable_huge_pages, False)
        with tempfile.TemporaryDirectory(dir=name) as outputs:
            ours = _run(contest, contest.ours, Path(outputs))[1]
            for peer in contest.peers.values():
                contest.check(ours, _run(contest, peer, Path(outputs))[1])
            del ours
        calls = {OURS: contest.ours, **contest.peers, **({FLOOR: contest.floor} if contest.floor else {})}
        times: dict[str, list[float]] = {contender: [] for contender in calls}
        for _ in range(repeats):
            for contender, call in calls.items():
                # The untimed call leaves caches and the allocator as this contender would, not as the last one did.
                _time(contest, call, Path(name))
                times[contender].append(_time(contest, call, Path(name)))
    return Result(row, {contender: statistics.median(seconds) for contender, seconds in times.items()})
