"""One run of a program without crashes, as the operations that `sim.cost` prices."""

from crashsim._search.job import Job, Program
from rust_core import _operations


def operations(
    program: Program, size: int = 4096, setup: Program | None = None, *, seed: int = 0
) -> list[tuple[str, int, int, int, str]]:
    """The kind, thread, offset, length and source line of each. `setup`'s are left out."""
    job = Job(program, lambda mem, acked: None, setup, None, size, "word", seed, None)
    return _operations(
        lambda mem: job.check_result("program", program(mem)),
        size,
        lambda mem: job.check_result("setup", setup(mem) if setup else None),
        seed,
    )
