"""`sim report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sim.cli import options
from sim.common import flags
from sim.common.terminal import note


def main(
    results: Annotated[
        Path, Argument(metavar="RESULTS", help="What `sweep --out` wrote: CSV, JSON or Parquet.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE.html", help="Default: RESULTS with the suffix .html.")
    ] = None,
    clients: Annotated[
        int | None,
        Option(metavar="N", help="The client count of the verdict. Default: that of the peak."),
    ] = None,
    sensitivity: options.Sensitivity = True,
    jobs: flags.Jobs = None,
    scheduler: flags.Scheduler = None,
    resume: options.Resume = True,
) -> None:
    """Turn a sweep's results into one self-contained HTML file."""
    from sim.running.rebuild import Rebuilder
    from sim.running.runner import open_runner
    from sim.studies.api import read_results, summary, write_report

    frame = read_results(results)
    out = out or results.with_suffix(".html")
    with open_runner(jobs, scheduler, resume=resume, verbose=True) as runner:
        varying = runner if sensitivity else None
        remarks = write_report(frame, out, varying, Rebuilder(results.parent), clients)
    print(summary(frame, clients=clients), *remarks, sep="\n\n")
    note(f"wrote {out}")
