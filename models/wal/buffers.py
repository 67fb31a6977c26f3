"""The two finite rings that records are copied into: one in DRAM and one in PMEM."""

from collections.abc import Callable
from math import inf

from models.machine.accounts import PARTS
from models.machine.context import Context
from models.machine.engine import PAUSE, Lock, Signal, Steps
from models.settings.config import KIB, PAGE_BYTES
from models.wal.log import Log

#: The background zeroing is woken once for this much log, and offers its core after as much.
_ZERO_BATCH_BYTES = 64 * KIB
_INSERT_LOCK = PARTS.index("insert_lock")


class Pages:
    """The log's pages, each zeroed under WALBufMappingLock by the first process to reach it."""

    def __init__(self, log: Log, prepare: Callable[[Context, int, int], Steps[None]]) -> None:
        """`prepare(ctx, start, end)` makes whole pages ready. It runs with the lock held."""
        self._log, self._prepare = log, prepare
        self._lock = Lock("WALBufMappingLock", "insert_lock")
        #: The end of the pages that are ready. Only the lock's holder raises it.
        self.ready = log.end

    def extend(self, ctx: Context, progress: int, end: int) -> Steps[None]:
        """Make the pages up to `end` ready, for an insert that has got as far as `progress`."""
        self._log.publish_progress(ctx, progress)
        yield from ctx.lock(self._lock)
        end += -end % PAGE_BYTES
        if end > self.ready:
            yield from self._prepare(ctx, self.ready, end)
            # Those who arrive meanwhile must find the pages missing, and queue for the lock.
            yield from ctx.catch_up()
            self.ready = end
        ctx.unlock(self._lock)


class DramBuffer:
    """wal_buffers. A page's slot can be reused once the page has been written out."""

    def __init__(self, log: Log, write_out: Callable[[Context, int], Steps[None]]) -> None:
        """`write_out(ctx, position)` must raise `written` to at least that position."""
        self._log = log
        self._size_bytes = log.config.wal.buffer_size_bytes
        self._write_out = write_out
        #: Everything before this has been written out. The design raises it.
        self.written = log.end
        self._pages = Pages(log, self._zero)

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        """Insert a record, and return its end."""
        log, pages = self._log, self._pages
        start, end = yield from log.begin_insert(ctx, size_bytes)
        while end > pages.ready:
            if start < pages.ready:
                ctx.stage(start, start := pages.ready)
            room = self.written - self.written % PAGE_BYTES + self._size_bytes
            if room > pages.ready:
                yield from pages.extend(ctx, start, min(end, room))
            else:
                log.publish_progress(ctx, start)
                needed = end + -end % PAGE_BYTES - self._size_bytes
                yield from self._write_out(ctx, min(needed, start - start % PAGE_BYTES))
        ctx.stage(start, end)
        log.end_insert(ctx)
        return end

    def _zero(self, ctx: Context, start: int, end: int) -> Steps[None]:
        ctx.zero(start, end, mapped=False)
        yield from ()


def _resume(signal: Signal, now_ns: int) -> None:
    """A wake-up that costs nothing. The zeroing's batches stand for one long stretch of work."""
    while signal.waiters:
        signal.waiters.pop(0).wake(now_ns, free=True)


class NvBuffer:
    """The non-volatile ring. Checkpoints free it, and one process zeroes it before it is used
    again. What does not fit spills to files.

    A run that is too short to meet checkpoints gets their average: the ring is freed as fast as it
    fills, and each segment spills the share of a cycle that does not fit.
    """

    def __init__(self, log: Log) -> None:
        wal, exact_period_bytes = log.config.wal, log.horizon.exact_period_bytes
        self._log = log
        self._size_bytes = wal.nv_buffer_size_bytes
        self._spill_bytes = self._segment_bytes = wal.segment_size_bytes
        self._averaged = wal.checkpoint_size_bytes > exact_period_bytes
        #: Inserts may go up to `_room` without a spill, and up to `_zeroed` without a wait.
        #: The zeroing may go up to `_freed`.
        self._room: float = log.end + self._size_bytes
        if self._averaged:
            share = max(0.0, 1 - self._size_bytes / wal.checkpoint_size_bytes)
            self._spill_bytes = round(share * self._segment_bytes)
            self._room = log.end + -log.end % self._segment_bytes if share else inf
            # The zeroing leads by 3% of the run: enough to absorb a burst of inserts, and too
            # little to hide that the zeroing cannot keep up.
            self._lead_bytes = max(4 * _ZERO_BATCH_BYTES, int(exact_period_bytes) // 4)
            zeroed = log.end + self._lead_bytes
        else:
            zeroed = log.end + max(0, self._size_bytes - wal.checkpoint_size_bytes)
            log.on_checkpoint = self._checkpoint
        self._freed = self._zeroed = zeroed + -zeroed % PAGE_BYTES if wal.zero_pages else inf
        self._more_freed, self._more_zeroed = Signal(), Signal()
        #: An insert that ends beyond this must call `prepare`.
        self.limit: float = log.end
        log.stalls |= self._size_bytes < wal.checkpoint_size_bytes
        if wal.zero_pages:
            log.spawn("checkpointer", self._zero)

    def prepare(self, ctx: Context, start: int, end: int) -> Steps[None]:
        """Make zeroed room for a record. The caller holds an insertion lock."""
        log = self._log
        while end > self._room:
            log.publish_progress(ctx, start)
            yield from ctx.lock(log.write_lock)
            if end > self._room:
                # The file is new, so it is zero-filled before the segment is copied into it.
                yield from ctx.fill(self._spill_bytes, mapped=False, new=True)
                yield from ctx.fill(self._spill_bytes, mapped=False)
                self._room += self._segment_bytes
            ctx.unlock(log.write_lock)
        self._free(ctx, log.end + self._lead_bytes if self._averaged else self._room)
        since_ns = ctx.now
        while end > self._zeroed:
            log.publish_progress(ctx, start)
            yield from ctx.wait(self._more_zeroed)
        ctx.charge(_INSERT_LOCK, since_ns)
        self.limit = min(self._room, self._zeroed, log.end + _ZERO_BATCH_BYTES)

    def _checkpoint(self, ctx: Context) -> None:
        self._room = max(self._room, self._log.end + self._size_bytes)
        self._free(ctx, self._room)

    def _free(self, ctx: Context, position: float) -> None:
        if position > self._freed:
            self._freed = position + -position % PAGE_BYTES
            _resume(self._more_freed, ctx.now)

    def _zero(self, ctx: Context) -> Steps[None]:
        byte_ns = inf
        while True:
            if self._zeroed >= self._freed:
                yield from ctx.wait(self._more_freed)
            size_bytes, step_bytes = _ZERO_BATCH_BYTES, PAGE_BYTES
            if not self._more_zeroed.waiters:
                # While nothing else happens, gigabytes need not cost an event for each page.
                pages = int(ctx.undisturbed_ns() / 2 / byte_ns / PAGE_BYTES)
                if pages * PAGE_BYTES > size_bytes:
                    size_bytes = step_bytes = pages * PAGE_BYTES
            size_bytes = min(size_bytes, int(self._freed - self._zeroed))
            since_ns = ctx.now
            yield from ctx.fill(
                size_bytes, mapped=True, step_bytes=step_bytes, start=int(self._zeroed)
            )
            byte_ns = max(1, ctx.now - since_ns) / size_bytes
            self._zeroed += size_bytes
            _resume(self._more_zeroed, ctx.now)
            # Offer the core: nothing is pre-empted, and zeroing a whole cycle takes seconds.
            if not self._averaged and ctx.yield_core(0, 0):
                yield PAUSE
