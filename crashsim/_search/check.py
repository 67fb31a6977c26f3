"""`check`, and the calls that are made of it."""

import os
import shlex
from functools import partial
from pathlib import Path
from typing import Any

from crashsim._search import saved
from crashsim._search.job import Job, Program, Recover, Resume
from crashsim._search.report import Comparison, CrashViolation, Report, report_from, violation_from
from crashsim._search.watchdog import interruptible
from rust_core import _replay, _search, _with_log_format_1

MODELS = ("word", "line", "eadr")


def check(
    program: Program,
    recover: Recover,
    size: int = 4096,
    model: str = "word",
    setup: Program | None = None,
    *,
    crashes: int = 1,
    resume: Resume | None = None,
    process_crashes: bool = False,
    schedules: int | None = None,
    seed: int = 0,
    max_runs: int | None = 1_000_000,
    max_seconds: float | None = 60,
    timeout: float | None = 10,
    save: str | os.PathLike[str] | None = None,
) -> Report:
    """Crash `program` at every point, and run `recover` on every state that it can tell apart.

    Args:
        program: `program(mem)` does the work, and calls `mem.ack(value)` at each promise.
        recover: `recover(mem, acked)` raises if the state is wrong. It must be deterministic.
        size: The bytes in `mem`.
        model: What a crash may keep: "word", "line" or "eadr".
        setup: `setup(mem)` runs first, without crashes, and is made durable.
        crashes: How many crashes follow each other. Later ones strike in `recover` and `resume`.
        resume: `resume(mem, recovered)` goes on from what `recover` returned, while crashes remain.
        process_crashes: Lets each crash but the last be of the process alone.
        schedules: How many random orders of `run_threads` to run at most, 100 by default. Unless
            100 or fewer are given, up to 3,000 more runs may go to covering all the others.
        seed: Seeds the schedules and any sampling.
        max_runs: The budget of recoveries. A search that needs more is sampled.
        max_seconds: The budget of time, likewise.
        timeout: The seconds that one recovery may take.
        save: Where to write a violation, for `replay`.

    Raises:
        CrashViolation: `recover` rejected a state.
        CheckError: There can be no verdict: nothing was stored, or `recover` is not deterministic
            or does not return.
    """
    __tracebackhide__ = True  # pytest then shows the report, not this function's source
    job = Job(
        *(program, recover, setup, resume, size, model, seed, timeout),
        # Both `resume` and a crash of the process only matter if another crash follows.
        crashes=2 if crashes == 1 and resume is not None else crashes,
        process_crashes=bool(process_crashes),
        schedules=schedules,
        max_runs=max_runs,
        max_seconds=max_seconds,
    )
    with interruptible() as interrupt:
        fields = _search(job, interrupt)
    if "case" not in fields:
        return report_from(fields)
    violation = violation_from(fields, job)
    if save is not None:
        violation.add_note(_save(violation, job, os.fspath(save)))
    raise violation


def _save(violation: CrashViolation, job: Job, path: str) -> str:
    try:
        violation.save(path)
    except OSError as error:
        return f"It could not be saved to {path}: {error.strerror}"
    if None in saved.function_names(job).values():
        return f"Replay it with: crashsim.replay({path!r}, program=..., recover=...)"
    return f"Replay it with: python -m crashsim replay {shlex.quote(path)}"


def check_models(
    program: Program,
    recover: Recover,
    size: int = 4096,
    setup: Program | None = None,
    **options: Any,
) -> Comparison:
    """`check` under each model, to tell which one the code relies on. Each has its own budget.

    Raises the `CrashViolation` under "eadr" if the code fails under all three.
    """
    __tracebackhide__ = True
    results: dict[str, Report | CrashViolation] = {}
    for model in MODELS:
        try:
            results[model] = check(program, recover, size, model, setup, **options)
        except CrashViolation as violation:
            if model == MODELS[-1]:
                raise
            results[model] = violation
    # A sampled pass does not count when a model that promises more has failed.
    failed = [i for i, model in enumerate(MODELS) if isinstance(results[model], CrashViolation)]
    return Comparison(results, MODELS[max(failed, default=-1) + 1])


def replay(
    path: str | os.PathLike[str],
    *,
    program: Program | None = None,
    recover: Recover | None = None,
    setup: Program | None = None,
    resume: Resume | None = None,
    timeout: float | None = 10,
) -> None:
    """Repeat a saved violation: raise it again, or return if today's code no longer has it.

    This imports and runs the functions that the file names, so replay only files that you trust.
    Functions given here replace them; those from a notebook or inside a function must be given.
    """
    __tracebackhide__ = True
    given = {"program": program, "recover": recover, "setup": setup, "resume": resume}
    job, case = saved.read(Path(path), given, timeout)
    with interruptible() as interrupt:
        run = partial(_replay, job, interrupt, case)
        fields = _with_log_format_1(run) if job.log_format == 1 else run()
    if fields is not None:
        raise violation_from(fields, job)
