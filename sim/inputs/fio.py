"""Fits one disk to the jobs in one or more reports of fio."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from models.devices import BlockProfile
from models.params import Origin, key_of
from sim.common.errors import InputError
from sim.common.units import format_size
from sim.devicefit.block import (
    HALF_TURN_NS,
    MAX_LATENCY_NS,
    Measurement,
    expected_latency_ns,
    fit_block,
    with_unmeasured_queue,
    with_values,
)
from sim.inputs.fio_jobs import Job, Remarks, read_jobs
from sim.inputs.fsync import SLOWEST_BYTES_PER_S

MAX_MEASUREMENTS = 500
_RECIPE = (
    "fio --name=wal --rw=write --bs=8k --size=64m --overwrite=1 --fdatasync=1 --output-format=json"
)
_DESCRIPTIONS = {
    "fdatasync": "synced writes",
    "dsync": "direct, synced writes",
    "direct": "direct writes",
    "read": "random reads",
}
_WOULD_MEASURE = {
    "queue_depth": "jobs at several depths",
    "write_bandwidth_bytes_per_s": "jobs at several sizes",
    "p99_ratio": "percentiles",
    "read_latency_ns": "direct random reads",
}
#: A fit that misses a job by more than this is reported.
_POOR_FIT = 0.2


def read_fio(paths: Sequence[Path]) -> tuple[BlockProfile, list[str]]:
    """The disk that explains all the reports, and notes for the user."""
    remarks = Remarks()
    groups: dict[object, list[Job]] = defaultdict(list)
    for path in paths:
        for job in read_jobs(path, remarks):
            groups[job.group, job.op].append(job)
    left_out = list(dict.fromkeys(remarks.left_out))
    files = "+".join(path.name for path in paths)
    if all(jobs[0].op == "read" for jobs in groups.values()):
        reasons = " ".join(left_out[:3])
        raise InputError(f"{files} has no job that measures writes. {reasons} Add one: {_RECIPE}")
    if len(groups) > MAX_MEASUREMENTS:
        raise InputError(f"{files} has {len(groups)} jobs; the limit is {MAX_MEASUREMENTS}")

    measured = [(jobs[0], _combine(jobs)) for jobs in groups.values()]
    name = files if len(paths) <= 3 else f"{paths[0].name}+{len(paths) - 1}-more"
    source = f"fio's {name}"
    profile = BlockProfile(name=name, description=f"Fitted to {source}.")
    fastest_ns = min(point.latency_ns for _, point in measured if point.op != "read")
    profile = with_unmeasured_queue(profile, fastest_ns)
    if all(point.op in ("direct", "read") for _, point in measured):
        why = "no job synced; a consumer drive takes milliseconds"
        profile = with_values(profile, Origin("assumed", why, (0, 2e6)), flush_latency_ns=0.0)
        profile = _with_slow_reads(profile, fastest_ns)
    profile = fit_block(_with_tail(profile, measured), [point for _, point in measured], source)

    notes = [_describe(job, point, profile) for job, point in measured]
    notes += _assumptions(profile, measured) + list(dict.fromkeys(remarks.notes))
    notes += [f"warning: {reason}" for reason in left_out]
    return profile, notes + _cautions(profile, groups, measured)


def _combine(jobs: Sequence[Job]) -> Measurement:
    """Jobs that ran together, as one load."""
    ops_per_s = sum(job.ops_per_s for job in jobs)
    latency_ns = sum(job.ops_per_s * job.latency_ns for job in jobs) / ops_per_s
    size_bytes = round(sum(job.ops_per_s * job.size_bytes for job in jobs) / ops_per_s)
    if not (50 <= latency_ns <= MAX_LATENCY_NS and 1 <= size_bytes <= 1 << 36):
        raise InputError(
            f"{jobs[0].name}: no disk takes {latency_ns:.0f} ns for {size_bytes} bytes"
        )
    # Little's law gives the depth that was reached, which the options only ask for. It falls a
    # little short of a whole number, by the time that fio spends between requests.
    depth = max(1.0, ops_per_s * latency_ns / 1e9)
    return Measurement(jobs[0].op, size_bytes, depth, latency_ns)


def _with_tail(profile: BlockProfile, measured: list[tuple[Job, Measurement]]) -> BlockProfile:
    """Take the tail from the write that is most like a commit: synced, alone and small."""
    job, _ = min(
        (pair for pair in measured if pair[1].op != "read"),
        key=lambda pair: (pair[1].op == "direct", round(pair[1].depth), pair[1].size_bytes),
    )
    if job.tail is None:
        return profile
    specs = profile.specs()
    values = {
        name: min(max(ratio, 1.0), specs[name].maximum or ratio)
        for name, ratio in zip(("p99_ratio", "p999_ratio"), job.tail, strict=True)
    }
    return with_values(profile, Origin("measured", f"percentiles in {profile.name}"), **values)


def _with_slow_reads(profile: BlockProfile, write_ns: float) -> BlockProfile:
    """Only a hard disk takes milliseconds for a write that is not synced, and so do its reads."""
    if write_ns < HALF_TURN_NS:
        return profile
    why = "the writes are as slow as a hard disk's"
    latency = Origin("assumed", why, (write_ns / 2, write_ns * 2))
    profile = with_values(profile, latency, read_latency_ns=write_ns)
    return with_values(profile, Origin("assumed", why, (1, 3)), read_queue_depth=1)


def _describe(job: Job, point: Measurement, profile: BlockProfile) -> str:
    error = expected_latency_ns(profile, point) / point.latency_ns - 1
    text = (
        f"{job.name}: {_DESCRIPTIONS[point.op]} of {format_size(point.size_bytes)} at depth "
        f"{point.depth:.0f} take {point.latency_ns / 1000:.1f} us"
    )
    if abs(error) > _POOR_FIT:
        return f"warning: {text}, but the fit is off by {error:+.0%}. Are all jobs from one disk?"
    return f"{text} (fitted within {abs(error):.0%})." if abs(error) >= 0.005 else f"{text}."


def _assumptions(profile: BlockProfile, measured: list[tuple[Job, Measurement]]) -> list[str]:
    assumed = [
        f"device.{key_of(name)} (needs {need})"
        for name, need in _WOULD_MEASURE.items()
        if (origin := profile.origin(name)) and origin.kind == "assumed"
    ]
    notes = []
    if assumed:
        notes.append(
            f"Not measured, so assumed: {', '.join(assumed)}. Change them with --set, or give "
            "more reports as --device a.json+b.json."
        )
    writes = [point for _, point in measured if point.op != "read"]
    if max(point.depth for point in writes) < 1.4:
        notes.append(f"Parallel writes are assumed to be limited to {profile.queue_depth}.")
    elif profile.queue_depth >= round(max(point.depth for point in writes)):
        notes.append(
            f"No job went deeper than {profile.queue_depth} writes, so device.queue_depth stops "
            "there; the disk may serve more."
        )
    return notes


def _cautions(
    profile: BlockProfile,
    groups: dict[object, list[Job]],
    measured: list[tuple[Job, Measurement]],
) -> list[str]:
    writes = [point for _, point in measured if point.op != "read"]
    cautions = []
    if all(point.op == "direct" for point in writes):
        cautions.append(
            "warning: these are direct writes with no sync. They are durable only if the drive "
            "has power-loss protection or no write cache; otherwise commits are slower than "
            "simulated. Add a job with --fdatasync=1, or set device.flush_latency."
        )
    if not any(point.is_like_commit for point in writes):
        cautions.append(
            "warning: no job does one small write at a time, as a commit does, so the latency "
            f"of a commit is a guess. Add: {_RECIPE}"
        )
    rate = profile.write_bandwidth_bytes_per_s
    if rate < SLOWEST_BYTES_PER_S and max(point.size_bytes for point in writes) <= 65536:
        cautions.append(
            f"warning: device.write_bandwidth comes out at only {rate / 1e6:.0f} MB/s. All writes "
            "are small, so this may be noise between the jobs. Add one with --bs=256k."
        )
    unlike = len({job.group for job, _ in measured}) < len(measured)
    for jobs in groups.values():
        unlike |= max(j.size_bytes for j in jobs) > 1.4 * min(j.size_bytes for j in jobs)
    if unlike:
        cautions.append(
            "warning: different kinds of I/O ran at the same time and slowed each other. "
            "Separate the jobs with --stonewall."
        )
    return cautions
