"""Finds the calls in a user's design that no recorded run has reached."""

import dis
import inspect
from collections.abc import Iterable
from itertools import pairwise

from models.designs import Design
from models.recording.events import Recording

_CALLS = ("store", "ntstore", "flush", "fence", "write", "sync")


def unreached(design: type[Design], recordings: Iterable[Recording]) -> list[tuple[str, str]]:
    """The name and the `file:line` of each `ctx.store`, `ctx.flush` and so on in its methods."""
    reached = {event.source for recording in recordings for event in recording.events}
    found = []
    for _, method in inspect.getmembers(design, inspect.isfunction):
        if method.__module__.startswith("models."):
            continue
        # The bytecode, because a class from a notebook reaches a worker without its source.
        for load, attribute in pairwise(dis.get_instructions(method)):
            names = load.argval if isinstance(load.argval, tuple) else (load.argval,)
            if names[-1:] == ("ctx",) and attribute.argval in _CALLS and attribute.positions:
                source = f"{method.__code__.co_filename}:{attribute.positions.lineno}"
                if source not in reached:
                    found.append((attribute.argval, source))
    return found
