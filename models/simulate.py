"""One replication of one point."""

import math
from dataclasses import dataclass, fields, replace

from models.data.tables import Tables
from models.designs import DESIGNS, Design, describe_failure, load_design
from models.designs.user import Checked
from models.devices import PmemProfile
from models.machine.context import Machine
from models.machine.engine import DesignError, Scheduler, SpanHook
from models.params import ConfigError, key_of
from models.replay.standby import Replicated
from models.server.clients import Clients
from models.server.meter import Meter
from models.server.passes import simulate_pass
from models.server.result import Replication
from models.server.transactions import Source
from models.server.wal_writer import WalWriter
from models.settings.config import PAGE_BYTES, SECOND_NS, Config
from models.wal.log import Horizon, Log

#: A run that meets an event this often pays each one; a shorter run pays their average.
_OFTEN = 8
#: The error of averaging is at most the share of the run that is averaged. Above this share, the
#: run is repeated with each event paid when it happens.
_MAX_AVERAGED_SHARE = 0.02
#: A run is not lengthened to a whole segment of more transactions than this.
_MAX_UNASKED_TRANSACTIONS = 200_000
#: A run is at most this many times longer for the transactions that wait for no flush.
_MAX_STRETCH = 20
#: The time between checkpoints is brought this near to `wal.checkpoint_timeout`, in so many runs.
_TIMEOUT_TOLERANCE, _MAX_TIMEOUT_RUNS = 0.02, 12


@dataclass(frozen=True)
class _Plan:
    warmup: int
    transactions: int
    exact_period_bytes: float
    log_bytes_per_txn: float


def simulate(config: Config, seed: int, span: SpanHook | None = None) -> Replication:
    """Run one replication. `span` is told what clients, locks and the device do meanwhile."""
    config.check()
    design = load_design(config.design)
    if design.needs_pmem and not isinstance(config.device, PmemProfile):
        raise ConfigError(f"{config.design} needs PMEM, and {config.device.name} is a block device")
    if config.workload.is_pass:
        plan = _plan(config, Source(config))
        return simulate_pass(config, seed, plan.warmup, plan.transactions, span)
    if config.wal.checkpoint_timeout_ns and config.workload.write_share:
        return _with_timed_checkpoints(config, design, seed, span)
    return _replicate(config, design, seed, span)


def _with_timed_checkpoints(
    config: Config, design: type[Design], seed: int, span: SpanHook | None
) -> Replication:
    """Turn `wal.checkpoint_timeout` into the WAL that the server writes in that time.

    A shorter cycle has more page images, which slow the server and shorten the cycle again. So the
    run is repeated until the two agree.
    """
    wal, source = config.wal, Source(config)
    trial = replace(config, run=replace(config.run, from_checkpoint=False))
    cycle = following = float(source.cycle)
    for _ in range(_MAX_TIMEOUT_RUNS):
        if following != cycle:
            cycle, size_bytes = following, math.ceil(source.bytes_after(following))
            size_bytes = min(size_bytes, wal.checkpoint_size_bytes)
            trial = replace(trial, wal=replace(wal, checkpoint_size_bytes=size_bytes))
        result = _replicate(trial, design, seed, None)
        writes_per_s = result.tps * config.workload.write_share
        following = min(source.cycle, max(1, writes_per_s * wal.checkpoint_timeout_ns / SECOND_NS))
        if abs(following / cycle - 1) <= _TIMEOUT_TOLERANCE:
            break
    if span or config.run.from_checkpoint:
        result = _replicate(replace(trial, run=config.run), design, seed, span)
    columns = {
        "checkpoint_interval_s": cycle / writes_per_s,
        "checkpoint_wal_bytes": trial.wal.checkpoint_size_bytes,
    }
    return replace(result, columns=result.columns | columns)


def _replicate(
    config: Config, design: type[Design], seed: int, span: SpanHook | None
) -> Replication:
    source = Source(config)
    plan = _plan(config, source)
    wal, stalls = config.wal, False
    # Creating or spilling a segment stops everybody for milliseconds, which no average resembles.
    may_stall = not wal.recycle_segments or wal.nv_buffer_size_bytes < wal.checkpoint_size_bytes
    if may_stall and config.workload.write_share and not config.run.from_checkpoint:
        short = min(plan.transactions, _default_transactions(config, source))
        trial = _run(config, design, source, replace(plan, transactions=short), seed, None)
        if stalls := trial.stalls:
            plan = _whole_segments(config, plan, trial.log_bytes_per_txn)
            _check_length(config, plan)
    meter = _run(config, design, source, plan, seed, span)
    while (
        meter.data_backlog_grows and 4 * plan.transactions <= _MAX_UNASKED_TRANSACTIONS and not span
    ):
        warmup = plan.warmup + 2 * plan.transactions
        plan = replace(plan, warmup=warmup, transactions=4 * plan.transactions)
        meter = _run(config, design, source, plan, seed, span)
    if meter.backlog_grows and _only_the_writer_flushes(config, source):
        plan = _with_full_buffer(config, plan, meter.log_bytes_per_txn)
        meter = _run(config, design, source, plan, seed, span)
    elif meter.averaged_share > _MAX_AVERAGED_SHARE and config.clients > 1 and not (span or stalls):
        longer = _whole_segments(config, plan, meter.log_bytes_per_txn)
        if longer.transactions <= _MAX_UNASKED_TRANSACTIONS:
            meter = _run(config, design, source, longer, seed, span)
    return meter.result()


def default_transactions(config: Config) -> int:
    """The full length of a replication, if `run.transactions` does not give one."""
    return _default_transactions(config, Source(config))


def _rounds(config: Config, source: Source) -> int:
    """Transactions for each client: 20, but fewer where that would take minutes."""
    rounds = max(4, min(20, round(500_000 / source.mean_records / config.clients)))
    # Clients settle into their groups only at the commits that wait.
    sync_share = config.workload.sync_share
    return round(rounds * min(_MAX_STRETCH, 1 / sync_share)) if sync_share else rounds


def _only_the_writer_flushes(config: Config, source: Source) -> bool:
    """Whether the commits that wait are too rare to bound the backlog of those that do not."""
    workload = config.workload
    ahead_bytes = workload.async_share * config.clients * source.mean_bytes
    return workload.write_share > 0 and (
        ahead_bytes > (1 - workload.async_share) * config.wal.writer_batch_bytes
    )


def _default_transactions(config: Config, source: Source) -> int:
    least = _rounds(config, source) * config.clients
    # A read-only transaction takes about as long to simulate as a record.
    records = config.workload.write_share * source.mean_records + config.workload.read_only_share
    transactions = max(round(25_000 / records), least)
    if source.period <= 4 * transactions:
        transactions += -transactions % source.period
    return transactions


def _plan(config: Config, source: Source) -> _Plan:
    run = config.run
    # Fewer could all end in one commit group, at one instant.
    transactions = max(
        run.transactions or _default_transactions(config, source), 2 * config.clients
    )
    txn_bytes = max(1.0, source.mean_bytes * config.workload.write_share)
    if _only_the_writer_flushes(config, source):
        # A shorter run would end before it showed whether the WAL writer keeps up.
        least = round(4 * config.wal.writer_batch_bytes / txn_bytes)
        transactions = max(transactions, min(least, _MAX_UNASKED_TRANSACTIONS))
    warmup_rounds = math.ceil(_rounds(config, source) * 2 / 5)
    warmup = run.warmup or warmup_rounds * config.clients + min(200, transactions // 10)
    period_bytes = math.inf if run.from_checkpoint else transactions * txn_bytes / _OFTEN
    return _Plan(warmup, transactions, period_bytes, txn_bytes)


def _with_full_buffer(config: Config, plan: _Plan, log_bytes_per_txn: float) -> _Plan:
    """A backlog slows nobody until the WAL buffer is full, so measure from then on."""
    fill = config.wal.max_backlog_bytes / log_bytes_per_txn
    if fill > max(_MAX_UNASKED_TRANSACTIONS, config.run.transactions):
        raise ConfigError(
            f"the WAL writer falls behind, and its backlog takes {fill:,.0f} transactions to fill "
            "the buffer and a segment; lower wal.buffer_size or wal.segment_size, or ask for so "
            f"long a run with run.transactions={math.ceil(fill * 1.1)}"
        )
    warmup, transactions = max(plan.warmup, round(fill)), max(plan.transactions, round(2 * fill))
    longer = replace(plan, warmup=warmup, transactions=transactions)
    return _whole_segments(config, longer, log_bytes_per_txn)


def _whole_segments(config: Config, plan: _Plan, log_bytes_per_txn: float) -> _Plan:
    segment_bytes = config.wal.segment_size_bytes
    segments = max(1, round(plan.transactions * log_bytes_per_txn / segment_bytes))
    transactions = max(round(segments * segment_bytes / log_bytes_per_txn), 2 * config.clients)
    period_bytes = max(plan.exact_period_bytes, segment_bytes)
    return _Plan(plan.warmup, transactions, period_bytes, log_bytes_per_txn)


def _check_length(config: Config, plan: _Plan) -> None:
    if plan.transactions > max(_MAX_UNASKED_TRANSACTIONS, 2 * config.run.transactions):
        raise ConfigError(
            "segments that are created or spilled must be simulated whole, and one lasts "
            f"{plan.transactions:,} transactions; lower wal.segment_size, or ask for so long a run "
            f"with run.transactions={plan.transactions}"
        )


def _run(
    config: Config,
    design: type[Design],
    source: Source,
    plan: _Plan,
    seed: int,
    span: SpanHook | None,
) -> Meter:
    # Measuring starts in mid-segment, so a run of n segments meets n switches, never one more.
    segment_bytes = config.wal.segment_size_bytes
    start = round(segment_bytes / 2 - plan.warmup * plan.log_bytes_per_txn) % segment_bytes
    start -= start % max(PAGE_BYTES, config.wal.page_size_bytes)
    machine = Machine(Scheduler(config.host, seed), config.device, seed, start)
    log = Log(config, machine, Horizon(start, plan.exact_period_bytes))
    meter = Meter(machine, log, plan.warmup, plan.transactions, span)
    checkpoints = config.wal.checkpoint_size_bytes <= plan.exact_period_bytes
    has_tables = config.data.device != "none"
    tables = Tables(config, machine, seed, source.cycle, plan.warmup) if has_tables else None
    try:
        built = design(log) if config.design in DESIGNS else Checked(design(log))
        # An asynchronous commit waits for no standby either.
        if config.standby.wait != "off" and built.durable:
            warmup = round(plan.warmup * config.workload.sync_share)
            built = Replicated(built, seed, source.mean_images, warmup)
        writer = _start_writer(built) if config.has_wal_writer else None
        transactions = source.transactions(seed, checkpoints=checkpoints)
        Clients(built, transactions, meter, writer, tables).start()
        machine.scheduler.run(
            None if config.design in DESIGNS else lambda: log.progress() + meter.ended
        )
    except Exception as error:
        if config.design in DESIGNS:
            raise
        raise DesignError(describe_failure(config.design, error)) from error
    if isinstance(built, Replicated):
        meter.columns |= built.columns()
    if tables:
        meter.columns |= tables.columns()
        meter.data_backlog_grows = tables.unsettled
    if writer and config.workload.async_share:
        meter.columns |= writer.columns()
        meter.backlog_grows = writer.fell_behind
    return meter


def _start_writer(design: Design) -> WalWriter:
    return WalWriter(design, design.flush if isinstance(design, Replicated) else design.commit)


def settings_used(config: Config) -> set[str]:
    """The keys, other than those of `device` and `run`, that can affect this point."""
    sections = ["host", "wal", "workload"]
    if config.design == "aio" or config.design not in DESIGNS:
        sections.append("aio")
    standby = config.standby.wait != "off" and load_design(config.design).durable
    if standby:
        sections += ["standby", "replay"]
    if config.workload.trace is not None:
        unused = {"script", "records", "record_size", "table_size", "scale"}
    elif config.workload.script == "tpcb":
        unused = {"statements", "records", "record_size", "table_size", "hot_rows", "lock_after"}
    else:
        sized = config.wal.full_page_writes or standby or config.data.device != "none"
        unused = {"scale"} if sized else {"scale", "table_size"}
    if not config.workload.read_only_share:
        unused |= {"read_only_cpu", "read_only_statements"}
    unused = {f"workload.{key}" for key in unused}
    if config.design in DESIGNS and config.design != "streaming":
        unused |= {"wal.staging", "wal.spin"}
    if not config.has_wal_writer:
        unused |= {"wal.writer_delay", "wal.writer_flush_after"}
    return (
        config.data.keys_used(config.device)
        | {
            f"{name}.{key_of(field.name)}"
            for name in sections
            for field in fields(getattr(config, name))
            if field.metadata
        }
        - unused
    )
