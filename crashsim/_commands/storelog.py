"""`crashsim storelog`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from crashsim._commands.options import (
    CheckerCommand,
    Model,
    make_empty_folder,
    require_limits,
    require_model,
    unwinding_on_signals,
)
from sim.common.errors import EXIT_FAILED, InputError
from sim.common.install import require_rust_core
from sim.common.terminal import note

_MAX_IMAGE_BYTES = 2 << 30


def main(
    log: Annotated[Path, Argument(metavar="LOG", help="From pmemcheck --log-stores=yes.")],
    image: Annotated[
        Path, Option(metavar="FILE", help="The pool as it was before the run. It is only read.")
    ],
    checker: CheckerCommand,
    model: Model = "word",
    max_images: Annotated[
        int, Option(metavar="N", help="Check at most this many, simplest crashes first.")
    ] = 10_000,
    seed: Annotated[
        int, Option(metavar="S", help="Seed of their order, and of the last, random tier.")
    ] = 0,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="A checker that runs longer has hung.")
    ] = 10,
    jobs: Annotated[int, Option(metavar="N", help="Checkers to run at once.")] = 1,
    keep: Annotated[
        Path | None, Option(metavar="FOLDER", help="Save the bad images in this empty folder.")
    ] = None,
    file: Annotated[
        str | None, Option(metavar="NAME", help="The image's file, if the log stores to several.")
    ] = None,
) -> None:
    """Check each crash image of a C program, from its pmemcheck store log."""
    require_rust_core()
    from crashsim._programs.checker import Checker
    from crashsim._programs.crashes import Image
    from crashsim._programs.pipeline import Budget, Pipeline
    from crashsim._programs.pool_crashes import PoolCrashes
    from crashsim._programs.reader import MAX_MARKERS_BYTES, marker_variables, read_storelog
    from crashsim._programs.tree import File, restore
    from crashsim._programs.verdict import print_failures, print_verdict

    require_model(model)
    require_limits(max_images, timeout, jobs)
    command = Checker(checker, timeout, image.name)
    size_bytes = _image_bytes(image)
    found = read_storelog(log, size_bytes, file)
    for text in found.notes:
        note(text)
    if keep:
        make_empty_folder(keep)
    crashes = PoolCrashes(found.operations, File(0o644, image.read_bytes(), size_bytes), model)
    if crashes.changes_nothing:
        raise InputError(
            f"nothing to check: every store of {log} writes what {image} already holds. "
            "--image must be a copy of the pool from before the run"
        )
    if len(crashes.output) > MAX_MARKERS_BYTES:
        note(
            f"warning: PMREORDER_MARKERS holds only the latest {MAX_MARKERS_BYTES >> 10} KiB of "
            "markers. The file that PMWAL_ACKED names has them all."
        )

    def on_bad(number: int, crashed: Image[bytes]) -> None:
        if keep:
            restore(str(keep / f"{number}-{image.name}"), crashes.tree(crashed))

    budget = Budget(max_images, jobs=jobs, seed=seed)
    pipeline = Pipeline(crashes, command, budget, marker_variables)
    with unwinding_on_signals(), command.started(jobs):
        tally = pipeline.search(on_bad)
        print_failures(pipeline.explain(tally.failures))
    print_verdict(tally, budget, crashes.crash_points, model)
    print("A store log names no threads, so a fence missing between threads cannot show.")
    if tally.bad == tally.checked:
        note("warning: the checker failed on every image. Does it accept the one in --image?")
    if crashes.ends_unchanged:
        note(
            f"warning: the run leaves {image} as it found it. If that is the pool from after the "
            "run, no lost store can show and this verdict is void: give a copy from before."
        )
    if tally.bad:
        raise typer.Exit(EXIT_FAILED)


def _image_bytes(image: Path) -> int:
    size_bytes = os.stat(image).st_size
    if not image.is_file():
        raise InputError(f"--image {image} is not a regular file")
    if not 0 < size_bytes <= _MAX_IMAGE_BYTES:
        raise InputError(f"--image {image} has {size_bytes:,} bytes, expected 1 byte to 2 GiB")
    return size_bytes
