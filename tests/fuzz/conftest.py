from typing import NamedTuple

import pytest

from sim.common.command import run


class Ended(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs `python -m crashsim` in this process."""

    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            run(
                "crashsim._commands.app",
                "python -m crashsim",
                [str(argument) for argument in arguments],
            )
        return Ended(ended.value.code, *capsys.readouterr())

    return call
