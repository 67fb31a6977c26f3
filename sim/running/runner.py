"""Runs replications of points on workers, and resumes. It does not know what a point computes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from models.params import ConfigError
from sim.common.digest import code_digest, digest
from sim.common.errors import InputError
from sim.common.terminal import note, progress
from sim.common.workers import WorkerDied, Workers, open_workers
from sim.config.points import Job
from sim.running.cache import Cache
from sim.running.study import Model, StoppingRule, Study

#: A point that is not yet precise enough gets a quarter more batches, and at least so many.
_MIN_MORE_BATCHES = 2


class _Failure(NamedTuple):
    message: str


class _Task(NamedTuple):
    model: Model
    job: Job
    seed: int
    source: str


class Runner:
    """Workers and a cache, held open over several batches of points."""

    def __init__(self, workers: Workers, cache: Cache, *, resume: bool, verbose: bool) -> None:
        self._workers = workers
        self._cache = cache
        self._resume = resume
        self._verbose = verbose
        self._announced = ""

    def measure(
        self, study: Study, jobs: Sequence[Job], seed: int, replications: int, title: str
    ) -> list[dict[str, Any]]:
        """Each job's measured columns and `error`. Run n has the same seed in all.

        A job's stopping rule is applied only between whole rounds of batches, so that its row
        depends neither on the workers nor on the other jobs.
        """
        rules = [study.stopping_rule(job, replications) for job in jobs]
        batches = [rule.batch if rule else job for job, rule in zip(jobs, rules, strict=True)]
        runs: list[list[str | _Failure]] = [[] for _ in jobs]
        rows: dict[int, dict[str, Any]] = {}
        unfinished, count = list(range(len(jobs))), 0
        while unfinished:
            more = max(_MIN_MORE_BATCHES, count // 4) if count else replications
            seeds = [replication_seed(seed, n) for n in range(count, count + more)]
            found = self._round(study.model, [batches[i] for i in unfinished], seeds, title)
            for index, results in zip(unfinished, found, strict=True):
                runs[index] += results
                rows[index] = _row(study, runs[index])
            unfinished = [i for i in unfinished if _goes_on(study, rules[i], rows[i])]
            count += more
        return list(rows.values())

    def each_once(
        self, model: Model, jobs: Mapping[str, Job], title: str
    ) -> dict[str, tuple[Any, str]]:
        """Each job's result, or its error. A key must cover all that the result depends on."""
        code = digest([code_digest(), model])
        tasks = {f"{code}-{key}": _Task(model, job, 0, code_digest()) for key, job in jobs.items()}
        found = self._complete(tasks, title)
        return {
            key: (None, result.message)
            if isinstance(result, _Failure)
            else (json.loads(result), "")
            for key, result in zip(jobs, (found[key] for key in tasks), strict=True)
        }

    def _round(
        self, model: Model, jobs: Sequence[Job], seeds: Sequence[int], title: str
    ) -> list[list[str | _Failure]]:
        """Each job's result for each seed."""
        known: dict[int, str] = {}
        tasks: dict[str, _Task] = {}
        keys: list[list[str]] = []
        for job in jobs:
            point = digest([code_digest(), model, job], known)
            keys.append([f"{point}-{each}" for each in seeds])
            for key, each in zip(keys[-1], seeds, strict=True):
                tasks[key] = _Task(model, job, each, code_digest())
        results = self._complete(tasks, title)
        return [[results[key] for key in point_keys] for point_keys in keys]

    def _complete(self, tasks: Mapping[str, _Task], title: str) -> dict[str, str | _Failure]:
        """From the cache or a worker. Of several calls with one title, the first is announced."""
        results: dict[str, str | _Failure] = {}
        if self._resume:
            results |= {key: saved for key in tasks if (saved := self._cache.get(key))}
        if self._verbose and title != self._announced:
            self._announced = title
            reused = f", {len(results):,} of them saved by an earlier run" if results else ""
            note(f"{title}: {len(tasks):,} simulation{'s' * (len(tasks) != 1)}{reused}")
        pending = {key: task for key, task in tasks.items() if key not in results}
        with progress(title, len(pending), lines=self._verbose) as advance:
            for key, result in self._run(pending):
                results[key] = result
                if isinstance(result, str):
                    self._cache.put(key, result)
                advance()
        return results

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
                killer = left[batch[0]].job
                for key in [key for key, task in left.items() if task.job is killer]:
                    del left[key]
                    yield key, _Failure(str(error))
            alone = max(0, alone - 1)


@contextmanager
def open_runner(
    jobs: int | None, scheduler: str | None, *, resume: bool, verbose: bool
) -> Iterator[Runner]:
    with open_workers(jobs, scheduler) as workers, closing(Cache(note)) as cache:
        try:
            yield Runner(workers, cache, resume=resume, verbose=verbose)
        except KeyboardInterrupt:
            if verbose and cache.usable:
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
        with task.job.loaded() as config:
            # JSON is compact, and makes a fresh result the same as a cached one.
            return json.dumps(task.model(config, task.seed, None), default=vars)
    except (Exception, SystemExit) as error:
        kind = "" if isinstance(error, ConfigError | InputError) else f"{type(error).__name__}: "
        return _Failure(" ".join(f"{kind}{error}".split()))


def _goes_on(study: Study, rule: StoppingRule | None, row: dict[str, Any]) -> bool:
    if rule is None or row["error"] or row["transactions"] >= rule.max_transactions:
        return False
    return bool(row[study.measures[1]] > rule.precision * row[study.score])


def _row(study: Study, results: list[str | _Failure]) -> dict[str, Any]:
    errors = [result.message for result in results if isinstance(result, _Failure)]
    runs = [] if errors else [json.loads(str(result)) for result in results]
    return {**study.summarise(runs), "error": errors[0] if errors else ""}
