"""Runs independent tasks in this process, in local processes (joblib) or on a Dask cluster."""

import functools
import itertools
import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from sim.common.errors import InputError
from sim.common.install import require_extra, version

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_JOBS = 1024
_CONNECT_TIMEOUT_S = 5
_WORKERS_TIMEOUT_S = 60


class WorkerDied(RuntimeError):
    """A worker process ended without a result, for example because it ran out of memory."""


class Workers(Protocol):
    """Somewhere to run tasks."""

    #: How many tasks run at once.
    count: int

    def run(
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Generator[tuple[int, Result], None, None]:
        """Yield `(index of the task, its result)` as tasks finish. Closing it cancels the rest.

        `function` must be importable by name, and tasks and results must pickle.
        """


@contextmanager
def open_workers(jobs: int | None = None, scheduler: str | None = None) -> Iterator[Workers]:
    """The Dask cluster at `scheduler`, or else `jobs` local processes (default: one a core)."""
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"--jobs is {jobs}, expected 1 to {MAX_JOBS}")
    if scheduler is None:
        yield _Local(jobs)
        return
    with _connect(scheduler) as client:
        yield _Cluster(client, scheduler)


class _Local:
    def __init__(self, jobs: int | None) -> None:
        import joblib

        self.count: int = jobs or joblib.cpu_count()

    def run(
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Generator[tuple[int, Result], None, None]:
        if self.count == 1 or not tasks:
            yield from enumerate(map(function, tasks))
            return
        import joblib
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        parallel = joblib.Parallel(
            self.count, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
        call = joblib.delayed(_run_in_worker)
        with _interrupts_ignored():
            results = parallel(call(function, i, task, os.getpid()) for i, task in enumerate(tasks))
        try:
            for result in results:  # noqa: UP028 (`yield from` would close it before `finally`)
                yield result
        except TerminatedWorkerError as error:
            raise WorkerDied("a worker process died: it crashed or ran out of memory") from error
        finally:
            # joblib warns about cancelled tasks, but stopping early is what the caller asked for.
            with warnings.catch_warnings(action="ignore"):
                results.close()


@contextmanager
def _interrupts_ignored() -> Iterator[None]:
    """Workers that start meanwhile inherit this, so Ctrl-C gets no traceback out of them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _run_in_worker(
    function: Callable[[Task], Result], index: int, task: Task, parent_pid: int
) -> tuple[int, Result]:
    if os.getpid() != parent_pid:
        _follow_parent(parent_pid)
    return index, function(task)


@functools.cache
def _follow_parent(parent_pid: int) -> None:
    """Leave Ctrl-C to the parent, and end this worker when the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _connect(address: str) -> Any:
    require_extra("distributed", "cluster", "--scheduler")
    distributed: Any = __import__("distributed")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        return distributed.Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address!r}: {error}") from None


class _Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        try:
            client.wait_for_workers(1, timeout=_WORKERS_TIMEOUT_S)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {address} has no workers") from None

        # A nested function travels by value, so it also runs where pmwal is missing.
        def installed() -> str:
            try:
                return str(__import__("sim.common.install").common.install.version())
            except ImportError:
                return "no version"

        for worker, found in client.run(installed).items():
            if found != version():
                raise InputError(f"Dask worker {worker} has {found} of pmwal, not {version()}")
        self.count: int = sum(client.nthreads().values())

    def run(
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Generator[tuple[int, Result], None, None]:
        distributed: Any = __import__("distributed")
        waiting = enumerate(tasks)
        running: dict[Any, int] = {}
        completed = distributed.as_completed(loop=self._client.loop)

        def submit(count: int) -> None:
            for index, task in itertools.islice(waiting, count):
                # Bound into the callable, a task is opaque to Dask, which would take it apart.
                future = self._client.submit(functools.partial(function, task), pure=False)
                running[future] = index
                completed.add(future)

        try:
            # A few at a time, since each task may carry a large trace.
            submit(2 * self.count)
            for future in completed:
                result = future.result()
                submit(1)
                yield running.pop(future), result
        except distributed.KilledWorker as error:
            raise WorkerDied("a Dask worker died: it crashed or ran out of memory") from error
        except (distributed.CancelledError, RuntimeError) as error:
            if self._client.status == "running" and isinstance(error, RuntimeError):
                raise
            raise ConnectionError("the Dask scheduler went away") from error
        finally:
            for future in running:
                future.release()
