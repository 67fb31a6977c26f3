"""Flags that `sim` and `crashsim` share."""

from typing import Annotated

from typer import Option

Seed = Annotated[int | None, Option(metavar="S", help="Seed of all randomness. Default: 0.")]
Jobs = Annotated[int | None, Option(metavar="N", help="Processes. Default: one for each core.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster, not on this machine.")
]
