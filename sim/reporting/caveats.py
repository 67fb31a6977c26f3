"""The model's known misses, said beside the results to which they apply."""

from collections.abc import Iterable

from models.accuracy import known_misses
from sim.running.rebuild import Row, stored


def misses(rows: Iterable[Row]) -> list[str]:
    """Each known miss that applies to any of the rows, once."""
    texts: dict[str, None] = {}
    for row in rows:
        # A table that has lost its provenance does not say what kind of device it had.
        if device := stored(row, "provenance").get("device"):
            point = (row.get("design", ""), device["kind"], device["base"], row.get("clients", 0))
            texts |= dict.fromkeys(known_misses(*point, stored(row, "settings")))
    return [f"Known miss: {text}" for text in texts]
