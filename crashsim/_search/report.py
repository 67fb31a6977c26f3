"""What a check returns or raises."""

import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from crashsim._search import drawing, saved
from crashsim._search.drawing import Event
from crashsim._search.job import Job
from sim.common.errors import InputError

# Its frames lie between a `CrashMachine`'s error and the user's code.
_MACHINE_FILE = str(Path(__file__).parents[1] / "_stateful.py")


class Useless(NamedTuple):
    """A call site whose flush wrote nothing back, or whose fence had nothing to wait for."""

    operation: str
    source: str
    useless: int
    calls: int

    def __str__(self) -> str:
        how_often = f"{self.useless} of {self.calls} calls"
        return f"the {self.operation} at {self.source} did nothing in {how_often}"


@dataclass(frozen=True, repr=False)
class Report:
    """What a check that found nothing has covered. It prints as its verdict."""

    model: str
    exhaustive: bool
    assumptions: list[str]
    warnings: list[str]
    useless: list[Useless]
    runs: int
    images: int
    total_images: int
    crash_points: int
    crashes: int
    schedules: int
    all_schedules: bool
    all_states: bool
    seconds: float = field(compare=False)
    _text: str
    bound: str = ""

    def __repr__(self) -> str:
        return self._text


def report_from(fields: dict[str, Any]) -> Report:
    useless = [Useless(kind, _shorten(at), *counts) for kind, at, *counts in fields["useless"]]
    warnings = [_shorten(text) for text in fields["warnings"]]
    text = _shorten(fields["_text"])
    if sys.flags.optimize:
        warnings.append("Python runs with -O, so an `assert` in recovery may have checked nothing")
        text += f"\nwarning: {warnings[-1]}"
    shown: dict[str, Any] = {"useless": useless, "warnings": warnings, "_text": text}
    return Report(**fields | shown)


class CrashViolation(AssertionError):
    """Recovery rejected a state that a crash can leave. It prints as a report; Jupyter draws it.

    `lost` and `survived` are the stores that were in flight, each with its `kind`, `thread`,
    `offset`, `size` and `source`. `advice` says what to change. `__cause__` is recovery's error.
    """

    _is_drawn = False

    def __init__(self, *args: object, fields: dict[str, Any] | None = None) -> None:
        super().__init__(*args)
        if fields is not None:  # pickle passes only `args`, and restores the attributes itself
            self.__cause__, self._record = fields["cause"], fields["record"]
            self.model: str = fields["model"]
            self.acked: list[Any] = fields["acked"]
            self.advice = [_shorten(paragraph) for paragraph in fields["advice"]]
            events: list[Event] = fields["events"]
            self._events = [event._replace(source=_shorten(event.source)) for event in events]
            self.lost = [event for event in self._events if event.lost_words]
            self.survived = [event for event in self._events if event.survived_words]
            self._power_cuts = [is_power for _, is_power, _ in fields["case"][1]]
            self.crashes = len(self._power_cuts)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the small file that `crashsim.replay` and `python -m crashsim replay` reproduce."""
        if self._record is None:
            raise InputError("a machine's failure is replayed by Hypothesis, and cannot be saved")
        saved.write(Path(path), self._record)

    def __repr__(self) -> str:
        return f"CrashViolation: {self}"

    def _repr_html_(self) -> str:
        return drawing.page(str(self), self._events, self._power_cuts)

    def _render_traceback_(self) -> list[str]:
        """IPython calls this for an uncaught exception: draw it, in place of our own frames."""
        if not self._is_drawn:  # IPython asks a second time, for its history
            self._is_drawn = True
            shown = {"text/html": drawing.picture(self._events, self._power_cuts)}
            import_module("IPython.display").display(shown, raw=True)
        return repr(self).splitlines()


CrashViolation.__module__ = Report.__module__ = "crashsim"


def violation_from(fields: dict[str, Any], job: Job | None) -> CrashViolation:
    """`job` is None for a failure of a `CrashMachine`."""
    events = [Event(*event) for event in fields["events"]]
    text = _shorten(_with_code(fields["text"], {e.source for e in events}, fields["cause"]))
    record = job and saved.record(job, fields["case"], text)
    return CrashViolation(text, fields=fields | {"events": events, "record": record})


def _with_code(text: str, sources: Iterable[str], cause: BaseException) -> str:
    """Adds the code of each listed store, and the line at which recovery failed."""
    for source in sources:
        file, _, line = source.rpartition(" (from ")[2].rstrip(")").rpartition(":")
        code = linecache.getline(file, int(line)).strip() if line.isdigit() else ""
        if code:
            row = rf"(?m)^(  (?:lost|survived) .* at {re.escape(source)})$"
            text = re.sub(row, r"\1\n" + " " * 14 + code.replace("\\", r"\\"), text)
    frames = [f for f in traceback.extract_tb(cause.__traceback__) if f.filename != _MACHINE_FILE]
    if not frames:
        return text
    where = f"\n  at {frames[0].filename}:{frames[0].lineno}:  {frames[0].line or ''}".rstrip()
    return text.replace("\n\ncrash 1: ", f"{where}\n\ncrash 1: ", 1)


def _shorten(text: str) -> str:
    """Names files from the working directory, and notebook cells by their number."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    for file, number in getattr(getattr(shell, "compile", None), "_filename_map", {}).items():
        text = text.replace(f"{file}:", f"In[{number}]:")
    here = re.escape(os.path.join(os.getcwd(), ""))
    return re.sub(rf"(^|\bat |\(from ){here}" if len(Path.cwd().parts) > 1 else "^()", r"\1", text)


@dataclass(frozen=True, repr=False)
class Comparison:
    """A check under each model. `relies_on` is the one that promises least of those that pass."""

    results: dict[str, Report | CrashViolation]
    relies_on: str

    def __repr__(self) -> str:
        meaning = {
            "word": "needs only what x86 promises",
            "line": "needs a cache line's stores to persist in order, which x86 does not promise",
            "eadr": "needs caches that are flushed when power fails",
        }
        rows = [f"relies on {self.relies_on}: it {meaning[self.relies_on]}"]
        for model, result in self.results.items():
            verdict = result if isinstance(result, Report) else f"FAILS: {result.advice[0]}"
            rows.append(f"  {model}  {verdict}".replace("\n", "\n        "))
        return "\n".join(rows)
