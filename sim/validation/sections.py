"""Runs the sections of the validation, and lays out what they find."""

import math
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict

import pandas as pd

from sim.common.errors import unknown
from sim.common.terminal import aligned
from sim.common.workers import Workers, open_workers
from sim.config.plan import items
from sim.validation.async_io import async_io
from sim.validation.cold_scans import cold_scans
from sim.validation.engines import engines
from sim.validation.findings import Finding
from sim.validation.mapped_files import mapped_files
from sim.validation.measured import devices, postgres
from sim.validation.nv_buffer import nv_buffer
from sim.validation.optane import optane
from sim.validation.patched import patched
from sim.validation.replay import prefetch_in_replay

#: A section's title is its function's docstring.
SECTIONS: dict[str, Callable[[Workers], Iterable[Finding]]] = {
    "devices": devices,
    "postgres": postgres,
    "patched": patched,
    "optane": optane,
    "engines": engines,
    "scans": cold_scans,
    "A": mapped_files,
    "B": nv_buffer,
    "C": async_io,
    "D": prefetch_in_replay,
}
_HEADER = ("item", "status", "what", "measured", "simulated", "error")


def validate(
    sections: str | Iterable[str] | None = None, *, jobs: int | None = None
) -> pd.DataFrame:
    """Simulated beside measured, one row for each figure or claim, for some sections or all."""
    return to_frame(dict(run_sections(sections, jobs)))


def run_sections(
    sections: str | Iterable[str] | None, jobs: int | None
) -> Iterator[tuple[str, list[Finding]]]:
    known = {name.lower(): name for name in SECTIONS}
    asked = [str(name) for name in items(sections or list(SECTIONS), "sections")]
    for name in asked:
        if name.lower() not in known:
            raise unknown("section", name, SECTIONS)
    with open_workers(jobs) as workers:
        for name in dict.fromkeys(known[name.lower()] for name in asked):
            yield name, list(SECTIONS[name](workers))


def to_frame(found: dict[str, list[Finding]]) -> pd.DataFrame:
    return pd.DataFrame(
        {"section": name, **asdict(finding)} for name, each in found.items() for finding in each
    )


def section_text(name: str, findings: list[Finding], *, details: bool) -> str:
    """A table with the fitted figures first, since they are no evidence."""
    shown = [finding for finding in findings if details or not finding.detail]
    shown.sort(key=lambda finding: finding.status != "fitted")
    rows = [
        [
            *(finding.item, finding.status, finding.what, finding.measured, finding.simulated),
            "" if math.isnan(finding.error) else f"{finding.error:+.1%}",
        ]
        for finding in shown
    ]
    header, *body = aligned([_HEADER, *rows], {len(_HEADER) - 1})
    lines = [f"{name}: {SECTIONS[name].__doc__}", f"  {header}"]
    for finding, line in zip(shown, body, strict=True):
        lines.append(f"  {line}")
        lines += textwrap.wrap(finding.note, 100, initial_indent=" " * 8, subsequent_indent=" " * 8)
    return "\n".join(lines) + "\n"


def tally(found: dict[str, list[Finding]]) -> str:
    counts = Counter(one.status for each in found.values() for one in each if not one.detail)
    return (
        f"{counts['predicted']} predicted, {counts['not reproduced']} not reproduced, "
        f"{counts['fitted']} fitted and {counts['by construction']} by construction. The last two "
        "kinds are no evidence: a fitted figure set a parameter, and the others could not fail."
    )
