"""The design of pmwal's own log."""

from models.designs.base import Design
from models.machine.context import Context
from models.machine.engine import Steps
from models.wal.log import Log

_LINE_BYTES = 64
#: The log polls 256 times, with a `pause` of about 20 ns, before it sleeps.
_SPIN_NS = 5000


class Streaming(Design):
    """Records are staged in DRAM; committers stream whole lines to PMEM side by side."""

    needs_pmem = True

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.claimed = log.end
        #: When the records reserved so far are staged, and when the claimed ranges are durable.
        self.staged_ns = self.durable_ns = 0
        self.atomic_ns = log.config.host.atomic_ns

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        _, end = self.log.reserve(ctx, size_bytes)
        ctx.copy(size_bytes)
        if ctx.now > self.staged_ns:
            self.staged_ns = ctx.now
        yield from ()
        return end

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        earlier_ns = self.durable_ns
        if self.claimed < position:
            # The padding keeps the next range out of this one's last cache line.
            start, self.claimed = self.claimed, self.log.pad(ctx, _LINE_BYTES)
            ctx.cpu(max(0, self.staged_ns - ctx.now))
            ctx.ntstore(start, self.claimed)
            self.durable_ns = max(earlier_ns, ctx.drained_ns)
            yield from ctx.fence()
            ctx.cpu(self.atomic_ns)
        ctx.cpu(min(_SPIN_NS, max(0, earlier_ns - ctx.now)))
        yield from ctx.wait_until(earlier_ns)
