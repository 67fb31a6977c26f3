"""Text for the terminal: notes and progress on stderr, columns and wrapped lines."""

import re
import sys
import textwrap
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager

_LINE_INTERVAL_S = 5
_WIDTH = 100
#: Control characters, overrides of the text's direction, and the bytes of a file's name that are
#: not UTF-8, which Python holds as surrogates.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """`text` with escapes such as `\\n` for what a terminal would obey or UTF-8 cannot hold."""

    def escape(match: re.Match[str]) -> str:
        if match[0] in keep:
            return match[0]
        is_byte = "\udc80" <= match[0] <= "\udcff"
        return f"\\x{ord(match[0]) & 0xFF:x}" if is_byte else ascii(match[0])[1:-1]

    return _UNPRINTABLE.sub(escape, text)


def note(text: str) -> None:
    """Tell the user something that is not a result."""
    # Our own line breaks stay, but not one inside a name on the command line.
    for name in re.split("[/,=]", "/".join(sys.argv[1:])):
        if "\n" in name:
            text = text.replace(name, printable(name))
    print(printable(text, keep="\n\t"), file=sys.stderr, flush=True)


def aligned(rows: Sequence[Sequence[str]], numeric: Container[int]) -> list[str]:
    """Lines with the cells in columns; those at the indexes in `numeric` to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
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
        printable(text, keep="\n\t"),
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
