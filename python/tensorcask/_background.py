"""The thread that does saves in the order in which they were asked for, and the failures that nobody has seen."""

import atexit
import collections
import dataclasses
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future

from . import _native

# A third snapshot waits while those before it hold more than this, so that a slow disk cannot use up the memory.
_MAX_PENDING_BYTES = 1 << 30


@dataclasses.dataclass
class _Outcome:
    """What is kept of a save after its future has gone."""

    pid: int
    failure: str | None = None
    is_seen: bool = False

    def report(self) -> None:
        """Prints the failure, unless somebody has seen it."""
        if self.failure is not None and not self.is_seen and self.pid == os.getpid():
            self.is_seen = _queue.has_failed = True
            print(self.failure, end="", file=sys.stderr, flush=True)


class _Future(Future[None]):
    def __init__(self) -> None:
        super().__init__()
        self.outcome = _Outcome(os.getpid())
        weakref.finalize(self, self.outcome.report).atexit = False

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self.outcome.is_seen = True
        return error


@dataclasses.dataclass
class _Save:
    path: str
    write: Callable[[], None] | None
    nbytes: int
    future: _Future

    def run(self) -> BaseException | None:
        """Writes, and lets go of the snapshot."""
        write, self.write = self.write, None
        try:
            if write is not None:
                write()
        except BaseException as error:
            cause = "".join(traceback.format_exception_only(error))
            self.future.outcome.failure = f"tensorcask: save_async to {_native.display_name(self.path)} failed: {cause}"
            # Its frames would keep the snapshot and the future alive.
            return error.with_traceback(None)
        return None


def _place(path: str) -> str:
    """One spelling for a file, the index of its set, and links to them. It starts with that of its folder."""
    return os.path.realpath(_native.absolute_path(path).removesuffix(".index.json")).rstrip(os.sep) + os.sep


def _overlap(first: str, second: str) -> bool:
    return first.startswith(second) or second.startswith(first)


class _Queue:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        # The first is being written.
        self.saves: collections.deque[_Save] = collections.deque()
        self.thread: threading.Thread | None = None
        self.failures: list[_Outcome] = []
        self.has_failed = False
        self.watches_exit = False

    def wait(self, is_ready: Callable[[], bool]) -> None:
        # A future's callback runs on the thread that it would wait for.
        if threading.current_thread() is not self.thread:
            with self.changed:
                self.changed.wait_for(is_ready)

    def add(self, save: _Save) -> None:
        with self.changed:
            self.watch_exit()
            if self.thread is None:
                # No daemon, so that the interpreter waits for it. It ends when there is nothing to do.
                self.thread = threading.Thread(target=self.work, name="tensorcask-save", daemon=False)
                try:
                    self.thread.start()
                except RuntimeError:
                    self.thread = None
                    raise
            self.saves.append(save)

    def work(self) -> None:
        while True:
            with self.changed:
                if not self.saves:
                    self.thread = None
                    self.changed.notify_all()
                    return
            try:
                self.complete(self.saves[0])
            except BaseException as error:
                # A callback has called sys.exit, which here would end only this thread.
                if not (isinstance(error, SystemExit) and not error.code):
                    cause = "".join(traceback.format_exception_only(error))
                    _Outcome(os.getpid(), f"tensorcask: a callback of save_async raised {cause}").report()
            with self.changed:
                self.saves.popleft()
                self.changed.notify_all()

    def complete(self, save: _Save) -> None:
        if not save.future.set_running_or_notify_cancel():
            return
        error = save.run()
        if error is None:
            save.future.set_result(None)
        else:
            self.failures = [*(outcome for outcome in self.failures if not outcome.is_seen), save.future.outcome]
            save.future.set_exception(error)

    def watch_exit(self) -> None:
        """A child of `multiprocessing` may end without running `atexit`, but it runs its own finalizers."""
        multiprocessing = sys.modules.get("multiprocessing")
        if not self.watches_exit and multiprocessing and multiprocessing.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, _end_child, exitpriority=-sys.maxsize)
        self.watches_exit = True

    def finish(self) -> bool:
        """Waits for all saves, and prints the failures that nobody has seen. Returns whether there were any."""
        try:
            self.wait(lambda: self.thread is None)
        except KeyboardInterrupt:
            for save in list(self.saves):
                _Outcome(
                    os.getpid(), f"tensorcask: save_async to {_native.display_name(save.path)} was cut off\n"
                ).report()
        for outcome in self.failures:
            outcome.report()
        return self.has_failed


_queue = _Queue()


def _forget_parents_saves() -> None:
    global _queue
    _queue = _Queue()


def _end_child() -> None:
    if _queue.finish():
        sys.stdout.flush()
        os._exit(1)


def _end_interpreter() -> None:
    if _queue.finish() and not _native.exit_with_failure():
        _end_child()


# Now, so that it runs after the functions that the program registers, which may still ask a future.
atexit.register(_end_interpreter)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_saves)


def wait_for(path: str) -> None:
    """Waits until no earlier save to `path`, or within it, is pending."""
    if _queue.saves:
        place = _place(path)
        _queue.wait(lambda: not any(_overlap(_place(save.path), place) for save in _queue.saves))


def wait_for_room() -> None:
    _queue.wait(lambda: len(_queue.saves) < 2 or sum(save.nbytes for save in _queue.saves) <= _MAX_PENDING_BYTES)


def submit(path: str, write: Callable[[], None], nbytes: int) -> Future[None]:
    """Runs `write` after all that were submitted before. Once the interpreter is exiting, it waits for that."""
    save = _Save(path, write, nbytes, _Future())
    future = save.future
    if threading.main_thread().is_alive() or threading.current_thread() is _queue.thread:
        _queue.add(save)
    else:
        _queue.wait(lambda: _queue.thread is None)
        _queue.complete(save)
    return future
