"""The images that a crash could leave at any point of a folder's recording."""

import hashlib
import os
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import accumulate, count
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

from crashsim._programs.crashes import Image, Tier, spread
from crashsim._programs.file_advice import describe
from crashsim._programs.file_model import SECTOR_BYTES, Effect, History, cut
from crashsim._programs.file_tiers import FIRST_TIERS, LATER_TIERS, Lost, Pending
from crashsim._programs.shrink import TRIED_SURVIVORS, first_failing, least_failing
from crashsim._programs.tree import File, Folder, Node, Symlink, digest_of

if TYPE_CHECKING:
    from rust_core import _Recording

#: Many losses leave the same image, so all are listed if they outnumber the limit by at most this.
_LOSSES_PER_IMAGE = 10
_CACHED_FILES = 64
_GARBAGE = hashlib.shake_128(b"garbage").digest(SECTOR_BYTES)


class FolderCrashes:
    """A recording under one of the file models. An image's state is the effects that it lost."""

    def __init__(self, recording: "_Recording", model: str, folder: Path) -> None:
        self._files, self._folder = recording.files(), folder.resolve()
        self._names = {(directory, name): file for directory, name, file in recording.names()}
        self._history = History(model, self._files, self._names, recording.events())
        self._initial = [File(file.mode, file.data, file.size_bytes) for file in self._files]
        #: The effects on each file's contents, and under None those on names.
        self._effects: dict[int | None, list[Effect]] = defaultdict(list)
        for effect in self._history.effects:
            self._effects[None if effect.names else effect.file].append(effect)
        self._changed_file = lru_cache(_CACHED_FILES)(self._apply)
        printed = [step.data if step.kind == "output" else b"" for step in self._history.steps]
        self.output = b"".join(printed)
        self._acked_bytes = list(accumulate(map(len, printed), initial=0))
        self._points = self._find_points()
        self.crash_points = len(self._points)
        self.changes_nothing = not self._history.effects

    def _find_points(self) -> list[int]:
        """The images only grow until a sync, and what is owed changes only with the output. So
        crashes just before those steps, and at the end, cover all others."""
        issuing = {effect.step for effect in self._history.effects}
        issuing |= {effect.failed_at for effect in self._history.effects}
        securing = {effect.durable_at for effect in self._history.effects}
        points, is_due = [], True
        for index, step in enumerate(self._history.steps):
            is_output = step.kind == "output"
            if is_due and (is_output or index in securing):
                points.append(index)
                is_due = False
            is_due |= is_output or index in issuing
        return [*points, len(self._history.steps)] if is_due else points

    def most_images(self, limit: int) -> int:
        total = 0
        for point in self._points:
            total += self._pending(point).most_losses()
            if total >= limit:
                return limit
        return total

    def final(self) -> Image[Lost]:
        return self._image(len(self._history.steps), frozenset())

    def tiers(self, limit: int, rng: Random) -> Iterator[Tier[Lost]]:
        points, most_losses = spread(self._points, rng), _LOSSES_PER_IMAGE * limit
        can_list_all = self.most_images(most_losses + 1) <= most_losses
        for name, losses in FIRST_TIERS if can_list_all else FIRST_TIERS + LATER_TIERS:
            yield Tier(name, self._images(points, partial(_with_zeros_and_garbage, losses)))
        if can_list_all:
            yield Tier("every image", self._images(points, Pending.every_loss))
        else:
            yield Tier(None, self._sample(points, rng))

    def _images(
        self, points: list[int], losses: Callable[[Pending], Iterable[Lost]]
    ) -> Iterator[Image[Lost]]:
        for point in points:
            for lost in losses(self._pending(point)):
                yield self._image(point, lost)

    def _sample(self, points: list[int], rng: Random) -> Iterator[Image[Lost]]:
        while True:
            yield from self._images(points, lambda pending: [pending.random_loss(rng)])

    def _pending(self, moment: int) -> Pending:
        points = self._points
        before, after = bisect_left(points, moment), bisect_right(points, moment)
        start = points[before - 1] if before else 0
        stop = points[after] if after < len(points) else len(self._history.steps)
        return Pending(self._history.pending(moment), range(start, stop))

    def _image(self, moment: int, lost: Lost) -> Image[Lost]:
        return Image(moment, self._acked_bytes[moment], digest_of(self._tree(moment, lost)), lost)

    def tree(self, image: Image[Lost]) -> Node:
        return self._tree(image.moment, image.state)

    def _tree(self, moment: int, lost: Lost) -> Node:
        names: dict[tuple[int, str], int | None] = dict(self._names)
        for effect in self._effects[None][: self._issued(None, moment)]:
            if effect.names and effect not in lost:
                names |= effect.names
        children, lost_by_file = defaultdict(list), defaultdict(list)
        for (directory, name), number in names.items():
            if number is not None:
                children[directory].append((name, number))
        for effect in lost:
            if not effect.names:
                lost_by_file[effect.file].append(effect)
        built: dict[int, File] = {}

        def node(number: int, depth: int) -> Node:
            initial, kind = self._initial[number], self._files[number].kind
            if kind == "directory":
                below = {name: node(child, depth + 1) for name, child in children[number]}
                return Folder(initial.mode, below)
            if kind == "symlink":
                return Symlink(self._into_image(os.fsdecode(initial.base), depth))
            if number in self._effects and number not in built:
                issued, its_lost = self._issued(number, moment), frozenset(lost_by_file[number])
                built[number] = self._changed_file(number, issued, its_lost)
            return built.get(number, initial)

        return node(0, 0)

    def _issued(self, file: int | None, moment: int) -> int:
        return bisect_left(self._effects[file], moment, key=lambda effect: effect.step)

    def _into_image(self, target: str, depth: int) -> str:
        """An absolute link into the real folder would show the checker files that never crashed."""
        if not Path(target).is_relative_to(self._folder):
            return target
        return os.path.join(*[".."] * (depth - 1), Path(target).relative_to(self._folder))

    def _apply(self, number: int, issued: int, lost: Lost) -> File:
        initial = self._initial[number]
        base, length = initial.base, initial.size_bytes
        sectors: dict[int, bytes] = {}
        for effect in self._effects[number][:issued]:
            at = effect.position
            if effect in lost:
                continue
            if effect.kind == "data":
                sectors[at] = effect.data
            elif effect.kind == "grow":
                length = max(length, at)
            elif effect.kind == "truncate":
                base, length, sectors = base[:at], at, cut(sectors, at)
            elif at >= len(base):
                sectors.setdefault(at, _GARBAGE)
        return File(initial.mode, base, length, cut(sectors, length))

    def explain(
        self, image: Image[Lost], fails: Callable[[Image[Lost]], bool]
    ) -> tuple[Image[Lost], str]:
        image = self._earliest(self._least_lost(self._earliest(image, fails), fails), fails)
        pending = self._pending(image.moment)
        tries = count()

        def is_needed(survived: list[Effect]) -> bool:
            without = self._image(image.moment, image.state | pending.losing(survived))
            return next(tries) >= TRIED_SURVIVORS or not fails(without)

        text = describe(self._history, self._files, image.moment, pending, image.state, is_needed)
        return image, text

    def _earliest(self, image: Image[Lost], fails: Callable[[Image[Lost]], bool]) -> Image[Lost]:
        def at(moment: int) -> Image[Lost]:
            pending = self._pending(moment)
            return self._image(moment, pending.losing(image.state & pending.all))

        return at(first_failing(image.moment, lambda moment: fails(at(moment))))

    def _least_lost(self, image: Image[Lost], fails: Callable[[Image[Lost]], bool]) -> Image[Lost]:
        pending = self._pending(image.moment)
        if fails(plainer := self._image(image.moment, pending.with_zeros(image.state))):
            image = plainer
        lost = [effect for effect in pending.changes if effect in image.state]

        def losing_only(effects: list[Effect]) -> Image[Lost]:
            rest = pending.keeping(set(lost).difference(effects), image.state)
            return self._image(image.moment, rest)

        return losing_only(least_failing(lost, lambda effects: fails(losing_only(effects))))


def _with_zeros_and_garbage(
    losses: Callable[[Pending], Iterable[Lost]], pending: Pending
) -> Iterator[Lost]:
    for lost in losses(pending):
        yield (zeros := pending.with_zeros(lost))
        if (garbage := pending.with_garbage(lost)) != zeros:
            yield garbage
