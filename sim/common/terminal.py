"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sim.common.command import note

_LINE_INTERVAL_S = 5


@contextmanager
def progress(title: str, total: int, *, lines: bool) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` steps. `lines` is for when no bar can show."""
    if total and sys.stderr.isatty():
        from rich import progress as bars
        from rich.console import Console

        with bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
        ) as bar:
            task = bar.add_task(title, total=total)
            yield lambda: bar.advance(task)
        return

    done, last_line_s = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, last_line_s
        done += 1
        if lines and time.monotonic() - last_line_s >= _LINE_INTERVAL_S:
            last_line_s = time.monotonic()
            note(f"{title}: {done} of {total}")

    yield advance
