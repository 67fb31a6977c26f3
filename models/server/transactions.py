"""The endless sequence of transactions that clients draw from.

It depends only on the workload, the checkpoint settings and the seed, never on the design, so
designs are compared on the same random work.
"""

import math
from collections.abc import Iterator
from itertools import chain, count, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.params import ConfigError
from models.settings.config import PAGE_BYTES, Config, Workload
from models.trace import COMMIT, Trace

#: Random numbers are drawn for this many transactions at a time.
_BLOCK = 512
#: Rows share this many locks, which bounds memory and adds a false conflict once in 65,536.
_ROW_LOCKS = 1 << 16
COMMIT_BYTES = 34
#: pgbench_accounts has 100,000 rows for each branch, at 61 to a page.
_ACCOUNT_PAGES = 1640
_TPCB_STATEMENTS = 7
#: A read-only transaction's statements are joined into at most this many steps.
_READ_STEPS = 8
#: In a closed loop, each group of this many transactions has the exact mean CPU time.
CPU_GROUP = 32
#: Each group of this many transactions has the workload's mix, which narrows the intervals.
_MIX_GROUP = 256

#: How a transaction ends: it waits for its flush, leaves that to the WAL writer, or logs nothing.
SYNC, ASYNC, READ_ONLY = range(3)


class Step(NamedTuple):
    """Work on a core, and then records. Statements that log nothing join the next step."""

    #: Statements that begin in this step; each begins with a round trip to the client.
    statements: int
    cpu_share: float
    #: Which of the transaction's rows is locked before the records, or -1.
    row: int
    first_record_bytes: int
    later_record_bytes: tuple[int, ...] = ()


class Script(NamedTuple):
    """The shape of a transaction. Its last record is the commit record."""

    steps: tuple[Step, ...]
    records: int
    wal_bytes: int
    commit_bytes: int


#: Script, CPU time, rows to lock, intended start (0 in a closed loop), whether a checkpoint
#: comes first, and how it ends.
Transaction = tuple[Script, float, list[int], int, bool, int]


class Source:
    """A workload with its page images. Its means and counts are of the transactions that write."""

    def __init__(self, config: Config) -> None:
        self._workload = workload = config.workload
        self._scripts: dict[int, Script] = {}
        self._pages = self._touches = 0
        trace = workload.trace
        if trace is not None:
            self._commits = _commits(trace)
            #: Transactions in one pass over a trace.
            self.period = len(self._commits)
            self.mean_records = len(trace.record_bytes) / self.period
            self.mean_bytes = int(np.sum(trace.record_bytes, dtype=np.int64)) / self.period
        else:
            self.period = 1
            if config.wal.full_page_writes and workload.script == "tpcb":
                self._pages, self._touches = _ACCOUNT_PAGES * workload.scale, 1
            elif config.wal.full_page_writes and workload.table_size_bytes:
                self._pages = math.ceil(workload.table_size_bytes / PAGE_BYTES)
                self._touches = workload.records
            self.mean_records = self._script(0).records
            self.mean_bytes = self._script(0).wal_bytes
        self._plain_bytes = self.mean_bytes
        #: Transactions from one checkpoint to the next.
        self.cycle = self._transactions_per_checkpoint(config.wal.checkpoint_size_bytes)
        self.mean_images = self._images_after(self.cycle) / self.cycle
        self.mean_bytes += self.mean_images * PAGE_BYTES

    def transactions(self, seed: int, *, checkpoints: bool) -> Iterator[Transaction]:
        """With `checkpoints`, page images come in waves; without, evenly at their mean rate."""
        workload = self._workload
        cpu, rows, arrivals, order, mix = map(np.random.default_rng, _seeds(seed))
        flags = (n % self.cycle == 0 for n in count()) if checkpoints else repeat(False)
        starts = _arrivals(workload.rate_per_s, arrivals)
        writes = zip(
            self._replay(order) if workload.trace else self._generate(checkpoints),
            _cpu_times(workload, workload.cpu_per_txn_ns, cpu),
            _rows(workload, rows),
            starts,
            flags,
            _deal(workload.async_share, ASYNC, mix),
            strict=False,
        )
        return _with_reads(workload, writes, starts, mix) if workload.read_only_share else writes

    def bytes_after(self, transactions: float) -> float:
        """The WAL that so many transactions log after a checkpoint."""
        return transactions * self._plain_bytes + self._images_after(transactions) * PAGE_BYTES

    def _images_after(self, transactions: float) -> float:
        """The expected number of distinct pages changed since a checkpoint."""
        if not self._pages:
            return 0.0
        return -self._pages * math.expm1(-transactions * self._touches / self._pages)

    def _transactions_per_checkpoint(self, size_bytes: int) -> int:
        low, high = 1, math.ceil(size_bytes / self.mean_bytes)
        while low < high:
            middle = (low + high) // 2
            if self.bytes_after(middle) < size_bytes:
                low = middle + 1
            else:
                high = middle
        return low

    def _generate(self, checkpoints: bool) -> Iterator[Script]:
        # Images are dealt out by a running sum rather than drawn, so a short run gets its share.
        owed = 0.5
        plain = self._script(0)
        for index in count():
            if checkpoints:
                since = index % self.cycle
                owed += self._images_after(since + 1) - self._images_after(since)
            else:
                owed += self.mean_images
            if owed < 1:
                yield plain
            else:
                yield self._script(int(owed))
                owed %= 1

    def _script(self, images: int) -> Script:
        workload = self._workload
        if images not in self._scripts:
            if workload.script == "tpcb":
                script = _tpcb(images)
            else:
                size_bytes = workload.record_size_bytes
                sizes = [size_bytes + PAGE_BYTES * (n < images) for n in range(workload.records)]
                script = _spread(workload, (*sizes, COMMIT_BYTES))
            if len(self._scripts) > 16:
                self._scripts.clear()
            self._scripts[images] = script
        return self._scripts[images]

    def _replay(self, random: np.random.Generator) -> Iterator[Script]:
        """A short trace is shuffled once and then repeated, so whole passes have its exact load.

        The order is shuffled so that a run shorter than the trace is a fair sample of it.
        """
        trace = self._workload.trace
        assert trace is not None
        order = random.permutation(self.period)
        while True:
            for index in map(int, order):
                script = self._scripts.get(index)
                if script is None:
                    # A commit carries the records of the aborts since the one before it.
                    own, total = int(self._commits[index]), trace.transaction_count
                    aborts = (own - int(self._commits[index - 1]) - 1) % total
                    numbers = (n % total for n in range(own - aborts, own + 1))
                    parts = (trace.transaction(n).record_bytes for n in numbers)
                    script = _spread(self._workload, tuple(size for p in parts for size in p))
                    if len(self._scripts) < _BLOCK:
                        self._scripts[index] = script
                yield script


def _seeds(seed: int) -> list[np.random.SeedSequence]:
    return np.random.SeedSequence(seed % (1 << 128)).spawn(5)


def _deal(share: float, kind: int, random: np.random.Generator) -> Iterator[int]:
    """`kind` for this share of the transactions, in random order, and `SYNC` for the others."""
    return chain.from_iterable(_groups(share, kind, random)) if share else repeat(SYNC)


def _groups(share: float, kind: int, random: np.random.Generator) -> Iterator[list[int]]:
    owed = random.random()
    while True:
        dealt, owed = divmod(owed + share * _MIX_GROUP, 1)
        yield np.where(random.permutation(_MIX_GROUP) < dealt, kind, SYNC).tolist()


def _with_reads(
    workload: Workload,
    writes: Iterator[Transaction],
    starts: Iterator[int],
    random: np.random.Generator,
) -> Iterator[Transaction]:
    """Puts read-only transactions among the others. Both take their starts from `starts`."""
    tpcb = workload.script == "tpcb" and workload.trace is None
    statements = workload.read_only_statements or (
        _TPCB_STATEMENTS if tpcb else workload.statements
    )
    steps = _steps(statements, (0,) * min(statements, _READ_STEPS), locking_step=-1)
    script = Script(steps, 0, 0, 0)
    cpu_times = _cpu_times(workload, workload.read_only_cpu_ns or workload.cpu_per_txn_ns, random)
    for kind in _deal(workload.read_only_share, READ_ONLY, random):
        if kind == READ_ONLY:
            yield script, next(cpu_times), [], next(starts), False, READ_ONLY
        else:
            yield next(writes)


def _commits(trace: Trace) -> NDArray[np.intp]:
    """The indexes of the transactions that commit."""
    last_records = np.asarray(trace.transaction_records)[np.asarray(trace.transaction_ends) - 1]
    commits = np.flatnonzero(np.asarray(trace.record_flags)[last_records] == COMMIT)
    if not len(commits):
        raise ConfigError(f"the trace {trace.name} has no commit, so there is nothing to time")
    return commits


def _tpcb(images: int) -> Script:
    """Record lengths are those of PostgreSQL 15. Statements share the CPU time evenly."""
    steps = (
        # BEGIN; UPDATE pgbench_accounts, which prunes the page first.
        Step(2, 2 / 7, -1, 58 + images * PAGE_BYTES, (74,)),
        # SELECT; UPDATE pgbench_tellers.
        Step(2, 2 / 7, 0, 72),
        # UPDATE pgbench_branches.
        Step(1, 1 / 7, 1, 72),
        # INSERT INTO pgbench_history.
        Step(1, 1 / 7, -1, 79),
        Step(1, 1 / 7, -1, COMMIT_BYTES),
    )
    sizes = [size for step in steps for size in (step.first_record_bytes, *step.later_record_bytes)]
    return Script(steps, len(sizes), sum(sizes), COMMIT_BYTES)


def _spread(workload: Workload, sizes: tuple[int, ...]) -> Script:
    locking_step = int(workload.lock_after * (len(sizes) - 1)) if workload.hot_rows else -1
    steps = _steps(workload.statements, sizes, locking_step=locking_step)
    return Script(steps, len(sizes), sum(sizes), sizes[-1])


def _steps(statements: int, sizes: tuple[int, ...], *, locking_step: int) -> tuple[Step, ...]:
    """One step for each record, with the statements and the CPU time spread over them."""
    steps = len(sizes)
    begun = [-(-statements * n // steps) for n in range(steps + 1)]
    script = []
    for n, size_bytes in enumerate(sizes):
        own = begun[n + 1] - begun[n]
        share = own / statements if statements >= steps else 1 / steps
        script.append(Step(own, share, 0 if n == locking_step else -1, size_bytes))
    return tuple(script)


def _cpu_times(workload: Workload, mean_ns: float, random: np.random.Generator) -> Iterator[float]:
    variation = workload.cpu_variation
    if variation < 1e-6:
        yield from repeat(mean_ns)
    # Each group of draws has exactly the right mean, which narrows the intervals of short runs. An
    # open loop's queue depends on long runs of slow transactions, so its groups are large.
    group = _BLOCK if workload.rate_per_s else CPU_GROUP
    # Scaling a group takes away a little variance, which this shape puts back.
    shape = max((group - 1) / variation**2 - 1, 1) / group
    while True:
        draws = random.gamma(shape, size=(_BLOCK // group, group))
        yield from (draws * (mean_ns / draws.mean(axis=1, keepdims=True))).ravel().tolist()


def _rows(workload: Workload, random: np.random.Generator) -> Iterator[list[int]]:
    """Numbers of row locks. Each table has its own, so that locks are taken in one order."""
    if workload.script == "tpcb" and workload.trace is None:
        tables = [10 * workload.scale, workload.scale]
    else:
        tables = [max(1, min(workload.hot_rows, _ROW_LOCKS))]
    while True:
        rows = random.integers(tables, size=(_BLOCK, len(tables))) % _ROW_LOCKS
        yield from (rows + _ROW_LOCKS * np.arange(len(tables))).tolist()


def _arrivals(rate_per_s: float, random: np.random.Generator) -> Iterator[int]:
    if not rate_per_s:
        yield from repeat(0)
    time_ns = 1.0
    while True:
        for gap_ns in random.exponential(1e9 / rate_per_s, _BLOCK).tolist():
            time_ns += gap_ns
            yield round(time_ns)
