import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from models.designs import DESIGNS
from sim.common.command import run
from sim.studies.sweep import crash_check

ROOT = Path(__file__).parents[2]
VERDICTS = {}


class Finished(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def own_folder_and_cache(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def each_design_is_checked_once(monkeypatch):
    """Each test has an empty cache, but need not crash a built-in design in this process again."""
    check = crash_check.verdict

    def remembered(design, config):
        if config.design not in DESIGNS:
            return check(design, config)
        key = design, str(crash_check.check_key(config))
        if key not in VERDICTS:
            VERDICTS[key] = check(design, config)
        return VERDICTS[key]

    monkeypatch.setattr(crash_check, "verdict", remembered)


@pytest.fixture
def cli(capsys):
    """Runs `python -m sim` in this process. The arguments are split at spaces."""

    def call(line, *more):
        with pytest.raises(SystemExit) as stop:
            run("sim.cli.app", "sim", [*line.split(), *map(str, more)])
        return Finished(stop.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def python():
    def call(*arguments):
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        return Finished(done.returncode, done.stdout, done.stderr)

    return call


@pytest.fixture
def quick():
    """`sim.sweep` with short runs in this process."""
    import sim

    def call(config=None, settings=(), **arguments):
        defaults = {"design": "stock", "clients": 2, "replications": 2, "jobs": 1, "quiet": True}
        short = {"run.transactions": 40, "run.warmup": 4, **dict(settings)}
        return sim.sweep(config, settings=short, **defaults | arguments)

    return call


@pytest.fixture
def design_file():
    """Writes a design that fences once for each commit, after the statement `first`."""

    def write(name="mine.py", first="pass", top=""):
        Path(name).write_text(
            f"""
import os, time
from sim import Design
{top}

class Mine(Design):
    needs_pmem = True

    def __init__(self, log):
        super().__init__(log)
        self.started = False
        self.clients = log.config.clients

    def insert(self, ctx, size_bytes):
        start, end = yield from self.log.begin_insert(ctx, size_bytes)
        ctx.store(start, end)
        ctx.persist(start, end)
        self.log.end_insert(ctx)
        return end

    def commit(self, ctx, position):
        {first}
        self.started = True
        yield from self.log.wait_for_inserts(ctx, position)
        yield from ctx.fence()
"""
        )
        return name

    return write
