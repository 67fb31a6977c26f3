"""Crash recovery: redo of a log that is all there, from a checkpoint to its end."""

import math
from collections.abc import Iterator
from dataclasses import asdict

from models.machine.context import Context, Machine
from models.machine.engine import Scheduler, SpanHook, Steps
from models.replay.records import Record, records_after_checkpoint
from models.replay.redo import Redo
from models.settings.config import PAGE_BYTES, Config

#: The parts of replay time. They add up to it.
PARTS = ("apply", "read", "write", "prefetch", "stall")
#: A built-in workload's log has this many records unless `run.transactions` is set: those of
#: 20,000 TPC-B transactions, which overflow the default buffer pool.
_DEFAULT_RECORDS = 120_000


def recover(config: Config, seed: int, span: SpanHook | None = None) -> dict[str, float]:
    """One replication, as the columns of a result. `config.device` holds the tables."""
    config.check()
    records = _cut(records_after_checkpoint(config, seed), config)
    machine = Machine(Scheduler(config.host, seed), config.device, seed, 0)
    machine.scheduler.span = span
    ctx = Context(machine, "redo")
    redo = Redo(machine, config, records, warm=config.replay.warm)
    ended_ns = 0

    def run() -> Steps[None]:
        nonlocal ended_ns
        began_ns = ctx.now
        while (yield from redo.apply_next(ctx)):
            pass
        ended_ns = ctx.now - began_ns
        yield from ctx.catch_up()
        machine.scheduler.running = False

    ctx.start(run())
    machine.scheduler.run()
    return _columns(redo, ended_ns)


def _cut(records: Iterator[Record], config: Config) -> Iterator[Record]:
    """The log ends with a commit, or where the listing does."""
    transactions = config.run.transactions or math.inf
    whole = config.run.transactions or config.workload.trace is not None
    enough = math.inf if whole else _DEFAULT_RECORDS
    for number, record in enumerate(records, 1):
        yield record
        if record[2]:
            transactions -= 1
            if not transactions or number >= enough:
                return


def _columns(redo: Redo, elapsed_ns: int) -> dict[str, float]:
    counts, prefetcher = asdict(redo.counts), redo.prefetcher
    parts = {f"{part}_s": counts.pop(f"{part}_ns") / 1e9 for part in PARTS}
    outcomes = ("buffer_hits", "unread_pages", "cache_hits", "stalls")
    return {
        "replay_s": elapsed_ns / 1e9,
        **parts,
        "helper_cpu_s": prefetcher.helper_cpu_ns / 1e9 if prefetcher else 0.0,
        **counts,
        "references": sum(counts[name] for name in outcomes),
        "prefetches": prefetcher.prefetches if prefetcher else 0,
        "device_reads": redo.files.device_reads,
        "device_read_bytes": redo.files.device_blocks * PAGE_BYTES,
    }
