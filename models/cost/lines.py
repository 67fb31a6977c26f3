"""Which cache lines are dirty, and which each thread has flushed or streamed but not yet fenced.

This does not depend on the device, so the counts of lines and fences are the same on every one.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from models.cost.bill import Bill, Operation


@dataclass
class Run:
    """Adjacent lines on their way to the device. A device prices them together, whether the
    program wrote them in one call or in many."""

    is_streamed: bool
    first: int
    end: int
    #: The line of the program that began it.
    source: str
    #: Whether the flush drops the lines from the cache on any processor.
    evicts: bool = False


class Lines:
    def __init__(self, bill: Bill) -> None:
        self._bill = bill
        self._dirty: set[int] = set()
        #: By thread, the lines that its next fence makes durable.
        self._unfenced: dict[int, set[int]] = defaultdict(set)
        #: The runs that the device has not been given yet, and their lines.
        self._runs: list[Run] = []
        self._queued: set[int] = set()

    def is_queued(self, lines: range) -> bool:
        return bool(self._queued) and bool(_among(lines, self._queued))

    def store(self, operation: Operation) -> int:
        """Returns how many lines it made dirty."""
        before = len(self._dirty)
        self._dirty.update(operation.lines)
        return len(self._dirty) - before

    def stream(self, operation: Operation) -> None:
        lines, last = operation.lines, self._runs[-1] if self._runs else None
        self._dirty.difference_update(lines)
        self._unfenced[operation.thread].update(lines)
        # The processor gathers the parts of a line that consecutive stores write.
        if last and last.is_streamed and last.first <= lines.start <= last.end:
            lines = range(last.end, max(last.end, lines.stop))
        self._bill.add("streamed_lines", len(lines))
        self._queue(lines, Run(True, lines.start, lines.stop, operation.source))

    def flush(self, operation: Operation, *, evicts: bool = False) -> None:
        lines = operation.lines
        dirty = _among(lines, self._dirty)
        # A thread cannot rely on another's flush before that one has fenced, so it needs its own.
        shared = {
            line
            for thread, unfenced in self._unfenced.items()
            if thread != operation.thread
            for line in _among(lines, unfenced)
        }
        own = self._unfenced[operation.thread]
        useful = dirty | (shared - own)
        self._bill.add("flushed_lines", len(lines))
        self._bill.add("useless_flushes", len(lines) - len(useful))
        self._dirty -= dirty
        own |= useful
        for stretch in stretches(dirty):
            self._queue(stretch, Run(False, stretch.start, stretch.stop, operation.source, evicts))

    def has_unfenced(self, thread: int) -> bool:
        return bool(self._unfenced.get(thread))

    def fence(self, thread: int) -> bool:
        """Returns whether the thread had anything to wait for."""
        self._bill.add("fences", 1)
        return bool(self._unfenced.pop(thread, None))

    def take_runs(self) -> list[Run]:
        runs, self._runs = self._runs, []
        self._queued.clear()
        return runs

    def _queue(self, lines: range, run: Run) -> None:
        self._queued.update(lines)
        last = self._runs[-1] if self._runs else None
        is_alike = last and (last.is_streamed, last.evicts) == (run.is_streamed, run.evicts)
        if last and is_alike and last.end == run.first:
            last.end = run.end
        elif lines:
            self._runs.append(run)


def stretches(numbers: Iterable[int]) -> Iterator[range]:
    """Distinct numbers as ranges of consecutive ones, in order."""
    start = end = None
    for number in sorted(numbers):
        if number != end:
            if start is not None and end is not None:
                yield range(start, end)
            start = number
        end = number + 1
    if start is not None and end is not None:
        yield range(start, end)


def _among(lines: range, known: set[int]) -> set[int]:
    # A program may flush a whole region of which it wrote a few lines.
    if len(lines) > len(known):
        return {line for line in known if line in lines}
    return known.intersection(lines)
