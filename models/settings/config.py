"""Everything that defines one simulated point."""

from dataclasses import dataclass, field
from typing import Literal

from models.devices import Profile
from models.params import ConfigError, Origin, param
from models.settings.data import Data
from models.settings.replay import Replay, Standby
from models.trace import Trace

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
SECOND_NS = 1_000_000_000

#: PostgreSQL's WAL page, which is also the size of its data pages.
PAGE_BYTES = 8 * KIB
MAX_CLIENTS = 4096


def _assumed(reason: str, lowest: float, highest: float) -> Origin:
    return Origin("assumed", reason, (lowest, highest))


@dataclass(frozen=True)
class Host:
    """The machine that runs the server."""

    cores: int = param(18, "Cores that the server may use.", minimum=1, maximum=4096)
    round_trip_ns: float = param(
        15_000.0,
        "Time between two statements of a client, spent off the server's cores.",
        maximum=SECOND_NS,
        origin=_assumed("a client on the same machine, over a Unix socket", 5_000, 50_000),
    )
    wake_ns: float = param(
        4_000.0,
        "Delay from waking a sleeping process until it can run, once its core has gone idle.",
        maximum=SECOND_NS,
        origin=_assumed("a futex wake-up of an idle core", 1_000, 20_000),
    )
    switch_ns: float = param(
        1_500.0,
        "CPU time that one sleep and wake-up costs a process.",
        maximum=SECOND_NS,
        origin=_assumed("two system calls and a context switch", 500, 5_000),
    )
    wake_call_ns: float = param(
        1_500.0,
        "CPU time that the waker pays for each sleeper, once that one's core has gone idle.",
        maximum=SECOND_NS,
        origin=_assumed("ZFS's log on Optane pays 1.1 to 2.3 us; a virtual machine 4.5", 1e3, 5e3),
    )
    idle_after_ns: float = param(
        4_000.0,
        "How long a core takes to go idle. A shorter sleep pays a share of `wake` and `wake_call`.",
        maximum=SECOND_NS,
        origin=_assumed("about as fitted to PostgreSQL in `patched-postgres`", 1_000, 20_000),
    )
    cold_ns: float = param(
        0.0,
        "What a sleep of 1 ms adds to the wake-up, and to each statement of the next transaction. "
        "It grows with the square root of the sleep, up to sleeps of 16 ms.",
        maximum=SECOND_NS,
        origin=_assumed("none on a dedicated server; `predict` fits it", 0, 30_000),
    )
    atomic_ns: float = param(
        40.0,
        "One transfer of a cache line between cores: an atomic on a line that another core had.",
        maximum=1_000_000,
        origin=_assumed("a cache-line transfer within one socket", 15, 100),
    )
    local_atomic_ns: float = param(
        6.0,
        "One atomic operation on a line that this core has already. At most `atomic`.",
        maximum=1_000_000,
        origin=_assumed("a locked instruction takes about 20 cycles", 3, 15),
    )
    store_stall: float = param(
        0.2,
        "The share of a transfer that an ordinary store waits for; the rest overlaps other work.",
        maximum=1,
        origin=_assumed("about as fitted to PostgreSQL in `patched-postgres`", 0.1, 1),
    )
    parallel_transfers: float = param(
        12.0,
        "Cache lines in flight at once, when a core fetches many from others.",
        minimum=1,
        maximum=1024,
        origin=_assumed("a core has 10 to 24 buffers for misses", 4, 24),
    )
    record_ns: float = param(
        150.0,
        "CPU time to assemble one record, apart from its checksum and its copy.",
        maximum=SECOND_NS,
        origin=_assumed("a few hundred instructions", 50, 400),
    )
    commit_ns: float = param(
        150.0,
        "CPU time of a commit's own code, apart from its atomics, flushes and system calls.",
        maximum=SECOND_NS,
        origin=_assumed("a few hundred instructions", 50, 400),
    )
    copy_bytes_per_s: float = param(
        8e9,
        "How fast one core copies or zeroes DRAM.",
        minimum=1e6,
        origin=_assumed("memcpy to memory that is not in this core's cache", 4e9, 16e9),
    )
    cached_copy_bytes_per_s: float = param(
        30e9,
        "How fast it copies into a page that was just zeroed, and so is in a cache.",
        minimum=1e6,
        origin=_assumed("memcpy within the second-level cache", 15e9, 60e9),
    )
    checksum_bytes_per_s: float = param(
        6e9,
        "How fast one core checksums a record.",
        minimum=1e6,
        origin=_assumed("the CRC32C instruction: 8 bytes in 3 cycles", 3e9, 20e9),
    )


@dataclass(frozen=True)
class Wal:
    """The log's settings. The defaults are PostgreSQL's, with the WAL sizes of NTT's setup."""

    segment_size_bytes: int = param(16 * MIB, "Size of a segment file.", minimum=MIB, maximum=GIB)
    buffer_size_bytes: int = param(
        16 * MIB, "Size of the WAL buffer in DRAM (wal_buffers).", minimum=64 * KIB
    )
    page_size_bytes: int = param(
        PAGE_BYTES,
        "The log is written out in whole pages of this size, a power of two. 1B: exact bytes.",
        minimum=1,
        maximum=64 * KIB,
    )
    append: bool = param(
        False,
        "Files grow as they are written, so each sync also commits the file system's journal. "
        "Mapped files are allocated in advance all the same.",
    )
    insert_locks: int = param(8, "Number of insertion locks.", minimum=1, maximum=1024)
    commit_delay_ns: float = param(
        0.0, "Sleep before a flush, to gather commits (commit_delay).", maximum=SECOND_NS / 10
    )
    commit_siblings: int = param(
        5, "Other open transactions that the delay needs (commit_siblings).", maximum=MAX_CLIENTS
    )
    recycle_segments: bool = param(
        True, "Whether old segment files are reused. If not, each is created and zero-filled."
    )
    checkpoint_size_bytes: int = param(
        47 * GIB,
        "Most WAL from one checkpoint to the next. In PostgreSQL that is max_wal_size / "
        "(1 + checkpoint_completion_target), by default about 540MiB.",
        minimum=MIB,
        origin=_assumed("a server tuned for writing; untuned is the low end", 540 * MIB, 47 * GIB),
    )
    checkpoint_timeout_ns: float = param(
        0.0,
        "Most time from one checkpoint to the next (checkpoint_timeout, 300s in PostgreSQL). "
        "0: only their size counts.",
        maximum=86_400 * SECOND_NS,
    )
    writer: Literal["auto", "on"] = param(
        "auto", "Whether the WAL writer runs only if there are asynchronous commits, or always."
    )
    writer_delay_ns: float = param(
        200e6,
        "The WAL writer's sleep between two flushes (wal_writer_delay).",
        minimum=1e6,
        maximum=10 * SECOND_NS,
    )
    writer_flush_after_bytes: int = param(
        MIB, "Unflushed WAL at which an asynchronous commit wakes it (wal_writer_flush_after)."
    )
    full_page_writes: bool = param(
        True, "Log a data page's image at its first change after a checkpoint. Not for traces."
    )
    nv_buffer_size_bytes: int = param(
        80 * GIB,
        "Size of the non-volatile buffer. What a checkpoint cycle adds to that is spilled.",
        minimum=MIB,
    )
    zero_pages: bool = param(True, "Whether log pages on PMEM are zeroed before they are used.")
    flush_in_lock: bool = param(
        True, "flush-per-insert: flush a record before releasing the insertion lock, not after."
    )
    staging_ns: float = param(
        100.0,
        "streaming: CPU time to allocate, list and free a staged record, apart from its copy.",
        maximum=SECOND_NS,
        origin=_assumed("in pmwal's log, append and commit apart add 70 to 230 ns", 50, 250),
    )
    spin_ns: float = param(
        5_000.0,
        "streaming: how long a committer polls for earlier ranges before it sleeps.",
        maximum=SECOND_NS,
        origin=_assumed("pmwal's log polls 256 times, and a pause takes 4 to 60 ns", 1_000, 15_000),
    )

    @property
    def writer_batch_bytes(self) -> int:
        """The backlog that is normal for a WAL writer which keeps up."""
        return min(max(self.writer_flush_after_bytes, 64 * KIB), self.buffer_size_bytes // 2)

    @property
    def max_backlog_bytes(self) -> int:
        """The most that can be unflushed: a full buffer, and a segment that awaits its sync."""
        return self.buffer_size_bytes + self.segment_size_bytes


@dataclass(frozen=True)
class Aio:
    """Settings of the design `aio`."""

    backend: Literal["io_uring", "worker", "posix"] = param(
        "io_uring", "Who performs the I/O: the kernel, worker processes, or POSIX AIO's threads."
    )
    direct: bool = param(
        True, "Direct, synchronous writes (O_DIRECT, O_DSYNC), or buffered ones and fdatasync."
    )
    max_in_flight: int = param(32, "Most writes in flight.", minimum=1, maximum=4096)
    merge_size_bytes: int = param(
        64 * KIB, "Adjacent pages are merged into writes up to this size.", minimum=PAGE_BYTES
    )
    batch: int = param(8, "Most writes submitted in one system call.", minimum=1, maximum=4096)
    pad_partial: bool = param(
        False, "Pad a partly filled page when it is written, so that it is never written again."
    )
    workers: int = param(3, "Processes of the back end `worker`.", minimum=1, maximum=1024)
    submit_ns: float = param(
        1_500.0,
        "CPU time of one system call that submits I/O or wakes a worker.",
        maximum=SECOND_NS,
        origin=_assumed("one system call and the queueing of a request", 500, 5_000),
    )


@dataclass(frozen=True)
class Workload:
    """What the clients do. `models.settings.workloads.WORKLOADS` holds the built-in ones."""

    name: str = "custom"
    #: With a trace, its records take the place of the script's.
    trace: Trace | None = None
    script: Literal["uniform", "tpcb", "scan", "prewarm", "checkpoint"] = param(
        "uniform",
        "The records of a transaction: `records` equal ones, or those of pgbench's TPC-B. The "
        "others log nothing, and pass over `records` pages of a table of `table_size`.",
    )
    cpu_per_txn_ns: float = param(
        180_000.0,
        "CPU time of a transaction, apart from logging.",
        maximum=100 * SECOND_NS,
        origin=_assumed("about that of pgbench's TPC-B on a server core", 50_000, 500_000),
    )
    cpu_variation: float = param(
        0.25,
        "Standard deviation of a transaction's CPU time, as a share of its mean.",
        maximum=2,
        origin=_assumed("short transactions on cached data vary little", 0.1, 0.5),
    )
    statements: int = param(
        3,
        "uniform and traces: statements in a transaction, BEGIN and COMMIT included.",
        minimum=1,
        maximum=10_000,
    )
    records: int = param(1, "uniform: records before the commit record.", maximum=100_000)
    record_size_bytes: int = param(
        100, "uniform: length of each record, with its header.", minimum=24, maximum=16 * MIB
    )
    hot_rows: int = param(
        0, "uniform and traces: each transaction locks one of this many rows. 0: no row locks."
    )
    lock_after: float = param(
        0.0, "With `hot_rows`: the share of its records that come before the lock.", maximum=1
    )
    table_size_bytes: int = param(
        0, "uniform: each record changes a random page of a table this large. 0: no page images."
    )
    scale: int = param(50, "tpcb: pgbench's scale, the number of branches.", minimum=1, maximum=1e6)
    rate_per_s: float = param(
        0.0,
        "Transactions that arrive each second, at random, over all clients. Latency then counts "
        "from the intended start. 0: each client starts its next one at once.",
        maximum=1e9,
    )
    read_only_share: float = param(
        0.0, "The share of transactions that lock no row and log nothing.", maximum=1
    )
    read_only_cpu_ns: float = param(
        0.0, "CPU time of a read-only transaction. 0: `cpu_per_txn`.", maximum=100 * SECOND_NS
    )
    read_only_statements: int = param(
        0, "Statements in a read-only transaction. 0: as many as in the others.", maximum=10_000
    )
    async_share: float = param(
        0.0,
        "The share of writing transactions that do not wait for their flush (synchronous_commit = "
        "off). A crash can lose them.",
        maximum=1,
    )

    @property
    def is_pass(self) -> bool:
        """Whether it passes over a table, and logs nothing."""
        return self.trace is None and self.script in ("scan", "prewarm", "checkpoint")

    @property
    def write_share(self) -> float:
        return 1 - self.read_only_share

    @property
    def sync_share(self) -> float:
        """The share of all transactions that wait for a flush."""
        return self.write_share * (1 - self.async_share)


@dataclass(frozen=True)
class Run:
    """How long one replication is."""

    transactions: int = param(
        0,
        "Transactions measured in each replication, but at least 2 for each client. 0: about "
        "25,000 records' worth, and at least 20 for each client (down to 4 if they are long).",
        maximum=1e9,
    )
    warmup: int = param(
        0,
        "Transactions before the measured ones. 0: 8 for each client (down to 2 if they are long), "
        "and up to 200 more.",
        maximum=1e9,
    )
    from_checkpoint: bool = param(
        False,
        "Start at a checkpoint, in its wave of page images, and pay each rare event when it "
        "happens. Otherwise the result is the average over a whole checkpoint cycle.",
    )
    precision: float = param(
        0.005,
        "Unless `transactions` is set, a point stops once the 95% interval of its throughput is "
        "within this share. 0: always the full length.",
        maximum=1,
    )


@dataclass(frozen=True)
class Config:
    """One point of a sweep. `design` is a built-in design's name or the path of a Python file.

    A crash recovery has no design and no clients: they are "" and 0.
    """

    design: str
    device: Profile
    workload: Workload
    clients: int
    host: Host = field(default_factory=Host)
    wal: Wal = field(default_factory=Wal)
    aio: Aio = field(default_factory=Aio)
    run: Run = field(default_factory=Run)
    standby: Standby = field(default_factory=Standby)
    replay: Replay = field(default_factory=Replay)
    data: Data = field(default_factory=Data)
    #: Values of the design's own settings, by their attributes' names. Others keep their defaults.
    design_settings: tuple[tuple[str, bool | int | float | str], ...] = ()

    @property
    def has_wal_writer(self) -> bool:
        return self.wal.writer == "on" or self.workload.async_share > 0

    def check(self) -> None:
        """Refuse values that lie within their own limits and still cannot be simulated."""
        if self.design and not 1 <= self.clients <= MAX_CLIENTS:
            raise ConfigError(f"clients is {self.clients}, expected 1 to {MAX_CLIENTS}")
        self.standby.check(self.device, self.replay)
        self.data.check(self.device)
        if self.workload.is_pass:
            self._check_pass()
        page_bytes = self.wal.page_size_bytes
        if page_bytes.bit_count() != 1:
            raise ConfigError(f"wal.page_size is {page_bytes} bytes, expected a power of two")
        whole_pages = {
            "wal.segment_size": self.wal.segment_size_bytes,
            "wal.buffer_size": self.wal.buffer_size_bytes,
            "aio.merge_size": self.aio.merge_size_bytes,
        }
        for key, size_bytes in whole_pages.items():
            if size_bytes % (unit := max(PAGE_BYTES, page_bytes)):
                raise ConfigError(
                    f"{key} is {size_bytes} bytes, expected a multiple of {unit // KIB}KiB"
                )
        if 0 < self.workload.rate_per_s < 0.01:
            raise ConfigError(
                f"workload.rate is {self.workload.rate_per_s}, expected 0, or at least 0.01"
            )

    def _check_pass(self) -> None:
        workload = self.workload
        if not self.design:
            raise ConfigError(f"{workload.name} logs nothing, so there is nothing to replay")
        if self.data.device == "none":
            raise ConfigError(
                f"{workload.name} needs data files: set data.device to same, or to a profile such "
                "as nvme"
            )
        if not workload.records or not workload.table_size_bytes or workload.rate_per_s:
            raise ConfigError(
                f"{workload.name} passes over a table: it needs workload.records and "
                "workload.table_size above 0, and no workload.rate"
            )
