"""What `sim show` prints for a name or a file."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from models.designs import DESIGNS, load_design
from models.devices import PROFILE_NAMES
from models.settings.workloads import WORKLOADS
from sim import inputs
from sim.common.errors import InputError
from sim.common.terminal import printable
from sim.common.text import read_text
from sim.common.units import parse_count
from sim.config.design_settings import PREFIX, own_settings, resolved
from sim.config.grid import Part
from sim.config.plan import Choice, File, Plan, from_arguments
from sim.config.points import AXES, SECTIONS, make_points, make_setups
from sim.config.read_toml import SHIPPED_CONFIGS, read_plan, read_toml
from sim.config.settings import Value
from sim.config.sources import BLANK_WORKLOAD, missing
from sim.config.write_toml import document

_HEADING = (
    "Edit this and give it to `sweep`: as CONFIG.toml, or after --device or --workload. A list "
    "sweeps a setting. On the command line, `cores` under [host] is --set host.cores=8."
)


def show(
    *names: File,
    device: File | None = None,
    workload: File | None = None,
    settings: Mapping[str, object] | None = None,
) -> str:
    """The TOML that `python -m sim show` prints: settings, and where each value came from."""
    settings = settings or {}
    flags = {"device": device, "workload": workload}
    asked = {axis: os.fspath(name) for axis, name in flags.items() if name}
    for name in (os.fspath(each) for each in names):
        try:
            kind = _kind_of(name)
        except InputError as error:
            raise InputError(printable(str(error))) from None
        if kind in asked:
            raise InputError(f"show takes one {kind} at a time, not {asked[kind]} and {name}")
        asked[kind] = name
    if "design" in asked:
        if len(asked) > 1 or settings:
            raise InputError(f"show takes the design {asked['design']} alone")
        return _design_text(asked["design"])

    config = asked.pop("config", None)
    plan = from_arguments({axis: [name] for axis, name in asked.items()}, settings)
    sections = [s for s in SECTIONS if s in asked or any(k.startswith(f"{s}.") for k in settings)]
    if config is not None:
        path = SHIPPED_CONFIGS.get(config, Path(config))
        plan = read_plan(path, AXES, SECTIONS).overridden_by(plan)
        points, _ = make_points(plan)
        own = any(key.startswith(PREFIX) for key in plan.settings)
        if (own or len({id(point.setup) for point in points}) > 1) and not (asked or settings):
            # A config with several devices or values has no single resolved form: print it as is.
            return read_text(path)
    return _settings_text(plan, sections if asked and config is None else SECTIONS)


def _settings_text(plan: Plan, sections: Sequence[str]) -> str:
    setups, _ = make_setups(plan)
    if len(setups) > 1:
        raise InputError("show takes one value for each setting, and one device and workload")
    parts = {section: _with_totals(setups[0].parts[section]) for section in sections}
    top: dict[str, Value | list[Value]] = {
        axis: [parse_count(c.name, axis) if axis == "clients" else c.name for c in plan.axes[axis]]
        for axis in ("design", "clients")
        if axis in plan.axes
    }
    numbers = {"seed": plan.seed, "replications": plan.replications}
    top |= {key: value for key, value in numbers.items() if value is not None}
    return document(parts, top, [_HEADING], plan.evidence)


def _with_totals(part: Part) -> Part:
    trace = getattr(part.value, "trace", None)
    if trace is None:
        return part
    totals = ", ".join(f"{name} = {round(count, 1)}" for name, count in vars(trace.totals).items())
    return replace(part, notes=(f"Read: {totals}", *part.notes))


def _design_text(name: str) -> str:
    design = load_design(name)
    module = inspect.getmodule(design)
    steps = inspect.getdoc(module) if module else None
    lines = "\n\n".join(filter(None, [inspect.getdoc(design), steps])).splitlines()
    own = own_settings(design)
    lines += [f"{key}: {each.spec.doc}" for key, each in own.items() if each.spec.doc]
    defaults = {f"settings.{key}": value for key, value in resolved(design, ()).items()}
    return document({}, {"design": name, **defaults}, lines)


def _kind_of(name: str) -> str:
    built_in = {
        "device": PROFILE_NAMES,
        "workload": tuple(WORKLOADS),
        "design": tuple(DESIGNS),
        "config": tuple(SHIPPED_CONFIGS),
    }
    for kind, known in built_in.items():
        if name in known:
            return kind
    if not os.path.isfile(name):
        if os.path.isdir(name) or ":" in name or "+" in name:
            return "device"
        raise missing("name", Choice(name), [each for known in built_in.values() for each in known])
    if name.endswith(".py"):
        return "design"
    found = inputs.recognise(Path(name))
    if found == "toml":
        return _kind_of_toml(Path(name))
    if found is None:
        raise InputError(
            f"{name} is not TOML, or the output of fio, pg_test_fsync or pg_waldump. "
            "After --device or --workload, the error says where reading stops"
        )
    return "workload" if found in inputs.WORKLOAD_KINDS else "device"


def _kind_of_toml(path: Path) -> str:
    table = read_toml(path)
    if list(table) in (["device"], ["workload"]) and isinstance(next(iter(table.values())), dict):
        ((kind, section),) = table.items()
        return kind if {"base", "kind"} & section.keys() else "config"
    if not table or table.keys() & {*AXES, *SECTIONS, "settings", "seed", "replications"}:
        return "config"
    base = path.parent / str(table.get("base", ""))
    is_device = (
        str(table.get("kind", BLANK_WORKLOAD)).lower() != BLANK_WORKLOAD
        or get_close_matches(str(table.get("base", "")).lower(), PROFILE_NAMES, cutoff=0.8)
        or (os.path.isfile(base) and inputs.recognise(base) in ("pg_test_fsync", "fio"))
    )
    return "device" if is_device else "workload"
