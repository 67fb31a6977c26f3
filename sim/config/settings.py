"""Reads, checks and prints the settings of any section that is declared with `models.params`."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from models.params import Spec, key_of
from sim.common import units
from sim.common.errors import InputError, unknown

Section = TypeVar("Section")
Value = bool | int | float | str


class _Unit(NamedTuple):
    symbol: str
    parse: Callable[[object, str], float]
    format: Callable[[float, int | None], str]


def _format_number(value: float, digits: int | None) -> str:
    number = float(f"{value:.{digits}g}") if digits else value
    return repr(number).removesuffix(".0")


#: By the suffix of a field's name.
_UNITS = {
    "_ns": _Unit("ns", units.parse_time_ns, units.format_time),
    "_bytes": _Unit("B", units.parse_size_bytes, units.format_size),
    "_bytes_per_s": _Unit("B/s", units.parse_bytes_per_s, units.format_bandwidth),
    "_per_s": _Unit("/s", units.parse_per_s, lambda v, digits: f"{_format_number(v, digits)}/s"),
    "": _Unit("", units.parse_number, _format_number),
}
_BOOLEANS = {"true": True, "on": True, "yes": True, "1": True} | dict.fromkeys(
    ("false", "off", "no", "0"), False
)


@dataclasses.dataclass(frozen=True)
class Declared:
    """One setting of a section."""

    field: str
    type: Any
    spec: Spec

    @property
    def symbol(self) -> str:
        """The unit in which the value is held, or "" if it has none."""
        return self._unit.symbol

    @property
    def _unit(self) -> _Unit:
        return _UNITS[self.field.removeprefix(key_of(self.field))]

    def parse(self, given: object, what: str) -> Value:
        """The legal value that a user's text or number stands for."""
        word = str(given).strip().lower()
        if self.type is bool:
            if word not in _BOOLEANS:
                raise InputError(f"{what} is {given!r}, expected true or false")
            return _BOOLEANS[word]
        if get_origin(self.type) is Literal:
            choices: dict[str, Value] = {str(c).lower(): c for c in get_args(self.type)}
            if word not in choices:
                raise unknown(f"value of {what}:", str(given), choices)
            return choices[word]
        number = self._unit.parse(given, what)
        if self.type is int and number != int(number) and self.symbol not in ("ns", "B/s"):
            raise InputError(f"{what} is {given!r}, expected a whole number")
        low, high = self.spec.minimum, self.spec.maximum
        if low is not None and number < low:
            raise InputError(f"{what} is {given!r}, expected at least {self.format(low)}")
        if high is not None and number > high:
            raise InputError(f"{what} is {given!r}, expected at most {self.format(high)}")
        return self.number(number)

    def number(self, value: float) -> float:
        """`value` in the field's own type."""
        return round(value) if self.type is int else float(value)

    def format(self, value: Value, digits: int | None = None) -> str:
        """Text that `parse` reads back; exactly so without `digits`."""
        if isinstance(value, bool):
            return str(value).lower()
        return value if isinstance(value, str) else self._unit.format(value, digits)

    def plain(self, value: Value) -> Value:
        """The value as TOML and JSON hold it: text if it has a unit."""
        return self.format(value) if self.symbol else value


def declared(section: Any) -> dict[str, Declared]:
    """The settings of a section, by the key that users write."""
    return _declared(section.__class__)


@functools.cache
def _declared(kind: Any) -> dict[str, Declared]:
    types = get_type_hints(kind)
    return {
        key_of(field.name): Declared(field.name, types[field.name], field.metadata["spec"])
        for field in dataclasses.fields(kind)
        if "spec" in field.metadata
    }


def apply(section: Section, prefix: str, given: Mapping[str, object]) -> Section:
    """A copy of `section` with the user's values, such as `{"dimms": "6"}` under "device"."""
    known = declared(section)
    changes: dict[str, Any] = {}
    for name, raw in given.items():
        key, value = without_unit(name, raw)
        if key not in known:
            raise unknown_key(f"{prefix}.{key}", [f"{prefix}.{each}" for each in known])
        changes[known[key].field] = known[key].parse(value, f"{prefix}.{key}")
    return dataclasses.replace(section, **changes)  # type: ignore[type-var]


def without_unit(name: str, value: object) -> tuple[str, object]:
    """Move a unit from a name to its value: `wake_ns = 90` is `wake = "90ns"`."""
    key = key_of(name)
    if key != name and str(value).strip()[-1:].isdigit():
        return key, f"{value}{_UNITS[name.removeprefix(key)].symbol}"
    return key, value


def unknown_key(
    key: str, known: Iterable[str], where: str = "", advice: str = "`sim show` prints all settings"
) -> InputError:
    """The error for a misspelt setting, with the nearest keys."""
    keys = list(known)
    last = key.rpartition(".")[2].lower()
    nearest = [each for each in keys if each.rpartition(".")[2] == last]
    nearest = nearest or get_close_matches(key.lower(), keys, n=1, cutoff=0.7)
    guess = f"Did you mean {nearest[0]}? " if nearest else ""
    return InputError(f"{where}unknown setting {key!r}. {guess}{advice}")
