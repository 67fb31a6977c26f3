"""What `sim cost` prints."""

from collections.abc import Sequence

from sim.common.terminal import aligned, wrapped
from sim.common.units import format_time
from sim.studies.cost.tables import PER_ACK, Priced, by_device, by_source

#: Besides these, every line that wastes work is shown, up to the second limit.
_TOP_LINES, _MAX_LINES = 5, 15
_LIMITS = (
    "the program's own computing is left out, unless --compute declares it",
    "threads are charged one after another, in the one order that was recorded",
)


def summary(priced: Sequence[Priced], notes: Sequence[str]) -> str:
    limits = [wrapped(_printable(text), "- ") for text in (*_LIMITS, *notes)]
    closing = "\n".join(["All figures are simulated. Their limits:", *limits])
    return "\n\n".join([_totals(priced), *map(_sources, priced), closing])


def _totals(priced: Sequence[Priced]) -> str:
    table = by_device(priced)
    acks = table["acks"].iloc[0]
    if acks:
        title = f"For each acknowledgement, of {acks:,}:"
    else:
        title = "In all, since the program printed no line and so acknowledged nothing:"
    labels = list(priced[0].labels)
    rows = [[*labels, "time", *PER_ACK[1:]]]
    for row in table.to_dict("records"):
        time_ns, *counts = (row[f"{name}_per_ack" if acks else name] for name in PER_ACK)
        cells = [f"{count:,.1f}".removesuffix(".0") for count in counts]
        rows.append(
            [*(_printable(row[label]) for label in labels), format_time(time_ns, 3), *cells]
        )
    return "\n".join([title, *aligned(rows, range(len(labels), len(rows[0])))])


def _sources(priced: Priced) -> str:
    table = by_source([priced])
    total_ns = table["time_ns"].sum() or 1
    is_top = (table.index < _TOP_LINES) & (table["time_ns"] > 0)
    shown = table[is_top | (table["note"] != "")].head(_MAX_LINES)
    rows = [
        [f"{time_ns / total_ns:.0%}", _printable(source), note]
        for time_ns, source, note in shown[["time_ns", "source", "note"]].itertuples(index=False)
    ]
    labels = priced.labels.items()
    name = ", ".join(str(value) if key == "device" else f"{key}={value}" for key, value in labels)
    lines = [f"  {line}" for line in aligned(rows, [0])]
    return "\n".join([f"Where the time goes on {_printable(name)}:", *lines])


def _printable(text: object) -> str:
    """A recording's names are the program's, and must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
