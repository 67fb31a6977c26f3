"""The points of a sweep: made from a plan, simulated, and turned into columns."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from models.designs import DESIGNS
from models.machine.accounts import PARTS
from models.params import ConfigError
from models.server.result import Replication, pool
from models.settings.config import Config
from models.simulate import simulate
from sim.common.digest import SOURCE_DIGEST
from sim.common.errors import InputError
from sim.common.units import parse_count
from sim.config.design_files import DesignSource, file_digest, find_design
from sim.config.grid import Part, Setup, expand
from sim.config.plan import Choice, Plan
from sim.config.sources import distinct_labels, load_parts
from sim.running.runner import Outcome, ci95

AXES = ("design", "device", "workload", "clients")
DEFAULTS = {
    "design": tuple(DESIGNS),
    "device": ("optane-100",),
    "workload": ("tpcb",),
    "clients": ("1", "4", "16", "32", "64"),
}
#: Every section of `Config` that has a default: host, wal and so on.
PLAIN_SECTIONS = {
    field.name: field.default_factory()
    for field in dataclasses.fields(Config)
    if field.default_factory is not dataclasses.MISSING
}
SECTIONS = ("workload", "device", *PLAIN_SECTIONS)

#: The leading measured columns, in order. Whatever else the models report follows them.
MEASURES = (
    *("tps", "tps_ci95", "latency_mean_us", "latency_p50_us", "latency_p99_us"),
    *("commits_per_sync", "records_per_txn", "wal_bytes_per_txn", "media_bytes_per_txn"),
    "transactions",
    *(f"{part}_us" for part in PARTS),
)


@dataclass(frozen=True)
class Job:
    """All that a simulation depends on but its seed."""

    config: Config
    design: DesignSource


class Point(NamedTuple):
    job: Job
    design_label: str
    setup: Setup

    def labels(self) -> dict[str, Any]:
        """The columns that tell it from other points."""
        config = self.job.config
        names = (self.design_label, config.device.name, config.workload.name, config.clients)
        return {**dict(zip(AXES, names, strict=True)), **self.setup.columns}


def make_points(plan: Plan) -> tuple[list[Point], list[str]]:
    """Every point, checked, and notes for the user. Raises on anything impossible."""
    chosen = {axis: plan.axes.get(axis) or tuple(map(Choice, DEFAULTS[axis])) for axis in AXES}
    clients = list(dict.fromkeys(parse_count(each.name, "clients") for each in chosen["clients"]))
    designs = [find_design(choice) for choice in chosen["design"]]
    labels = distinct_labels([design.label for design in designs], chosen["design"])
    for index, design in enumerate(designs):
        if design.digest and labels[index] in DESIGNS:
            labels[index] += ".py"
    devices = load_parts("device", chosen["device"])
    options = {"workload": load_parts("workload", chosen["workload"]), "device": devices}
    options |= {section: [Part(default)] for section, default in PLAIN_SECTIONS.items()}
    setups, notes = expand(options, plan.settings, len(designs) * len(clients))

    points = []
    skipped: dict[str, dict[str, None]] = {}
    for setup in setups:
        sections = {section: part.value for section, part in setup.parts.items()}
        for design, label in zip(designs, labels, strict=True):
            if design.needs_pmem and sections["device"].kind != "pmem":
                skipped.setdefault(sections["device"].name, {})[label] = None
                continue
            for count in clients:
                config = Config(design=design.name, clients=count, **sections)
                config.check()
                points.append(Point(Job(config, design), label, setup))
    skips = [
        f"skipped {', '.join(names)} on {device}: a block device cannot be mapped, and "
        f"{'they need' if len(names) > 1 else 'it needs'} PMEM"
        for device, names in skipped.items()
    ]
    if not points:
        raise InputError(f"nothing to simulate: {skips[0]}")
    read = [note for parts in options.values() for part in parts for note in part.notes]
    return points, [*plan.notes, *read, *notes, *skips]


def replicate(job: Job, seed: int) -> dict[str, Any]:
    """Runs in a worker."""
    with job.design.loadable() as name:
        # A cluster's workers outlive a sweep, and keep the modules that they once imported.
        if job.design.digest and not _same_imports(name, job.design.digest):
            raise ConfigError(
                f"the modules that {Path(name).name} imports have changed, or the worker has other "
                "copies of them: make them the same, and restart any Dask workers"
            )
        return dataclasses.asdict(simulate(replace(job.config, design=name), seed))


def _same_imports(name: str, digest: str) -> bool:
    try:
        return file_digest(Path(name)) == digest
    except InputError:
        return False


def measures(outcome: Outcome) -> dict[str, float]:
    """The measured columns of a point; none if it failed."""
    runs = [_replication(fields) for fields in outcome.replications()]
    if not runs:
        return {}
    each = [pool([run]) for run in runs]
    return pool(runs) | {
        "tps_ci95": ci95([one["tps"] for one in each]),
        **{
            f"latency_{name}_ci95_us": ci95([one[f"latency_{name}_us"] for one in each])
            for name in ("mean", "p50", "p99")
        },
    }


def provenance(point: Point) -> str:
    """What a report needs, beside the settings, to explain a point and to simulate it again."""
    device, workload = point.setup.parts["device"], point.setup.parts["workload"]
    design, trace = point.job.design, workload.value.trace
    return json.dumps(
        {
            "design": {"source": design.name, "digest": design.digest, "durable": design.durable},
            "device": {"kind": device.value.kind, "base": device.base},
            "workload": {"base": workload.base, "digest": trace.digest if trace else ""},
            "code": SOURCE_DIGEST,
            "assumed": point.setup.assumed(),
            "notes": [*device.notes, *workload.notes],
        }
    )


def traces_of(points: Sequence[Point]) -> Mapping[str, Any]:
    """The listings that are already in memory, by digest."""
    traces = (point.job.config.workload.trace for point in points)
    return {trace.digest: trace for trace in traces if trace}


def _replication(fields: dict[str, Any]) -> Replication:
    buckets = {int(bucket): count for bucket, count in fields["latency_buckets"].items()}
    return replace(Replication(**fields), latency_buckets=buckets)
