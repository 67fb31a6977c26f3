"""A synchronous standby. It wraps any design, and adds a wait to each commit:

1. Once a commit is durable, it wakes the WAL sender, which sends all that is durable.
2. The standby's WAL receiver writes all that has arrived, and then flushes it.
3. Redo applies what has been flushed.
4. A reply after the write, the flush or the commit's redo releases the commits that it covers.

A commit keeps its row locks until then.
"""

from collections import deque
from dataclasses import dataclass
from heapq import heappop, heappush

from models.designs import Design
from models.devices import Pmem
from models.machine.accounts import PARTS
from models.machine.context import Context, Machine
from models.machine.engine import Scheduler, Signal, SpanHook, Steps
from models.replay.records import endless_records
from models.replay.redo import Redo
from models.wal.log import Log

_OTHER = PARTS.index("other")


class _OtherHost(Scheduler):
    """Cores of its own, on the primary's clock."""

    def __init__(self, primary: Scheduler, seed: int) -> None:
        self._primary = primary
        super().__init__(primary.host, seed)
        self.env, self.returning = primary.env, primary.away

    @property
    def now(self) -> int:
        return self._primary.now

    @now.setter
    def now(self, now_ns: int) -> None:
        self._primary.now = now_ns

    @property
    def span(self) -> SpanHook | None:
        hook = self._primary.span
        return hook and (lambda track, *rest: hook(f"standby {track}", *rest))

    @span.setter
    def span(self, _: SpanHook | None) -> None:
        """The primary decides when spans are recorded."""


class _Mailbox:
    """Log positions on their way to one process, in order of time."""

    def __init__(self) -> None:
        self._messages: deque[tuple[int, int]] = deque()
        self._posted = Signal()

    def post(self, arrival_ns: int, position: int) -> None:
        self._messages.append((arrival_ns, position))
        if self._posted.waiters:
            self._posted.waiters.pop().wake(arrival_ns)

    def take(self, ctx: Context) -> Steps[int]:
        """Wait for a message, and return the furthest position that has arrived by then."""
        messages = self._messages
        yield from ctx.catch_up()
        if not messages:
            yield from ctx.wait(self._posted)
        elif messages[0][0] > ctx.now:
            yield from ctx.sleep(messages[0][0] - ctx.now)
        position = messages.popleft()[1]
        while messages and messages[0][0] <= ctx.now:
            position = messages.popleft()[1]
        return position


@dataclass
class _Window:
    """Totals since the end of the warm-up."""

    since_ns: int = 0
    commits: int = 0
    records: int = 0
    wait_ns: int = 0
    lag_bytes: int = 0
    applied_commits: int = 0
    lag_ns: int = 0


class Replicated(Design):
    """The primary's side. `sent <= durable` always, and `applied <= flushed <= sent`."""

    def __init__(self, design: Design, seed: int, images_per_txn: float, warmup: int) -> None:
        super().__init__(log := design.log)
        self.logs_changes = design.logs_changes
        self._design, self._settings, self._warmup = design, log.config.standby, warmup
        self._ledger, self._scheduler = log.machine.ledger, log.machine.scheduler
        self._durable = self._acknowledged = log.end
        self._to_send = _Mailbox()
        #: Commits that wait for a reply, by position.
        self._waiting: list[tuple[int, str, Signal]] = []
        self._standby = _Standby(log, seed, images_per_txn)
        log.spawn("WAL sender", self._send)
        log.spawn("replies", self._release)

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        end = yield from self._design.insert(ctx, size_bytes)
        heappush(self._standby.record_ends, end)
        self._standby.window.records += 1
        return end

    def flush(self, ctx: Context, position: int) -> Steps[None]:
        """Make the log durable here and have it sent, without waiting for a reply."""
        heappush(self._standby.commit_ends, position)
        yield from self._design.commit(ctx, position)
        yield from ctx.catch_up()
        durable = self._ledger.durable(ctx.now)
        if durable > self._durable:
            self._durable = durable
            self._standby.durable_since.append((durable, ctx.now))
            self._to_send.post(ctx.now, durable)

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        standby = self._standby
        yield from self.flush(ctx, position)
        if self._durable < position:
            # The design is at fault. Waiting would give it time to hide that from the caller.
            return
        since_ns = ctx.now
        if position > self._acknowledged:
            reply = Signal()
            heappush(self._waiting, (position, ctx.name, reply))
            yield from ctx.wait(reply)
        ctx.charge(_OTHER, since_ns)
        window = standby.window
        window.commits += 1
        window.wait_ns += ctx.now - since_ns
        window.lag_bytes += max(0, self._durable - standby.applied)
        self._warmup -= 1
        if not self._warmup:
            standby.window = _Window(ctx.now)

    def columns(self) -> dict[str, float]:
        """What a sweep reports of the standby."""
        standby, now_ns = self._standby, self._scheduler.now
        window = standby.window
        commits = max(1, window.commits)
        demand_ns = window.records * standby.time_per_record_ns(now_ns)
        return {
            "standby_wait_us": window.wait_ns / commits / 1e3,
            "standby_lag_us": standby.mean_lag_ns(now_ns) / 1e3,
            "standby_lag_bytes": window.lag_bytes / commits,
            "standby_replay_load": demand_ns / max(1, now_ns - window.since_ns),
        }

    def _send(self, ctx: Context) -> Steps[None]:
        settings, sent, link_free_ns = self._settings, self._durable, 0.0
        while True:
            end = yield from self._to_send.take(ctx)
            ctx.cpu(settings.message_ns)
            ctx.copy(end - sent)
            transfer_ns = (end - sent) * 1e9 / settings.network_bandwidth_bytes_per_s
            link_free_ns = max(link_free_ns, ctx.now) + transfer_ns
            self._standby.inbox.post(round(link_free_ns + settings.network_delay_ns), end)
            sent = end

    def _release(self, ctx: Context) -> Steps[None]:
        waiting = self._waiting
        while True:
            position = yield from self._standby.replies.take(ctx)
            ctx.cpu(self._settings.message_ns)
            yield from ctx.catch_up()
            self._acknowledged = position
            while waiting and waiting[0][0] <= position:
                ctx.notify(heappop(waiting)[2])


class _Standby:
    """The WAL receiver and redo.

    The primary's records have lengths but no blocks. So redo takes its n-th record from a stream
    of the same workload that has them, once the primary's n-th record has been flushed here.
    """

    def __init__(self, log: Log, seed: int, images_per_txn: float) -> None:
        self._config = config = log.config
        self.inbox, self.replies = _Mailbox(), _Mailbox()
        self.window = _Window()
        self.applied = log.end
        #: Heaps of the ends of records that are not yet flushed here, and of unapplied commits.
        self.record_ends: list[int] = []
        self.commit_ends: list[int] = []
        #: Positions that are not yet applied, and when each became durable on the primary.
        self.durable_since: deque[tuple[int, int]] = deque()
        self._flushed_ends: deque[int] = deque()
        self._more = Signal()
        self._busy_ns = 0
        self._busy_since_ns: int | None = None

        scheduler = _OtherHost(log.machine.scheduler, seed + 1)
        wal_device, data_device = config.standby.devices(config.device)
        wal = Machine(scheduler, wal_device, seed + 1, log.end)
        tables = Machine(scheduler, data_device, seed + 2, log.end)
        self._wal_device = wal.device
        records = endless_records(config, seed, images_per_txn)
        self._redo = Redo(tables, config, records, warm=True)
        self._redo.available = 0
        receiver, redo = Context(wal, "receiver"), Context(tables, "redo")
        receiver.start(self._receive(receiver))
        redo.start(self._replay(redo))
        scheduler.plenty = scheduler.processes <= config.host.cores

    def mean_lag_ns(self, now_ns: int) -> float:
        """Of the commits that were applied; if none was, the age of the oldest one."""
        if self.window.applied_commits:
            return self.window.lag_ns / self.window.applied_commits
        return now_ns - self.durable_since[0][1] if self.durable_since else 0.0

    def time_per_record_ns(self, now_ns: int) -> float:
        unfinished_ns = 0 if self._busy_since_ns is None else max(0, now_ns - self._busy_since_ns)
        return (self._busy_ns + unfinished_ns) / max(1, self._redo.counts.records)

    def _receive(self, ctx: Context) -> Steps[None]:
        settings, start = self._config.standby, self.applied
        device = self._wal_device
        mapping = device if isinstance(device, Pmem) and settings.receiver == "mapped" else None
        switch_byte_ns = self._switch_ns_per_byte(mapping)
        while True:
            end = yield from self.inbox.take(ctx)
            ctx.cpu(settings.message_ns + (end - start) * switch_byte_ns)
            ctx.copy(end - start)
            since_ns = ctx.now
            # Unlike the primary, the receiver writes the exact bytes and not whole pages.
            if mapping:
                # This time includes the fence, so there is nothing left to flush.
                ctx.now = mapping.ntstore(since_ns, start, end - start)
            else:
                ctx.now = device.write(since_ns, start, end - start)[1]
            if settings.wait == "write":
                self._reply(ctx, end)
            if not mapping:
                ctx.now, done_ns = device.sync(ctx.now)
                yield from ctx.wait_for_io(done_ns)
            yield from ctx.catch_up()
            if span := ctx.scheduler.span:
                span(ctx.name, "write and flush", since_ns, ctx.now)
            while self.record_ends and self.record_ends[0] <= end:
                self._flushed_ends.append(heappop(self.record_ends))
                self._redo.available += 1
            ctx.notify(self._more)
            if settings.wait == "flush":
                self._reply(ctx, end)
            start = end

    def _switch_ns_per_byte(self, mapping: Pmem | None) -> float:
        """Opening or mapping each segment, and page faults, spread over the bytes between them."""
        segment_bytes = self._config.wal.segment_size_bytes
        if mapping is None:
            return self._wal_device.open_ns / segment_bytes
        return mapping.mapping_ns(segment_bytes) / segment_bytes

    def _replay(self, ctx: Context) -> Steps[None]:
        commits, durable_since = self.commit_ends, self.durable_since
        while True:
            yield from ctx.catch_up()
            while not self._flushed_ends:
                yield from ctx.wait(self._more)
            self._busy_since_ns = since_ns = ctx.now
            yield from self._redo.apply_next(ctx)
            self.applied = applied = self._flushed_ends.popleft()
            if commits and commits[0] <= applied:
                while commits and commits[0] <= applied:
                    heappop(commits)
                while durable_since[0][0] < applied:
                    durable_since.popleft()
                self.window.applied_commits += 1
                self.window.lag_ns += ctx.now - durable_since[0][1]
                if self._config.standby.wait == "apply":
                    self._reply(ctx, applied)
            self._busy_ns += ctx.now - since_ns
            self._busy_since_ns = None

    def _reply(self, ctx: Context, position: int) -> None:
        settings = self._config.standby
        ctx.cpu(settings.message_ns)
        self.replies.post(ctx.now + round(settings.network_delay_ns), position)
