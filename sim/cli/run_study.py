"""What `sweep` and `replay` do with their flags: run, print the ranking, and write the report."""

from pathlib import Path

from typer import Exit

from sim.common.errors import EXIT_FAILED
from sim.common.terminal import note, wrapped
from sim.config.plan import Plan
from sim.running.pipeline import run_study
from sim.running.rebuild import Rebuilder
from sim.running.runner import Runner
from sim.running.study import Study
from sim.studies.api import ranking_table, write_report


def run_and_answer(
    study: Study,
    plan: Plan,
    runner: Runner,
    out: Path | None,
    timeline: Path | None,
    report: Path | None,
    *,
    sensitivity: bool,
) -> None:
    results, points = run_study(study, plan, runner, out=out, timeline=timeline, report=report)
    failed = results["error"] != ""
    for path in filter(None, (out, timeline)):
        note(f"wrote {path}")
    if not failed.all():
        print(ranking_table(results), flush=True)
    if report is not None and not failed.all():
        varying = runner if sensitivity else None
        for remark in write_report(results, report, varying, Rebuilder(Path(), points)):
            print(f"\n{wrapped(remark)}", flush=True)
        note(f"wrote {report}")
    if failed.any():
        note(f"{failed.sum()} of {len(results)} points failed")
        raise Exit(EXIT_FAILED)
