"""Turns what follows `--device` or `--workload`, a name or a file, into a part of the settings."""

import os
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from models.devices import PROFILE_NAMES, BlockProfile, PmemProfile, Profile, load_profile
from models.params import Origin, key_of
from models.settings import workloads
from models.settings.config import Workload
from sim import inputs
from sim.common.errors import InputError, unknown
from sim.common.terminal import printable
from sim.config.grid import Part, expand
from sim.config.plan import Choice
from sim.config.read_toml import definition, is_new_name, read_definition

#: What `kind = "..."` starts from.
BLANK_DEVICES: dict[str, Profile] = {"pmem": PmemProfile(), "block": BlockProfile()}
BLANK_WORKLOAD = "custom"

_MAX_BASE_DEPTH = 8
_NO_BASE = 'names no base, such as base = "tpcb", so it starts from transactions of equal records.'
_LISTING_ORIGINS = {"statements": Origin("assumed", "a listing does not show them", (1, 10))}


def load_device(text: str) -> tuple[Profile, list[str]]:
    """The profile that one `--device` stands for, and notes for the user."""
    setups, _ = expand({"device": load_parts("device", [Choice(text)])}, {})
    if len(setups) > 1:
        raise InputError(f"{text} lists several values for a setting; give them with --set")
    part = setups[0].parts["device"]
    origins = {name: found for name in part.value.specs() if (found := part.origin(key_of(name)))}
    return replace(part.value, origins=origins), list(part.notes)


def load_parts(section: str, choices: Sequence[Choice]) -> list[Part]:
    """The devices or the workloads of a plan, with labels that tell them apart."""
    load = {"device": _device, "workload": _workload}[section]
    choices = [
        choice if choice.inline is None else _from_dict(section, choice) for choice in choices
    ]
    try:
        parts = [_defined(load, choice, 0) for choice in choices]
    except InputError as error:
        raise InputError(printable(str(error))) from None
    parts = [replace(part, notes=tuple(map(printable, part.notes))) for part in parts]
    labels = distinct_labels([part.label for part in parts], choices)
    return [
        replace(part, label=label, value=replace(part.value, name=label))
        for part, label in zip(parts, labels, strict=True)
    ]


def distinct_labels(labels: Sequence[str], choices: Sequence[Choice]) -> list[str]:
    """Short labels, but the user's own words where two would be the same."""
    uses = Counter(labels)
    distinct = [
        printable(label if uses[label] == 1 else choice.name)
        for label, choice in zip(labels, choices, strict=True)
    ]
    for label, count in Counter(distinct).items():
        if count > 1:
            raise InputError(f"{count} tables are for {label}: give each a base and its own name")
    return distinct


def path_of(choice: Choice, name: str | None = None) -> Path:
    return choice.folder / os.path.expanduser(choice.name if name is None else name)


def missing(kind: str, choice: Choice, built_in: Collection[str]) -> InputError:
    """The error for a choice that is neither a built-in name nor a file."""
    if "." in choice.name or os.sep in choice.name:
        return InputError(f"{path_of(choice)}: no such file")
    error = unknown(kind, choice.name, [*built_in, "or the path of a file"])
    if choice.settings:
        return InputError(f'{error}. To define a new one, add base = "NAME" to its table')
    return error


def _from_dict(section: str, choice: Choice) -> Choice:
    """A dict holds what a file would. Without a name it goes by its base, or by "custom"."""
    assert isinstance(choice.inline, Mapping)
    table = {str(k): os.fspath(v) if isinstance(v, Path) else v for k, v in choice.inline.items()}
    built_in = PROFILE_NAMES if section == "device" else workloads.WORKLOADS
    found = definition(table, Path(section), section, built_in)
    if section == "device" and not found.name:
        raise InputError('a device needs "base": "PROFILE", or "kind": "pmem" or "block"')
    return replace(found, label=str(table.get("name") or Path(found.name).name or BLANK_WORKLOAD))


def _defined(load: Callable[[Choice, int], Part], choice: Choice, depth: int) -> Part:
    if depth > _MAX_BASE_DEPTH:
        raise InputError(f"{path_of(choice)} is its own base, or has over {_MAX_BASE_DEPTH} bases")
    part = load(choice, depth)
    pending = {**part.pending, **choice.settings}
    return replace(part, label=choice.label or part.label, pending=pending)


def _read_from(paths: Sequence[Path], part: Part, notes: Sequence[str]) -> Part:
    return replace(part, files=(*paths, *part.files), notes=(*notes, *part.notes))


def _device(choice: Choice, depth: int) -> Part:
    if choice.name in PROFILE_NAMES:
        return _profile_part(load_profile(choice.name), choice.name, base=choice.name)
    if choice.label and choice.name in BLANK_DEVICES:
        return _profile_part(BLANK_DEVICES[choice.name], choice.label)
    paths, row = _device_files(choice)
    if len(paths) == 1 and row is None and inputs.recognise(paths[0]) == "toml":
        start, notes = read_definition(paths[0], "device", PROFILE_NAMES)
        if not start.name:
            raise InputError(
                f'{paths[0]}: a device needs base = "PROFILE", or kind = "pmem" or "block"'
            )
        return _read_from(paths, _defined(_device, start, depth + 1), notes)
    profile, notes = inputs.read_device(paths, row)
    label = "+".join(Path(name).name for name in choice.name.split("+"))
    return replace(
        _profile_part(profile, label or choice.name), notes=tuple(notes), files=tuple(paths)
    )


def _profile_part(profile: Profile, label: str, base: str = "") -> Part:
    origins = {key_of(name): origin for name, origin in profile.origins.items()}
    return Part(profile, origins, label, base)


def _device_files(choice: Choice) -> tuple[list[Path], str | None]:
    """`FILE`, `FILE:ROW`, `A+B` or a folder of fio's JSON. A file of that very name comes first."""
    whole = path_of(choice)
    if os.path.isdir(whole) and choice.name:
        found = sorted(whole.glob("*.json"))
        if not found:
            raise InputError(f"{whole} is a folder with no fio results (*.json) in it")
        return found, None
    if os.path.exists(whole) and choice.name:
        return [whole], None
    for position, character in enumerate(choice.name):
        if character == ":" and os.path.isfile(path := path_of(choice, choice.name[:position])):
            return [path], choice.name[position + 1 :]
    names = choice.name.split("+")
    for name in names:
        if name in PROFILE_NAMES and not os.path.isfile(path_of(choice, name)):
            raise InputError(
                f"{choice.name}: + joins reports of fio, and {name} is a built-in device. "
                f"To compare devices, write --device {shlex.quote(','.join(names))}"
            )
        if not os.path.isfile(path_of(choice, name)):
            raise missing("device", replace(choice, name=name), PROFILE_NAMES)
    return [path_of(choice, name) for name in names], None


def _workload(choice: Choice, depth: int) -> Part:
    if choice.name in workloads.WORKLOADS:
        origins = workloads.WORKLOAD_ORIGINS.get(choice.name, {})
        by_key = {key_of(name): origin for name, origin in origins.items()}
        return Part(workloads.WORKLOADS[choice.name], by_key, choice.name, choice.name)
    if choice.label and choice.name in ("", BLANK_WORKLOAD):
        return Part(Workload())
    path = path_of(choice)
    if not os.path.exists(path):
        if choice.settings and is_new_name(choice.name, workloads.WORKLOADS):
            notice = f"warning: {choice.name} is not a built-in workload and {_NO_BASE}"
            return Part(Workload(), label=choice.name, notes=(notice,))
        raise missing("workload", choice, workloads.WORKLOADS)
    if inputs.recognise(path) == "toml":
        start, notes = read_definition(path, "workload", workloads.WORKLOADS)
        if not start.name:
            notes.append(f"{path} {_NO_BASE}")
        return _read_from([path], _defined(_workload, start, depth + 1), notes)
    trace, notes = inputs.read_workload(path)
    workload, origins = Workload(trace=trace), dict(_LISTING_ORIGINS)
    if unflushed := trace.totals.unflushed_commits:
        workload = replace(workload, async_share=unflushed / trace.totals.commits)
        origins["async_share"] = Origin("measured", f"commits in {path.name} that logged nothing")
    return Part(workload, origins, path.name, str(path.resolve()), tuple(notes), (path,))
