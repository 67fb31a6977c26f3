"""Charts of a sweep's results. Each returns a Matplotlib figure, and none touches pyplot."""

import math
from typing import Any, Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from models.machine.accounts import PARTS
from sim.common.errors import InputError
from sim.reporting import charts
from sim.reporting.phrases import number, times
from sim.reporting.results import scenarios, swept_keys
from sim.studies.sweep.ranking import LOGGING_PARTS, PART_NAMES, Entry, headline, rankings, readable
from sim.studies.sweep.verdict import heading

#: Greys outside the log, blues for inserting and reds for committing: none is a design's colour.
_PART_COLOURS = {
    "cpu": "#b8bcc2",
    "row_lock": "#646b75",
    "insert": "#a9c8e8",
    "insert_lock": "#27407a",
    "write_lock": "#8c1d2f",
    "write": "#e8837a",
    "flush": "#f7d59c",
    "map": "#7a9a5a",
    "other": "#e6e8eb",
}
#: Panels share a scale, so that bars compare by eye, unless one would dwarf another by more.
_MAX_SHARED_RANGE = 5
_MAX_NAME_ON_AXIS = 32
_MICROSECONDS = "\N{MICRO SIGN}s"


def plot_throughput(
    results: pd.DataFrame, *, x: str | None = None, relative: bool = False
) -> Figure:
    """Transactions a second, with 95% intervals.

    `x` is "clients" or a swept setting; by default, the first of them that varies. `relative`
    gives the speedup over the baseline, `stock` on the first device, which shows small differences.
    """
    frame = readable(results)
    if not relative:
        return _curves(frame, x, charts.Measure("tps", "tps_ci95", "Throughput", "transactions/s"))
    baselines = set()
    frame[["speedup", "speedup_ci95"]] = math.nan
    for title, rows in scenarios(frame):
        for ranking in rankings(title, rows):
            baselines.add(ranking.baseline.name)
            for index, row in rows[rows["clients"] == ranking.clients].to_dict("index").items():
                entry = Entry(row)
                speedup = ranking.speedup(entry)
                frame.at[index, "speedup"] = speedup
                frame.at[index, "speedup_ci95"] = speedup * entry.score.margin / entry.score.value
    if frame["speedup"].isna().all():
        raise InputError("the baseline is overloaded, so there is no speedup")
    name = min(baselines)
    fits = len(baselines) == 1 and len(name) <= _MAX_NAME_ON_AXIS
    unit = charts.text(f"times {name if fits else 'the baseline'}", 40)
    return _curves(frame, x, charts.Measure("speedup", "speedup_ci95", "Speedup", unit, "linear"))


def plot_latency(
    results: pd.DataFrame,
    *,
    statistic: Literal["mean", "p50", "p99"] = "mean",
    x: str | None = None,
) -> Figure:
    """A transaction's latency, with 95% intervals. `x` is as for `plot_throughput`."""
    names = {"mean": "Mean latency", "p50": "Median latency", "p99": "99th percentile latency"}
    if statistic not in names:
        raise InputError(f"statistic is {statistic!r}, expected mean, p50 or p99")
    column = f"latency_{statistic}"
    measure = charts.Measure(
        f"{column}_us", f"{column}_ci95_us", names[statistic], _MICROSECONDS, "log"
    )
    return _curves(results, x, measure)


def plot_standby_lag(results: pd.DataFrame, *, x: str | None = None) -> Figure:
    """Time from a commit's flush on the primary to its replay. `x` is as for `plot_throughput`."""
    frame = readable(results)
    if frame.get("standby_lag_us", pd.Series()).isna().all():
        raise InputError("these results have no standby: sweep with standby.wait set")
    measure = charts.Measure("standby_lag_us", "", "Replay lag", _MICROSECONDS, "log")
    return _curves(frame[frame["standby_lag_us"].notna()], x, measure)


def plot_time_split(
    results: pd.DataFrame, *, clients: int | None = None, logging_only: bool = False
) -> Figure:
    """Where a transaction's time goes, or only the part of it that is spent on the log.

    `clients` defaults to the count that `summary` speaks of.
    """
    parts = LOGGING_PARTS if logging_only else PARTS
    title = "Time spent logging" if logging_only else "Where a transaction's time goes"
    figure, panels = _bar_panels(results, clients, title)
    names = PART_NAMES | {
        "other": PART_NAMES["other"]
        + ",\nstandby" * ("standby_wait_us" in results)
        + ",\ndata files" * ("data_us" in results)
    }
    segments = {f"{part}_us": charts.Segment(names[part], _PART_COLOURS[part]) for part in parts}
    charts.stack_bars(figure, panels, segments)
    totals = [rows[list(segments)].sum(axis=1) for _, rows in panels]
    longest = [each.max() for each in totals]
    shared = max(longest) <= _MAX_SHARED_RANGE * min(longest)
    for (axes, _), each in zip(panels, totals, strict=True):
        last: Any = axes.containers[-1]
        axes.bar_label(last, [number(total) for total in each], padding=3)
        axes.set_xlim(0, 1.1 * (max(longest) if shared else each.max()) or 1)
        axes.set_xlabel(f"Mean time per transaction ({_MICROSECONDS})")
    return figure


def plot_write_amplification(results: pd.DataFrame, *, clients: int | None = None) -> Figure:
    """Bytes written to the media for each byte of log. `clients` is as for `plot_time_split`."""
    frame = readable(results)
    # A ceiling writes nothing.
    writing = frame[frame["media_bytes_per_txn"] > 0]
    figure, panels = _bar_panels(
        frame if writing.empty else writing, clients, "Write amplification"
    )
    styles = charts.series_styles(results["design"])
    ratios = [
        (rows["media_bytes_per_txn"] / rows["wal_bytes_per_txn"]).fillna(0) for _, rows in panels
    ]
    for (axes, rows), ratio in zip(panels, ratios, strict=True):
        colours = [styles[design].colour for design in rows["design"]]
        bars = axes.barh(range(len(rows)), ratio, color=colours)
        axes.bar_label(bars, [times(each) for each in ratio], padding=3)
        axes.set_xlim(0, 1.12 * max(each.max() for each in ratios) or 1)
        axes.set_xlabel("Bytes written to the media per byte of WAL")
    return figure


def _curves(results: pd.DataFrame, x: str | None, measure: charts.Measure) -> Figure:
    frame = readable(results)
    keys = ["clients", *swept_keys(frame)]
    if x is None:
        x = next((key for key in keys if frame[key].nunique() > 1), "clients")
    if x not in keys:
        raise InputError(f"x is {x!r}, expected one of {', '.join(keys)}")
    panels = []
    for title, rows in scenarios(frame, without=x):
        if x == "clients":
            panels.append((title, rows))
        else:
            panels += [(f"{title}, clients = {n}", same) for n, same in rows.groupby("clients")]
    return charts.curves(panels, x, "design", measure)


def _bar_panels(
    results: pd.DataFrame, clients: int | None, title: str
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A panel for each scenario and device, since a disk's bars would dwarf those of PMEM."""
    groups: list[tuple[str, str, pd.DataFrame]] = []
    for scenario, rows in scenarios(readable(results)):
        ranking = headline(rankings(scenario, rows), clients)
        chosen = rows[rows["clients"] == ranking.clients]
        groups += [
            (f"on {device}", heading(ranking), same)
            for device, same in chosen.groupby("device", sort=False)
        ]
    shared = groups[0][1] if groups[0][1] == groups[-1][1] else ""
    titled = [(device if shared else f"{device}, {each}", rows) for device, each, rows in groups]
    return charts.bar_panels(title, shared, titled, "design")
