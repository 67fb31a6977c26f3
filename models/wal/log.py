"""Log positions, the insertion locks, and waiting for earlier inserts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from models.devices import Device, load_profile
from models.machine.coherence import SharedLine
from models.machine.context import Context, Machine
from models.machine.engine import PAUSE, DesignError, Lock, Steps
from models.machine.journal import Journal
from models.machine.ledger import log_number
from models.settings.config import PAGE_BYTES, Config

#: Beyond any position in a log.
_NO_INSERT = 1 << 62


@dataclass(frozen=True)
class Horizon:
    """Where a run starts in the log, and which events it is long enough to meet one by one."""

    start: int
    #: An event that comes at least this often is paid when it happens, a rarer one on average.
    exact_period_bytes: float


class _InsertLock(Lock):
    """Only its holder writes these positions."""

    __slots__ = ("next", "progress", "published")

    def __init__(self, number: int) -> None:
        super().__init__(f"insert {number}", "insert_lock")
        #: The lock that a process turns to after a collision on this one.
        self.next = self
        #: The bytes of the unfinished insert before this are in place.
        self.progress = _NO_INSERT
        #: The last progress that an inserter announced. A small insert announces none.
        self.published = 0


class Log:
    """What all processes share. Positions count record bytes, without page headers (0.3%)."""

    def __init__(self, config: Config, machine: Machine, horizon: Horizon) -> None:
        self.config = config
        #: The first position, and one past the last reserved byte.
        self.start = self.end = horizon.start
        #: All logs of the run. The first is the one that the design was given.
        self.logs = [self]
        self.write_lock = Lock("WALWriteLock")
        #: Transactions that have logged something and do not wait for a row.
        self.active = 0
        #: Called, with all insertion locks held, when a checkpoint begins.
        self.on_checkpoint: Callable[[Context], None] = lambda ctx: None
        self.horizon = horizon
        #: Time that was charged as the average of a rare event.
        self.averaged_ns = 0.0
        #: Whether everybody stops once in each segment, while it is created or spilled.
        self.stalls = False
        self.machine = machine
        machine.page_bytes = config.wal.page_size_bytes
        machine.journal = machine.journal or (Journal() if config.wal.append else None)
        self._account = machine.ledger.logs[log_number(self.start)]
        #: The lines of `end` with its spinlock, of `info_lck`, and of the positions that it guards.
        self._end_line, self._info_lock, self._positions = SharedLine(), SharedLine(), SharedLine()
        self._locks = [_InsertLock(number) for number in range(config.wal.insert_locks)]
        for lock, following in pairwise([*self._locks, self._locks[0]]):
            lock.next = following
        #: By how many of the locks' lines have moved.
        burst_ns = machine.log_lines[0].burst_ns
        self._scan_ns = [round(burst_ns(n)) for n in range(len(self._locks) + 1)]
        self._favourites: dict[Context, _InsertLock] = {}
        self._held: dict[Context, _InsertLock] = {}
        #: When the work that `finished` was told of ends, by its process's clock.
        self._finished_ns = 0

    def spawn(self, name: str, steps: Callable[[Context], Steps[None]]) -> None:
        """Add a background process. Call it while the design is being constructed."""
        ctx = self.machine.new_process(name)
        ctx.start(steps(ctx))

    def add_log(self) -> "Log":
        """Another log on the same device, with positions and locks of its own."""
        if self.config.standby.wait != "off":
            raise DesignError("this design has several logs, and a standby can follow only one")
        horizon = replace(self.horizon, start=self.machine.add_log())
        log = type(self)(self.config, self.machine, horizon)
        log.logs = self.logs
        self.logs.append(log)
        return log

    def progress(self) -> int:
        """A number that grows whenever any log does."""
        return sum(log.end for log in self.logs)

    def log_of(self, position: int) -> "Log":
        """The log that a position lies in."""
        return self.logs[log_number(position)]

    def add_device(self, name: str) -> Device:
        """A second device, by the name of its profile, for `Context.write` and `Context.sync`."""
        return self.machine.add_device(load_profile(name))

    def declare_ring(self, size_bytes: int) -> None:
        """On the first device, each byte takes the place of the one so far before it."""
        if size_bytes < PAGE_BYTES or size_bytes % 64:
            raise DesignError(
                f"a ring has {size_bytes} bytes, expected a multiple of 64, and 8KiB or more"
            )
        self.machine.declare_ring(self.start, size_bytes)

    def reserve(self, ctx: Context, size_bytes: int) -> tuple[int, int]:
        """Claim the next bytes, aligned to 8, under the global spinlock."""
        ctx.atomic(self._end_line)
        start, size_bytes = self.end, size_bytes + 7 & -8
        self.end = self._account.end = end = start + size_bytes
        ctx.own_bytes += size_bytes
        return start, end

    def pad(self, ctx: Context, unit_bytes: int) -> int:
        """Skip to the next multiple of a unit, and return that position."""
        return self.reserve(ctx, -self.end % unit_bytes)[1]

    def peek_positions(self, ctx: Context) -> None:
        """Pay for reading how far the log is requested, written and flushed."""
        ctx.read(self._positions)

    def read_positions(self, ctx: Context) -> None:
        """The same, under `info_lck`."""
        ctx.atomic(self._info_lock)
        ctx.read(self._positions)

    def write_positions(self, ctx: Context) -> None:
        """Pay for raising one of those positions."""
        ctx.atomic(self._info_lock)
        ctx.atomic(self._positions)

    def begin_insert(self, ctx: Context, size_bytes: int) -> Steps[tuple[int, int]]:
        """Take an insertion lock and reserve a range."""
        try:
            lock = self._favourites[ctx]
        except KeyError:
            lock = self._favourites[ctx] = self._locks[len(self._favourites) % len(self._locks)]
        if not ctx.try_lock(lock):
            self._favourites[ctx] = lock.next
            yield from ctx.lock(lock)
        self._held[ctx] = lock
        start, end = reserved = self.reserve(ctx, size_bytes)
        lock.progress = start
        if start // PAGE_BYTES != end // PAGE_BYTES:
            # A record that fills a page asks for it to be written.
            self.write_positions(ctx)
        return reserved

    def publish_progress(self, ctx: Context, position: int) -> None:
        """Tell flushers how far an insert has got, before it does something slow."""
        lock = self._held[ctx]
        lock.progress = lock.published = position
        self.finished(ctx)
        ctx.wake_watchers(lock)

    def end_insert(self, ctx: Context) -> None:
        """Release the insertion lock."""
        lock = self._held.pop(ctx)
        lock.progress = _NO_INSERT
        ctx.unlock(lock)

    def finished(self, ctx: Context) -> None:
        """Make `wait_for_inserts` wait for what this process has done so far."""
        if ctx.now > self._finished_ns:
            self._finished_ns = ctx.now

    def wait_for_inserts(self, ctx: Context, target: int) -> Steps[int]:
        """Wait until all bytes before the target are in place. Returns how far they are, which
        can be further. The others have caught up by then.
        """
        ctx.atomic(self._end_line)
        reached, core, moved = self.end, ctx.core, 0
        if ctx.defer():
            yield PAUSE
        for lock in self._locks:
            if not lock.holders & core:
                lock.holders |= core
                moved += 1
            if lock.holder is not None or lock.free_ns > ctx.now:
                reached = min(reached, (yield from self._wait_for_insert(ctx, lock, target)))
        ctx.now += self._scan_ns[moved]
        if self._finished_ns > ctx.now:
            yield from ctx.wait_until(self._finished_ns)
        if ctx.defer():
            yield PAUSE
        return reached

    def _wait_for_insert(self, ctx: Context, lock: _InsertLock, target: int) -> Steps[int]:
        while lock.progress < target:
            yield from ctx.watch(lock)
        reached = lock.progress
        if lock.free_ns > ctx.now:
            if lock.published >= target:
                return min(reached, lock.published)
            # Nothing shows where this insert lies, so even one after the target is waited for.
            yield from ctx.watch(lock)
        return reached

    def checkpoint(self, ctx: Context) -> Steps[None]:
        """Move the redo point, which stops all inserts for a moment."""
        for lock in self._locks:
            yield from ctx.lock(lock)
        self.on_checkpoint(ctx)
        for lock in self._locks:
            ctx.unlock(lock)
