"""Takes any study from a plan to its table of results."""

import json
from collections.abc import Sequence

import pandas as pd

from sim.common import output
from sim.common.install import version
from sim.common.terminal import note
from sim.config.plan import File, Plan
from sim.config.points import Point
from sim.running.runner import Runner
from sim.running.study import Study
from sim.running.timeline import check_timeline, write_timeline

DEFAULT_REPLICATIONS = 4


def run_study(
    study: Study,
    plan: Plan,
    runner: Runner,
    *,
    out: File | None,
    timeline: File | None,
    report: File | None = None,
    quiet: bool = False,
) -> tuple[pd.DataFrame, list[Point]]:
    """A row for each point, and the points. Bad input is refused before any work.

    `report` is only checked here. `quiet` hides the notes on how the inputs were read.
    """
    if out is not None:
        output.check_path(out)
    if report is not None:
        output.check_path(report, output.HTML_SUFFIXES)
    points, notes = study.make_points(plan)
    files = {file for p in points for part in p.setup.parts.values() for file in part.files}
    output.check_distinct([out, timeline, report], files)
    if timeline is not None:
        check_timeline(points, timeline)
    for text in () if quiet else notes:
        note(text)

    results = _measure(study, plan, points, runner)
    if out is not None:
        output.write(results, out)
    for point, error in zip(points, results["error"], strict=True):
        if error:
            note(f"failed: {point.title}: {error}")
    for text in study.warnings(points, results):
        note(text)
    if timeline is not None:
        finished = [p for p, error in zip(points, results["error"], strict=True) if not error]
        write_timeline(study.model, finished, plan.seed or 0, timeline)
    return results, points


def _measure(study: Study, plan: Plan, points: Sequence[Point], runner: Runner) -> pd.DataFrame:
    seed, replications = plan.seed or 0, plan.replications or DEFAULT_REPLICATIONS
    rows = runner.measure(study, [point.job for point in points], seed, replications, study.name)
    measured = pd.DataFrame(rows)
    errors = measured.pop("error")
    measured = measured.reindex(columns=list(dict.fromkeys([*study.measures, *measured.columns])))
    provenances = [dict(point.provenance) for point in points]
    checks: dict[str, list[str]] = {}
    for index, finding in enumerate(study.check(points, runner.each_once)):
        checks.setdefault(finding.column, []).append(finding.status)
        provenances[index][finding.column] = finding.text
    return pd.concat([pd.DataFrame([point.labels for point in points]), measured], axis=1).assign(
        error=errors,
        source="simulated",
        seed=seed,
        replications=replications,
        version=version(),
        format=output.RESULTS_FORMAT,
        settings=[
            json.dumps({**point.setup.settings(), **point.design_settings}) for point in points
        ],
        provenance=list(map(json.dumps, provenances)),
        # Last, so that the columns of earlier releases keep their places.
        **checks,
    )
