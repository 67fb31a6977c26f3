"""What is known about a device: its parameters, and where each value came from.

The defaults below are what a profile gets when it says nothing, so each is marked as assumed unless
one public measurement serves every profile.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from models.params import ConfigError, Origin, Spec, param

GIB = 1 << 30
#: No delay of a device is longer than a minute, and no rate is under a byte a millisecond.
_MAX_NS = 60e9
_MIN_RATE = 1e3
_SPLITFS = "Kadekodi et al., SOSP 2019 (SplitFS), ext4-DAX on Optane"
_FAST20 = "Yang et al., FAST 2020 (github.com/NVSL/OptaneStudy)"


def _assumed(default: float, doc: str, why: str, low: float, high: float, **limits: Any) -> Any:
    return param(default, doc, origin=Origin("assumed", why, (low, high)), **limits)


def _time(default: float, doc: str, why: str, low: float, high: float) -> Any:
    return _assumed(default, doc, why, low, high, maximum=_MAX_NS)


def _rate(default: float, doc: str, why: str, low: float, high: float) -> Any:
    return _assumed(default, doc, why, low, high, minimum=_MIN_RATE)


@dataclass(frozen=True)
class _Profile:
    name: str = "unnamed"
    description: str = ""
    #: By field name. A field that is absent has the origin of its default.
    origins: Mapping[str, Origin] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        """The parameters, by field name."""
        return {f.name: f.metadata["spec"] for f in fields(cls) if "spec" in f.metadata}

    def origin(self, field_name: str) -> Origin | None:
        """Where a value came from; `None` for a choice of the experiment, such as `dimms`."""
        return self.origins.get(field_name) or self.specs()[field_name].origin


@dataclass(frozen=True)
class PmemProfile(_Profile):
    """Byte-addressable persistent memory, mapped directly or reached through a DAX file system."""

    kind: ClassVar[str] = "pmem"

    dimms: int = param(6, "Interleaved modules.", minimum=1, maximum=64)
    interleave_bytes: int = param(
        4096,
        "Bytes on one module before the next.",
        minimum=64,
        maximum=GIB,
        origin=Origin("assumed", "the platform's setting in FAST 2020 and PerMA-Bench"),
    )
    remote: bool = param(False, "The memory is on another socket than the writers.")
    eadr: bool = param(False, "CPU caches are persistent, so a fence alone makes stores durable.")
    flush_evicts: bool = param(
        True,
        "A flush drops the line from the cache: clflushopt does, and clwb on Cascade Lake.",
        origin=Origin("assumed", "like Optane 100"),
    )
    page_size_bytes: int = param(2 << 20, "Pages of a mapping: 4KiB or 2MiB.", minimum=4096)
    small_page_share: float = _assumed(
        0.0,
        "The share of segment files that get 4 KiB pages all the same. One large ring never does.",
        "a huge page needs aligned blocks, which an aged file system runs out of",
        0,
        1,
        maximum=1,
    )

    store_line_ns: float = _time(15.0, "Cached stores, per cache line.", "like Optane", 5, 40)
    clwb_latency_ns: float = _time(100.0, "Shortest flush and fence.", "like Optane", 60, 250)
    clwb_line_ns: float = _time(40.0, "A long flush, per cache line.", "like Optane", 10, 60)
    ntstore_issue_ns: float = _time(
        3.0, "Issuing non-temporal stores, per cache line.", "like Optane", 2, 20
    )
    ntstore_latency_ns: float = _time(
        170.0, "Shortest fence after non-temporal stores.", "like Optane", 80, 250
    )
    ntstore_line_ns: float = _time(
        20.0, "Draining a long non-temporal write, per cache line.", "like Optane", 10, 50
    )
    fence_ns: float = _time(
        10.0, "A fence with nothing to wait for.", "some tens of cycles on x86", 2, 30
    )
    evict_ns: float = _time(
        0.0, "Added to a flush that evicts.", "part of the flush's latency on Optane", 0, 100
    )
    rewrite_ns: float = _time(
        660.0,
        "For how long after a flush that evicts a store into its line must wait. Later it waits "
        "for one read, or for this long if that is less.",
        "like Optane",
        100,
        1000,
    )
    rewrite_cached_ns: float = _time(
        130.0, "The same window after a flush that keeps the line.", "like Optane 200", 0, 310
    )
    load_random_ns: float = _time(305.0, "A load that misses the caches.", "like Optane", 100, 550)
    load_sequential_ns: float = _time(
        169.0, "A dependent load of the next cache line.", "like Optane", 40, 200
    )

    ntstore_dimm_bytes_per_s: float = _rate(
        2.2 * GIB, "One module's peak, for non-temporal stores.", "like Optane", 2e9, 4e9
    )
    clwb_dimm_bytes_per_s: float = _rate(
        1.7 * GIB, "One module's peak, for flushed stores.", "like Optane", 1.5e9, 3e9
    )
    writers_per_dimm: float = _assumed(
        4.0, "Concurrent writers that a module serves at its peak.", "like Optane", 2, 12
    )
    writer_slowdown: float = _assumed(
        0.1, "Share added to a module's time by each further writer.", "like Optane", 0, 0.2
    )
    media_line_bytes: int = param(
        256,
        "The unit in which the media is written.",
        minimum=64,
        maximum=1 << 16,
        origin=Origin("measured", f"{_FAST20}: write ratios of random 64 to 256-byte stores"),
    )
    buffer_bytes: int = param(
        16384,
        "Each module's write-combining buffer.",
        minimum=64,
        origin=Origin("measured", f"{_FAST20}: amplification starts past 16 to 18 KiB"),
    )
    eviction_amplification: float = _assumed(
        4.0,
        "Under eADR, media bytes per byte stored: the cache evicts lines in no order.",
        "a 64-byte line rewrites a 256-byte one",
        1,
        4,
        minimum=1,
    )
    remote_latency_ns: float = _time(
        165.0, "Added to each flush, fence or load when remote.", "like Optane", 70, 250
    )
    remote_slowdown: float = _assumed(
        2.4, "Local over remote write bandwidth.", "like Optane", 1, 3, minimum=1
    )

    map_ns: float = _time(
        10_000.0, "Opening and mapping a file.", "open, fstat and mmap; not measured", 3e3, 5e4
    )
    unmap_ns: float = _time(
        10_000.0,
        "Unmapping and closing it, apart from its pages.",
        "munmap with a TLB flush; not measured",
        2e3,
        5e4,
    )
    unmap_page_ns: float = _time(
        470.0, "Unmapping each page that was touched.", "as measured on tmpfs", 50, 1000
    )
    fault_4k_ns: float = _time(
        2500.0, "First write to a mapped 4 KiB page.", "a DAX fault; not measured", 1e3, 6e3
    )
    fault_2m_ns: float = _time(
        8000.0, "First write to a mapped 2 MiB page.", "a DAX fault; not measured", 2e3, 5e4
    )
    open_ns: float = _time(3000.0, "Closing a file and opening the next.", "Linux", 1e3, 1e4)
    write_call_ns: float = param(
        2360.0,
        "A write system call on ext4-DAX, without its copy.",
        maximum=_MAX_NS,
        origin=Origin("measured", f"{_FAST20}: a 64-byte overwrite, 2.484 us, less its store"),
    )
    write_page_ns: float = param(
        0.0,
        "With 4 KiB pages, what each page after the first adds to a write system call.",
        maximum=_MAX_NS,
        origin=Origin("assumed", "DAX looks up extents, where a page cache looks up pages"),
    )
    write_moved_ns: float = param(
        0.0,
        "What a write system call takes longer if another core made the one before it.",
        maximum=_MAX_NS,
        origin=Origin("assumed", "DAX has no page cache whose lines would move"),
    )
    sync_call_ns: float = param(
        690.0,
        "An fdatasync on ext4-DAX.",
        maximum=_MAX_NS,
        origin=Origin("measured", f"{_FAST20}: 64 and 256-byte overwrites with and without sync"),
    )
    allocate_ns: float = param(
        5000.0,
        "What a new block adds to a write or a page fault, for each 4 KiB or each huge page.",
        maximum=_MAX_NS,
        origin=Origin("measured", f"{_SPLITFS}: a 4 KiB append, 9.0 us, less an overwrite"),
    )
    journal_commit_ns: float = param(
        28_300.0,
        "What new blocks add to the next sync.",
        maximum=_MAX_NS,
        origin=Origin("measured", f"{_SPLITFS}: an fsync after appends, 29.0 us, less the call"),
    )

    def __post_init__(self) -> None:
        if self.page_size_bytes not in (4096, 2 << 20):
            raise ConfigError(
                f"device.page_size is {self.page_size_bytes} bytes, expected 4KiB or 2MiB"
            )
        if self.media_line_bytes % 64 or self.interleave_bytes % self.media_line_bytes:
            raise ConfigError(
                f"device.media_line is {self.media_line_bytes} bytes, expected a multiple of 64 "
                f"that divides device.interleave ({self.interleave_bytes} bytes)"
            )


@dataclass(frozen=True)
class BlockProfile(_Profile):
    """A disk behind a file system."""

    kind: ClassVar[str] = "block"

    write_latency_ns: float = _time(
        25_000.0, "Mean time of one write on an idle device, less its transfer.", "an SSD", 1e4, 1e5
    )
    write_bandwidth_bytes_per_s: float = _rate(
        1e9, "Transfer rate, shared by all writes.", "an SSD", 2e8, 3e9
    )
    flush_latency_ns: float = param(
        0.0,
        "Mean time to empty a volatile write cache; 0 if the write's latency covers durability.",
        maximum=_MAX_NS,
        origin=Origin("assumed", "any flush is part of the write's latency"),
    )
    queue_depth: int = _assumed(
        8, "Writes in service at once; the rest wait.", "an SSD", 1, 32, minimum=1, maximum=65536
    )
    contention: float = _assumed(
        0.05, "Share added to a write's latency by each other one in service.", "an SSD", 0, 0.3
    )
    p99_ratio: float = _assumed(
        2.0, "99th percentile of latency over its mean.", "an SSD", 1.2, 4, minimum=1, maximum=10
    )
    p999_ratio: float = _assumed(
        5.0, "99.9th percentile over the mean.", "an SSD", 4, 15, minimum=1, maximum=50
    )
    read_latency_ns: float = _time(
        90_000.0, "Mean time of one random read, less its transfer.", "a flash read", 2e4, 2e5
    )
    read_bandwidth_bytes_per_s: float = _rate(
        1.5e9, "Transfer rate, shared by all reads.", "an SSD", 4e8, 6e9
    )
    read_queue_depth: int = _assumed(
        32, "Reads in service at once.", "an SSD", 4, 64, minimum=1, maximum=65536
    )
    read_contention: float = _assumed(
        0.02, "Share added to a read's latency by each other one in service.", "an SSD", 0, 0.2
    )
    shared_queue: bool = param(
        False,
        "Reads and writes wait for each other, as for one head or one allowance of IOPS.",
        origin=Origin("assumed", "an SSD serves them side by side"),
    )
    sector_bytes: int = param(
        4096,
        "Writes are rounded out to this unit.",
        minimum=1,
        maximum=GIB,
        origin=Origin("assumed", "a page of the page cache"),
    )
    open_ns: float = _time(3000.0, "Closing a file and opening the next.", "Linux", 1e3, 1e4)
    write_call_ns: float = _time(
        1500.0, "CPU time of a buffered write, without its copy.", "Linux with ext4", 500, 4000
    )
    copy_bytes_per_s: float = _rate(
        5e9, "Rate of copying into the page cache.", "one core's copy in the kernel", 2e9, 1e10
    )
    sync_call_ns: float = _time(
        5000.0, "CPU time of an fdatasync.", "Linux with ext4", 2000, 10_000
    )
    direct_call_ns: float = _time(
        4000.0, "CPU time of a direct write.", "Linux with ext4", 1500, 8000
    )
    journal_commit_ns: float = param(
        28_300.0,
        "With wal.append, what the journal adds to a sync, besides one durable write of its own.",
        maximum=_MAX_NS,
        origin=Origin("assumed", f"the kernel's share is as in {_SPLITFS}"),
    )


Profile = PmemProfile | BlockProfile
