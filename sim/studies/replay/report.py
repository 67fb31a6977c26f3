"""The report on a replay, which `report.jinja` lays out."""

from collections.abc import Callable

import pandas as pd

from sim.config.plan import File
from sim.reporting.html import write_page
from sim.studies.replay import plots, sensitivity, verdict
from sim.studies.replay.run import REPLAY


def write_report(
    results: pd.DataFrame,
    out: File,
    vary: Callable[[verdict.Ranking], list[sensitivity.Assumption] | str],
) -> list[str]:
    """Returns what the assumptions could change. `vary` gives them, or says why it cannot."""
    groups = list(verdict.rankings(results))
    firsts = {one.baseline["workload"]: one for one, _ in reversed(groups)}.values()
    found = {one.title: vary(one) for one, _ in groups if one in firsts}
    modules = {"plots": plots, "sensitivity": sensitivity, "verdict": verdict}
    write_page(REPLAY, results, out, groups=groups, found=found, **modules)
    return [
        f"{title}. {sensitivity.confidence(each)}"
        for title, each in found.items()
        if not isinstance(each, str)
    ]
