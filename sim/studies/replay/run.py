"""The replay: ways to prefetch, compared in crash recovery."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import pandas as pd

from models.replay.records import starts_between_checkpoints
from models.replay.recovery import PARTS, recover
from models.settings.config import Config
from sim.common.errors import InputError
from sim.config.grid import Setup
from sim.config.plan import Choice, Definition, File, Given, Plan, from_arguments
from sim.config.points import SECTIONS, Job, Point, make_setups, provenance
from sim.config.read_toml import read_plan
from sim.running.pipeline import run_study
from sim.running.runner import open_runner
from sim.running.study import Study, ci95

AXES = ("prefetch", "device", "workload")
#: What can become of a block reference. They add up to `references`.
OUTCOMES = ("buffer_hits", "unread_pages", "cache_hits", "stalls")
MEASURES = (
    *("replay_s", "replay_ci95_s", "transactions", "records", "wal_bytes", "references"),
    *OUTCOMES,
    *("prefetches", "device_reads", "device_read_bytes"),
    *(f"{part}_s" for part in PARTS),
    "helper_cpu_s",
)

#: The starts of the keys of the settings that a replay depends on.
_EFFECTIVE = (
    *("replay.", "run.transactions", "wal.full_page_writes", "wal.checkpoint_size"),
    *("host.cores", "host.wake", "host.switch", "host.cold", "host.copy", "host.checksum"),
    *("workload.script", "workload.record", "workload.table_size", "workload.scale"),
    *("device.read_", "device.p99"),
    # PMEM has no page cache, so its loads and its writes are on redo's path.
    *("device.load_random", "device.store_line", "device.ntstore", "device.write_call"),
    *("device.remote", "device.dimms", "device.interleave", "device.buffer"),
)
_PREFETCH = "replay.prefetch"
_DEFAULTS = Plan(
    {"device": (Choice("nvme"),)}, {_PREFETCH: Given(("none", "pread", "fadvise"), column=False)}
)
#: A sweep's config is accepted too, and these axes of it are ignored.
_SWEEP_AXES = ("design", "clients")


def replay(
    config: File | None = None,
    *,
    prefetch: str | Iterable[str] | None = None,
    device: Definition | Iterable[Definition] | None = None,
    workload: Definition | Iterable[Definition] | None = None,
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
        return run_study(REPLAY, plan, runner, out=out, timeline=timeline, quiet=quiet)[0]


def load_plan(config: File | None, flags: Plan) -> Plan:
    """The flags over a config, which may be a sweep's, over the defaults."""
    plan = _prefetch_as_setting(flags)
    if config is not None:
        read = read_plan(config, (*AXES, *_SWEEP_AXES), SECTIONS)
        plan = _prefetch_as_setting(read).overridden_by(plan)
    plan = _DEFAULTS.overridden_by(plan)
    idle = [axis for axis in _SWEEP_AXES if axis in plan.axes]
    idle += [k for k, each in plan.settings.items() if each.column and not k.startswith(_EFFECTIVE)]
    notes = [f"warning: no effect on replay: {', '.join(idle)}"] if idle else []
    return replace(plan, notes=(*plan.notes, *notes))


def _prefetch_as_setting(plan: Plan) -> Plan:
    axes, settings = dict(plan.axes), dict(plan.settings)
    if "prefetch" in axes:
        if _PREFETCH in settings:
            raise InputError(f"prefetch and {_PREFETCH} are the same setting: give only one")
        settings[_PREFETCH] = Given(tuple(choice.name for choice in axes.pop("prefetch")))
    elif _PREFETCH in settings:
        settings[_PREFETCH] = replace(settings[_PREFETCH], column=False)
    return replace(plan, axes=axes, settings=settings)


def _make_points(plan: Plan) -> tuple[list[Point], list[str]]:
    setups, notes = make_setups(plan)
    points = []
    for setup in setups:
        config = Config(design="", clients=0, **setup.sections())
        config.check()
        names = (config.replay.prefetch, config.device.name, config.workload.name)
        labels = {**dict(zip(AXES, names, strict=True)), **setup.columns}
        origin = provenance(setup, plan)
        origin["assumed"] = {k: v for k, v in origin["assumed"].items() if k.startswith(_EFFECTIVE)}
        origin["notes"] += _cautions(setup)
        notes += [text for text in origin["notes"] if text not in notes]
        points.append(Point(Job(config), setup, labels, origin))
    return points, notes


def _cautions(setup: Setup) -> Iterator[str]:
    device, trace = setup.parts["device"], setup.parts["workload"].value.trace
    origin = device.origin("read_latency") if device.value.kind == "block" else None
    if origin and origin.kind == "assumed":
        yield (
            f"The read latency of {device.label} is assumed. Set device.read_latency, or give "
            "--device the JSON of fio's direct random reads."
        )
    generating = ("wal.", "workload.", "replay.fresh_tables")
    idle = [key for key in setup.columns if key.startswith(generating)]
    if trace is not None and idle:
        yield f"warning: no effect on {trace.name}, which is replayed as listed: {', '.join(idle)}"
    if trace is not None and not trace.reference_blocks:
        yield f"warning: {trace.name} names no blocks, so these times leave out all reads of data"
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


def _summarise(runs: list[dict[str, float]]) -> dict[str, float]:
    if not runs:
        return {}
    means = {column: sum(run[column] for run in runs) / len(runs) for column in runs[0]}
    return means | {"replay_ci95_s": ci95([run["replay_s"] for run in runs])}


REPLAY = Study("replay", AXES, MEASURES, load_plan, _make_points, recover, _summarise)
