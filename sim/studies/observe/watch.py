"""Watches the server for a while, and reduces what it saw to rates and means."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from statistics import fmean
from typing import Any

from sim.common.errors import InputError
from sim.studies.observe import views
from sim.studies.observe.connection import Session
from sim.studies.observe.machine import find_machine

#: Each end of the watch is averaged over a thirtieth of it, in whole seconds.
_EDGES = 30
_SAMPLES_PER_EDGE, _READINGS_PER_EDGE = 100, 10
#: Assumed: clients use at most this share of the server's CPU time. pgbench uses about a third.
_CLIENT_CPU = 0.5


@dataclass(frozen=True)
class Observation:
    version: int
    settings: Mapping[str, Any]
    seconds: float
    samples: int
    #: By the names in `views.read_counters`: the growth in a second.
    rates: Mapping[str, float]
    #: How many checkpoints began.
    checkpoints: int
    #: Transactions that wrote, in a second of the first half and of the second.
    halves: tuple[float, float]
    #: The means of a `views.Sample`. A key that is absent is 0.
    clients: Mapping[str, float]
    others: Mapping[str, float]
    #: If the server is on this machine: its cores, and how many were in use, by the keys of
    #: `Machine.cpu_seconds`.
    cores: int | None = None
    cores_used: Mapping[str, float] | None = None
    #: The same for `host.cold`.
    cold_ns: float = 0

    @property
    def tps(self) -> float:
        return max(self.rates["commits"], 0.0)

    @property
    def write_tps(self) -> float:
        """An aborted transaction and a savepoint take an ID too, so IDs can outnumber commits."""
        return min(self.rates["xids"], self.tps)

    @property
    def sessions(self) -> float:
        return sum(self.clients.values())

    @property
    def is_timed(self) -> bool:
        return bool(self.settings["track_wal_io_timing"] and self.rates["write_ms"])

    @property
    def writes_are_durable(self) -> bool:
        """Whether a write opened with O_SYNC or O_DSYNC takes the place of the sync."""
        return bool(self.settings["fsync"] and self.settings["wal_sync_method"].startswith("open"))

    @property
    def flushes_per_s(self) -> float:
        has_syncs = self.settings["fsync"] and not self.writes_are_durable
        return self.rates["syncs" if has_syncs else "writes"]

    def flush_ns(self, call: str) -> float:
        """The time that a flush spends in the call "write" or "sync"."""
        busy = self.rates[f"{call}_ms"] / 1e3 if self.is_timed else self.others.get(call, 0)
        return busy / self.flushes_per_s * 1e9

    @property
    def checkpoint_size_bytes(self) -> float:
        spread = 1 + self.settings["checkpoint_completion_target"]
        return float(self.settings["max_wal_size"] / spread)

    @property
    def other_cores(self) -> float:
        """Cores that were in use by neither the server nor the watching."""
        used = self.cores_used
        return max(0, used["all"] - used["server"] - used["watching"]) if used else 0

    @property
    def local_share(self) -> float:
        return self.others.get("local", 0) / self.sessions

    @property
    def queued_clients(self) -> float:
        """Clients that were waiting for a core which no other program had.

        The views show them as idle. But this is no fixed delay: it depends on the rate, and a
        scheduler even keeps a light load on fewer cores than it has. A local client is taken to
        wait as long as its server process.
        """
        if not (self.cores and self.cores_used):
            return 0
        own_share = 1 - (self.other_cores - self.client_cores) / self.cores
        return max(0, self.cores_used["queued"] * (1 + self.local_share) * own_share)

    @property
    def client_cores(self) -> float:
        """The part of `other_cores` that is put down to local clients."""
        if not self.cores_used:
            return 0
        return min(self.other_cores, self.local_share * _CLIENT_CPU * self.cores_used["server"])


def watch(session: Session, seconds: float, each_second: Callable[[], None]) -> Observation:
    server = views.read_server(session)
    machine = find_machine(server)
    edge_s = max(1, round(seconds / _EDGES))
    total = views.Sample(Counter(), Counter())
    readings: list[dict[str, float]] = []
    # Samples come at random times, so that they cannot fall in step with the syncs.
    random = Random(0)
    samples = told_s = 0
    cpu_before = machine.cpu_seconds() if machine else {}
    start_s = time.monotonic()
    while (elapsed_s := time.monotonic() - start_s) < seconds:
        if not readings or elapsed_s // (edge_s / _READINGS_PER_EDGE) >= len(readings):
            counters = views.read_counters(session, server)
            readings.append({**counters, "time_s": elapsed_s, "own": samples + len(readings)})
        views.add_sample(session, server, total)
        samples += 1
        for _ in range(told_s, told_s := int(elapsed_s)):
            each_second()
        time.sleep(random.uniform(0, 2 * edge_s / _SAMPLES_PER_EDGE))
    cpu_after = machine.cpu_seconds() if machine else {}
    first, middle, last = readings[0], readings[len(readings) // 2], readings[-1]
    rates = rates_of(readings, edge_s)
    return Observation(
        server.version,
        server.settings,
        seconds,
        samples,
        # Each query of ours is a commit too.
        {**rates, "commits": rates["commits"] - rates["own"]},
        round(last["checkpoints"] - first["checkpoints"]),
        (_rate(first, middle, "xids"), _rate(middle, last, "xids")),
        {doing: count / samples for doing, count in total.clients.items()},
        {name: count / samples for name, count in total.others.items()},
        machine.cores if machine else None,
        {name: (cpu_after[name] - cpu_before[name]) / elapsed_s for name in cpu_after} or None,
        machine.cold_ns(lambda: views.ping(session)) if machine else 0,
    )


def rates_of(readings: Sequence[Mapping[str, float]], edge_s: float) -> dict[str, float]:
    """A busy process reports its counts once a second, so a single reading is late by an unknown
    part of that. Means over whole seconds, at both ends, are late by the same.
    """
    head = [each for each in readings if each["time_s"] < readings[0]["time_s"] + edge_s]
    tail = [each for each in readings if each["time_s"] > readings[-1]["time_s"] - edge_s]
    if head[-1]["time_s"] >= tail[0]["time_s"]:
        raise InputError("the server answered too slowly for so short a watch; raise --seconds")
    for before, after in pairwise(readings):
        if any(after[name] < before[name] for name in ("records", "writes", "commits")):
            raise InputError("statistics were reset or dropped during the watch; run it again")
    start, end = ({name: fmean(r[name] for r in edge) for name in edge[0]} for edge in (head, tail))
    return {name: _rate(start, end, name) for name in start}


def _rate(start: Mapping[str, float], end: Mapping[str, float], name: str) -> float:
    return (end[name] - start[name]) / (end["time_s"] - start["time_s"])
