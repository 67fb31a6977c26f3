"""Finds what each assumed setting does to each pair, with few runs.

Most settings do nothing to most pairs. So they are tried in groups, all at their slow ends or all
at their fast ends, and only a group that moves the pair is split and tried again.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from models.params import ConfigError
from models.simulate import settings_used
from sim.config.points import SETTINGS, Job
from sim.config.settings import declared
from sim.running.rebuild import stored
from sim.running.runner import Runner
from sim.studies.sweep.precision import stopping_rule
from sim.studies.sweep.ranking import LOGGING_PARTS, Entry, Ranking, Score, backlog_grows, score
from sim.studies.sweep.run import SWEEP

#: Where a point does not run in batches, a screening run is this share of a replication.
_SCREEN_SHARE = 1 / 10
#: A group that moves a pair is split into this many.
_PARTS = 3
#: As a share of a transaction's time.
_LITTLE_LOGGING = 0.05


class Flip(NamedTuple):
    """Beyond `value`, towards `end`, `riser` is ahead of `faller`."""

    riser: Entry
    faller: Entry
    value: float
    end: float
    #: The two were too close to call at the assumed value, and `value` is where that ends.
    was_tied: bool


@dataclass(eq=False)
class Assumption:
    """An assumed setting, and what its range does to the ranking."""

    key: str
    #: The device that it belongs to; "" if it is the same for all.
    device: str
    value: float
    low: float
    high: float
    #: The pairs that read it.
    entries: list[Entry] = field(default_factory=list)
    #: At each end, each pair's score over its score at `value`.
    effects: dict[float, dict[Entry, float]] = field(default_factory=dict)
    flips: list[Flip] = field(default_factory=list)
    #: By end, a pair that seems to take first place there, although the intervals overlap.
    rivals: dict[float, Entry] = field(default_factory=dict)
    #: Why an end could not be simulated.
    error: str = ""

    @property
    def ends(self) -> list[float]:
        return [end for end in dict.fromkeys((self.low, self.high)) if end != self.value]

    def effect(self, end: float, entry: Entry) -> float:
        """NaN if the pair's run at that end failed."""
        if end == self.value or entry not in self.entries:
            return 1
        return self.effects.get(end, {}).get(entry, math.nan)

    def speedups(self, ranking: Ranking) -> list[float]:
        """The best pair's speedup over the baseline, at the low and the high end."""
        best = ranking.contenders[0]
        return [
            ranking.speedup(best) * self.effect(end, best) / self.effect(end, ranking.baseline)
            for end in (self.low, self.high)
        ]

    def swing(self, ranking: Ranking) -> float:
        """The most that it moves the best pair's speedup, as a share."""
        usual = ranking.speedup(ranking.contenders[0])
        return max((abs(s / usual - 1) for s in self.speedups(ranking) if s > 0), default=0)


class _Trial(NamedTuple):
    """One pair, with some assumed settings each at one end of its range."""

    entry: Entry
    ends: Sequence[tuple[Assumption, float]]


class Screen:
    """The pairs of one ranking, ready to be simulated again with other settings."""

    def __init__(self, ranking: Ranking, runner: Runner, jobs: Mapping[Entry, Job]) -> None:
        self.ranking, self.jobs, self._runner = ranking, jobs, runner
        self.short = {entry: _shortened(job, entry) for entry, job in jobs.items()}
        self.replications = int(ranking.baseline.row["replications"])

    def assumptions(self) -> list[Assumption]:
        """Those that any pair depends on, with their effects."""
        found = self._collect()
        # The ratio of these two is reported, and what moves them is likely to move the others.
        first = dict.fromkeys([self.ranking.contenders[0], self.ranking.baseline])
        self._split([trial for entry in first for trial in _groups(entry, found, None)])
        moved = [
            _Trial(entry, [(each, end)])
            for each in found
            for end in each.ends
            for entry in first
            if _matters(each.effect(end, entry), entry)
        ]
        strong = [trial.ends[0] for trial in moved]
        others = [entry for entry in self.jobs if entry not in first]
        self._split([trial for entry in others for trial in _groups(entry, found, strong)])
        effects = self._effects(moved, self.replications, "refining")
        for trial, effect in zip(moved, effects, strict=True):
            _record(trial, effect)
        return found

    def _collect(self) -> list[Assumption]:
        found: dict[tuple[str, str], Assumption] = {}
        for entry, job in self.jobs.items():
            with job.loaded() as config:
                used = settings_used(config)
            for key, (low, high) in stored(entry.row, "provenance").get("assumed", {}).items():
                section, _, name = key.partition(".")
                if key not in SETTINGS or (section != "device" and key not in used):
                    continue
                values = getattr(job.config, section)
                setting = declared(values)[name]
                device = entry.row["device"] if section == "device" else ""
                numbers = getattr(values, setting.field), setting.number(low), setting.number(high)
                fresh = Assumption(key, device, *numbers)
                found.setdefault((key, device), fresh).entries.append(entry)
        return list(found.values())

    def _split(self, trials: Sequence[_Trial]) -> None:
        """Record each setting's effect, which is none if its whole group has next to none."""
        while trials:
            parts = []
            for trial, effect in zip(trials, self._effects(trials, 1, "screening"), strict=True):
                entry, ends = trial
                if len(ends) == 1:
                    _record(trial, effect)
                elif isinstance(effect, str) or _matters(effect, entry):
                    size = math.ceil(len(ends) / _PARTS)
                    parts += [_Trial(entry, ends[n : n + size]) for n in range(0, len(ends), size)]
                else:
                    _record(trial, 1)
            trials = parts

    def _effects(
        self, trials: Sequence[_Trial], replications: int, title: str
    ) -> list[float | str]:
        """Each trial's score over that at the assumed values, on the same seeds; or an error."""
        starts = {entry: self.short[entry] for entry, _ in trials}
        effects: dict[int, float | str] = {}
        jobs = {}
        for index, (entry, ends) in enumerate(trials):
            try:
                jobs[index] = reduce(
                    lambda job, at: job.changed(at[0].key, at[1]), ends, starts[entry]
                )
            except ConfigError as error:
                effects[index] = str(error)
        scores = self.scores([*starts.values(), *jobs.values()], replications, title)
        before = dict(zip(starts, scores, strict=False))
        for index, after in zip(jobs, scores[len(starts) :], strict=True):
            start = before[trials[index].entry]
            if isinstance(start, Score) and isinstance(after, Score):
                effects[index] = after.value / start.value
            else:
                effects[index] = start if isinstance(start, str) else str(after)
        return [effects[index] for index in range(len(trials))]

    def scores(self, jobs: Sequence[Job], replications: int, title: str) -> list[Score | str]:
        """A score or an error for each job."""
        if not jobs:
            return []
        seed = int(self.ranking.baseline.row["seed"])
        rows = self._runner.measure(SWEEP, jobs, seed, replications, f"sensitivity, {title}")
        scores: list[Score | str] = []
        for config, row in zip((job.config for job in jobs), rows, strict=True):
            row |= {"clients": config.clients, "replications": replications}
            open_loop = config.workload.rate_per_s > 0
            if not row["error"] and open_loop and backlog_grows(row):
                row["error"] = f"{Path(config.design).stem} on {config.device.name} gets overloaded"
            scores.append(row["error"] or score(row, open_loop=open_loop))
        return scores


def _groups(
    entry: Entry,
    assumptions: Iterable[Assumption],
    strong: Sequence[tuple[Assumption, float]] | None,
) -> Iterator[_Trial]:
    """A trial for each setting that is tried alone, and for each group of the others.

    `strong` are those that moved the first pairs, or `None` if this is one of the first.
    """
    # The other settings act on logging. Where that is next to nothing, none of them can gain
    # enough to hide another's loss.
    cannot_cancel = strong is not None and entry.share(*LOGGING_PARTS) <= _LITTLE_LOGGING
    groups: dict[object, list[tuple[Assumption, float]]] = {}
    for each in assumptions:
        for end in each.ends if entry in each.entries else ():
            unit, higher = SETTINGS[each.key].symbol, end > each.value
            # A longer time and a lower bandwidth are both slower, so their effects cannot cancel.
            # Of other numbers it is not known which end is the slow one.
            slower = {"ns": higher, "B/s": not higher}.get(unit)
            apart = (slower is None and not cannot_cancel) or (each, end) in (strong or ())
            group = (each, end) if apart else (slower, slower is None and higher)
            groups.setdefault(group, []).append((each, end))
    return (_Trial(entry, ends) for ends in groups.values())


def _matters(effect: float, entry: Entry) -> bool:
    """A cost moves all pairs the same way, so a smaller effect opens no lead beyond the error."""
    return abs(effect - 1) > entry.error


def _record(trial: _Trial, effect: float | str) -> None:
    for assumption, end in trial.ends:
        if isinstance(effect, str):
            assumption.error = effect
            assumption.effects.get(end, {}).pop(trial.entry, None)
        else:
            assumption.effects.setdefault(end, {})[trial.entry] = effect


def _shortened(job: Job, entry: Entry) -> Job:
    if rule := stopping_rule(job, int(entry.row["replications"])):
        # The sweep ran this very batch, so the run at the assumed values is in the cache.
        return rule.batch
    full = int(entry.row["transactions"] / entry.row["replications"])
    clients = job.config.clients
    length = min(full, max(int(full * _SCREEN_SHARE), 10 * clients))
    run = job.config.run
    if run.from_checkpoint:
        # A shorter run would meet other events than the full one did.
        return job
    run = replace(run, transactions=length, warmup=run.warmup or 4 * clients)
    return replace(job, config=replace(job.config, run=run))
