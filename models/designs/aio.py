"""Concurrent WAL writes from Freund's unmerged AIO prototype of 2021; not PostgreSQL 18's AIO."""

from models.designs.base import Design
from models.machine.context import Context
from models.machine.engine import Steps
from models.wal.buffers import DramBuffer
from models.wal.io_queue import IoQueue
from models.wal.log import Log
from models.wal.segments import Segments


class Aio(Design):
    """The write lock is held only to submit; several writes are in flight."""

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.buffer = DramBuffer(log, self.evict)
        self.segments = Segments(log, mapped=False)
        self.queue = IoQueue(log)
        self.pad_partial = log.config.aio.pad_partial

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        return self.buffer.insert(ctx, size_bytes)

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        yield from self.write(ctx, position)
        yield from self.queue.wait_durable(ctx, position)
        self.buffer.written = max(self.buffer.written, position)

    def evict(self, ctx: Context, position: int) -> Steps[None]:
        """The buffer is full: write its oldest pages, without a sync."""
        yield from self.write(ctx, position)
        yield from self.queue.wait_written(ctx, position)
        self.buffer.written = max(self.buffer.written, position)

    def write(self, ctx: Context, position: int) -> Steps[None]:
        log, queue = self.log, self.queue
        while queue.submitted < position:
            log.read_positions(ctx)
            # A full queue, or a write in flight that ended inside the page that comes next.
            if blocker := queue.blocker(ctx):
                yield from queue.wait_written(ctx, blocker)
                continue
            target = yield from log.wait_for_inserts(ctx, position)
            if not ctx.try_lock(log.write_lock):
                yield from ctx.wait_for_release(log.write_lock)
                continue
            if queue.submitted < position and not queue.blocker(ctx):
                yield from self.submit(ctx, position, target)
                log.write_positions(ctx)
            ctx.unlock(log.write_lock)

    def submit(self, ctx: Context, position: int, target: int) -> Steps[None]:
        whole_pages = target - target % self.queue.page_bytes
        if whole_pages >= position:
            target = whole_pages
        elif self.pad_partial and target == self.log.end:
            target = self.log.pad(ctx, self.queue.page_bytes)
        if target > self.segments.limit:
            yield from self.segments.create(ctx, target)
        self.segments.touch(ctx, self.queue.submitted, target)
        self.queue.submit(ctx, target)
