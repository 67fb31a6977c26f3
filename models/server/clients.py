"""The server process of each client: statements, row locks, records and the commit."""

from collections.abc import Iterator

from models.data.tables import Tables
from models.designs import Design
from models.machine.accounts import PARTS
from models.machine.context import Context
from models.machine.engine import PAUSE, DesignError, Steps
from models.machine.rows import Row
from models.server.meter import Meter
from models.server.transactions import ASYNC, READ_ONLY, SYNC, Script, Transaction
from models.server.wal_writer import WalWriter

_CPU, _INSERT, _FLUSH, _OTHER = map(PARTS.index, ("cpu", "insert", "flush", "other"))
#: How far ahead of the others a commit may end. What follows it shares only its rows with them.
_UNSHARED_NS = 2000


class Clients:
    """What the clients of one run share."""

    def __init__(
        self,
        design: Design,
        transactions: Iterator[Transaction],
        meter: Meter,
        writer: WalWriter | None,
        tables: Tables | None = None,
    ) -> None:
        self._design, self._transactions, self._meter = design, transactions, meter
        self._tables = tables
        self._log = log = design.log
        self._scheduler, self._ledger = log.machine.scheduler, log.machine.ledger
        host = log.config.host
        self._round_trip_ns = round(host.round_trip_ns)
        self._record_ns, self._commit_ns = host.record_ns, round(host.commit_ns)
        self._checksum_byte_ns = 1e9 / host.checksum_bytes_per_s
        self._rows: dict[int, Row] = {}
        self._insert = (writer or design).insert
        #: By the kind of transaction.
        self._commits = {SYNC: design.commit} | ({ASYNC: writer.commit_async} if writer else {})

    def start(self) -> None:
        """Give each client a process."""
        for number in range(self._log.config.clients):
            ctx = self._log.machine.new_process(f"client {number}")
            ctx.client = number
            ctx.start(self._serve(ctx))

    def _serve(self, ctx: Context) -> Steps[None]:
        """One client's transactions, for ever."""
        design, log, scheduler = self._design, self._log, self._scheduler
        for script, cpu_ns, rows, due_ns, checkpoint, kind in self._transactions:
            if design.logs_changes or kind == READ_ONLY:
                self._meter.start(script.records, script.wal_bytes)
            else:
                self._meter.start(1, script.commit_bytes)
            if due_ns > ctx.now:
                yield from ctx.wait_for_io(due_ns)
            started_ns = due_ns or ctx.now
            ctx.parts_ns = parts = [0] * len(PARTS)
            if checkpoint:
                ctx.phase = _OTHER
                yield from log.checkpoint(ctx)
            if self._tables:
                yield from self._tables.transaction(ctx, writes=kind != READ_ONLY)
            if kind == READ_ONLY:
                yield from self._read(ctx, script, cpu_ns)
            else:
                ctx.rows = []
                ctx.commit_position = position = yield from self._execute(ctx, script, cpu_ns, rows)

                ctx.phase, since_ns = _FLUSH, ctx.now
                ctx.now += self._commit_ns
                if ctx.defer():
                    yield PAUSE
                yield from self._commits[kind](ctx, position)
                parts[_FLUSH] += ctx.now - since_ns
                if scheduler.span:
                    scheduler.span(ctx.name, "commit", since_ns, ctx.now)
                if ctx.now > scheduler.now + _UNSHARED_NS and ctx.defer():
                    yield PAUSE
                durable = self._ledger.durable(ctx.now, position) if kind == SYNC else position
                if durable < position and design.durable:
                    raise self._not_durable(position - durable)

                # A synchronous commit is durable here. Others now get the rows that it still holds.
                ctx.commit_position = 0
                log.active -= 1
                for lock in ctx.rows:
                    ctx.unlock(lock)
            latency_ns = ctx.now - started_ns
            parts[_OTHER] += latency_ns - sum(parts)
            if scheduler.span:
                scheduler.span(ctx.name, "transaction", max(started_ns, due_ns), ctx.now)
            self._meter.end(ctx.now, latency_ns, parts)

    def _read(self, ctx: Context, script: Script, cpu_ns: float) -> Steps[None]:
        """A read-only transaction. It has no transaction ID, so `commit_siblings` ignores it."""
        cold_ns, ctx.cold_ns = ctx.cold_ns, 0
        ctx.phase = _OTHER
        for step in script.steps:
            work_ns = int(cpu_ns * step.cpu_share + 0.5) + cold_ns * step.statements
            ctx.parts_ns[_CPU] += work_ns
            if ctx.yield_core(step.statements * self._round_trip_ns, work_ns):
                yield PAUSE
            if span := self._scheduler.span:
                span(ctx.name, "cpu", ctx.now - work_ns, ctx.now)

    def _execute(self, ctx: Context, script: Script, cpu_ns: float, rows: list[int]) -> Steps[int]:
        """Everything up to and including the insert of the commit record. Returns its end."""
        insert, log, scheduler = self._insert, self._log, self._scheduler
        parts, steps, logs_changes = ctx.parts_ns, script.steps, self._design.logs_changes
        record_ns, byte_ns = self._record_ns, self._checksum_byte_ns
        cold_ns, ctx.cold_ns, position = ctx.cold_ns, 0, 0
        ctx.phase = _INSERT
        first, last = steps[0], steps[-1]
        for step in steps:
            statements, cpu_share, row, first_bytes, later_sizes = step
            work_ns = int(cpu_ns * cpu_share + 0.5) + cold_ns * statements
            parts[_CPU] += work_ns
            logs = logs_changes or step is last
            # The first record is assembled in the same stretch, so the event falls on its insert.
            ahead_ns = int(record_ns + first_bytes * byte_ns) if logs else 0
            if ctx.yield_core(statements * self._round_trip_ns, work_ns + ahead_ns):
                yield PAUSE
            since_ns = ctx.now - ahead_ns
            if scheduler.span:
                scheduler.span(ctx.name, "cpu", since_ns - work_ns, since_ns)
            if step is first:
                log.active += 1
            if row >= 0:
                lock = self._rows.get(rows[row]) or self._new_row(rows[row])
                ctx.rows.append(lock)
                if not ctx.try_lock(lock):
                    log.active -= 1
                    yield from ctx.lock(lock)
                    log.active += 1
                # Taking a free row is part of the statement's CPU time.
                ctx.now = lock.since_ns
            if logs:
                position = yield from insert(ctx, first_bytes)
                for size_bytes in later_sizes:
                    ctx.now += int(record_ns + size_bytes * byte_ns)
                    if ctx.defer():
                        yield PAUSE
                    position = yield from insert(ctx, size_bytes)
            parts[_INSERT] += ctx.now - since_ns
            if scheduler.span:
                scheduler.span(ctx.name, "log", since_ns, ctx.now)
        return position

    def _new_row(self, row: int) -> Row:
        self._rows[row] = lock = Row()
        return lock

    def _not_durable(self, missing_bytes: int) -> DesignError:
        return DesignError(
            f"a commit returned while {missing_bytes} bytes before its end were not all durable; "
            "is a flush, a fence, a sync or a `yield from` missing? "
            "A design that promises less sets `durable = False`"
        )
