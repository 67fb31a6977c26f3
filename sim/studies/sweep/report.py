"""The report on a sweep, which `report.jinja` lays out. See docs/reports.md."""

from collections.abc import Callable

import pandas as pd

from sim.config.plan import File
from sim.reporting.html import MAX_DETAILED, write_page
from sim.reporting.results import scenarios
from sim.studies.sweep import crash_check, plots, sensitivity_text, table, verdict
from sim.studies.sweep.crossovers import crossovers
from sim.studies.sweep.observed import anchors
from sim.studies.sweep.ranking import Ranking, headline, rankings, readable
from sim.studies.sweep.run import SWEEP
from sim.studies.sweep.screening import Assumption

_NOT_FIRST = "that is done for each workload's first scenario; sweep this one alone to get it"


def write_report(
    results: pd.DataFrame,
    out: File,
    clients: int | None,
    vary: Callable[[Ranking], list[Assumption] | str],
) -> list[str]:
    """Returns what the assumptions could change. `vary` gives them, or says why it cannot."""
    frame = readable(results)
    groups = [(rows, rankings(title, rows)) for title, rows in scenarios(frame)]
    chosen = [headline(each, clients) for _, each in groups]
    firsts = {one.baseline.row["workload"]: one for one in reversed(chosen)}.values()
    found = [vary(one) if one in firsts else _NOT_FIRST for one in chosen[:MAX_DETAILED]]
    details = zip(groups, chosen, found, strict=False)
    modules = {"plots": plots, "sensitivity": sensitivity_text, "tables": table, "verdict": verdict}
    values = {"chosen": chosen, "details": details, "crossovers": crossovers(frame)}
    values["unsafe"] = crash_check.unsafe(results)
    values["anchors"] = anchors([each for _, each in groups], chosen)
    write_page(SWEEP, results, out, **values, **modules)
    return [
        " ".join([f"{verdict.heading(one)}.", *sensitivity_text.confidence(each, one)])
        for one, each in zip(chosen, found, strict=False)
        if not isinstance(each, str)
    ]
