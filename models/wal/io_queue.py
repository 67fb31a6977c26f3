"""Asynchronous log writes: merging, batching, the limit in flight, and the three back ends."""

from bisect import bisect_left
from heapq import heapreplace

from models.machine.context import Context
from models.machine.engine import Steps
from models.settings.config import PAGE_BYTES
from models.wal.log import Log


class IoQueue:
    """Writes in log order, and the requests in flight that make them durable: the writes
    themselves if they are direct, or else syncs. One is finished only when all before it are.
    """

    def __init__(self, log: Log) -> None:
        self._aio = aio = log.config.aio
        self._wake_ns = round(log.config.host.wake_ns)
        #: What two writes must not share. A disk rewrites whole sectors, however small the page.
        sector_bytes = min(getattr(log.config.device, "sector_bytes", 1), PAGE_BYTES)
        self.page_bytes = max(log.config.wal.page_size_bytes, sector_bytes)
        #: Whether a core reads the pages. A disk takes a direct write's bytes by itself.
        self._copies = not aio.direct or log.config.device.kind == "pmem"
        #: Everything before this has been submitted, and is written at that time.
        self.submitted = log.end
        self._written_ns = 0
        #: The latest requests: the end of each, when it is finished, and who submitted it.
        #: There is one more than may be in flight, so the first stands for all older ones.
        self._ends = [log.end]
        self._done_ns = [0]
        self._owners: list[Context | None] = [None]
        self._workers_free_ns = [0] * aio.workers if aio.backend == "worker" else []
        self._threads_free_ns: dict[Context, list[int]] = {}

    def blocker(self, ctx: Context) -> int:
        """The end of a request that must finish before the next write may start, or 0."""
        return self._in_the_way(ctx) if self._aio.direct else 0

    def submit(self, ctx: Context, target: int) -> None:
        """Submit merged writes towards the target, for as long as the queue has room."""
        aio = self._aio
        whole_pages = target - target % self.page_bytes
        count = 0
        while (start := self.submitted) < target and not self.blocker(ctx):
            # The trailing partial page goes alone, so that only it holds up the next write.
            end = target
            if start < whole_pages:
                end = min(whole_pages, start - start % self.page_bytes + aio.merge_size_bytes)
            if count % aio.batch == 0 and (count or aio.backend != "io_uring"):
                ctx.cpu(aio.submit_ns)
            count += 1
            self._written_ns = max(self._written_ns, self._write(ctx, start, end))
            self.submitted = end
            if aio.direct:
                self._enter(ctx, self._written_ns)

    def wait_written(self, ctx: Context, position: int) -> Steps[None]:
        """Wait until the submitted bytes before the position have left the WAL buffer."""
        if self._aio.direct:
            return self._wait(ctx, position)
        return ctx.wait_until(self._written_ns)

    def wait_durable(self, ctx: Context, position: int) -> Steps[None]:
        """Wait until they are durable."""
        if self._ends[-1] < position:
            return self._sync_and_wait(ctx, position)
        return self._wait(ctx, position)

    def _sync_and_wait(self, ctx: Context, position: int) -> Steps[None]:
        """One sync serves all the buffered writes before it."""
        yield from ctx.catch_up()
        while self._ends[-1] < position:
            if blocker := self._in_the_way(ctx):
                yield from self._wait(ctx, blocker)
            else:
                self._enter(ctx, self._sync(ctx))
        yield from self._wait(ctx, position)

    def _in_the_way(self, ctx: Context) -> int:
        if self._ends[-1] % self.page_bytes:
            # Two writes of one page could land in either order. For buffered ones it is the kernel
            # that waits, in the second sync.
            index = -1
        elif len(self._ends) > self._aio.max_in_flight:
            index = 1
        else:
            return 0
        return self._ends[index] if self._done_ns[index] > ctx.now else 0

    def _wait(self, ctx: Context, position: int) -> Steps[None]:
        index = bisect_left(self._ends, position)
        done_ns, own = self._done_ns[index], self._owners[index] is ctx
        if self._aio.backend == "io_uring" and own:
            yield from ctx.wait_for_io(done_ns)
            return
        if self._aio.backend == "posix" and not own:
            # Only the submitter learns of a POSIX completion, and must pass it on.
            done_ns += self._wake_ns
        # Whoever learns of the completion wakes this process, as after a flush in `stock`.
        if done_ns > ctx.now:
            by_helper = own or self._aio.backend == "worker"
            yield from ctx.sleep_until(done_ns, None if by_helper else self._owners[index])
        yield from ctx.catch_up()

    def _enter(self, ctx: Context, done_ns: int) -> None:
        self._ends.append(self.submitted)
        self._done_ns.append(max(done_ns, self._done_ns[-1]))
        self._owners.append(ctx)
        if len(self._ends) > self._aio.max_in_flight + 1:
            del self._ends[0], self._done_ns[0], self._owners[0]

    def _write(self, ctx: Context, start: int, end: int) -> int:
        direct = self._aio.direct
        if self._copies:
            ctx.fetch(start, end)
        if self._aio.backend == "io_uring":
            # The device's time for a write includes one system call, the first of each submission.
            ctx.now, done_ns = ctx.start_write(start, end, direct=direct)
            return done_ns
        helpers = self._helpers(ctx)
        at_ns = max(ctx.now + self._wake_ns, helpers[0])
        if start % self.page_bytes:
            at_ns = max(at_ns, self._written_ns)
        heapreplace(helpers, done_ns := ctx.start_write(start, end, direct=direct, at_ns=at_ns)[1])
        return done_ns

    def _sync(self, ctx: Context) -> int:
        ctx.cpu(self._aio.submit_ns)
        # Even io_uring hands a sync to another thread.
        at_ns = max(ctx.now + self._wake_ns, self._written_ns)
        if self._aio.backend == "io_uring":
            return ctx.start_sync(at_ns=at_ns)[1]
        helpers = self._helpers(ctx)
        heapreplace(helpers, done_ns := ctx.start_sync(at_ns=max(at_ns, helpers[0]))[1])
        return done_ns

    def _helpers(self, ctx: Context) -> list[int]:
        """When each helper is free. They make blocking calls; glibc has one for each process."""
        return self._workers_free_ns or self._threads_free_ns.setdefault(ctx, [0])
