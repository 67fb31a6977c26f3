"""The newest part of the log is in a small ring in PMEM, and the rest on an SSD."""

import sim

PAGE_BYTES = 8192


class PmemTail(sim.Design):
    """Commits are durable in a ring in PMEM, which a background process destages to an SSD."""

    needs_pmem = True
    tail_bytes = sim.setting(1 << 20, "Size of the ring.", minimum=8 * PAGE_BYTES)
    disk = sim.setting("nvme", "Where the log is destaged to.", choices=["nvme", "sata-ssd", "hdd"])

    def __init__(self, log):
        super().__init__(log)
        log.declare_ring(self.tail_bytes)
        self.ssd = log.add_device(self.disk)
        self.lock = sim.Lock("append", part="insert_lock")
        self.stored = self.destaged = log.end
        self.work, self.room = sim.Signal(), sim.Signal()
        log.spawn("destager", self.destage)

    def insert(self, ctx, size_bytes):
        yield from ctx.lock(self.lock)
        start, end = self.log.reserve(ctx, size_bytes)
        while start < end:
            while start == self.destaged + self.tail_bytes:
                yield from ctx.wait(self.room)
            stop = min(end, self.destaged + self.tail_bytes)
            ctx.ntstore(start, stop)
            yield from ctx.fence()  # Or a crash could lose a record before it is destaged.
            self.stored = start = stop
            if self.is_half_full():
                ctx.notify(self.work)
                yield from ctx.catch_up()
        ctx.unlock(self.lock)
        return end

    def commit(self, ctx, position):
        yield from ()  # Each insert was durable already.

    def is_half_full(self):
        return self.stored - self.destaged >= self.tail_bytes // 2

    def destage(self, ctx):
        while True:
            while not self.is_half_full():
                yield from ctx.wait(self.work)
            end = self.stored - self.stored % PAGE_BYTES
            ctx.write(self.destaged, end, device=self.ssd)
            # Without this the ring could overwrite the only durable copy of a record.
            yield from ctx.sync(device=self.ssd)
            self.destaged = end
            ctx.notify(self.room)
