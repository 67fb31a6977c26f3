"""What a program did, and the account of what that cost."""

from collections import Counter, defaultdict
from typing import NamedTuple

from models.devices.pmem import LINE_BYTES

#: What is counted. `docs/cost.md` describes each.
COUNTS = (
    *("time_ns", "acks", "flushed_lines", "streamed_lines", "fences", "media_bytes"),
    *("loaded_lines", "computing_ns", "rewrites", "rewrite_wait_ns", "useless_flushes"),
)

#: By the names in `COUNTS`.
Tally = Counter[str]


class Operation(NamedTuple):
    """One step of a program. `models.cost.price` lists the kinds; any other costs nothing."""

    kind: str
    thread: int
    offset: int
    #: Bytes; for "compute", nanoseconds.
    amount: int
    #: The line of the program that ran it.
    source: str
    file: int = 0

    @property
    def lines(self) -> range:
        """The numbers of the cache lines that it touches."""
        first = self.offset // LINE_BYTES
        return range(first, -(-(self.offset + self.amount) // LINE_BYTES) if self.amount else first)


class Bill:
    """The clock, and every count twice: by acknowledgement, and by source line."""

    def __init__(self) -> None:
        self.now_ns = 0
        #: The line that is being charged.
        self.source = ""
        #: The work up to each acknowledgement. The last entry is what came after them all.
        self.by_ack: list[Tally] = [Counter()]
        self.by_source: dict[str, Tally] = defaultdict(Counter)

    def add(self, name: str, amount: int, source: str | None = None) -> None:
        if amount:
            self.by_ack[-1][name] += amount
            self.by_source[self.source if source is None else source][name] += amount

    def wait_until(self, time_ns: float) -> None:
        """Move the clock on, unless it is past that time."""
        if (wait_ns := round(time_ns) - self.now_ns) > 0:
            self.now_ns += wait_ns
            self.add("time_ns", wait_ns)

    def compute(self, time_ns: int) -> None:
        self.add("computing_ns", time_ns)
        self.wait_until(self.now_ns + time_ns)

    def acknowledge(self, _: Operation) -> None:
        self.add("acks", 1)
        self.by_ack.append(Counter())

    def total(self) -> Tally:
        return sum(self.by_source.values(), Counter())
