"""`sim probe`."""

from typing import Annotated

from typer import Option

from sim.cli import options
from sim.common import flags


def main(
    device: options.Devices = None,
    op: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="On memory: ntstore, clwb (the default). Through a file: fdatasync (the default "
            "on a disk), dsync, direct, read.",
        ),
    ] = None,
    size: Annotated[
        list[str] | None,
        Option(
            metavar="64,4KiB", help="Bytes in each write. Default: 64,256,4KiB; 8KiB on a disk."
        ),
    ] = None,
    threads: Annotated[
        list[str] | None, Option(metavar="1,4", help="Thread counts. Default: 1,4,16.")
    ] = None,
    settings: options.Settings = None,
    seed: flags.Seed = None,
    out: options.Out = None,
) -> None:
    """Simulate a microbenchmark of a device.

    Each thread writes sequentially and waits for every write, with a fence or a sync. ns_per_op is
    the time of one write as a thread sees it; gib_s is the total over all threads.
    """
    from sim.common.terminal import note
    from sim.studies import probe

    axes = {"device": device, "op": op, "size": size, "threads": threads}
    results = probe.run(options.plan_of(axes, settings, seed), out, verbose=True)
    if out is not None:
        note(f"wrote {out}")
    print(probe.table(results))
