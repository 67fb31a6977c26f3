"""`sim validate`."""

from typing import Annotated

from typer import Argument, Option

from sim.cli import options
from sim.common import flags


def main(
    sections: Annotated[
        list[str] | None,
        Argument(
            metavar="[SECTION]...",
            help="devices, postgres, patched, optane, engines, A, B, C or D. Default: all.",
        ),
    ] = None,
    points: Annotated[
        bool, Option("--points", help="Print every point, not only the mean errors.")
    ] = False,
    out: options.Out = None,
    jobs: flags.Jobs = None,
) -> None:
    """Print simulated beside measured, for devices, PostgreSQL and published results.

    Each figure is fitted, by construction, predicted or not reproduced.
    A miss is a finding, so the exit code is 0.
    """
    from sim.common import output
    from sim.common.terminal import note
    from sim.validation.sections import run_sections, section_text, tally, to_frame

    if out is not None:
        output.check_path(out)
    found = {}
    for name, findings in run_sections(",".join(sections or ()), jobs):
        found[name] = findings
        print(section_text(name, findings, details=points), flush=True)
    print(tally(found))
    if out is not None:
        output.write(to_frame(found), out)
        note(f"wrote {out}")
