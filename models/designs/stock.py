"""PostgreSQL's own WAL, on a disk or through a DAX file system."""

from models.designs.base import Design
from models.machine.context import Context
from models.machine.engine import Steps
from models.wal.buffers import DramBuffer
from models.wal.group_commit import GroupCommit
from models.wal.log import Log
from models.wal.segments import Segments


class Stock(Design):
    """A DRAM buffer; whole pages are written and synced under the write lock."""

    mapped = False

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.buffer = DramBuffer(log, self.evict)
        self.segments = Segments(log, mapped=self.mapped)
        self.page_bytes = log.config.wal.page_size_bytes
        self.group = GroupCommit(log, self.flush)

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        return self.buffer.insert(ctx, size_bytes)

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        return self.group.commit(ctx, position)

    def flush(self, ctx: Context, start: int, end: int) -> Steps[None]:
        yield from self.write(ctx, end)
        yield from self.sync(ctx)

    def evict(self, ctx: Context, position: int) -> Steps[None]:
        """The buffer is full: write its oldest pages, without a sync."""
        yield from self.log.wait_for_inserts(ctx, position)
        yield from ctx.lock(self.log.write_lock)
        yield from self.write(ctx, position)
        ctx.unlock(self.log.write_lock)

    def write(self, ctx: Context, end: int) -> Steps[None]:
        """XLogWrite. A partly filled page is written again, whole, each time."""
        segment_bytes = self.log.config.wal.segment_size_bytes
        while (start := self.buffer.written) < end:
            stop = min(end, start - start % segment_bytes + segment_bytes)
            if stop > self.segments.limit:
                yield from self.segments.create(ctx, stop)
            self.segments.touch(
                ctx, start - start % self.page_bytes, stop + -stop % self.page_bytes
            )
            self.write_pages(ctx, start, stop)
            self.buffer.written = stop
            if stop % segment_bytes == 0:
                yield from self.sync(ctx)

    def write_pages(self, ctx: Context, start: int, end: int) -> None:
        ctx.write(start, end)

    def sync(self, ctx: Context) -> Steps[None]:
        return ctx.sync()
