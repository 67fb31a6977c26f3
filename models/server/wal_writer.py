"""Asynchronous commit, and the WAL writer that makes it durable later.

It follows XLogSetAsyncXactLSN and XLogBackgroundFlush of PostgreSQL 17. The writer flushes by the
design's own `commit`, up to the end of a record, so it needs nothing more from a design.
"""

from collections.abc import Callable
from heapq import heappop, heappush

from models.designs import Design
from models.machine.context import Context
from models.machine.engine import PAUSE, DesignError, Signal, Steps
from models.settings.config import PAGE_BYTES

#: After this many rounds without work the writer hibernates, until there is some.
_ROUNDS_UNTIL_HIBERNATION = 50


class WalWriter:
    """Flushes after each `wal.writer_delay`, and sooner once `wal.writer_flush_after` is due."""

    def __init__(self, design: Design, flush: Callable[[Context, int], Steps[None]]) -> None:
        """`flush(ctx, position)` is a commit that waits for no standby."""
        self._design, self._flush = design, flush
        self._log = log = design.log
        self._ledger = log.machine.ledger
        self._delay_ns = round(log.config.wal.writer_delay_ns)
        self._flush_after_bytes = log.config.wal.writer_flush_after_bytes
        self._max_backlog_bytes = log.config.wal.max_backlog_bytes
        #: The ends of the latest record and of the latest asynchronous commit, and how far the
        #: writer itself has flushed.
        self._inserted = self._committed = self._flushed = log.end
        #: Where the log ended when the flush in progress began.
        self._flushing_since: int | None = None
        self._most_logged_in_a_flush = 0
        #: A heap of the ends of the commits that have returned and are not yet durable.
        self._at_risk: list[int] = []
        self._commits = self._total_at_risk = 0
        self._idle_rounds = self._due_ns = 0
        self._latch, self._timer_set = Signal(), Signal()
        log.spawn("WAL writer", self._run)
        log.spawn("WAL writer's timer", self._time)

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        """The design's `insert`, which the writer has to follow."""
        end = yield from self._design.insert(ctx, size_bytes)
        self._inserted = max(self._inserted, end)
        if self._hibernating and end // PAGE_BYTES != (end - size_bytes) // PAGE_BYTES:
            ctx.notify(self._latch)
        return end

    def commit_async(self, ctx: Context, position: int) -> Steps[None]:
        """Leave a commit to the writer. When this returns, a crash can still lose it."""
        self._log.write_positions(ctx)
        if ctx.drained_ns:
            # The writer's fence cannot complete this process's flushes and non-temporal stores.
            # The locked instruction that publishes the position does.
            yield from ctx.fence()
        if ctx.defer():
            yield PAUSE
        self._committed = max(self._committed, position)
        if position - self._durable(ctx) > self._max_backlog_bytes and self._design.durable:
            # Otherwise a design with no buffer to fill could outrun its device for ever.
            yield from self._flush(ctx, position)
            yield from ctx.catch_up()
        durable, at_risk = self._durable(ctx), self._at_risk
        heappush(at_risk, position)
        while at_risk and at_risk[0] <= durable:
            heappop(at_risk)
        self._commits += 1
        self._total_at_risk += len(at_risk)
        if self._hibernating or self._is_urgent(durable):
            ctx.notify(self._latch)

    @property
    def fell_behind(self) -> bool:
        """Whether a batch was logged during one flush. The backlog may then be growing."""
        since = self._log.end if self._flushing_since is None else self._flushing_since
        most_bytes = max(self._most_logged_in_a_flush, self._log.end - since)
        return most_bytes > self._log.config.wal.writer_batch_bytes

    def columns(self) -> dict[str, float]:
        """What a sweep reports of asynchronous commits."""
        return {"commits_at_risk": self._total_at_risk / max(1, self._commits)}

    @property
    def _hibernating(self) -> bool:
        return self._idle_rounds >= _ROUNDS_UNTIL_HIBERNATION

    def _durable(self, ctx: Context) -> int:
        durable = self._ledger.durable(ctx.now)
        # A design that promises nothing may never flush, which must not keep the writer busy.
        return durable if self._design.durable else max(durable, self._flushed)

    def _is_urgent(self, durable: int) -> bool:
        return self._committed - durable >= max(1, self._flush_after_bytes)

    def _run(self, ctx: Context) -> Steps[None]:
        while True:
            if not self._is_urgent(self._durable(ctx)):
                self._due_ns = ctx.now + self._delay_ns
                if not self._hibernating:
                    _start(self._timer_set, ctx.now)
                yield from ctx.wait(self._latch)
                self._idle_rounds %= _ROUNDS_UNTIL_HIBERNATION
            self._log.read_positions(ctx)
            durable, target = self._durable(ctx), self._inserted
            if durable < max(self._committed, target - target % PAGE_BYTES):
                self._idle_rounds = 0
                yield from self._flush_to(ctx, target)
            else:
                self._idle_rounds += 1
            yield from ctx.catch_up()

    def _flush_to(self, ctx: Context, target: int) -> Steps[None]:
        self._flushing_since = since = self._log.end
        since_ns = ctx.now
        yield from self._flush(ctx, target)
        yield from ctx.catch_up()
        if span := ctx.scheduler.span:
            span(ctx.name, "commit", since_ns, ctx.now)
        self._flushing_since, self._flushed = None, target
        self._most_logged_in_a_flush = max(self._most_logged_in_a_flush, self._log.end - since)
        if (missing_bytes := target - self._durable(ctx)) > 0:
            raise DesignError(
                f"the WAL writer's commit returned while {missing_bytes} bytes before its end were "
                "not all durable; `commit` must cover the records of other processes too"
            )

    def _time(self, ctx: Context) -> Steps[None]:
        """Ends the writer's sleep at `_due_ns`. It stands for the kernel, and uses no CPU time."""
        while True:
            yield from ctx.catch_up()
            if self._due_ns > ctx.now:
                yield from ctx.wait_for_io(self._due_ns)
                continue
            if self._latch.waiters and not self._hibernating:
                self._latch.waiters.pop().wake(ctx.now)
            yield from ctx.wait(self._timer_set)


def _start(timer: Signal, now_ns: int) -> None:
    if timer.waiters:
        timer.waiters.pop().wake(now_ns, free=True)
