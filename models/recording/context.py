"""A machine whose processes note what they do, and are delayed at random to vary their order.

Only checks use it, so timed runs pay nothing.
"""

import inspect
import os
from itertools import count
from numbers import Integral
from pathlib import Path
from random import Random
from typing import Any, Literal

from models.devices import Device, Profile
from models.machine.context import Context, Machine
from models.machine.engine import DesignError, Lock, Scheduler, Steps
from models.machine.ledger import log_number
from models.recording.events import Copy, Event, Kind, Moment, Record, Recording
from models.settings.config import PAGE_BYTES, Config
from models.wal.log import Log

_MODELS = f"{Path(__file__).parents[1]}{os.sep}"
#: Frames in these folders are never the line to blame, and those in `models` only as a last resort.
_PLUMBING = (f"{_MODELS}machine", f"{_MODELS}recording")
_MAX_EVENTS = 100_000
_SHORTEST_DELAY_NS = 20


class RecordingMachine(Machine):
    """Holds the recording, and the random numbers of its delays."""

    def __init__(
        self, config: Config, seed: int, start: int, delay_share: float, longest_delay_ns: int
    ) -> None:
        super().__init__(Scheduler(config.host, seed), config.device, seed, start)
        self.recording = Recording(config.clients)
        self.devices = [self.device]
        self.buffer_bytes = config.wal.buffer_size_bytes
        self.order = count()
        self.names: set[str] = set()
        self._sleeps: set[str] = set()
        self._random = Random(f"delays {seed}").random
        self._delay_share, self._delay_range = delay_share, longest_delay_ns / _SHORTEST_DELAY_NS

    def new_process(self, name: str) -> Context:
        return RecordingContext(self, name)

    def add_device(self, profile: Profile) -> Device:
        self.devices.append(super().add_device(profile))
        self.recording.devices += 1
        return self.devices[-1]

    def declare_ring(self, start: int, size_bytes: int) -> None:
        self.recording.rings[log_number(start)] = size_bytes

    def outlast(self, source: str, sleep_ns: float) -> None:
        """Let delays exceed a client's sleep, or it would pass for a wait. Only a line's first
        sleep counts: a back-off would grow with the delays, and they with it.
        """
        if source not in self._sleeps:
            self._sleeps.add(source)
            self._delay_range = max(self._delay_range, 2 * sleep_ns / _SHORTEST_DELAY_NS)

    def delay_ns(self) -> int:
        """Mostly none. Otherwise of any order of magnitude, with the long ones favoured."""
        if self._random() >= self._delay_share:
            return 0
        return int(_SHORTEST_DELAY_NS * self._delay_range ** (self._random() ** 0.5))


class RecordingLog(Log):
    """Tells a process which of the ranges that it reserves are records."""

    def reserve(self, ctx: Context, size_bytes: int) -> tuple[int, int]:
        assert isinstance(ctx, RecordingContext)
        ctx.reserved(*(reserved := super().reserve(ctx, size_bytes)))
        return reserved

    def pad(self, ctx: Context, unit_bytes: int) -> int:
        return super().reserve(ctx, -self.end % unit_bytes)[1]


class RecordingContext(Context):
    """Each call that reaches a device is noted with its line, after a possible delay."""

    def __init__(self, machine: RecordingMachine, name: str) -> None:
        super().__init__(machine, name)
        self._recorder, self._recording = machine, machine.recording
        #: Two background processes may have one name.
        self._label = f"{name} ({self._index})" if name in machine.names else name
        machine.names.add(name)
        #: The records that it has reserved and not yet handed over, and what is left of the size
        #: that `insert` was given.
        self._open: list[Record] = []
        self._asked_bytes = 0
        #: The line of the public call that is under way, and its `value`.
        self._caller: str | None = None
        self._value: int | None = None

    def begin_record(self, size_bytes: int) -> None:
        """`insert` is about to be called."""
        self._release()
        self._open, self._asked_bytes = [], size_bytes

    def end_record(self, returned: int) -> None:
        """`insert` has returned a position. Its commit promises nothing beyond that."""
        self._release()
        for record in self._open:
            if record.start < returned < (end := record.start + record.size_bytes):
                raise DesignError(
                    f"insert must return the end of its record, {end}, and returned {returned}"
                )
        self._open, self._asked_bytes = [], 0

    def acknowledge(self, source: str, own: list[int], dependencies: list[int]) -> None:
        """`commit` has returned."""
        self._note("ack", source, own=tuple(own), dependencies=tuple(dependencies))

    def reserved(self, start: int, end: int) -> None:
        """A log has given this process a range for a record."""
        if start < end:
            size_bytes = min(self._asked_bytes, end - start)
            self._asked_bytes -= size_bytes
            self._open.append(Record(start, end, self._label, size_bytes, self._moment()))
            self._recording.records.append(self._open[-1])

    def unlock(self, lock: Lock) -> None:
        self._release()
        super().unlock(lock)

    def copy(self, size_bytes: int) -> None:
        self._delay()
        super().copy(size_bytes)
        # The call names no position: it copies the next bytes of the open record.
        for record in self._open:
            start = max((each.end for each in record.copies), default=record.start)
            if start < record.end:
                self._copied(start, start + (size_bytes + 7 & -8), "dram", _source())
                break

    def stage(self, start: int, end: int) -> None:
        self._delay()
        super().stage(start, end)
        self._copied(start, end, "buffer", _source())

    def zero(self, start: int, end: int, *, mapped: bool) -> None:
        issued = self._delay()
        super().zero(start, end, mapped=mapped)
        if mapped:
            self._note("zero", _source(), start, end, issued)
        else:
            size_bytes = self._recorder.buffer_bytes
            old = Copy(start - size_bytes, end - size_bytes, issued, _source(), "buffer")
            self._recording.evictions.append(old)

    def store(self, start: int, end: int, *, value: int | None = None) -> None:
        issued = self._delay()
        super().store(start, end)
        self._stored("store", start, end, issued, value)

    def ntstore(self, start: int, end: int, *, value: int | None = None) -> None:
        issued = self._delay()
        super().ntstore(start, end)
        self._stored("ntstore", start, end, issued, value)
        self.drained_ns += self._recorder.delay_ns()

    def flush(self, start: int, end: int) -> None:
        self._delay()
        self._note("flush", _source(), start, end)
        super().flush(start, end)
        self.drained_ns += self._recorder.delay_ns()

    def fence(self) -> Steps[None]:
        # No generator itself, so that the caller's line is known after `return ctx.fence()`.
        return self._fence(_source())

    def _fence(self, source: str) -> Steps[None]:
        self._note("fence", source, 0, 0, self._moment(), max(self.now, self.drained_ns))
        yield from super().fence()

    def persist(self, start: int, end: int) -> None:
        self._delay()
        self._note("flush", source := _source(), start, end)
        super().persist(start, end)
        self._delay()
        self._note("fence", source)

    def write(
        self, start: int, end: int, *, value: int | None = None, device: Device | None = None
    ) -> None:
        self._delay()
        self._value = _checked(start, end, value)
        super().write(start, end, device=device)
        self._value = None

    def sync(self, *, device: Device | None = None) -> Steps[None]:
        return self._sync(_source(), device)

    def _sync(self, source: str, device: Device | None) -> Steps[None]:
        self._delay()
        self._caller = source
        yield from super().sync(device=device)

    def start_write(
        self,
        start: int,
        end: int,
        *,
        direct: bool,
        at_ns: int | None = None,
        device: Device | None = None,
    ) -> tuple[int, int]:
        busy_ns, done_ns = super().start_write(
            start, end, direct=direct, at_ns=at_ns, device=device
        )
        done_ns += self._recorder.delay_ns()
        if 0 <= start < end:
            page_bytes = self._machine.page_bytes
            start, end = start - start % page_bytes, end + -end % page_bytes
        self._note(
            "direct" if direct else "write",
            _source(),
            *(start, end, self._moment(at_ns), done_ns),
            device=self._number(device),
            value=self._value,
            asynchronous=direct or at_ns is not None,
        )
        return busy_ns, done_ns

    def start_sync(
        self, *, at_ns: int | None = None, device: Device | None = None
    ) -> tuple[int, int]:
        source, self._caller = self._caller or _source(), None
        busy_ns, done_ns = super().start_sync(at_ns=at_ns, device=device)
        done_ns += self._recorder.delay_ns()
        issued = self._note("sync", source, at_ns=at_ns, device=self._number(device)).at
        self._note("synced", source, 0, 0, issued, done_ns, device=self._number(device))
        return busy_ns, done_ns

    def fill(
        self,
        size_bytes: int,
        *,
        mapped: bool,
        step_bytes: int = PAGE_BYTES,
        new: bool = False,
        start: int | None = None,
    ) -> Steps[None]:
        issued, source = self._delay(), _source()
        yield from super().fill(size_bytes, mapped=mapped, step_bytes=step_bytes, new=new)
        if start is not None:
            self._note("fill", source, start, start + size_bytes, issued)

    def sleep(self, time_ns: float) -> Steps[None]:
        if self.client >= 0:
            self._recorder.outlast(_source(), time_ns)
        return super().sleep(time_ns)

    def wait_until(self, time_ns: int) -> Steps[None]:
        # A timed run saves this event, and so may act on the wait's end a little early.
        yield from super().wait_until(time_ns)
        yield from self.catch_up()

    def _delay(self) -> Moment:
        self.now += self._recorder.delay_ns()
        return self._moment()

    def _moment(self, at_ns: int | None = None) -> Moment:
        return Moment(self.now if at_ns is None else at_ns, next(self._recorder.order))

    def _number(self, device: Device | None) -> int:
        return self._recorder.devices.index(device) if device else 0

    def _note(
        self,
        kind: Kind,
        source: str,
        start: int = 0,
        end: int = 0,
        issued: Moment | None = None,
        at_ns: int | None = None,
        **details: Any,
    ) -> Event:
        events, at = self._recording.events, self._moment(at_ns)
        if len(events) >= _MAX_EVENTS:
            raise DesignError(f"a run of a few commits made over {_MAX_EVENTS:,} operations")
        events.append(Event(kind, self._label, source, issued or at, at, start, end, **details))
        return events[-1]

    def _stored(self, kind: Kind, start: int, end: int, issued: Moment, value: int | None) -> None:
        source = _source()
        self._note(kind, source, start, end, issued, value=_checked(start, end, value))
        self._copied(start, end, "device", source)

    def _copied(
        self, start: int, end: int, place: Literal["dram", "buffer", "device"], source: str
    ) -> None:
        for record in self._open:
            first, last = max(start, record.start), min(end, record.end)
            if first < last:
                record.copies.append(Copy(first, last, self._moment(), source, place))
                record.released = None

    def _release(self) -> None:
        for record in self._open:
            record.released = record.released or self._moment()


def _checked(start: int, end: int, value: object) -> int | None:
    """The value of a store to metadata."""
    if value is None:
        return None
    if not isinstance(value, Integral) or not 0 <= int(value) < 1 << 64:
        raise DesignError(f"value is {value!r}, expected a whole number that fits in 8 bytes")
    if not start < end <= 0 or start % 8:
        raise DesignError(
            f"a value was stored at {start}..{end}; metadata has negative positions, and a value "
            "starts at a multiple of 8"
        )
    return int(value)


def _source() -> str:
    """The innermost line of a user's design on the stack, or else of a built-in one."""
    frame = inspect.currentframe()
    built_in = None
    while frame is not None and frame.f_code.co_name != "_resume":
        file = frame.f_code.co_filename
        if not file.startswith(_MODELS):
            return f"{file}:{frame.f_lineno}"
        if built_in is None and not file.startswith(_PLUMBING):
            built_in = f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return built_in or "?"
