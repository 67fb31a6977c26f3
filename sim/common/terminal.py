"""Text for the terminal: notes and progress on stderr, columns and wrapped lines."""

import sys
import textwrap
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager

_LINE_INTERVAL_S = 5
_WIDTH = 100


def note(text: str) -> None:
    """Tell the user something that is not a result."""
    print(text, file=sys.stderr, flush=True)


def aligned(rows: Sequence[Sequence[str]], numeric: Container[int]) -> list[str]:
    """Lines with the cells in columns; those at the indexes in `numeric` to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(widths[i]) if i in numeric else cell.ljust(widths[i])
            for i, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_on_hyphens=False,
        break_long_words=False,
    )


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
