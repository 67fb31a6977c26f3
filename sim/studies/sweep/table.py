"""Rankings as tables, for the terminal and the report."""

import pandas as pd

from sim.common.terminal import aligned, wrapped
from sim.reporting.phrases import interval, number, times
from sim.reporting.results import finished, scenarios
from sim.studies.sweep.ranking import Entry, Ranking, headline, rankings
from sim.studies.sweep.run import SWEEP
from sim.studies.sweep.verdict import heading, premises, verdict

HEADER = ("rank", "design", "device", "tps", "speedup", "mean us", "p99 us", "bottleneck")
NUMERIC_COLUMNS = range(3, 7)
LEGEND = (
    "Simulated; \N{PLUS-MINUS SIGN} is a 95% interval. A rank with = is too close to call against "
    "the row above. A ceiling is not durable."
)


def ranking_rows(ranking: Ranking) -> list[list[str]]:
    return [
        _cells(ranking, entry, place)
        for place, entry in enumerate((*ranking.contenders, *ranking.ceilings), start=1)
    ]


def _cells(ranking: Ranking, entry: Entry, place: int) -> list[str]:
    row = entry.row
    speedup = "baseline" if entry is ranking.baseline else times(ranking.speedup(entry))
    return [
        "ceiling" if entry.ceiling else f"{place}{' =' * ranking.tied_with_previous(entry)}",
        str(row["design"]),
        str(row["device"]),
        interval(row["tps"], row["tps_ci95"]),
        "overloaded" if entry.overloaded else speedup,
        number(row["latency_mean_us"]),
        number(row["latency_p99_us"]),
        entry.bottleneck[0],
    ]


def ranking_table(results: pd.DataFrame) -> str:
    """The designs in order at each client count, and each scenario's verdict."""
    blocks = []
    for title, rows in scenarios(finished(SWEEP, results)):
        each = rankings(title, rows)
        tables = [[list(HEADER), *ranking_rows(ranking)] for ranking in each]
        lines = iter(aligned([row for table in tables for row in table], NUMERIC_COLUMNS))
        for ranking, table in zip(each, tables, strict=True):
            blocks.append("\n".join([heading(ranking), *(f"  {next(lines)}" for _ in table)]))
        chosen = headline(each, None)
        points = [wrapped(text, "- ") for text in (*verdict(chosen, each), premises(chosen))]
        blocks.append("\n".join([f"Verdict for {heading(chosen)}", *points]))
    return "\n\n".join([*blocks, wrapped(LEGEND)])
