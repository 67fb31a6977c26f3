"""The design of pmwal's own log."""

from models.designs.base import Design
from models.machine.coherence import SharedLine
from models.machine.context import Context
from models.machine.engine import Steps
from models.wal.log import Log

_LINE_BYTES = 64


class Streaming(Design):
    """Records are staged in DRAM; committers stream whole lines to PMEM side by side."""

    needs_pmem = True

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.claimed = log.end
        #: When the records reserved so far are staged, and when the claimed ranges are durable.
        self.staged_ns = self.durable_ns = 0
        #: The process that makes the last claimed range durable.
        self.streamer: Context | None = None
        #: The lines of the list of staged records with its mutex, and of the durable position.
        self.list_line, self.durable_line = SharedLine(), SharedLine()
        self.staging_ns, self.spin_ns = log.config.wal.staging_ns, log.config.wal.spin_ns

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        _, end = self.log.reserve(ctx, size_bytes)
        ctx.read(self.durable_line)
        ctx.cpu(self.staging_ns)
        ctx.copy(size_bytes)
        ctx.atomic(self.list_line)
        if ctx.now > self.staged_ns:
            self.staged_ns = ctx.now
        yield from ()
        return end

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        earlier_ns, earlier = self.durable_ns, self.streamer
        if self.claimed < position:
            ctx.atomic(self.list_line)
            # The padding keeps the next range out of this one's last cache line.
            start, self.claimed = self.claimed, self.log.pad(ctx, _LINE_BYTES)
            ctx.cpu(max(0, self.staged_ns - ctx.now))
            ctx.fetch(start, self.claimed, whole_pages=False)
            ctx.ntstore(start, self.claimed)
            if ctx.drained_ns > earlier_ns:
                self.durable_ns, self.streamer = ctx.drained_ns, ctx
            yield from ctx.fence()
            ctx.atomic(self.durable_line)
        ctx.cpu(min(self.spin_ns, max(0, earlier_ns - ctx.now)))
        if earlier_ns > ctx.now:
            yield from ctx.sleep_until(earlier_ns, earlier)
