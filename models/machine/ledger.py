"""The simulator's own account of which log bytes are durable, kept apart from every design's."""

from collections import defaultdict
from heapq import heappop, heappush

from models.devices import Device

#: Each log has positions of its own: `position >> LOG_BITS` is its number.
LOG_BITS = 48


def log_number(position: int) -> int:
    """The log that a position lies in. Metadata counts with the first."""
    return position >> LOG_BITS if position > 0 else 0


class LogAccount:
    """The durable bytes of one log."""

    def __init__(self, start: int) -> None:
        #: The end of the reserved log. Writing bytes beyond it does nothing for later records.
        self.end = start
        #: Ranges that will be durable, after the time when they are.
        self.in_flight: list[tuple[int, int, int]] = []
        self._durable = start
        self._past_a_hole: list[tuple[int, int]] = []

    def durable(self, now_ns: int) -> int:
        """The position before which every byte is durable by now."""
        waiting, durable = self._past_a_hole, self._durable
        later = []
        for each in self.in_flight:
            done_ns, start, end = each
            if done_ns > now_ns:
                later.append(each)
            elif start > durable:
                heappush(waiting, (start, end))
            elif end > durable:
                durable = end
        self.in_flight = later
        while waiting and waiting[0][0] <= durable:
            durable = max(durable, heappop(waiting)[1])
        self._durable = durable
        return durable


class Ledger:
    """Counts durable writes, and says whether a commit may be acknowledged."""

    def __init__(self, start: int) -> None:
        self.syncs = 0
        self.flushed_lines = 0
        self.logs = [LogAccount(start)]
        #: Ranges in each device's files that its next sync covers.
        self.unsynced: dict[Device, list[tuple[int, int]]] = defaultdict(list)

    def reserved(self, end: int) -> int:
        """The end of a range, or of its log if that comes first."""
        log_end = self.logs[end >> LOG_BITS].end
        return end if end < log_end else log_end

    def add(self, start: int, end: int, done_ns: int) -> None:
        """This range is durable from that time on. Its end must be `reserved`."""
        if end > 0:
            self.logs[end >> LOG_BITS].in_flight.append((done_ns, start, end))

    def sync(self, device: Device, done_ns: int) -> None:
        """An fdatasync makes all that was written to the device's files durable at that time."""
        self.syncs += 1
        for start, end in self.unsynced.pop(device, ()):
            self.add(start, end, done_ns)

    def durable(self, now_ns: int, position: int = 0) -> int:
        """The position before which every byte is durable by now, in the log of `position`."""
        return self.logs[position >> LOG_BITS].durable(now_ns)
