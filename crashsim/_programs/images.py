"""The distinct images that a crash could leave at any point of a store log."""

import hashlib
import mmap
import os
import shutil
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from random import Random

from crashsim._programs.reader import LINE_BYTES, Operation
from rust_core import Region, _crash_points, _explain, _keep_history, _record

#: Sampling gives up after this many draws in a row that it has seen before.
_MAX_REPEATS = 1000


@dataclass(frozen=True)
class Image:
    #: The first moment found at which a crash can leave it.
    clock: int
    #: The lines that the log stores to, side by side.
    packed: bytes


class Replay:
    """A store log, run on the emulator from the image that the program started with."""

    def __init__(self, operations: list[Operation], initial: Path, model: str) -> None:
        self._operations, self._initial, self._model = operations, initial, model
        self._size_bytes = initial.stat().st_size
        ends = ((op.offset, op.offset + op.size_bytes - 1) for op in operations if op.data)
        #: The offsets of the lines that the log stores to. Only these are emulated, side by side,
        #: so that listing images costs the same in a pool of any size.
        self._lines = sorted({at - at % LINE_BYTES for pair in ends for at in pair})
        with initial.open("rb") as file:
            lines = [os.pread(file.fileno(), LINE_BYTES, line) for line in self._lines]
        # One more line takes the flushes of all others, which must still count on the clock.
        packed = b"".join(lines).ljust((len(lines) + 1) * LINE_BYTES, b"\0")
        self._changing = _run(map(self._packed, operations), packed, model)
        self._points = _crash_points(self._changing)
        self.crash_points = len(self._points)
        #: Whether the pool ends as it began, as it does if the image was copied after the run.
        self.ends_unchanged = self._changing.load(0, len(packed)) == packed

    def _packed(self, op: Operation) -> Operation:
        if op.kind == "sfence":
            return op
        first = bisect_right(self._lines, op.offset - LINE_BYTES)
        if op.kind == "store":
            return replace(op, offset=first * LINE_BYTES + op.offset % LINE_BYTES)
        lines = bisect_left(self._lines, op.offset + op.size_bytes) - first
        first = first if lines else len(self._lines)
        return replace(op, offset=first * LINE_BYTES, size_bytes=max(lines, 1) * LINE_BYTES)

    def count_images(self, limit: int) -> int | None:
        """How many distinct images there are, or None if more than `limit`."""
        if any(images > limit for _, images in self._points):
            return None
        found = sum(1 for _ in islice(self.every_image(), limit + 1))
        return found if found <= limit else None

    def every_image(self) -> Iterator[Image]:
        seen: set[bytes] = set()
        for clock, _ in self._points:
            for packed in self._changing.rewind(clock).crash_images():
                if _is_new(packed, seen):
                    yield Image(clock, packed)

    def sample(self, limit: int, seed: int) -> Iterator[Image]:
        """Up to `limit` distinct images, spread evenly over the crash points."""
        seen: set[bytes] = set()
        dice, repeats = Random(seed), 0
        for lap in count():
            # A point leaves the draw once it has had several tries for each of its images.
            clocks = [clock for clock, images in self._points if lap < 8 * images]
            if not clocks:
                return
            for clock in sorted(dice.sample(clocks, min(len(clocks), limit - len(seen)))):
                crashed = self._changing.rewind(clock).crash(dice.getrandbits(64))
                packed = crashed.load(0, len(crashed))
                repeats = 0 if _is_new(packed, seen) else repeats + 1
                if not repeats:
                    yield Image(clock, packed)
                if len(seen) == limit or repeats > _MAX_REPEATS + len(clocks):
                    return

    def write(self, image: Image, path: Path) -> None:
        """A whole new file, since a checker may run a recovery that changes the last one."""
        shutil.copyfile(self._initial, path)
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as whole:
            self._unpack(image, whole)

    def explain(self, images: Iterable[Image]) -> Iterator[str]:
        """For each, the stores that were lost and those that survived, at their true offsets."""
        region = _run(self._operations, self._initial.read_bytes(), self._model)
        whole = bytearray(self._initial.read_bytes())
        for image in images:
            self._unpack(image, whole)
            yield _explain(region, image.clock, bytes(whole))

    def _unpack(self, image: Image, whole: mmap.mmap | bytearray) -> None:
        for index, offset in enumerate(self._lines):
            start, length = index * LINE_BYTES, min(LINE_BYTES, self._size_bytes - offset)
            whole[offset : offset + length] = image.packed[start : start + length]


def _run(operations: Iterable[Operation], image: bytes, model: str) -> Region:
    region = Region.from_image(image, model)
    _keep_history(region)
    for op in operations:
        _record(region, op.kind, op.label, op.offset, op.size_bytes, op.data)
    return region


def _is_new(packed: bytes, seen: set[bytes]) -> bool:
    digest, before = hashlib.sha256(packed).digest(), len(seen)
    seen.add(digest)
    return len(seen) > before
