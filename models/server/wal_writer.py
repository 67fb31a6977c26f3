"""Asynchronous commit, and the WAL writer that makes it durable later.

It follows XLogSetAsyncXactLSN and XLogBackgroundFlush of PostgreSQL 17. The writer flushes by the
design's own `commit`, up to the end of a record, so it needs nothing more from a design.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop, heappush

from models.designs import Design
from models.machine.context import Context
from models.machine.engine import PAUSE, DesignError, Signal, Steps
from models.machine.ledger import log_number
from models.settings.config import PAGE_BYTES

#: After this many rounds without work the writer hibernates, until there is some.
_ROUNDS_UNTIL_HIBERNATION = 50


@dataclass
class _Backlog:
    """What the writer knows of one log."""

    #: The ends of the latest record and of the latest asynchronous commit, and how far the writer
    #: itself has flushed.
    inserted: int
    committed: int
    flushed: int
    #: The client that inserted the latest record.
    client: int = 0
    #: A heap of the ends of the commits that have returned and are not yet durable.
    at_risk: list[int] = field(default_factory=list)


class WalWriter:
    """Flushes after each `wal.writer_delay`, and sooner once `wal.writer_flush_after` is due."""

    def __init__(self, design: Design, flush: Callable[[Context, int], Steps[None]]) -> None:
        """`flush(ctx, position)` is a commit that waits for no standby."""
        self._design, self._flush = design, flush
        self._log = log = design.log
        self._ledger = log.machine.ledger
        self._backlogs = [_Backlog(each.end, each.end, each.end) for each in log.logs]
        wal = log.config.wal
        self._delay_ns = round(wal.writer_delay_ns)
        #: Several logs share these limits evenly.
        self._flush_after_bytes = max(1, wal.writer_flush_after_bytes // len(log.logs))
        self._max_backlog_bytes = wal.max_backlog_bytes // len(log.logs)
        #: How far the logs had got when the round in progress began.
        self._round_since: int | None = None
        self._most_logged_in_a_round = 0
        self._commits = self._at_risk = self._total_at_risk = 0
        self._idle_rounds = self._due_ns = 0
        self._latch, self._timer_set = Signal(), Signal()
        log.spawn("WAL writer", self._run)
        log.spawn("WAL writer's timer", self._time)

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        """The design's `insert`, which the writer has to follow."""
        end = yield from self._design.insert(ctx, size_bytes)
        backlog = self._backlogs[log_number(end)]
        if end > backlog.inserted:
            backlog.inserted, backlog.client = end, ctx.client
        if self._hibernating and end // PAGE_BYTES != (end - size_bytes) // PAGE_BYTES:
            ctx.notify(self._latch)
        return end

    def commit_async(self, ctx: Context, position: int) -> Steps[None]:
        """Leave a commit to the writer. When this returns, a crash can still lose it."""
        self._log.log_of(position).write_positions(ctx)
        if ctx.drained_ns:
            # The writer's fence cannot complete this process's flushes and non-temporal stores.
            # The locked instruction that publishes the position does.
            yield from ctx.fence()
        # Whoever takes these rows next depends on a commit that is not durable.
        ctx.release_rows()
        if ctx.defer():
            yield PAUSE
        backlog = self._backlogs[log_number(position)]
        backlog.committed = max(backlog.committed, position)
        heappush(backlog.at_risk, position)
        self._at_risk += 1
        unflushed_bytes = position - self._durable(ctx, backlog)
        if self._hibernating or unflushed_bytes >= self._flush_after_bytes:
            ctx.notify(self._latch)
        if unflushed_bytes > self._max_backlog_bytes and self._design.durable:
            # Otherwise a design with no buffer to fill could outrun its device for ever.
            yield from self._flush(ctx, position)
        self._commits += 1
        self._total_at_risk += self._at_risk

    @property
    def fell_behind(self) -> bool:
        """Whether a batch was logged during one flush. The backlog may then be growing."""
        logged_bytes = 0 if self._round_since is None else self._log.progress() - self._round_since
        most_bytes = max(self._most_logged_in_a_round, logged_bytes)
        return most_bytes > self._log.config.wal.writer_batch_bytes

    def columns(self) -> dict[str, float]:
        """What a sweep reports of asynchronous commits."""
        return {"commits_at_risk": self._total_at_risk / max(1, self._commits)}

    @property
    def _hibernating(self) -> bool:
        return self._idle_rounds >= _ROUNDS_UNTIL_HIBERNATION

    def _durable(self, ctx: Context, backlog: _Backlog) -> int:
        """How far a log is durable. The commits before that are no longer at risk."""
        durable = self._ledger.durable(ctx.now, backlog.inserted)
        while backlog.at_risk and backlog.at_risk[0] <= durable:
            heappop(backlog.at_risk)
            self._at_risk -= 1
        # A design that promises nothing may never flush, which must not keep the writer busy.
        return durable if self._design.durable else max(durable, backlog.flushed)

    def _is_urgent(self, ctx: Context) -> bool:
        return any(
            backlog.committed - self._durable(ctx, backlog) >= self._flush_after_bytes
            for backlog in self._backlogs
        )

    def _run(self, ctx: Context) -> Steps[None]:
        while True:
            if not self._is_urgent(ctx):
                self._due_ns = ctx.now + self._delay_ns
                if not self._hibernating:
                    _start(self._timer_set, ctx.now)
                yield from ctx.wait(self._latch)
            self._idle_rounds = self._idle_rounds % _ROUNDS_UNTIL_HIBERNATION + 1
            self._round_since = since = self._log.progress()
            for log, backlog in zip(self._log.logs, self._backlogs, strict=True):
                log.read_positions(ctx)
                whole_pages = backlog.inserted - backlog.inserted % PAGE_BYTES
                if self._durable(ctx, backlog) < max(backlog.committed, whole_pages):
                    self._idle_rounds = 0
                    yield from self._flush_backlog(ctx, backlog)
            yield from ctx.catch_up()
            logged_bytes, self._round_since = self._log.progress() - since, None
            self._most_logged_in_a_round = max(self._most_logged_in_a_round, logged_bytes)

    def _flush_backlog(self, ctx: Context, backlog: _Backlog) -> Steps[None]:
        """The design sees a commit, without rows, of the client whose record comes last."""
        since_ns, target = ctx.now, backlog.inserted
        ctx.client, ctx.commit_position = backlog.client, target
        yield from self._flush(ctx, target)
        yield from ctx.catch_up()
        if span := ctx.scheduler.span:
            span(ctx.name, "commit", since_ns, ctx.now)
        backlog.flushed = target
        if (missing_bytes := target - self._durable(ctx, backlog)) > 0:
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
