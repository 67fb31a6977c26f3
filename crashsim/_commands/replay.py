"""`crashsim replay`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

import crashsim
from sim.common.errors import EXIT_FAILED, InputError
from sim.common.install import require_rust_core


def main(
    file: Annotated[Path, Argument(metavar="FILE", help="What CrashViolation.save wrote.")],
) -> None:
    """Repeat a saved violation on today's code. Exits 1 if it is still there.

    This imports and runs the functions that the file names, so replay only files that you trust.
    """
    require_rust_core()
    # `python -m` finds the user's modules in the working directory, and so should `pmwal`.
    sys.path.append(os.getcwd())
    try:
        crashsim.replay(file)
    except crashsim.CrashViolation as violation:
        print(f"Reproduced: {violation}")
        raise typer.Exit(EXIT_FAILED) from None
    except crashsim.CheckError as error:
        raise InputError(f"cannot replay {file}: {error}") from None
    print("Not reproduced: this crash no longer fails. Run the check again to try all the others.")
