"""`crashsim run`."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from crashsim._commands.options import (
    MODELS,
    CheckerCommand,
    make_empty_folder,
    require_limits,
    unwinding_on_signals,
)
from sim.common.errors import EXIT_FAILED, InputError, unknown
from sim.common.install import require_rust_core
from sim.common.terminal import note

if TYPE_CHECKING:
    from crashsim._programs.crashes import Crashes
    from crashsim._programs.pipeline import Pipeline
    from rust_core import _Recording

FILE_MODELS = ("posix", "ext4", "ordered")
_DEFAULT_IMAGES, _DEFAULT_S = 10_000, 45
#: Stands for no limit, when only the time is limited.
_MANY_IMAGES = 1_000_000
#: Recording slows a program, so a timeout that suits the checker may be too short for it.
_LEAST_PROGRAM_S = 10
#: How the recorder's note on background work begins.
_KILLED_NOTE = "processes that outlived the program"
#: PMDK then takes an image for persistent memory, as it did the pool.
_PMDK_VARIABLES = {"PMEM_IS_PMEM_FORCE": "1", "PMEM2_FORCE_GRANULARITY": "CACHE_LINE"}


def main(
    program: Annotated[
        list[str], Argument(metavar="-- PROGRAM ARGS...", help="Runs once, on the real files.")
    ],
    checker: CheckerCommand,
    pool: Annotated[
        Path | None, Option(metavar="FILE", help="The file that it maps as persistent memory.")
    ] = None,
    folder: Annotated[
        Path | None, Option("--dir", metavar="FOLDER", help="The folder of its ordinary files.")
    ] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="M",
            help="What a crash may keep. For a pool: word (default), line or eadr. "
            "For a folder: posix (default), ext4 or ordered.",
        ),
    ] = None,
    max_images: Annotated[
        int | None, Option(metavar="N", help="Check at most this many, simplest crashes first.")
    ] = None,
    seconds: Annotated[
        float | None,
        Option(
            metavar="N",
            help=f"Search for at most this long. With neither limit: {_DEFAULT_IMAGES:,} images "
            f"or {_DEFAULT_S} seconds.",
        ),
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", help="Checkers to run at once. Default: one for each core.")
    ] = None,
    timeout: Annotated[
        float,
        Option(
            metavar="S",
            help="A checker that runs longer has hung. The program may take as long, and at "
            f"least {_LEAST_PROGRAM_S} seconds.",
        ),
    ] = 60,
    keep: Annotated[
        Path | None, Option(metavar="FOLDER", help="Save the bad image in this empty folder.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="RECORDING", help="Save the recording, for `sim cost`.")
    ] = None,
) -> None:
    """Record an unmodified program, and check what a power cut could leave of its files.

    The file named by the checker's variable PMWAL_ACKED holds what the program had printed before
    that crash.
    """
    require_rust_core()
    import joblib

    from crashsim._programs.checker import Checker
    from crashsim._programs.pipeline import Budget, Pipeline
    from crashsim._programs.text import printable

    target, model = _target(pool, folder), _model(model, is_pool=pool is not None)
    if max_images is None and seconds is None:
        max_images, seconds = _DEFAULT_IMAGES, _DEFAULT_S
    budget = Budget(
        _MANY_IMAGES if max_images is None else max_images,
        seconds,
        joblib.cpu_count() if jobs is None else jobs,
        stops_at_violation=True,
    )
    require_limits(budget.max_images, timeout, budget.jobs)
    if seconds is not None and not seconds > 0:
        raise InputError(f"--seconds is {seconds:g}, expected over 0")
    command = Checker(checker, timeout, target.name)
    _prepare_outputs(target, keep, save)
    if os.geteuid() == 0:
        # A checker that drops root to start a server must still be able to open the image.
        command.owner = (target.stat().st_uid, target.stat().st_gid)
    _warn_if_named(target, command.words)
    with unwinding_on_signals():
        recording, notes = _record(program, pool, folder, max(timeout, _LEAST_PROGRAM_S), save)
        crashes = _crashes(recording, model, target)
        with command.started(budget.jobs):
            pipeline = Pipeline(crashes, command, budget, lambda _: _PMDK_VARIABLES if pool else {})
            is_bad = _check(pipeline, target, model, keep)
    if model == "ordered" and any(event.kind == "mapped_write" for event in recording.events()):
        notes.append(
            "the order of stores to a mapping between two calls was not seen, and model ordered "
            "takes them by offset, so it can miss a wrong order; --model ext4 allows any order"
        )
    for text in notes:
        print(f"Note: {printable(text)}.")
    if is_bad:
        raise typer.Exit(EXIT_FAILED)


def _target(pool: Path | None, folder: Path | None) -> Path:
    if pool and not folder:
        if not pool.is_file():
            cure = "use --dir" if pool.is_dir() else "create it first: it is taken as durable"
            raise InputError(f"--pool {pool} is not a file; {cure}")
        return pool.parent.resolve() / pool.name
    if folder and not pool:
        if not folder.is_dir():
            cure = "give its folder" if folder.exists() else "create it first, empty if need be"
            raise InputError(f"--dir {folder} is not a folder; {cure}")
        if Path(tempfile.gettempdir()).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"--dir {folder} holds the temporary files; give the program its own")
        return folder.resolve()
    raise InputError("give either --pool FILE, for persistent memory, or --dir FOLDER")


def _model(model: str | None, *, is_pool: bool) -> str:
    ours, others = (MODELS, FILE_MODELS) if is_pool else (FILE_MODELS, MODELS)
    if model in others:
        flag = "--dir" if is_pool else "--pool"
        raise InputError(f"--model {model} is for {flag}. Choose from: {', '.join(ours)}")
    if model is not None and model not in ours:
        raise unknown("model", model, ours)
    return model or ours[0]


def _prepare_outputs(target: Path, keep: Path | None, save: Path | None) -> None:
    """Refuses, before the program changes anything, what could not be written after it."""
    for flag, path in (("--keep", keep), ("--save", save)):
        if path and path.resolve().is_relative_to(target.resolve()):
            raise InputError(f"{flag} {path} would change {target}; put it elsewhere")
    if save and (save.is_dir() or not os.access(save.parent, os.W_OK)):
        raise InputError(f"--save {save} must be a file in a folder that exists and is writable")
    if save and save.is_file() and save.stat().st_size and not _is_recording(save):
        raise InputError(f"--save {save} would replace a file that is not a recording")
    if keep:
        make_empty_folder(keep)


def _is_recording(path: Path) -> bool:
    from rust_core import Error, _Recording

    try:
        _Recording.load(path)
    except Error:
        return False
    return True


def _warn_if_named(target: Path, checker: list[str]) -> None:
    for word in checker[1:]:
        if os.path.exists(word) and Path(word).resolve().is_relative_to(target.resolve()):
            note(
                f"warning: the checker names {word!r}, which never crashes. If it checks that, and "
                "not the image that is added as its last argument, the verdict is void."
            )


def _record(
    program: list[str], pool: Path | None, folder: Path | None, timeout_s: float, save: Path | None
) -> tuple["_Recording", list[str]]:
    """A recording that holds all of the program's work, and what the verdict must add about it."""
    from crashsim._programs.border import Exits, staying_in_place
    from rust_core import _record_program

    exits = Exits(folder.resolve()) if folder else None
    with staying_in_place(pool or folder or Path()), _explaining_errors(timeout_s):
        recording = _record_program(program, pool=pool, folder=folder, timeout=timeout_s)
    notes = exits.check(recording) if exits else recording.notes
    for text in notes:
        if text.startswith(_KILLED_NOTE):
            raise InputError(
                f"no verdict: {text}, so their work may be cut short. Make the program wait for "
                "them, or stop them, before it ends"
            )
    if save:
        with _explaining_errors(timeout_s):
            recording.save(save)
    return recording, notes


@contextmanager
def _explaining_errors(timeout_s: float) -> Iterator[None]:
    from crashsim._programs.text import printable
    from rust_core import CheckError, Error

    deadline_s = time.monotonic() + timeout_s
    try:
        yield
    except CheckError as error:
        hint = ". --timeout allows a slow program" if time.monotonic() > deadline_s else ""
        raise InputError(f"no verdict: {printable(str(error))}{hint}") from None
    except Error as error:
        raise InputError(printable(str(error))) from None


def _crashes(recording: "_Recording", model: str, target: Path) -> "Crashes[Any]":
    from crashsim._programs.folder_crashes import FolderCrashes
    from crashsim._programs.pool_crashes import PoolCrashes, operations_of
    from crashsim._programs.tree import File

    crashes: PoolCrashes | FolderCrashes
    if recording.kind == "pool":
        [pool] = recording.files()
        initial = File(pool.mode, pool.data, pool.size_bytes)
        crashes = PoolCrashes(operations_of(recording), initial, model)
    else:
        crashes = FolderCrashes(recording, model, target)
    if crashes.changes_nothing:
        raise InputError(f"no verdict: the program stored nothing new in {target}")
    return crashes


def _check(pipeline: "Pipeline[Any]", target: Path, model: str, keep: Path | None) -> bool:
    """Prints the verdict, and returns whether it is a violation."""
    from crashsim._programs.tree import differing_modes, restore
    from crashsim._programs.verdict import print_failures, print_verdict, with_output

    crashes, checker = pipeline.crashes, pipeline.checker
    if (final := pipeline.judge(crashes.final())).is_bad:
        if path := next(differing_modes(str(target), crashes.tree(crashes.final())), None):
            note(f"warning: images leave out changes of mode, such as that of {path!r}.")
        raise InputError(
            "no verdict: the checker rejects the final state, which no crash has touched. "
            f"On it, {with_output(final)}"
        )
    tally = pipeline.search()
    if not tally.checked:
        raise InputError("no verdict: the time ran out before the first image; raise --seconds")
    failures = pipeline.explain(tally.failures)
    print_failures(failures)
    print_verdict(tally, pipeline.budget, crashes.crash_points, model)
    for failure in failures:
        if keep:
            kept = keep / f"{failure.number}-{checker.image_name}"
            restore(str(kept), crashes.tree(failure.image), checker.owner)
            Path(f"{kept}.acked").write_bytes(crashes.output[: failure.image.acked_bytes])
            print(f"The image is in {kept}, and what was printed before it in {kept}.acked.")
        if failure.verdict.outcome != "hung" and not pipeline.run_checker(failure.image).is_bad:
            note(
                "warning: on a second try the checker accepted this image. If checkers share a "
                "port or a file, use --jobs 1."
            )
    if not failures and not crashes.output:
        print("The program printed nothing, so the checker could not tell that a commit was lost.")
    if not failures and pipeline.accepts_garbage():
        print(
            "\nWARNING: this pass may mean nothing. The checker also accepted garbage "
            "in every file.\nUnless it is meant to, make sure that it reads the path in its last "
            "argument ($0 under sh -c), and exits with a status other than 0 if that is bad."
        )
    return bool(failures)
