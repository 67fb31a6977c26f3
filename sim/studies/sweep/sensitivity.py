"""Varies each assumed setting over its plausible range, to find those that change a ranking.

One setting moves at a time. Full runs of everything would take an hour, so there are three stages:
1. Screen: one short run of each pair at each end of each range, on the same random workload.
   Where that moves the best pair or the baseline, whose ratio is reported, a whole run replaces it.
2. Confirm: where the screen shows one pair overtaking another, both get full runs with intervals.
3. Locate: short runs bisect between the assumed value and that end, to find where they cross.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from models.params import ConfigError
from models.settings.config import PAGE_BYTES
from models.simulate import settings_used
from sim.common.errors import InputError
from sim.config.points import SETTINGS, Job
from sim.config.settings import declared
from sim.running.rebuild import Rebuilder, stored
from sim.running.runner import Runner
from sim.studies.sweep.ranking import Entry, Ranking, Score, backlog_grows, score
from sim.studies.sweep.run import SWEEP

#: A screening run is this share of a replication.
_SCREEN_SHARE = 1 / 10
#: The least lead that the screen looks for. It is about three times a short run's noise on PMEM.
RESOLUTION = 0.01
_CONFIRM_ROUNDS = 2
_BISECTIONS = 3
_LOCATE_REPLICATIONS = 2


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


#: The scores of a riser and a faller.
_Pair = tuple[Score, Score]


class _Comparison(NamedTuple):
    """Two pairs that may change places between an assumed value and one end of its range."""

    assumption: Assumption
    end: float
    riser: Entry
    faller: Entry

    @property
    def was_tied(self) -> bool:
        return not self.faller.score.clearly_above(self.riser.score)

    def rescaled(self, start: _Pair, moved: _Pair) -> list[Score]:
        """The sweep's scores, changed by as much as short runs on one workload changed."""
        return [
            Score(entry.score.value * after.value / before.value, math.nan)
            for entry, before, after in zip((self.riser, self.faller), start, moved, strict=True)
        ]

    def lead(self, riser: Score, faller: Score) -> float:
        """Rises through zero where the order changes."""
        needed = self.riser.score.margin + self.faller.score.margin if self.was_tied else 0
        return riser.value - faller.value - needed


def vary(ranking: Ranking, runner: Runner, rebuilder: Rebuilder) -> list[Assumption]:
    """The assumptions that the pairs depend on, with the most consequential first.

    Raises `InputError` if the results cannot be simulated again.
    """
    if not ranking.contenders:
        raise InputError("there is no durable design to rank")
    if math.isnan(ranking.contenders[0].score.margin):
        raise InputError("one replication gives no intervals to compare; use at least 2")
    if ranking.contenders[0].overloaded or ranking.baseline.overloaded:
        raise InputError("the baseline is overloaded; sweep without workload.rate")
    jobs = {entry: rebuilder.job(entry.row) for entry in ranking.contenders if not entry.overloaded}
    search = _Search(ranking, runner, jobs)
    assumptions = search.collect()
    search.screen(assumptions)
    search.locate(search.confirm(assumptions))

    def weight(assumption: Assumption) -> tuple[int, float]:
        places = [ranking.contenders.index(flip.faller) for flip in assumption.flips]
        places += [0] * len(assumption.rivals)
        return min(places, default=len(ranking.contenders)), -assumption.swing(ranking)

    return sorted(assumptions, key=weight)


class _Search:
    def __init__(self, ranking: Ranking, runner: Runner, jobs: Mapping[Entry, Job]) -> None:
        self._ranking = ranking
        self._runner = runner
        self._jobs = jobs
        self._short = {entry: _shortened(job, entry) for entry, job in jobs.items()}
        self._row = ranking.baseline.row
        self._replications = int(self._row["replications"])

    def collect(self) -> list[Assumption]:
        found: dict[tuple[str, str], Assumption] = {}
        for entry, job in self._jobs.items():
            used = settings_used(job.config)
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

    def screen(self, assumptions: Sequence[Assumption]) -> None:
        best = self._ranking.contenders[0]
        trials = [(a, end, entry) for a in assumptions for end in a.ends for entry in a.entries]
        self._try(trials, self._short, "screening")
        moved = [
            (assumption, end, entry)
            for assumption, end, entry in trials
            if entry in (best, self._ranking.baseline)
            and abs(assumption.effect(end, entry) - 1) > RESOLUTION
        ]
        self._try(moved, self._jobs, "refining")
        for assumption in assumptions:
            for end in assumption.effects:
                scores = self._moved(assumption, end)
                first = max(scores, key=lambda entry: scores[entry].value, default=best)
                if best in scores and _ahead(scores[first], scores[best]):
                    assumption.rivals[end] = first

    def _try(
        self,
        trials: Sequence[tuple[Assumption, float, Entry]],
        base: Mapping[Entry, Job],
        title: str,
    ) -> None:
        """Set each trial's effect, from one run at its end and one at the assumed value."""
        starts = {entry: base[entry] for *_, entry in trials}
        jobs = {}
        for assumption, end, entry in trials:
            try:
                jobs[assumption, end, entry] = base[entry].changed(assumption.key, end)
            except ConfigError as error:
                assumption.error = str(error)
        scores = self._scores([*starts.values(), *jobs.values()], 1, title)
        before = dict(zip(starts, scores, strict=False))
        for (assumption, end, entry), after in zip(jobs, scores[len(starts) :], strict=True):
            start = before[entry]
            if isinstance(start, Score) and isinstance(after, Score):
                assumption.effects.setdefault(end, {})[entry] = after.value / start.value
            else:
                assumption.effects.get(end, {}).pop(entry, None)
                assumption.error = start if isinstance(start, str) else str(after)

    def confirm(self, assumptions: Iterable[Assumption]) -> list[tuple[_Comparison, float]]:
        """For each end, the highest change of order that holds up, and the riser's lead there."""
        queues = [self._suspects(each, end) for each in assumptions for end in each.effects]
        confirmed = []
        for _ in range(_CONFIRM_ROUNDS):
            queues = [queue for queue in queues if queue]
            comparisons = [queue.pop(0) for queue in queues]
            ends = [comparison.end for comparison in comparisons]
            scores = self._compare(comparisons, ends, self._jobs, self._replications, "confirming")
            for queue, comparison, pair in zip(queues, comparisons, scores, strict=True):
                if pair is None:
                    continue
                clear = pair[0].clearly_above(pair[1])
                if clear:
                    confirmed.append((comparison, comparison.lead(*pair)))
                    queue.clear()
                if comparison.faller is self._ranking.contenders[0] and (
                    clear or not _ahead(*pair)
                ):
                    comparison.assumption.rivals.pop(comparison.end, None)
        return confirmed

    def locate(self, confirmed: Sequence[tuple[_Comparison, float]]) -> None:
        comparisons = [comparison for comparison, _ in confirmed]
        # A value and the lead there, on the near and on the far side of each crossing.
        near = [(d.assumption.value, d.lead(d.riser.score, d.faller.score)) for d in comparisons]
        far = [(comparison.end, max(lead, 0)) for comparison, lead in confirmed]
        assumed = [comparison.assumption.value for comparison in comparisons]
        starts = self._compare(comparisons, assumed, self._short, _LOCATE_REPLICATIONS, "locating")
        for _ in range(_BISECTIONS):
            middles = [
                self._middle(comparison, a[0], b[0])
                for comparison, a, b in zip(comparisons, near, far, strict=True)
            ]
            pairs = self._compare(
                comparisons, middles, self._short, _LOCATE_REPLICATIONS, "locating"
            )
            for i, (start, pair) in enumerate(zip(starts, pairs, strict=True)):
                if start and pair:
                    lead = comparisons[i].lead(*comparisons[i].rescaled(start, pair))
                    (far if lead > 0 else near)[i] = middles[i], lead
        for comparison, (a, lead_a), (b, lead_b) in zip(comparisons, near, far, strict=True):
            value = _between(a, b, lead_a / (lead_a - lead_b) if lead_a != lead_b else 0.5)
            if SETTINGS[comparison.assumption.key].type is int:
                value = math.ceil(value) if b > a else math.floor(value)
            flip = Flip(
                comparison.riser, comparison.faller, value, comparison.end, comparison.was_tied
            )
            comparison.assumption.flips.append(flip)

    def _middle(self, comparison: _Comparison, a: float, b: float) -> float:
        """A legal value between two. Some sizes must be whole pages."""
        key, middle = comparison.assumption.key, _between(a, b, 0.5)
        for value in (middle, round(middle / PAGE_BYTES) * PAGE_BYTES):
            with suppress(ConfigError):
                self._jobs[comparison.assumption.entries[0]].changed(key, value)
                return SETTINGS[key].number(value)
        return b

    def _moved(self, assumption: Assumption, end: float) -> dict[Entry, Score]:
        """The sweep's scores, changed by as much as the screen's were. Best first, as they were."""
        effects = {entry: assumption.effect(end, entry) for entry in self._jobs}
        return {e: Score(*(part * by for part in e.score)) for e, by in effects.items() if by > 0}

    def _suspects(self, assumption: Assumption, end: float) -> list[_Comparison]:
        """For each pair from the top, its strongest challenger, if that seems clearly ahead."""
        moved = self._moved(assumption, end)
        entries = list(moved)
        comparisons = []
        for place, faller in enumerate(entries):
            # Among pairs that were too close to call, only first place is worth a run.
            below = [
                e for e in entries[place + 1 :] if not place or faller.score.clearly_above(e.score)
            ]
            riser = max(below, key=lambda entry: moved[entry].value, default=None)
            if (
                riser
                and moved[riser].clearly_above(moved[faller])
                and _ahead(moved[riser], moved[faller])
            ):
                comparisons.append(_Comparison(assumption, end, riser, faller))
        return comparisons

    def _compare(
        self,
        comparisons: Sequence[_Comparison],
        values: Sequence[float],
        base: Mapping[Entry, Job],
        replications: int,
        title: str,
    ) -> list[_Pair | None]:
        """The riser's and the faller's score at each comparison's value; `None` if a run failed."""
        jobs = {
            (index, entry): base[entry].changed(comparison.assumption.key, value)
            for index, (comparison, value) in enumerate(zip(comparisons, values, strict=True))
            for entry in (comparison.riser, comparison.faller)
            if entry in comparison.assumption.entries
        }
        scores = dict(
            zip(jobs, self._scores(list(jobs.values()), replications, title), strict=True)
        )
        pairs: list[_Pair | None] = []
        for index, comparison in enumerate(comparisons):
            riser, faller = (
                scores.get((index, e), e.score) for e in (comparison.riser, comparison.faller)
            )
            if isinstance(riser, Score) and isinstance(faller, Score):
                pairs.append((riser, faller))
            else:
                comparison.assumption.error = riser if isinstance(riser, str) else str(faller)
                pairs.append(None)
        return pairs

    def _scores(self, jobs: Sequence[Job], replications: int, title: str) -> list[Score | str]:
        """A score or an error for each job."""
        if not jobs:
            return []
        seed = int(self._row["seed"])
        rows = self._runner.measure(SWEEP, jobs, seed, replications, f"sensitivity, {title}")
        scores: list[Score | str] = []
        for config, row in zip((job.config for job in jobs), rows, strict=True):
            row |= {"clients": config.clients, "replications": replications}
            open_loop = config.workload.rate_per_s > 0
            if not row["error"] and open_loop and backlog_grows(row):
                row["error"] = f"{Path(config.design).stem} on {config.device.name} gets overloaded"
            scores.append(row["error"] or score(row, open_loop=open_loop))
        return scores


def _ahead(one: Score, other: Score) -> bool:
    return one.value > (1 + RESOLUTION) * other.value


def _shortened(job: Job, entry: Entry) -> Job:
    full = int(entry.row["transactions"] / entry.row["replications"])
    clients = job.config.clients
    length = min(full, max(int(full * _SCREEN_SHARE), 10 * clients))
    run = job.config.run
    if run.from_checkpoint:
        # A shorter run would meet other events than the full one did.
        return job
    run = replace(run, transactions=length, warmup=run.warmup or 4 * clients)
    return replace(job, config=replace(job.config, run=run))


def _between(a: float, b: float, share: float) -> float:
    """Geometric where it can be, since ranges span orders of magnitude."""
    return float(a * (b / a) ** share) if a > 0 and b > 0 else a + (b - a) * share
