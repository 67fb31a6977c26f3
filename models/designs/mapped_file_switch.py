"""Segments as WAL buffers: NTT's revision of 2021 (wal_pmem_map)."""

from models.designs.base import Design
from models.machine.context import Context
from models.machine.engine import Steps
from models.wal.buffers import Pages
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
        self.pages = Pages(log, self.prepare)

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        start, end = yield from self.log.begin_insert(ctx, size_bytes)
        if end > self.pages.ready:
            if start < self.pages.ready:
                self.copy(ctx, start, start := self.pages.ready)
            yield from self.pages.extend(ctx, start, end)
        self.copy(ctx, start, end)
        self.log.end_insert(ctx)
        return end

    def copy(self, ctx: Context, start: int, end: int) -> None:
        self.segments.touch(ctx, start, end)
        ctx.store(start, end)

    def prepare(self, ctx: Context, start: int, end: int) -> Steps[None]:
        """Create the segment if it is missing, map it, and zero new pages without a flush."""
        yield from self.segments.create(ctx, end)
        if self.log.config.wal.zero_pages:
            self.segments.touch(ctx, start, end)
            ctx.zero(start, end, mapped=True)

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        return self.group.commit(ctx, position)

    def flush(self, ctx: Context, start: int, end: int) -> Steps[None]:
        self.segments.touch(ctx, start, end)
        ctx.flush(start, end)
        return ctx.fence()
