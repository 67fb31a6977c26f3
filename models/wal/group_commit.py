"""PostgreSQL's group commit (XLogFlush)."""

from collections.abc import Callable

from models.machine.context import Context
from models.machine.engine import Steps
from models.wal.log import Log


class GroupCommit:
    """Whoever gets the write lock flushes for all. Nobody is elected: the others sleep until the
    lock is free, and then look whether their work has been done.
    """

    def __init__(self, log: Log, flush: Callable[[Context, int, int], Steps[None]]) -> None:
        """`flush(ctx, start, end)` makes a range durable. It runs with the write lock held."""
        self._log = log
        self._flush = flush
        self._delay_ns = log.config.wal.commit_delay_ns
        self._siblings = log.config.wal.commit_siblings
        self._flushed = log.end

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        """Return once everything before the position is durable."""
        log, lock = self._log, self._log.write_lock
        while True:
            log.read_positions(ctx)
            if self._flushed >= position:
                return
            target = yield from log.wait_for_inserts(ctx, position)
            if not ctx.try_lock(lock):
                yield from ctx.wait_for_release(lock)
                continue
            if self._flushed < position:
                if self._delay_ns and log.logs[0].active > self._siblings:
                    yield from ctx.sleep(self._delay_ns)
                    target = yield from log.wait_for_inserts(ctx, target)
                yield from self._flush(ctx, self._flushed, target)
                self._flushed = target
                log.write_positions(ctx)
            ctx.unlock(lock)
            return
