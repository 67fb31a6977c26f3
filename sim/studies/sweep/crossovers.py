"""Finds where two designs change places, or part ways, along each axis of a sweep."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, permutations
from typing import Any, NamedTuple

import pandas as pd

from sim.config.points import SETTINGS
from sim.reporting.phrases import times
from sim.reporting.results import scenarios, swept_keys, value_text
from sim.studies.sweep.ranking import Entry, between, rankings

#: Two designs that tie at one value have parted ways at another if they differ by this share.
_PARTED = 0.10


class _Step(NamedTuple):
    """A design beside its reference, at one value of an axis."""

    value: Any
    ratio: float
    #: 1 if the design is ahead by more than the model's error, -1 if it is behind, and else 0.
    side: int


class _Crossover(NamedTuple):
    #: Whether the two change places. Otherwise they tie at one value, and differ at another.
    reverses: bool
    #: The factor by which their ratio changes.
    size: float
    text: str


#: The designs that ran at each value of an axis, with all else fixed.
_Line = dict[Any, dict[str, Entry]]


def crossovers(frame: pd.DataFrame) -> list[str]:
    """The sharpest crossover of each design along each axis, from rows that did not fail.

    A design is held against the baseline's design, and against the design that is most often first.
    """
    found = [one for title, rows in scenarios(frame) for one in rankings(title, rows)]
    firsts = Counter(one.contenders[0].row["design"] for one in found if one.contenders)
    if not firsts:
        return []
    references = list(dict.fromkeys([found[0].baseline.row["design"], firsts.most_common()[0][0]]))
    entries = [Entry(row) for row in frame.to_dict("records")]
    entries = [entry for entry in entries if entry.contends and not entry.overloaded]
    axes = ["device", "workload", *swept_keys(frame), "clients"]
    axes = [axis for axis in axes if frame[axis].nunique() > 1]
    unchecked = {entry.row["design"] for entry in entries if entry.unchecked}
    sentences = []
    for axis in axes:
        lines = _lines(entries, axis, [other for other in axes if other != axis])
        for design in frame["design"].unique():
            others = references[: references.index(design)] if design in references else references
            candidates = [
                crossover
                for reference in others
                for where, line in lines.items()
                for crossover in _along(line, design, reference, axis, where)
            ]
            if candidates:
                text = max(candidates, key=lambda each: each[:2]).text
                sentences.append(text + f" {design} is unchecked." * (design in unchecked))
    return sentences


def _lines(entries: Sequence[Entry], axis: str, fixed: Sequence[str]) -> dict[str, _Line]:
    """A line for each combination of the fixed axes, by its description."""
    # A setting that only some devices have must not keep the devices apart: it stays at its first
    # value instead.
    partial = [
        key for key in fixed if axis == "device" and any(pd.isna(e.row[key]) for e in entries)
    ]
    lines: dict[str, _Line] = {}
    for entry in entries:
        row = entry.row
        if not pd.isna(row[axis]):
            keys = [key for key in fixed if key not in partial and not pd.isna(row[key])]
            line = lines.setdefault(", ".join(_at(key, row[key]) for key in keys), {})
            line.setdefault(row[axis], {}).setdefault(row["design"], entry)
    return lines


def _along(line: _Line, design: str, reference: str, axis: str, where: str) -> Iterator[_Crossover]:
    steps = [
        _step(value, designs[design], designs[reference])
        for value, designs in line.items()
        if design in designs and reference in designs
    ]
    numeric = len(steps) > 2 and all(type(step.value) in (int, float) for step in steps)
    steps = sorted(steps) if numeric else steps
    for (i, near), (j, far) in permutations(enumerate(steps), 2):
        there, here = _at(axis, far.value), _at(axis, near.value)
        if i < j and near.side * far.side < 0:
            verb = "overtakes" if far.side > 0 else "falls behind"
            if numeric:
                there, here = (f"at {value_text(axis, step.value)}" for step in (far, near))
                start = f"above about {axis} = {_crossing(steps[i : j + 1], axis)}"
            else:
                start, there = there, "there"
            figures = f"{times(near.ratio)} as fast {here}, and {times(far.ratio)} {there}"
            text = f"{verb} {reference} {start}: {figures}"
        elif not near.side and far.side and abs(far.ratio - 1) >= _PARTED:
            text = f"ties with {reference} {here}, but is {times(far.ratio)} as fast {there}"
        else:
            continue
        size = max(far.ratio / near.ratio, near.ratio / far.ratio)
        yield _Crossover(bool(near.side), size, f"{design} {text}{f' ({where})' * bool(where)}.")


def _step(value: Any, entry: Entry, reference: Entry) -> _Step:
    side = entry.beats(reference) - reference.beats(entry)
    return _Step(value, entry.score.value / reference.score.value, side)


def _crossing(steps: Sequence[_Step], axis: str) -> str:
    """The value at which the ratio first passes 1, interpolated between its neighbours."""
    low, high = next((a, b) for a, b in pairwise(steps) if (a.ratio > 1) != (b.ratio > 1))
    value = between(low.value, high.value, math.log(low.ratio) / math.log(low.ratio / high.ratio))
    whole = axis not in SETTINGS or SETTINGS[axis].type is int
    return value_text(axis, round(value) if whole else value, 2)


def _at(axis: str, value: Any) -> str:
    if axis == "clients":
        return f"with {value} client{'s' * (value != 1)}"
    if axis in ("device", "workload"):
        return f"{'on' if axis == 'device' else 'with'} {value}"
    return f"at {axis} = {value_text(axis, value)}"
