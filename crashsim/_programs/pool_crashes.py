"""The images that a crash could leave at any point of a pool's recording or store log."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, count
from random import Random
from typing import TYPE_CHECKING

from crashsim._programs.crashes import Image, Tier, spread
from crashsim._programs.shrink import TRIED_SURVIVORS, first_failing, least_failing
from crashsim._programs.text import printable
from crashsim._programs.tree import File, Node
from rust_core import (
    Region,
    _crash_points,
    _explain,
    _keep_history,
    _may_leave,
    _record,
    _tier_states,
    _tiers_bound,
)

if TYPE_CHECKING:
    from rust_core import _Recording

LINE_BYTES = 64
_WORD_BYTES, _PAGE_BYTES = 8, 4096
#: The emulator's tiers with one stray beside none and all; and those with one anywhere or two.
_FIRST_TIERS, _ALL_TIERS = 4, 10
_MAX_BATCH = 4096
_UNDO_LOG_HINT = (
    "If that store is in a libpmemobj transaction, its range lacks a pmemobj_tx_add_range, which "
    "has it undone after a crash and flushed at the commit."
)
#: The emulator's names for the recorder's events, where they differ.
_KINDS = {"clwb": "flush", "clflushopt": "flush", "locked": "cas", "output": "ack"}
_STORES = ("store", "ntstore")
_FLUSHES = ("flush", "clflush")

#: Words of an image, each after its offset.
_Words = list[tuple[int, bytes]]


@dataclass(frozen=True, slots=True)
class Operation:
    """A store, flush, fence or acknowledgement, under the emulator's name for it."""

    kind: str
    #: Where it came from: a source line, or a record of a store log.
    label: str
    offset: int = 0
    size_bytes: int = 0
    #: What is stored or acknowledged.
    data: bytes | None = None
    thread: int = 0


def operations_of(recording: "_Recording") -> list[Operation]:
    operations = []
    for event in recording.events():
        kind, data = _KINDS.get(event.kind, event.kind), event.data
        label = printable(event.where) or "an unknown place"
        size_bytes = len(data) if kind in _STORES else event.size_bytes if kind in _FLUSHES else 0
        operations.append(Operation(kind, label, event.offset, size_bytes, data, event.thread))
    return operations


class PoolCrashes:
    """Operations, run on the emulator from the pool that the program started with.

    Only the lines that are stored to are emulated, side by side, so that listing images costs the
    same in a pool of any size. An image's state is those lines.
    """

    def __init__(self, operations: list[Operation], initial: File, model: str) -> None:
        self._operations, self._initial, self._model = operations, initial, model
        stores = (op for op in operations if op.kind in _STORES)
        self._lines = sorted({line for op in stores for line in _lines_of(op)})
        self._start = self._pack(initial.base)
        self._region, ack_clocks = _run(map(self._packed, operations), self._start, model)
        acks = [op.data or b"" for op in operations if op.kind == "ack"]
        self.output, self._ack_clocks, self._acked_bytes = b"".join(acks), ack_clocks, [0]
        for ack in acks:
            self._acked_bytes.append(self._acked_bytes[-1] + len(ack))
        #: Each crash point's clock, and its number of images.
        self._points = dict(_crash_points(self._region))
        self._clocks = list(self._points)
        self.crash_points = len(self._points)
        #: Whether the pool ends as it began, as it does if the image was copied after the run.
        self.ends_unchanged = self.final().state == self._start
        self.changes_nothing = self.ends_unchanged and all(
            images == 1 and self._newest(clock).state == self._start
            for clock, images in self._points.items()
        )

    def _pack(self, whole: bytes) -> bytes:
        # One more line takes the flushes of all others, which must still count on the clock.
        packed = b"".join(whole[line : line + LINE_BYTES] for line in self._lines)
        return packed.ljust((len(self._lines) + 1) * LINE_BYTES, b"\0")

    def _place(self, offset: int) -> int:
        """Where a byte of a line that is stored to lies among the packed lines."""
        return bisect_right(self._lines, offset - LINE_BYTES) * LINE_BYTES + offset % LINE_BYTES

    def _packed(self, op: Operation) -> Operation:
        if op.kind in _STORES:
            return replace(op, offset=self._place(op.offset))
        if op.kind not in _FLUSHES:
            return replace(op, offset=0)
        first = self._place(op.offset) // LINE_BYTES
        lines = bisect_left(self._lines, op.offset + op.size_bytes) - first
        first = first if lines else len(self._lines)
        return replace(op, offset=first * LINE_BYTES, size_bytes=max(lines, 1) * LINE_BYTES)

    def _image(self, clock: int, packed: bytes) -> Image[bytes]:
        acked_bytes = self._acked_bytes[bisect_right(self._ack_clocks, clock)]
        return Image(clock, acked_bytes, hashlib.sha256(packed).digest(), packed)

    def _newest(self, clock: int) -> Image[bytes]:
        return self._image(clock, self._region.rewind(clock).load(0, len(self._start)))

    def most_images(self, limit: int) -> int:
        return min(sum(self._points.values()), limit)

    def final(self) -> Image[bytes]:
        return self._newest(self._region.clock)

    def _oldest(self, clock: int) -> Image[bytes]:
        """The first prefix of the pending stores is the empty one."""
        return next(self._of_tier(0, clock))

    def tiers(self, limit: int, rng: Random) -> Iterator[Tier[bytes]]:
        clocks = spread(self._clocks, rng)

        def at_each(images: Callable[[int], Iterable[Image[bytes]]]) -> Iterator[Image[bytes]]:
            return chain.from_iterable(map(images, clocks))

        extremes = at_each(lambda clock: [self._oldest(clock), self._newest(clock)])
        yield Tier("all pending stores kept, or all lost", extremes)
        yield Tier(
            "one line lost or surviving alone, of those just stored to or being flushed",
            at_each(self._one_busy_line),
        )
        can_list_all = max(self._points.values()) <= limit
        for tier in range(_FIRST_TIERS if can_list_all else _ALL_TIERS):
            yield Tier(_tiers_bound(tier + 1), at_each(partial(self._of_tier, tier)), tier > 0)
        if can_list_all:
            yield Tier("every image", at_each(self._every_image))
        else:
            yield Tier(None, self._sample([at for at in clocks if self._points[at] > 1], rng))

    def _one_busy_line(self, clock: int) -> Iterator[Image[bytes]]:
        """libpmemobj keeps locks and counters in the pool, and never flushes them. They are pending
        at every point and fill the emulator's tiers, so the lines that are in use go first."""
        at = bisect_left(self._clocks, clock)
        oldest, newest = self._oldest(clock).state, self._newest(clock).state
        stored = _differences(newest, self._newest(self._clocks[at - 1]).state if at else oldest)
        is_last = at + 1 == len(self._clocks)
        flushed = [] if is_last else _differences(oldest, self._oldest(self._clocks[at + 1]).state)
        for line in sorted({offset - offset % LINE_BYTES for offset, _ in stored + flushed}):
            for others, own in ((newest, oldest), (oldest, newest)):
                yield self._image(clock, _patched(others, [(line, own[line : line + LINE_BYTES])]))

    def _of_tier(self, tier: int, clock: int) -> Iterator[Image[bytes]]:
        """In batches that grow, since each is listed from the tier's start."""
        start, stop = 0, 1
        while states := _tier_states(self._region, clock, tier, start, stop):
            yield from (self._image(clock, state.load(0, len(state))) for state in states)
            start, stop = stop, stop + min(8 * stop, _MAX_BATCH)

    def _every_image(self, clock: int) -> Iterator[Image[bytes]]:
        return (self._image(clock, packed) for packed in self._region.rewind(clock).crash_images())

    def _sample(self, clocks: list[int], rng: Random) -> Iterator[Image[bytes]]:
        for _ in count():
            for clock in clocks:
                crashed = self._region.rewind(clock).crash(rng.getrandbits(64))
                yield self._image(clock, crashed.load(0, len(crashed)))

    def tree(self, image: Image[bytes]) -> Node:
        return self._file(image)

    def _file(self, image: Image[bytes]) -> File:
        size_bytes, starts = self._initial.size_bytes, count(0, LINE_BYTES)
        patches = {
            line: image.state[start : start + min(LINE_BYTES, size_bytes - line)]
            for line, start in zip(self._lines, starts, strict=False)
        }
        return replace(self._initial, patches=patches)

    def explain(
        self, image: Image[bytes], fails: Callable[[Image[bytes]], bool]
    ) -> tuple[Image[bytes], str]:
        def fails_at(clock: int, packed: bytes) -> bool:
            return _may_leave(self._region, clock, packed) and fails(self._image(clock, packed))

        def fails_losing(clock: int, words: _Words) -> bool:
            return fails_at(clock, _patched(self._newest(clock).state, words))

        def earliest(clock: int, words: _Words) -> tuple[int, _Words]:
            clock = first_failing(clock, lambda earlier: fails_losing(earlier, words))
            newest = self._newest(clock).state
            return clock, _differences(_patched(newest, words), newest)

        lost = _differences(image.state, self._newest(image.moment).state)
        clock, lost = earliest(image.moment, lost)
        lost = least_failing(lost, lambda words: fails_losing(clock, words))
        clock, lost = earliest(clock, lost)
        image = self._image(clock, _patched(self._newest(clock).state, lost))
        tries = count()

        def is_needed(survived: list[tuple[int, int]]) -> bool:
            old = [(self._place(at), word.to_bytes(_WORD_BYTES, "little")) for at, word in survived]
            without = _patched(image.state, old)
            is_legal = next(tries) < TRIED_SURVIVORS and _may_leave(self._region, clock, without)
            return is_legal and not fails(self._image(clock, without))

        # On the whole pool, so that the text has the true offsets.
        region, _ = _run(self._operations, self._initial.base, self._model)
        whole = b"".join(chunk for _, chunk in self._file(image).chunks())
        text = _explain(region, clock, whole, is_needed)
        return image, f"{text}\n{_UNDO_LOG_HINT}" if whole.startswith(b"PMEMOBJ\0") else text


def _differences(image: bytes, other: bytes) -> _Words:
    """The words of `image` that `other` does not have. Most pages are equal, and are skipped."""
    starts = [0]
    for size_bytes, outer_bytes in ((_PAGE_BYTES, len(image)), (_WORD_BYTES, _PAGE_BYTES)):
        parts = (at for start in starts for at in range(start, start + outer_bytes, size_bytes))
        starts = [at for at in parts if image[at : at + size_bytes] != other[at : at + size_bytes]]
    return [(at, image[at : at + _WORD_BYTES]) for at in starts]


def _patched(image: bytes, words: _Words) -> bytes:
    patched = bytearray(image)
    for at, word in words:
        patched[at : at + len(word)] = word
    return bytes(patched)


def _lines_of(op: Operation) -> range:
    return range(op.offset - op.offset % LINE_BYTES, op.offset + op.size_bytes, LINE_BYTES)


def _run(operations: Iterable[Operation], image: bytes, model: str) -> tuple[Region, list[int]]:
    """The region after the operations, and its clock after each acknowledgement."""
    region, ack_clocks = Region.from_image(image, model), []
    _keep_history(region)
    of_thread = cache(region.thread)
    for op in operations:
        _record(of_thread(op.thread), op.kind, op.label, op.offset, op.size_bytes, op.data)
        if op.kind == "ack":
            ack_clocks.append(region.clock)
    return region, ack_clocks
