"""What works on the results of any study. Only this module asks which study made a table."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from models.machine.engine import DesignError
from models.params import ConfigError
from sim.common import output
from sim.common.errors import InputError
from sim.common.terminal import note
from sim.config.plan import File
from sim.reporting.results import checked, read_frame
from sim.running.rebuild import Rebuilder
from sim.running.runner import Runner, open_runner
from sim.running.study import Study
from sim.studies.replay import sensitivity as replay_sensitivity
from sim.studies.replay import verdict as replay_verdict
from sim.studies.replay.run import REPLAY
from sim.studies.sweep import sensitivity as sweep_sensitivity
from sim.studies.sweep import table as sweep_table
from sim.studies.sweep import verdict as sweep_verdict
from sim.studies.sweep.run import SWEEP


def study_of(results: pd.DataFrame) -> Study:
    return REPLAY if REPLAY.score in results else SWEEP


def read_results(path: File) -> pd.DataFrame:
    """What `sweep` or `replay` wrote as CSV, JSON or Parquet, as the DataFrame that it returns."""
    file = Path(path)
    frame = read_frame(file)
    try:
        return checked(study_of(frame), frame)
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None


def summary(results: pd.DataFrame, *, clients: int | None = None) -> str:
    """The winner, its margin and its bottleneck in words, for each scenario.

    `clients` defaults to the fewest at which the best throughput is within 5% of its peak.
    """
    if study_of(results) is REPLAY:
        return replay_verdict.summary(results)
    return sweep_verdict.summary(results, clients)


def ranking_table(results: pd.DataFrame) -> str:
    """The rankings and verdicts, for the terminal."""
    if study_of(results) is REPLAY:
        return replay_verdict.ranking_table(results)
    return sweep_table.ranking_table(results)


def report(
    results: pd.DataFrame | File,
    out: File,
    *,
    clients: int | None = None,
    sensitivity: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
    resume: bool = True,
) -> None:
    """Write the report on a sweep's DataFrame or file, as `python -m sim report` does."""
    if isinstance(results, pd.DataFrame):
        frame, folder = results, Path()
    else:
        frame, folder = read_results(results), Path(results).parent
    with open_runner(jobs, scheduler, resume=resume, verbose=False) as runner:
        write_report(frame, out, runner if sensitivity else None, Rebuilder(folder), clients)


def write_report(
    results: pd.DataFrame,
    out: File,
    runner: Runner | None,
    rebuilder: Rebuilder,
    clients: int | None = None,
) -> list[str]:
    """Returns what the assumptions could change, in words. Without a `runner`, none is varied."""
    # These load Matplotlib, which nothing else here needs.
    from sim.studies.replay.report import write_report as write_replay
    from sim.studies.sweep.report import write_report as write_sweep

    def attempt(vary: Callable[..., list[Any]], ranking: object) -> list[Any] | str:
        if runner is None:
            return "the sensitivity analysis was turned off"
        try:
            return vary(ranking, runner, rebuilder)
        except (InputError, ConfigError, DesignError) as error:
            note(f"warning: assumed settings were not varied: {error}")
            return str(error)

    output.check_path(out, output.HTML_SUFFIXES)
    if study_of(results) is REPLAY:
        return write_replay(results, out, partial(attempt, replay_sensitivity.vary))
    return write_sweep(results, out, clients, partial(attempt, sweep_sensitivity.vary))
