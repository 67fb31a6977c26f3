"""Ranks the ways to prefetch on each device, as a table and in plain sentences."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from models.replay.recovery import PARTS
from sim.common.terminal import aligned, wrapped
from sim.reporting.caveats import misses
from sim.reporting.phrases import times
from sim.reporting.results import finished, scenarios
from sim.running.rebuild import Row
from sim.studies.replay.run import OUTCOMES, REPLAY

PART_NAMES = {
    "apply": "applying records",
    "read": "read calls",
    "write": "write calls",
    "prefetch": "prefetch calls",
    "stall": "waiting for reads",
}
HEADER = (
    *("rank", "prefetch", "device", "replay s", "speedup"),
    *("pool hits", "unread", "cache hits", "stalls", "most time"),
)
NUMERIC_COLUMNS = range(3, 9)
LEGEND = (
    "Simulated; \N{PLUS-MINUS SIGN} is a 95% interval, and = is too close to call against the row "
    "above. A block is found in the buffer pool, needs no read (an image or a new page), is found "
    "in the page cache, or stalls redo."
)
#: A lead of less than this share is a tie. Intervals alone would not say so, since a listing
#: replays almost alike every time.
_SMALL_GAP = 0.02


@dataclass(frozen=True)
class Ranking:
    """One scenario, fastest first."""

    title: str
    rows: tuple[Row, ...]
    #: No prefetch on the first device, if that ran.
    baseline: Row

    def speedup(self, row: Row) -> float:
        return float(self.baseline["replay_s"] / row["replay_s"])


def rankings(results: pd.DataFrame) -> Iterator[tuple[Ranking, pd.DataFrame]]:
    for title, frame in scenarios(finished(REPLAY, results)):
        rows = frame.to_dict("records")
        baseline = next((row for row in rows if row["prefetch"] == "none"), rows[0])
        yield Ranking(title, tuple(sorted(rows, key=lambda row: row["replay_s"])), baseline), frame


def name(row: Row) -> str:
    how = "no prefetch" if row["prefetch"] == "none" else row["prefetch"]
    return f"{how} on {row['device']}"


def clearly_faster(row: Row, other: Row) -> bool:
    """Whether the gap exceeds both intervals. It is false if either is missing."""
    gap = other["replay_s"] - row["replay_s"]
    margins = row["replay_ci95_s"] + other["replay_ci95_s"]
    return bool(gap > margins and gap > _SMALL_GAP * row["replay_s"])


def seconds(value: float, margin: float = math.nan) -> str:
    """Three digits, and the margin rounded up to as many places."""
    places = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    if math.isnan(margin):
        return f"{value:,.{places}f}"
    spread = math.ceil(margin * 10**places) / 10**places
    return f"{value:,.{places}f} \N{PLUS-MINUS SIGN} {spread:,.{places}f}"


def table_rows(ranking: Ranking) -> list[list[str]]:
    lines = []
    for place, row in enumerate(ranking.rows):
        tied = place > 0 and not clearly_faster(ranking.rows[place - 1], row)
        lines.append(
            [
                f"{place + 1}{' =' * tied}",
                *(str(row["prefetch"]), str(row["device"])),
                seconds(row["replay_s"], row["replay_ci95_s"]),
                "baseline" if row is ranking.baseline else times(ranking.speedup(row)),
                *(f"{row[column]:,.0f}" for column in OUTCOMES),
                _largest_part(row),
            ]
        )
    return lines


def verdict(ranking: Ranking) -> list[str]:
    best, *others = ranking.rows
    figure = (
        f"{seconds(best['replay_s'], best['replay_ci95_s'])} s for "
        f"{best['transactions']:,.0f} transactions"
    )
    if not others:
        sentences = [f"Only {name(best)} was simulated: {figure}."]
    elif clearly_faster(best, others[0]):
        lead = times(others[0]["replay_s"] / best["replay_s"])
        sentences = [f"The fastest is {name(best)}: {figure}, {lead} as fast as {name(others[0])}."]
    else:
        why = ", since one replication gives no interval" * math.isnan(best["replay_ci95_s"])
        sentences = [
            f"Too close to call{why}: {name(best)} comes first with {figure}, ahead of "
            f"{name(others[0])}."
        ]
    sentences.append(f"The largest part of its time: {_largest_part(best)}.")
    baseline = ranking.baseline
    if best is not baseline:
        sentences.append(
            f"It is {times(ranking.speedup(best))} as fast as the baseline, {name(baseline)}, "
            f"whose largest part is {_largest_part(baseline)}."
        )
    absent = baseline["references"] - baseline["buffer_hits"]
    if baseline["unread_pages"] > absent / 2:
        sentences.append(
            f"Page images and new pages fill {baseline['unread_pages'] / absent:.0%} of the "
            "buffer pool's misses without a read, which leaves little to prefetch."
        )
    return [*sentences, *misses(ranking.rows)]


def summary(results: pd.DataFrame) -> str:
    return "\n\n".join(
        "\n".join([f"{ranking.title} (simulated).", *verdict(ranking)])
        for ranking, _ in rankings(results)
    )


def ranking_table(results: pd.DataFrame) -> str:
    blocks = []
    for ranking, _ in rankings(results):
        lines = aligned([HEADER, *table_rows(ranking)], NUMERIC_COLUMNS)
        blocks.append("\n".join([ranking.title, *(f"  {line}" for line in lines)]))
        blocks.append(wrapped(" ".join(verdict(ranking))))
    return "\n\n".join([*blocks, wrapped(LEGEND)])


def _largest_part(row: Row) -> str:
    part = max(PARTS, key=lambda part: row[f"{part}_s"])
    return f"{PART_NAMES[part]} ({row[f'{part}_s'] / row['replay_s']:.0%})"
