"""The settings that designs declare for themselves, which `--set design.KEY=` sweeps."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from models.designs import Design
from models.params import key_of
from sim.common.errors import InputError
from sim.config.plan import Given, check_size
from sim.config.settings import Declared, Value, unknown_key

PREFIX = "design."

#: A design's settings by dotted key.
Own = Mapping[str, Declared]


class Variant(NamedTuple):
    """One value for each setting that the user gave."""

    values: Mapping[str, Value]
    #: Those of them that get a column.
    columns: Mapping[str, Value]

    def fields(self, own: Own) -> tuple[tuple[str, Value], ...]:
        """`Config.design_settings` for a design with these settings."""
        return tuple((own[key].field, value) for key, value in self.values.items() if key in own)


def own_settings(design: type[Design]) -> dict[str, Declared]:
    return {
        PREFIX + key_of(name): Declared(name, setting.type, setting.spec)
        for name, setting in design.own_settings().items()
    }


def resolved(design: type[Design], fields: Sequence[tuple[str, Value]]) -> dict[str, Value]:
    """All of a design's settings by dotted key, in the form in which users write them."""
    values = {name: setting.default for name, setting in design.own_settings().items()}
    values.update(fields)
    return {key: each.plain(values[each.field]) for key, each in own_settings(design).items()}


def variants(designs: Sequence[Own], settings: Mapping[str, Given]) -> list[Variant]:
    """Every combination of the values in `settings`. Each key must belong to some design."""
    check_size(math.prod(len(given.values) for given in settings.values()))
    axes = [_values(key, given, designs) for key, given in settings.items()]
    combinations = (dict(zip(settings, each, strict=True)) for each in itertools.product(*axes))
    return [
        Variant(values, {key: value for key, value in values.items() if settings[key].column})
        for values in combinations
    ]


def _values(key: str, given: Given, designs: Sequence[Own]) -> list[Value]:
    owners = [own[key] for own in designs if key in own]
    if not owners:
        known = list(dict.fromkeys(name for own in designs for name in own))
        have = f"These designs have {', '.join(known)}" if known else "These designs declare none"
        raise unknown_key(key, known, given.where, advice=have)
    if len({(each.field, each.type is bool) for each in owners}) > 1:
        raise InputError(f"{key} means different things in these designs: rename one of them")
    # Each design's own limits apply.
    parsed = [[each.parse(value, given.where + key) for value in given.values] for each in owners]
    return list(dict.fromkeys(parsed[0]))
