"""Gives images to the checker, several at a time, and keeps count."""

import signal
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from crashsim._programs.checker import Checker, Outcome, Verdict
from crashsim._programs.images import Image, Replay

#: Each hang costs a whole timeout, so a run stops after this many.
MAX_HANGS = 3
_EXPLAINED_IMAGES = 3


@dataclass
class Tally:
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    #: The first few bad images, and the first with each outcome, by their numbers.
    examples: dict[int, tuple[Image, Verdict]] = field(default_factory=dict)
    #: The crash points that the images came from.
    clocks: set[int] = field(default_factory=set)

    @property
    def bad(self) -> int:
        return self.outcomes.total() - self.outcomes["consistent"]

    def add(self, image: Image, verdict: Verdict) -> None:
        self.outcomes[verdict.outcome] += 1
        self.clocks.add(image.clock)
        is_notable = self.bad <= _EXPLAINED_IMAGES or self.outcomes[verdict.outcome] == 1
        if verdict.outcome != "consistent" and is_notable:
            self.examples[self.outcomes.total()] = (image, verdict)


def check_images(
    replay: Replay,
    images: Iterable[Image],
    checker: Checker,
    file_name: str,
    jobs: int,
    on_verdict: Callable[[int, Image, Verdict], None],
) -> Tally:
    """Verdicts are taken in the images' order, so the result does not depend on `jobs`."""
    tally = Tally()
    running: deque[tuple[Image, Future[Verdict]]] = deque()

    def check(image: Image) -> Verdict:
        with tempfile.TemporaryDirectory(prefix="crashsim-") as folder:
            path = Path(folder, file_name)
            replay.write(image, path)
            return checker.run(path)

    def collect(leave: int) -> bool:
        while len(running) > leave and tally.outcomes["hung"] < MAX_HANGS:
            image, future = running.popleft()
            tally.add(image, verdict := future.result())
            on_verdict(tally.outcomes.total(), image, verdict)
        return tally.outcomes["hung"] < MAX_HANGS

    with _unwinding_on_sigterm(), ThreadPoolExecutor(jobs) as pool:
        try:
            for image in images:
                running.append((image, pool.submit(check, image)))
                if not collect(leave=jobs):
                    break
            collect(leave=0)
        finally:
            checker.stop()
    return tally


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Otherwise a cancelled CI job would leave running checkers and their images behind."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
