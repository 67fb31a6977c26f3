"""What a design's `recover` may ask about the devices after a crash."""

from numbers import Integral

from models.machine.engine import DesignError
from models.recording.events import Event
from rust_core import Region
from sim.studies.design_check.cells import LINE_BYTES, WORD_BYTES
from sim.studies.design_check.replay import BLANK, FIRST_STORE, Replay

#: A recovery that asks more often walks the log word by word, which only a short log can afford.
_MANY_CALLS = 2000


class NeedsTears(BaseException):
    """Ends a search, to be repeated with cells that can be torn: `recover` looks into one."""


class NeedsShortLog(BaseException):
    """Ends a search, to be repeated with small records and few clients."""


class Image:
    """One state that a crash can leave. Records count as intact on any device that holds them."""

    def __init__(self, replay: Replay, mem: Region, *, short: bool) -> None:
        self._replay, self._cells, self._mem = replay, replay.cells, mem
        self._devices = range(replay.recording.devices)
        self._calls_left = float("inf") if short else _MANY_CALLS
        #: The store that each cell of metadata was found to hold, if any.
        self.seen: dict[int, Event | None] = {}
        #: The run of intact cells that was found last, as positions.
        self._known = 0, 0
        #: For each torn cell: the words that have not been looked at, or that are the lost ones.
        self._unread: dict[int, list[tuple[int, int]]] = {}

    def word(self, position: int) -> int:
        """The value of the metadata at a position, or 0 if none was ever stored there."""
        self._count(position)
        if position >= 0:
            raise DesignError(f"image.word({position}): metadata has negative positions")
        store = self._store_in(self._cells.at(position))
        if store and store.value is None:
            raise DesignError(f"recover reads what {store.source} stored, so give that a `value=`")
        return (store and store.value) or 0

    def intact(self, start: int, end: int) -> bool:
        """Whether a checksum of the range would match. Metadata must all be of one store."""
        self._count(start, end)
        if self._known[0] <= start and end <= self._known[1]:
            return True
        if start < 0:
            stores = [self._store_in(cell) for cell in self._cells.within(start, end)]
            return all(store is not None and store is stores[0] for store in stores)
        return self.broken(start, end) is None

    def intact_end(self, start: int = 0) -> int:
        """Where a scan from that position stops: at the first record that is not intact."""
        self._count(start)
        if start < 0:
            raise DesignError(f"image.intact_end({start}): records have no negative positions")
        cell = self._cells[self.broken(start, self._cells[-1].end) or -1]
        return max(start, cell.record.start if cell.record else cell.start)

    def broken(self, start: int, end: int) -> int | None:
        """The index of the first cell in which the range has lost bytes."""
        start, end = start - start % WORD_BYTES, end + -end % WORD_BYTES
        cells = self._cells.within(start, min(end, self._cells[-1].end))
        index = cells.start
        while (index := self._first_blank(index, cells.stop)) < cells.stop:
            if not self._misses_the_tear(index, start, end):
                return index
            index += 1
        if cells and not self._unread:
            self._known = self._cells[cells[0]].start, self._cells[cells[-1]].end
        return None

    def _first_blank(self, index: int, stop: int) -> int:
        """The first cell that no device holds whole."""
        stuck = device = 0
        while index < stop and stuck < len(self._devices):
            offset = self._replay.offset(device, index)
            found = self._mem.find_word(offset, (stop - index) * LINE_BYTES, BLANK, BLANK)
            passed = stop - index if found is None else (found - offset) // LINE_BYTES
            index, stuck = index + passed, 1 if passed else stuck + 1
            device = (device + 1) % len(self._devices)
        return index

    def _misses_the_tear(self, index: int, start: int, end: int) -> bool:
        """A cell with only its first word is torn, in the place that recovery looks at last."""
        cell = self._cells[index]
        if cell.kind != "record" or (start <= cell.start and cell.end <= end):
            return False
        if not self._replay.torn:
            raise NeedsTears
        if all(self._content(device, index) == BLANK for device in self._devices):
            return False
        unread = self._unread.get(index, [(cell.start, cell.end)])
        parts = (part for a, b in unread for part in ((a, min(b, start)), (max(a, end), b)))
        left = [(a, b) for a, b in parts if a < b]
        self._unread[index] = left or unread
        return bool(left)

    def _store_in(self, cell: int) -> Event | None:
        if cell not in self.seen:
            devices = [each for each in self._devices if self._replay.puts.get((each, cell))]
            if len(devices) > 1:
                raise DesignError("a word of metadata is stored on two devices; give each its own")
            number = self._content(devices[0], cell) - FIRST_STORE if devices else -1
            self.seen[cell] = self._replay.recording.events[number] if number >= 0 else None
        return self.seen[cell]

    def _content(self, device: int, cell: int) -> int:
        return int.from_bytes(self._mem.load(self._replay.offset(device, cell), 8), "little")

    def _count(self, *positions: int) -> None:
        for position in positions:
            if type(position) is not int and not isinstance(position, Integral):
                raise DesignError(f"recover asked about {position!r}, expected a position")
        self._calls_left -= 1
        if self._calls_left < 0:
            raise NeedsShortLog
