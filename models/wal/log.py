"""Log positions, the insertion locks, and waiting for earlier inserts."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from models.machine.context import Context, Machine
from models.machine.engine import Lock, Signal, Steps
from models.settings.config import Config


@dataclass(frozen=True)
class Horizon:
    """Where a run starts in the log, and which events it is long enough to meet one by one."""

    start: int
    #: An event that comes at least this often is paid when it happens, a rarer one on average.
    exact_period_bytes: float


class Log:
    """What all processes share. Positions count record bytes, without page headers (0.3%)."""

    def __init__(self, config: Config, machine: Machine, horizon: Horizon) -> None:
        self.config = config
        #: One past the last reserved byte.
        self.end = horizon.start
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
        self._ledger = machine.ledger
        self._atomic_ns = round(config.host.atomic_ns)
        self._spinlock_free_ns = 0
        self._locks = [Lock(f"insert {n}", "insert_lock") for n in range(config.wal.insert_locks)]
        # A lock's cache line must be fetched only if another client has been using it.
        self._scan_ns = self._atomic_ns * min(len(self._locks), config.clients - 1)
        self._favourites: dict[Context, Lock] = {}
        self._next_locks = dict(pairwise([*self._locks, self._locks[0]]))
        #: The lock of each unfinished insert, and how far it has got.
        self._open: dict[Context, tuple[Lock, int]] = {}
        self._progressed = Signal()
        #: When the inserts that are no longer in `_open` end, by their own clocks.
        self._inserted_ns = 0

    def spawn(self, name: str, steps: Callable[[Context], Steps[None]]) -> None:
        """Add a background process. Call it while the design is being constructed."""
        ctx = Context(self.machine, name)
        ctx.start(steps(ctx))

    def reserve(self, ctx: Context, size_bytes: int) -> tuple[int, int]:
        """Claim the next bytes, aligned to 8, under the global spinlock."""
        now = ctx.now
        if now < self._spinlock_free_ns <= now + self._scan_ns:
            now = self._spinlock_free_ns
        ctx.now = self._spinlock_free_ns = now + self._atomic_ns
        start = self.end
        self.end = self._ledger.log_end = end = start + (size_bytes + 7 & -8)
        return start, end

    def pad(self, ctx: Context, unit_bytes: int) -> int:
        """Skip to the next multiple of a unit, and return that position."""
        return self.reserve(ctx, -self.end % unit_bytes)[1]

    def begin_insert(self, ctx: Context, size_bytes: int) -> Steps[tuple[int, int]]:
        """Take an insertion lock and reserve a range."""
        try:
            lock = self._favourites[ctx]
        except KeyError:
            lock = self._favourites[ctx] = self._locks[len(self._favourites) % len(self._locks)]
        if not ctx.try_lock(lock):
            self._favourites[ctx] = self._next_locks[lock]
            yield from ctx.lock(lock)
        reserved = self.reserve(ctx, size_bytes)
        self._open[ctx] = (lock, reserved[0])
        return reserved

    def publish_progress(self, ctx: Context, position: int) -> None:
        """Tell flushers how far an insert has got, before it waits for one of them."""
        self._open[ctx] = (self._open[ctx][0], position)
        self.finished(ctx)

    def end_insert(self, ctx: Context) -> None:
        """Release the insertion lock."""
        ctx.unlock(self._open.pop(ctx)[0])
        self.finished(ctx)

    def finished(self, ctx: Context) -> None:
        """Make `wait_for_inserts` wait for what this process has done so far outside a lock."""
        if ctx.now > self._inserted_ns:
            self._inserted_ns = ctx.now
        if self._progressed.waiters:
            ctx.notify(self._progressed)

    def wait_for_inserts(self, ctx: Context, target: int) -> Steps[int]:
        """Wait until all bytes before the target are in place. Returns how far they are, which
        can be further.
        """
        ctx.now += self._atomic_ns + self._scan_ns
        reached = self.end
        while self._open:
            reached = min(position for _, position in self._open.values())
            if reached >= target:
                break
            yield from ctx.wait(self._progressed)
            reached = self.end
        # A small insert publishes no progress, so even those after the target are waited for.
        if self._inserted_ns > ctx.now:
            yield from ctx.wait_until(self._inserted_ns)
        return reached

    def checkpoint(self, ctx: Context) -> Steps[None]:
        """Move the redo point, which stops all inserts for a moment."""
        for lock in self._locks:
            yield from ctx.lock(lock)
        self.on_checkpoint(ctx)
        for lock in self._locks:
            ctx.unlock(lock)
