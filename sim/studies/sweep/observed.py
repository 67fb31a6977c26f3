"""Holds a simulated baseline against the rate at which the real server was seen to commit."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sim.config.evidence import Observed
from sim.reporting.phrases import listed, rounded, times
from sim.running.rebuild import stored
from sim.studies.sweep.ranking import Entry, Ranking

#: A baseline that misses the observed rate by more than this share describes another server.
_TOLERANCE = 0.20


class Anchor(NamedTuple):
    """The simulated point that stands for the observed server."""

    entry: Entry
    observed: Observed
    #: The same pair at the client count that comes nearest to the observed rate.
    nearest: Entry

    @property
    def ratio(self) -> float:
        return float(self.entry.row["tps"] / self.observed.tps)

    @property
    def agrees(self) -> bool:
        return abs(self.ratio - 1) <= _TOLERANCE

    @property
    def text(self) -> str:
        row, seen = self.entry.row, self.observed
        clients = f" with {_clients(seen.clients)}" if seen.clients else ""
        both = (
            f"{self.entry.name} has {rounded(row['tps'])} tps with {_clients(row['clients'])}, "
            f"and the real server had {rounded(seen.tps)}{clients} ({seen.source})"
        )
        if self.agrees:
            return f"As observed, within {math.ceil(100 * abs(self.ratio - 1))}%: {both}."
        return " ".join(
            [
                f"Warning: the simulated baseline is {times(self.ratio)} the observed rate, so "
                f"the gains may not be yours: {both}.",
                *self._causes(),
            ]
        )

    def _causes(self) -> Iterator[str]:
        row, seen = self.entry.row, self.observed
        changed = [key for key in _set_keys(self.entry) if not key.startswith(("run.", "design."))]
        if seen.clients and changed:
            yield f"That is expected if the server had other values of {listed(changed)}."
        elif seen.clients and seen.clients != row["clients"]:
            yield f"To compare like with like, add {seen.clients} to --clients."
        elif not seen.clients and self._replace(entry=self.nearest).agrees:
            yield (
                f"It is near that rate with {_clients(self.nearest.row['clients'])}: if the server "
                "had about as many, sweep only that count."
            )
        else:
            yield (
                "The server may have been partly idle, or held up by something that is not "
                "simulated. Check the first device, --clients, host.cores and workload.cpu_per_txn."
            )


def anchors(groups: Sequence[Sequence[Ranking]], chosen: Sequence[Ranking]) -> list[Anchor]:
    """One for each workload that was observed: of several scenarios, the one that agrees best.

    `groups` has each scenario's rankings, and `chosen` the one of them that its verdict is for.
    """
    best: dict[str, Anchor] = {}
    for each, ranking in zip(groups, chosen, strict=True):
        if anchor := _anchor(each, ranking):
            workload = anchor.entry.row["workload"]
            best[workload] = min(
                best.get(workload, anchor), anchor, key=lambda one: abs(math.log(one.ratio))
            )
    return list(best.values())


def _anchor(each: Sequence[Ranking], chosen: Ranking) -> Anchor | None:
    entries = [entry for ranking in each for entry in ranking.contenders if _observed(entry)]
    if not entries or not (seen := _observed(entries[0])):
        return None
    clients = seen.clients or chosen.clients
    entry = min(entries, key=lambda entry: abs(math.log(entry.row["clients"] / clients)))
    nearest = min(entries, key=lambda entry: abs(math.log(entry.row["tps"] / seen.tps)))
    return Anchor(entry, seen, nearest)


def _observed(entry: Entry) -> Observed | None:
    found = stored(entry.row, "provenance").get("observed")
    return Observed(**found) if found else None


def _set_keys(entry: Entry) -> list[str]:
    """The settings that the user gave on top of the config, or swept."""
    return [key for key in entry.row if key in stored(entry.row, "settings")]


def _clients(count: int) -> str:
    return f"{count} client{'s' * (count != 1)}"
