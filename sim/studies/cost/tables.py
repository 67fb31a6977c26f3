"""A program's bills as tables: by device, by acknowledgement and by source line."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from models.cost import COUNTS, Bill, Tally
from sim.common.units import format_time

#: The counts that the table by device also gives as a mean for each acknowledgement.
PER_ACK = ("time_ns", "flushed_lines", "streamed_lines", "fences", "media_bytes")


class Priced(NamedTuple):
    #: The columns that tell this device from the others.
    labels: Mapping[str, Any]
    bill: Bill


def by_device(priced: Sequence[Priced]) -> pd.DataFrame:
    rows = []
    for labels, bill in priced:
        total = bill.total()
        acks = total["acks"] or math.nan
        means = {f"{name}_per_ack": total[name] / acks for name in PER_ACK}
        rows.append({**labels, **_cells(total), **means})
    return pd.DataFrame(rows)


def by_ack(priced: Sequence[Priced]) -> pd.DataFrame:
    """Work after the last acknowledgement gets a row too, whose `acks` is 0."""
    rows = [
        {**labels, "ack": number, **_cells(tally)}
        for labels, bill in priced
        for number, tally in enumerate(bill.by_ack)
        if tally
    ]
    return pd.DataFrame(rows, columns=[*priced[0].labels, "ack", *COUNTS])


def by_source(priced: Sequence[Priced]) -> pd.DataFrame:
    """For each device, the line that takes longest comes first."""
    rows = [
        {**labels, "source": source, **_cells(tally), "note": _waste(tally)}
        for labels, bill in priced
        for source, tally in sorted(bill.by_source.items(), key=lambda item: -item[1]["time_ns"])
    ]
    return pd.DataFrame(rows, columns=[*priced[0].labels, "source", *COUNTS, "note"])


TABLES: dict[str, Callable[[Sequence[Priced]], pd.DataFrame]] = {
    "device": by_device,
    "ack": by_ack,
    "source": by_source,
}


def _cells(tally: Tally) -> dict[str, int]:
    return {name: tally[name] for name in COUNTS}


def _waste(tally: Tally) -> str:
    notes = []
    if rewrites := tally["rewrites"]:
        times = "once" if rewrites == 1 else f"{rewrites:,} times"
        wait = format_time(tally["rewrite_wait_ns"], 3)
        notes.append(f"waits for a just-flushed line {times}, {wait} in all")
    if useless := tally["useless_flushes"]:
        notes.append(f"{useless:,} of {tally['flushed_lines']:,} line flushes did nothing")
    return "; ".join(notes)
