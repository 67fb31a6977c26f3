"""Segment files: what it costs each process to move on to the next one, or to a new page of it."""

from models.devices import Pmem
from models.machine.context import Context
from models.machine.engine import Steps
from models.wal.log import Log

#: Averaged costs are charged once for this much log, which is little against their periods.
_AVERAGING_STRIDE_BYTES = 16 * 1024


class Periodic:
    """A cost that each process pays whenever it first touches another period of the log.

    If the run is too short to see many periods, each touch pays its expectation over all the places
    where a boundary could lie. So a result does not depend on whether the run met one.
    """

    def __init__(self, log: Log, period_bytes: int, cost_ns: float) -> None:
        self._log = log
        self._period_bytes = period_bytes
        self._cost_ns = cost_ns
        self.exact = period_bytes <= log.horizon.exact_period_bytes
        self._touched: dict[Context, int] = {}

    def cost_ns(self, ctx: Context, start: int, end: int) -> float:
        """What touching this range costs the process."""
        previous = self._touched.get(ctx, start)
        if end <= previous:
            return 0.0
        self._touched[ctx] = end
        period = self._period_bytes
        if self.exact:
            known = max((previous - 1) // period, start // period - 1)
            return ((end - 1) // period - known) * self._cost_ns
        # Periods that passed while the process did not touch the log cost it nothing.
        passed = end - previous if start - previous < period else end - start + period
        cost_ns = passed * self._cost_ns / period
        self._log.averaged_ns += cost_ns
        return cost_ns


class Segments:
    """The files of the log, each opened or mapped by every process that writes to it."""

    def __init__(self, log: Log, *, mapped: bool) -> None:
        wal, device = log.config.wal, log.machine.device
        self._mapped = mapped
        self._size_bytes = wal.segment_size_bytes
        self._faults = None
        #: A creator zeroes the file through a mapping of its own.
        self._creator_map_ns = 0
        if mapped and isinstance(device, Pmem):
            self._switches = Periodic(log, self._size_bytes, device.unmap_ns + device.map_ns)
            self._faults = Periodic(log, device.page_bytes, device.fault_ns)
            faults = -(-self._size_bytes // device.page_bytes)
            self._creator_map_ns = device.map_ns + faults * device.fault_ns + device.unmap_ns
        else:
            self._switches = Periodic(log, self._size_bytes, log.config.device.open_ns)
        exact = any(each and each.exact for each in (self._switches, self._faults))
        self._stride_bytes = 0 if exact else _AVERAGING_STRIDE_BYTES
        self._due: dict[Context, int] = {}
        #: The end of the last file that exists.
        self.limit: float = float("inf")
        if not wal.recycle_segments:
            log.stalls = True
            self.limit = log.end + self._size_bytes - log.end % self._size_bytes

    def touch(self, ctx: Context, start: int, end: int) -> None:
        """Reopen or remap, and take page faults, as far as this range requires."""
        if end < self._due.get(ctx, 0):
            return
        self._due[ctx] = end + self._stride_bytes
        cost_ns = self._switches.cost_ns(ctx, start, end)
        if self._faults:
            cost_ns += self._faults.cost_ns(ctx, start, end)
        if cost_ns:
            ctx.map(cost_ns)

    def create(self, ctx: Context, end: int) -> Steps[None]:
        """Create and zero the files that are missing. The caller excludes other creators."""
        while end > self.limit:
            ctx.map(self._creator_map_ns)
            yield from ctx.fill(self._size_bytes, mapped=self._mapped)
            self.limit += self._size_bytes
