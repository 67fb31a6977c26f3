"""What a config says of the real server that it describes. It travels into every report."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sim.common.errors import InputError, unknown
from sim.common.units import parse_count, parse_per_s


class Observed(NamedTuple):
    """The rate at which a real server committed."""

    tps: float
    #: 0 if it is not known.
    clients: int = 0
    source: str = ""


@dataclass(frozen=True)
class Evidence:
    observed: Observed | None = None
    #: Doubts about the config's values, such as a poor fit.
    warnings: tuple[str, ...] = ()


def read_evidence(table: Mapping[str, Any], source: str) -> Evidence:
    """From a config's `warnings` and `[observed]`. `source` stands in if that names none."""
    warnings = table.get("warnings", [])
    warnings = [warnings] if isinstance(warnings, str) else warnings
    if not isinstance(warnings, list) or not all(isinstance(text, str) for text in warnings):
        raise InputError(f"warnings is {warnings!r}, expected a list of sentences")
    observed = _observed(table["observed"], source) if "observed" in table else None
    return Evidence(observed, tuple(warnings))


def _observed(table: object, source: str) -> Observed:
    if not isinstance(table, dict) or "tps" not in table:
        raise InputError("observed must be a table with a tps: [observed], then tps = 1200")
    for key in table.keys() - set(Observed._fields):
        raise unknown("key of [observed]", key, Observed._fields)
    tps = parse_per_s(table["tps"], "observed.tps")
    if not 0 < tps < math.inf:
        raise InputError(f"observed.tps is {table['tps']!r}, expected more than 0")
    clients = parse_count(table.get("clients", 0), "observed.clients")
    if clients < 0:
        raise InputError(f"observed.clients is {clients}, expected at least 1")
    return Observed(tps, clients, str(table.get("source") or source))
