"""Runs replications of points on workers, and resumes. It does not know what a point computes."""

import json
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from models.params import ConfigError
from sim.common.digest import code_digest, digest
from sim.common.terminal import note, progress
from sim.common.workers import WorkerDied, Workers, open_workers
from sim.running.cache import Store

#: `compute(config, seed)`: importable by name, and a function of its arguments alone. It returns
#: anything that JSON can hold.
Compute = Callable[[Any, int], Any]


@dataclass(frozen=True)
class Outcome:
    """The replications of one point, or why it failed."""

    #: As JSON, which is compact, and makes a fresh result the same as a saved one.
    texts: tuple[str, ...] = ()
    error: str = ""

    def replications(self) -> list[Any]:
        return [json.loads(text) for text in self.texts]


def ci95(values: Sequence[float]) -> float:
    """Half the width of Student's 95% interval for the mean; NaN for one value."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return math.nan
    quantile = float(stdtrit(len(values) - 1, 0.975))
    return quantile * statistics.stdev(values) / math.sqrt(len(values))


class _Failure(NamedTuple):
    message: str


class _Task(NamedTuple):
    compute: Compute
    config: object
    seed: int
    source: str


class Runner:
    """Workers and a store, held open over several batches of points."""

    def __init__(self, workers: Workers, store: Store, *, resume: bool, verbose: bool) -> None:
        self._workers = workers
        self._store = store
        self._resume = resume
        self._verbose = verbose

    def measure(
        self, compute: Compute, configs: Sequence[object], seed: int, replications: int, title: str
    ) -> list[Outcome]:
        """An outcome for each config. Replication n has the same seed at every point."""
        seeds = [replication_seed(seed, n) for n in range(replications)]
        known: dict[int, str] = {}
        tasks: dict[str, _Task] = {}
        keys: list[list[str]] = []
        for config in configs:
            point = digest([code_digest(), compute, config], known)
            keys.append([f"{point}-{each}" for each in seeds])
            for key, each in zip(keys[-1], seeds, strict=True):
                tasks[key] = _Task(compute, config, each, code_digest())

        results: dict[str, str | _Failure] = {}
        if self._resume:
            results |= {key: saved for key in tasks if (saved := self._store.get(key))}
        if self._verbose:
            reused = f", {len(results):,} of them saved by an earlier run" if results else ""
            note(f"{title}: {len(tasks):,} simulation{'s' * (len(tasks) != 1)}{reused}")
        pending = {key: task for key, task in tasks.items() if key not in results}
        with progress(title, len(pending), lines=self._verbose) as advance:
            for key, result in self._run(pending):
                results[key] = result
                if isinstance(result, str):
                    self._store.put(key, result)
                advance()
        return [_outcome([results[key] for key in point_keys]) for point_keys in keys]

    def _run(self, tasks: dict[str, _Task]) -> Iterator[tuple[str, str | _Failure]]:
        left = dict(tasks)
        # A dead worker does not say which task killed it. The suspects are the earliest that are
        # unfinished, so each of them then runs alone.
        alone = 0
        while left:
            batch = list(left)[:1] if alone else list(left)
            try:
                with closing(self._workers.run(_attempt, [left[key] for key in batch])) as results:
                    for index, result in results:
                        del left[batch[index]]
                        yield batch[index], result
            except WorkerDied as error:
                if not alone:
                    alone = 2 * self._workers.count
                    continue
                killer = left[batch[0]].config
                for key in [key for key, task in left.items() if task.config is killer]:
                    del left[key]
                    yield key, _Failure(str(error))
            alone = max(0, alone - 1)


@contextmanager
def open_runner(
    jobs: int | None, scheduler: str | None, *, resume: bool, verbose: bool
) -> Iterator[Runner]:
    with open_workers(jobs, scheduler) as workers, closing(Store(note)) as store:
        try:
            yield Runner(workers, store, resume=resume, verbose=verbose)
        except KeyboardInterrupt:
            if verbose and store.usable:
                note("Interrupted. Finished points are saved: run the command again to resume.")
            raise


def replication_seed(seed: int, replication: int) -> int:
    """Hashed, so that seeds 1 and 2 share no replication."""
    return int(digest([seed, replication])[:15], 16)


def _attempt(task: _Task) -> str | _Failure:
    if task.source != code_digest():
        return _Failure(
            "this process and its worker differ in pmwal's code, or in the version of Python, "
            "NumPy or SimPy: install the same on both, and restart them"
        )
    try:
        return json.dumps(task.compute(task.config, task.seed))
    except (Exception, SystemExit) as error:
        kind = "" if isinstance(error, ConfigError) else f"{type(error).__name__}: "
        return _Failure(" ".join(f"{kind}{error}".split()))


def _outcome(results: list[str | _Failure]) -> Outcome:
    for result in results:
        if isinstance(result, _Failure):
            return Outcome(error=result.message)
    return Outcome(tuple(map(str, results)))
