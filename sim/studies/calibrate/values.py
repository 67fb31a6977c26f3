"""A setting's value with how it was measured, and a section of a config that is made of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from models.params import Origin, key_of
from sim.config.grid import Part
from sim.config.settings import declared

SOURCE = "sim calibrate"


class Measured(NamedTuple):
    value: float
    method: str


#: By the name of the setting's field.
Values = dict[str, Measured]


def with_measured(section: Any, origins: Mapping[str, Origin], values: Values) -> Part:
    """`section` with the measured values. `origins`, by field, are those of the others."""
    settings = declared(section)
    changes = {}
    for name, (value, _) in values.items():
        setting = settings[key_of(name)]
        if setting.type is float:
            # A difference of two noisy times can fall below zero. Further digits are noise too.
            value = float(f"{max(value, setting.spec.minimum or 0):.3g}")
            value = min(value, setting.spec.maximum or value)
        changes[name] = setting.type(value)
    measured = {name: Origin("measured", f"{SOURCE}: {v.method}") for name, v in values.items()}
    by_key = {key_of(name): origin for name, origin in {**origins, **measured}.items()}
    return Part(replace(section, **changes), by_key)
