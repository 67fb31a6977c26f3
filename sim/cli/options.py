"""Flags that mean the same in several commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from sim.config.plan import Plan

Config = Annotated[
    str | None,
    Argument(metavar="CONFIG.toml", help="A config file or a shipped one. Flags override it."),
]
Devices = Annotated[
    list[str] | None,
    Option(
        "--device",
        metavar="D,...",
        help="Profiles, TOML files, pg_test_fsync's output (FILE or FILE:ROW), or fio's output "
        "(FILE, A+B or a folder).",
    ),
]
Workloads = Annotated[
    list[str] | None,
    Option(
        "--workload",
        metavar="W,...",
        help="tpcb (the default), insert-1k, bulk-load, TOML files, or pg_waldump's output.",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=V1,V2",
        help="Set or sweep a setting, such as wal.commit_delay=0,100us. `show` prints them all.",
    ),
]
Replications = Annotated[
    int | None, Option(metavar="N", help="Independent runs of each point. Default: 4.")
]
Out = Annotated[
    Path | None, Option(metavar="FILE", help="Write the results as .csv, .json or .parquet.")
]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Also write the report, with its charts.")
]
Timeline = Annotated[
    Path | None, Option(metavar="FILE.json", help="Write a timeline that Perfetto opens.")
]
Resume = Annotated[bool, Option(help="Reuse the simulations that earlier runs finished.")]
Sensitivity = Annotated[
    bool, Option(help="In the report, vary each assumed setting over its plausible range.")
]


def plan_of(
    axes: dict[str, list[str] | None],
    settings: list[str] | None,
    seed: int | None,
    replications: int | None = None,
) -> "Plan":
    """What the flags ask for. That of an axis is comma-separated, and may be repeated."""
    from sim.config.plan import from_arguments, items, parse_set

    joined = {
        axis: [item for flag in flags for item in items(flag, f"--{axis}")]
        for axis, flags in axes.items()
        if flags
    }
    return from_arguments(joined, parse_set(settings or ()), seed, replications)
