"""What the user is told: what was seen, what was not, and why the config may mislead."""

from collections.abc import Iterator

from sim.common.terminal import aligned
from sim.common.units import format_size, format_time
from sim.config.settings import declared
from sim.studies.observe.fit import Fit
from sim.studies.observe.views import (
    IDLE,
    IN_TRANSACTION,
    NEWEST,
    ROW_LOCK,
    RUNNING,
    WAL,
    how_to_enable,
)
from sim.studies.observe.watch import Observation

#: Shares above which something is worth saying.
_NOTABLE, _LARGE = 0.1, 0.25
_FIGURES = (
    "transactions a second",
    "writing commits in a flush",
    "clients waiting for WAL",
    "clients waiting for locks",
    "CPU time of a transaction, us",
)
_SHOWN = {
    "device": ("write_call", "write_latency"),
    "host": ("cores", "cold", "round_trip"),
    "workload": ("cpu_per_txn", "statements", "read_only_share", "async_share", "hot_rows"),
}


def findings(seen: Observation) -> list[str]:
    rates, writes = seen.rates, seen.write_tps
    flush_ns = seen.flush_ns("write") + seen.flush_ns("sync")
    busiest = sorted(seen.clients.items(), key=lambda item: -item[1])
    doing = ", ".join(f"{count:.1f} {what}" for what, count in busiest[:6] if count >= 0.05)
    return [
        f"PostgreSQL {seen.version} committed {seen.tps:,.0f} transactions a second for "
        f"{seen.seconds:g} s, and {writes / seen.tps:.0%} of them wrote. Each of those logged "
        f"{rates['records'] / writes:,.1f} records and {rates['wal_bytes'] / writes:,.0f} bytes, "
        f"with {rates['images'] / writes:,.2f} page images. The log was flushed "
        f"{seen.flushes_per_s:,.0f} times a second, in {format_time(flush_ns, 3)} each. "
        f"Checkpoints begun: {seen.checkpoints}.",
        f"On average {seen.sessions:,.1f} clients were in use: {doing or 'all briefly'}.",
    ]


def tables(fitted: Fit) -> list[str]:
    values = [["setting", "value", "origin"]]
    for section, keys in _SHOWN.items():
        part = fitted.parts[section]
        for key in keys:
            origin = part.origin(key)
            value = declared(part.value)[key].format(part.get(key), 3)
            values.append([f"{section}.{key}", value, origin.kind if origin else "given"])
    figures = [["fitted to", "observed", "simulated"]]
    for title, *pair in zip(_FIGURES, fitted.observed, fitted.simulated, strict=True):
        figures.append([title, *(f"{x:,.{0 if x >= 100 else 2}f}" for x in pair)])
    return ["\n".join(aligned(values, [1])), "\n".join(aligned(figures, [1, 2]))]


def unseen(seen: Observation, fitted: Fit) -> Iterator[str]:
    """What could not be seen, what stands in for it, and how to do better."""
    workload = fitted.parts["workload"].value
    if not seen.is_timed:
        yield (
            "The times of writes and syncs come from samples, since the server did not time them. "
            + how_to_enable("track_wal_io_timing")
        )
    if seen.cores_used is None:
        yield (
            "The server's processes are not visible from here, so its CPU time comes from samples. "
            "Run this on its machine, and inside its container if it has one."
        )
    elif seen.cores and seen.cores_used["all"] < (1 - _LARGE) * seen.cores:
        yield (
            "The cores were not all busy. Busy ones need less time for a transaction, so a rate "
            "that they or one client limit may be predicted too low: by up to 40% in our tests."
        )
    if workload.trace is None:
        yield "Records are taken to be of equal size. For the real ones, give --waldump LISTING."
    yield (
        "The disk is known only by its mean flush, one at a time. For designs with several writes "
        "in flight, measure it with `sim calibrate`, fio or pg_test_fsync."
    )
    if workload.rate_per_s:
        yield (
            "The clients are taken to send at a fixed rate, so a faster log shows in latency and "
            "not in throughput. If each sends again once it has its answer, give --loop closed."
        )
    elif seen.clients.get(IDLE, 0) > seen.sessions / 2:
        yield (
            "The clients were mostly idle, and are taken to send faster if commits are faster. "
            "If the application sets the rate, give --loop open."
        )
    cycle_s = min(
        seen.settings["checkpoint_timeout"] / 1e9,
        seen.checkpoint_size_bytes / seen.rates["wal_bytes"],
    )
    if seen.settings["full_page_writes"] and seen.seconds < cycle_s:
        yield (
            "Page images come in a wave after each checkpoint, and the config has those of this "
            f"watch. For their mean, watch a whole cycle: --seconds {min(cycle_s, 3600):.0f}."
        )
    if seen.version > NEWEST:
        yield f"This was tested on PostgreSQL up to {NEWEST}."


def warnings(seen: Observation, fitted: Fit) -> Iterator[str]:
    """Reasons to doubt the config. They go into it, and from there into every report."""
    yield from _of_the_fit(seen, fitted)
    yield from _of_the_load(seen)
    if not seen.settings["fsync"]:
        yield "The server has fsync off, so its disk was never seen to make anything durable."
    cores = fitted.parts["host"].origin("cores")
    if cores and cores.kind == "assumed":
        count = fitted.parts["host"].value.cores
        yield f"The server's cores were not seen, and {count} are assumed. Give `observe` --cores."
    if seen.cores and (others := seen.other_cores - seen.client_cores) > _LARGE * seen.cores:
        yield (
            f"Other programs used {others:.1f} of the server's {seen.cores} cores during the "
            "watch. The simulated server has them all, so gains may come out too high."
        )


def _of_the_fit(seen: Observation, fitted: Fit) -> Iterator[str]:
    real, model = fitted.observed, fitted.simulated
    busy = seen.sessions - seen.clients.get(IDLE, 0)
    waits = [real.waiting_for_wal - model.waiting_for_wal]
    waits.append(real.waiting_for_locks - model.waiting_for_locks)
    if abs(model.tps / real.tps - 1) > _NOTABLE or max(map(abs, waits)) > _LARGE * max(busy, 1):
        yield (
            f"The fit to the server is poor: {model.tps:,.0f} transactions a second for "
            f"{real.tps:,.0f}, with {model.waiting_for_wal:.1f} clients waiting for WAL for "
            f"{real.waiting_for_wal:.1f}, and {model.waiting_for_locks:.1f} for locks for "
            f"{real.waiting_for_locks:.1f}."
        )
    modelled = (RUNNING, WAL, ROW_LOCK, IDLE, IN_TRANSACTION)
    others = {what: count for what, count in seen.clients.items() if what not in modelled}
    if sum(others.values()) > _NOTABLE * busy:
        yield (
            f"Clients spent {sum(others.values()) / busy:.0%} of their transactions' time in other "
            f"waits, above all {max(others, key=others.__getitem__)}. The config takes that as a "
            "fixed delay, which may in truth grow with the rate."
        )
    if trace := fitted.parts["workload"].value.trace:
        listed = sum(map(int, trace.record_bytes)) / trace.transaction_count
        logged = seen.rates["wal_bytes"] / seen.write_tps
        if not 1 / 2 < listed / logged < 2:
            yield (
                f"The listing has {format_size(round(listed), 3)} of WAL for each transaction, "
                f"and the watch had {format_size(round(logged), 3)}. Is it of the same load?"
            )


def _of_the_load(seen: Observation) -> Iterator[str]:
    first, second = seen.halves
    if abs(first - second) > _LARGE * max(first, second):
        yield (
            f"The load was not steady: {first:,.0f} writing transactions a second in the first "
            f"half of the watch, and {second:,.0f} in the second."
        )
    if (rollbacks := seen.rates["rollbacks"]) > _NOTABLE * seen.tps:
        yield (
            f"{rollbacks:,.0f} transactions a second were rolled back. Their work is charged to "
            "those that committed, and the read-only share may be too low."
        )
    elif seen.rates["xids"] > (1 + _LARGE) * seen.tps:
        yield (
            "Transaction IDs outnumber commits, as with savepoints, so read-only transactions "
            "cannot be counted. They are taken for asynchronous commits."
        )
