"""What the threads of `run_threads` can share, so that a check explores their races."""

import itertools
import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from rust_core import (
    InvalidArgument,
    _before_acquire,
    _before_atomic,
    _blocked,
    _is_scheduled,
    _released,
)

_T = TypeVar("_T")

# Unlike an `id`, a number is never used again.
_numbers = itertools.count()


class Lock:
    """A lock for the threads of `run_threads`: one that waits for it lets the others run.

    Elsewhere it is a `threading.Lock`. It does not count as a fence, although x86's would.
    """

    def __init__(self) -> None:
        self._lock, self._number = threading.Lock(), next(_numbers)

    def acquire(self) -> None:
        """Wait for the lock."""
        if not _is_scheduled():
            self._lock.acquire()
            return
        _before_acquire(self._number)
        while not self._lock.acquire(blocking=False):
            _blocked()

    def release(self) -> None:
        """Give the lock up."""
        self._lock.release()
        _released(self._number)

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()


class Condition:
    """`threading.Condition` for the threads of `run_threads`, without time limits.

    A waiter wakes only when it is notified, so a lost wake-up shows as a deadlock.
    """

    def __init__(self, lock: Lock | None = None) -> None:
        if not isinstance(lock, Lock | None):
            raise InvalidArgument(f"a Condition takes a crashsim.Lock, not {lock!r}")
        self._lock = lock or Lock()
        #: For each waiter, a lock that is held until it is notified.
        self._gates: deque[Lock] = deque()

    def wait(self) -> None:
        """Give the lock up until another thread notifies this one."""
        self._require_lock("wait")
        gate = Lock()
        gate.acquire()
        self._gates.append(gate)
        self._lock.release()
        try:
            gate.acquire()
        finally:
            self._lock.acquire()

    def wait_for(self, predicate: Callable[[], _T]) -> _T:
        """Wait until `predicate()` is true, and return its value."""
        while not (value := predicate()):
            self.wait()
        return value

    def notify(self, n: int = 1) -> None:
        """Wake the `n` threads that have waited longest."""
        self._require_lock("notify")
        for _ in range(min(n, len(self._gates))):
            self._gates.popleft().release()

    def notify_all(self) -> None:
        """Wake every waiting thread."""
        self.notify(len(self._gates))

    def _require_lock(self, call: str) -> None:
        if not self._lock._lock.locked():  # noqa: SLF001
            raise RuntimeError(f"{call} needs the condition's lock: call it inside `with`")

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


class Atomic(Generic[_T]):
    """A volatile variable, at each use of which the threads of `run_threads` may switch.

    None of its calls counts as a fence, although x86's locked instructions would.
    """

    def __init__(self, value: _T) -> None:
        self._value, self._number = value, next(_numbers)
        self._guard = threading.Lock()

    def load(self) -> _T:
        """The value."""
        _before_atomic(self._number, False)
        return self._value

    def store(self, value: _T) -> None:
        """Replace the value."""
        self._update(lambda _: value)

    def cas(self, old: _T, new: _T) -> bool:
        """Replace the value with `new` if it equals `old`. Returns whether it did."""
        return self._update(lambda value: new if value == old else value) == old

    def fetch_add(self: "Atomic[int]", amount: int) -> int:
        """Add to the value, and return what it was before."""
        return self._update(lambda value: value + amount)

    def _update(self, change: Callable[[_T], _T]) -> _T:
        _before_atomic(self._number, True)
        with self._guard:
            before = self._value
            self._value = change(before)
        return before
