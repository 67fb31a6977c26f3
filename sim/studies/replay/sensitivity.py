"""Varies each uncertain setting over its range, to see what it does to a replay's ranking."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from models.replay.recovery import PARTS
from models.settings.config import PAGE_BYTES
from sim.common.errors import InputError
from sim.config.points import SETTINGS, Job
from sim.reporting.phrases import listed
from sim.running.rebuild import Rebuilder, Row, stored
from sim.running.runner import Runner
from sim.studies.replay.run import REPLAY
from sim.studies.replay.verdict import Ranking

#: Each trial replays at most this much, once.
SHORT_RECORDS = 20_000
_RESOLUTION = 0.02


class End(NamedTuple):
    """The ranking with a setting at one end of its range."""

    value: float
    #: The fastest row's speedup over the baseline, and its time over that at the usual value.
    speedup: float
    time_ratio: float
    #: The row that this value puts ahead of the fastest, if any.
    overtaker: Row | None


class Assumption(NamedTuple):
    key: str
    #: The device that has this setting, or "" if it is not a device's.
    device: str
    ends: list[End]


def vary(ranking: Ranking, runner: Runner, rebuilder: Rebuilder) -> list[Assumption]:
    """The assumptions: first those that change the winner, then by their effect on its time."""
    rows = ranking.rows
    jobs = [_short(rebuilder.job(row), row) for row in rows]
    ranges = {
        (key, str(row["device"]) * key.startswith("device.")): ends
        for row, job in zip(rows, jobs, strict=True)
        for key, ends in _ranges(row, job)
    }
    trials = [(key, device, end) for (key, device), ends in ranges.items() for end in ends]
    varied = [
        job.changed(key, end) if device in ("", job.config.device.name) else job
        for key, device, end in trials
        for job in jobs
    ]
    seed = int(ranking.baseline["seed"])
    runs = runner.measure(REPLAY, [*jobs, *varied], seed, 1, "varying assumptions")
    if errors := [run["error"] for run in runs if run["error"]]:
        raise InputError(errors[0])
    usual, *others = (runs[n : n + len(rows)] for n in range(0, len(runs), len(rows)))

    found = {owner: Assumption(*owner, []) for owner in ranges}
    for (key, device, value), each in zip(trials, others, strict=True):
        times = [_scaled_s(key, *three) for three in zip(rows, usual, each, strict=True)]
        found[key, device].ends.append(_end(ranking, value, times))
    return sorted(
        found.values(),
        key=lambda each: (
            not any(end.overtaker for end in each.ends),
            -max(abs(end.time_ratio - 1) for end in each.ends),
        ),
    )


def confidence(found: Sequence[Assumption]) -> str:
    keys = dict.fromkeys(each.key for each in found if any(end.overtaker for end in each.ends))
    if keys:
        return f"Within its plausible range, each of these changes the winner: {listed(keys)}."
    return f"None of {len(found)} uncertain settings changes the winner within its range."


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
