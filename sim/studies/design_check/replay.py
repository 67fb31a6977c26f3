"""Turns a recording into a program for `crashsim.check`.

Each cell has one line of the emulator on each device. Its first word says what the cell holds: no
record, its record, or for metadata the number of the store that wrote it.
"""

from collections import defaultdict
from typing import NamedTuple

from models.machine.ledger import log_number
from models.recording.events import Event, Moment, Recording
from rust_core import Region, _record
from sim.studies.design_check.cells import (
    LINE_BYTES,
    STORES,
    WORD_BYTES,
    ZEROINGS,
    Cells,
    extent,
    is_copied,
    is_gone,
)

#: What a cell holds. Metadata holds `FIRST_STORE` plus the index of an event.
BLANK, INTACT, FIRST_STORE = 1, 2, 3


class Put(NamedTuple):
    """A change to a cell on one device."""

    event: Event
    content: int


class _Step(NamedTuple):
    kind: str
    thread: int
    source: str
    offset: int = 0
    size_bytes: int = 0
    data: bytes | None = None


class Replay:
    """`torn`: each cell has a second word, so that a crash can keep only a part of it."""

    def __init__(self, recording: Recording, *, metadata: bool, torn: bool) -> None:
        self.recording, self.cells, self.torn = recording, Cells(recording), torn
        self.acks = [event for event in recording.events if event.kind == "ack"]
        #: All changes, by device and cell.
        self.puts: dict[tuple[int, int], list[Put]] = defaultdict(list)
        #: The last line is spare.
        self.size_bytes = (recording.devices * len(self.cells) + 1) * LINE_BYTES
        self._with_metadata = metadata
        self._steps: list[_Step] = []
        self._threads: dict[object, int] = {}
        #: Writes that no finished sync has covered, and those that each running sync covers.
        self._unsynced: list[Event] = []
        self._syncing: dict[Moment, set[Moment]] = {}
        for index, event in enumerate(recording.events):
            self._add(event, index)

    def offset(self, device: int, cell: int) -> int:
        """Where the emulator keeps a cell."""
        return (device * len(self.cells) + cell) * LINE_BYTES

    def setup(self, mem: Region) -> None:
        """Before the run, nothing is stored."""
        blank, intact = (self._data(each).ljust(LINE_BYTES, b"\0") for each in (BLANK, INTACT))
        lines = b"".join(intact if cell.kind == "padding" else blank for cell in self.cells)
        mem.store(0, lines * self.recording.devices)

    def program(self, mem: Region) -> None:
        """The recording's operations, each by its own thread."""
        threads = [mem.thread(number) for number in range(len(self._threads) + 1)]
        # The search refuses a program that stores nothing, and such a design is simply unsafe.
        mem.store(self.size_bytes - LINE_BYTES, b"\x01")
        mem.persist(self.size_bytes - LINE_BYTES, 1)
        for kind, thread, source, offset, size_bytes, data in self._steps:
            if kind == "ack":
                threads[thread].ack()
            else:
                _record(threads[thread], kind, source, offset, size_bytes, data)

    def _add(self, event: Event, index: int) -> None:
        kind, thread = event.kind, self._thread(event.process)
        if kind in STORES or kind in ZEROINGS:
            self._store(event, index)
        elif kind == "flush":
            self._flush(thread, event, event.source)
        elif kind == "sync":
            # A sync is a flush of everyone's finished writes, and a fence when it completes.
            writes = [write for write in self._unsynced if write.device == event.device]
            self._syncing[event.at] = {write.at for write in writes}
            for write in writes:
                self._flush(self._thread(event.at), write, event.source)
        elif kind == "synced":
            covered = self._syncing.pop(event.issued)
            self._unsynced = [write for write in self._unsynced if write.at not in covered]
            self._steps.append(_Step("sfence", self._thread(event.issued), event.source))
        else:
            self._steps.append(_Step("sfence" if kind == "fence" else kind, thread, event.source))

    def _store(self, event: Event, index: int) -> None:
        contents = {}
        for number in self.cells.within(event.start, event.end):
            cell = self.cells[number]
            if cell.kind == "metadata" and self._with_metadata:
                contents[number] = BLANK if event.kind in ZEROINGS else FIRST_STORE + index
            elif cell.kind != "record":
                continue
            elif event.kind in ZEROINGS or is_gone(cell, event):
                contents[number] = BLANK
            elif is_copied(cell, event):
                contents[number] = INTACT
            elif event.kind != "write":
                # The kernel lets one buffered write into a page at a time, so only those never
                # replace bytes by what the buffer held earlier.
                contents[number] = BLANK
        self._wrap(event)
        if event.kind in ("direct", "fill"):
            self._put_durably(event, contents)
        else:
            kind = "ntstore" if event.kind == "ntstore" else "store"
            self._put(kind, self._thread(event.process), event, contents)
        if event.kind == "write":
            self._unsynced.append(event)

    def _wrap(self, event: Event) -> None:
        """In a ring, a store destroys whatever shares its place. At worst it does so at once."""
        number = log_number(event.start)
        ring_bytes = self.recording.rings.get(number)
        if not ring_bytes or event.device or event.start < 0:
            return
        first, last = self.recording.logs[number]
        end = min(event.end, last)
        for lap in range((first - end) // ring_bytes + 1, (last - event.start) // ring_bytes + 1):
            if lap:
                shared = event.start + lap * ring_bytes, end + lap * ring_bytes
                cells = (n for n in self.cells.within(*shared) if self.cells[n].kind == "record")
                self._put_durably(event, dict.fromkeys(cells, BLANK))
                if lap < 0:
                    self.cells.reuse(*shared, "device", event.at, event.source)

    def _put_durably(self, event: Event, contents: dict[int, int]) -> None:
        thread = self._thread(None)
        if self._put("ntstore", thread, event, contents):
            self._steps.append(_Step("sfence", thread, event.source))

    def _put(self, kind: str, thread: int, event: Event, contents: dict[int, int]) -> bool:
        before = len(self._steps)
        for cell, content in contents.items():
            puts = self.puts[event.device, cell]
            if content != BLANK or (puts and puts[-1].content != BLANK):
                puts.append(Put(event, content))
                offset = self.offset(event.device, cell)
                self._steps.append(
                    _Step(kind, thread, event.source, offset, 0, self._data(content))
                )
        return len(self._steps) > before

    def _flush(self, thread: int, event: Event, source: str) -> None:
        if cells := self.cells.within(*extent(event)):
            offset = self.offset(event.device, cells[0])
            self._steps.append(_Step("flush", thread, source, offset, len(cells) * LINE_BYTES))

    def _data(self, content: int) -> bytes:
        words = 2 if self.torn and content < FIRST_STORE else 1
        return content.to_bytes(WORD_BYTES, "little") * words

    def _thread(self, actor: object) -> int:
        return self._threads.setdefault(actor, len(self._threads) + 1)
