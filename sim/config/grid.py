"""Expands a plan's settings into every combination. It does not know what a point computes."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_args

from models.devices import Profile
from models.params import Origin
from sim.common.errors import InputError
from sim.config.plan import Given, check_size
from sim.config.settings import Declared, Value, declared, unknown_key


@dataclass(frozen=True)
class Part:
    """One section of the settings, such as a device or the host, and where its values came from."""

    #: A dataclass that is declared with `models.params`.
    value: Any
    #: By key. `None` is a value that the user chose. A key that is absent has its default's origin.
    origins: Mapping[str, Origin | None] = field(default_factory=dict)
    #: For a device or workload: its name in results, and the built-in one or the listing's path
    #: that it started from.
    label: str = ""
    base: str = ""
    #: What the user should know about how it was read.
    notes: tuple[str, ...] = ()
    #: The user's files that it was read from.
    files: tuple[Path, ...] = ()
    #: Settings of this part alone that are still to be applied, by dotted key.
    pending: Mapping[str, Given] = field(default_factory=dict)

    def origin(self, key: str) -> Origin | None:
        return self.origins.get(key, declared(self.value)[key].spec.origin)

    def get(self, key: str) -> Value:
        found: Value = getattr(self.value, declared(self.value)[key].field)
        return found


class Setup(NamedTuple):
    """One combination: a part for each section, and the values that get a column."""

    parts: Mapping[str, Part]
    columns: Mapping[str, Value]

    def sections(self) -> dict[str, Any]:
        """The values of the parts, as the arguments of a `Config`."""
        return {section: part.value for section, part in self.parts.items()}

    def settings(self) -> dict[str, Value]:
        """Every setting by dotted key, in the form in which users write it."""
        return {
            f"{section}.{key}": setting.plain(part.get(key))
            for section, part in self.parts.items()
            for key, setting in declared(part.value).items()
        }

    def assumed(self) -> dict[str, tuple[float, float]]:
        """The plausible range of each assumed setting, and of a fitted one that states it."""
        return {
            f"{section}.{key}": origin.plausible
            for section, part in self.parts.items()
            for key in declared(part.value)
            if (origin := part.origin(key)) and origin.plausible
        }


class _Change(NamedTuple):
    key: str
    value: Value
    origin: Origin | None
    column: bool


def expand(
    options: Mapping[str, Sequence[Part]], settings: Mapping[str, Given], points_each: int = 1
) -> tuple[list[Setup], list[str]]:
    """Every combination of one option for each section with the values of `settings`, and notes.

    `points_each` is how many points the caller makes of each, for the limit on a grid's size.
    """
    known = _known_settings(options)
    notes = []
    for key, given in settings.items():
        if key not in known:
            raise _absent(key, known, options, given)
        section, _, name = key.partition(".")
        lacking = [part.label for part in options[section] if name not in declared(part.value)]
        if lacking:
            notes.append(f"{key} does not apply to {', '.join(lacking)}")

    combinations = []
    size = 0
    for chosen in itertools.product(*options.values()):
        parts = dict(zip(options, chosen, strict=True))
        own = {key: given for part in chosen for key, given in part.pending.items()}
        givens = {**own, **settings}
        size += points_each * math.prod(len(given.values) for given in givens.values())
        check_size(size)
        combinations.append((parts, own, givens))

    setups = []
    for parts, own, givens in combinations:
        here = _known_settings({section: [part] for section, part in parts.items()})
        for key in own.keys() - here.keys():
            raise _absent(key, here, {s: [part] for s, part in parts.items()}, own[key])
        axes = [list(_changes(key, givens[key], here.get(key, known[key]))) for key in givens]
        setups += [_setup(parts, changes) for changes in itertools.product(*axes)]
    return setups, notes


def _known_settings(options: Mapping[str, Sequence[Part]]) -> dict[str, Declared]:
    return {
        f"{section}.{key}": setting
        for section, parts in options.items()
        for part in parts
        for key, setting in declared(part.value).items()
    }


def _absent(
    key: str, known: Iterable[str], options: Mapping[str, Sequence[Part]], given: Given
) -> InputError:
    section, _, name = key.partition(".")
    if section == "device" and any(name in declared(kind()) for kind in get_args(Profile)):
        devices = ", ".join(
            f"{part.label} ({part.value.kind})" for part in options.get(section, ())
        )
        return InputError(f"{given.where}{key} does not apply to {devices}")
    if name in ("design", "device", "workload", "clients", "seed", "replications") and given.where:
        return InputError(
            f"{given.where}{name} is under [{section}]: move it above the first table"
        )
    return unknown_key(key, known, given.where)


def _changes(key: str, given: Given, setting: Declared) -> Iterator[_Change]:
    what = given.where + key
    claim = given.claim
    if claim and claim.plausible and setting.type not in (int, float):
        raise InputError(f"{what} is no number, so it has no plausible range: sweep it with a list")
    ends = [setting.parse(end, f"{what}.plausible") for end in (claim and claim.plausible) or ()]
    for value in dict.fromkeys(setting.parse(each, what) for each in given.values):
        # Users edit the value that `show` printed, and leave its range as it was.
        numbers = sorted(map(float, [*ends, value])) if ends else []
        plausible = (numbers[0], numbers[-1]) if numbers else None
        origin = Origin(claim.kind, claim.source, plausible) if claim else None
        yield _Change(key, value, origin, given.column)


def _setup(parts: Mapping[str, Part], changes: Sequence[_Change]) -> Setup:
    changed = {}
    for section, part in parts.items():
        settings = declared(part.value)
        own = {
            name: change
            for change in changes
            if (name := change.key.removeprefix(f"{section}.")) in settings
        }
        # All at once, since a section may check one of its values against another.
        values = {settings[name].field: change.value for name, change in own.items()}
        changed[section] = dataclasses.replace(
            part,
            value=dataclasses.replace(part.value, **values),
            origins={**part.origins, **{name: change.origin for name, change in own.items()}},
            pending={},
        )
    return Setup(changed, {change.key: change.value for change in changes if change.column})
