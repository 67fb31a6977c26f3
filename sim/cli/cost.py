"""`sim cost`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sim.cli import options

_MAX_COMPUTE_NS = 3600e9


def main(
    recording: Annotated[
        Path, Argument(metavar="RECORDING", help="What `python -m crashsim run --save` wrote.")
    ],
    device: options.Devices = None,
    settings: options.Settings = None,
    compute: Annotated[
        str, Option(metavar="TIME", help="The program's own computing for each acknowledgement.")
    ] = "0",
    by: Annotated[
        str, Option(metavar="device|ack|source", help="What each row of --out stands for.")
    ] = "device",
    out: options.Out = None,
) -> None:
    """Price a recorded program on simulated devices.

    It charges each store, flush, fence, write and sync to the device, and shows which source lines
    take the time. Each line of standard output counts as an acknowledgement.
    """
    from sim.common.install import require_rust_core

    require_rust_core()
    from sim.common import output
    from sim.common.errors import InputError
    from sim.common.terminal import note
    from sim.common.units import parse_time_ns
    from sim.studies.cost import run, tables, text
    from sim.studies.cost.recording import read_recording

    run.check_grouping(by)
    if by != "device" and out is None:
        raise InputError(f"--by {by} chooses the rows of --out; give that too")
    compute_ns = parse_time_ns(compute, "--compute")
    if not 0 <= compute_ns <= _MAX_COMPUTE_NS:
        raise InputError(f"--compute is {compute!r}, expected 0 to 1h")
    setups = run.load_devices(options.plan_of({"device": device}, settings, seed=None))
    if out is not None:
        output.check_path(out)
        devices = (path for setup in setups for path in setup.parts["device"].files)
        output.check_distinct([out], [recording, *devices])
    recorded = read_recording(recording, round(compute_ns))
    priced = run.price_on(setups, recorded.operations, recorded.file_bytes)
    if out is not None:
        output.write(tables.TABLES[by](priced), out)
        note(f"wrote {out}")
    print(text.summary(priced, recorded.notes))
