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


class _Faults:
    """The faults on mapped pages of one size, and the unmapping of those pages.

    A process unmaps its pages when it leaves a segment, so all do it at about the same time. A run
    that is too short to meet many segments pays in smaller bursts, at a shorter period.
    """

    def __init__(self, log: Log, page_bytes: int, fault_ns: float, unmap_ns: float) -> None:
        self._faults = Periodic(log, page_bytes, fault_ns + unmap_ns)
        self.exact = self._faults.exact
        self._unmap_share = unmap_ns / (fault_ns + unmap_ns) if self.exact and unmap_ns else 0.0
        period_bytes = max(log.horizon.exact_period_bytes, page_bytes)
        self._period_bytes = min(log.config.wal.segment_size_bytes, period_bytes)
        #: For each process: the period that it has mapped, and what leaving it will cost.
        self._mapped: dict[Context, tuple[float, float]] = {}

    def cost_ns(self, ctx: Context, start: int, end: int) -> float:
        cost_ns = self._faults.cost_ns(ctx, start, end)
        if not (cost_ns and self._unmap_share):
            return cost_ns
        period = (end - 1) // self._period_bytes
        mapped, unmap_ns = self._mapped.get(ctx, (period, 0.0))
        due_ns = unmap_ns if period != mapped else 0.0
        self._mapped[ctx] = period, unmap_ns - due_ns + cost_ns * self._unmap_share
        return cost_ns * (1 - self._unmap_share) + due_ns


class Segments:
    """The files of the log, each opened or mapped by every process that writes to it."""

    def __init__(self, log: Log, *, mapped: bool) -> None:
        wal, device = log.config.wal, log.machine.device
        self._mapped = mapped
        self._size_bytes = wal.segment_size_bytes
        #: A creator zeroes the file through a mapping of its own.
        self._creator_map_ns = 0.0
        self._costs: list[Periodic | _Faults]
        if mapped and isinstance(device, Pmem):
            self._costs = [Periodic(log, self._size_bytes, device.unmap_ns + device.map_ns)]
            self._costs += [
                _Faults(log, page_bytes, share * fault_ns, share * device.profile.unmap_page_ns)
                for page_bytes, share, fault_ns in device.page_kinds
            ]
            self._creator_map_ns = device.mapping_ns(self._size_bytes, new=True)
        else:
            self._costs = [Periodic(log, self._size_bytes, log.config.device.open_ns)]
        exact = any(each.exact for each in self._costs)
        self._stride_bytes = 0 if exact else _AVERAGING_STRIDE_BYTES
        self._due: dict[Context, int] = {}
        #: The end of the last file that exists.
        self.limit: float = float("inf")
        if not wal.recycle_segments and (mapped or not wal.append):
            log.stalls = True
            self.limit = log.end + self._size_bytes - log.end % self._size_bytes

    def touch(self, ctx: Context, start: int, end: int) -> None:
        """Reopen or remap, and take page faults, as far as this range requires."""
        if end < self._due.get(ctx, 0):
            return
        # No period is shorter than 4 KiB, so nothing is due before the next multiple of that.
        self._due[ctx] = end + (self._stride_bytes or -end % 4096 + 1)
        if cost_ns := sum(each.cost_ns(ctx, start, end) for each in self._costs):
            ctx.map(cost_ns)

    def create(self, ctx: Context, end: int) -> Steps[None]:
        """Create and zero the files that are missing. The caller excludes other creators."""
        while end > self.limit:
            ctx.map(self._creator_map_ns)
            yield from ctx.fill(
                self._size_bytes, mapped=self._mapped, new=True, start=int(self.limit)
            )
            self.limit += self._size_bytes
