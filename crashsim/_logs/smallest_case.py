"""Looks for the smallest case that shows a mutant's fault."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import crashsim
from crashsim._logs.catalog import FORMAT_SIZES, MUTANTS, is_example
from crashsim._logs.workloads import search


@dataclass(frozen=True)
class Case:
    steps: tuple[str, ...]
    crashes: int = 1
    process_crashes: bool = False
    resumed: tuple[str, ...] = ()
    log_format: int = 1

    def check(self, log: str, policy: str, model: str) -> "crashsim.Report":
        options = {"crashes": self.crashes, "process_crashes": self.process_crashes}
        size = FORMAT_SIZES[self.log_format]
        return search(log, policy, self.steps, self.resumed, size=size, model=model, **options)

    def __str__(self) -> str:
        first = "process crash" if self.process_crashes else "crash"
        again = ["recover", *self.resumed, "crash"] if self.crashes > 1 else []
        create = "create" if self.log_format == 1 else f"create in format {self.log_format}"
        return ", ".join([create, *self.steps, first, *again])


WORKLOADS = {
    "commit": Case(("append+commit 21", "append+commit 21")),
    "truncate": Case(("append+commit 8", "truncate 1", "close")),
    "restart": Case(("append+commit 8", "truncate 1"), crashes=2, process_crashes=True),
    "retry": Case(("append 40",) * 3, crashes=2, resumed=("append+commit 40",) * 2),
    "writers": Case(("writers 8 8",)),
}


@dataclass(frozen=True)
class Catch:
    seconds: float
    #: The smallest case that fails, or the largest one if none does.
    case: Case
    violation: "crashsim.CrashViolation | None"


def hunt(name: str, model: str) -> Catch:
    """A mutant is caught if it fails in every format that has the fault. The case is that of the
    first format, or of the one in which it was missed."""
    mutant, started_s = MUTANTS[name], time.perf_counter()
    policy = "flush-per-commit" if "flush-per-commit" in mutant.policies else mutant.policies[0]
    outcomes = [
        _first_failure(name, policy, model, replace(WORKLOADS[mutant.workload], log_format=each))
        for each in mutant.formats
    ]
    missed = [outcome for outcome in outcomes if outcome[1] is None]
    return Catch(time.perf_counter() - started_s, *(missed or outcomes)[0])


def _first_failure(
    name: str, policy: str, model: str, whole: Case
) -> tuple[Case, "crashsim.CrashViolation | None"]:
    for case in _growing(whole, needs_step=is_example(name)):
        try:
            case.check(name, policy, model)
        except crashsim.CrashViolation as violation:
            return case, violation
    return whole, None


def _growing(whole: Case, *, needs_step: bool) -> Iterator[Case]:
    """Each beginning of the workload, shortest first. Creating an example may store nothing."""
    for steps in range(needs_step, len(whole.steps) + 1):
        for resumed in range(len(whole.resumed) + 1):
            yield replace(whole, steps=whole.steps[:steps], resumed=whole.resumed[:resumed])
