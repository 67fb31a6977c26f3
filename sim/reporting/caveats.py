"""The model's known misses and a config's warnings, said beside the results that they bear on."""

from collections.abc import Iterable

from models.accuracy import known_misses
from sim.running.rebuild import Row, stored


def config_warnings(rows: Iterable[Row]) -> list[str]:
    """What the configs behind these rows warn of, such as a poor fit; each once."""
    texts = (text for row in rows for text in stored(row, "provenance").get("warnings", ()))
    return [f"Warning: {text}" for text in dict.fromkeys(texts)]


def misses(rows: Iterable[Row]) -> list[str]:
    """Each known miss that applies to any of the rows, once."""
    texts: dict[str, None] = {}
    for row in rows:
        # A table that has lost its provenance does not say what kind of device it had.
        if device := stored(row, "provenance").get("device"):
            point = (row.get("design", ""), device["kind"], device["base"], row.get("clients", 0))
            texts |= dict.fromkeys(known_misses(*point, stored(row, "settings")))
    return [f"Known miss: {text}" for text in texts]
