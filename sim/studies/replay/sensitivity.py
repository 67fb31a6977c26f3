"""Varies each uncertain setting over its range, to see what it does to a replay's ranking."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from models.replay.recovery import PARTS
from models.settings.config import PAGE_BYTES
from sim.common.errors import InputError
from sim.config.points import Job
from sim.config.settings import declared
from sim.reporting.results import SETTINGS, Row, stored
from sim.running.rebuild import Rebuilder
from sim.running.runner import Runner
from sim.studies.replay.run import replicate
from sim.studies.replay.verdict import Ranking

#: Each trial replays at most this much, once.
SHORT_RECORDS = 20_000
_RESOLUTION = 0.02


class End(NamedTuple):
    """The ranking with a setting at one end of its range."""

    value: float
    #: Of the fastest row over the baseline, and of its own time over that at the usual value.
    speedup: float
    time_ratio: float
    #: The row that this value puts ahead of the fastest, if any.
    overtaker: Row | None


class Doubt(NamedTuple):
    key: str
    #: The device that has this setting, or "" if it is not a device's.
    device: str
    ends: list[End]


def vary(ranking: Ranking, runner: Runner, rebuilder: Rebuilder) -> list[Doubt]:
    """Those that change the winner come first, and then those that move its time most."""
    rows = ranking.rows
    jobs = [_short(rebuilder.job({**row, "design": "stock", "clients": 1}), row) for row in rows]
    ranges = {
        (key, str(row["device"]) * key.startswith("device.")): ends
        for row, job in zip(rows, jobs, strict=True)
        for key, ends in _ranges(row, job)
    }
    trials = [(key, device, end) for (key, device), ends in ranges.items() for end in ends]
    varied = [_with(job, *trial) for trial in trials for job in jobs]
    seed = int(ranking.baseline["seed"])
    outcomes = runner.measure(replicate, [*jobs, *varied], seed, 1, "varying assumptions")
    for outcome in outcomes:
        if outcome.error:
            raise InputError(outcome.error)
    runs = [outcome.replications()[0] for outcome in outcomes]
    usual, *others = (runs[n : n + len(rows)] for n in range(0, len(runs), len(rows)))

    doubts = {owner: Doubt(*owner, []) for owner in ranges}
    for (key, device, value), each in zip(trials, others, strict=True):
        times = [_scaled_s(key, *three) for three in zip(rows, usual, each, strict=True)]
        doubts[key, device].ends.append(_end(ranking, value, times))
    return sorted(
        doubts.values(),
        key=lambda doubt: (
            not any(end.overtaker for end in doubt.ends),
            -max(abs(end.time_ratio - 1) for end in doubt.ends),
        ),
    )


def _scaled_s(key: str, full: Row, usual: Row, varied: Row) -> float:
    """The full run's time under a varied setting, from what that does to a short run.

    A log's start has more than its share of reads from the device, so each part of the time is
    scaled by the events that cause it, and not by the length.
    """
    total_s = 0.0
    for part in PARTS:
        column = f"{part}_s"
        cause = "device_reads" if part == "stall" or key == "replay.submit" else column
        weight = full[cause] / usual[cause] if usual[cause] else full["records"] / usual["records"]
        total_s += max(0, full[column] + weight * (varied[column] - usual[column]))
    return total_s


def _end(ranking: Ranking, value: float, times: Sequence[float]) -> End:
    rows = ranking.rows
    fastest = times.index(min(times))
    overtaker = rows[fastest] if times[0] > (1 + _RESOLUTION) * times[fastest] else None
    speedup = times[rows.index(ranking.baseline)] / times[0]
    return End(value, speedup, times[0] / rows[0]["replay_s"], overtaker)


def _ranges(row: Row, job: Job) -> Iterator[tuple[str, Sequence[float]]]:
    on_disk = job.config.device.kind == "block"
    for key, ends in stored(row, "provenance").get("assumed", {}).items():
        if key in SETTINGS and not (on_disk and key == "device.write_call"):
            yield key, ends


def _short(job: Job, row: Row) -> Job:
    if row["records"] <= SHORT_RECORDS:
        return job
    share, settings = SHORT_RECORDS / row["records"], job.config.replay
    run = replace(job.config.run, transactions=max(1, round(row["transactions"] * share)))
    if row["write_s"] and not settings.warm:
        # The full run overflows the pool, so the short one must too.
        pool_bytes = max(PAGE_BYTES, round(settings.buffer_pool_bytes * share))
        settings = replace(settings, buffer_pool_bytes=pool_bytes)
    return replace(job, config=replace(job.config, run=run, replay=settings))


def _with(job: Job, key: str, device: str, value: float) -> Job:
    if device and device != job.config.device.name:
        return job
    section, _, name = key.partition(".")
    values = getattr(job.config, section)
    setting = declared(values)[name]
    changed = replace(values, **{setting.field: setting.number(value)})
    return replace(job, config=replace(job.config, **{section: changed}))
