"""Stopping Python code that never returns. The Rust search decides when."""

import ctypes
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rust_core import CheckError


class _Late(BaseException):
    """Raised inside code that is out of time; `except Exception` does not swallow it."""


def interrupt_thread(thread: int) -> None:
    """Raises in another thread, when it next runs Python code."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Late))


def _raise_late(*_: object) -> None:
    raise _Late


@contextmanager
def interruptible() -> Iterator[Callable[[], None]]:
    """Yields a function with which another thread stops what this one is running."""
    me = threading.get_ident()
    # A signal also ends a sleep or a wait for a lock, but only the main thread can have one.
    # SIGURG is ignored by default, and unlike SIGALRM it is not used by test runners.
    by_signal = (
        threading.current_thread() is threading.main_thread()
        and hasattr(signal, "SIGURG")
        and signal.getsignal(signal.SIGURG) is signal.SIG_DFL
    )

    def interrupt() -> None:
        if by_signal:
            signal.pthread_kill(me, signal.SIGURG)
        else:
            interrupt_thread(me)

    if by_signal:
        signal.signal(signal.SIGURG, _raise_late)
    try:
        yield interrupt
    except _Late:
        raise CheckError("the checked code did not return in time; see `timeout`") from None
    finally:
        if by_signal:
            signal.signal(signal.SIGURG, signal.SIG_DFL)
