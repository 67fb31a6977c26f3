"""Mapped WAL files: Ichiyanagi's prototype of 2017 (wal_sync_method = pmem_drain)."""

from models.designs.stock import Stock
from models.machine.context import Context
from models.machine.engine import Steps


class MappedFiles(Stock):
    """As stock, but pages go to mapped files with non-temporal stores, and a fence is the sync."""

    needs_pmem = True
    mapped = True

    def write_pages(self, ctx: Context, start: int, end: int) -> None:
        ctx.fetch(start, end)
        ctx.ntstore(start - start % self.page_bytes, end + -end % self.page_bytes)

    def sync(self, ctx: Context) -> Steps[None]:
        return ctx.fence()

    def evict(self, ctx: Context, position: int) -> Steps[None]:
        yield from self.log.wait_for_inserts(ctx, position)
        yield from ctx.lock(self.log.write_lock)
        yield from self.write(ctx, position)
        # A later committer's fence does not cover this process's stores. In PostgreSQL the locked
        # instruction that releases the lock does.
        yield from ctx.fence()
        ctx.unlock(self.log.write_lock)
