"""The look of every chart, and curves with intervals for any table of results."""

import io
import math
import textwrap
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from sim.common.errors import InputError
from sim.config.points import SETTINGS
from sim.reporting.results import value_text

MAX_PANELS = 16
_WIDTH_INCHES = 9.0
_MAX_TICKS = 9
_LINE_STYLES = ("-", "--", ":", "-.")
#: With more curves than this, each device gets a panel of its own.
_MAX_CURVES = 9


class Style(NamedTuple):
    colour: str
    marker: str


class Segment(NamedTuple):
    """One part of a stacked bar."""

    name: str
    colour: str


class Measure(NamedTuple):
    """What a chart's y axis shows."""

    column: str
    #: The column of half the 95% interval. It may be absent.
    margin_column: str
    name: str
    unit: str
    #: Linear from "zero", "linear" around the data, or the same but "log" if their range is wide.
    scale: Literal["zero", "linear", "log"] = "zero"


#: Okabe and Ito's colours, which colour-blind readers can tell apart; the markers differ too.
_STYLES = {
    "stock": Style("#222222", "o"),
    "mapped-files": Style("#E69F00", "s"),
    "flush-per-insert": Style("#D55E00", "v"),
    "flush-per-commit": Style("#0072B2", "^"),
    "mapped-file-switch": Style("#CC79A7", "D"),
    "aio": Style("#56B4E9", "P"),
    "streaming": Style("#009E73", "X"),
    "no-wal": Style("#999999", "."),
    # The ways to prefetch, which never share a chart with designs.
    "none": Style("#222222", "o"),
    "pread": Style("#E69F00", "s"),
    "fadvise": Style("#0072B2", "^"),
}
_SPARE_STYLES = (
    *(Style("#7B3FBF", "*"), Style("#8C510A", "<"), Style("#B2182B", ">")),
    *(Style("#7F8F00", "p"), Style("#005F5F", "h"), Style("#E7298A", "d")),
)

NUMBERS = ticker.StrMethodFormatter("{x:,.10g}")


class _Chart(Figure):
    """Shows itself in a notebook although pyplot does not know it."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(title: str, subject: str, height: float) -> Figure:
    figure = _Chart(figsize=(_WIDTH_INCHES, height), layout="constrained")
    words = f"{title} (simulated)" + (f": {subject}" if subject else "")
    figure.suptitle(text(words, 85), x=0.01, ha="left", fontweight="bold")
    return figure


def text(label: object, width: int = 28) -> str:
    """A user's name as a label: wrapped, and never taken for Matplotlib's mathematics."""
    return textwrap.fill(str(label), width, break_on_hyphens=False).replace("$", r"\$")


def style_axes(axes: Axes, title: str, grid: Literal["x", "y"], title_width: int = 80) -> None:
    axes.set_title(text(title, title_width), loc="left", fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, color="#e3e3e3")
    axes.set_axisbelow(True)


def series_styles(names: Iterable[object]) -> dict[Any, Style]:
    """A built-in design has a fixed style. A user's gets a spare one, by a hash of its name."""
    styles: dict[Any, Style] = {}
    order = {name: place for place, name in enumerate(_STYLES)}
    for name in sorted(dict.fromkeys(names), key=lambda n: order.get(str(n), len(order))):
        first = zlib.crc32(str(name).encode(errors="replace")) % len(_SPARE_STYLES)
        spare = [*_SPARE_STYLES[first:], *_SPARE_STYLES[:first]]
        free = next((style for style in spare if style not in styles.values()), spare[0])
        styles[name] = _STYLES.get(str(name), free)
    return styles


def check_panels(count: int) -> None:
    if count > MAX_PANELS:
        raise InputError(
            f"the chart would have {count} panels, and the limit is {MAX_PANELS}: select some "
            "rows first, as in results[results.device == 'cxl']"
        )


def bar_panels(
    title: str, subject: str, groups: Sequence[tuple[str, pd.DataFrame]], names: str
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A panel for each titled table, with room for a bar for each row, named by `names`."""
    check_panels(len(groups))
    bars = [len(rows) for _, rows in groups]
    figure = new_figure(title, subject, height=0.6 + 0.25 * sum(bars) + 0.9 * len(groups))
    grid = figure.subplots(len(groups), 1, squeeze=False, height_ratios=bars)
    for axes, (heading, rows) in zip(grid[:, 0], groups, strict=True):
        style_axes(axes, heading, grid="x")
        axes.set_yticks(range(len(rows)), [text(name) for name in rows[names]])
        axes.set_ylim(len(rows) - 0.45, -0.55)
        axes.tick_params(axis="y", length=0)
        axes.xaxis.set_major_formatter(NUMBERS)
    return figure, [(axes, rows) for axes, (_, rows) in zip(grid[:, 0], groups, strict=True)]


def stack_bars(
    figure: Figure, panels: Iterable[tuple[Axes, pd.DataFrame]], parts: Mapping[str, Segment]
) -> None:
    """A bar for each row, made of the columns in `parts`, and their legend."""
    for axes, rows in panels:
        starts = rows[list(parts)].cumsum(axis=1).shift(axis=1, fill_value=0)
        for column, part in parts.items():
            axes.barh(range(len(rows)), rows[column], left=starts[column], color=part.colour)
    keys = [Patch(color=part.colour, label=part.name) for part in parts.values()]
    figure.legend(handles=keys, loc="outside right center", frameon=False)


def curves(
    panels: Sequence[tuple[str, pd.DataFrame]],
    x: str,
    series: str,
    measure: Measure,
) -> Figure:
    """A panel for each titled table. A curve's colour is its `series`, and its dash its device."""
    whole = pd.concat([rows for _, rows in panels])
    devices = list(whole["device"].unique())
    crowded = len(whole.groupby([series, "device"])) > _MAX_CURVES
    shared = panels[0][0] if len(panels) == 1 else ""
    panels = [("" if shared else title, rows) for title, rows in panels]
    if len(devices) == 1 or crowded or len(devices) > len(_LINE_STYLES):
        panels = [
            (", ".join(filter(None, [f"on {device}", title])), same)
            for title, rows in panels
            for device, same in rows.groupby("device", sort=False)
        ]
        dashes = dict.fromkeys(devices, "-")
    else:
        # The device with the most curves gets the solid line.
        dashes = dict(zip(whole["device"].value_counts().index, _LINE_STYLES, strict=False))
    check_panels(len(panels))

    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    lines = math.ceil(len(panels) / columns)
    figure = new_figure(measure.name, shared, height=4.4 if lines == 1 else 1.2 + 2.8 * lines)
    styles = series_styles(whole[series])
    first = None
    low, high = whole[measure.column].min(), whole[measure.column].max()
    logarithmic = bool(measure.scale == "log" and high > 8 * low > 0)
    for index, (title, rows) in enumerate(panels):
        axes = figure.add_subplot(lines, columns, index + 1, sharey=first)
        first = first or axes
        style_axes(axes, title, "y", title_width=90 // columns)
        places = _x_axis(axes, x, whole[x], _MAX_TICKS if columns < 3 else 6)
        for (name, device), curve in rows.groupby([series, "device"], sort=False):
            placed = curve.assign(place=curve[x].map(places)).sort_values("place")
            label = text(f"{name} on {device}", 80)
            _draw(axes, placed, measure, styles[name], dashes[device], label)
        if index % columns == 0:
            axes.set_ylabel(f"{measure.name} ({measure.unit}{', log scale' * logarithmic})")
        axes.tick_params(labelleft=index % columns == 0)
    assert first is not None
    if logarithmic:
        _log_y_axis(first, wide=high > 1000 * low)
    elif measure.scale == "zero":
        first.set_ylim(bottom=0)
    first.yaxis.set_major_formatter(NUMBERS)
    _legend(figure, styles, dashes, below=columns > 1)
    return figure


def _draw(
    axes: Axes, curve: pd.DataFrame, measure: Measure, style: Style, dash: str, label: str
) -> None:
    margin = curve.get(measure.margin_column)
    axes.errorbar(
        curve["place"],
        curve[measure.column],
        yerr=None if margin is None else margin.fillna(0),
        color=style.colour,
        marker=style.marker,
        markersize=5,
        linestyle=dash,
        linewidth=1.4,
        elinewidth=1,
        capsize=2.5,
        label=label,
    )


def _x_axis(axes: Axes, x: str, column: "pd.Series[Any]", max_ticks: int) -> dict[Any, float]:
    """Label the axis, and return the place of each value on it."""
    values = list(column.dropna().unique())
    numeric = column.dtype.kind in "iuf"
    values = sorted(values) if numeric else values
    # Against clients, a linear axis shows where throughput stops scaling.
    span = 200 if x == "clients" else 16
    logarithmic = numeric and values[0] > 0 and values[-1] >= span * values[0]
    places = {v: math.log2(v) if logarithmic else float(v) if numeric else 0.0 for v in values}
    # Zero beside a geometric series fits no scale, so such values are spaced evenly.
    if not numeric or (values[0] == 0 and len(values) > 2 and values[-1] >= 16 * values[1]):
        places = {value: float(index) for index, value in enumerate(values)}
    gap = (max(places.values()) - min(places.values())) / (2.5 * max_ticks)
    ticks = values[:1]
    for value in values[1:]:
        if places[value] - places[ticks[-1]] >= gap:
            ticks.append(value)
    axes.set_xticks([places[v] for v in ticks], [text(value_text(x, v, 4)) for v in ticks])
    axes.set_xlabel((x if x in SETTINGS else x.capitalize()) + " (log scale)" * bool(logarithmic))
    return places


def _log_y_axis(axes: Axes, *, wide: bool) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1,) if wide else (1, 2, 5)))
    axes.yaxis.set_minor_formatter(ticker.NullFormatter())


def _legend(figure: Figure, styles: dict[Any, Style], dashes: dict[Any, Any], below: bool) -> None:
    keys = [Line2D([], [], color=style.colour, marker=style.marker) for style in styles.values()]
    labels = [text(name) + " (ceiling)" * (name == "no-wal") for name in styles]
    if len(set(dashes.values())) > 1:
        keys += [Line2D([], [], color="#555555", linestyle=dash) for dash in dashes.values()]
        labels += [text(f"on {device}") for device in dashes]
    place: Any = "outside lower center" if below else "outside right center"
    figure.legend(keys, labels, loc=place, ncols=4 if below else 1, frameon=False)
