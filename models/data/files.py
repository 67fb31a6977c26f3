"""The tables' files: behind the kernel's page cache on a disk, and without one on PMEM.

Each call takes the time now, and calls must come in order of time.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from models.data.block_cache import UNNAMED, Lru
from models.devices import Device, Pmem
from models.machine.engine import Scheduler
from models.settings.config import PAGE_BYTES

#: A block is one number: its file above this bit, and its place in the file below.
FILE_SHIFT = 32


class Kernel(NamedTuple):
    """The page cache's size, and its CPU times."""

    cache_bytes: int
    read_ahead_bytes: int
    #: For each request to the device, each block that is written, and each that is added.
    submit_ns: int
    write_ns: int
    fill_ns: int = 0


class Files(ABC):
    """The costs of the system calls themselves are the caller's to add."""

    def __init__(self, device: Device, scheduler: Scheduler) -> None:
        self.device_reads = self.device_blocks = 0
        self._device, self._scheduler = device, scheduler

    @abstractmethod
    def read(self, now_ns: int, block: int, blocks: int = 1) -> tuple[int, int]:
        """A pread: until when the caller's core is busy, and when the data is there."""

    @abstractmethod
    def advise(self, now_ns: int, block: int) -> int:
        """POSIX_FADV_WILLNEED: until when the caller's core is busy."""

    @abstractmethod
    def write(self, now_ns: int, block: int) -> int:
        """A pwrite of one block: until when the caller's core is busy."""

    def _fetch(self, now_ns: int, blocks: int) -> int:
        self.device_reads += 1
        self.device_blocks += blocks
        ready_ns = self._device.read(now_ns, blocks * PAGE_BYTES)
        if self._scheduler.span:
            self._scheduler.span("data device", "read", now_ns, ready_ns)
        return ready_ns


def open_files(
    device: Device, scheduler: Scheduler, kernel: Kernel, warm_from_blocks: int | None
) -> Files:
    if isinstance(device, Pmem):
        return _Dax(device, scheduler)
    return _Cached(device, scheduler, kernel, warm_from_blocks)


class _Dax(Files):
    """Every read goes to the device, so there is nowhere to prefetch to."""

    def read(self, now_ns: int, block: int, blocks: int = 1) -> tuple[int, int]:
        return now_ns, self._fetch(now_ns, blocks)

    def advise(self, now_ns: int, block: int) -> int:
        return now_ns

    def write(self, now_ns: int, block: int) -> int:
        return self._device.write(now_ns, max(0, block) * PAGE_BYTES, PAGE_BYTES)[1]


class _Cached(Files):
    """Linux's page cache and its read-ahead, in whole blocks. Write-back is the caller's.

    A miss reads ahead if it follows the file's previous read, or two or more cached blocks. One
    block of that window is marked, and reading it starts the next window, twice as large.
    Advice reads only the block that it names.
    """

    def __init__(
        self, device: Device, scheduler: Scheduler, kernel: Kernel, warm_from_blocks: int | None
    ) -> None:
        super().__init__(device, scheduler)
        self._cache = Lru(kernel.cache_bytes, warm_from_blocks)
        self._submit_ns, self._write_ns = kernel.submit_ns, kernel.write_ns
        self._fill_ns = kernel.fill_ns
        self._max_window = min(kernel.read_ahead_bytes, kernel.cache_bytes) // PAGE_BYTES
        self._marked: set[int] = set()
        self._previous_read: dict[int, int] = {}

    def read(self, now_ns: int, block: int, blocks: int = 1) -> tuple[int, int]:
        sequential = self._previous_read.get(block >> FILE_SHIFT) == block - 1
        self._previous_read[block >> FILE_SHIFT] = block + blocks - 1
        now_ns, ready_ns = self._read_block(now_ns, block, blocks, sequential)
        for n in range(1, blocks):
            now_ns, next_ready_ns = self._read_block(now_ns, block + n, blocks - n, True)
            ready_ns = max(ready_ns, next_ready_ns)
        return now_ns, ready_ns

    def _read_block(
        self, now_ns: int, block: int, wanted: int, sequential: bool
    ) -> tuple[int, int]:
        ready_ns = self._cache.use(block)
        if ready_ns is None:
            size = self._first_window(block, sequential)
            mark = block + max(size, wanted) - 1 if size > 1 else None
            return self._read_window(now_ns, block, max(size, wanted), mark)
        if block in self._marked:
            self._marked.remove(block)
            cached = self._cached_run(block, 1)
            if cached < self._max_window:
                start, size = block + cached + 1, min(self._max_window, 2 * (cached + 2))
                now_ns, _ = self._read_window(now_ns, start, size, start)
        return now_ns, ready_ns

    def advise(self, now_ns: int, block: int) -> int:
        return now_ns if block in self._cache else self._read_window(now_ns, block, 1, None)[0]

    def write(self, now_ns: int, block: int) -> int:
        if block != UNNAMED:
            if self._fill_ns and block not in self._cache:
                now_ns += self._fill_ns
            self._add(block, 0)
        return now_ns + self._write_ns

    def _first_window(self, block: int, sequential: bool) -> int:
        if self._max_window < 2:
            return 1
        if sequential:
            return 2
        history = self._cached_run(block, -1)
        return min(history + 1, self._max_window) if history >= 2 else 1

    def _cached_run(self, block: int, step: int) -> int:
        """How many blocks next to this one are cached, up to the largest window."""
        length = 0
        while length < self._max_window and block + step * (length + 1) in self._cache:
            length += 1
        return length

    def _read_window(self, now_ns: int, start: int, size: int, mark: int | None) -> tuple[int, int]:
        """One request for each stretch that is not cached. `start` is not, and comes first."""
        stretches: list[list[int]] = []
        for block in range(start, start + size):
            if block not in self._cache:
                if not stretches or stretches[-1][-1] != block - 1:
                    stretches.append([])
                stretches[-1].append(block)
        now_ns += self._fill_ns * sum(map(len, stretches))
        # All leave at the same time after the call, which keeps the device's calls in order.
        ready = [self._fetch(now_ns + self._submit_ns, len(blocks)) for blocks in stretches]
        for blocks, ready_ns in zip(stretches, ready, strict=True):
            for block in blocks:
                self._add(block, ready_ns)
                if block == mark:
                    self._marked.add(block)
        return now_ns + len(stretches) * self._submit_ns, ready[0]

    def _add(self, block: int, ready_ns: int) -> None:
        victim = self._cache.add(block, ready_ns)
        if victim is not None:
            self._marked.discard(victim)
