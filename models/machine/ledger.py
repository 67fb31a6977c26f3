"""The simulator's own account of which log bytes are durable, kept apart from every design's."""

from heapq import heappop, heappush


class Ledger:
    """Counts durable writes, and says whether a commit may be acknowledged."""

    def __init__(self, start: int) -> None:
        self.syncs = 0
        self.flushed_lines = 0
        #: The end of the reserved log. Writing bytes beyond it does nothing for later records.
        self.log_end = start
        #: Ranges in files that the next sync covers.
        self.unsynced: list[tuple[int, int]] = []
        self._durable = start
        #: Ranges that will be durable, after the time when they are.
        self._in_flight: list[tuple[int, int, int]] = []
        self._past_a_hole: list[tuple[int, int]] = []

    def add(self, start: int, end: int, done_ns: int) -> None:
        """This range is durable from that time on."""
        self._in_flight.append((done_ns, start, end if end < self.log_end else self.log_end))

    def sync(self, done_ns: int) -> None:
        """An fdatasync makes all that was written to files durable at that time."""
        self.syncs += 1
        for start, end in self.unsynced:
            self.add(start, end, done_ns)
        self.unsynced.clear()

    def durable(self, now_ns: int) -> int:
        """The position before which every byte is durable by now."""
        waiting, durable = self._past_a_hole, self._durable
        later = []
        for each in self._in_flight:
            done_ns, start, end = each
            if done_ns > now_ns:
                later.append(each)
            elif start > durable:
                heappush(waiting, (start, end))
            elif end > durable:
                durable = end
        self._in_flight = later
        while waiting and waiting[0][0] <= durable:
            durable = max(durable, heappop(waiting)[1])
        self._durable = durable
        return durable
