"""`sim predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sim.common import flags


def main(
    runs: Annotated[Path, Argument(metavar="RUNS.csv", help="pgbench runs, measured and wanted.")],
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write all rows, with empty cells filled in.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="CONFIG.toml", help="Write the fit as a config for `sweep`.")
    ] = None,
    jobs: flags.Jobs = None,
) -> None:
    """Fit the host to your pgbench runs, and predict others.

    RUNS.csv has the columns workload, scale, cores, sync_us, commit_delay_us, clients, tps and
    commits_per_sync. Rows with a tps are measurements of stock PostgreSQL; the rest are predicted.
    """
    from sim.studies.predict.run import predict_command

    print(predict_command(runs, out, save, jobs))
