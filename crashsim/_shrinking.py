"""A limit on the time that Hypothesis spends shrinking a crash.

It has no setting for that, and would take up to five minutes. The report of a violation is already
shrunk to the stores that matter, so fewer steps are worth only a few seconds.
"""

import inspect
import time
from weakref import WeakKeyDictionary

from hypothesis.control import current_build_context, currently_in_test_context
from hypothesis.internal.conjecture import engine

SHRINK_SECONDS = 4

_first_failures: WeakKeyDictionary[engine.ConjectureRunner, float] = WeakKeyDictionary()


def limit_shrinking() -> None:
    """Call it at each failure. Once the time is up, Hypothesis reports the smallest so far."""
    frame = inspect.currentframe()
    while frame is not None:
        runner = frame.f_locals.get("self") if frame.f_code.co_name == "test_function" else None
        if isinstance(runner, engine.ConjectureRunner):
            now = time.monotonic()
            if now - _first_failures.setdefault(runner, now) > SHRINK_SECONDS:
                runner.shrinks = engine.MAX_SHRINKS
            return
        frame = frame.f_back


def is_reported() -> bool:
    """Whether a failure now reaches the user, and is not one of the shrinker's attempts."""
    return not currently_in_test_context() or current_build_context().is_final
