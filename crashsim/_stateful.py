"""Hypothesis state machines that crash the structure under test, and go on after its recovery."""

import copy
import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from typing import Any

from hypothesis import note
from hypothesis import strategies as st
from hypothesis.errors import InvalidDefinition
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from crashsim._search.job import Job
from crashsim._search.report import CrashViolation, violation_from
from crashsim._shrinking import is_reported, limit_shrinking
from crashsim.strategies import Crash, crashes
from rust_core import Region, _crash_points, _keep_history, _record, _tier_states, _violation

#: How often a trial crash comes after the step, is of the process alone, and has another after it.
_AFTER_STEP, _PROCESS_ONLY, _AGAIN = 0.25, 0.3, 0.3
#: The most states of each of the search's first tiers that a step gets, for each of `trials`: the
#: prefixes, then one store, line or word astray beside none and all.
_STATES_PER_TRIAL = (8, 16, 1, 1)
#: Up to this size, comparing two images is cheaper than recovering from both.
_COMPARED_BYTES = 1 << 20
#: At how many of a step's crash points the recovery is crashed in those tiers too.
_TWICE_CRASHED_POINTS = 3
#: The most characters of a state that an error shows.
_SHOWN = 100


@dataclass
class Life:
    """One process, from its start or its recovery until it crashes."""

    mem: Region
    #: What it and the processes before it promised, each with the clock from which it holds.
    promises: list[tuple[int, Any]]
    #: The clocks around its latest step that wrote anything. A crash falls between them.
    window: tuple[int, int] = (0, 0)
    structure: Any = None
    earlier_crashes: int = 0
    #: The life that crashed into this one, and whether its power failed.
    before: "tuple[Life, bool] | None" = None
    #: The crash points in the window, which lie just before its fences; computed on first use.
    _points: list[int] | None = None

    def __post_init__(self) -> None:
        self.start = self.mem.clock

    def promise(self, value: object) -> None:
        self.promises.append((self.mem.clock, value))

    def promised(self) -> list[Any]:
        return [value for _, value in self.promises]

    def end_step(self) -> bool:
        """Move the window to what was written since it last moved, if anything was."""
        wrote = self.mem.clock > self.window[1]
        if wrote:
            self.window, self._points = (self.window[1], self.mem.clock), None
        return wrote

    def points(self) -> list[int]:
        if self._points is None:
            since, until = self.window
            self._points = [at for at, _ in _crash_points(self.mem) if since <= at < until]
        return self._points

    def successor(self, mem: Region, *, is_power: bool) -> "Life":
        """The life that starts on `mem`, which a crash of this one has left."""
        kept = [promise for promise in self.promises if promise[0] <= mem.clock]
        return Life(mem, kept, (mem.clock,) * 2, None, self.earlier_crashes + 1, (self, is_power))

    def crashed(self, crash: Crash) -> Region:
        """Half of the power cuts inside the window come just before a fence. Spread evenly, nearly
        all would fall in an operation's long copy, and next to none in its short commit."""
        if crash.seed % 2 and crash.percent < 100 and not crash.process_only and self.points():
            point = self.points()[crash.seed // 2 % len(self.points())]
            return self.mem.rewind(point).crash(crash.seed)
        return crash.apply(self.mem, *self.window)


class Crashing(RuleBasedStateMachine):
    """Crashes a `Life` in two ways.

    The rule `crash` ends it, and the machine goes on with the next. After every step, trial crashes
    are also recovered and checked on copies: one costs far less than a step of Hypothesis.
    """

    trials = 8
    process_crashes = True

    def __init__(self) -> None:
        super().__init__()
        self._life: Life
        self._trial_seed = 0

    def _begin(self, mem: Region) -> None:
        _keep_history(mem)
        self._life = Life(mem, [])

    def _recover(self, life: Life) -> None:
        """Open `life.structure`, hold it to `life.promised()`, and promise what was found."""
        raise NotImplementedError

    def _tell(self, text: str) -> None:
        note(f"# {text}")

    @initialize(seed=st.integers(0, 2**32))
    def seed_trials(self, seed: int) -> None:
        self._trial_seed = seed

    @rule(crashes=st.lists(crashes(), min_size=1, max_size=3))
    def crash(self, crashes: list[Crash]) -> None:
        """Crash in the latest step, and then in each recovery but the last."""
        told: list[str] = []
        try:
            self._life = self._survive(crashes, told)
        finally:
            for text in told:
                self._tell(text)
        self._try_crashes()

    @invariant()
    def _survives_crashes_in_the_step(self) -> None:
        if self._life.end_step():
            self._try_crashes()

    def _try_crashes(self) -> None:
        # The seed ignores earlier steps, so that a failure stays when Hypothesis removes them.
        since, until = self._life.window
        rng = Random(self._trial_seed << 32 | until - since)
        for _ in range(self.trials):
            told: list[str] = []
            try:
                self._survive(_draw_trial(rng), told)
            except Exception:
                for text in told:
                    self._tell(text)
                raise

    def _survive(self, crashes: Sequence[Crash], told: list[str]) -> Life:
        life = self._life
        for crash in crashes:
            if crash.process_only and not self.process_crashes:
                crash = Crash(crash.percent, crash.seed)
            mem = life.crashed(crash)
            _keep_history(mem)
            told.append(_describe(crash.process_only, mem.clock, life, is_first=life is self._life))
            life = life.successor(mem, is_power=not crash.process_only)
            self._recover(life)
            life.end_step()
        return life


def _draw_trial(rng: Random) -> list[Crash]:
    """One trial. A crash of the process loses nothing by itself, so a power cut follows it."""

    def crash(process_only: bool) -> Crash:
        percent = 100 if rng.random() < _AFTER_STEP else rng.randrange(100)
        return Crash(percent, rng.getrandbits(32), process_only)

    first = crash(rng.random() < _PROCESS_ONLY)
    return [first, crash(False)] if first.process_only or rng.random() < _AGAIN else [first]


def _describe(process_only: bool, clock: int, life: Life, *, is_first: bool) -> str:
    since, until = life.window
    what = "the process dies" if process_only else "power fails"
    work = "the latest writes" if is_first else "that recovery"
    when = "after" if clock == until else f"at step {clock - since} of {until - since} in"
    return f"{what} {when} {work}; recover"


class CrashMachine(Crashing):
    """The base of a Hypothesis state machine for a persistent structure.

    Write `create`, `open` and `read`, and rules that change `self.structure` inside
    `self.operation`. The machine adds crashes, inside operations and recoveries too.
    """

    #: The region's size in bytes, and its persistency model.
    size = 4096
    model = "word"
    #: How many random crashes are tried on copies after each step, besides up to 26 times as
    #: many states of the search's first tiers.
    trials = 8
    #: Whether the process may also die alone, which leaves the cache dirty.
    process_crashes = True

    def __init__(self) -> None:
        super().__init__()
        if not any(_is_users_rule(type(self), name) for name in dir(type(self))):
            raise InvalidDefinition(f"{type(self).__name__} has no rule, so it would test nothing")
        self._begin(Region(self.size, self.model))
        life = self._life
        _keep_history(life.mem, with_sources=True)
        life.structure = self.create(life.mem)
        life.promise([copy.deepcopy(self.read(life.structure))])
        life.window = (life.mem.clock, life.mem.clock)

    def create(self, mem: Region) -> Any:
        """Make an empty structure on `mem`, durably, and return it. No crash interrupts this."""
        raise NotImplementedError

    def open(self, mem: Region) -> Any:
        """Recover the structure on `mem` after a crash, and return it."""
        raise NotImplementedError

    def read(self, structure: Any) -> Any:
        """The structure's contents, as a plain value that `==` compares."""
        raise NotImplementedError

    @property
    def structure(self) -> Any:
        """What the latest `create` or `open` returned. A crash replaces it."""
        return self._life.structure

    @property
    def state(self) -> Any:
        """A copy of what the structure should hold now."""
        return copy.deepcopy(self._life.promises[-1][1][-1])

    @contextmanager
    def operation(self, new_state: Any, *, durable: bool = True) -> Iterator[None]:
        """Declare that the block changes the contents to `new_state`, atomically.

        A crash inside it may leave the old state or the new. A crash after it must leave the new
        one; without `durable`, it may still leave any state since the last durable one.
        """
        life = self._life
        new_state = copy.deepcopy(new_state)
        before = life.promises[-1][1]
        # Only from its first step on, or an `open` that returns the live structure would pass.
        life.promises.append((life.mem.clock + 1, [*before, new_state]))
        try:
            yield
        except Exception:
            # The caller may expect this error. An operation that failed has no effect.
            life.promise(before)
            raise
        found = self.read(life.structure)
        if found != new_state:
            raise AssertionError(f"with no crash, the structure holds {found!r}, not {new_state!r}")
        if durable:
            caller = sys._getframe(2)  # noqa: SLF001
            _record(life.mem, "ack", f"{caller.f_code.co_filename}:{caller.f_lineno}")
            life.promise([new_state])

    def _try_crashes(self) -> None:
        if not self.trials:
            return
        life = self._life
        self._try_tiers(life, self.trials)
        # Then a crash that loses nothing, late in the step, and the tiers of its recovery.
        for clock in [*life.points(), life.window[1]][-_TWICE_CRASHED_POINTS:]:
            moment, is_power = life.mem.rewind(clock), not self.process_crashes
            mem = (
                _tier_states(life.mem, clock, 0, 0, sys.maxsize)[-1]
                if is_power
                else moment.crash_process()
            )
            told = [_describe(not is_power, clock, life, is_first=True)]
            recovered = life.successor(mem, is_power=is_power)
            self._try_life(recovered, told)
            recovered.end_step()
            self._try_tiers(recovered, 1, told)
        super()._try_crashes()

    def _try_tiers(self, life: Life, trials: int, told: Sequence[str] = ()) -> None:
        """Recovers from the first tiers of the latest step of `life`, or from a sample of them."""
        rng = Random(self._trial_seed)
        seen: set[tuple[int, int]] = set()

        def is_new(mem: Region) -> bool:
            if self.size > _COMPARED_BYTES:
                return True
            state = sum(at <= mem.clock for at, _ in life.promises), mem.checksum(0, len(mem))
            if state in seen:
                return False
            seen.add(state)
            return True

        # A long step has more points than trials. Its last ones, which commit it, matter most.
        points = [*life.points(), life.window[1]][-4 * trials :]
        for tier, per_trial in enumerate(_STATES_PER_TRIAL):
            count = per_trial * trials
            states = (s for at in points for s in _tier_states(life.mem, at, tier, 0, 4 * count))
            for mem in _spread(list(filter(is_new, states)), count, rng):
                text = _describe(False, mem.clock, life, is_first=not told)
                self._try_life(life.successor(mem, is_power=True), [*told, text])

    def _try_life(self, life: Life, told: Sequence[str]) -> None:
        try:
            self._recover(life)
        except Exception:
            for text in told:
                self._tell(text)
            raise

    def _recover(self, life: Life) -> None:
        _keep_history(life.mem, with_sources=True)
        try:
            found = self._open_and_compare(life)
        except Exception as error:
            if Job.describe(error) is None:
                raise
            limit_shrinking()
            # One place for all failures, so that Hypothesis takes them for one and shrinks once.
            failure = self._explain(life, error)
        else:
            _record(life.mem, "ack", "the return from `open`")
            life.promise([copy.deepcopy(found)])
            return
        raise failure

    def _open_and_compare(self, life: Life) -> Any:
        is_before_step = life.mem.clock == self._life.window[0]
        life.structure = self.open(life.mem)
        found, allowed = self.read(life.structure), life.promises[-1][1]
        if found not in allowed:
            shown, *expected = _where_they_differ([found, *allowed[-3:]])
            foreseen = is_before_step and found == self.state
            hint = ". None of that was written yet: open and read may use only their argument"
            others = " or an earlier state" * (len(allowed) > len(expected))
            raise AssertionError(
                f"recovery found {shown}, expected {' or '.join(expected)}{others}{hint * foreseen}"
            )
        return found

    def _explain(self, life: Life, error: Exception) -> CrashViolation:
        """The report of `check` for the crash from which `life` failed to recover."""

        def judge(mem: Region) -> tuple[BaseException, str] | None:
            try:
                self._open_and_compare(Life(mem, life.promises))
            except Exception as error:
                return error, Job.describe(error) or ""
            return None

        fields = None
        if life.before and is_reported():
            (earlier, is_power), clock = life.before, life.start
            lives: list[tuple[Region, int]] = []
            while True:
                lives.insert(0, (earlier.mem, clock))
                # Only stores that outlived a crash of the process need the life before.
                if not earlier.before or not earlier.mem.rewind(earlier.start).unflushed_lines():
                    break
                earlier, clock = earlier.before[0], earlier.start
            fields = _violation(lives, life.mem, is_power, judge)
        if fields is not None:
            return violation_from(fields, None)
        violation = CrashViolation(Job.describe(error))
        violation.__cause__ = error
        return violation


def _spread(states: list[Region], count: int, rng: Random) -> list[Region]:
    """A sample that takes from each crash point in turn, so that a small one is not drowned."""
    if len(states) <= count:
        return states
    by_point: dict[int, list[Region]] = {}
    for state in rng.sample(states, len(states)):
        by_point.setdefault(state.clock, []).append(state)
    turns = itertools.chain.from_iterable(itertools.zip_longest(*by_point.values()))
    return [state for state in turns if state is not None][:count]


def _where_they_differ(states: list[Any]) -> list[str]:
    """The text of each state, cut down to the part at which the first and the last differ."""
    texts = [repr(state) for state in states]
    pairs = enumerate(itertools.zip_longest(texts[0], texts[-1]))
    same = next((index for index, (a, b) in pairs if a != b), 0)
    start = max(0, same - _SHOWN // 4) if max(map(len, texts)) > _SHOWN else 0
    end = start + _SHOWN
    return ["..." * (start > 0) + text[start:end] + "..." * (len(text) > end) for text in texts]


def _is_users_rule(machine: type, name: str) -> bool:
    return name != "crash" and hasattr(getattr(machine, name, None), "hypothesis_stateful_rule")
