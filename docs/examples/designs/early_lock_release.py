"""After Johnson, Pandis, Stoica, Athanassoulis and Ailamaki, "Aether: A Scalable Approach to
Logging", VLDB 2010.
"""

import sim


class EarlyLockRelease(sim.Design):
    """Rows are freed before the flush. A daemon flushes, and the acknowledgement waits for it."""

    gather_ns = sim.setting(0, "How long the daemon waits for more commits before a flush.")

    def __init__(self, log):
        super().__init__(log)
        self.requested = self.durable = log.end
        self.work, self.flushed = sim.Signal(), sim.Signal()
        log.spawn("flush daemon", self.flush)

    def insert(self, ctx, size_bytes):
        _, end = yield from self.log.begin_insert(ctx, size_bytes)
        ctx.copy(size_bytes)
        self.log.end_insert(ctx)
        return end

    def commit(self, ctx, position):
        # Whoever takes these rows commits later in the same log, and so cannot be durable first.
        ctx.release_rows()
        self.requested = max(self.requested, position)
        ctx.notify(self.work)
        yield from ctx.catch_up()
        while self.durable < position:
            yield from ctx.wait(self.flushed)

    def flush(self, ctx):
        while True:
            while self.requested <= self.durable:
                yield from ctx.wait(self.work)
            if self.gather_ns:
                yield from ctx.sleep(self.gather_ns)
            end = yield from self.log.wait_for_inserts(ctx, self.requested)
            ctx.write(self.durable, end)
            yield from ctx.sync()
            self.durable = end
            ctx.notify(self.flushed)
