"""What reading and writing a table's blocks costs the process that does it.

Each call takes the time now, and calls must come in order of time.
"""

from abc import ABC, abstractmethod
from collections import Counter
from heapq import heappop, heappush

from models.data.files import Kernel, open_files
from models.devices import Block, Device, Pmem, start_device
from models.machine.context import Machine
from models.settings.config import PAGE_BYTES, SECOND_NS, Config, Host

#: Until when the caller's core is busy, until when the caller then sleeps, and its CPU time after.
Timing = tuple[int, int, int]

#: Where the tables lie on a device: beyond the log and its spare copies.
_BASE = 1 << 61
#: A table is kept in files of 1 GiB, and ext4 lets one buffered write into a file at a time.
_SEGMENT_SHIFT = 17
#: Write-back sends adjacent blocks together, up to checkpoint_flush_after.
_WRITE_BACK_BLOCKS = 32
#: With this many write-backs under way, or blocks in them, a writer waits. Linux lets gigabytes
#: pile up first, which delays that moment but does not change the rate in the long run.
_WRITE_BACK_DEPTH, _WRITE_BACK_BACKLOG_BLOCKS = 32, 256
#: A table that only grows keeps its last pages.
_LEAST_CACHE_BLOCKS = 16
#: Linux writes a page back once it has been dirty for so long (dirty_expire_centisecs), and holds
#: writers to this share of memory (halfway from dirty_background_ratio to dirty_ratio).
_EXPIRE_NS, _DIRTY_SHARE = 30 * SECOND_NS, 0.15


class Disk:
    """The device of the tables, and what all their files share."""

    def __init__(self, config: Config, machine: Machine, seed: int) -> None:
        self.config, self.scheduler = config, machine.scheduler
        self.device: Device = machine.device
        if config.data.device != "same":
            self.device = start_device(config.data.profile(config.device), seed + 3)
        elif isinstance(machine.device, Block):
            self.device = machine.device.another_file()
        #: Whether the device moves the bytes, so that no core has to.
        self.dma = config.data.direct and isinstance(self.device, Block)
        self.blocks_read = self.blocks_written = 0
        #: When the last of its writes ends.
        self.written_ns = 0
        #: A heap of the write-backs that are under way: when each ends, and its blocks.
        self._write_backs: list[tuple[int, int]] = []

    def open(self, cache_blocks: float, warm_from_blocks: int | None) -> "Storage":
        """A table's files, with their part of the page cache."""
        if isinstance(self.device, Pmem):
            return (_Dax if self.config.data.access == "calls" else _Mapped)(self, self.device)
        if self.dma:
            return _Direct(self)
        return _Buffered(self, round(cache_blocks), warm_from_blocks)

    def counts(self) -> Counter[str]:
        return Counter(blocks_read=self.blocks_read, blocks_written=self.blocks_written)

    def send(self, now_ns: int, block: int, blocks: int) -> tuple[int, int]:
        """A write that goes to the device."""
        self.blocks_written += blocks
        times = self.device.write_direct(now_ns, _BASE + block * PAGE_BYTES, blocks * PAGE_BYTES)
        self.written_ns = max(self.written_ns, times[1])
        if self.scheduler.span:
            self.scheduler.span("data device", "write", now_ns, times[1])
        return times

    def write_backs(self, now_ns: int) -> int:
        """How many are under way."""
        while self._write_backs and self._write_backs[0][0] <= now_ns:
            heappop(self._write_backs)
        return len(self._write_backs)

    def write_back(self, now_ns: int, block: int, blocks: int) -> int:
        """Send dirty blocks. Returns when the process that dirtied them may go on."""
        under_way = self._write_backs
        heappush(under_way, (self.send(now_ns, block, blocks)[1], blocks))
        while (
            self.write_backs(now_ns) > _WRITE_BACK_DEPTH
            or sum(blocks for _, blocks in under_way) > _WRITE_BACK_BACKLOG_BLOCKS
        ):
            now_ns = under_way[0][0]
        return now_ns


class Storage(ABC):
    """One table's files."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        data = disk.config.data
        self._call_ns, self._submit_ns = round(data.call_ns), round(data.submit_ns)

    @abstractmethod
    def read(self, now_ns: int, block: int, blocks: int, copy_ns: int) -> Timing:
        """`copy_ns` is what copying one block from DRAM to its place would take."""

    @abstractmethod
    def write(self, now_ns: int, block: int, blocks: int) -> Timing:
        """Write blocks that the file has."""

    @abstractmethod
    def extend(self, now_ns: int, block: int) -> Timing:
        """Add one block to a file that was not preallocated."""

    def first_use_ns(self, blocks: int) -> float:
        """What reaching blocks for the first time adds."""
        return 0.0

    def sync(self, now_ns: int) -> Timing:
        """An fsync, after the writes have returned."""
        busy_ns, flushed_ns = self._disk.device.sync(now_ns)
        # The device's cache is emptied once write-back has ended.
        done_ns = flushed_ns + max(0, self._disk.written_ns - now_ns)
        if span := self._disk.scheduler.span:
            span("data device", "sync", now_ns, done_ns)
        return busy_ns, done_ns, 0

    def absorb_rewrites(self, table_blocks: int, per_cycle: float) -> None:  # noqa: B027
        """Say that writes fall on random pages of a table, so many between two checkpoints."""


class _Direct(Storage):
    """O_DIRECT: no copy, no cache and no read-ahead."""

    def read(self, now_ns: int, block: int, blocks: int, copy_ns: int) -> Timing:
        self._disk.blocks_read += blocks
        busy_ns = now_ns + self._call_ns + self._submit_ns
        # A profile's time is that of a whole call, so it covers the submission.
        ready_ns = self._disk.device.read(now_ns, blocks * PAGE_BYTES)
        if span := self._disk.scheduler.span:
            span("data device", "read", now_ns, ready_ns)
        return busy_ns, max(busy_ns, ready_ns), 0

    def write(self, now_ns: int, block: int, blocks: int) -> Timing:
        busy_ns = now_ns + self._call_ns + self._submit_ns
        return busy_ns, max(busy_ns, self._disk.send(now_ns, block, blocks)[1]), 0

    def extend(self, now_ns: int, block: int) -> Timing:
        return self.write(now_ns, block, 1)


class _Buffered(Storage):
    """Through the page cache. Dirty pages go to the device as fast as they come, as they must in
    the long run, except those that were dirty already.
    """

    def __init__(self, disk: Disk, cache_blocks: int, warm_from_blocks: int | None) -> None:
        super().__init__(disk)
        data, host = disk.config.data, disk.config.host
        kernel = Kernel(
            max(_LEAST_CACHE_BLOCKS, cache_blocks) * PAGE_BYTES,
            data.read_ahead_bytes,
            submit_ns=self._submit_ns,
            write_ns=round(data.dirty_ns + PAGE_BYTES * 1e9 / host.copy_bytes_per_s),
            fill_ns=round(data.fill_ns),
        )
        self._files = open_files(disk.device, disk.scheduler, kernel, warm_from_blocks)
        self._segments_free_ns: dict[int, int] = {}
        #: The dirty blocks that have not been sent: from the first up to the second.
        self._start = self._end = 0
        self._table_blocks = self._writes = 0
        self._max_absorbed = self._per_cycle = self._absorbed = 0.0

    def absorb_rewrites(self, table_blocks: int, per_cycle: float) -> None:
        self._table_blocks, self._per_cycle = table_blocks, per_cycle
        self._max_absorbed = (
            _DIRTY_SHARE * self._disk.config.data.page_cache_bytes / PAGE_BYTES / table_blocks
        )

    def read(self, now_ns: int, block: int, blocks: int, copy_ns: int) -> Timing:
        before = self._files.device_blocks
        busy_ns, ready_ns = self._files.read(now_ns + self._call_ns, block, blocks)
        self._disk.blocks_read += self._files.device_blocks - before
        return busy_ns, ready_ns, blocks * copy_ns

    def write(self, now_ns: int, block: int, blocks: int) -> Timing:
        busy_ns, done_ns, _ = self._copy_in(now_ns, block, blocks)
        for each in range(block, block + blocks):
            if not (self._table_blocks and self._was_dirty(now_ns)):
                if each != self._end or each - self._start >= _WRITE_BACK_BLOCKS:
                    done_ns = max(done_ns, self._write_back(now_ns))
                    self._start = each
                self._end = each + 1
        return busy_ns, done_ns, 0

    def extend(self, now_ns: int, block: int) -> Timing:
        """The zeroes are overwritten before they reach the device."""
        return self._copy_in(now_ns, block, 1)

    def sync(self, now_ns: int) -> Timing:
        self._write_back(now_ns)
        return super().sync(now_ns)

    def _copy_in(self, now_ns: int, block: int, blocks: int) -> Timing:
        locked_ns = busy_ns = now_ns + self._call_ns
        for each in range(block, block + blocks):
            busy_ns = self._files.write(busy_ns, each)
        segment = block >> _SEGMENT_SHIFT
        done_ns = busy_ns + max(0, self._segments_free_ns.get(segment, 0) - locked_ns)
        self._segments_free_ns[segment] = done_ns
        return busy_ns, done_ns, 0

    def _was_dirty(self, now_ns: int) -> bool:
        """A page that is written n more times while it waits costs one write-back for n + 1.

        On average it waits for half a cycle if the checkpoint's sync comes before it expires.
        """
        self._writes += 1
        waiting = min(self._writes * _EXPIRE_NS / max(1, now_ns), self._per_cycle / 2)
        # A device that falls behind leaves pages dirty for longer, as far as memory allows.
        behind = self._disk.write_backs(now_ns) >= _WRITE_BACK_DEPTH // 4
        share = 1.0 if behind else waiting / (waiting + self._table_blocks)
        self._absorbed += min(self._max_absorbed, share)
        if self._absorbed < 1:
            return False
        self._absorbed -= 1
        return True

    def _write_back(self, now_ns: int) -> int:
        """Send the dirty run. Returns when the writer may go on."""
        start, self._start = self._start, self._end
        return (
            self._disk.write_back(now_ns, start, self._end - start) if self._end > start else now_ns
        )


def page_load_ns(pmem: Pmem, host: Host) -> int:
    """Reading a whole page: one miss, and then as many lines at a time as a core can wait for."""
    line_ns = pmem.load_ns(1, sequential=True) / host.parallel_transfers
    return round(pmem.load_ns(1) + (PAGE_BYTES // 64 - 1) * line_ns)


class _Dax(Storage):
    """System calls on PMEM. There is no page cache, and the caller's core does the copy."""

    def __init__(self, disk: Disk, pmem: Pmem) -> None:
        super().__init__(disk)
        self._pmem, self._load_ns = pmem, page_load_ns(pmem, disk.config.host)

    def read(self, now_ns: int, block: int, blocks: int, copy_ns: int) -> Timing:
        self._disk.blocks_read += blocks
        load_ns = blocks * max(copy_ns, self._load_ns)
        return (done_ns := now_ns + self._call_ns + load_ns), done_ns, 0

    def write(self, now_ns: int, block: int, blocks: int) -> Timing:
        return *self._disk.send(now_ns, block, blocks), 0

    def extend(self, now_ns: int, block: int) -> Timing:
        allocate_ns = round(self._pmem.profile.allocate_ns * PAGE_BYTES / 4096)
        return (done_ns := self.write(now_ns, block, 1)[1] + allocate_ns), done_ns, 0


class _Mapped(_Dax):
    """Copies through a mapping. Connections last, so a table's old pages are mapped already."""

    def __init__(self, disk: Disk, pmem: Pmem) -> None:
        super().__init__(disk, pmem)
        self._call_ns = 0
        self._fault_ns = PAGE_BYTES * sum(
            share * fault_ns / page_bytes for page_bytes, share, fault_ns in pmem.page_kinds
        )

    def first_use_ns(self, blocks: int) -> float:
        return blocks * self._fault_ns

    def write(self, now_ns: int, block: int, blocks: int) -> Timing:
        self._disk.blocks_written += blocks
        done_ns = self._pmem.ntstore(now_ns, _BASE + block * PAGE_BYTES, blocks * PAGE_BYTES)
        return done_ns, done_ns, 0

    def extend(self, now_ns: int, block: int) -> Timing:
        """The file outgrows its mapping, so it is mapped again. Its new pages are small ones."""
        pmem = self._pmem
        remap_ns = pmem.unmap_ns + pmem.map_ns + pmem.profile.fault_4k_ns * PAGE_BYTES / 4096
        done_ns = super().extend(now_ns, block)[1] + round(remap_ns)
        return done_ns, done_ns, 0
