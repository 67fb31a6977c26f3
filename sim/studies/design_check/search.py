"""Searches the recordings of one design, and reports what was covered or what broke."""

import linecache
import os
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

import crashsim
from crashsim._search import drawing
from crashsim._search.report import _shorten
from models.designs import Design
from models.machine.engine import DesignError
from models.params import ConfigError
from models.recording.events import Event, Recording
from models.recording.run import record, restarted
from models.settings.config import Config
from rust_core import Region
from sim.studies.design_check.advice import Advice, advise
from sim.studies.design_check.cells import STORES
from sim.studies.design_check.coverage import unreached
from sim.studies.design_check.image import Image, NeedsShortLog, NeedsTears
from sim.studies.design_check.promise import Broken, Promise
from sim.studies.design_check.replay import Replay

#: Recoveries for one recording. A count, so that a verdict does not depend on the machine's speed.
_MAX_RECOVERIES = 50_000
#: Errors of `recover` that are slips in its code, and say nothing of the state that it was given.
_SLIPS = (DesignError, NameError, AttributeError, TypeError)
_ABSTRACT = "Records are abstract: this proves the protocol, not a byte format."
_KINDS = {"pmem": "PMEM", "block": "a block device"}


class DesignViolation(crashsim.CrashViolation):
    """A crash after which a design breaks its promise."""

    def save(self, path: str | os.PathLike[str]) -> None:
        raise crashsim.CheckError("a design's violation is not saved: the same call repeats it")

    def _repr_html_(self) -> str:
        return f'<pre style="white-space:pre-wrap">{escape(str(self))}</pre>'

    def _render_traceback_(self) -> list[str]:
        return repr(self).splitlines()


@dataclass
class Search:
    """The check of one design with one combination of settings."""

    design: type[Design]
    config: Config
    seed: int
    _torn: bool = False
    _short: bool = False
    _searched: list[tuple[Recording, crashsim.Report]] = field(default_factory=list)

    def run(self, runs: int) -> crashsim.Report:
        """Raises `CrashViolation`, or `CheckError` if there can be no verdict."""
        __tracebackhide__ = True
        while (number := len(self._searched)) < runs:
            recording = record(self.design, self.config, number, self.seed, short=self._short)
            try:
                if recording.events:
                    self._searched.append((recording, self._search(recording)))
            except NeedsTears:
                self._torn = True
                continue
            except NeedsShortLog:
                self._short = True
                continue
            if recording.error:
                raise self._no_verdict(recording.error, recording) from recording.error
        return self._report()

    def _search(self, recording: Recording) -> crashsim.Report:
        __tracebackhide__ = True
        recover = getattr(restarted(self.design, self.config, recording.clients), "recover", None)
        replay = Replay(recording, metadata=recover is not None, torn=self._torn)
        promise = Promise(replay, recover)

        def hold(mem: Region, acked: list[Any]) -> None:
            promise.hold(Image(replay, mem, short=self._short), len(acked))

        try:
            report = crashsim.check(
                *(replay.program, hold, replay.size_bytes, "word", replay.setup),
                max_runs=_MAX_RECOVERIES,
                max_seconds=None,
            )
        except crashsim.CrashViolation as violation:
            cause, acks = violation.__cause__, len(violation.acked)
        else:
            if not (report.exhaustive or self._short):
                raise NeedsShortLog
            if not report.exhaustive:
                raise crashsim.CheckError(
                    f"{self._subject()} is unchecked: `recover` tells apart over "
                    f"{_MAX_RECOVERIES:,} states of one run. A sample of them showed no violation"
                )
            return report
        assert cause
        if isinstance(cause, _SLIPS):
            raise self._no_verdict(cause, recording) from cause
        raise self._violation(replay, cause, acks) from None if isinstance(cause, Broken) else cause

    def _violation(self, replay: Replay, cause: BaseException, acks: int) -> DesignViolation:
        if isinstance(cause, Broken):
            problem, advice = str(cause), advise(replay, cause)
        else:
            problem = f"recover failed: {_describe(cause)}"
            advice = Advice("recovery failed: `recover` must cope with every state a crash leaves.")
        named = sorted({e.at: e for e in advice.events}.values(), key=lambda event: event.at)
        clients = replay.recording.clients
        lines = [
            f"{self._subject()} is unsafe: {problem}",
            "",
            f"in a run with {clients} client{'s' * (clients > 1)}:",
            *(line for event in named for line in _listed(event)),
            "",
            advice.text,
        ]
        violation = DesignViolation(_shorten("\n".join(lines)))
        violation.model, violation.crashes, violation.advice = "word", 1, [_shorten(advice.text)]
        violation.acked = [ack.own[-1] for ack in replay.acks[:acks]]
        seen = list(cause.seen.values()) if isinstance(cause, Broken) else []
        stores = [event for event in named if event.kind in STORES]
        violation.lost = [_as_crashsim(event) for event in stores if event not in seen]
        violation.survived = [_as_crashsim(event) for event in stores if event in seen]
        return violation

    def _no_verdict(self, error: BaseException, recording: Recording) -> crashsim.CheckError:
        return crashsim.CheckError(
            f"{self._subject()} is unchecked: a run with clients={recording.clients}, random "
            f"delays and records of random sizes failed: {_describe(error)}"
        )

    def _subject(self) -> str:
        return f"{self.design.__name__} on {_KINDS[self.config.device.kind]}"

    def _report(self) -> crashsim.Report:
        recordings, reports = zip(*self._searched, strict=True)
        if not hasattr(self.design, "recover") and (store := _metadata_store(recordings)):
            raise crashsim.CheckError(
                f"{self._subject()} is unchecked: it stores metadata at {_shorten(store.source)}, "
                "and has no `recover` to say what that means after a crash. Give the store a "
                "`value=`, and define `recover(self, image)`"
            )
        points = sum(report.crash_points for report in reports)
        commits = sum(e.kind == "ack" for recording in recordings for e in recording.events)
        largest = max(each.end - each.start for r in recordings for each in r.records)
        text = (
            f"{self._subject()}: no violation in any state at {points:,} crash "
            f"points of {len(reports)} runs, with {commits:,} commits by up to "
            f"{max(r.clients for r in recordings)} clients and records of up to {largest:,} "
            f"bytes. The runs are a sample of the timings. {_ABSTRACT}"
        )
        warnings = [
            f"no run reached the {name} at {_shorten(source)}, so it is not checked"
            for name, source in unreached(self.design, recordings)
        ]
        text += "".join(f"\nwarning: {warning}" for warning in warnings)
        return replace(combined(reports, text), warnings=warnings)


def combined(reports: Sequence[crashsim.Report], text: str) -> crashsim.Report:
    """The totals. Each run is one schedule, and other timings would give others."""
    sums = ("runs", "images", "total_images", "crash_points", "schedules", "seconds")
    totals: dict[str, Any] = {name: sum(getattr(r, name) for r in reports) for name in sums}
    return replace(
        reports[0],
        **totals,
        exhaustive=False,
        bound=f"every state of {totals['schedules']} recorded runs",
        all_schedules=False,
        assumptions=[_ABSTRACT],
        warnings=[],
        useless=[],
        _text=text,
    )


def _describe(error: BaseException) -> str:
    """An error in one line, with the last line of the design that it passed through."""
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [
        f"{f.f_code.co_filename}:{n}"
        for f, n in frames
        if isinstance(f.f_locals.get("self"), Design)
        and not f.f_globals.get("__name__", "").startswith("models.")
    ]
    kind = "" if isinstance(error, ConfigError) else f"{type(error).__name__}: "
    return _shorten(f"{kind}{error}".removesuffix(": ") + (f", at {own[-1]}" if own else ""))


def _metadata_store(recordings: tuple[Recording, ...]) -> Event | None:
    stores = ((r, event) for r in recordings for event in r.events if event.kind in STORES)
    return next((e for r, e in stores if e.start < e.end <= r.logs[0][0]), None)


def _as_crashsim(event: Event) -> drawing.Event:
    """Its thread is the client's number, or -1 for a background process."""
    number = event.process.removeprefix("client ")
    place = event.start, event.end - event.start, _shorten(event.source)
    return drawing.Event(event.kind, int(number) if number.isdigit() else -1, *place, 0, [], [])


def _listed(event: Event) -> list[str]:
    what = {"ack": "commit returns", "synced": "sync completes"}.get(event.kind, event.kind)
    if event.value is not None:
        what += f" of the value {event.value}"
    elif event.start < event.end:
        what += f" of {event.end - event.start} bytes"
    file, _, line = event.source.rpartition(":")
    code = linecache.getline(file, int(line)).strip() if line.isdigit() else ""
    head = f"  {event.at.time_ns / 1000:9.3f} us  {event.process}: {what}, at {event.source}"
    return [head, " " * 18 + code] if code else [head]
