"""The pages that transactions use: misses, evictions, new pages and checkpoints."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import count
from random import Random

from models.data.aio import Aio, Writes, finish, perform
from models.data.background import BackgroundWriter, Writer
from models.data.block_cache import UNNAMED, Lru
from models.data.files import FILE_SHIFT
from models.data.layout import Layout, Share, Table, distinct, layout_of, pool_share, residency
from models.data.storage import Disk, Storage
from models.devices import Pmem
from models.machine.context import Context, Machine
from models.machine.engine import PAUSE, Steps
from models.settings.config import PAGE_BYTES, Config

#: A transaction that adds this many pages is a COPY. It has a table and a ring of buffers of its
#: own, so it writes every page itself.
_BULK_PAGES = 64
#: The checkpointer is handed this many pages of one table at a time.
_CHECKPOINT_BATCH = 16
#: As a share of the measured time. It bounds the error in throughput.
_MAX_BACKLOG_GROWTH = 0.05


class _Quota:
    """Deals out a mean by a running sum rather than by chance, so a short run gets its share."""

    __slots__ = ("_mean", "_owed")

    def __init__(self, mean: float, phase: float) -> None:
        """`phase` is drawn from 0 to 1, so that short runs meet a rare event often enough."""
        self._mean, self._owed = mean, phase

    def next(self) -> int:
        whole = int(owed := self._owed + self._mean)
        self._owed = owed - whole
        return whole


class _Pooled:
    """A table with its part of the buffer pool. Each miss evicts a page of the same table."""

    def __init__(self, table: Table, share: Share, storage: Storage, phase: float) -> None:
        self.blocks, self.changed, self.storage = table.blocks, table.changed, storage
        self.pool = Lru(max(1, round(share.blocks)) * PAGE_BYTES, table.blocks)
        self.uses, self.dirty_victims = (
            _Quota(table.uses_per_txn, phase),
            _Quota(share.dirty_victims, phase),
        )


class _Growing:
    """The end of a table."""

    def __init__(self, file: int, dirty_victims: _Quota, storage: Storage) -> None:
        self.blocks, self.evicted = count(file << FILE_SHIFT), count(file << FILE_SHIFT)
        self.dirty_victims, self.storage = dirty_victims, storage


class Tables:
    """The data files of a server that runs transactions."""

    def __init__(
        self, config: Config, machine: Machine, seed: int, cycle: int, warmup: int
    ) -> None:
        """`cycle`: the writing transactions from one checkpoint to the next."""
        self._settings = data = config.data
        self._disk = disk = Disk(config, machine, seed)
        self._random = Random(f"pages {seed}").random
        self._aio = Aio(machine, data, dma=disk.dma, reads=False)
        self._bgwriter = BackgroundWriter(machine, self._aio, data)
        self._checkpointer = Writer(machine, "checkpointer", self._aio, data)
        self._writes: dict[Context, Writes] = {}
        self._buffer_ns, self._checksum_ns = round(data.buffer_ns), round(data.checksum_ns)
        self._copy_ns = round(PAGE_BYTES * 1e9 / config.host.copy_bytes_per_s)
        #: What a page that is read in place takes longer than one in the pool.
        self._in_place_ns: int | None = None
        if data.access == "in-place" and isinstance(disk.device, Pmem):
            longer_ns = max(0, disk.device.load_ns(1) - data.dram_load_ns)
            self._in_place_ns = round(data.loads_per_page * longer_ns)

        layout = layout_of(config.workload)
        self._new, self._bulk = (
            _Quota(layout.new_per_txn, self._random()),
            layout.new_per_txn >= _BULK_PAGES,
        )
        self._tables: list[_Pooled] = []
        self._own_ends: dict[Context, _Growing] = {}
        #: For each table: how many batches are due, where they go, and their blocks.
        self._checkpoints: list[tuple[_Quota, Storage, Iterator[int]]] = []
        self._cycle, self._until_sync = cycle, cycle
        self._settle(layout, config.workload.write_share)

        self._warmup = warmup
        self._counts: Counter[str] = Counter()
        self._before = self._totals()
        self._began_ns = self._first_backlog_ns = 0

    def _settle(self, layout: Layout, write_share: float) -> None:
        """Put the caches in their long-run state."""
        data, tables = self._settings, layout.tables
        cycle = self._cycle / write_share if write_share else math.inf
        new = layout.new_per_txn * write_share
        cached = residency(tables, new, data.page_cache_bytes // PAGE_BYTES)
        pooled, changes = tables, write_share
        if self._in_place_ns is not None:
            # Only changes bring a page into the pool.
            pooled = tuple(
                t._replace(uses_per_txn=t.uses_per_txn * write_share * t.changed) for t in tables
            )
            changes = float(write_share > 0)
        stay = residency(pooled, 0 if self._bulk else new, data.buffer_pool_bytes // PAGE_BYTES)
        for table, in_pool in zip(tables, pooled, strict=True):
            share = pool_share(in_pool, stay, changes, cycle)
            storage = self._disk.open(distinct(table, cached), table.blocks)
            evicted = share.dirty_victims * in_pool.uses_per_txn * (1 - share.blocks / table.blocks)
            storage.absorb_rewrites(table.blocks, evicted * cycle if evicted else 0)
            self._tables.append(_Pooled(table, share, storage, self._random()))
            if share.checkpointed:
                sorted_blocks = self._sorted_blocks(table.blocks, share.checkpointed)
                storage = self._disk.open(distinct(table, cached), table.blocks)
                self._add_checkpoint(share.checkpointed / self._cycle, storage, sorted_blocks)
        # A new page is written once: by the next checkpoint, unless it is evicted before that.
        checkpointed = 0 if self._bulk else min(1.0, stay / cycle)
        self._end = _Growing(0, _Quota(1 - checkpointed, self._random()), self._disk.open(0, None))
        if per_txn := checkpointed * layout.new_per_txn:
            self._add_checkpoint(per_txn, self._disk.open(0, None), count())

    def _add_checkpoint(self, per_txn: float, storage: Storage, blocks: Iterator[int]) -> None:
        self._checkpoints.append(
            (_Quota(per_txn / _CHECKPOINT_BATCH, self._random()), storage, blocks)
        )

    def _sorted_blocks(self, blocks: int, dirty: float) -> Iterator[int]:
        """A checkpoint writes in the order of the file, so neighbours that are both dirty merge."""
        log_clean = math.log(max(1e-12, 1 - dirty / blocks) * (1 - 1e-15))
        block = 0
        while True:
            yield block
            block = (block + 1 + int(math.log(1 - self._random()) / log_clean)) % blocks

    def transaction(self, ctx: Context, *, writes: bool) -> Steps[None]:
        """Bring one transaction's pages into the pool, before it takes any row."""
        counts, since_ns = self._counts, ctx.now
        counts["transactions"] += 1
        for table in self._tables:
            for _ in range(table.uses.next()):
                block = int(self._random() * table.blocks)
                if self._in_place_ns is not None and not (writes and table.changed):
                    ctx.now += self._in_place_ns
                elif table.pool.use(block) is None:
                    yield from self._miss(ctx, table, block)
        if writes:
            for _ in range(self._new.next()):
                yield from self._add_page(ctx)
            self._pace_checkpoint(ctx.now)
        if ctx.now > since_ns:
            counts["data_ns"] += ctx.now - since_ns
            if span := ctx.scheduler.span:
                span(ctx.name, "data", since_ns, ctx.now)
        if counts["transactions"] == self._warmup:
            self._before = self._totals()
            self._began_ns, self._first_backlog_ns = ctx.now, self._backlog_ns(ctx.now)

    def _miss(self, ctx: Context, table: _Pooled, block: int) -> Steps[None]:
        """One page is needed at once, so under every `io_method` the backend reads it itself."""
        self._counts["misses"] += 1
        ctx.now += self._buffer_ns
        victim = table.pool.add(block)
        if table.dirty_victims.next():
            if victim is None or victim == UNNAMED:
                victim = int(self._random() * table.blocks)
            if not self._bgwriter.take(ctx.now, table.storage, victim):
                yield from self._write(ctx, table.storage, victim)
        if ctx.defer():
            yield PAUSE
        yield from finish(ctx, table.storage.read(ctx.now, block, 1, self._copy_ns))
        ctx.now += self._checksum_ns

    def _add_page(self, ctx: Context) -> Steps[None]:
        end = self._end
        if self._bulk:
            if ctx not in self._own_ends:
                file = len(self._own_ends) + 1
                self._own_ends[ctx] = _Growing(file, _Quota(1, 0), self._disk.open(0, None))
            end = self._own_ends[ctx]
        block, storage = next(end.blocks), end.storage
        ctx.now += self._buffer_ns
        if self._settings.preallocate:
            ctx.cpu(storage.first_use_ns(1))
        else:
            yield from perform(ctx, lambda now_ns: storage.extend(now_ns, block))
        if end.dirty_victims.next():
            victim = next(end.evicted)
            if self._bulk or not self._bgwriter.take(ctx.now, storage, victim):
                yield from self._write(ctx, storage, victim)

    def _write(self, ctx: Context, storage: Storage, block: int) -> Steps[None]:
        self._counts["backend_writes"] += 1
        if ctx not in self._writes:
            self._writes[ctx] = Writes(ctx, self._aio, self._settings)
        return self._writes[ctx].write(storage, block)

    def _pace_checkpoint(self, now_ns: int) -> None:
        """A checkpoint's writes are spread over the cycle, which ends with a sync of each table."""
        for batches, storage, blocks in self._checkpoints:
            for _ in range(_CHECKPOINT_BATCH * batches.next()):
                self._checkpointer.take(now_ns, storage, next(blocks))
        self._until_sync -= 1
        if not self._until_sync:
            self._until_sync = self._cycle
            for storage in [each[1] for each in self._checkpoints] or [self._end.storage]:
                self._checkpointer.sync(now_ns, storage)

    def _backlog_ns(self, now_ns: int) -> int:
        return max(0, self._disk.written_ns - now_ns) + self._aio.queued_ns(now_ns)

    @property
    def unsettled(self) -> bool:
        """Whether writes were piling up. That slows nobody yet, so the run was too fast."""
        now_ns = self._disk.scheduler.now
        growth_ns = self._backlog_ns(now_ns) - self._first_backlog_ns
        return growth_ns > _MAX_BACKLOG_GROWTH * (now_ns - self._began_ns)

    def _totals(self) -> Counter[str]:
        others = {
            "bgwriter_writes": self._bgwriter.taken,
            "checkpoint_writes": self._checkpointer.taken,
            "refused": self._checkpointer.refused,
        }
        return self._counts + Counter(others) + self._disk.counts()

    def columns(self) -> dict[str, float]:
        return columns(self._totals() - self._before)


def columns(counts: Counter[str]) -> dict[str, float]:
    """What a sweep's row gains from data files."""
    transactions = max(1, counts["transactions"])
    pages = ("misses", "backend_writes", "bgwriter_writes", "checkpoint_writes")
    due = counts["refused"] + counts["checkpoint_writes"]
    return {
        "data_us": counts["data_ns"] / transactions / 1e3,
        **{f"{name}_per_txn": counts[name] / transactions for name in pages},
        "data_read_bytes_per_txn": counts["blocks_read"] * PAGE_BYTES / transactions,
        "data_write_bytes_per_txn": counts["blocks_written"] * PAGE_BYTES / transactions,
        "checkpoint_shortfall": counts["refused"] / max(1, due),
    }
