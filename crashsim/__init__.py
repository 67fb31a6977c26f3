"""Crash testing for persistent-memory protocols. Start with `check`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crashsim._search.check import check, check_models, replay
    from crashsim._search.report import CrashViolation, Report
    from crashsim._search.sync import Atomic, Condition, Lock
    from crashsim._search.threads import run_threads
    from crashsim._stateful import CrashMachine
    from rust_core import CheckError

__all__ = [
    "Atomic",
    "CheckError",
    "Condition",
    "CrashMachine",
    "CrashViolation",
    "Lock",
    "Report",
    "check",
    "check_models",
    "replay",
    "run_threads",
]

# Names load on first use, so that the command starts quickly and can report a missing Rust core.
_HOMES = {
    "Atomic": "crashsim._search.sync",
    "CheckError": "rust_core",
    "Condition": "crashsim._search.sync",
    "CrashMachine": "crashsim._stateful",
    "CrashViolation": "crashsim._search.report",
    "Lock": "crashsim._search.sync",
    "Report": "crashsim._search.report",
    "check": "crashsim._search.check",
    "check_models": "crashsim._search.check",
    "replay": "crashsim._search.check",
    "run_threads": "crashsim._search.threads",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'crashsim' has no attribute {name!r}")
        import_module("sim.common.install").require_rust_core()
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value

    def __dir__() -> list[str]:
        return __all__
