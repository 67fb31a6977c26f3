"""Ranks pairs of design and device against a baseline, and names what holds each one back."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from models.accuracy import lead_error
from models.machine.accounts import PARTS
from sim.common.errors import InputError
from sim.common.units import parse_size_bytes
from sim.config.design_settings import PREFIX
from sim.reporting.results import finished, scenarios, swept_keys
from sim.running.rebuild import Row, stored
from sim.studies.sweep import crash_check
from sim.studies.sweep.run import SWEEP

PART_NAMES = {
    "cpu": "CPU",
    "row_lock": "row locks",
    "insert": "inserts",
    "insert_lock": "insertion locks",
    "write_lock": "WAL write lock",
    "write": "writes",
    "flush": "flushes",
    "map": "mapping",
    "other": "round trips, run queue",
}
LOGGING_PARTS = tuple(part for part in PARTS if part not in ("cpu", "row_lock", "other"))

#: A resource that is busy for this share of the time limits throughput.
_SATURATED = 0.85
#: However little of the time is logging, a lead of less than this share is a tie.
_LEAST_ERROR = 0.02


class Score(NamedTuple):
    """Higher is better. `margin` is half its 95% interval, or NaN if there is none."""

    value: float
    margin: float

    def clearly_above(self, other: "Score") -> bool:
        return self.value - self.margin > other.value + other.margin


def score(row: Row, *, open_loop: bool) -> Score:
    """Throughput; but at a fixed arrival rate all designs have the same, so there it is speed."""
    if not open_loop:
        return Score(row["tps"], row["tps_ci95"])
    latency_us = row["latency_mean_us"]
    return Score(1 / latency_us, row.get("latency_mean_ci95_us", math.nan) / latency_us**2)


def between(a: float, b: float, share: float) -> float:
    """A value that is `share` of the way from `a` to `b`: geometrically, if both are positive."""
    return float(a * (b / a) ** share) if a > 0 and b > 0 else a + (b - a) * share


def backlog_grows(row: Row) -> bool:
    """Whether more arrivals wait for a free client, by Little's law, than a settled queue holds.

    At full load, n transactions build up a queue of about half the square root of n. Below it they
    build less, and above it far more.
    """
    waiting = row["tps"] * row["latency_mean_us"] / 1e6 - row["clients"]
    return bool(waiting > math.sqrt(row["transactions"] / row.get("replications", 1)) / 2)


@dataclass(frozen=True, eq=False)
class Entry:
    """A pair of design and device, in one scenario at one client count."""

    row: Row

    @property
    def name(self) -> str:
        return f"{self.row['design']} on {self.row['device']}"

    @cached_property
    def open_loop(self) -> bool:
        return str(stored(self.row, "settings").get("workload.rate", "0/s")) != "0/s"

    @cached_property
    def overloaded(self) -> bool:
        """Arrivals outrun it, so its latency says more of the run's length than of the design."""
        return self.open_loop and backlog_grows(self.row)

    @cached_property
    def score(self) -> Score:
        return score(self.row, open_loop=self.open_loop)

    @cached_property
    def error(self) -> float:
        """The model's known error in a lead of this pair or over it, as a share.

        It lies in the time spent logging. Waits for a row or a core only pass that error on.
        """
        logging = self.share(*LOGGING_PARTS)
        return max(_LEAST_ERROR, lead_error(logging and logging / (logging + self.share("cpu"))))

    def beats(self, other: "Entry") -> bool:
        """Whether it leads by more than both the intervals and the model's known error."""
        beyond_error = self.score.value > (1 + known_error(self, other)) * other.score.value
        return beyond_error and self.score.clearly_above(other.score)

    @cached_property
    def ceiling(self) -> bool:
        durable = stored(self.row, "provenance").get("design", {}).get("durable", True)
        said = crash_check.status(self.row) == "not durable"
        return said or not durable or self.row["design"] == "no-wal"

    @property
    def unsafe(self) -> bool:
        return crash_check.status(self.row) == "unsafe"

    @property
    def unchecked(self) -> bool:
        return crash_check.status(self.row) == "unchecked"

    @property
    def contends(self) -> bool:
        return not (self.ceiling or self.unsafe)

    @property
    def needs_patch(self) -> bool:
        """Whether PostgreSQL would have to be changed. Only `stock` is what it ships."""
        return bool(self.row["design"] != "stock")

    @cached_property
    def logs_page_images(self) -> bool:
        """Whether its workload makes page images, whose number depends on the checkpoints."""
        settings = stored(self.row, "settings")
        if stored(self.row, "provenance").get("workload", {}).get("digest"):
            return False
        has_table = parse_size_bytes(settings.get("workload.table_size", 0), "table_size") > 0
        script = settings.get("workload.script")
        changes_pages = script == "tpcb" or (has_table and script == "uniform")
        return changes_pages and bool(settings.get("wal.full_page_writes"))

    @cached_property
    def on_cxl(self) -> bool:
        base = stored(self.row, "provenance").get("device", {}).get("base")
        return "cxl" in (base, self.row["device"])

    @property
    def _served_us(self) -> float:
        """A transaction's time, without an overloaded server's backlog."""
        busy_us = 1e6 * self.row["clients"] / self.row["tps"]
        return float(busy_us if self.overloaded else self.row["latency_mean_us"])

    @property
    def standby_share(self) -> float:
        """The share of a transaction's time that waits for the standby, a part of `other`."""
        wait_us = self.row.get("standby_wait_us", 0)
        return float(wait_us / self._served_us) if wait_us > 0 else 0.0

    @property
    def waits_for_apply(self) -> bool:
        return stored(self.row, "settings").get("standby.wait") == "apply"

    def share(self, *parts: str) -> float:
        """The share of a transaction's time that these parts take."""
        backlog_us = (self.row["latency_mean_us"] - self._served_us) * ("other" in parts)
        total_us = sum(self.row[f"{part}_us"] for part in parts) - backlog_us
        return min(1.0, max(0.0, float(total_us / self._served_us)))

    @property
    def bottleneck(self) -> tuple[str, str]:
        """The name of what limits the pair, and the evidence for that."""
        cores, lock = self.row.get("cores_busy", 0), self.row.get("write_lock_busy", 0)
        if cores >= _SATURATED:
            return "CPU cores", f"they are {cores:.0%} busy"
        if self.waits_for_apply and self.row.get("standby_replay_load", 0) >= _SATURATED:
            return "standby's replay", "it is one process, and every commit waits for it"
        shares = {part: self.share(part) - self.standby_share * (part == "other") for part in PARTS}
        data_share = float(self.row.get("data_us", 0) / self._served_us)
        if data_share > 0:
            shares["other"] -= data_share
            if data_share > max(self.standby_share, self.share(*LOGGING_PARTS), *shares.values()):
                return "data files", f"their I/O is {min(1, data_share):.0%} of a transaction"
        if self.standby_share > max(shares.values()):
            return "standby", f"waiting for it is {self.standby_share:.0%} of a transaction"
        largest = max((p for p in PARTS if p not in LOGGING_PARTS), key=shares.__getitem__)
        logging = self.share(*LOGGING_PARTS)
        if logging >= shares[largest]:
            # A lone client holds the lock nearly always too, but it waits for the device.
            commit = self.share("write_lock", "write", "flush")
            if lock >= _SATURATED and self.row["clients"] > 1 and commit >= logging / 2:
                return "WAL write lock", (
                    f"it is held {lock:.0%} of the time, to write and sync one batch after "
                    f"another, and that wait is {commit:.0%} of a transaction"
                )
            largest = max(LOGGING_PARTS, key=shares.__getitem__)
        evidence = f"{shares[largest]:.0%} of a transaction's time"
        if largest == "row_lock":
            evidence += ", since rows stay locked until the commit is durable"
        elif largest in ("cpu", "other") and "cores_busy" in self.row:
            evidence += f"; the cores are {cores:.0%} busy"
        return "CPU time" if largest == "cpu" else PART_NAMES[largest], evidence


def known_error(*entries: Entry) -> float:
    """The error in a comparison of these pairs, as a share."""
    return max(entry.error for entry in entries)


@dataclass(frozen=True)
class Ranking:
    """One scenario at one client count."""

    scenario: str
    clients: int
    #: Best first.
    contenders: tuple[Entry, ...]
    #: Those that are unsafe, and the ceilings.
    unranked: tuple[Entry, ...]
    baseline: Entry

    @property
    def entries(self) -> tuple[Entry, ...]:
        return (*self.contenders, *self.unranked)

    @property
    def ceilings(self) -> list[Entry]:
        return [entry for entry in self.unranked if entry.ceiling]

    def speedup(self, entry: Entry) -> float:
        """NaN if either is overloaded, since a longer run would give another figure."""
        if entry.overloaded or self.baseline.overloaded:
            return math.nan
        return entry.score.value / self.baseline.score.value

    @property
    def lead(self) -> float:
        """The share by which the best is ahead of the second."""
        best, *others = self.contenders
        return best.score.value / others[0].score.value - 1 if others else math.inf

    @cached_property
    def leaders(self) -> tuple[Entry, ...]:
        """The best, and all that tie with it."""
        return self.groups[0] if self.groups else ()

    @cached_property
    def groups(self) -> list[tuple[Entry, ...]]:
        """The contenders in ties: each reaches down to the last that its first does not beat."""
        groups, rest = [], self.contenders
        while rest:
            size = max(n for n, entry in enumerate(rest, 1) if not rest[0].beats(entry))
            groups.append(rest[:size])
            rest = rest[size:]
        return groups

    def place(self, entry: Entry) -> int:
        """A contender's place, from 1, which it shares with its group."""
        return next(self.contenders.index(group[0]) + 1 for group in self.groups if entry in group)

    def overlaps_previous(self, entry: Entry) -> bool:
        """Whether its interval overlaps that of the pair above it."""
        place = self.contenders.index(entry) if entry in self.contenders else 0
        return place > 0 and not self.contenders[place - 1].score.clearly_above(entry.score)


def readable(results: pd.DataFrame) -> pd.DataFrame:
    """The rows that did not fail. Designs' own settings get their units, which only they know."""
    frame = finished(SWEEP, results)
    for key in [key for key in frame.columns if str(key).startswith(PREFIX)]:
        pairs = ((row[key], stored(row, "settings").get(key)) for row in frame.to_dict("records"))
        if texts := {value: text for value, text in pairs if isinstance(text, str)}:
            frame[key] = [texts.get(value, value) for value in frame[key]]
    return frame


def rankings(scenario: str, rows: pd.DataFrame) -> list[Ranking]:
    """One for each client count, in rising order."""
    found = []
    for _, group in rows.groupby("clients"):
        entries = [Entry(row) for row in group.to_dict("records")]
        durable = [entry for entry in entries if entry.contends]
        # Rows are in the order of the devices, so this is `stock` on the first device if it ran.
        baseline = next((e for e in durable if e.row["design"] == "stock"), (durable or entries)[0])
        ranked = sorted(entries, key=lambda entry: -entry.score.value)
        found.append(
            Ranking(
                scenario,
                int(baseline.row["clients"]),
                tuple(entry for entry in ranked if entry.contends),
                tuple(entry for entry in ranked if not entry.contends),
                baseline,
            )
        )
    return found


def headline(choices: list[Ranking], clients: int | None) -> Ranking:
    """The ranking at `clients`, or else at the fewest clients that come within 5% of the peak.

    Beyond that count, clients only queue for a saturated server, which hides the designs.
    """
    if clients is not None:
        for ranking in choices:
            if ranking.clients == clients:
                return ranking
        counts = ", ".join(str(ranking.clients) for ranking in choices)
        raise InputError(f"the results have no rows at {clients} clients, only at {counts}")
    best = [ranking.entries[0].score.value for ranking in choices]
    return next(r for r, value in zip(choices, best, strict=True) if value >= 0.95 * max(best))


def rank(results: pd.DataFrame) -> pd.DataFrame:
    """The pairs of design and device, best first in each scenario and at each client count.

    `speedup` is against `stock` on the first device. `too_close` says that the interval overlaps
    that of the row above. An unsafe design, or a ceiling such as `no-wal`, comes last and has no
    `rank`.
    """
    frame = finished(SWEEP, results)
    kept = ["workload", *swept_keys(frame), "clients", "design", "device", "tps", "tps_ci95"]
    rows = [
        {
            **{column: entry.row[column] for column in kept},
            "rank": place if entry.contends else None,
            "speedup": ranking.speedup(entry),
            "too_close": ranking.overlaps_previous(entry),
            "bottleneck": entry.bottleneck[0],
        }
        for title, group in scenarios(frame)
        for ranking in rankings(title, group)
        for place, entry in enumerate(ranking.entries, start=1)
    ]
    return pd.DataFrame(rows).astype({"rank": "Int64"})
