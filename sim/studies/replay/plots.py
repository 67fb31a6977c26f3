"""Charts of a replay's results."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sim.common.errors import InputError
from sim.reporting import charts
from sim.reporting.results import finished, scenarios, swept_keys
from sim.studies.replay.run import REPLAY
from sim.studies.replay.verdict import PART_NAMES, seconds

_WAITING = "#8c1d2f"
_PART_COLOURS = {
    "apply": "#b8bcc2",
    "read": "#a9c8e8",
    "write": "#27407a",
    "prefetch": "#f7d59c",
    "stall": _WAITING,
}
_OUTCOMES = {
    "buffer_hits": charts.Segment("buffer pool hit", "#b8bcc2"),
    "unread_pages": charts.Segment("image or new page", "#7a9a5a"),
    "cache_hits": charts.Segment("page cache hit", "#a9c8e8"),
    "stalls": charts.Segment("stall", _WAITING),
}


def plot_replay_time(results: pd.DataFrame, *, x: str | None = None) -> Figure:
    """Replay time with 95% intervals, against `x`: by default the first swept setting.

    If nothing was swept, it has a bar for each way to prefetch.
    """
    frame = finished(REPLAY, results)
    keys = swept_keys(frame)
    if x is not None and x not in keys:
        raise InputError(f"x is {x!r}, expected a swept setting: {', '.join(keys) or 'none was'}")
    if keys:
        x = x or keys[0]
        measure = charts.Measure("replay_s", "replay_ci95_s", "Replay time", "s", "log")
        return charts.curves(list(scenarios(frame, without=x)), x, "prefetch", measure)
    figure, panels = _bar_panels(frame, "Replay time")
    styles = charts.series_styles(frame["prefetch"])
    for axes, rows in panels:
        time, margin = rows["replay_s"], rows["replay_ci95_s"].fillna(0)
        colours = [styles[name].colour for name in rows["prefetch"]]
        bars = axes.barh(range(len(rows)), time, xerr=margin, color=colours, ecolor="#777777")
        axes.bar_label(bars, [seconds(each) for each in time], padding=3)
        axes.set_xlim(0, 1.12 * (time + margin).max())
        axes.set_xlabel("Replay time (s)")
    return figure


def plot_replay_split(results: pd.DataFrame) -> Figure:
    """Where the time of the redo process goes."""
    parts = {f"{part}_s": charts.Segment(PART_NAMES[part], c) for part, c in _PART_COLOURS.items()}
    return _stacked(results, parts, "Where replay time goes", "Time (s)")


def plot_replay_hits(results: pd.DataFrame) -> Figure:
    """How redo got each block: from a cache, from the log, or after a stall."""
    return _stacked(results, _OUTCOMES, "Hits and stalls", "Block references")


def _stacked(
    results: pd.DataFrame, parts: Mapping[str, charts.Segment], title: str, label: str
) -> Figure:
    frame = finished(REPLAY, results)
    figure, panels = _bar_panels(frame, title)
    # Panels of one device share their scale, so that its scenarios can be compared by eye.
    longest = frame[list(parts)].sum(axis=1).groupby(frame["device"]).max()
    for axes, rows in panels:
        axes.set_xlim(0, 1.03 * longest[rows["device"].iloc[0]] or 1)
        axes.set_xlabel(label)
    charts.stack_bars(figure, panels, parts)
    return figure


def _bar_panels(frame: pd.DataFrame, title: str) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A panel for each scenario and device, since a hard disk's bars would dwarf an SSD's."""
    groups = [
        (f"{scenario}, on {device}", same)
        for scenario, rows in scenarios(frame)
        for device, same in rows.groupby("device", sort=False)
    ]
    return charts.bar_panels(title, "", groups, "prefetch")
