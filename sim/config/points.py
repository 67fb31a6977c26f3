"""The points of a study: each a complete configuration of the models, made from a plan."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from models.designs import DESIGNS
from models.devices import BlockProfile, PmemProfile
from models.settings.config import Config, Workload
from sim.common.digest import SOURCE_DIGEST
from sim.common.errors import InputError
from sim.common.units import parse_count
from sim.config.design_files import DesignSource, find_design
from sim.config.design_settings import PREFIX, own_settings, resolved, variants
from sim.config.evidence import Observed
from sim.config.grid import Part, Setup, expand
from sim.config.plan import Choice, Plan
from sim.config.settings import Declared, Value, declared
from sim.config.sources import distinct_labels, load_parts

AXES = ("design", "device", "workload", "clients")
_DEFAULTS = {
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
_EXAMPLES: list[tuple[str, object]] = [
    *PLAIN_SECTIONS.items(),
    *(("workload", Workload()), ("device", PmemProfile()), ("device", BlockProfile())),
]
#: Every setting by dotted key, for its unit and its meaning.
SETTINGS: Mapping[str, Declared] = {
    f"{section}.{key}": setting
    for section, example in _EXAMPLES
    for key, setting in declared(example).items()
}


@dataclass(frozen=True)
class Job:
    """All that a simulation depends on but its seed. Crash recovery has no design."""

    config: Config
    design: DesignSource | None = None

    @contextmanager
    def loaded(self) -> Iterator[Config]:
        """The config, with a design that this process can load."""
        if self.design is None:
            yield self.config
            return
        with self.design.loadable() as name:
            yield replace(self.config, design=name)

    def changed(self, key: str, value: float) -> "Job":
        """A copy with another value for one setting. Raises `ConfigError` if that is illegal."""
        section, _, name = key.partition(".")
        values = getattr(self.config, section)
        setting = declared(values)[name]
        values = replace(values, **{setting.field: setting.number(value)})
        config = replace(self.config, **{section: values})
        config.check()
        return replace(self, config=config)


class Point(NamedTuple):
    job: Job
    setup: Setup
    #: The columns that tell it from other points.
    labels: Mapping[str, Any]
    #: What a report needs, beside the settings, to explain the point and to simulate it again.
    provenance: Mapping[str, Any]
    #: The design's own settings, in the form of `Setup.settings`.
    design_settings: Mapping[str, Value] = {}

    @property
    def title(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.labels.items())


def make_setups(plan: Plan, points_each: int = 1) -> tuple[list[Setup], list[str]]:
    """Every combination of workload, device and settings, and notes for the user."""
    devices = load_parts("device", _chosen(plan, "device"))
    options = {"workload": load_parts("workload", _chosen(plan, "workload")), "device": devices}
    options |= {section: [Part(default)] for section, default in PLAIN_SECTIONS.items()}
    setups, notes = expand(options, plan.settings, points_each)
    read = [note for parts in options.values() for part in parts for note in part.notes]
    doubts = [f"warning: {text}" for text in plan.evidence.warnings]
    return setups, [*doubts, *plan.notes, *read, *notes]


def make_points(plan: Plan) -> tuple[list[Point], list[str]]:
    """Each setup with every design and client count, and notes. Raises on anything impossible."""
    clients = dict.fromkeys(parse_count(each.name, "clients") for each in _chosen(plan, "clients"))
    designs = _designs(plan)
    own = {key: given for key, given in plan.settings.items() if key.startswith(PREFIX)}
    shared = replace(plan, settings={k: v for k, v in plan.settings.items() if k not in own})
    classes = {label: design.load() for label, design in designs.items()}
    varied = variants([own_settings(each) for each in classes.values()], own)
    setups, notes = make_setups(shared, len(designs) * len(clients) * len(varied))
    seen = _observations(plan, setups)
    notes += _not_compared(plan, seen, list(designs))

    points = []
    skipped: dict[str, dict[str, None]] = {}
    for setup, variant in itertools.product(setups, varied):
        sections, common = setup.sections(), provenance(setup, plan)
        device, workload = sections["device"], sections["workload"]
        for label, design in designs.items():
            if design.needs_pmem and device.kind != "pmem":
                skipped.setdefault(device.name, {})[label] = None
                continue
            source = {"source": design.name, "digest": design.digest, "durable": design.durable}
            about = {"design": source, **common}
            if label == "stock" and (observed := seen.get((device.name, workload.name))):
                about["observed"] = observed._asdict()
            fields = variant.fields(own_settings(classes[label]))
            values = resolved(classes[label], fields)
            for count in clients:
                config = Config(design.name, clients=count, design_settings=fields, **sections)
                config.check()
                names = dict(zip(AXES, (label, device.name, workload.name, count), strict=True))
                columns = {**names, **setup.columns, **variant.columns}
                points.append(Point(Job(config, design), setup, columns, about, values))
    skips = [
        f"skipped {', '.join(names)} on {device}: a block device cannot be mapped, and "
        f"{'they need' if len(names) > 1 else 'it needs'} PMEM"
        for device, names in skipped.items()
    ]
    if not points:
        raise InputError(f"nothing to simulate: {skips[0]}")
    return points, [*notes, *skips]


def _designs(plan: Plan) -> dict[str, DesignSource]:
    """By their names in results."""
    choices = _chosen(plan, "design")
    names = [choice.name for choice in choices]
    for choice in choices:
        if choice.inline and names.count(choice.name) > 1:
            raise InputError(f"two designs are called {choice.name}: rename one of the classes")
    designs = [find_design(choice) for choice in choices]
    labels = distinct_labels([design.label for design in designs], choices)
    return {
        label + ".py" * bool(design.digest and label in DESIGNS): design
        for label, design in zip(labels, designs, strict=True)
    }


def provenance(setup: Setup, plan: Plan) -> dict[str, Any]:
    """Where a setup's device and workload came from, and which of its values are assumed."""
    device, workload = setup.parts["device"], setup.parts["workload"]
    trace = workload.value.trace
    return {
        "device": {"kind": device.value.kind, "base": device.base},
        "workload": {"base": workload.base, "digest": trace.digest if trace else ""},
        "code": SOURCE_DIGEST,
        "assumed": setup.assumed(),
        "notes": [*device.notes, *workload.notes],
        "warnings": plan.evidence.warnings,
    }


def _observations(plan: Plan, setups: Sequence[Setup]) -> dict[tuple[str, str], Observed]:
    """The rates of real servers, by the device and the workload that stand for each."""
    devices = list(dict.fromkeys(setup.parts["device"].label for setup in setups))
    traces = {s.parts["workload"].label: s.parts["workload"].value.trace for s in setups}
    seen = {
        (devices[0], name): Observed(trace.totals.commits_per_s, 0, "the listing's timestamps")
        for name, trace in traces.items()
        if trace and trace.totals.commits_per_s
    }
    if plan.evidence.observed:
        device, workload = (_observed_place(plan, axis) for axis in ("device", "workload"))
        if device is not None and workload is not None:
            seen = {pair: each for pair, each in seen.items() if pair[1] != list(traces)[workload]}
            seen[devices[device], list(traces)[workload]] = plan.evidence.observed
    return seen


def _observed_place(plan: Plan, axis: str) -> int | None:
    """Where the config's first choice is among the sweep's; `None` if the flags dropped it."""
    names = [choice.label or Path(choice.name).name for choice in _chosen(plan, axis)]
    choice = plan.observed_with.get(axis)
    name = choice.label or Path(choice.name).name if choice else names[0]
    return names.index(name) if name in names else None


def _not_compared(
    plan: Plan, seen: Mapping[tuple[str, str], Observed], designs: Sequence[str]
) -> Iterator[str]:
    observed = plan.evidence.observed
    if observed and (observed not in seen.values() or "stock" not in designs):
        yield (
            "warning: nothing is held against the observed rate, since the sweep lacks stock, or "
            "the config's first device or workload"
        )


def _chosen(plan: Plan, axis: str) -> tuple[Choice, ...]:
    return plan.axes.get(axis) or tuple(map(Choice, _DEFAULTS[axis]))
