"""Gives a run's crash images to the checker, tier by tier, and shrinks what fails."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from typing import Generic, Literal

from crashsim._programs.checker import Checker, Outcome, Verdict
from crashsim._programs.crashes import Crashes, Image, State, Tier
from crashsim._programs.tree import ruined
from sim.common.terminal import progress

#: Each hang costs a whole timeout, so a search stops after this many.
MAX_HANGS = 3
_EXPLAINED_IMAGES = 3
#: Sampling gives up after this many draws in a row, and a lap, that it has seen before.
_MAX_REPEATS = 1000
_SHRINK_S = 30

End = Literal["exhausted", "max-images", "seconds", "repeats", "hangs", "violation"]


@dataclass(frozen=True)
class Budget:
    max_images: int
    seconds: float | None = None
    jobs: int = 1
    seed: int = 0
    stops_at_violation: bool = False


@dataclass(frozen=True)
class Failure(Generic[State]):
    #: Its place among the images that were checked, from 1.
    number: int
    image: Image[State]
    verdict: Verdict
    explanation: str = ""
    was_shrunk: bool = False


@dataclass
class Tally(Generic[State]):
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    #: The first few bad images, and the first with each outcome.
    failures: list[Failure[State]] = field(default_factory=list)
    #: The crash points that the images came from.
    moments: set[int] = field(default_factory=set)
    #: The tiers that were checked completely.
    tiers: list[Tier[State]] = field(default_factory=list)
    end: End = "exhausted"

    @property
    def checked(self) -> int:
        return self.outcomes.total()

    @property
    def bad(self) -> int:
        return self.checked - self.outcomes["consistent"]

    def add(self, image: Image[State], verdict: Verdict) -> None:
        self.outcomes[verdict.outcome] += 1
        self.moments.add(image.moment)
        is_notable = self.bad <= _EXPLAINED_IMAGES or self.outcomes[verdict.outcome] == 1
        if verdict.is_bad and is_notable:
            self.failures.append(Failure(self.checked, image, verdict))


class Pipeline(Generic[State]):
    """`variables` makes the checker's extra environment from what was acknowledged."""

    def __init__(
        self,
        crashes: Crashes[State],
        checker: Checker,
        budget: Budget,
        variables: Callable[[bytes], Mapping[str, str]] = lambda _: {},
    ) -> None:
        self.crashes, self.checker, self.budget = crashes, checker, budget
        self._variables = variables
        self._verdicts: dict[tuple[bytes, int], Verdict] = {}

    def judge(self, image: Image[State]) -> Verdict:
        """The checker's verdict, which is asked for once for each image and acknowledgements."""
        if image.key not in self._verdicts:
            self._verdicts[image.key] = self.run_checker(image)
        return self._verdicts[image.key]

    def run_checker(self, image: Image[State]) -> Verdict:
        acked = self.crashes.output[: image.acked_bytes]
        return self.checker.run(self.crashes.tree(image), acked, self._variables(acked))

    def accepts_garbage(self) -> bool:
        """The control: whether the checker passes ruined files, with everything acknowledged."""
        image, acked = ruined(self.crashes.tree(self.crashes.final())), self.crashes.output
        return not self.checker.run(image, acked, self._variables(acked)).is_bad

    def search(self, on_bad: Callable[[int, Image[State]], None] = lambda *_: None) -> Tally[State]:
        """Verdicts are taken in the images' order, so the result does not depend on the jobs."""
        tally = Tally[State]()
        total = self.crashes.most_images(self.budget.max_images)
        with progress("images", total, lines=True) as advance, self._threads() as threads:
            for item in self._in_order(self._new_images(tally), threads):
                if isinstance(item, Tier):
                    tally.tiers.append(item)
                    continue
                image, verdict = item
                tally.add(image, verdict)
                advance()
                if verdict.is_bad:
                    on_bad(tally.checked, image)
                    if self.budget.stops_at_violation or tally.outcomes["hung"] == MAX_HANGS:
                        tally.end = "violation" if self.budget.stops_at_violation else "hangs"
                        break
        return tally

    def _new_images(self, tally: Tally[State]) -> Iterator[Image[State] | Tier[State]]:
        """Each new image, and each tier at its end, until the budget is spent."""
        budget, seen, repeats = self.budget, set[tuple[bytes, int]](), 0
        deadline_s = time.monotonic() + (budget.seconds or float("inf"))
        for tier in self.crashes.tiers(budget.max_images, Random(budget.seed)):
            for image in tier.images:
                is_new = image.key not in seen
                repeats = 0 if is_new or tier.name else repeats + 1
                if is_new and len(seen) == budget.max_images:
                    tally.end = "max-images"
                elif time.monotonic() >= deadline_s:
                    tally.end = "seconds"
                elif repeats > _MAX_REPEATS + self.crashes.crash_points:
                    tally.end = "repeats"
                if tally.end != "exhausted":
                    return
                if is_new:
                    seen.add(image.key)
                    yield image
                else:
                    tally.moments.add(image.moment)
            if tier.name:
                yield tier

    def _in_order(
        self, items: Iterator[Image[State] | Tier[State]], threads: ThreadPoolExecutor
    ) -> Iterator[tuple[Image[State], Verdict] | Tier[State]]:
        """The images with their verdicts, which are worked out a few ahead."""
        ahead: deque[tuple[Image[State], Future[Verdict]] | Tier[State]] = deque()
        while True:
            while len(ahead) < 2 * self.budget.jobs and (item := next(items, None)):
                if isinstance(item, Tier):
                    ahead.append(item)
                else:
                    ahead.append((item, threads.submit(self.judge, item)))
            if not ahead:
                return
            first = ahead.popleft()
            yield first if isinstance(first, Tier) else (first[0], first[1].result())

    @contextmanager
    def _threads(self) -> Iterator[ThreadPoolExecutor]:
        threads = ThreadPoolExecutor(self.budget.jobs)
        try:
            yield threads
        except BaseException:
            self.checker.stop()
            raise
        finally:
            threads.shutdown(cancel_futures=True)

    def explain(self, failures: list[Failure[State]]) -> list[Failure[State]]:
        """Each shrunk to an image on which the checker ends in the same way, with no repeats."""
        deadline_s = time.monotonic() + _SHRINK_S
        explained: dict[tuple[bytes, int], Failure[State]] = {}
        for failure in failures:

            def fails(image: Image[State], like: Verdict = failure.verdict) -> bool:
                is_affordable = like.outcome != "hung" and time.monotonic() < deadline_s
                is_known = image.key in self._verdicts
                return (is_known or is_affordable) and self.judge(image).cause == like.cause

            image, text = self.crashes.explain(failure.image, fails)
            was_shrunk = image.key != failure.image.key
            shrunk = Failure(failure.number, image, self.judge(image), text, was_shrunk)
            explained.setdefault(image.key, shrunk)
        return list(explained.values())
