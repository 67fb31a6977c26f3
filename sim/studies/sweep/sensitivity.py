"""Varies each assumed setting over its plausible range, to find those that change a ranking.

One setting moves at a time. Full runs of everything would take an hour, so there are three stages:
1. Screen: short runs find what each end of each range does to each pair (`screening.py`).
2. Confirm: where the screen shows one pair overtaking another, both get full runs with intervals.
3. Locate: short runs bisect between the assumed value and that end, to find where they cross.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from models.params import ConfigError
from models.settings.config import PAGE_BYTES
from sim.common.errors import InputError
from sim.config.points import SETTINGS, Job
from sim.running.rebuild import Rebuilder
from sim.running.runner import Runner
from sim.studies.sweep.ranking import Entry, Ranking, Score, between, known_error
from sim.studies.sweep.screening import Assumption, Flip, Screen

_CONFIRM_ROUNDS = 2
_BISECTIONS = 3
_LOCATE_REPLICATIONS = 2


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
        return not self.faller.beats(self.riser)

    def rescaled(self, start: _Pair, moved: _Pair) -> list[Score]:
        """The sweep's scores, changed by as much as short runs on one workload changed."""
        return [
            Score(entry.score.value * after.value / before.value, math.nan)
            for entry, before, after in zip((self.riser, self.faller), start, moved, strict=True)
        ]

    def lead(self, riser: Score, faller: Score) -> float:
        """Rises through zero where the order changes."""
        intervals = self.riser.score.margin + self.faller.score.margin
        needed = max(intervals, known_error(self.riser, self.faller) * faller.value)
        return riser.value - faller.value - needed * self.was_tied

    def ahead(self, riser: Score, faller: Score) -> bool:
        """Whether the riser leads by more than the model's known error."""
        return riser.value > (1 + known_error(self.riser, self.faller)) * faller.value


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
    search = _Search(Screen(ranking, runner, jobs))
    assumptions = search.screen()
    search.locate(search.confirm(assumptions))

    def weight(assumption: Assumption) -> tuple[int, float]:
        places = [ranking.contenders.index(flip.faller) for flip in assumption.flips]
        places += [0] * len(assumption.rivals)
        return min(places, default=len(ranking.contenders)), -assumption.swing(ranking)

    return sorted(assumptions, key=weight)


class _Search:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._ranking, self._jobs, self._short = screen.ranking, screen.jobs, screen.short

    def screen(self) -> list[Assumption]:
        """The assumptions, each with the pairs that seem to take first place at its ends."""
        best = self._ranking.contenders[0]
        assumptions = self._screen.assumptions()
        for each in assumptions:
            for end in each.effects:
                scores = self._moved(each, end)
                first = max(scores, key=lambda entry: scores[entry].value, default=best)
                swap = _Comparison(each, end, first, best)
                if best in scores and swap.ahead(scores[first], scores[best]):
                    each.rivals[end] = first
        return assumptions

    def confirm(self, assumptions: Iterable[Assumption]) -> list[tuple[_Comparison, float]]:
        """For each end, the highest change of order that holds up, and the riser's lead there."""
        queues = [self._suspects(each, end) for each in assumptions for end in each.effects]
        confirmed = []
        for _ in range(_CONFIRM_ROUNDS):
            queues = [queue for queue in queues if queue]
            comparisons = [queue.pop(0) for queue in queues]
            ends = [comparison.end for comparison in comparisons]
            scores = self._compare(
                comparisons, ends, self._jobs, self._screen.replications, "confirming"
            )
            for queue, comparison, pair in zip(queues, comparisons, scores, strict=True):
                if pair is None:
                    continue
                ahead = comparison.ahead(*pair)
                clear = ahead and pair[0].clearly_above(pair[1])
                if clear:
                    confirmed.append((comparison, comparison.lead(*pair)))
                    queue.clear()
                if comparison.faller is self._ranking.contenders[0] and (clear or not ahead):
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
            value = between(a, b, lead_a / (lead_a - lead_b) if lead_a != lead_b else 0.5)
            if SETTINGS[comparison.assumption.key].type is int:
                value = math.ceil(value) if b > a else math.floor(value)
            flip = Flip(
                comparison.riser, comparison.faller, value, comparison.end, comparison.was_tied
            )
            comparison.assumption.flips.append(flip)

    def _middle(self, comparison: _Comparison, a: float, b: float) -> float:
        """A legal value between two. Some sizes must be whole pages."""
        key, middle = comparison.assumption.key, between(a, b, 0.5)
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
            below = [entry for entry in entries[place + 1 :] if not place or faller.beats(entry)]
            if riser := max(below, key=lambda entry: moved[entry].value, default=None):
                swap, pair = (
                    _Comparison(assumption, end, riser, faller),
                    (moved[riser], moved[faller]),
                )
                if swap.ahead(*pair) and pair[0].clearly_above(pair[1]):
                    comparisons.append(swap)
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
            zip(jobs, self._screen.scores(list(jobs.values()), replications, title), strict=True)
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
