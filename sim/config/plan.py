"""What a user asks for, from flags, Python or a TOML file, before any of it is interpreted."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sim.common.errors import InputError
from sim.common.units import parse_count, split_list
from sim.config.evidence import Evidence
from sim.config.settings import without_unit

File = str | os.PathLike[str]
#: A device or a workload: a built-in name, a file, or a dict of what its table would hold.
Definition = File | Mapping[str, object]

MAX_POINTS = 10_000
MAX_REPLICATIONS = 100
#: Two values that may be one number with a thousands separator.
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}(?!\d).*")


@dataclass(frozen=True)
class Claim:
    """What a file says about where a value came from."""

    kind: Literal["measured", "fitted", "assumed"]
    source: str
    plausible: tuple[object, object] | None = None


@dataclass(frozen=True)
class Given:
    """The values given for one setting, as the user wrote them."""

    values: tuple[object, ...]
    #: Whether the results get a column for it.
    column: bool = False
    claim: Claim | None = None
    #: "sweep.toml: " for a value from that file, to start an error message with.
    where: str = ""


@dataclass(frozen=True)
class Choice:
    """One value of an axis, such as a device: a built-in name or a file."""

    name: str
    #: Where a relative path starts.
    folder: Path = Path()
    #: Settings that belong to this choice alone, by dotted key.
    settings: Mapping[str, Given] = field(default_factory=dict)
    #: The name in results, if it is not `name`.
    label: str = ""
    #: What Python gave in place of a name: a design's class, or a device or workload as a dict.
    inline: type | Mapping[str, object] | None = None


@dataclass(frozen=True)
class Plan:
    """Axes, such as "design" or "clients", and settings by dotted key. All may be missing."""

    axes: Mapping[str, tuple[Choice, ...]] = field(default_factory=dict)
    settings: Mapping[str, Given] = field(default_factory=dict)
    seed: int | None = None
    replications: int | None = None
    notes: tuple[str, ...] = ()
    #: Its observed rate is that of `stock` with the choices in `observed_with`.
    evidence: Evidence = field(default_factory=Evidence)
    #: By axis. For an axis that is absent, it is the first choice.
    observed_with: Mapping[str, Choice] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.seed is not None and not 0 <= self.seed < 2**63:
            raise InputError(f"seed is {self.seed}, expected 0 to 2^63 - 1")
        if self.replications is not None and not 1 <= self.replications <= MAX_REPLICATIONS:
            raise InputError(
                f"replications is {self.replications}, expected 1 to {MAX_REPLICATIONS}"
            )

    def overridden_by(self, other: "Plan") -> "Plan":
        """Flags over a file. A device or workload that is replaced takes its settings with it."""
        axes, notes = dict(self.axes), [*self.notes, *other.notes]
        for axis, choices in other.axes.items():
            defined = {c.label or c.name: c for c in axes.get(axis, ()) if c.settings}
            axes[axis] = tuple(defined.get(choice.name, choice) for choice in choices)
            # Picking some of those that the config defines needs no remark.
            picked = all(choice.name in defined for choice in choices)
            notes += [
                f"the config's [{axis}] settings describe {name}, which is not in this sweep, so "
                f"they are not used. Add {name} to --{axis}, or move them under [settings]."
                for name in defined
                if not picked and name not in [choice.name for choice in choices]
            ]
        return Plan(
            axes,
            {**self.settings, **other.settings},
            self.seed if other.seed is None else other.seed,
            self.replications if other.replications is None else other.replications,
            tuple(notes),
            self.evidence if other.evidence == Evidence() else other.evidence,
            {axis: choices[0] for axis, choices in self.axes.items()},
        )


def from_arguments(
    axes: Mapping[str, object],
    settings: Mapping[str, object] | None,
    seed: object = None,
    replications: object = None,
) -> Plan:
    """The plan of a command or a call. A value is one item, a list, or comma-separated text."""
    pairs = [given(str(k), items(v, k), column=True) for k, v in (settings or {}).items()]
    return Plan(
        {axis: choices(value, axis) for axis, value in axes.items() if value is not None},
        distinct(pairs),
        None if seed is None else parse_seed(seed),
        None if replications is None else parse_count(replications, "replications"),
        tuple(
            f"warning: {key}={text} sweeps two values. For one, write {text.replace(',', '')}"
            for key, each in pairs
            if len(each.values) == 2 and all(isinstance(value, str) for value in each.values)
            if _THOUSANDS.fullmatch(text := ",".join(map(str, each.values)))
        ),
    )


def parse_seed(seed: object) -> int:
    # `parse_count` reads through a float, which would round a seed above 2^53.
    return int(str(seed)) if re.fullmatch(r"\d{1,30}", str(seed)) else parse_count(seed, "seed")


def distinct(settings: Iterable[tuple[str, Given]]) -> dict[str, Given]:
    """Settings by key, refusing a repeat such as `wake` with `wake_ns`, which TOML allows."""
    found: dict[str, Given] = {}
    for key, value in settings:
        if key in found:
            raise InputError(f"{key} is set twice")
        found[key] = value
    return found


def parse_set(flags: Iterable[str]) -> dict[str, list[str]]:
    """`--set key=v1,v2` flags as the values of each key."""
    settings: dict[str, list[str]] = {}
    for flag in flags:
        key, equals, values = (part.strip() for part in flag.partition("="))
        if not (key and equals and values):
            raise InputError(f"--set is {flag!r}, expected KEY=VALUE such as device.dimms=1,6")
        if key in settings:
            raise InputError(f"--set has {key} twice. To sweep it, write {key}=A,B")
        settings[key] = split_list(values, key)
    return settings


def given(
    name: str,
    values: Iterable[object],
    *,
    column: bool,
    claim: Claim | None = None,
    where: str = "",
) -> tuple[str, Given]:
    """A setting under its key, which is its name without a unit."""
    keys, moved = zip(*(without_unit(name, value) for value in values), strict=True)
    if claim and claim.plausible:
        low, high = (without_unit(name, end)[1] for end in claim.plausible)
        claim = Claim(claim.kind, claim.source, (low, high))
    return keys[0], Given(moved, column, claim, where)


def choices(value: object, what: str, folder: Path = Path()) -> tuple[Choice, ...]:
    """The distinct names, classes and dicts in `value`, in order."""
    found: dict[object, Choice] = {}
    for item in items(value, what):
        if isinstance(item, type) and what == "design":
            found[item] = Choice(item.__name__, inline=item)
        elif isinstance(item, Mapping) and what in ("device", "workload"):
            found[repr(item)] = Choice("", folder, inline=item)
        else:
            found[str(item)] = Choice(str(item), folder)
    return tuple(found.values())


def items(value: object, what: str) -> list[object]:
    """The items of a list or of comma-separated text. A file's name may hold commas."""
    if isinstance(value, str) and not os.path.exists(value):
        return [*split_list(value, what)]
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return [value]
    found: list[object] = []
    for item in value:
        found.append(item)
        check_size(len(found))
    if not found:
        raise InputError(f"{what} is an empty list")
    return found


def check_size(points: int) -> None:
    if points > MAX_POINTS:
        raise InputError(
            f"the grid has at least {points:,} points, and the limit is {MAX_POINTS:,}. "
            "Sweep fewer values, or split it into several sweeps"
        )
