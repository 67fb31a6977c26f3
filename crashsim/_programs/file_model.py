"""What a power cut may leave in a folder: the models `posix`, `ext4` and `ordered`.

A run is a sequence of effects: new contents for one sector, a change of a file's length, or a
change of names. A crash keeps those that are durable, and any others with all that they require,
and applies them in their first order. A sector of 512 bytes is written whole.

posix    Only what was synced is certain.
  1. Sectors, lengths and names survive independently. A length stops at any sector's border.
  2. A change of names is atomic, and requires the earlier changes of the same names.
  3. A sector whose first write was lost holds zeros or garbage; after a durable fallocate, zeros.
  4. fsync and fdatasync of a file secure its data and length, and not its name. Of a directory,
     they secure the names in it; a rename between two needs both. sync secures everything.
  5. msync secures the data in its range; an O_SYNC write, that and the length needed to read it.
  6. After a failed sync, only another write and another sync secure the data that it covered.
ext4     As posix, with `data=ordered` and a journal.
  7. There is no garbage, and a length stops only at a block's border or at the end of a write.
  8. Changes of names, truncations and fallocates form the journal, of which a prefix survives.
  9. Growth by a write, and data in a new block, require the journal so far; it requires neither.
 10. Any sync of a directory secures the journal. A sync of a file secures its creation; fsync,
     also its latest link or rename.
ordered  A prefix of the effects survives, with lengths as in 7, each after its data.
 11. A sync of any kind secures every earlier effect, but for those of rule 6.
"""

import sys
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from rust_core import _Event, _RecordedFile

SECTOR_BYTES = 512
BLOCK_BYTES = 4096
_NEVER = sys.maxsize
_MILESTONE_STEPS = 1024

#: A directory's number, and a name in it.
Name = tuple[int, str]
Kind = Literal["data", "garbage", "grow", "truncate", "name"]


@dataclass(slots=True, eq=False)
class Effect:
    """Garbage is an effect too: it comes just before a sector's first write, and may survive."""

    kind: Kind
    #: The index of the step that issued it.
    step: int
    file: int
    #: The sector's offset, or the length: the new one for `truncate`, the least for `grow`.
    position: int = 0
    data: bytes = b""
    #: The file that each name now leads to, or None.
    names: dict[Name, int | None] | None = None
    requires: Sequence["Effect"] = ()
    #: The sector's or the length's previous effect. This one hides it, so keeping both changes no
    #: image, and the search need not try this one alone.
    hides: "Effect | None" = None
    #: The step that made it durable, and the failed sync that covered it.
    durable_at: int = _NEVER
    failed_at: int = _NEVER


@dataclass
class _File:
    """A file as the running program sees it, and what a sync of it would secure."""

    #: What truncations have left of its first contents.
    initial: bytes
    #: Each length on the way to the present one, with the effect that first reached it.
    lengths: list[tuple[int, Effect | None]]
    sectors: dict[int, bytes] = field(default_factory=dict)
    #: Sectors that the device may hold otherwise, so that writing the same bytes is a change.
    stale: set[int] = field(default_factory=set)
    latest: dict[int, Effect] = field(default_factory=dict)
    dirty: dict[int, Effect] = field(default_factory=dict)
    #: Its other effects that wait for a sync of the whole file; for a directory, its names.
    unsynced: list[Effect] = field(default_factory=list)
    growth: Effect | None = None
    fallocated: list[tuple[range, Effect]] = field(default_factory=list)
    #: What the data of each new block requires.
    blocks: dict[int, Sequence[Effect]] = field(default_factory=dict)
    created: Effect | None = None
    named: Effect | None = None


class History:
    """The effects of a recorded run. At *moment* n, the first n steps have happened."""

    def __init__(
        self,
        model: str,
        files: Sequence["_RecordedFile"],
        names: dict[Name, int],
        events: Iterable["_Event"],
    ) -> None:
        self.effects: list[Effect] = []
        #: The events. A synchronous write is two steps, since it may tear until it returns.
        self.steps: list[_Event] = []
        self._model, self._recorded, self._names = model, files, dict(names)
        self._files: dict[int, _File] = {}
        self._latest_by_name: dict[Name, Effect] = {}
        self._half_synced: set[Effect] = set()
        #: Under ext4, the journal's last entry.
        self._journal: Sequence[Effect] = ()
        #: What is not durable at regular moments, so that no crash has to look at the whole run.
        self._milestones: list[list[Effect]] = [[]]
        for event in events:
            self.steps.append(event)
            self._run(event)

    def pending(self, moment: int) -> dict[Effect, list[Effect]]:
        """What a crash may lose, in order, each with those that must survive if it does."""
        pending: dict[Effect, list[Effect]] = {}
        while len(self._milestones) <= moment // _MILESTONE_STEPS:
            self._milestones.append(self._undurable(len(self._milestones) * _MILESTONE_STEPS))
        for effect in self._undurable(moment):
            needs = [effect.hides] if effect.hides in pending and effect.hides else []
            for earlier in filter(pending.__contains__, effect.requires):
                if earlier.failed_at >= moment:
                    needs.append(earlier)
                else:
                    needs += _past_failed(earlier, moment)
            pending[effect] = needs
        return pending

    def _undurable(self, moment: int) -> list[Effect]:
        last = min(moment // _MILESTONE_STEPS, len(self._milestones) - 1)
        start, stop = (
            bisect_left(self.effects, step, key=lambda effect: effect.step)
            for step in (last * _MILESTONE_STEPS, moment)
        )
        return [
            e for e in self._milestones[last] + self.effects[start:stop] if e.durable_at >= moment
        ]

    def _run(self, event: "_Event") -> None:
        match event.kind:
            case "write" | "mapped_write":
                self._write(event.file, event.offset, event.data)
            case "write_sync":
                self._write(event.file, event.offset, event.data)
                self.steps.append(event)
                self._sync(event)
            case "truncate":
                self._truncate(event.file, event.size_bytes)
            case "allocate":
                self._fallocate(event.file, range(event.offset, event.offset + event.size_bytes))
            case "create" | "link" | "unlink" | "rename" | "exchange":
                self._change_names(event)
            case "fsync" | "fdatasync" | "msync" | "sync":
                self._sync(event)
            case kind:
                assert kind in ("writeback", "output"), f"no rule for {kind}"

    def _file(self, number: int) -> _File:
        if number not in self._files:
            initial = self._recorded[number].data
            self._files[number] = _File(initial, [(len(initial), None)])
        return self._files[number]

    def _issue(self, kind: Kind, file: int, position: int, requires: Sequence[Effect]) -> Effect:
        requires = self.effects[-1:] if self._model == "ordered" else requires
        self.effects.append(Effect(kind, len(self.steps) - 1, file, position, requires=requires))
        return self.effects[-1]

    def _issue_entry(self, kind: Kind, file: int, position: int = 0) -> Effect:
        effect = self._issue(kind, file, position, self._journal)
        if self._model == "ext4":
            self._journal = (effect,)
        return effect

    def _write(self, number: int, offset: int, data: bytes) -> None:
        file, end = self._file(number), offset + len(data)
        for at in range(offset - offset % SECTOR_BYTES, end if data else 0, SECTOR_BYTES):
            start, stop = max(at, offset), min(at + SECTOR_BYTES, end)
            self._write_sector(number, start, data[start - offset : stop - offset])
            may_stop = self._model == "posix" or stop == end or stop % BLOCK_BYTES == 0
            if may_stop and stop > file.lengths[-1][0]:
                growth = self._issue("grow", number, stop, self._journal)
                growth.hides, file.growth = file.growth, growth
                file.lengths.append((stop, growth))
                file.unsynced.append(growth)

    def _write_sector(self, number: int, offset: int, data: bytes) -> None:
        file, within = self._file(number), offset % SECTOR_BYTES
        at = offset - within
        is_first = at not in file.sectors and at >= len(file.initial)
        old = file.sectors.get(at, file.initial[at : at + SECTOR_BYTES]).ljust(SECTOR_BYTES, b"\0")
        new = old[:within] + data + old[within + len(data) :]
        if new == old and not is_first and at not in file.stale:
            return
        file.sectors[at] = new
        file.stale.discard(at)
        allocations = [effect for span, effect in file.fallocated if at in span]
        block = at - at % BLOCK_BYTES
        requires: Sequence[Effect] = ()
        if self._model == "ext4" and block >= len(file.initial):
            requires = file.blocks.setdefault(block, allocations[:1] or self._journal)
        is_zeroed = any(effect.durable_at != _NEVER for effect in allocations)
        may_be_garbage = self._model == "posix" and is_first and not is_zeroed
        kinds: list[Kind] = ["garbage", "data"] if may_be_garbage else ["data"]
        for kind in kinds:
            effect = self._issue(kind, number, at, requires)
            effect.data, effect.hides = new, file.latest.get(at)
            file.latest[at] = file.dirty[at] = effect

    def _truncate(self, number: int, length: int) -> None:
        file, effect = self._file(number), self._issue_entry("truncate", number, length)
        reached = bisect_left(file.lengths, length, key=lambda entry: entry[0])
        is_longer = reached == len(file.lengths)
        file.lengths[reached:] = [(length, effect if is_longer else file.lengths[reached][1])]
        file.unsynced.append(effect)
        file.growth = None
        if is_longer:
            return
        file.initial, file.sectors = file.initial[:length], cut(file.sectors, length)
        file.stale.add(length - length % SECTOR_BYTES)
        file.unsynced += [file.dirty.pop(at) for at in list(file.dirty) if at >= length]
        file.blocks = {block: needs for block, needs in file.blocks.items() if block < length}
        file.fallocated = [(range(r.start, min(r.stop, length)), e) for r, e in file.fallocated]

    def _fallocate(self, number: int, span: range) -> None:
        file, effect = self._file(number), self._issue_entry("grow", number, span.stop)
        file.fallocated.append((span, effect))
        file.unsynced.append(effect)
        if span.stop > file.lengths[-1][0]:
            file.lengths.append((span.stop, effect))

    def _change_names(self, event: "_Event") -> None:
        assert event.name
        names: dict[Name, int | None]
        if event.to:
            other = self._names[event.to] if event.kind == "exchange" else None
            names = {event.name: other, event.to: self._names[event.name]}
        else:
            names = {event.name: None if event.kind == "unlink" else event.file}
        effect = self._issue_entry("name", event.file)
        effect.names = names
        if self._model == "posix":
            effect.requires = [self._latest_by_name[n] for n in names if n in self._latest_by_name]
        for directory in {directory for directory, _ in names}:
            self._file(directory).unsynced.append(effect)
        for name, number in names.items():
            self._latest_by_name[name] = effect
            if number is not None:
                self._names[name], self._file(number).named = number, effect
        if event.kind == "create":
            self._file(event.file).created = effect

    def _sync(self, event: "_Event") -> None:
        if not event.ok:
            self._fail(event)
        elif event.kind == "sync" or self._model == "ordered":
            for file in self._files.values():
                self._secure([*file.dirty.values(), *file.unsynced])
                file.dirty, file.unsynced = {}, []
        elif self._recorded[event.file].kind == "directory":
            self._sync_directory(self._file(event.file))
        else:
            file = self._file(event.file)
            self._secure([file.dirty.pop(at) for at in _covered(file, event)])
            if event.kind == "write_sync":
                end = event.offset + len(event.data)
                self._secure([file.lengths[bisect_left(file.lengths, end, key=lambda e: e[0])][1]])
            elif event.kind != "msync":
                self._secure(file.unsynced)
                file.unsynced = []
                if self._model == "ext4":
                    self._secure([file.named if event.kind == "fsync" else file.created])

    def _sync_directory(self, directory: _File) -> None:
        for effect in directory.unsynced:
            is_across = len({number for number, _ in effect.names or ()}) > 1
            if is_across and effect not in self._half_synced:
                self._half_synced.add(effect)
            else:
                self._secure([effect])
        directory.unsynced = []
        self._secure(self._journal)

    def _fail(self, event: "_Event") -> None:
        """Linux marks the pages clean, so a later sync succeeds without writing them."""
        for file in self._files.values() if event.kind == "sync" else [self._file(event.file)]:
            for at in _covered(file, event):
                file.stale.add(at)
                effect: Effect | None = file.dirty.pop(at)
                while effect and effect.durable_at == effect.failed_at == _NEVER:
                    effect.failed_at, effect = len(self.steps) - 1, effect.hides

    def _secure(self, effects: Iterable[Effect | None]) -> None:
        waiting = list(effects)
        while waiting:
            effect = waiting.pop()
            if effect and effect.durable_at == _NEVER:
                effect.durable_at = len(self.steps) - 1
                waiting += [effect.hides, *(e for e in effect.requires if e.failed_at == _NEVER)]


def cut(sectors: dict[int, bytes], length: int) -> dict[int, bytes]:
    """A file's sectors, by their offsets, after a truncation."""
    return {at: data[: length - at] for at, data in sectors.items() if at < length}


def _covered(file: _File, sync: "_Event") -> list[int]:
    """The offsets of the dirty sectors that a sync writes back."""
    if sync.kind not in ("msync", "write_sync"):
        return list(file.dirty)
    end = sync.offset + (sync.size_bytes if sync.kind == "msync" else len(sync.data))
    return [at for at in file.dirty if sync.offset - SECTOR_BYTES < at < end]


def _past_failed(effect: Effect, moment: int) -> list[Effect]:
    """Under `ordered`, the nearest earlier effect that no failed sync covered, if pending."""
    while effect.failed_at < moment and effect.requires:
        [effect] = effect.requires
    return [effect] if effect.failed_at >= moment <= effect.durable_at else []
