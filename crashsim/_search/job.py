"""The user's functions and options, checked once, in the form that the Rust search reads."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from rust_core import CheckError, InvalidArgument, Region

Program = Callable[[Region], object]
Recover = Callable[[Region, list[Any]], object]
Resume = Callable[[Region, Any], object]

SIGNATURES = {
    "program": ("mem",),
    "recover": ("mem", "acked"),
    "setup": ("mem",),
    "resume": ("mem", "recovered"),
}

_MAX_CAUSE_CHARACTERS = 2000


@dataclass(frozen=True)
class Job:
    program: Program
    recover: Recover
    setup: Program | None
    resume: Resume | None
    size: int
    model: str
    seed: int
    timeout: float | None
    crashes: int = 1
    process_crashes: bool = False
    schedules: int | None = 1
    max_runs: int | None = None
    max_seconds: float | None = None
    #: The newest format that a `Wal` or a `Kv` gets. Only a replay of an older file lowers it.
    log_format: int = 2

    def __post_init__(self) -> None:
        for role, parameters in SIGNATURES.items():
            if getattr(self, role) is not None or role in ("program", "recover"):
                _require_function(role, getattr(self, role), parameters)
        # The region's own errors name what is wrong with a size or a model.
        Region(self.size, self.model)
        _require_positive("crashes", self.crashes, Integral)
        limits = {"schedules": Integral, "max_runs": Integral, "max_seconds": Real, "timeout": Real}
        for name, kind in limits.items():
            if getattr(self, name) is not None:
                _require_positive(name, getattr(self, name), kind)
        if not isinstance(self.seed, Integral):
            raise InvalidArgument(f"seed must be an integer, not {self.seed!r}")

    def check_result(self, role: str, returned: object) -> None:
        """Refuses a result which shows that a function did not run, or meant to reject a state."""
        if role == "recover" and self.resume is not None and not inspect.iscoroutine(returned):
            return  # It is for `resume`.
        refuse_lazy(role, returned)
        # By name, so that NumPy's booleans count too.
        if role == "recover" and type(returned).__name__ in ("bool", "bool_") and not returned:
            raise CheckError(
                "recover returned False. A check takes any return as a pass: raise an "
                "exception, or use `assert`, to reject a state"
            )

    @staticmethod
    def describe(error: BaseException) -> str | None:
        """The message of an error that rejects a state, or None for one that ends the search."""
        # `pytest.fail` is a verdict although it is no Exception; `hypothesis.assume` is not one.
        pytest, hypothesis = sys.modules.get("pytest"), sys.modules.get("hypothesis.errors")
        is_verdict = isinstance(error, (Exception, pytest.fail.Exception) if pytest else Exception)
        if not is_verdict or (hypothesis and isinstance(error, hypothesis.HypothesisException)):
            return None
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
        if len(text) > _MAX_CAUSE_CHARACTERS:
            text = f"{text[:_MAX_CAUSE_CHARACTERS]}..."
        return text.encode(errors="backslashreplace").decode()


def refuse_lazy(role: str, returned: object) -> None:
    if isinstance(returned, (GeneratorType, CoroutineType, AsyncGeneratorType)):
        if isinstance(returned, CoroutineType):
            returned.close()  # or Python would warn of it as well
        raise CheckError(f"{role} returned a generator or a coroutine, whose code never ran")


def _require_function(role: str, function: object, parameters: tuple[str, ...]) -> None:
    wanted = f"{role} must be a function {role}({', '.join(parameters)})"
    if not callable(function):
        raise InvalidArgument(f"{wanted}, not {function!r}")
    lazy = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(is_lazy(function) for is_lazy in lazy):
        raise InvalidArgument(f"{wanted}; calling a generator or a coroutine would run nothing")
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError as error:
        raise InvalidArgument(f"{wanted}: {error}") from None
    except ValueError:
        pass  # A built-in may have no signature.


def _require_positive(name: str, value: Any, kind: type) -> None:
    noun = "a whole number" if kind is Integral else "a number of seconds"
    if not isinstance(value, kind) or not value > 0:  # type: ignore[operator]
        raise InvalidArgument(f"{name} must be {noun} above 0, not {value!r}")
    if kind is Integral and value >= 2**63:  # type: ignore[operator]
        raise InvalidArgument(f"{name} must be below 2**63, not {value!r}")
