"""`crashsim fuzz`."""

import math
import secrets
import time
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from crashsim._commands.options import Model, require_model
from sim.common.errors import EXIT_FAILED, EXIT_INTERRUPTED, InputError, unknown
from sim.common.flags import Jobs, Scheduler
from sim.common.install import require_rust_core
from sim.common.terminal import note

if TYPE_CHECKING:
    from crashsim._logs.fuzz import Round, Target

_COUNTS = ("histories", "steps", "recoveries", "wraps", "torn records", "second crashes", "retries")
_PROGRESS_INTERVAL_S = 5


def main(
    context: typer.Context,
    policy: Annotated[
        str | None,
        Option(
            metavar="P",
            help="flush-per-insert, flush-per-commit or streaming. Default: all, changing "
            "between openings.",
        ),
    ] = None,
    model: Model = "word",
    seconds: Annotated[
        float, Option(metavar="N", help="How long to go on. At least one round runs.")
    ] = 10,
    seed: Annotated[
        int | None, Option(metavar="S", help="The first round's seed. Default: a random one.")
    ] = None,
    mutant: Annotated[
        str | None, Option(metavar="NAME", help="Fuzz a broken log; see `mutants --list`.")
    ] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Crash the real log at random, and check every recovery."""
    require_rust_core()
    from crashsim._logs.fuzz import MAX_SEED, campaign
    from sim.common.workers import WorkerDied, open_workers

    target = _target(policy, model, mutant)
    if not 0 <= seconds < math.inf:
        raise InputError(f"--seconds is {seconds:g}, expected 0 or more")
    seed = secrets.randbelow(10**9) if seed is None else seed
    if not 0 <= seed < MAX_SEED:
        raise InputError(f"--seed is {seed}, expected 0 to 2**62 - 1")
    with open_workers(jobs, scheduler) as workers:
        note(f"fuzzing for {seconds:g} s from seed {seed}, {workers.count} at a time")
        try:
            last, interrupted = _tally(campaign(target, seed, seconds, workers), seed)
        except WorkerDied as error:
            note(f"error: {error}. To see why, run this again with --seed {seed} --jobs 1")
            raise typer.Exit(EXIT_FAILED) from None
    if last and last.failure:
        print(f"\nVIOLATION: {last.failure.error}. The shortest history found:")
        for number, step in enumerate(last.failure.steps, 1):
            print(f"{number:4}. {step}")
        flags = {"mutant": mutant, "policy": policy, "model": model, "seed": last.seed}
        again = " ".join(f"--{name} {value}" for name, value in flags.items() if value is not None)
        print(f"\nReplay it: {context.command_path} {again} --seconds 0 --jobs 1")
        raise typer.Exit(EXIT_FAILED)
    if interrupted:
        # A round that was cut short may have been shrinking a violation.
        print("\nInterrupted. The rounds that had finished found no violation.")
        raise typer.Exit(EXIT_INTERRUPTED)
    policies = policy or "every policy"
    print(f"\nNo violation in {mutant or 'the log'} ({policies}, model {model}). ", end="")
    print("These crashes are a sample, not all that can happen.")


def _target(policy: str | None, model: str, mutant: str | None) -> "Target":
    from crashsim._logs import catalog
    from crashsim._logs.fuzz import Target

    require_model(model)
    if policy is not None and policy not in catalog.POLICIES:
        raise unknown("policy", policy, catalog.POLICIES)
    affected = catalog.POLICIES if mutant is None else catalog.mutant(mutant).policies
    if policy is not None and policy not in affected:
        note(f"warning: {policy} never makes the call that {mutant} breaks")
    return Target(mutant or "wal", (policy,) if policy else catalog.POLICIES, model)


def _tally(rounds: Iterable["Round"], first_seed: int) -> tuple["Round | None", bool]:
    """Print what the rounds reached. Return the last one, and whether Ctrl-C ended them."""
    reached: Counter[str] = Counter()
    last, interrupted, noted_s = None, False, time.monotonic()
    try:
        for last in rounds:
            reached += last.reached
            if last.failure:
                break
            if time.monotonic() - noted_s >= _PROGRESS_INTERVAL_S:
                noted_s = time.monotonic()
                note(f"{reached['recoveries']:,} recoveries so far")
    except KeyboardInterrupt:
        interrupted = True
    if last:
        print(f"{'seeds':<16}{first_seed} to {last.seed}")
        for name in _COUNTS:
            print(f"{name:<16}{reached[name]:,}")
    return last, interrupted
