"""After Haubenschild, Sauer, Neumann and Leis, "Rethinking Logging, Checkpoints, and Recovery for
High-Performance Storage Engines", SIGMOD 2020. Dependencies are tracked by row here, not by page.
"""

import sim


class LogPerWorker(sim.Design):
    """A log for each worker. A commit waits for its own, and for those that it depends on."""

    needs_pmem = True

    def __init__(self, log):
        super().__init__(log)
        self.logs = [log, *(log.add_log() for _ in range(log.config.clients - 1))]
        self.flushed = {each: each.end for each in self.logs}

    def insert(self, ctx, size_bytes):
        start, end = self.logs[ctx.client].reserve(ctx, size_bytes)
        ctx.store(start, end)
        yield from ()
        return end

    def commit(self, ctx, position):
        ctx.release_rows()
        yield from self.flush(ctx, position)
        # Without this a crash can keep this commit and lose one whose changes it has built on.
        for other in ctx.depends_on:
            yield from self.flush(ctx, other)

    def flush(self, ctx, position):
        log = self.log.log_of(position)
        yield from ctx.catch_up()
        if self.flushed[log] < position:
            ctx.flush(self.flushed[log], position)
            yield from ctx.fence()
            self.flushed[log] = max(self.flushed[log], position)
