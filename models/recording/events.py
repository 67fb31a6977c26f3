"""What a recorded run yields. Ranges are log positions, with the end excluded."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

#: `write` is buffered and `direct` is durable when it completes. `zero` is made of cached stores,
#: and `fill` is durable zeroes. A `sync` is noted when it starts, and `synced` when it completes.
Kind = Literal[
    "store", "ntstore", "write", "direct", "zero", "fill", "flush", "fence", "sync", "synced", "ack"
]


class Moment(NamedTuple):
    """A time by the acting process's own clock. The order in which Python ran only breaks ties."""

    time_ns: int
    order: int


@dataclass
class Event:
    """One operation. It takes effect `at`: a flush when it starts, others when they complete."""

    kind: Kind
    process: str
    #: The line that made the call, as `file:line`.
    source: str
    issued: Moment
    at: Moment
    start: int = 0
    end: int = 0
    #: 0 for the point's own device; those that the design added count from 1.
    device: int = 0
    #: What a store to metadata holds.
    value: int | None = None
    #: Whether the process goes on while the device or a helper reads the bytes.
    asynchronous: bool = False
    #: For `ack`: how far recovery must reach in each log for the transaction's own records, and
    #: for those of the transactions that it depends on.
    own: tuple[int, ...] = ()
    dependencies: tuple[int, ...] = ()


class Copy(NamedTuple):
    """Bytes of a record that its inserter has put where other processes can read them."""

    start: int
    end: int
    at: Moment
    source: str
    #: "buffer" is PostgreSQL's shared one, whose slots are reused.
    place: Literal["dram", "buffer", "device"]


@dataclass
class Record:
    """A reserved range, other than padding."""

    start: int
    end: int
    process: str
    #: Bytes beyond the size that was asked for count as padding, unless something stores them.
    size_bytes: int
    reserved: Moment
    copies: list[Copy] = field(default_factory=list)
    #: When bytes that no call copies are taken to be in place: at the inserter's next unlock, or
    #: when `insert` returns.
    released: Moment | None = None


@dataclass
class Recording:
    """One run, up to a time that all its processes have reached."""

    clients: int
    #: In the order in which they took effect.
    events: list[Event] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    #: The reserved range of each log.
    logs: list[tuple[int, int]] = field(default_factory=list)
    devices: int = 1
    #: The size of each log that is a ring on the first device, by the log's number.
    rings: dict[int, int] = field(default_factory=dict)
    #: Ranges whose slots in the shared buffer were given to later pages.
    evictions: list[Copy] = field(default_factory=list)
    #: Why the run stopped early, if it did.
    error: Exception | None = None
