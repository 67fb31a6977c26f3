"""What tells one kind of simulated experiment, such as a sweep or a replay, from another."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from models.machine.engine import SpanHook
from models.settings.config import Config
from sim.config.plan import File, Plan
from sim.config.points import Job, Point

#: Runs one replication from a seed, and returns a dataclass or anything else that JSON can hold.
#: It must be in `models`, since the cache's key covers no other code.
Model = Callable[[Config, int, SpanHook | None], object]
#: `Runner.each_once`.
RunOnce = Callable[[Model, Mapping[str, Job], str], dict[str, tuple[Any, str]]]


class StoppingRule(NamedTuple):
    """Runs a point as independent batches, until it is precise enough or has run long enough."""

    batch: Job
    #: Half the 95% interval of the study's score, as a share of the score.
    precision: float
    max_transactions: float


class Finding(NamedTuple):
    """What a check says of a point: a word for a column, and a report for the provenance."""

    column: str
    status: str
    text: str


@dataclass(frozen=True)
class Study:
    """It drives the running, the reading of saved results, and the frame of the report."""

    name: str
    #: The columns that name a point. What is compared comes first.
    axes: tuple[str, ...]
    #: The leading measured columns: the one that ranks the points, its interval, and the others.
    measures: tuple[str, ...]
    #: The flags on top of a config file, if there is one.
    load_plan: Callable[[File | None, Plan], Plan]
    #: Every point, checked, and notes for the user.
    make_points: Callable[[Plan], tuple[list[Point], list[str]]]
    model: Model
    #: The measured columns of a point, from its replications. A point that failed has none.
    summarise: Callable[[list[Any]], dict[str, float]]
    #: What to tell the user, given the points and their results.
    warnings: Callable[[Sequence[Point], pd.DataFrame], Iterable[str]] = lambda *_: ()
    #: For a job and its number of replications. Without a rule, a replication is a single run.
    stopping_rule: Callable[[Job, int], StoppingRule | None] = lambda *_: None
    #: A finding for each point, or none at all.
    check: Callable[[Sequence[Point], RunOnce], Sequence[Finding]] = lambda *_: ()

    @property
    def score(self) -> str:
        return self.measures[0]


def ci95(values: Sequence[float]) -> float:
    """Half the width of Student's 95% interval for the mean; NaN for one value."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return math.nan
    quantile = float(stdtrit(len(values) - 1, 0.975))
    return quantile * statistics.stdev(values) / math.sqrt(len(values))
