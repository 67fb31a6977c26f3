"""Runs the points of a replay and makes its table."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from models.replay.records import starts_between_checkpoints
from models.replay.recovery import recover
from sim.common import output
from sim.common.errors import InputError
from sim.common.install import version
from sim.common.terminal import note
from sim.config.plan import Choice, File, Given, Plan, from_arguments
from sim.config.points import Job, Point, provenance
from sim.running import study as experiment
from sim.running.runner import Outcome, Runner, ci95, open_runner
from sim.running.timeline import write_timeline
from sim.studies.replay.columns import AXES, MEASURES, affects_replay

_PREFETCH = "replay.prefetch"
_DEFAULTS = Plan(
    {"device": (Choice("nvme"),)}, {_PREFETCH: Given(("none", "pread", "fadvise"), column=False)}
)
#: A point is a sweep's, in which nobody writes the log: it is already there.
_NO_WRITERS = {"design": (Choice("stock"),), "clients": (Choice("1"),)}


def replay(
    config: File | None = None,
    *,
    prefetch: str | Iterable[str] | None = None,
    device: File | Iterable[File] | None = None,
    workload: File | Iterable[File] | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int | None = None,
    replications: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: File | None = None,
    timeline: File | None = None,
    resume: bool = True,
    quiet: bool = False,
) -> pd.DataFrame:
    """Simulate crash recovery for every combination, and return a row for each.

    The arguments are the flags of `python -m sim replay`, and work as those of `sweep` do.
    `device` holds the tables. See docs/replay.md.
    """
    axes = dict(zip(AXES, (prefetch, device, workload), strict=True))
    plan = load_plan(config, from_arguments(axes, settings, seed, replications))
    with open_runner(jobs, scheduler, resume=resume, verbose=False) as runner:
        points = prepare(plan, out, timeline, quiet=quiet)
        return run(plan, points, runner, out, timeline)


def load_plan(config: File | None, flags: Plan) -> Plan:
    """The flags over a config, which may be a sweep's, over the defaults."""
    plan = _prefetch_as_setting(flags)
    if config is not None:
        read = experiment.read_config(config, (*AXES, *_NO_WRITERS))
        plan = _prefetch_as_setting(read).overridden_by(plan)
    plan = _DEFAULTS.overridden_by(plan)
    idle = [axis for axis in _NO_WRITERS if axis in plan.axes]
    idle += [
        key for key, given in plan.settings.items() if given.column and not affects_replay(key)
    ]
    notes = [f"warning: no effect on replay: {', '.join(idle)}"] if idle else []
    return replace(plan, axes={**plan.axes, **_NO_WRITERS}, notes=(*plan.notes, *notes))


def _prefetch_as_setting(plan: Plan) -> Plan:
    axes, settings = dict(plan.axes), dict(plan.settings)
    if "prefetch" in axes:
        if _PREFETCH in settings:
            raise InputError(f"prefetch and {_PREFETCH} are the same setting: give only one")
        settings[_PREFETCH] = Given(tuple(choice.name for choice in axes.pop("prefetch")))
    elif _PREFETCH in settings:
        settings[_PREFETCH] = replace(settings[_PREFETCH], column=False)
    return replace(plan, axes=axes, settings=settings)


def prepare(
    plan: Plan, out: File | None, timeline: File | None, report: File | None = None, *, quiet: bool
) -> list[Point]:
    points = experiment.prepare(plan, out, timeline, report, quiet=quiet)
    for text in () if quiet else dict.fromkeys(t for point in points for t in _cautions(point)):
        note(text)
    return points


def _cautions(point: Point) -> Iterator[str]:
    device, config = point.setup.parts["device"], point.job.config
    origin = device.origin("read_latency") if device.value.kind == "block" else None
    if origin and origin.kind == "assumed":
        yield (
            f"The read latency of {device.label} is assumed. Set device.read_latency, or give "
            "--device the JSON of fio's direct random reads."
        )
    trace = config.workload.trace
    generating = ("wal.", "workload.", "replay.fresh_tables")
    idle = [key for key in point.setup.columns if key.startswith(generating)]
    if trace is not None and idle:
        yield f"warning: no effect on {trace.name}, which is replayed as listed: {', '.join(idle)}"
    if trace is not None and starts_between_checkpoints(trace):
        yield (
            f"warning: {trace.name} has page images, but seems not to start at a checkpoint. "
            "Recovery does, and gets images of blocks that are read here, so stalls and the gain "
            "from prefetch are overstated. Give pg_waldump's --start the REDO location that "
            "pg_controldata prints."
        )
    if trace is not None and len(trace.record_bytes) < trace.totals.records:
        yield (
            f"warning: only {len(trace.record_bytes):,} of the {trace.totals.records:,} records of "
            f"{trace.name} are replayed. The times are this sample's and not the whole listing's, "
            "and its gaps lower the hit rates. For exact figures, list a shorter stretch with "
            "pg_waldump's --start and --end."
        )


def replicate(job: Job, seed: int) -> dict[str, float]:
    """Runs in a worker."""
    return recover(job.config, seed)


def run(
    plan: Plan, points: Sequence[Point], runner: Runner, out: File | None, timeline: File | None
) -> pd.DataFrame:
    seed = experiment.DEFAULT_SEED if plan.seed is None else plan.seed
    replications = plan.replications or experiment.DEFAULT_REPLICATIONS
    jobs = [point.job for point in points]
    outcomes = runner.measure(replicate, jobs, seed, replications, "replay")

    labels = pd.DataFrame([_labels(point) for point in points])
    measured = pd.DataFrame(map(_measures, outcomes), index=labels.index, columns=list(MEASURES))
    frame = pd.concat([labels, measured.astype(float)], axis=1).assign(
        error=[outcome.error for outcome in outcomes],
        source="simulated",
        seed=seed,
        replications=replications,
        version=version(),
        format=output.RESULTS_FORMAT,
        settings=[json.dumps(point.setup.settings()) for point in points],
        provenance=[_provenance(point) for point in points],
    )
    if out is not None:
        output.write(frame, out)
    for point, outcome in zip(points, outcomes, strict=True):
        if outcome.error:
            note(f"failed: {_title(point)}: {outcome.error}")
    if timeline is not None:
        finished = [point for point, o in zip(points, outcomes, strict=True) if not o.error]
        write_timeline(finished, seed, timeline, recover, _labels)
    return frame


def _labels(point: Point) -> dict[str, Any]:
    config = point.job.config
    names = (config.replay.prefetch, config.device.name, config.workload.name)
    return {**dict(zip(AXES, names, strict=True)), **point.setup.columns}


def _title(point: Point) -> str:
    return ", ".join(f"{key}={value}" for key, value in _labels(point).items())


def _measures(outcome: Outcome) -> dict[str, float]:
    """Means over the replications; nothing if the point failed."""
    runs = outcome.replications()
    if not runs:
        return {}
    means = {column: sum(run[column] for run in runs) / len(runs) for column in runs[0]}
    return means | {"replay_ci95_s": ci95([run["replay_s"] for run in runs])}


def _provenance(point: Point) -> str:
    found = json.loads(provenance(point))
    found["assumed"] = {key: ends for key, ends in found["assumed"].items() if affects_replay(key)}
    found["notes"] += _cautions(point)
    return json.dumps(found)
