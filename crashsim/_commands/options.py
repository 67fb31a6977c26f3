"""Flags and checks that several commands share."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

from sim.common.errors import InputError, unknown

MODELS = ("word", "line", "eadr")
_MAX_TIMEOUT_S = 86_400

Model = Annotated[
    str, Option(metavar="M", help="What a crash may keep: word (as x86 promises), line or eadr.")
]
CheckerCommand = Annotated[
    str,
    Option(
        metavar="COMMAND",
        help="Gets an image's path as its last argument, and exits 0 if that is consistent.",
    ),
]


def require_model(model: str) -> None:
    if model not in MODELS:
        raise unknown("model", model, MODELS)


def require_limits(max_images: int, timeout_s: float, jobs: int) -> None:
    from sim.common.workers import MAX_JOBS

    if not 1 <= max_images <= 10**9:
        raise InputError(f"--max-images is {max_images}, expected 1 to 1,000,000,000")
    if not 0 < timeout_s <= _MAX_TIMEOUT_S:
        raise InputError(f"--timeout is {timeout_s:g}, expected over 0 and up to {_MAX_TIMEOUT_S}")
    if not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"--jobs is {jobs}, expected 1 to {MAX_JOBS}")


def make_empty_folder(keep: Path) -> None:
    keep.mkdir(parents=True, exist_ok=True)
    if any(keep.iterdir()):
        raise InputError(f"--keep {keep} is not empty")


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Otherwise a cancelled CI job or a closed terminal would leave the images behind."""
    is_unwinding = False

    def unwind(number: int, _: object) -> None:
        nonlocal is_unwinding
        # A second signal would cut the cleaning up short.
        if not is_unwinding:
            is_unwinding = True
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    # One that is ignored, as under nohup, stays so.
    fatal = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if (handler := signal.getsignal(number)) in (signal.SIG_DFL, signal.default_int_handler)
    }
    for number in fatal:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number, handler in fatal.items():
            signal.signal(number, handler)
