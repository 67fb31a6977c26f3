"""Which effects to lose at one crash point of a folder: in tiers, all ways, or at random."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain, combinations
from math import ceil, prod
from random import Random

from crashsim._programs.file_model import BLOCK_BYTES, Effect

Lost = frozenset[Effect]


class Pending:
    """The effects that a crash may lose. Every set that a method returns is a legal loss.

    `nearby` holds the steps from the crash point before this one up to the one after it.
    """

    def __init__(self, needs: dict[Effect, list[Effect]], nearby: range) -> None:
        self.all: Lost = frozenset(needs)
        self._needs = needs
        self._needed_by: dict[Effect, list[Effect]] = {effect: [] for effect in needs}
        for effect, earlier in needs.items():
            for needed in earlier:
                self._needed_by[needed].append(effect)
        #: All but the garbage, in order.
        self.changes = [effect for effect in needs if effect.kind != "garbage"]
        #: Each change is in either list at one crash point only, so tiers over them stay short
        #: even if the program has files that it never syncs.
        self.being_synced = [effect for effect in self.changes if effect.durable_at in nearby]
        self.latest = [effect for effect in self.changes if effect.step in nearby]

    def losing(self, effects: Iterable[Effect]) -> Lost:
        """These, and what cannot survive without them."""
        return _closure(effects, self._needed_by)

    def keeping(self, effects: Iterable[Effect], lost: Lost | None = None) -> Lost:
        """`lost`, or everything, but for these and what they need."""
        return (self.all if lost is None else lost) - _closure(effects, self._needs)

    def with_zeros(self, lost: Lost) -> Lost:
        """The same loss, with zeros in each sector whose first write it holds."""
        garbage = (e.hides for e in lost if e.hides and e.hides.kind == "garbage")
        return lost | self.all.intersection(garbage)

    def with_garbage(self, lost: Lost) -> Lost:
        return self.losing(effect for effect in lost if effect.kind != "garbage")

    def most_losses(self) -> int:
        """No fewer than `every_loss` gives: each chain of needs can only be cut in one place."""
        chains: dict[Effect, int] = {}
        for effect, needs in self._needs.items():
            chains[effect] = 1 + next((chains.pop(e) for e in needs if e in chains), 0)
        return prod(length + 1 for length in chains.values())

    def every_loss(self) -> Iterator[Lost]:
        effects = list(self._needs)

        def from_index(start: int, lost: Lost) -> Iterator[Lost]:
            yield lost
            for index in range(start, len(effects)):
                if effects[index] not in lost:
                    yield from from_index(index + 1, lost | self.losing([effects[index]]))

        return from_index(0, frozenset())

    def random_loss(self, rng: Random) -> Lost:
        groups = _groups(self.changes, rng.choice([_call, _block, _sector]))
        share = rng.random() ** 2
        chosen = list(chain(*rng.sample(groups, ceil(share * len(groups)))))
        lost = self.losing(chosen) if rng.random() < 0.5 else self.keeping(chosen)
        zeroed_share = rng.choice([0, 0.5, 1])
        zeroed = (e for e in self.changes if e in lost and rng.random() < zeroed_share)
        return self.with_garbage(lost) | self.with_zeros(frozenset(zeroed))


def _closure(effects: Iterable[Effect], edges: Mapping[Effect, list[Effect]]) -> Lost:
    found = set(effects)
    waiting = list(found)
    while waiting:
        for effect in edges[waiting.pop()]:
            if effect not in found:
                found.add(effect)
                waiting.append(effect)
    return frozenset(found)


def _groups(effects: list[Effect], key: Callable[[Effect], Hashable]) -> list[list[Effect]]:
    grouped = defaultdict(list)
    for effect in effects:
        grouped[key(effect)].append(effect)
    return list(grouped.values())


def _call(effect: Effect) -> Hashable:
    return effect.step


def _block(effect: Effect) -> Hashable:
    last_byte = effect.position - (effect.kind == "grow")
    return effect.step, last_byte // BLOCK_BYTES


def _sector(effect: Effect) -> Hashable:
    return effect


def _data(effects: Iterable[Effect]) -> Iterator[Effect]:
    return (effect for effect in effects if effect.kind == "data")


def _extremes(pending: Pending) -> Iterator[Lost]:
    yield from (pending.all, frozenset(), pending.losing(_data(pending.changes)))


def _lost_or_alone(pending: Pending, groups: list[list[Effect]], count: int) -> Iterator[Lost]:
    for chosen in combinations(groups, count):
        effects = list(chain(*chosen))
        yield pending.losing(effects)
        # A length that survives without its data is the commonest tear of an append.
        yield pending.losing(_data(effects))
        yield pending.keeping(effects)


def _one(
    pending: Pending, among: list[Effect], key: Callable[[Effect], Hashable]
) -> Iterator[Lost]:
    groups = _groups(among, key)
    yield from (pending.losing(chain(*groups[cut:])) for cut in range(len(groups)))
    yield from _lost_or_alone(pending, groups, 1)


def _two_calls(pending: Pending) -> Iterator[Lost]:
    calls = _groups(pending.changes, _call)
    yield from _lost_or_alone(pending, calls, 2)
    for lost, cut in combinations(range(len(calls)), 2):
        yield pending.losing(chain(calls[lost], *calls[cut:]))


def _two_sectors(pending: Pending) -> Iterator[Lost]:
    return _lost_or_alone(pending, _groups(pending.changes, _sector), 2)


#: What each tier adds, and its losses at one point.
TierOfLosses = tuple[str, Callable[[Pending], Iterable[Lost]]]

_ONE = "every prefix, and each one lost or surviving alone"
#: These grow with the number of pending effects.
FIRST_TIERS: list[TierOfLosses] = [
    ("all unsynced changes kept, all lost, or only their data lost", _extremes),
    (f"of the blocks that are being synced, {_ONE}", lambda p: _one(p, p.being_synced, _block)),
    (f"of the calls since the last sync or output, {_ONE}", lambda p: _one(p, p.latest, _call)),
    (f"of the sectors that are being synced, {_ONE}", lambda p: _one(p, p.being_synced, _sector)),
    (f"of the sectors since the last sync or output, {_ONE}", lambda p: _one(p, p.latest, _sector)),
    (f"of all unsynced calls, {_ONE}", lambda p: _one(p, p.changes, _call)),
    (f"of all unsynced blocks, {_ONE}", lambda p: _one(p, p.changes, _block)),
    (f"of all unsynced sectors, {_ONE}", lambda p: _one(p, p.changes, _sector)),
]
#: These grow with its square.
LATER_TIERS: list[TierOfLosses] = [
    ("two calls lost or surviving alone, and one lost from every prefix", _two_calls),
    ("two sectors lost, or surviving alone", _two_sectors),
]
