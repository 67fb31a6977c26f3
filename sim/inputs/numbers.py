"""Numbers as locales write them: `1234.5`, `1.234,5`, `1 234,5`, `1'234.5`."""

import re
import unicodedata
from collections.abc import Iterable

_SPACES = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")


def _form(mark: str, group: str) -> re.Pattern[str]:
    # Groups of two before the last are India's: 1,23,456.
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    # A number with an exponent has no groups, so 1.800E+03 has one reading.
    scientific = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)[eE][-+]?\d{{1,3}}"
    pattern = rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+|{scientific})"
    return re.compile(pattern, re.ASCII)


_FORMS = {".": _form(".", ","), ",": _form(",", ".")}


class AmbiguousNumber(ValueError):
    """The text has two readings, like `1,234`, and nothing says which."""


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark of the numbers that leave no doubt, if there are any and they agree."""
    marks = {next(iter(found)) for found in map(_readings, texts) if len(found) == 1}
    return marks.pop() if len(marks) == 1 else None


def plain_number(text: str, mark: str | None) -> str:
    """The same number as `float` reads it. `mark` decides between two readings."""
    readings = _readings(text)
    if not readings:
        raise ValueError(f"{text!r} is not a number")
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    if mark is None:
        raise AmbiguousNumber(text)
    return readings[mark]


def _readings(text: str) -> dict[str, str]:
    """The plain form of `text` under each decimal mark that fits it."""
    # Normalising makes wide digits plain, but would also make a superscript a digit.
    if len(text) > 40 or any(unicodedata.category(c) == "No" for c in text):
        return {}
    text = _SPACES.sub("", unicodedata.normalize("NFKC", text)).replace("\N{MINUS SIGN}", "-")
    return {
        mark: text.replace("," if mark == "." else ".", "").replace(",", ".")
        for mark, form in _FORMS.items()
        if form.fullmatch(text)
    }
