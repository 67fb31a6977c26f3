"""`sim calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def main(
    folder: Annotated[
        Path, Argument(metavar="FOLDER", help="A folder on the device: DAX, tmpfs or a disk.")
    ],
    out: Annotated[
        Path | None,
        Option(metavar="CONFIG.toml", help="Write the config here, and not to standard output."),
    ] = None,
) -> None:
    """Measure this machine, and write a config for `sweep`.

    It times stores, flushes, page faults, writes and syncs in FOLDER, and line transfers and
    wake-ups between cores. It takes under a minute, and leaves nothing in FOLDER.
    """
    from sim.common.install import require_rust_core

    require_rust_core()
    from sim.studies.calibrate.run import calibrate

    print(calibrate(folder, out))
