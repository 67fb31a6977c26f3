"""Unlogged tables with asynchronous commit."""

from models.designs.base import Design
from models.machine.context import Context
from models.machine.engine import Steps


class NoWal(Design):
    """Only commit records, never flushed: a ceiling, not a contender."""

    durable = False
    logs_changes = False

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        _, end = yield from self.log.begin_insert(ctx, size_bytes)
        ctx.copy(size_bytes)
        self.log.end_insert(ctx)
        return end

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        yield from ()
