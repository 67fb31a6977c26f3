"""Processes, cores and locks. This is the only file that knows SimPy.

Time is in whole nanoseconds; events at the same time run in the order in which they were scheduled.

Each process has a clock of its own, which runs ahead of SimPy's while the process only computes,
so consecutive pieces of CPU work cost no event. A lock that is released ahead of time remembers
when it becomes free. Before it reads shared state, a process lets SimPy catch up, which
costs an event only if another process has something to do before then.

One process runs at a time, so no field needs a lock; each class says who may write its fields.
"""

from collections import deque
from collections.abc import Callable, Generator
from heapq import heappop, heappush
from math import sqrt
from random import Random
from typing import Any, Final, TypeVar

import simpy
from simpy.core import EmptySchedule
from simpy.events import NORMAL

from models.machine.accounts import PARTS
from models.machine.coherence import SharedLine
from models.params import ConfigError
from models.settings.config import SECOND_NS, Host

T = TypeVar("T")

#: Something that takes simulated time. Run it with `yield from`.
Steps = Generator[object, None, T]
#: Receives a track, a name, and the start and end of a span in nanoseconds.
SpanHook = Callable[[str, str, int, int], None]

#: What a process yields once it has arranged to be resumed.
PAUSE: Final = object()
#: How far a process may run ahead without an event, so that SimPy can stop one that runs alone.
_MAX_AHEAD_NS: Final = 1_000_000
#: Events without progress, after which a run counts as stuck.
MAX_IDLE_EVENTS = 2_000_000
#: A lock is handed straight to a waiter that newcomers overtook this often. Real timing has jitter;
#: without any, a process that returns faster than a wake-up would starve the others for ever.
_MAX_OVERTAKEN: Final = 4
#: The sleep at which the penalty of `host.cold` stops growing.
_COLDEST_NS: Final = 16_000_000


class DesignError(ConfigError):
    """A design broke a rule of the simulator, so its figures would mean nothing."""


class Lock(SharedLine):
    """A lock that sleepers retry when it is released, as PostgreSQL's are: a newcomer may barge.

    Only `Process`'s locking methods write its fields. It is held from `since_ns`; with no `holder`
    it is still held until `free_ns`, because its `releaser` was running ahead.
    """

    __slots__ = (
        *("busy_ns", "free_ns", "holder", "name", "part"),
        *("releaser", "retrier", "since_ns", "waiters", "watchers"),
    )

    def __init__(self, name: str, part: str = "write_lock") -> None:
        if part not in PARTS:
            raise DesignError(f"the lock {name!r} has part {part!r}, expected one of {PARTS}")
        super().__init__()
        self.name = name
        #: The column that waiting for this lock counts in.
        self.part = PARTS.index(part)
        self.holder: Process | None = None
        self.releaser: Process | None = None
        #: The waiter that has been woken. No other is until it has run.
        self.retrier: Process | None = None
        self.since_ns = self.free_ns = self.busy_ns = 0
        self.waiters: list[Process] = []
        #: Those who wait for a release but do not want the lock.
        self.watchers: list[Process] = []

    def choose(self, waiter: "Process") -> None:
        """Make this the waiter that tries next."""
        self.retrier = waiter
        if waiter.lock_sleeps > _MAX_OVERTAKEN:
            self.holder = waiter


class Signal:
    """Something that processes sleep on until another one notifies them."""

    def __init__(self) -> None:
        self.waiters: list[Process] = []


class Scheduler:
    """The clock and the cores. A process keeps its core until it sleeps or ends a statement.

    The run's owner writes `running` and `span`; all other fields are written only in this file.
    `now` is SimPy's time, and no running process's clock is behind it.
    """

    def __init__(self, host: Host, seed: int) -> None:
        self.env = simpy.Environment()
        self.host = host
        self.now = 0
        self.running = True
        self.span: SpanHook | None = None
        self.processes = 0
        #: Whether each process has a core of its own. Then the queues below are not used.
        self.plenty = True
        self.busy_ns = 0
        #: When each idle core became, or will become, free.
        self.idle: list[int] = [0] * host.cores
        #: Processes that want a core: those that were asleep, and those between two statements.
        self.woken: deque[Process] = deque()
        self.ready: list[Process] = []
        #: A heap of those that wait for their client, by when it replies. `run` and `free_core`
        #: take them from here, which saves an event for each statement.
        self.away: list[tuple[int, int, Process]] = []
        #: The `away` of the host whose `run` drives the clock: this one, unless it is a standby.
        self.returning = self.away
        self._random = Random(f"cores {seed}").random

    def free_core(self, at_ns: int) -> None:
        """Give a core to the next process. Linux favours one that slept. Among the others it is
        fair but keeps no order of arrival, so one is drawn at random.
        """
        if self.woken:
            self.woken.popleft().take_core(at_ns)
            return
        if not self.idle:
            away, ready = self.away, self.ready
            while away and away[0][0] <= at_ns:
                ready.append(heappop(away)[2])
            if ready:
                ready.pop(int(self._random() * len(ready))).take_core(at_ns)
                return
        heappush(self.idle, at_ns)

    def run(self, progress: Callable[[], int] | None = None) -> None:
        """Run until a process clears `running`. Gives up if `progress` stops changing."""
        self.plenty = self.processes <= self.host.cores
        step, peek, idle, away = self.env.step, self.env.peek, self.idle, self.away
        try:
            while True:
                before = progress() if progress else None
                for _ in range(MAX_IDLE_EVENTS):
                    while idle and away and away[0][0] <= peek():
                        heappop(away)[2].take_core(heappop(idle))
                    step()
                    if not self.running:
                        return
                if progress and progress() == before:
                    raise DesignError(
                        f"nothing was logged in {MAX_IDLE_EVENTS:,} events: the clients are stuck "
                        "while some process keeps polling"
                    )
        except EmptySchedule:
            raise DesignError("deadlock: every process waits, and none can wake another") from None


class Process:
    """One operating-system process. Methods that return `Steps` must be run with `yield from`.

    While it runs, only its own code writes its fields. While it is off its core, only `wake` and
    `take_core` do, called by the process that wakes it or frees a core. Anyone adds to `owed_ns`.
    """

    # Without slots a `Context` has over 30 attributes, and CPython then finds each more slowly.
    __slots__ = (
        *("_cold_after_1ms_ns", "_event", "_index", "_local_ns", "_longest_queue_ns"),
        *("_on_core_ns", "_on_resume", "_on_waking", "_peek", "_schedule", "_steps", "_switch_ns"),
        *("_transfer_ns", "_work_ns", "cold_ns", "core", "lock_sleeps", "name", "now", "owed_ns"),
        *("parts_ns", "phase", "scheduler"),
    )

    def __init__(self, scheduler: Scheduler, name: str) -> None:
        self.name = name
        #: This process's clock.
        self.now = 0
        #: Time in the current transaction by `PARTS`, and the part that unclaimed time goes to.
        self.parts_ns = [0] * len(PARTS)
        self.phase = 0
        #: What the longest recent sleep adds to each statement of the next transaction.
        self.cold_ns = 0
        self._cold_after_1ms_ns = scheduler.host.cold_ns
        self.scheduler = scheduler
        self._index = scheduler.processes
        scheduler.processes += 1
        host = scheduler.host
        #: Its core's bit. For the caches, processes are dealt out to the cores once.
        self.core = 1 << self._index % host.cores
        #: Wake-ups that fell into time which it had already run through. It pays when it resumes.
        self.owed_ns = 0
        self._switch_ns = round(host.switch_ns)
        self._transfer_ns = round(host.atomic_ns)
        self._local_ns = round(min(host.local_atomic_ns, host.atomic_ns))
        #: A line that is busy for longer than all cores could queue was taken in the future.
        self._longest_queue_ns = self._transfer_ns * host.cores
        self._on_core_ns = self._work_ns = 0
        #: How often it has slept for the lock that it wants.
        self.lock_sleeps = 0
        self._schedule, self._peek = scheduler.env.schedule, scheduler.env.peek
        self._on_resume: list[Any] = [self._resume]
        self._on_waking: list[Any] = [self._awake]

    def start(self, steps: Steps[None]) -> None:
        """Run these steps from time zero."""
        self._steps = steps
        # A process waits for one thing at a time, so one event serves it for the whole run.
        self._event = self.scheduler.env.timeout(0)
        self._event.callbacks = [self._arrive]

    def cpu(self, time_ns: float) -> None:
        """Compute."""
        if not time_ns >= 0:
            raise DesignError(f"cpu() got {time_ns} ns, expected 0 or more")
        self.now += round(time_ns)

    def atomic(self, line: SharedLine) -> None:
        """Change a shared line. Unless this core has the only copy, it queues for a transfer."""
        if line.holders == self.core:
            self.now += self._local_ns
            return
        now = self.now
        if now < line.ready_ns <= now + self._longest_queue_ns:
            now = line.ready_ns
        self.now = line.ready_ns = now + self._transfer_ns
        line.holders = self.core

    def read(self, line: SharedLine) -> None:
        """Read a shared line. That is free if this core has a copy."""
        if not line.holders & self.core:
            line.holders |= self.core
            self.now += self._transfer_ns

    def defer(self) -> bool:
        """Arrange to resume after the others, if any acts first. If so the caller yields PAUSE."""
        scheduler, now = self.scheduler, self.now
        ahead_ns = now - scheduler.now
        if not ahead_ns:
            return False
        if self._peek() > now and ahead_ns < _MAX_AHEAD_NS:
            away = scheduler.returning
            if not away or away[0][0] >= now or not scheduler.idle:
                return False
        self._event.callbacks = self._on_resume
        self._schedule(self._event, NORMAL, ahead_ns)
        return True

    def catch_up(self) -> Steps[None]:
        """Let the others reach this process's clock, before it reads or sets what they share."""
        # It always costs an event, so that `Scheduler.run` notices a design that polls for ever.
        if self.now > self.scheduler.now:
            self._event.callbacks = self._on_resume
            self._schedule(self._event, NORMAL, self.now - self.scheduler.now)
            yield PAUSE

    def sleep(self, time_ns: float) -> Steps[None]:
        """Leave the core for at least this long."""
        self._leave_core()
        self.wake(self.now + round(time_ns))
        yield PAUSE

    def sleep_until(self, time_ns: int, waker: "Process | None") -> Steps[None]:
        """Sleep until a known time, at which another process wakes this one and pays for it."""
        if waker is not None:
            waker.owed_ns += self.wake_call_ns(time_ns)
        self._leave_core()
        self.wake(time_ns)
        yield PAUSE

    def wait_until(self, time_ns: int) -> Steps[None]:
        """Spin if the time is nearer than a sleep would cost, and otherwise sleep."""
        if time_ns - self.now > self._switch_ns:
            yield from self.sleep(time_ns - self.now)
        elif time_ns > self.now:
            self.now = time_ns

    def try_lock(self, lock: Lock) -> bool:
        """Take the lock if it is free."""
        now = self.now
        if lock.holder is not None or lock.free_ns > now:
            return False
        lock.holder = self
        lock.since_ns = now
        if lock.holders == self.core:
            self.now = now + self._local_ns
        else:
            self.atomic(lock)
        return True

    def lock(self, lock: Lock) -> Steps[None]:
        """Take the lock, waiting if need be."""
        if self.defer():
            yield PAUSE
        since_ns = self.now
        place, self.lock_sleeps = len(lock.waiters), 0
        while lock.holder is not None or lock.free_ns > self.now:
            self.lock_sleeps += 1
            self.atomic(lock)
            if lock.holder is not None or lock.retrier is not None:
                lock.waiters.insert(place, self)
                self._leave_core()
                yield PAUSE
            else:
                # The release is known already, and this is the waiter that it wakes.
                lock.choose(self)
                yield from self._await_known_release(lock)
            lock.retrier = None
            if lock.holder is self:
                lock.holder = None
            # One who was overtaken keeps the head of the queue.
            place = 0
        self.charge(lock.part, since_ns)
        self.try_lock(lock)

    def wait_for_release(self, lock: Lock) -> Steps[None]:
        """Wait until the lock's present holder lets go, without taking it."""
        since_ns = self.now
        yield from self.watch(lock)
        self.charge(lock.part, since_ns)

    def watch(self, lock: Lock) -> Steps[None]:
        """The same, counted in the current phase. As in PostgreSQL, the process joins the lock's
        queue, looks once more, and then sleeps, however short the wait.
        """
        self.atomic(lock)
        if lock.holder is not None:
            lock.watchers.append(self)
            self._leave_core()
            yield PAUSE
        else:
            yield from self._await_known_release(lock)

    def _await_known_release(self, lock: Lock) -> Steps[None]:
        if lock.releaser is not None and lock.free_ns > self.now:
            # The releaser has to take back the line that this process just wrote.
            lock.releaser.owed_ns += self._transfer_ns
            yield from self.sleep_until(lock.free_ns + self._transfer_ns, lock.releaser)
        elif self.defer():
            yield PAUSE

    def unlock(self, lock: Lock) -> None:
        """Release the lock. That wakes one process that wants it, and all that only wait."""
        if lock.holder is not self:
            raise DesignError(
                f"{self.name} released the lock {lock.name!r}, which it does not hold; "
                "is a `yield from` missing before ctx.lock()?"
            )
        if lock.holders != self.core:
            self.atomic(lock)
        lock.holder, lock.releaser = None, self
        lock.free_ns = now = self.now
        lock.busy_ns += now - lock.since_ns
        if self.scheduler.span:
            self.scheduler.span(f"lock {lock.name}", self.name, lock.since_ns, now)
        if lock.watchers:
            self.wake_watchers(lock)
        if lock.waiters and lock.retrier is None:
            lock.choose(waiter := lock.waiters.pop(0))
            self._wake_other(waiter)

    def wake_watchers(self, lock: Lock) -> None:
        """Wake, one after another, all that wait for the lock without wanting it."""
        for watcher in lock.watchers:
            self._wake_other(watcher)
        lock.watchers.clear()

    def wait(self, signal: Signal) -> Steps[None]:
        """Sleep until the signal is next notified."""
        signal.waiters.append(self)
        self._leave_core()
        yield PAUSE

    def notify(self, signal: Signal) -> None:
        """Wake everyone who waits for the signal, one after another."""
        for waiter in signal.waiters:
            self._wake_other(waiter)
        signal.waiters.clear()

    def _wake_other(self, sleeper: "Process") -> None:
        now = self.now
        self.now = now + sleeper.wake_call_ns(now)
        sleeper.wake(now)

    def wake_call_ns(self, at_ns: int) -> int:
        """What waking this sleeper at that time costs the waker."""
        full_ns = self.scheduler.host.wake_call_ns
        least_ns = min(full_ns, self._switch_ns)
        return round(least_ns + self._idleness(at_ns) * (full_ns - least_ns))

    def _idleness(self, at_ns: int) -> float:
        """How far this sleeper's core has gone idle by then, from 0 to 1. It polls at first, so
        short sleeps stay cheap. The cube is chosen to match PostgreSQL, and has no other ground.
        """
        slept_ns = at_ns - self.now if at_ns > self.now else 0
        idle_after_ns = self.scheduler.host.idle_after_ns
        return (slept_ns / idle_after_ns) ** 3 if slept_ns < idle_after_ns else 1.0

    def charge(self, part: int, since_ns: int) -> None:
        """Count the time since then in this part rather than in the current phase."""
        spent_ns = self.now - since_ns
        self.parts_ns[part] += spent_ns
        self.parts_ns[self.phase] -= spent_ns
        if self.scheduler.span and spent_ns:
            self.scheduler.span(self.name, PARTS[part], since_ns, self.now)

    def undisturbed_ns(self) -> float:
        """For how long no other process will act or want a core, up to a second."""
        scheduler = self.scheduler
        if scheduler.woken or scheduler.ready:
            return 0
        next_ns = min(scheduler.env.peek(), self.now + SECOND_NS)
        return max(0, min([next_ns, *(first[0] for first in scheduler.away[:1])]) - self.now)

    def _resume(self, _: object) -> None:
        self.scheduler.now = self.now
        if self.owed_ns:
            self.now, self.owed_ns = self.now + self.owed_ns, 0
            if self.defer():
                return
        yielded = next(self._steps, self)
        if yielded is self:
            self._leave_core()
        elif yielded is not PAUSE:
            raise DesignError(
                f"a design yielded a {type(yielded).__name__}; write `yield from`, never `yield`"
            )

    def yield_core(self, away_ns: int, work_ns: int) -> bool:
        """Leave the core for `away_ns`, queue for one, and compute. Returns as `defer` does."""
        scheduler, now = self.scheduler, self.now
        scheduler.busy_ns += now - self._on_core_ns
        if scheduler.plenty:
            self._on_core_ns = now = now + away_ns
            self.now, self.owed_ns = now + work_ns + self.owed_ns, 0
            return self.defer()
        scheduler.free_core(now)
        self.now = now = now + away_ns
        self._work_ns = work_ns
        heappush(scheduler.away, (now, self._index, self))
        return True

    def _leave_core(self) -> None:
        scheduler = self.scheduler
        scheduler.busy_ns += self.now - self._on_core_ns
        if not scheduler.plenty:
            scheduler.free_core(self.now)

    def wake(self, at_ns: int, *, free: bool = False) -> None:
        """Make a sleeper runnable. `free`: the wake-up's cost is already in `at_ns`."""
        cold_ns, idleness = 0, self._idleness(at_ns)
        if at_ns > self.now:
            if self._cold_after_1ms_ns:
                slept_ms = min(at_ns - self.now, _COLDEST_NS) / 1e6
                cold_ns = round(self._cold_after_1ms_ns * sqrt(slept_ms))
                self.cold_ns = max(self.cold_ns, cold_ns)
            self.now = at_ns
        if free:
            self._work_ns = 0
        else:
            self.now += round(idleness * self.scheduler.host.wake_ns) + cold_ns
            self._work_ns = self._switch_ns
        scheduler = self.scheduler
        if scheduler.plenty:
            self.take_core(self.now)
        else:
            self._event.callbacks = self._on_waking
            self._schedule(self._event, NORMAL, self.now - scheduler.now)

    def _arrive(self, _: object) -> None:
        scheduler = self.scheduler
        scheduler.now = self.now
        if scheduler.idle:
            self.take_core(heappop(scheduler.idle))
        else:
            scheduler.ready.append(self)

    def _awake(self, _: object) -> None:
        scheduler = self.scheduler
        scheduler.now = self.now
        if scheduler.idle:
            self.take_core(heappop(scheduler.idle))
        else:
            scheduler.woken.append(self)

    def take_core(self, core_free_ns: int) -> None:
        """Resume on a core that is free from that time, after any work that is due first."""
        self._on_core_ns = now = self.now if self.now > core_free_ns else core_free_ns
        self.now = now = now + self._work_ns
        self._event.callbacks = self._on_resume
        self._schedule(self._event, NORMAL, now - self.scheduler.now)
