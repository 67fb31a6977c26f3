"""Fills the column `crash_check`: whether each point's design survives the crashes tried."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from models.designs import load_design
from models.machine.engine import SpanHook
from models.settings.config import Config
from sim.common.digest import digest, digest_files
from sim.config.points import Point
from sim.running.rebuild import Row, stored
from sim.running.study import Finding, RunOnce
from sim.studies import design_check
from sim.studies.design_check.verdict import Verdict, check_key, verdict

COLUMN = "crash_check"

_CHECKER_DIGEST = digest_files(Path(design_check.__file__).parent)


def check(points: Sequence[Point], run_once: RunOnce) -> list[Finding]:
    """One for each point. Points that differ in nothing that a verdict depends on share one."""
    keys = [digest([_CHECKER_DIGEST, p.job.design, check_key(p.job.config)]) for p in points]
    jobs = {key: point.job for key, point in zip(keys, points, strict=True)}
    found = run_once(_verdict, jobs, "crash check")
    verdicts = {
        key: Verdict("unchecked", error) if error else Verdict(*result)
        for key, (result, error) in found.items()
    }
    return [Finding(COLUMN, *verdicts[key]) for key in keys]


def _verdict(config: Config, seed: int, span: SpanHook | None) -> Verdict:
    return verdict(load_design(config.design), config)


def status(row: Row) -> str:
    """`""` in results from before designs were checked."""
    found = row.get(COLUMN)
    return found if isinstance(found, str) else ""


def explanation(row: Row) -> str:
    return str(stored(row, "provenance").get(COLUMN, ""))


def unsafe(results: pd.DataFrame) -> dict[str, str]:
    """The checker's report for each design that is unsafe anywhere, under a title that says where.

    Failed points count too, since the fault is likely what failed them.
    """
    rows: dict[str, list[Mapping[Any, Any]]] = {}
    for row in results.to_dict("records"):
        if status(row) == "unsafe":
            rows.setdefault(row["design"], []).append(row)
    return {
        f"{design} is unsafe on {', '.join(dict.fromkeys(row['device'] for row in each))}"
        + "".join(_only_at(results[results["design"] == design], each)): explanation(each[0])
        for design, each in rows.items()
    }


def _only_at(everywhere: pd.DataFrame, rows: Sequence[Row]) -> Iterator[str]:
    """The swept settings at whose other values the design is not unsafe."""
    for key in stored(rows[0], "settings"):
        values = (
            {str(stored(row, "settings").get(key)): None for row in rows} if key in rows[0] else {}
        )
        if values and everywhere[key].nunique() > len(values):
            yield f", at {key} = {' or '.join(values)}"


def notes(results: pd.DataFrame) -> Iterator[str]:
    """What a sweep says at once, since a table of failed points would be all that is left."""
    for title, text in unsafe(results).items():
        yield f"warning: {title}" + (f"\n{text}" if results["error"].all() else "")
