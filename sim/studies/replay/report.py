"""The report on a replay: one self-contained HTML file."""

import os
from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from sim.common import output
from sim.common.errors import InputError
from sim.common.terminal import note
from sim.reporting.html import Html, box, folded, page, table, tag
from sim.reporting.results import SETTINGS, swept_keys, value_text
from sim.running.rebuild import Rebuilder
from sim.running.runner import Runner
from sim.studies.replay import plots
from sim.studies.replay import sensitivity as doubts
from sim.studies.replay import verdict as words
from sim.studies.replay.columns import AXES, checked, finished
from sim.studies.sweep.report import byline, chart_or_note, inputs_and_limits
from sim.studies.sweep.verdict import listed, times

#: Scenarios beyond these get no charts of their own.
_MAX_DETAILED = 12
_LIMITS = (
    "Every figure here is simulated. The intervals cover only the simulation's randomness, not the "
    "model's error, which `pmwal validate D` shows. Reading the WAL costs only CPU time, and the "
    "kernel's write-back and the checkpoint that ends recovery are left out."
)


def write_report(
    results: pd.DataFrame, out: str | os.PathLike[str], runner: Runner | None, rebuilder: Rebuilder
) -> list[str]:
    """Returns what the assumptions could change, in words. Without a `runner`, none is varied."""
    frame = finished(results)
    body = [tag("p", byline(frame), css="quiet"), *_failures(checked(results))]
    if keys := swept_keys(frame):
        body.append(tag("h2", "Overview"))
        body += [chart_or_note(partial(plots.plot_replay_time, frame, x=key)) for key in keys]
    varied: set[str] = set()
    remarks = []
    for number, (ranking, rows) in enumerate(words.rankings(frame)):
        body += [
            tag("h2", ranking.title),
            box("verdict", words.verdict(ranking)),
            table(words.HEADER, words.table_rows(ranking), words.NUMERIC_COLUMNS),
            tag("p", words.LEGEND, css="quiet"),
        ]
        if number < _MAX_DETAILED:
            one = rows.drop(columns=keys)
            draw = (plots.plot_replay_time, plots.plot_replay_split, plots.plot_replay_hits)
            body += [chart_or_note(partial(plot, one)) for plot in draw]
        workload = ranking.baseline["workload"]
        if workload not in varied:
            found = _assumptions(ranking, runner, rebuilder)
            if isinstance(found, str):
                body.append(box("warning", [f"Assumed settings were not varied: {found}."]))
            else:
                remarks.append(f"{ranking.title}. {_confidence(found)}")
                body += _sensitivity(found, ranking)
        varied.add(workload)
    body += inputs_and_limits(frame, _LIMITS)
    output.write_bytes(page("Replay and prefetch compared", *body).encode(errors="replace"), out)
    return remarks


def _failures(results: pd.DataFrame) -> list[Html]:
    failed = results[~(results["replay_s"] > 0)]
    if failed.empty:
        return []
    columns = [*AXES, *swept_keys(results), *(["error"] if "error" in results else [])]
    rows = [[value_text(c, row[c]) for c in columns] for row in failed.to_dict("records")]
    text = f"{len(failed)} points failed, and are missing from the rankings and charts."
    return [box("warning", [text]), folded("Failed points", table(columns, rows))]


def _assumptions(
    ranking: words.Ranking, runner: Runner | None, rebuilder: Rebuilder
) -> list[doubts.Doubt] | str:
    """The analysis, or why there is none."""
    if runner is None:
        return "the sensitivity analysis was turned off"
    try:
        return doubts.vary(ranking, runner, rebuilder)
    except InputError as error:
        note(f"warning: assumed settings were not varied: {error}")
        return str(error)


def _confidence(found: Sequence[doubts.Doubt]) -> str:
    keys = dict.fromkeys(doubt.key for doubt in found if any(end.overtaker for end in doubt.ends))
    if keys:
        return f"Within its plausible range, each of these changes the winner: {listed(keys)}."
    return f"None of {len(found)} uncertain settings changes the winner within its range."


def _sensitivity(found: Sequence[doubts.Doubt], ranking: words.Ranking) -> Iterator[Html]:
    def cells(doubt: doubts.Doubt) -> list[str]:
        owner = f"{doubt.key} of {doubt.device}" if doubt.device else doubt.key
        changes = [
            f"At {value_text(doubt.key, end.value, 3)}, {words.name(end.overtaker)} is fastest."
            for end in doubt.ends
            if end.overtaker
        ]
        return [
            tag("div", owner, tag("div", SETTINGS[doubt.key].spec.doc, css="quiet")),
            " to ".join(value_text(doubt.key, end.value, 3) for end in doubt.ends),
            " to ".join(f"{end.time_ratio - 1:+z.0%}" for end in doubt.ends),
            " to ".join(times(end.speedup) for end in doubt.ends),
            " ".join(changes) or "unchanged",
        ]

    yield tag("h3", "Sensitivity: which assumptions could change the winner")
    yield box("warning", [_confidence(found)])
    yield tag(
        "p",
        f"The time and the speedup are those of {words.name(ranking.rows[0])} at the two ends of "
        f"each range, scaled from a run of at most {doubts.SHORT_RECORDS:,} records, which can be "
        "off by about 20%. This is done for each workload's first scenario. To confirm a close "
        "call, or to replace a value with what you know, use --set.",
        css="quiet",
    )
    header = ("setting", "plausible range", "time", "speedup", "winner")
    yield table(header, map(cells, found), (1, 2, 3))
