"""Rankings as tables, for the terminal and the report."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from sim.common.terminal import aligned, wrapped
from sim.reporting.phrases import interval, number, rounded, times
from sim.reporting.results import scenarios, swept_keys, value_text
from sim.studies.sweep.crossovers import crossovers
from sim.studies.sweep.ranking import Entry, Ranking, headline, rankings, readable
from sim.studies.sweep.verdict import caveats, heading, preface, premises, unsafe_reports, verdict

HEADER = ("rank", "design", "device", "tps", "speedup", "mean us", "p99 us", "bottleneck")
NUMERIC_COLUMNS = range(3, 7)
LEGEND = (
    "\N{PLUS-MINUS SIGN} is a 95% interval. Pairs of one rank (=) tie, within their intervals or "
    "the model's known error. A ceiling is not durable."
)
GRID_LEGEND = "A * marks the first of its column, and all that tie with it."
#: More scenarios than this, at a single client count, are printed side by side.
_MAX_APART = 3


def ranking_rows(ranking: Ranking) -> list[list[str]]:
    return [_cells(ranking, entry, place) for place, entry in enumerate(ranking.entries, start=1)]


def _cells(ranking: Ranking, entry: Entry, place: int) -> list[str]:
    row = entry.row
    speedup = "baseline" if entry is ranking.baseline else times(ranking.speedup(entry))
    shared = ranking.place(entry) if entry.contends else place
    return [
        f"{shared}{' =' * (shared < place)}" if entry.contends else _mark(entry),
        str(row["design"]) + " (unchecked)" * entry.unchecked,
        str(row["device"]),
        interval(row["tps"], row["tps_ci95"]),
        "overloaded" if entry.overloaded else speedup,
        number(row["latency_mean_us"]),
        number(row["latency_p99_us"]),
        entry.bottleneck[0],
    ]


def _mark(entry: Entry) -> str:
    marks = {"ceiling": entry.ceiling, "unsafe": entry.unsafe, "unchecked": entry.unchecked}
    return next((mark for mark, applies in marks.items() if applies), "")


def grid_rows(columns: Mapping[str, Ranking]) -> list[list[str]]:
    """A header, and a row for each pair with its tps, or its latency at a fixed rate, in each."""
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for title, ranking in reversed(list(columns.items())):
        for entry in ranking.entries:
            row = entry.row
            figure = rounded(row["latency_mean_us" if entry.open_loop else "tps"])
            figure += " us" * entry.open_loop + ("*" if entry in ranking.leaders else " ")
            pair = (row["design"] + f" ({_mark(entry)})" * bool(_mark(entry)), row["device"])
            cells.setdefault(pair, {})[title] = "overloaded " if entry.overloaded else figure
    body = [[*pair, *(each.get(title, "") for title in columns)] for pair, each in cells.items()]
    return [["design", "device", *(f"{title} " for title in columns)], *body]


def by_clients(each: Sequence[Ranking]) -> list[list[str]]:
    return grid_rows({str(ranking.clients): ranking for ranking in each})


def measure_name(ranking: Ranking) -> str:
    return "mean latency" if ranking.baseline.open_loop else "tps"


def ranking_table(results: pd.DataFrame) -> str:
    """All that the terminal shows: tables, verdicts, crossovers and caveats."""
    frame = readable(results)
    groups = [rankings(title, rows) for title, rows in scenarios(frame)]
    if len(groups) > _MAX_APART and frame["clients"].nunique() == 1 and swept_keys(frame):
        blocks, legend = list(_side_by_side(frame)), GRID_LEGEND
    else:
        blocks = [block for each in groups for block in _scenario(each)]
        legend = LEGEND + f" {GRID_LEGEND}" * any(len(each) > 1 for each in groups)
    shown = [ranking for each in groups for ranking in each]
    for title, sentences in (("Crossovers", crossovers(frame)), ("Caveats", caveats(shown))):
        blocks += [_bullets(title, sentences)] if sentences else []
    blocks += unsafe_reports(results)
    given = {premises(each[0]) for each in groups}
    start = given.pop() if len(given) == 1 else "Simulated."
    first = map(wrapped, preface(groups, None))
    return "\n\n".join([*first, *blocks, wrapped(f"{start} {legend}")])


def _scenario(each: Sequence[Ranking]) -> Iterator[str]:
    chosen = headline(list(each), None)
    if len(each) > 1:
        yield _table(f"{chosen.scenario}: {measure_name(chosen)} by clients", by_clients(each))
    yield _table(heading(chosen), [list(HEADER), *ranking_rows(chosen)], NUMERIC_COLUMNS)
    yield _bullets(f"Verdict for {heading(chosen)}", verdict(chosen, each))


def _side_by_side(frame: pd.DataFrame) -> Iterator[str]:
    """Tables of the pairs against the setting that has the most values."""
    key = max(swept_keys(frame), key=lambda key: frame[key].nunique())
    for title, rows in scenarios(frame, without=key):
        columns = {
            value_text(key, value): rankings(title, rows[rows[key].fillna(value) == value])[0]
            for value in rows[key].dropna().unique()
        } or {"": rankings(title, rows)[0]}
        first = next(iter(columns.values()))
        yield _table(f"{heading(first)}: {measure_name(first)} by {key}", grid_rows(columns))


def _table(title: str, rows: Sequence[Sequence[str]], numeric: range | None = None) -> str:
    lines = aligned(rows, numeric or range(2, len(rows[0])))
    return "\n".join([title, *(f"  {line}" for line in lines)])


def _bullets(title: str, sentences: Sequence[str]) -> str:
    return "\n".join([title, *(wrapped(text, "- ") for text in sentences)])
