"""How a request gets done: by the process that needs it, by an I/O worker, or by io_uring."""

from collections import deque
from collections.abc import Callable

from models.data.storage import Storage, Timing
from models.machine.context import Context, Machine
from models.machine.engine import PAUSE, Signal, Steps
from models.settings.config import PAGE_BYTES
from models.settings.data import Data

#: A read or a write, which starts at the time that it is given.
Operation = Callable[[int], Timing]

#: With more buffered reads in flight than this, PostgreSQL asks io_uring to copy in its threads.
_INLINE_READS = 4
#: When this many requests wait for a worker, a process performs the next one itself.
_WORKER_QUEUE = 64


def finish(ctx: Context, timing: Timing) -> Steps[None]:
    """Spend the time of a blocking call."""
    ctx.now, ready_ns, after_ns = timing
    if ready_ns > ctx.now:
        # The device's time includes the sleep and the wake-up, but they still take a core.
        ctx.now = min(ready_ns, ctx.now + round(ctx.scheduler.host.switch_ns))
        yield from ctx.wait_for_io(ready_ns)
    ctx.now += after_ns


def perform(ctx: Context, operation: Operation) -> Steps[None]:
    """A blocking call."""
    if ctx.defer():
        yield PAUSE
    yield from finish(ctx, operation(ctx.now))


class Request:
    """One operation in flight. Whoever performs it writes `done_ns`."""

    __slots__ = ("after_ns", "asked_ns", "done", "done_ns", "operation", "own_copy")

    def __init__(self, operation: Operation, asked_ns: int) -> None:
        self.operation, self.asked_ns = operation, asked_ns
        self.done = Signal()
        self.done_ns: int | None = None
        #: CPU time that is left for the process that waits.
        self.after_ns = 0
        #: Whether that process copies the bytes itself.
        self.own_copy = False

    def wait(self, ctx: Context) -> Steps[None]:
        if self.done_ns is None and ctx.defer():
            yield PAUSE
        if self.done_ns is None:
            yield from ctx.wait(self.done)
        elif self.done_ns > ctx.now:
            yield from ctx.wait_for_io(self.done_ns)
        ctx.now += self.after_ns


class Aio:
    """The I/O workers, or io_uring's threads. Both need cores, and make blocking calls."""

    def __init__(self, machine: Machine, settings: Data, *, dma: bool, reads: bool) -> None:
        """`dma`: the device moves the bytes. `reads`: some process reads ahead."""
        self.method = settings.io_method if reads or settings.async_writes else "sync"
        self.dma = dma
        self._queue: deque[Request] = deque()
        self._idle: list[Signal] = []
        threads = {
            "sync": 0,
            "worker": settings.workers,
            # Linux starts them as they are needed, up to four for each core.
            "io_uring": 0 if dma else min(settings.in_flight, 4 * machine.scheduler.host.cores),
        }
        for number in range(threads[self.method]):
            ctx = Context(machine, f"io worker {number}")
            ctx.start(self._work(ctx))

    def start(self, ctx: Context, operation: Operation, reads_ahead: int | None) -> Steps[Request]:
        """`reads_ahead`: the reads that this process has in flight, or `None` for a write."""
        if ctx.defer():
            yield PAUSE
        request = Request(operation, ctx.now)
        inline = self.dma or (reads_ahead is not None and reads_ahead <= _INLINE_READS)
        if self.method == "io_uring" and inline:
            ctx.now, request.done_ns, request.after_ns = operation(ctx.now)
            request.own_copy = not self.dma
        elif self.method == "worker" and len(self._queue) >= _WORKER_QUEUE:
            yield from finish(ctx, operation(ctx.now))
            request.done_ns, request.own_copy = ctx.now, not self.dma
        else:
            self._queue.append(request)
            if self._idle:
                ctx.notify(self._idle.pop())
        return request

    def queued_ns(self, now_ns: int) -> int:
        """For how long the oldest request that no worker has taken has waited."""
        return max(0, now_ns - self._queue[0].asked_ns) if self._queue else 0

    def _work(self, ctx: Context) -> Steps[None]:
        work = Signal()
        while True:
            if ctx.defer():
                yield PAUSE
            if not self._queue:
                self._idle.append(work)
                yield from ctx.wait(work)
                continue
            request = self._queue.popleft()
            yield from finish(ctx, request.operation(ctx.now))
            request.done_ns = ctx.now
            ctx.notify(request.done)


class Writes:
    """One process's writes. With AIO it merges adjacent blocks, and goes on while they are written.

    A process that evicts that way cleans its next victims ahead of need.
    """

    def __init__(self, ctx: Context, aio: Aio, settings: Data) -> None:
        self._ctx, self._aio = ctx, aio
        self._blocking = aio.method == "sync" or not settings.async_writes
        self._max_blocks = settings.merge_size_bytes // PAGE_BYTES
        self._max_in_flight, self._prepare_ns = (
            settings.in_flight,
            round(settings.buffer_ns + settings.checksum_ns),
        )
        self._in_flight: deque[Request] = deque()
        self._storage: Storage | None = None
        self._start = self._end = 0

    def write(self, storage: Storage, block: int) -> Steps[None]:
        ctx = self._ctx
        ctx.now += self._prepare_ns
        if self._blocking:
            if ctx.defer():
                yield PAUSE
            yield from finish(ctx, storage.write(ctx.now, block, 1))
            return
        adjacent = storage is self._storage and block == self._end
        if not adjacent or block - self._start >= self._max_blocks:
            yield from self._submit()
            self._storage, self._start = storage, block
        self._end = block + 1

    def drain(self) -> Steps[None]:
        """Wait until all are done."""
        yield from self._submit()
        while self._in_flight:
            yield from self._in_flight.popleft().wait(self._ctx)

    def _submit(self) -> Steps[None]:
        storage, start, blocks = self._storage, self._start, self._end - self._start
        if storage is None:
            return
        self._storage = None
        if len(self._in_flight) >= self._max_in_flight:
            yield from self._in_flight.popleft().wait(self._ctx)
        request = yield from self._aio.start(
            self._ctx, lambda now_ns: storage.write(now_ns, start, blocks), None
        )
        self._in_flight.append(request)
