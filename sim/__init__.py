"""Experiments on simulated write-ahead logs.

The public names load on first use, so that `crashsim` and `--help` never wait for pandas or SimPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sim.common.errors import InputError
from sim.common.install import require_models

if TYPE_CHECKING:
    from models.designs import Design
    from models.machine.engine import Lock, Signal
    from models.wal.group_commit import GroupCommit
    from models.wal.segments import Segments
    from sim.config.show import show
    from sim.reporting.results import read_results
    from sim.running.study import sweep
    from sim.studies.predict.run import predict
    from sim.studies.replay.plots import plot_replay_hits, plot_replay_split, plot_replay_time
    from sim.studies.replay.run import replay
    from sim.studies.sweep.plots import (
        plot_latency,
        plot_standby_lag,
        plot_throughput,
        plot_time_split,
        plot_write_amplification,
    )
    from sim.studies.sweep.ranking import rank
    from sim.studies.sweep.report import report
    from sim.studies.sweep.sensitivity_text import sensitivity
    from sim.studies.sweep.verdict import summary
    from sim.validation.sections import validate

# Public name -> its module. No module of `sim` may have one of these names: importing it would
# replace the function.
_EXPORTS = {
    "Design": "models.designs",
    "Lock": "models.machine.engine",
    "Signal": "models.machine.engine",
    "GroupCommit": "models.wal.group_commit",
    "Segments": "models.wal.segments",
    "sweep": "sim.running.study",
    "predict": "sim.studies.predict.run",
    "validate": "sim.validation.sections",
    "read_results": "sim.reporting.results",
    "show": "sim.config.show",
    "rank": "sim.studies.sweep.ranking",
    "summary": "sim.studies.sweep.verdict",
    "sensitivity": "sim.studies.sweep.sensitivity_text",
    "report": "sim.studies.sweep.report",
    "plot_throughput": "sim.studies.sweep.plots",
    "plot_latency": "sim.studies.sweep.plots",
    "plot_time_split": "sim.studies.sweep.plots",
    "plot_write_amplification": "sim.studies.sweep.plots",
    "plot_standby_lag": "sim.studies.sweep.plots",
    "replay": "sim.studies.replay.run",
    "plot_replay_time": "sim.studies.replay.plots",
    "plot_replay_split": "sim.studies.replay.plots",
    "plot_replay_hits": "sim.studies.replay.plots",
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
