"""The `pmwal` console script: the commands of `sim` and of `crashsim` under one name."""

from typing import Any, NoReturn

from sim.common.command import run


def app(**arguments: Any) -> None:
    """Built on demand, so that `run` reports a broken installation."""
    from crashsim._commands.app import app as crash_commands
    from sim.cli.app import app as commands

    # Both have a `replay`, so crashsim's is reached through its group.
    commands.add_typer(crash_commands, name="crashsim")
    commands.registered_commands += [
        command
        for command in crash_commands.registered_commands
        if (command.name or getattr(command.callback, "__name__", "")) != "replay"
    ]
    commands.info.help = "Simulate write-ahead logs, and test them against crashes."
    commands(**arguments)


def main() -> NoReturn:
    run(__name__, "pmwal")
