"""The variant of the non-volatile WAL buffer that Menjo's talk of 2020 rejects."""

from models.designs.base import Design
from models.machine.context import Context
from models.machine.engine import Steps
from models.wal.buffers import NvBuffer
from models.wal.log import Log


class FlushPerInsert(Design):
    """Records go straight to a ring in PMEM, and each inserter flushes its own."""

    needs_pmem = True

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.buffer = NvBuffer(log)
        self.in_lock = log.config.wal.flush_in_lock

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        log = self.log
        start, end = yield from log.begin_insert(ctx, size_bytes)
        if end > self.buffer.limit:
            yield from self.buffer.prepare(ctx, start, end)
        ctx.store(start, end)
        # A fence completes only its own process's flushes, so the committer's would not do.
        if self.in_lock:
            ctx.persist(start, end)
            log.end_insert(ctx)
        else:
            log.end_insert(ctx)
            ctx.persist(start, end)
            log.finished(ctx)
        return end

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        yield from self.log.wait_for_inserts(ctx, position)
        self.log.peek_positions(ctx)
        yield from ctx.fence()
        self.log.write_positions(ctx)
