"""Which cores have which cache lines. A line costs a transfer only if another core had it last.

A set of cores is a bit mask, and `core` is the mask of one. Only running processes write here.
"""

from models.settings.config import Host


class SharedLine:
    """One cache line of shared memory: a lock, or a published position."""

    __slots__ = ("holders", "ready_ns")

    def __init__(self) -> None:
        #: The cores that have a copy. A write leaves only the writer's.
        self.holders = 0
        #: When its latest transfer ends. A line goes to one writer at a time.
        self.ready_ns = 0


class LogLines:
    """The cache lines of the log's own bytes, in a DRAM buffer or in PMEM.

    A log is written in order, so three places stand for all of it: the line that the last record
    ends in, the zeroed lines after it, and the run of records that one core wrote last.
    """

    def __init__(self, host: Host, start: int) -> None:
        self._transfer_ns = host.atomic_ns
        self._stall_ns = host.atomic_ns * host.store_stall
        self._next_line_ns = host.atomic_ns / host.parallel_transfers
        self._end = self._run_start = start
        self._writer = self._tail_holders = self._zeroed_holders = 0
        #: Whether the last store had to fetch a line, and waited for only part of that.
        self._stalled = False
        #: Lines before this were zeroed with cached stores, so filling them misses no cache.
        self.zeroed_end = start
        #: The end of the latest flush, and when it is done.
        self.flushed_end = self.flushed_ns = 0

    def burst_ns(self, lines: float) -> float:
        """Fetching several lines from other cores: one transfer, and the rest overlap."""
        if lines <= 1:
            return lines * self._transfer_ns
        return self._transfer_ns + (lines - 1) * self._next_line_ns

    def zero(self, core: int, end: int) -> None:
        """The core has zeroed the pages up to there."""
        self.zeroed_end, self._zeroed_holders = end, core

    def write_ns(self, core: int, start: int, end: int) -> float:
        """What storing a range costs in transfers."""
        time_ns = 0.0
        if self._tail_holders != core:
            if start & 63 and self._tail_holders:
                time_ns = self._stall_ns
            self._tail_holders = core
            if self._writer != core:
                self._writer, self._run_start = core, start
        if self._zeroed_holders != core and end <= self.zeroed_end:
            lines = (end + 63 >> 6) - (start + 63 >> 6)
            if lines:
                time_ns = self._stall_ns + (lines - (not time_ns)) * self._next_line_ns
        self._end, self._stalled = end, time_ns > 0
        return time_ns

    def evict(self, end: int) -> None:
        """A flush has dropped the lines up to there from every cache."""
        if end >= self._end:
            self._tail_holders = 0

    def flush_ns(self, core: int, start: int) -> float:
        """What flushing from there on costs in transfers.

        Other cores' lines are written back from where they are, all at once. A line that this core
        has just stored to must have arrived first.
        """
        if self._writer != core or self._run_start > start:
            return self._transfer_ns
        return self._transfer_ns - self._stall_ns if self._stalled else 0.0

    def share_page(self, core: int, end: int, page_bytes: int) -> int:
        """The core reads on to the end of a page. Returns how many of those bytes it lacked."""
        if end + -end % page_bytes < self._end:
            return 0
        lacked = self._zeroed_holders and not self._zeroed_holders & core
        self._zeroed_holders |= core
        self._tail_holders |= core
        return -end % page_bytes if lacked else 0
