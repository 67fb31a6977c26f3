"""Experiments on simulated write-ahead logs.

The public names load on first use, so that `crashsim` and `--help` never wait for pandas or SimPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sim.errors import InputError
from sim.install import require_models

if TYPE_CHECKING:
    from models.designs import Design
    from models.machine.engine import Lock, Signal
    from models.wal.group_commit import GroupCommit
    from models.wal.segments import Segments
    from sim.answers.doubts import sensitivity
    from sim.answers.page import report
    from sim.answers.ranking import rank
    from sim.answers.results import read_results
    from sim.answers.words import summary
    from sim.experiment import sweep
    from sim.plots import (
        plot_latency,
        plot_standby_lag,
        plot_throughput,
        plot_time_split,
        plot_write_amplification,
    )
    from sim.prediction_files import predict
    from sim.replaying.experiment import replay
    from sim.replaying.plots import plot_replay_hits, plot_replay_split, plot_replay_time
    from sim.showing import show
    from sim.validation.sections import validate

# Public name -> its module. No module of `sim` may have one of these names: importing it would
# replace the function.
_EXPORTS = {
    "Design": "models.designs",
    "Lock": "models.machine.engine",
    "Signal": "models.machine.engine",
    "GroupCommit": "models.wal.group_commit",
    "Segments": "models.wal.segments",
    "sweep": "sim.experiment",
    "predict": "sim.prediction_files",
    "validate": "sim.validation.sections",
    "read_results": "sim.answers.results",
    "show": "sim.showing",
    "rank": "sim.answers.ranking",
    "summary": "sim.answers.words",
    "sensitivity": "sim.answers.doubts",
    "report": "sim.answers.page",
    "plot_throughput": "sim.plots",
    "plot_latency": "sim.plots",
    "plot_time_split": "sim.plots",
    "plot_write_amplification": "sim.plots",
    "plot_standby_lag": "sim.plots",
    "replay": "sim.replaying.experiment",
    "plot_replay_time": "sim.replaying.plots",
    "plot_replay_split": "sim.replaying.plots",
    "plot_replay_hits": "sim.replaying.plots",
}

__all__ = [
    "Design",
    "GroupCommit",
    "InputError",
    "Lock",
    "Segments",
    "Signal",
    "plot_latency",
    "plot_replay_hits",
    "plot_replay_split",
    "plot_replay_time",
    "plot_standby_lag",
    "plot_throughput",
    "plot_time_split",
    "plot_write_amplification",
    "predict",
    "rank",
    "read_results",
    "replay",
    "report",
    "sensitivity",
    "show",
    "summary",
    "sweep",
    "validate",
]


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    require_models()
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
