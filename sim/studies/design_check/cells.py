"""Cuts a recording's positions into cells: the ranges that no operation divides.

All bytes of a cell share one fate, so one emulated cache line stands for it, whatever its length.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from models.recording.events import Copy, Event, Moment, Record, Recording

LINE_BYTES, WORD_BYTES = 64, 8
STORES = ("store", "ntstore", "write", "direct")
ZEROINGS = ("zero", "fill")
_FAR = 1 << 62


@dataclass
class Cell:
    """`void` is what no log has reserved. `padding` counts as intact, whatever it holds."""

    start: int
    end: int
    kind: Literal["record", "padding", "metadata", "void"]
    record: Record | None = None
    #: The call that first put it where others can read it, and from when they can.
    copy: Copy | None = None
    readable: Moment | None = None
    #: When, and by which line, the place that others read it from was given to later bytes.
    reused: tuple[Moment, str] | None = None


class Cells(list[Cell]):
    """In the order of their positions, without a gap."""

    def __init__(self, recording: Recording) -> None:
        cuts = {-_FAR, 0, _FAR}
        for record in recording.records:
            cuts |= {record.start, record.start + record.size_bytes, record.end}
            cuts.update(position for copy in record.copies for position in (copy.start, copy.end))
        for event in recording.events:
            cuts.update(extent(event))
            if event.start < 0 and event.kind in STORES:
                # A longer store to metadata can be torn.
                cuts.add(min(event.start + WORD_BYTES, event.end))
        cuts.update(position for log in recording.logs for position in log)
        self._cuts = sorted(cuts)
        first = recording.logs[0][0]
        super().__init__(
            Cell(start, end, "metadata" if end <= first else "void")
            for start, end in pairwise(self._cuts)
        )
        for start, end in recording.logs:
            for index in self.within(start, end):
                self[index].kind = "padding"
        stored = {i for e in recording.events if e.kind in STORES for i in self.within(*extent(e))}
        for record in recording.records:
            self._add(record, stored)
        for eviction in recording.evictions:
            self.reuse(eviction.start, eviction.end, "buffer", eviction.at, eviction.source)

    def at(self, position: int) -> int:
        """The index of the cell that holds a position."""
        return bisect_right(self._cuts, position) - 1

    def within(self, start: int, end: int) -> range:
        """The indexes of the cells that overlap a range."""
        return range(self.at(start), bisect_left(self._cuts, end)) if start < end else range(0)

    def reuse(self, start: int, end: int, place: str, at: Moment, source: str) -> None:
        """Bytes that were copied to that place can be read from it no longer."""
        for index in self.within(start, end):
            cell = self[index]
            if cell.copy and cell.copy.place == place and not cell.reused:
                cell.reused = at, source

    def _add(self, record: Record, stored: set[int]) -> None:
        for index in self.within(record.start, record.end):
            cell = self[index]
            if cell.start < record.start + record.size_bytes or index in stored:
                cell.kind, cell.record = "record", record
                copies = (copy for copy in record.copies if copy.start <= cell.start < copy.end)
                cell.copy = next(copies, None)
                cell.readable = cell.copy.at if cell.copy else record.released


def extent(event: Event) -> tuple[int, int]:
    """The range that an operation acts on. A flush takes whole cache lines."""
    if event.kind == "flush" and event.start < event.end:
        return event.start - event.start % LINE_BYTES, event.end + -event.end % LINE_BYTES
    return event.start, event.end


def is_copied(cell: Cell, event: Event) -> bool:
    """Whether the record's bytes had reached the place that a store or a write takes them from."""
    if cell.record and cell.record.process == event.process:
        # An inserter has its own record at hand, unless it goes through a buffer.
        place = cell.copy.place if cell.copy else "device"
        if place == "device" or (place == "dram" and event.kind in ("store", "ntstore")):
            return True
    return cell.readable is not None and cell.readable <= event.issued


def is_gone(cell: Cell, event: Event) -> bool:
    """Whether that place had been reused by the time they were taken from it."""
    if cell.reused is None:
        return False
    at = cell.reused[0]
    if event.asynchronous:
        return at < event.at
    # A process whose clock lags may see a slot freed early, when Python has run the write already.
    return at < event.at and at.order < event.issued.order
