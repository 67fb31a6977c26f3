"""Experiments on simulated write-ahead logs.

The public names load on first use, so that `crashsim` and `--help` never wait for pandas or SimPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sim.common.errors import InputError
from sim.common.install import require_models

if TYPE_CHECKING:
    from models.designs import Design, setting
    from models.machine.engine import Lock, Signal
    from models.wal.group_commit import GroupCommit
    from models.wal.segments import Segments
    from sim.config.show import show
    from sim.studies.api import read_results, report, summary
    from sim.studies.cost.run import cost
    from sim.studies.design_check.api import check_design
    from sim.studies.predict.run import predict
    from sim.studies.probe import probe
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
    from sim.studies.sweep.run import sweep
    from sim.studies.sweep.sensitivity_text import sensitivity
    from sim.validation.sections import validate

# The public names, by module. No module of `sim` may have one of these names: importing it would
# replace the function.
_EXPORTS = {
    "models.designs": "Design setting",
    "models.machine.engine": "Lock Signal",
    "models.wal.group_commit": "GroupCommit",
    "models.wal.segments": "Segments",
    "sim.config.show": "show",
    "sim.studies.api": "read_results report summary",
    "sim.studies.design_check.api": "check_design",
    "sim.studies.cost.run": "cost",
    "sim.studies.predict.run": "predict",
    "sim.studies.probe": "probe",
    "sim.studies.replay.plots": "plot_replay_hits plot_replay_split plot_replay_time",
    "sim.studies.replay.run": "replay",
    "sim.studies.sweep.plots": "plot_latency plot_standby_lag plot_throughput plot_time_split "
    "plot_write_amplification",
    "sim.studies.sweep.ranking": "rank",
    "sim.studies.sweep.run": "sweep",
    "sim.studies.sweep.sensitivity_text": "sensitivity",
    "sim.validation.sections": "validate",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

__all__ = [
    "Design",
    "GroupCommit",
    "InputError",
    "Lock",
    "Segments",
    "Signal",
    "check_design",
    "cost",
    "plot_latency",
    "plot_replay_hits",
    "plot_replay_split",
    "plot_replay_time",
    "plot_standby_lag",
    "plot_throughput",
    "plot_time_split",
    "plot_write_amplification",
    "predict",
    "probe",
    "rank",
    "read_results",
    "replay",
    "report",
    "sensitivity",
    "setting",
    "show",
    "summary",
    "sweep",
    "validate",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    require_models()
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
