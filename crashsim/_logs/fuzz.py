"""A fuzzing campaign: short rounds of the state machine, each with a seed of its own."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import hypothesis
from hypothesis.errors import HypothesisException
from hypothesis.internal.conjecture import providers
from hypothesis.stateful import run_state_machine_as_test

from crashsim._logs.catalog import is_example
from crashsim._logs.machines import LogMachine, WalMachine
from rust_core import _Panic
from sim.common.workers import Workers

MAX_SEED = 2**62
#: A count and not a time, so that a replay prints the same history.
SHRINK_ATTEMPTS = 300
_SETTINGS = hypothesis.settings(
    hypothesis.settings.get_profile("default"),
    max_examples=12,
    stateful_step_count=40,
    database=None,
    deadline=None,
    derandomize=False,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)


@dataclass(frozen=True)
class Target:
    log: str
    policies: tuple[str, ...]
    model: str


@dataclass(frozen=True)
class Failure:
    steps: list[str]
    error: str


@dataclass
class Round:
    seed: int
    reached: Counter[str] = field(default_factory=Counter)
    failure: Failure | None = None


class _ShrunkEnough(BaseException):
    """Stops Hypothesis, which takes any ordinary exception for one more failure."""


def campaign(target: Target, first_seed: int, seconds: float, workers: Workers) -> Iterator[Round]:
    """Rounds in the order of their seeds, whoever ran them, until one fails or the time is up."""
    early: dict[int, Round] = {}
    next_seed, deadline_s = first_seed, time.monotonic() + seconds
    last_seed: int | None = None
    seeds = range(first_seed, first_seed + MAX_SEED)
    with closing(workers.run(partial(run_round, target), seeds)) as results:
        for _, result in results:
            early[result.seed] = result
            if last_seed is None and time.monotonic() >= deadline_s:
                # A round that others have overtaken may be shrinking a failure, so it is awaited.
                last_seed = max(early)
            while next_seed in early:
                yield (done := early.pop(next_seed))
                if done.failure or next_seed == last_seed:
                    return
                next_seed += 1


def run_round(target: Target, seed: int) -> Round:
    ignore_local_constants()
    result = Round(seed)
    attempts = 0
    machine_type = LogMachine if is_example(target.log) else WalMachine

    def keep_shortest(machine: LogMachine) -> None:
        error = sys.exception()
        if not _is_failure(error):
            return
        if result.failure is None or len(machine.steps) <= len(result.failure.steps):
            kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            result.failure = Failure(machine.steps, f"{kind}{error}")

    @hypothesis.seed(seed)
    def new_machine() -> LogMachine:
        nonlocal attempts
        attempts += result.failure is not None
        if attempts > SHRINK_ATTEMPTS:
            raise _ShrunkEnough
        reached = None if result.failure else result.reached
        machine = machine_type(target.log, target.policies, target.model, reached)
        machine.teardown = partial(keep_shortest, machine)  # type: ignore[method-assign]
        return machine

    try:
        run_state_machine_as_test(new_machine, settings=_SETTINGS)  # type: ignore[arg-type]
    except BaseException as error:
        # Once stopped, Hypothesis may raise an error of its own about the unfinished attempt.
        was_stopped = attempts > SHRINK_ATTEMPTS and not isinstance(error, KeyboardInterrupt)
        if not was_stopped and not (result.failure and _is_failure(error)):
            raise
    return result


def _is_failure(error: BaseException | None) -> bool:
    # A panic in Rust is no `Exception`.
    return isinstance(error, Exception | _Panic) and not isinstance(error, HypothesisException)


def ignore_local_constants() -> None:
    """Hypothesis mixes in literals from the imported modules of a checkout. A worker has imported
    other modules than the command has, so with them a seed would not replay."""
    if empty := getattr(providers, "Constants", None):
        # Hypothesis has no public switch for this.
        providers._get_local_constants = empty  # noqa: SLF001
        providers.CONSTANTS_CACHE.cache.clear()
