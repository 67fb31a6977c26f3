"""The one process that applies records, in order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from models.data.block_cache import Lru
from models.data.files import Kernel, open_files
from models.machine.context import Context, Machine
from models.machine.engine import Steps
from models.replay.prefetch import Prefetcher
from models.replay.records import Record, data_blocks
from models.settings.config import PAGE_BYTES, Config
from models.trace import HAS_IMAGE, WILL_INIT


@dataclass
class Counts:
    """What redo has done so far."""

    transactions: int = 0
    records: int = 0
    wal_bytes: int = 0

    # Each block reference is one of these four.
    buffer_hits: int = 0
    #: Filled from an image in the log, or created.
    unread_pages: int = 0
    #: Read without waiting for the device.
    cache_hits: int = 0
    stalls: int = 0

    # These five add up to the time that redo took.
    apply_ns: int = 0
    read_ns: int = 0
    write_ns: int = 0
    prefetch_ns: int = 0
    stall_ns: int = 0


class Redo:
    """Every page that it touches becomes dirty, so each eviction is a write."""

    def __init__(
        self, machine: Machine, config: Config, records: Iterator[Record], *, warm: bool
    ) -> None:
        settings, host = config.replay, config.host
        warm_from_blocks = data_blocks(config) if warm else None
        self.counts = Counts()
        #: How many records have arrived. Prefetch looks no further.
        self.available: float = math.inf
        kernel = Kernel(
            settings.page_cache_bytes,
            settings.read_ahead_bytes,
            submit_ns=round(settings.submit_ns),
            write_ns=round(settings.write_ns),
        )
        self.files = open_files(machine.device, machine.scheduler, kernel, warm_from_blocks)
        self._records = records
        self._pool = Lru(settings.buffer_pool_bytes, warm_from_blocks)
        self.prefetcher = None
        if settings.prefetch != "none":
            self.prefetcher = Prefetcher(machine, settings, records, self._pool, self.files)
        self._has_helpers = bool(self.prefetcher and self.prefetcher.helpers)
        self._scheduler = machine.scheduler
        self._record_ns, self._read_ns = settings.record_ns, round(settings.read_ns)
        # A record is copied out of the page cache, checksummed, and copied again when decoded.
        self._byte_ns = 2e9 / host.copy_bytes_per_s + 1e9 / host.checksum_bytes_per_s
        self._fill_ns = round(PAGE_BYTES * 1e9 / host.copy_bytes_per_s)

    def apply_next(self, ctx: Context) -> Steps[bool]:
        """Apply one record. Returns false at the end of the log."""
        counts, since_ns = self.counts, ctx.now
        if self.prefetcher:
            record = self.prefetcher.next_record(ctx, counts.records, self.available)
            counts.prefetch_ns += ctx.now - since_ns
        else:
            record = next(self._records, None)
        if record is None:
            return False
        size_bytes, references, commit = record
        work_ns = int(self._record_ns + size_bytes * self._byte_ns + 0.5)
        for block, flags in references:
            overwritten = flags & (HAS_IMAGE | WILL_INIT)
            if overwritten:
                work_ns += self._fill_ns
            if self._pool.use(block, flags & WILL_INIT) is not None:
                counts.buffer_hits += 1
                continue
            yield from self._make_room(ctx, block)
            if overwritten:
                counts.unread_pages += 1
            else:
                yield from self._read(ctx, block)
        ctx.now += work_ns
        counts.apply_ns += work_ns
        counts.records += 1
        counts.wal_bytes += size_bytes
        counts.transactions += commit
        if self._scheduler.span:
            self._scheduler.span(ctx.name, "record", since_ns, ctx.now)
        return True

    def _make_room(self, ctx: Context, block: int) -> Steps[None]:
        victim = self._pool.add(block)
        if victim is not None:
            if self._has_helpers:
                yield from ctx.catch_up()
            done_ns = self.files.write(ctx.now, victim)
            self.counts.write_ns += done_ns - ctx.now
            ctx.now = done_ns

    def _read(self, ctx: Context, block: int) -> Steps[None]:
        counts = self.counts
        if self._has_helpers:
            yield from ctx.catch_up()
        busy_ns, ready_ns = self.files.read(ctx.now, block)
        counts.read_ns += busy_ns - ctx.now + self._read_ns
        ctx.now = busy_ns
        if ready_ns > busy_ns:
            yield from ctx.wait_for_io(ready_ns)
            counts.stalls += 1
            counts.stall_ns += ctx.now - busy_ns
            if self._scheduler.span:
                self._scheduler.span(ctx.name, "stall", busy_ns, ctx.now)
        else:
            counts.cache_hits += 1
        ctx.now += self._read_ns
