"""The section `data`. See docs/data-files.md."""

from dataclasses import dataclass, fields
from typing import Literal

from models.devices import Profile, load_profile
from models.params import ConfigError, Origin, key_of, param
from models.settings.replay import NamedDevice, assumed_time


@dataclass(frozen=True)
class Data:
    """The tables' files. Sizes and limits default to PostgreSQL 18's."""

    device: Literal["none", NamedDevice] = param(
        "none",
        "What holds the tables. none: they cost nothing. same: the WAL's own device, which they "
        "compete for. A profile: another device.",
    )
    io_method: Literal["sync", "worker", "io_uring"] = param(
        "sync", "Who performs the I/O: the process that needs it, I/O workers, or the kernel."
    )
    direct: bool = param(False, "Bypass the page cache (debug_io_direct = data).")
    async_writes: bool = param(
        True, "Writes use `io_method` too, as in the AIO prototype. PostgreSQL 18's do not."
    )
    in_flight: int = param(
        16,
        "Most requests that a process has in flight (effective_io_concurrency).",
        minimum=1,
        maximum=1000,
    )
    merge_size_bytes: int = param(
        128 << 10,
        "Adjacent blocks are merged up to this size (io_combine_limit; 8KiB before version 17).",
        minimum=8192,
        maximum=1 << 20,
    )
    workers: int = param(3, "I/O worker processes (io_workers).", minimum=1, maximum=32)
    buffer_pool_bytes: int = param(
        128 << 20, "Size of the buffer pool (shared_buffers).", minimum=128 << 10, maximum=1 << 50
    )
    page_cache_bytes: int = param(
        8 << 30, "Memory for the kernel's page cache.", minimum=1 << 20, maximum=1 << 50
    )
    read_ahead_bytes: int = param(
        128 << 10, "The kernel's largest read-ahead (read_ahead_kb). 0: none.", maximum=16 << 20
    )
    warm: bool = param(
        True, "scan and prewarm: a table that fits in the page cache is there already."
    )
    prewarm: Literal["buffer", "read"] = param(
        "buffer", "pg_prewarm's mode: into the buffer pool, or only through the page cache."
    )
    bgwriter_rate_per_s: float = param(
        500.0,
        "Most pages that the background writer cleans (bgwriter_lru_maxpages / bgwriter_delay).",
        maximum=1e9,
    )
    preallocate: bool = param(
        False, "Files grow in large extents. If not, page by page, each first written as zeroes."
    )
    access: Literal["calls", "mapped", "in-place"] = param(
        "calls",
        "On PMEM, pages are copied by system calls, or through a mapping; or are read where they "
        "lie, and copied only to be changed.",
    )
    call_ns: float = assumed_time(
        1000.0, "CPU time of a read or write call, without its copy.", "one system call", 400, 3000
    )
    submit_ns: float = assumed_time(
        4000.0,
        "CPU time of sending one request to a disk and of completing it.",
        "Linux with ext4; a virtual machine takes five times as long",
        1500,
        25_000,
    )
    fill_ns: float = assumed_time(
        1000.0,
        "CPU time of adding a block to the page cache, and of dropping another.",
        "two pages allocated and two reclaimed",
        300,
        3000,
    )
    dirty_ns: float = assumed_time(
        3000.0,
        "CPU time of marking a block dirty in the page cache and of starting its write-back.",
        "what is left of replay.write after the call, the copy and the fill",
        1000,
        8000,
    )
    buffer_ns: float = assumed_time(
        500.0,
        "CPU time of giving a buffer to another block, or of preparing it for a write.",
        "a few locks and hash look-ups",
        200,
        1500,
    )
    checksum_ns: float = param(
        900.0,
        "CPU time of a page's checksum, at each read and write. 0: no data checksums.",
        maximum=1e9,
        origin=Origin("measured", "user time of pg_checksums 18 on an AMD EPYC", (300, 1500)),
    )
    dram_load_ns: float = assumed_time(
        80.0, "in-place: the load from DRAM that one from PMEM replaces.", "a server", 60, 140
    )
    loads_per_page: float = param(
        6.0,
        "in-place: dependent loads that miss the CPU's caches, to find a row in a page.",
        maximum=128,
        origin=Origin("assumed", "a header, an item and a row; or a binary search", (3, 16)),
    )

    def profile(self, wal_device: Profile) -> Profile:
        return wal_device if self.device == "same" else load_profile(self.device)

    def check(self, wal_device: Profile) -> None:
        if self.device == "none":
            return
        if self.merge_size_bytes % 8192:
            raise ConfigError(
                f"data.merge_size is {self.merge_size_bytes} bytes, expected a multiple of 8KiB"
            )
        if self.access != "calls" and (device := self.profile(wal_device)).kind != "pmem":
            raise ConfigError(
                f"data.access is {self.access}, but the tables are on {device.name}, a block "
                "device: set data.device to a PMEM profile such as optane-100"
            )

    def keys_used(self, wal_device: Profile) -> set[str]:
        """The keys of this section that can affect a point."""
        if self.device == "none":
            return set()
        unused = set() if self.access == "in-place" else {"dram_load", "loads_per_page"}
        pmem = self.profile(wal_device).kind == "pmem"
        if self.direct or pmem:
            unused |= {"page_cache", "read_ahead", "fill", "dirty"}
        if pmem:
            unused |= {"direct", "submit"}
        return {f"data.{key}" for key in {key_of(field.name) for field in fields(self)} - unused}
