"""A folder's crash in words: the calls that it lost and kept, and the sync that is missing."""

import os
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from crashsim._programs.file_model import SECTOR_BYTES, Effect, History, Name
from crashsim._programs.file_tiers import Lost, Pending
from crashsim._programs.text import printable

if TYPE_CHECKING:
    from rust_core import _Event, _RecordedFile

_LISTED_CALLS = 8
_LISTED_RANGES = 4
_MAX_PARAGRAPHS = 4
_SHOWN_OUTPUT_CHARS = 40


def describe(
    history: History,
    files: Sequence["_RecordedFile"],
    moment: int,
    pending: Pending,
    lost: Lost,
    is_needed: Callable[[list[Effect]], bool],
) -> str:
    """The advice takes it that the crash was shrunk, so that its last step relies on the loss.

    `is_needed` says whether the failure depends on the survival of one call's effects.
    """
    words = _Words(history.steps, files)
    if moment == 0:
        return (
            "crash: power cut before the program's first call\n\n"
            "nothing was lost: the checker rejects the folder as the program found it."
        )
    lost_calls = _by_call([effect for effect in pending.changes if effect in lost])
    kept_calls = _by_call([effect for effect in pending.changes if effect not in lost])
    lines = [f"crash: power cut after {words.step(moment - 1)}"]
    # Any one of several calls may be enough, so what is not listed may still play a part.
    needed = [call for call in reversed(kept_calls.items()) if is_needed(call[1])]
    lines += words.listed("lost", lost_calls) + words.listed("survived", dict(reversed(needed)))
    if others := len(kept_calls) - len(needed):
        lines.append(
            f"  survived  {others} {'other ' * bool(needed)}unsynced call{'s' * (others > 1)}"
        )
    if any(e.hides in pending.all - lost and e.hides.kind == "garbage" for e in lost if e.hides):
        lines.append("  A sector whose first write was lost holds garbage.")
    advice = [words.advice(effects, moment, kept_calls) for effects in lost_calls.values()]
    if not advice:
        advice = [
            "nothing was lost, so no sync is missing. The checker rejects the state after "
            f"{words.step(moment - 1)}: that step comes too early, or recovery must learn to "
            "finish or undo it."
        ]
    return "\n".join([*lines, "", *list(dict.fromkeys(advice))[:_MAX_PARAGRAPHS]])


def _by_call(effects: list[Effect]) -> dict[int, list[Effect]]:
    return {step: list(group) for step, group in groupby(effects, lambda effect: effect.step)}


class _Words:
    def __init__(self, steps: Sequence["_Event"], files: Sequence["_RecordedFile"]) -> None:
        self._steps, self._files = steps, files

    def step(self, index: int) -> str:
        event = self._steps[index]
        if event.kind == "output":
            text = event.data.decode(errors="replace").strip()[-_SHOWN_OUTPUT_CHARS:]
            what = f"output {text!r}"
        elif event.kind == "mapped_write":
            what = f"store to the mapping of {self._path(event.file)}"
        elif event.name:
            names = " to ".join(self._name(name) for name in (event.name, event.to) if name)
            what = f"{event.call} {'creating' if event.kind == 'create' else 'of'} {names}"
        else:
            what = f"{event.call} of {self._path(event.file)}"
        # A store through a mapping is only seen at the next call.
        near = "before" if event.kind == "mapped_write" else "at"
        return printable(f"the {what} {near} {event.where}" if event.where else f"the {what}")

    def listed(self, fate: str, calls: dict[int, list[Effect]]) -> list[str]:
        skipped = max(0, len(calls) - _LISTED_CALLS)
        lines = [f"  {fate:<8}  {skipped} earlier calls, and:"] if skipped else []
        for step, effects in list(calls.items())[skipped:]:
            lines.append(f"  {fate:<8}  {self.step(step)}{self._parts(step, effects)}")
        return lines

    def advice(self, lost: list[Effect], moment: int, kept: dict[int, list[Effect]]) -> str:
        first = lost[0]
        call, last = self.step(first.step), self.step(moment - 1)
        if first.failed_at < moment:
            return (
                f"failed sync: {self.step(first.failed_at)} failed, and no later sync secures "
                f"{call}. Write the data again before the next sync, or stop and recover."
            )
        if first.step == moment - 1 and first.step in kept:
            if any(effect.kind == "grow" for effect in kept[first.step]):
                return (
                    f"torn append: {call} made the file longer, and not all of its data survived. "
                    "No sync can cure this: recovery must detect a damaged tail and drop it."
                )
            return (
                f"torn write: {call} survived only in part. Only a sector of {SECTOR_BYTES} bytes "
                "is atomic, so no sync can cure this: log the data first, or write a copy and "
                "rename it."
            )
        if first.names:
            directories = sorted({self._path(directory) for directory, _ in first.names})
            cure = "an fsync of the directory " + " and of ".join(directories)
        elif self._steps[first.step].kind == "mapped_write":
            cure = f"an msync or fsync of {self._path(first.file)}"
        else:
            cure = f"an fsync or fdatasync of {self._path(first.file)}"
        return f"missing sync: {call} needs {printable(cure)} before {last}."

    def _parts(self, step: int, effects: list[Effect]) -> str:
        """Which of a call's bytes and lengths these are."""
        event, spans = self._steps[step], list[list[int]]()
        for effect in effects:
            if effect.kind == "data":
                end = min(effect.position + SECTOR_BYTES, event.offset + len(event.data))
                if spans and spans[-1][1] == effect.position:
                    spans[-1][1] = end
                else:
                    spans.append([max(effect.position, event.offset), end])
        ranges = [f"{start}..{end}" for start, end in spans]
        if len(ranges) > _LISTED_RANGES:
            ranges[_LISTED_RANGES:] = ["and more"]
        parts = [f"bytes {', '.join(ranges)}"] if ranges else []
        lengths = [effect.position for effect in effects if effect.kind in ("grow", "truncate")]
        parts += [f"the length {length}" for length in lengths[-1:]]
        return f": {' and '.join(parts)}" if parts else ""

    def _path(self, file: int) -> str:
        # So /proc shows a file that O_TMPFILE made with no name.
        if self._files[file].path.endswith(" (deleted)"):
            for event in self._steps:
                if event.kind == "link" and event.file == file and event.name:
                    return self._name(event.name)
        return f"'{self._files[file].path or '.'}'"

    def _name(self, name: Name) -> str:
        return f"'{os.path.normpath(os.path.join(self._files[name[0]].path, name[1]))}'"
