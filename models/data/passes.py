"""Passes over one whole table: a sequential scan, pg_prewarm, and an immediate checkpoint.

A pass is cut into stretches of `workload.records` pages, which stand for its transactions. Each
process has a part of the table to itself, as the workers of a parallel scan do.
"""

from collections import Counter, deque
from collections.abc import Callable
from itertools import count

from models.data.aio import Aio, Operation, Request, Writes, perform
from models.data.files import FILE_SHIFT
from models.data.storage import Disk, Storage, Timing, page_load_ns
from models.data.tables import columns
from models.devices import Pmem
from models.machine.context import Context, Machine
from models.machine.engine import PAUSE, Steps
from models.settings.config import PAGE_BYTES, Config

#: Told of each stretch: its process, when it began, and the workload's own CPU time in it.
OnStretch = Callable[[Context, int, int], None]
#: More blocks than any run reads.
_ENDLESS = 1 << 30
#: A stream pins at most its share of the buffer pool, among the processes that a server with the
#: default max_connections may have, but never less than a ring of 256 KiB.
_PROCESS_SLOTS, _LEAST_PINS = 174, 32


class ReadStream:
    """Reads consecutive blocks ahead of their use, as PostgreSQL's read stream does."""

    def __init__(
        self, ctx: Context, storage: Storage, aio: Aio, config: Config, first: int
    ) -> None:
        self._ctx, self._storage, self._aio = ctx, storage, aio
        data, host, script = config.data, config.host, config.workload.script
        self.blocks = data.merge_size_bytes // PAGE_BYTES
        self._starts = count(first, self.blocks)
        pins = data.buffer_pool_bytes // PAGE_BYTES // _PROCESS_SLOTS
        self._max_in_flight = max(1, min(data.in_flight, max(_LEAST_PINS, pins) // self.blocks))
        self._in_flight: deque[Request] = deque()
        # A scan reuses a small ring of buffers, which stays in the CPU's cache. Prewarming fills
        # buffers that were never touched, so the kernel zeroes each before the copy.
        fresh = script == "prewarm" and _buffers(config)
        cold_ns = PAGE_BYTES * 1e9 / host.copy_bytes_per_s
        cached_ns = PAGE_BYTES * 1e9 / host.cached_copy_bytes_per_s
        self._copy_ns = round(2 * cold_ns if fresh else cached_ns)
        #: What a scan takes longer over pages that the device or another core put there.
        self._fetch_ns = round(self.blocks * max(0, cold_ns - cached_ns)) if script == "scan" else 0
        own_ns = data.buffer_ns * _buffers(config) + (cold_ns if fresh and aio.dma else 0)
        self._own_ns = round(self.blocks * own_ns + storage.first_use_ns(self.blocks))
        # A page is verified by the process that completes its read.
        checksum_ns = round(self.blocks * data.checksum_ns) * _buffers(config)
        self._worker_checks_ns = checksum_ns if aio.method == "worker" else 0
        self._own_checks_ns = checksum_ns - self._worker_checks_ns

    def next(self) -> Steps[None]:
        """Wait for the next `blocks` blocks."""
        ctx, aio, in_flight = self._ctx, self._aio, self._in_flight
        if aio.method == "sync":
            yield from perform(ctx, self._prepare())
            own_copy = not aio.dma
        else:
            while len(in_flight) < self._max_in_flight:
                in_flight.append((yield from aio.start(ctx, self._prepare(), len(in_flight))))
            request = in_flight.popleft()
            yield from request.wait(ctx)
            own_copy = request.own_copy
        ctx.now += self._own_checks_ns + (0 if own_copy else self._fetch_ns)

    def _prepare(self) -> Operation:
        self._ctx.now += self._own_ns
        block = next(self._starts)

        def read(now_ns: int) -> Timing:
            busy_ns, ready_ns, copy_ns = self._storage.read(
                now_ns, block, self.blocks, self._copy_ns
            )
            return busy_ns, ready_ns, copy_ns + self._worker_checks_ns

        return read


def _buffers(config: Config) -> bool:
    """Whether the pass goes through the buffer pool."""
    return config.workload.script != "prewarm" or config.data.prewarm == "buffer"


class Pass:
    """What the processes of one pass share."""

    def __init__(self, config: Config, machine: Machine, seed: int, warmup: int) -> None:
        self._config, self._warmup = config, warmup
        self._disk = disk = Disk(config, machine, seed)
        data, workload = config.data, config.workload
        self._aio = Aio(machine, data, dma=disk.dma, reads=workload.script != "checkpoint")
        self._files = count()
        size_bytes = workload.table_size_bytes
        self._cached = data.warm and size_bytes <= data.page_cache_bytes
        #: What a page costs where it needs no I/O, or else `None`.
        self._resident_ns: float | None = None
        if workload.script == "scan":
            if data.access == "in-place" and isinstance(disk.device, Pmem):
                dram_ns = PAGE_BYTES * 1e9 / config.host.copy_bytes_per_s
                self._resident_ns = max(0, page_load_ns(disk.device, config.host) - dram_ns)
            elif data.warm and size_bytes <= data.buffer_pool_bytes / 4:
                # A larger table goes through the ring, and so never stays in the pool.
                self._resident_ns = 0
        self._counts: Counter[str] = Counter()
        self._before: Counter[str] = Counter()

    def run(self, ctx: Context, on_stretch: OnStretch) -> Steps[None]:
        """One process's part, for ever."""
        workload, data = self._config.workload, self._config.data
        first = next(self._files) << FILE_SHIFT
        # Only the blocks near the reader matter, so a part that is not cached needs few places.
        storage = self._disk.open(*((_ENDLESS, _ENDLESS) if self._cached else (1 << 14, None)))
        stream = ReadStream(ctx, storage, self._aio, self._config, first)
        writes, blocks = Writes(ctx, self._aio, data), count(first)
        page_ns, ready = workload.cpu_per_txn_ns / workload.records, 0
        while True:
            since_ns, left, cpu_ns = ctx.now, workload.records, 0
            while left:
                pages = min(left, ready or stream.blocks)
                if workload.script == "checkpoint":
                    for _ in range(pages):
                        yield from writes.write(storage, next(blocks))
                    self._counts["checkpoint_writes"] += pages
                elif self._resident_ns is not None:
                    ctx.cpu(pages * self._resident_ns)
                else:
                    if not ready:
                        yield from stream.next()
                    ready = (ready or stream.blocks) - pages
                    self._counts["misses"] += pages
                left -= pages
                cpu_ns += (work_ns := round(pages * page_ns))
                # The kernel would take the core away for a worker that wakes, so it is offered.
                if ctx.yield_core(0, work_ns):
                    yield PAUSE
            self._count(ctx.now - since_ns - cpu_ns)
            on_stretch(ctx, since_ns, cpu_ns)

    def _count(self, data_ns: int) -> None:
        self._counts.update(transactions=1, data_ns=data_ns)
        if self._counts["transactions"] == self._warmup:
            self._before = self._counts + self._disk.counts()

    def columns(self) -> dict[str, float]:
        return columns(self._counts + self._disk.counts() - self._before)
