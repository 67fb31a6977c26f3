"""The crash check of a sweep's point."""

from dataclasses import asdict
from typing import Any, Literal, NamedTuple

import crashsim
from models.designs import DESIGNS, Design
from models.recording.run import restarted, small
from models.settings.config import Config
from sim.studies.design_check.search import Search


class Verdict(NamedTuple):
    """`text` says what was covered, or what is wrong and how to cure it."""

    status: Literal["safe", "unsafe", "unchecked", "not durable"]
    text: str


def check_key(config: Config) -> dict[str, Any]:
    """All of a point, apart from its design, that its verdict depends on."""
    checked = small(config)
    return {
        "device": checked.device.kind,
        "wal": asdict(checked.wal),
        "aio": asdict(checked.aio),
        "design": dict(checked.design_settings),
    }


def verdict(design: type[Design], config: Config) -> Verdict:
    """A design that fails with an error of its own is `unchecked`."""
    if not is_durable(design, config):
        return Verdict("not durable", f"{design.__name__} does not promise durable commits")
    try:
        return Verdict("safe", str(Search(design, config, seed=0).run(default_runs(design))))
    except crashsim.CrashViolation as violation:
        return Verdict("unsafe", str(violation))
    except crashsim.CheckError as error:
        return Verdict("unchecked", str(error))


def default_runs(design: type[Design]) -> int:
    """Every first sweep pays for the built-in designs, which the tests check at length."""
    return 24 if design in DESIGNS.values() else 100


def is_durable(design: type[Design], config: Config) -> bool:
    """An instance may decide that, from its settings."""
    try:
        return bool(restarted(design, config, 1).durable)
    except Exception:
        return True  # The search meets the same error, and reports it.
