"""The runs that a check records: a few clients, varied records, and a log small enough to wrap."""

from dataclasses import replace
from random import Random

from models.designs import Design
from models.designs.user import Checked
from models.devices import load_profile
from models.machine.context import Context, Machine
from models.machine.engine import Scheduler, Steps
from models.machine.rows import furthest
from models.recording.context import RecordingContext, RecordingLog, RecordingMachine
from models.recording.events import Recording
from models.server.clients import Clients
from models.server.meter import Meter
from models.server.transactions import Source
from models.server.wal_writer import WalWriter
from models.settings.config import KIB, PAGE_BYTES, Config, Host, Workload
from models.wal.log import Horizon, Log

#: The device that stands for all of its kind. With delays at random, its speed hardly matters.
DEVICES = {"pmem": "optane-100", "block": "nvme"}
_LONGEST_DELAY_NS = {"pmem": 100_000, "block": 1_000_000}
#: Run n has the n-th entry of each, round and round. The first runs give the shortest reports.
_CLIENTS = (1, 2, 3, 4, 2, 4, 3)
_HOT_ROWS = (0, 2, 1, 0, 3)
_SMALL_BYTES = 128
_LARGEST_RECORD_BYTES = (_SMALL_BYTES, 24 * KIB, KIB, 12 * KIB)
_DELAY_SHARES = (0.1, 0.25, 0.5)
_TRANSACTIONS = 20
#: Later runs also try what is slow to record, and what few designs treat apart.
_PLAIN_RUNS, _MANY_CLIENTS, _HUGE_BYTES = 24, 12, 160 * KIB


def small(config: Config) -> Config:
    """The point that is checked in place of this one. It keeps all that a design can branch on,
    apart from sizes that would keep a short run from ever wrapping.
    """
    wal = config.wal
    spills = wal.nv_buffer_size_bytes < wal.checkpoint_size_bytes
    wal = replace(
        wal,
        segment_size_bytes=32 * KIB,
        buffer_size_bytes=24 * KIB,
        page_size_bytes=min(wal.page_size_bytes, PAGE_BYTES),
        checkpoint_size_bytes=64 * KIB,
        nv_buffer_size_bytes=32 * KIB if spills else 96 * KIB,
        commit_siblings=min(wal.commit_siblings, 1),
        full_page_writes=False,
        checkpoint_timeout_ns=0,
        writer="on" if config.has_wal_writer else "auto",
        writer_delay_ns=50_000,
        writer_flush_after_bytes=min(wal.writer_flush_after_bytes, PAGE_BYTES),
    )
    device = load_profile(DEVICES[config.device.kind])
    host = Host(round_trip_ns=500)
    workload = Workload(
        cpu_per_txn_ns=2000, cpu_variation=1, async_share=0.3 * config.has_wal_writer
    )
    kept = Config(config.design, device, workload, 1, host, wal, config.aio)
    return replace(kept, design_settings=config.design_settings)


def record(
    design: type[Design], config: Config, number: int, seed: int = 0, *, short: bool = False
) -> Recording:
    """The run of that number. A design's own error ends it, and is part of the recording.

    `short`: only small records and few clients, for a `recover` that is costly to search.
    """
    config, seed = _point(config, number, short=short), seed << 20 | number
    start = _start(design)
    share, longest_ns = _DELAY_SHARES[number % 3], _LONGEST_DELAY_NS[config.device.kind]
    machine = RecordingMachine(config, seed, start, share, longest_ns)
    log, recording = RecordingLog(config, machine, Horizon(start, 1 << 40)), machine.recording
    try:
        checked = Checked(design(log))
        built = _Recorded(checked, recording, config.workload.record_size_bytes, seed)
        # Asynchronous commits and the writer's flushes promise nothing, so they bypass `built`.
        writer = WalWriter(built, checked.commit) if config.has_wal_writer else None
        meter = Meter(machine, log, 1, max(_TRANSACTIONS, 3 * config.clients) - 1, None)
        Clients(built, Source(config).transactions(seed, checkpoints=True), meter, writer).start()
        machine.scheduler.run(log.progress)
    except Exception as error:
        recording.error = error
    # Beyond this time, some process has yet to say what it did.
    reached_ns = machine.scheduler.now
    events = (event for event in recording.events if event.at.time_ns <= reached_ns)
    recording.events = sorted(events, key=lambda event: event.at)
    recording.logs = [(each.start, each.end) for each in log.logs]
    return recording


def restarted(design: type[Design], config: Config, clients: int) -> Design:
    """The design as it is built after a crash: it remembers nothing."""
    config, start = replace(small(config), clients=clients), _start(design)
    machine = Machine(Scheduler(config.host, 0), config.device, 0, start)
    return design(Log(config, machine, Horizon(start, 1 << 40)))


def _start(design: type[Design]) -> int:
    """A word that was never stored reads as 0, so for `recover` an empty log ends there. Other
    logs start later, which shows up metadata that a design keeps at position 0.
    """
    return 0 if hasattr(design, "recover") else PAGE_BYTES


def _point(config: Config, number: int, *, short: bool) -> Config:
    config = small(config)
    clients = _CLIENTS[number % len(_CLIENTS)]
    largest = _LARGEST_RECORD_BYTES[number % len(_LARGEST_RECORD_BYTES)]
    if short:
        largest = _SMALL_BYTES
    elif number >= _PLAIN_RUNS and number % 8 == 0:
        clients = _MANY_CLIENTS
    elif number >= _PLAIN_RUNS and number % 8 == 1:
        largest = _HUGE_BYTES
    workload = replace(
        config.workload,
        records=1 + number // 2 % 2,
        hot_rows=_HOT_ROWS[number % len(_HOT_ROWS)],
        record_size_bytes=largest,
    )
    host = replace(config.host, cores=2) if number % 11 == 5 else config.host
    return replace(config, workload=workload, host=host, clients=clients)


class _Recorded(Design):
    """Gives a design records of random sizes, and notes what its commits promise."""

    #: The ledger would stop the run at the first early commit, before the check could explain it.
    durable = False

    def __init__(self, design: Checked, recording: Recording, largest: int, seed: int) -> None:
        super().__init__(design.log)
        self.logs_changes = design.logs_changes
        self._design, self._random = design, Random(f"sizes {seed}")
        self._commit_source = design.commit_source
        # A ring of any size wraps, as large records cost a check no more than small ones.
        ring_bytes = min(recording.rings.values(), default=0)
        if ring_bytes and largest > KIB:
            largest = ring_bytes // 2
        self._largest_bytes = largest
        #: The ends of each client's records, and all that each commit position has promised.
        self._ends: dict[Context, list[int]] = {}
        self._promises: dict[int, list[int]] = {}

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        assert isinstance(ctx, RecordingContext)
        ctx.begin_record(size_bytes := self._size_bytes())
        end = yield from self._design.insert(ctx, size_bytes)
        ctx.end_record(end)
        if self.log.config.has_wal_writer:
            # The writer commits up to the latest insert, and must not learn of one before it ends.
            yield from ctx.catch_up()
        self._ends.setdefault(ctx, []).append(end)
        return end

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        assert isinstance(ctx, RecordingContext)
        own = furthest(self._ends.pop(ctx))
        holders = [row.inherited[0] for row in ctx.rows if row.inherited]
        dependencies = furthest(
            each for holder in holders for each in self._promises.get(holder, [holder])
        )
        self._promises[position] = own + dependencies
        yield from self._design.commit(ctx, position)
        ctx.acknowledge(self._commit_source, own, dependencies)
        yield from ctx.catch_up()

    def _size_bytes(self) -> int:
        random, largest = self._random, self._largest_bytes
        choice, rest_of_page = random.random(), -self.log.end % PAGE_BYTES
        if choice < 0.1 and 24 <= rest_of_page <= largest:
            return rest_of_page
        return random.randrange(24, (largest if choice < 0.6 else _SMALL_BYTES) + 1, 8)
