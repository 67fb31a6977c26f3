"""`sim observe`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def main(
    # A list, or an unquoted `password=...` would be repeated in the error about extra arguments.
    conninfo: Annotated[
        list[str],
        Argument(metavar="CONNINFO", help='As for psql: a database, "host=... user=..." or a URI.'),
    ],
    seconds: Annotated[float, Option(metavar="N", help="How long to watch: 3 to 3600.")] = 60,
    out: Annotated[
        Path | None,
        Option(metavar="CONFIG.toml", help="Write the config here, and not to standard output."),
    ] = None,
    waldump: Annotated[
        Path | None,
        Option(metavar="LISTING", help="pg_waldump's output for this load, for its real records."),
    ] = None,
    cores: Annotated[
        int | None,
        Option(metavar="N", min=1, max=4096, help="The server's cores, if it is not this machine."),
    ] = None,
    loop: Annotated[
        str | None,
        Option(
            metavar="open|closed",
            help="Whether clients send at a fixed rate, or again as soon as they have an answer. "
            "By default it is told from their idle time.",
        ),
    ] = None,
) -> None:
    """Watch a running PostgreSQL, and write a config for `sweep` that is fitted to it.

    It reads the statistics views of PostgreSQL 14 to 18, as a role with pg_monitor. It changes
    nothing, and neither saves nor prints a password.
    """
    from sim.common.install import require_extra

    for module in ("psycopg", "psutil"):
        require_extra(module, "postgres", "observe")
    from sim.studies.observe.run import observe

    print(observe(" ".join(conninfo), seconds, out, waldump, cores, loop))
