"""What `sweep` and `replay` do with their flags: run, print the ranking, and write the report."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

import pandas as pd
from typer import Exit

from sim.common.errors import EXIT_FAILED
from sim.common.terminal import note, wrapped
from sim.config.plan import Plan
from sim.config.points import Point, traces_of
from sim.running.runner import Runner


class Experiment(Protocol):
    """The module that makes and runs one kind of point."""

    def prepare(
        self,
        plan: Plan,
        out: Path | None,
        timeline: Path | None,
        report: Path | None,
        *,
        quiet: bool,
    ) -> list[Point]: ...

    def run(
        self,
        plan: Plan,
        points: list[Point],
        runner: Runner,
        out: Path | None,
        timeline: Path | None,
    ) -> pd.DataFrame: ...


def run_and_answer(
    experiment: Experiment,
    plan: Plan,
    workers: AbstractContextManager[Runner],
    ranking_table: Callable[[pd.DataFrame], str],
    *,
    out: Path | None,
    timeline: Path | None,
    report: Path | None,
    sensitivity: bool,
) -> None:
    with workers as runner:
        points = experiment.prepare(plan, out, timeline, report, quiet=False)
        results = experiment.run(plan, points, runner, out, timeline)
        failed = results["error"] != ""
        for path in filter(None, (out, timeline)):
            note(f"wrote {path}")
        if not failed.all():
            print(ranking_table(results), flush=True)
        if report is not None and not failed.all():
            from sim.studies.sweep.report import write_report

            varying = runner if sensitivity else None
            for remark in write_report(results, report, varying, traces=traces_of(points)):
                print(f"\n{wrapped(remark)}", flush=True)
            note(f"wrote {report}")
    if failed.any():
        note(f"{failed.sum()} of {len(results)} points failed")
        raise Exit(EXIT_FAILED)
