"""Counts the transactions that end after the warm-up, and stops the run."""

from collections import defaultdict
from math import log
from operator import add

from models.machine.accounts import PARTS
from models.machine.context import Machine
from models.machine.engine import SpanHook
from models.server.result import BUCKETS_PER_E, Replication
from models.wal.log import Log


class Meter:
    """The totals of one run. It keeps sums and buckets, so memory does not grow with the run."""

    def __init__(
        self, machine: Machine, log: Log, warmup: int, transactions: int, span: SpanHook | None
    ) -> None:
        self._machine, self._log, self._span = machine, log, span
        self._warmup, self._last = warmup, warmup + transactions
        self._started = self._ended = 0
        self._commits = self._records = self._wal_bytes = self._latency_ns = 0
        self._parts = [0] * len(PARTS)
        self._buckets: dict[int, int] = defaultdict(int)
        # Commits end in groups. So each edge of the window is the mean of several ends, and the
        # result does not depend on where in a group the edge falls.
        self._edge = min(log.config.clients, warmup, transactions)
        self._edges_ns = 0
        self._before: list[float] = []
        self._totals: list[float] = []
        self.columns: dict[str, float] = {}
        #: Whether the WAL writer's backlog may still have been growing when the run ended.
        self.backlog_grows = False
        #: The same, for the writes to data files.
        self.data_backlog_grows = False

    def start(self, records: int, wal_bytes: int) -> None:
        """The load is counted in order of starting, which is the same for every design."""
        self._started += 1
        if self._warmup < self._started <= self._last:
            self._commits += records > 0
            self._records += records
            self._wal_bytes += wal_bytes

    def end(self, now_ns: int, latency_ns: int, parts: list[int]) -> None:
        self._ended = ended = self._ended + 1
        if self._warmup < ended <= self._last:
            if ended > self._last - self._edge:
                self._edges_ns += now_ns
            self._latency_ns += latency_ns
            self._buckets[int(BUCKETS_PER_E * log(latency_ns or 1))] += 1
            self._parts = list(map(add, self._parts, parts))
            if ended == self._last:
                self._totals = [
                    b - a for a, b in zip(self._before, self._read(now_ns), strict=True)
                ]
                self._machine.scheduler.running = False
                self._machine.scheduler.span = None
        elif self._warmup - self._edge < ended <= self._warmup:
            self._edges_ns -= now_ns
            self._before = self._read(now_ns)
            if ended == self._warmup:
                self._machine.scheduler.span = self._span

    @property
    def ended(self) -> int:
        """Transactions so far, with those of the warm-up."""
        return self._ended

    @property
    def averaged_share(self) -> float:
        """The share of the run that averaged events would take if each one stopped everybody."""
        return self._totals[-1] / max(1, self._totals[0])

    @property
    def stalls(self) -> bool:
        """Whether everybody stops once in each segment."""
        return self._log.stalls

    @property
    def log_bytes_per_txn(self) -> float:
        """How far a transaction moves the log, with its alignment and any padding."""
        return max(1.0, self._totals[-2] / (self._last - self._warmup))

    def result(self) -> Replication:
        window_ns, syncs, lines, media_bytes, cores_ns, write_lock_ns, _, _ = self._totals
        elapsed_ns = max(1, self._edges_ns / self._edge)
        stretch = elapsed_ns / max(1, window_ns)
        return Replication(
            transactions=self._last - self._warmup,
            elapsed_ns=elapsed_ns,
            latency_ns=self._latency_ns,
            latency_buckets=dict(self._buckets),
            parts_ns=dict(zip(PARTS, self._parts, strict=True)),
            syncs=int(syncs),
            flushed_lines=int(lines),
            records=self._records,
            wal_bytes=self._wal_bytes,
            media_bytes=media_bytes,
            cores_busy_ns=stretch * cores_ns / self._machine.scheduler.host.cores,
            write_lock_busy_ns=stretch * write_lock_ns,
            read_only=self._last - self._warmup - self._commits,
            columns=self.columns,
        )

    def _read(self, now_ns: int) -> list[float]:
        machine = self._machine
        return [
            now_ns,
            machine.ledger.syncs,
            machine.ledger.flushed_lines,
            machine.device.media_bytes,
            machine.scheduler.busy_ns,
            self._log.write_lock.busy_ns,
            self._log.end,
            self._log.averaged_ns,
        ]
