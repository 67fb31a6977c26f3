"""Quantities as people write them: `90ns`, `16MiB`, `2.3GB/s`, `5000/s`.

Each parser raises an `InputError` that starts with `what`, the name of the flag or key.
"""

import math
import re
from collections.abc import Mapping
from decimal import Decimal

from sim.common.errors import InputError

_TIMES = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_SIZES = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_DECIMAL_BANDWIDTHS = {"B/s": 1, "kB/s": 10**3, "MB/s": 10**6, "GB/s": 10**9, "TB/s": 10**12}

# As in postgresql.conf and fio, a size in K, kB or MB is binary. A bandwidth in MB/s is decimal,
# as on a data sheet.
_SIZE_SPELLINGS = {"": 1} | {
    spelling: factor
    for unit, factor in _SIZES.items()
    for spelling in (unit, unit[0], unit.replace("i", ""))
}
_BANDWIDTHS = _DECIMAL_BANDWIDTHS | {f"{unit}/s": factor for unit, factor in _SIZES.items()}
_RATES = {"": 1, "/s": 1, "tps": 1, "k/s": 10**3}
_COUNTS = {"": 1}

_QUANTITY = re.compile(r"([-+]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(\S*)")


def parse_time_ns(value: object, what: str) -> float:
    """A time in nanoseconds. Only zero may go without its unit."""
    return _parse(value, what, _TIMES, 'a time such as "90ns", "5us" or "2ms"')


def parse_size_bytes(value: object, what: str) -> int:
    """A whole number of bytes. A bare number is bytes."""
    expected = 'a whole number of bytes such as 256, "8KiB" or "16MiB"'
    size = _parse(value, what, _SIZE_SPELLINGS, expected)
    if not size.is_integer():
        raise InputError(f"{what} is {value!r}, expected {expected}")
    return int(size)


def parse_bytes_per_s(value: object, what: str) -> float:
    """A bandwidth in bytes a second. Only zero may go without its unit."""
    return _parse(value, what, _BANDWIDTHS, 'a bandwidth such as "500MB/s" or "2GiB/s"')


def parse_per_s(value: object, what: str) -> float:
    """Events a second."""
    return _parse(value, what, _RATES, 'a rate such as 5000 or "5000/s"')


def parse_number(value: object, what: str) -> float:
    """A finite number without a unit."""
    return _parse(value, what, _COUNTS, "a number without a unit")


def parse_count(value: object, what: str) -> int:
    """A whole number without a unit."""
    number = _parse(value, what, _COUNTS, "a whole number")
    if not number.is_integer():
        raise InputError(f"{what} is {value!r}, expected a whole number")
    return int(number)


def split_list(text: str, what: str) -> list[str]:
    """The items of a comma-separated flag."""
    items = [item.strip() for item in text.split(",")]
    if not all(items):
        raise InputError(f"{what} is {text!r}, which has an empty item")
    if re.search(r"(?:^|,)\d{1,3},0\d\d(?![\d.])", text):
        raise InputError(f"{what} is {text!r}: a comma separates values, so write 1,000 as 1000")
    return items


def format_time(time_ns: float, digits: int | None = None) -> str:
    """`1.5us`. Without `digits`, the text parses back to exactly the same value."""
    return _format(time_ns, {unit: _TIMES[unit] for unit in ("ns", "us", "ms", "s")}, digits)


def format_size(size_bytes: float, digits: int | None = None) -> str:
    """`16MiB`. Without `digits`, the largest unit that gives a whole number."""
    units = {u: f for u, f in _SIZES.items() if digits or f == 1 or size_bytes % f == 0}
    return _format(size_bytes, units, digits)


def format_bandwidth(bytes_per_s: float, digits: int | None = None) -> str:
    """`2.3GB/s`. Without `digits`, the text parses back to exactly the same value."""
    return _format(bytes_per_s, _DECIMAL_BANDWIDTHS, digits)


def _parse(value: object, what: str, units: Mapping[str, int], expected: str) -> float:
    match = _QUANTITY.fullmatch(str(value).strip())
    if match:
        number = Decimal(match[1])
        unit = match[2].casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
        factors = {name.casefold(): factor for name, factor in units.items()}
        if re.search("[a-zA-Z]b/s$", match[2]):
            # "Gb/s" may well mean bits, which would be wrong by a factor of eight.
            factors = {}
        if number == 0:
            factors[""] = 1
        if unit in factors and math.isfinite(result := float(number * factors[unit])):
            return result
    raise InputError(f"{what} is {value!r}, expected {expected}")


def _format(value: float, units: Mapping[str, int], digits: int | None) -> str:
    fitting = [unit for unit, factor in units.items() if factor <= abs(value)]
    unit = fitting[-1] if fitting else next(iter(units))
    number = Decimal(str(value)) / units[unit]
    if digits:
        number = Decimal(f"{number:.{digits}g}")
    return f"{number.normalize():f}{unit}"
