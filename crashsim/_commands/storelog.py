"""`crashsim storelog`."""

import os
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from crashsim._commands.options import Model, require_model
from sim.common.errors import EXIT_FAILED, InputError
from sim.common.install import require_rust_core
from sim.common.terminal import note

if TYPE_CHECKING:
    from crashsim._programs.checker import Verdict
    from crashsim._programs.images import Image, Replay
    from crashsim._programs.run import Tally

_MAX_IMAGE_BYTES = 2 << 30
_MAX_TIMEOUT_S = 86_400
_OUTCOMES = {
    "inconsistent": "inconsistent",
    "killed": "killed the checker with a signal",
    "hung": "made the checker hang",
}


def main(
    log: Annotated[Path, Argument(metavar="LOG", help="From pmemcheck --log-stores=yes.")],
    image: Annotated[
        Path, Option(metavar="FILE", help="The pool as it was before the run. It is only read.")
    ],
    checker: Annotated[
        str,
        Option(
            metavar="COMMAND",
            help="Gets an image's path as its last argument, and exits 0 if that is consistent.",
        ),
    ],
    model: Model = "word",
    max_images: Annotated[
        int, Option(metavar="N", help="If there are more images, check a sample of this many.")
    ] = 10_000,
    seed: Annotated[int, Option(metavar="S", help="Seed of that sample.")] = 0,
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
    from crashsim._programs.images import Replay
    from crashsim._programs.reader import read_storelog
    from crashsim._programs.run import check_images
    from sim.common.terminal import progress

    require_model(model)
    _require_limits(max_images, timeout, jobs)
    command = Checker(checker, timeout)
    found = read_storelog(log, _image_bytes(image), file)
    for text in found.notes:
        note(text)
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        if any(keep.iterdir()):
            raise InputError(f"--keep {keep} is not empty")
    replay = Replay(found.operations, image, model)
    total = replay.count_images(max_images)
    if total == 1:
        raise InputError(
            f"nothing to check: every store of {log} writes what {image} already holds. "
            "--image must be a copy of the pool from before the run"
        )
    images = replay.sample(max_images, seed) if total is None else replay.every_image()
    with progress("images", total or max_images, lines=True) as advance:

        def on_verdict(number: int, crashed: "Image", verdict: "Verdict") -> None:
            advance()
            if keep and verdict.outcome != "consistent":
                replay.write(crashed, keep / f"{number}-{image.name}")

        tally = check_images(replay, images, command, image.name, jobs, on_verdict)
    _print_examples(replay, tally)
    _print_verdict(tally, total, replay.crash_points, max_images, model)
    if replay.ends_unchanged:
        note(
            f"warning: the run leaves {image} as it found it. If that is the pool from after the "
            "run, no lost store can show and this verdict is void: give a copy from before."
        )
    if tally.bad:
        raise typer.Exit(EXIT_FAILED)


def _require_limits(max_images: int, timeout_s: float, jobs: int) -> None:
    from sim.common.workers import MAX_JOBS

    if not 1 <= max_images <= 10**9:
        raise InputError(f"--max-images is {max_images}, expected 1 to 1,000,000,000")
    if not 0 < timeout_s <= _MAX_TIMEOUT_S:
        raise InputError(f"--timeout is {timeout_s:g}, expected over 0 and up to {_MAX_TIMEOUT_S}")
    if not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"--jobs is {jobs}, expected 1 to {MAX_JOBS}")


def _image_bytes(image: Path) -> int:
    size_bytes = os.stat(image).st_size
    if not image.is_file():
        raise InputError(f"--image {image} is not a regular file")
    if not 0 < size_bytes <= _MAX_IMAGE_BYTES:
        raise InputError(f"--image {image} has {size_bytes:,} bytes, expected 1 byte to 2 GiB")
    return size_bytes


def _print_examples(replay: "Replay", tally: "Tally") -> None:
    explanations = replay.explain(image for image, _ in tally.examples.values())
    for number, (_, verdict) in tally.examples.items():
        print(f"Image {number}: the checker {verdict.cause}")
        for line in verdict.output:
            print(f"  > {line}")
        print(textwrap.indent(next(explanations).rstrip(), "  "), end="\n\n")


def _print_verdict(
    tally: "Tally", total: int | None, points: int, max_images: int, model: str
) -> None:
    from crashsim._programs.run import MAX_HANGS

    checked = tally.outcomes.total()
    print(f"{checked:,} image{'s' * (checked != 1)}, {tally.bad:,} bad", end="")
    counts = [(tally.outcomes[key], text) for key, text in _OUTCOMES.items()]  # type: ignore[index]
    parts = ", ".join(f"{count:,} {text}" for count, text in counts if count)
    print(f" ({parts})" if parts else "")
    if checked == total:
        print(f"Exhaustive under model {model}: these are all the distinct images.")
    elif tally.outcomes["hung"] == MAX_HANGS:
        print(f"Not exhaustive: stopped after {MAX_HANGS} hangs. --timeout allows a slow checker.")
    else:
        print(
            f"Sampled under model {model}, from {len(tally.clocks):,} of {points:,} crash points: "
            f"there are more images than the limit of {max_images:,}, which --max-images raises."
        )
    print("A store log names no threads, so a fence missing between threads cannot show.")
    if tally.bad == checked:
        note("warning: the checker failed on every image. Does it accept the one in --image?")
