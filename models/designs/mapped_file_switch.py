"""Segments as WAL buffers: NTT's revision of 2021 (wal_pmem_map)."""

from models.designs.base import Design
from models.machine.context import Context
from models.machine.engine import Lock, Steps
from models.settings.config import PAGE_BYTES
from models.wal.group_commit import GroupCommit
from models.wal.log import Log
from models.wal.segments import Segments


class MappedFileSwitch(Design):
    """Records go straight to a mapped segment, which each process remaps; group commit stays."""

    needs_pmem = True

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.segments = Segments(log, mapped=True)
        self.group = GroupCommit(log, self.flush)
        self.mapping_lock = Lock("WALBufMappingLock", "insert_lock")
        self.prepared = log.end

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        start, end = yield from self.log.begin_insert(ctx, size_bytes)
        if end > self.prepared:
            yield from self.prepare(ctx, start, end)
        self.segments.touch(ctx, start, end)
        ctx.store(start, end)
        self.log.end_insert(ctx)
        return end

    def prepare(self, ctx: Context, start: int, end: int) -> Steps[None]:
        """Create the segment if it is missing, and zero new pages without a flush."""
        self.log.publish_progress(ctx, start)
        yield from ctx.lock(self.mapping_lock)
        yield from self.segments.create(ctx, end)
        needed = end + -end % PAGE_BYTES
        if needed > self.prepared:
            if self.log.config.wal.zero_pages:
                ctx.store(self.prepared, needed)
            self.prepared = needed
        ctx.unlock(self.mapping_lock)

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        return self.group.commit(ctx, position)

    def flush(self, ctx: Context, start: int, end: int) -> Steps[None]:
        self.segments.touch(ctx, start, end)
        ctx.flush(start, end)
        return ctx.fence()
