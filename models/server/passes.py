"""Measures a pass over a table. It logs nothing, so no design runs, and its clients are workers."""

import math

from models.data.passes import Pass
from models.machine.accounts import PARTS
from models.machine.context import Context, Machine
from models.machine.engine import Scheduler, SpanHook
from models.server.meter import Meter
from models.server.result import Replication
from models.settings.config import PAGE_BYTES, Config
from models.wal.log import Horizon, Log

_CPU, _OTHER = map(PARTS.index, ("cpu", "other"))


def simulate_pass(
    config: Config, seed: int, warmup: int, transactions: int, span: SpanHook | None
) -> Replication:
    # What was read ahead or is still being written must be a small part of the run.
    data = config.data
    ahead_bytes = max(data.in_flight * data.merge_size_bytes, data.read_ahead_bytes)
    ahead = config.clients * math.ceil(ahead_bytes / PAGE_BYTES / config.workload.records)
    warmup, transactions = max(warmup, 2 * ahead), max(transactions, 8 * ahead)
    machine = Machine(Scheduler(config.host, seed), config.device, seed, 0)
    meter = Meter(machine, Log(config, machine, Horizon(0, 0)), warmup, transactions, span)
    table_pass = Pass(config, machine, seed, warmup)

    def measure(ctx: Context, since_ns: int, cpu_ns: int) -> None:
        parts = [0] * len(PARTS)
        parts[_CPU], parts[_OTHER] = cpu_ns, ctx.now - since_ns - cpu_ns
        if machine.scheduler.span:
            machine.scheduler.span(ctx.name, "transaction", since_ns, ctx.now)
        meter.start(0, 0)
        meter.end(ctx.now, ctx.now - since_ns, parts)

    for number in range(config.clients):
        ctx = Context(machine, f"client {number}")
        ctx.start(table_pass.run(ctx, measure))
    machine.scheduler.run()
    meter.columns |= table_pass.columns()
    return meter.result()
