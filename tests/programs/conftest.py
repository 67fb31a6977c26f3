import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from rust_core import _why_not_recordable
from sim.common.command import run

ROOT = Path(__file__).parents[2]


class Ended(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs `python -m crashsim` in this process."""

    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            run("crashsim._commands.app", "python -m crashsim", list(map(str, arguments)))
        return Ended(ended.value.code, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def recordable():
    if reason := _why_not_recordable():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def cc(recordable, tmp_path_factory):
    """Compiles a C file, whose path is taken from the repository's root."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")

    def compile_c(source, *flags):
        program = tmp_path_factory.mktemp("cc") / Path(source).stem
        subprocess.run(["cc", "-g", "-o", program, ROOT / source, *flags], check=True)
        return program

    return compile_c


@pytest.fixture(scope="session")
def calls(cc):
    """A static program that makes the file calls in its arguments."""
    return cc("tests/data/programs/calls.c", "-static")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "db").mkdir()
    return tmp_path / "db"
