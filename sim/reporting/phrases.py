"""Numbers and lists as they appear in sentences and tables."""

import math
from collections.abc import Iterable


def failures(count: int) -> str:
    points = "1 point failed, and is" if count == 1 else f"{count} points failed, and are"
    return f"{points} missing from the rankings and charts."


def interval(value: float, margin: float | None) -> str:
    if margin is None or math.isnan(margin):
        return number(value)
    spread = f"{math.ceil(margin):,}" if value >= 100 else number(margin)
    return f"{number(value)} \N{PLUS-MINUS SIGN} {spread}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def rounded(value: float) -> str:
    """To three significant digits."""
    return number(float(f"{value:.3g}"))


def times(ratio: float) -> str:
    if math.isnan(ratio):
        return "n/a"
    return f"{ratio:,.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}x"


def listed(names: Iterable[str], most: int = 4) -> str:
    """`a, b and c`; a list of more than `most` ends in a count."""
    items = list(names)
    if len(items) > most:
        items[most - 1 :] = [f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
