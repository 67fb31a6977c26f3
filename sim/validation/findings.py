"""What each section of the validation reports, and the means by which it finds that out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Literal

from models.server.result import Replication, pool
from models.settings.config import Config
from models.simulate import simulate
from sim.common.workers import Workers
from sim.running.study import ci95

Status = Literal["fitted", "by construction", "predicted", "not reproduced"]
_REPLICATIONS = 4


@dataclass(frozen=True)
class Finding:
    """One measured figure or published claim, beside what the simulator gives."""

    item: str
    #: `fitted`: a parameter was set from it, so it is no evidence. Nor is `by construction`:
    #: it follows from how the model is written, whatever the costs.
    status: Status
    what: str
    measured: str
    simulated: str
    #: Simulated over measured, less one, where both are numbers.
    error: float = math.nan
    note: str = ""
    #: One of many points that another finding sums up.
    detail: bool = False


def holds(condition: bool) -> Status:
    return "predicted" if condition else "not reproduced"


def built_in(condition: bool) -> Status:
    return "by construction" if condition else "not reproduced"


class Point:
    """Replications of one configuration, on the same seeds as every other's."""

    def __init__(self, replications: Sequence[Replication]) -> None:
        self.replications = replications
        self.row = pool(replications)
        self.tps = self.row["tps"]

    def gain(self, other: "Point") -> float:
        """How much more throughput this has than the other, as a share."""
        return self.tps / other.tps - 1

    def beats(self, other: "Point") -> bool:
        """Whether it is faster by more than the 95% interval of the paired differences."""
        pairs = zip(self.replications, other.replications, strict=True)
        differences = [mine.tps - theirs.tps for mine, theirs in pairs]
        return mean(differences) > ci95(differences)


def measure(
    workers: Workers, configs: Sequence[Config], replications: int = _REPLICATIONS
) -> list[Point]:
    tasks = [(config, seed) for config in configs for seed in range(replications)]
    results = dict(workers.run(_replicate, tasks))
    return [
        Point([results[first + n] for n in range(replications)])
        for first in range(0, len(tasks), replications)
    ]


def crossing(passed: Callable[[float], bool], low: float, high: float, steps: int = 7) -> float:
    """The value between two positive ones from which on `passed` is true, by bisection.

    Infinite if it is not true even at `high`.
    """
    if not passed(high):
        return math.inf
    for _ in range(steps):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if passed(middle) else (middle, high)
    return math.sqrt(low * high)


def _replicate(task: tuple[Config, int]) -> Replication:
    return simulate(*task)
