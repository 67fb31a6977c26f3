"""Looks ahead in the log and fetches blocks before redo needs them, by PostgreSQL 15's rules."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from models.data.block_cache import Lru
from models.data.files import Files
from models.machine.context import Context, Machine
from models.machine.engine import Signal, Steps
from models.replay.records import Record
from models.settings.replay import Replay
from models.trace import FORK_MASK, HAS_IMAGE, WILL_INIT

#: A block is not asked for again while it is among this many that were last considered.
_RECENT_BLOCKS = 4


class _Request(NamedTuple):
    record: int
    block: int
    asked_ns: int
    #: References that were considered to find this one.
    scanned: int


class Prefetcher:
    """It never sees a read complete: a block is in flight until redo has passed its record."""

    def __init__(
        self, machine: Machine, settings: Replay, records: Iterator[Record], pool: Lru, files: Files
    ) -> None:
        self.prefetches = self.helper_cpu_ns = 0
        self.helpers = settings.helpers or int(settings.prefetch == "pread")
        self._settings, self._records, self._pool, self._files = settings, records, pool, files
        self._scan_ns, self._distance = round(settings.scan_ns), settings.references_ahead
        #: The number of the record that redo is on, and how many have been decoded.
        self._current = self._decoded = 0
        self._buffer: deque[Record] = deque()
        self._buffer_bytes = 0
        #: Record, block and flags of references that are decoded and not yet considered.
        self._unseen: deque[tuple[int, int, int]] = deque()
        #: Record and block of those that were, and whether each was asked for.
        self._seen: deque[tuple[int, int, bool]] = deque()
        self._in_flight = self._scanned = 0
        self._recent: deque[int] = deque(maxlen=_RECENT_BLOCKS)
        #: Blocks that a record ahead of redo creates.
        self._unborn: set[int] = set()
        self._requests: deque[_Request] = deque()
        self._idle: list[Signal] = []
        for number in range(self.helpers):
            ctx = Context(machine, f"helper {number}")
            ctx.start(self._help(ctx))

    def next_record(self, ctx: Context, number: int, available: float) -> Record | None:
        """Hand redo the record with this number, after looking ahead of it as far as is allowed.

        Only the first `available` records have arrived.
        """
        self._current = number
        seen, unseen, settings = self._seen, self._unseen, self._settings
        while seen and seen[0][0] < number:
            _, block, asked = seen.popleft()
            self._in_flight -= asked
            self._unborn.discard(block)
        while unseen and unseen[0][0] < number:
            unseen.popleft()
        if not self._buffer and not self._decode():
            return None
        while self._in_flight < settings.in_flight and len(seen) < self._distance:
            if unseen:
                self._consider(ctx, *unseen.popleft())
            elif (
                self._decoded >= available
                or self._buffer_bytes >= settings.decode_buffer_bytes
                or not self._decode()
            ):
                break
        record = self._buffer.popleft()
        self._buffer_bytes -= record[0]
        return record

    def _decode(self) -> bool:
        record = next(self._records, None)
        if record is None:
            return False
        self._buffer.append(record)
        self._buffer_bytes += record[0]
        for block, flags in record[1]:
            self._unseen.append((self._decoded, block, flags))
        self._decoded += 1
        return True

    def _consider(self, ctx: Context, record: int, block: int, flags: int) -> None:
        wanted = False
        if flags & WILL_INIT:
            self._unborn.add(block)
        # An image is not remembered, so the next reference to its block reads what redo is about
        # to overwrite. PostgreSQL 15 does the same.
        elif not (
            flags & (FORK_MASK | HAS_IMAGE) or block in self._recent or block in self._unborn
        ):
            self._recent.append(block)
            wanted = block not in self._pool
        self._seen.append((record, block, wanted))
        self._in_flight += wanted
        if not self.helpers:
            ctx.now += self._scan_ns
            if wanted:
                self._advise(ctx, block)
            return
        self._scanned += 1
        if wanted:
            self._requests.append(_Request(record, block, ctx.now, self._scanned))
            self._scanned = 0
            if self._idle:
                ctx.notify(self._idle.pop())

    def _advise(self, ctx: Context, block: int) -> None:
        self.prefetches += 1
        ctx.now = self._files.advise(ctx.now, block) + round(self._settings.advise_ns)

    def _help(self, ctx: Context) -> Steps[None]:
        """Helpers walk the log themselves, so looking ahead costs them and not redo."""
        work = Signal()
        while True:
            yield from ctx.catch_up()
            if not self._requests:
                self._idle.append(work)
                yield from ctx.wait(work)
                continue
            request = self._requests.popleft()
            if request.record < self._current:
                continue
            yield from ctx.wait_until(request.asked_ns)
            since_ns, asleep_ns = ctx.now, 0
            ctx.now += request.scanned * self._scan_ns
            yield from ctx.catch_up()
            if self._settings.prefetch == "fadvise":
                self._advise(ctx, request.block)
            else:
                self.prefetches += 1
                busy_ns, ready_ns = self._files.read(ctx.now, request.block)
                ctx.now = busy_ns
                yield from ctx.wait_for_io(ready_ns)
                asleep_ns = ctx.now - busy_ns
                ctx.cpu(self._settings.read_ns)
            self.helper_cpu_ns += ctx.now - since_ns - asleep_ns
            if span := ctx.scheduler.span:
                span(ctx.name, self._settings.prefetch, since_ns, ctx.now)
