"""The non-volatile WAL buffer of Menjo's talk of 2020."""

from models.designs.base import Design
from models.machine.context import Context
from models.machine.engine import Steps
from models.wal.buffers import NvBuffer
from models.wal.log import Log


class FlushPerCommit(Design):
    """Records go straight to a ring in PMEM; a committer flushes all before it, with no lock."""

    needs_pmem = True

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.buffer = NvBuffer(log)
        self.persistent = log.end

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        start, end = yield from self.log.begin_insert(ctx, size_bytes)
        if end > self.buffer.limit:
            yield from self.buffer.prepare(ctx, start, end)
        ctx.store(start, end)
        self.log.end_insert(ctx)
        return end

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        target = yield from self.log.wait_for_inserts(ctx, position)
        self.log.peek_positions(ctx)
        if self.persistent < target:
            # Other processes' records too. Concurrent committers flush overlapping ranges.
            ctx.flush(self.persistent, target)
            yield from ctx.fence()
            self.log.write_positions(ctx)
            self.persistent = max(self.persistent, target)
