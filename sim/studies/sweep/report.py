"""The report: one self-contained HTML file. See docs/reports.md."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from models.machine.engine import DesignError
from models.params import ConfigError
from sim.common import output
from sim.common.errors import InputError
from sim.common.terminal import note
from sim.config.points import AXES
from sim.reporting.html import Html, box, chart, folded, page, table, tag
from sim.reporting.results import (
    SETTINGS,
    checked,
    finished,
    is_replay,
    read_results,
    scenarios,
    stored,
    swept_keys,
    value_text,
)
from sim.running.rebuild import Rebuilder
from sim.running.runner import Runner, open_runner
from sim.studies.sweep import plots
from sim.studies.sweep import sensitivity_text as doubts
from sim.studies.sweep import verdict as words
from sim.studies.sweep.ranking import SMALL_GAP, Ranking, headline, rankings
from sim.studies.sweep.sensitivity import RESOLUTION, Assumption, vary
from sim.studies.sweep.table import HEADER, LEGEND, NUMERIC_COLUMNS, ranking_rows

#: Scenarios beyond these get a line in the overview, and no charts.
_MAX_DETAILED = 12
#: Assumptions that move the speedup by less than this share are folded away.
_NOTABLE_EFFECT = 0.05

_LIMITS = (
    "Every figure here is simulated. The intervals cover only the simulation's randomness, not the "
    "model's error, which `pmwal validate` shows. Only the WAL's device is modelled: tables are "
    "taken to be cached, and their I/O is left out."
)


def report(
    results: pd.DataFrame | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    clients: int | None = None,
    sensitivity: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
    resume: bool = True,
) -> None:
    """Write the report on a sweep's DataFrame or file, as `python -m sim report` does."""
    if isinstance(results, pd.DataFrame):
        frame, folder = results, Path()
    else:
        frame, folder = read_results(results), Path(results).parent
    with open_runner(jobs, scheduler, resume=resume, verbose=False) as runner:
        write_report(frame, out, runner if sensitivity else None, clients, folder=folder)


def write_report(
    results: pd.DataFrame,
    out: str | os.PathLike[str],
    runner: Runner | None,
    clients: int | None = None,
    *,
    folder: Path = Path(),
    traces: Mapping[str, Any] | None = None,
) -> list[str]:
    """Returns what the assumptions could change, in words. Without a `runner`, none is varied."""
    output.check_path(out, output.HTML_SUFFIXES)
    rebuilder = Rebuilder(folder, traces or {})
    if is_replay(results):
        from sim.studies.replay import report as replay_page

        return replay_page.write_report(results, out, runner, rebuilder)
    frame = finished(results)
    groups = [(rows, rankings(title, rows)) for title, rows in scenarios(frame)]
    chosen = [headline(each, clients) for _, each in groups]

    body = [tag("p", byline(frame), css="quiet"), *_failures(checked(results))]
    if len(groups) > 1:
        body += _overview(frame, chosen, clients)
    varied: set[str] = set()
    remarks = []
    for (rows, each), ranking in list(zip(groups, chosen, strict=True))[:_MAX_DETAILED]:
        workload = ranking.baseline.row["workload"]
        found = _assumptions(ranking, runner, rebuilder, repeat=workload in varied)
        varied.add(workload)
        body += _scenario(rows, each, ranking, found)
        if not isinstance(found, str):
            remarks.append(
                " ".join([f"{words.heading(ranking)}.", *doubts.confidence(found, ranking)])
            )
    body += inputs_and_limits(frame, _LIMITS)
    html = page("Write-ahead log designs compared", *body)
    output.write_bytes(html.encode(errors="replace"), out)
    return remarks


def _assumptions(
    ranking: Ranking, runner: Runner | None, rebuilder: Rebuilder, *, repeat: bool
) -> list[Assumption] | str:
    """The analysis, or why there is none."""
    if runner is None:
        return "the sensitivity analysis was turned off"
    if repeat:
        return "that is done for each workload's first scenario; sweep this one alone to get it"
    try:
        return vary(ranking, runner, rebuilder)
    except (InputError, ConfigError, DesignError) as error:
        note(f"warning: assumed settings were not varied: {error}")
        return str(error)


def byline(frame: pd.DataFrame) -> str:
    facts = [
        template.format(", ".join(map(str, frame[column].unique())))
        for column, template in (
            ("version", "pmwal {}"),
            ("seed", "seed {}"),
            ("replications", "{} replications of each point"),
        )
        if column in frame
    ]
    return "; ".join([f"{len(frame)} simulated points", *facts]) + "."


def _failures(results: pd.DataFrame) -> list[Html]:
    failed = results[~(results["tps"] > 0)]
    if failed.empty:
        return []
    columns = [*AXES, *swept_keys(results), *(["error"] if "error" in results else [])]
    rows = [[value_text(c, row[c]) for c in columns] for row in failed.to_dict("records")]
    text = words.failures(len(failed))
    return [box("warning", [text]), folded("Failed points", table(columns, rows))]


def _overview(
    frame: pd.DataFrame, chosen: Sequence[Ranking], clients: int | None
) -> Iterator[Html]:
    yield tag("h2", "Overview")
    yield _winners(chosen, "scenario", words.heading)
    if any(entry.on_cxl for ranking in chosen for entry in ranking.contenders):
        yield tag("p", words.CXL_CAVEAT, css="quiet")
    if len(chosen) > _MAX_DETAILED:
        yield tag("p", f"The first {_MAX_DETAILED} scenarios follow in detail.", css="quiet")
    at_one_count = frame[frame["clients"] == (clients or chosen[0].clients)]
    for key in swept_keys(frame):
        yield chart_or_note(partial(plots.plot_throughput, at_one_count, x=key))


def _winners(each: Sequence[Ranking], title: str, label: Callable[[Ranking], str]) -> Html:
    rows = []
    for ranking in each:
        if ranking.contenders:
            best = ranking.contenders[0]
            names = words.listed(entry.name for entry in ranking.leaders)
            if best.overloaded:
                winner = "none: all are overloaded"
            elif len(ranking.leaders) > 1:
                winner = f"too close to call: {names}"
            else:
                winner = names + f", by only {ranking.lead:.1%}" * (ranking.lead < SMALL_GAP)
            tps = words.interval(best.row["tps"], best.row["tps_ci95"])
            latency = words.number(best.row["latency_mean_us"])
            speedup = words.times(ranking.speedup(best))
            rows.append([label(ranking), winner, tps, latency, speedup, best.bottleneck[0]])
    return table([title, "winner", "tps", "mean us", "speedup", "bottleneck"], rows, (2, 3, 4))


def _scenario(
    rows: pd.DataFrame, each: Sequence[Ranking], ranking: Ranking, found: list[Assumption] | str
) -> Iterator[Html]:
    yield tag("h2", words.heading(ranking))
    yield tag("p", words.premises(ranking), css="quiet")
    yield box("verdict", words.verdict(ranking, each))
    if isinstance(found, str):
        yield box("warning", [f"Assumed settings were not varied: {found}."])
    else:
        yield box("warning", [" ".join(doubts.confidence(found, ranking))])
    yield tag("h3", f"Ranking, against {ranking.baseline.name}")
    yield table(HEADER, ranking_rows(ranking), NUMERIC_COLUMNS)
    yield tag("p", LEGEND, css="quiet")
    if len(each) > 1:
        yield tag("h3", "At each client count")
        yield _winners(each, "clients", lambda one: str(one.clients))
        tables = [
            part
            for one in each
            for part in (
                tag("h3", words.heading(one)),
                table(HEADER, ranking_rows(one), NUMERIC_COLUMNS),
            )
        ]
        yield folded("The full ranking at each client count", *tables)
    yield tag("h3", "Throughput and latency")
    yield chart_or_note(partial(plots.plot_throughput, rows))
    yield chart_or_note(partial(plots.plot_throughput, rows, relative=True))
    yield chart_or_note(partial(plots.plot_latency, rows))
    yield chart_or_note(partial(plots.plot_latency, rows, statistic="p99"))
    yield tag("h3", "Where the time goes")
    yield chart_or_note(partial(plots.plot_time_split, rows, clients=ranking.clients))
    yield chart_or_note(
        partial(plots.plot_time_split, rows, clients=ranking.clients, logging_only=True)
    )
    if rows.get("standby_lag_us", pd.Series()).notna().any():
        yield tag("h3", "The standby")
        yield chart_or_note(partial(plots.plot_standby_lag, rows))
    yield tag("h3", "Write amplification")
    yield chart_or_note(partial(plots.plot_write_amplification, rows, clients=ranking.clients))
    if not isinstance(found, str) and found:
        yield from _sensitivity(found, ranking)


def chart_or_note(draw: Callable[[], Figure]) -> Html:
    try:
        return chart(draw())
    except InputError as error:
        return tag("p", f"No chart: {error}.", css="quiet")


def _sensitivity(found: Sequence[Assumption], ranking: Ranking) -> Iterator[Html]:
    def cells(each: Assumption) -> list[str]:
        value, low, high = (value_text(each.key, v, 3) for v in (each.value, each.low, each.high))
        name = tag("div", doubts.name(each), tag("div", SETTINGS[each.key].spec.doc, css="quiet"))
        speedups = " to ".join(map(words.times, each.speedups(ranking)))
        return [
            name,
            value,
            f"{low} to {high}",
            speedups,
            doubts.finding(each) or "No change found.",
        ]

    header = ("assumed setting", "value", "plausible range", "speedup", "ranking")
    notable = [a for a in found if doubts.finding(a) or a.swing(ranking) >= _NOTABLE_EFFECT]
    rest = [each for each in found if each not in notable]
    yield tag("h3", "Sensitivity: which assumptions could change the ranking")
    yield tag(
        "p",
        f"The speedup is that of {ranking.contenders[0].name} at the two ends of the range, from "
        "single runs that are good to a percent or two. "
        "A change of order below first place is listed only if full runs confirm it, and for each "
        f"end only the highest one; reversals by less than {RESOLUTION:.0%} are not looked for. "
        "To replace an assumption with what you know, use --set.",
        css="quiet",
    )
    if notable:
        yield table(header, map(cells, notable), (1, 2, 3))
    if rest:
        title = f"{len(rest)} that keep the order, and the speedup within {_NOTABLE_EFFECT:.0%}"
        yield folded(title, table(header, map(cells, rest), (1, 2, 3)))


def inputs_and_limits(frame: pd.DataFrame, limits: str) -> Iterator[Html]:
    rows = frame.drop_duplicates(["device", "workload", *swept_keys(frame)]).to_dict("records")
    yield tag("h2", "Inputs and limits")
    yield tag("p", limits)
    notes = (text for row in rows for text in stored(row, "provenance").get("notes", ()))
    for text in dict.fromkeys(map(str, notes)):
        yield box("warning", [text]) if text.startswith("warning") else tag("p", text)

    values: dict[tuple[str, str], dict[str, None]] = {}
    for row in rows:
        for key, value in stored(row, "settings").items():
            owner = row.get(key.partition(".")[0], "")
            values.setdefault((key, str(owner)), {})[str(value)] = None
    lines = [[key, owner, ", ".join(each)] for (key, owner), each in sorted(values.items())]
    if lines:
        yield folded("All settings", table(("setting", "of", "value"), lines))
