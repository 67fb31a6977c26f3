"""The sections `replay` and `standby`. See docs/replay.md."""

from dataclasses import dataclass
from typing import Literal

from models.devices import Profile, load_profile
from models.params import ConfigError, Origin, param

_MAX_NS = 1e9
#: Fitted on one machine, so each value also has the range that others may need.
_RECOVERIES = "crash recoveries of PostgreSQL 15 without prefetch, on a two-core virtual machine"

NamedDevice = Literal[
    "same",
    "optane-100",
    "optane-100-perma",
    "optane-200",
    "nvdimm",
    "cxl",
    "p4800x",
    "nvme",
    "sata-ssd",
    "hdd",
    "ebs-gp3",
]


def assumed_time(default_ns: float, doc: str, reason: str, lowest: float, highest: float) -> float:
    origin = Origin("assumed", reason, (lowest, highest))
    return param(default_ns, doc, maximum=_MAX_NS, origin=origin)


@dataclass(frozen=True)
class Replay:
    """Redo, in `sim replay` and on a standby. Sizes and limits default to PostgreSQL 15's."""

    prefetch: Literal["none", "pread", "fadvise"] = param(
        "fadvise", "How blocks are fetched early: not at all, by reading them, or by advice."
    )
    distance: int = param(
        0,
        "Most block references that prefetch looks ahead. 0: four times `in_flight`, as in "
        "PostgreSQL.",
        maximum=1 << 20,
    )
    in_flight: int = param(
        10,
        "Most prefetched blocks that redo has not yet passed (maintenance_io_concurrency).",
        minimum=1,
        maximum=1 << 16,
    )
    helpers: int = param(
        0,
        "Threads that prefetch. With 0, redo gives its own advice, and pread has one thread.",
        maximum=1024,
    )
    decode_buffer_bytes: int = param(
        512 << 10, "Most WAL that prefetch looks ahead (wal_decode_buffer_size).", minimum=1
    )
    buffer_pool_bytes: int = param(
        128 << 20, "Size of the buffer pool (shared_buffers).", minimum=8192, maximum=1 << 50
    )
    page_cache_bytes: int = param(
        8 << 30, "Memory for the kernel's page cache.", minimum=8192, maximum=1 << 50
    )
    read_ahead_bytes: int = param(
        128 << 10, "The kernel's largest read-ahead (read_ahead_kb). 0: none.", maximum=16 << 20
    )
    warm: bool = param(
        False,
        "Start with both caches full of data, not empty as after a reboot. A standby always does.",
    )
    fresh_tables: bool = param(
        False,
        "tpcb: tables are as `pgbench -i` leaves them, so a page's first update moves the row "
        "and adds an index entry. Not for a standby.",
    )
    record_ns: float = param(
        3050.0,
        "CPU time to decode and apply one record, apart from its checksum and its copies.",
        maximum=_MAX_NS,
        origin=Origin("fitted", _RECOVERIES, (500, 4000)),
    )
    submit_ns: float = param(
        17_400.0,
        "CPU time of sending one read to a disk and of completing it.",
        maximum=_MAX_NS,
        origin=Origin("fitted", _RECOVERIES, (3000, 25_000)),
    )
    read_ns: float = assumed_time(
        2500.0, "CPU time of reading a block from the page cache.", "Linux with ext4", 1000, 6000
    )
    write_ns: float = assumed_time(
        6000.0, "CPU time of writing a block to the page cache.", "Linux with ext4", 3000, 12_000
    )
    advise_ns: float = assumed_time(
        1000.0, "CPU time of posix_fadvise, without the read.", "one system call", 400, 3000
    )
    scan_ns: float = assumed_time(
        100.0, "CPU time for prefetch to consider one reference.", "a hash look-up", 30, 400
    )

    @property
    def references_ahead(self) -> int:
        return self.distance or 4 * self.in_flight


@dataclass(frozen=True)
class Standby:
    """A synchronous standby, on a machine of its own that is like the primary's."""

    wait: Literal["off", "write", "flush", "apply"] = param(
        "off",
        "What a commit waits for on the standby (synchronous_commit = remote_write, on, "
        "remote_apply). off: there is no standby.",
    )
    receiver: Literal["file", "mapped"] = param(
        "file", "How the WAL receiver writes: through file calls, or through a mapping of PMEM."
    )
    wal_device: NamedDevice = param(  # noqa: RUF009
        "same", "The profile that holds the standby's WAL. same: a device like the primary's."
    )
    data_device: NamedDevice = param(  # noqa: RUF009
        "nvme", "The profile that holds the standby's tables."
    )
    network_delay_ns: float = assumed_time(
        50_000.0, "Time that a message takes, one way.", "TCP in one data centre", 10_000, 250_000
    )
    network_bandwidth_bytes_per_s: float = param(
        1.25e9,
        "Bandwidth from the primary to the standby.",
        minimum=1e3,
        origin=Origin("assumed", "10 Gbit/s Ethernet", (1.25e8, 1.25e10)),
    )
    message_ns: float = assumed_time(
        3000.0,
        "CPU time to send or to receive a message, without its copy.",
        "a system call on a socket",
        1000,
        10_000,
    )

    def devices(self, primary: Profile) -> tuple[Profile, Profile]:
        """Those of its WAL and of its tables."""
        names = (self.wal_device, self.data_device)
        wal, data = (primary if name == "same" else load_profile(name) for name in names)
        return wal, data

    def check(self, primary: Profile, replay: Replay) -> None:
        if self.wait == "off":
            return
        wal, _ = self.devices(primary)
        if self.receiver == "mapped" and wal.kind != "pmem":
            raise ConfigError(
                f"standby.receiver is mapped, but the standby's WAL is on {wal.name}, a block "
                "device: set standby.wal_device to a PMEM profile such as optane-100"
            )
        if replay.fresh_tables:
            raise ConfigError(
                "replay.fresh_tables is for `sim replay`: a standby replays what its primary logs"
            )
