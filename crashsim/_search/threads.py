"""Threads whose steps interleave under a seed."""

import threading
from collections.abc import Callable, Sequence

from crashsim._search.job import refuse_lazy
from crashsim._search.watchdog import interrupt_thread
from rust_core import (
    CheckError,
    InvalidArgument,
    Region,
    _is_scheduled,
    _Panic,
    _run_threads,
)

MAX_THREADS = 256

_POLL_SECONDS = 0.05
_STOP_SECONDS = 1


def run_threads(mem: Region, *threads: Callable[[], object], seed: int | None = None) -> None:
    """Run each function on a thread of its own, one step at a time, and wait for them all.

    They use `mem` as threads 1, 2 and so on. They may switch at each operation on it, inside a
    `Wal`, and at a `crashsim.Lock`, `Condition` or `Atomic`, and must not wait for each other in
    any other way. `check` tries many orders; elsewhere `seed` picks one. The first exception of a
    thread is raised here.
    """
    if not isinstance(mem, Region) or not all(map(callable, threads)):
        raise InvalidArgument("run_threads takes a Region, then functions without arguments")
    if not 1 <= len(threads) <= MAX_THREADS:
        raise InvalidArgument(f"run_threads takes 1 to {MAX_THREADS} threads, not {len(threads)}")
    if _is_scheduled():
        raise InvalidArgument("run_threads cannot be nested")
    group = _ThreadGroup(threads)
    try:
        # The scheduler blocks its caller, and this thread must stay free for Ctrl-C or a timeout.
        threading.Thread(target=group.run, args=(mem, seed), daemon=True).start()
        group.wait()
    except BaseException:
        group.stop()
        raise
    for error in group.errors:
        # The scheduler ends a deadlock by unwinding the waiters, which Python sees as a panic.
        if group.deadlock is None or not isinstance(error, _Panic):
            raise error
    if group.deadlock is not None:
        raise CheckError(group.deadlock)


class _ThreadGroup:
    """The threads of one `run_threads`."""

    def __init__(self, functions: Sequence[Callable[[], object]]) -> None:
        self.errors: list[BaseException] = []
        self.deadlock: str | None = None
        self._functions = functions
        self._alive: set[int] = set()
        self._is_stopping = False
        self._done = threading.Event()

    def run(self, mem: Region, seed: int | None) -> None:
        try:
            self.deadlock = _run_threads(mem, len(self._functions), self._body, seed)
        except BaseException as error:
            self.errors.append(error)
        finally:
            self._done.set()

    def _body(self, index: int) -> None:
        try:
            self._alive.add(threading.get_ident())
            if not self._is_stopping:
                refuse_lazy("a thread", self._functions[index]())
        except BaseException as error:
            self.errors.append(error)
        finally:
            self._alive.discard(threading.get_ident())

    def wait(self) -> None:
        # Only the main thread can be interrupted inside a wait; the others need short ones.
        while not self._done.wait(_POLL_SECONDS):
            pass

    def stop(self) -> None:
        """Interrupts the threads. One that is stuck outside Python is left behind."""
        self._is_stopping = True
        for thread in list(self._alive):
            interrupt_thread(thread)
        self._done.wait(_STOP_SECONDS)
