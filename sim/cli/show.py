"""`sim show`."""

from typing import Annotated

from typer import Argument, Option

from sim.cli import options


def main(
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="NAME_OR_FILE...",
            help="A device, a workload or one of each; or a design or a config.",
        ),
    ] = None,
    device: Annotated[str | None, Option(metavar="D", help="A profile or a file.")] = None,
    workload: Annotated[str | None, Option(metavar="W", help="A workload or a file.")] = None,
    settings: options.Settings = None,
) -> None:
    """Print settings and their origins as editable TOML.

    The output works as CONFIG.toml, and after --device or --workload. With no arguments, it holds
    every setting and its default.
    """
    from sim.config.plan import parse_set
    from sim.config.show import show

    text = show(*names or (), device=device, workload=workload, settings=parse_set(settings or ()))
    print(text, end="")
