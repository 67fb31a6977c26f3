"""A running disk behind a file system.

Reads and writes each have a queue with a fixed number of requests in service, and one channel
through which their bytes pass in turn. With `shared_queue` they count each other's requests.
"""

from collections.abc import Callable
from copy import copy
from heapq import heapify, heappop, heappush
from random import Random

from models.devices.profile import BlockProfile
from models.devices.tail import QUANTILE_BITS, latency_factors


class _Queue:
    def __init__(self, latency_ns: float, bytes_per_s: float, depth: int, contention: float):
        self._latency_ns = latency_ns
        self._byte_ns = 1e9 / bytes_per_s
        self._depth = depth
        self._contention = contention
        self._in_service_ns: list[int] = []
        self._channel_free_ns = 0.0
        #: The latest request, if it is a direct write: its end, and its time in service.
        self._latest: tuple[int, float, int] | None = None

    def join(self, other: "_Queue") -> None:
        """Wait for the other queue's requests too."""
        self._in_service_ns = other._in_service_ns  # noqa: SLF001

    def submit(
        self, now_ns: float, size_bytes: int, factor: float, offset: int | None = None
    ) -> int:
        in_service = self._in_service_ns
        latest = self._latest
        # In a shared queue, a read may have lined up behind that write since.
        if latest and offset == latest[0] and now_ns < latest[1] and latest[2] in in_service:
            return self._merge(size_bytes, *latest)
        while in_service and in_service[0] <= now_ns:
            heappop(in_service)
        start_ns = heappop(in_service) if len(in_service) >= self._depth else now_ns
        sent_ns = max(start_ns, self._channel_free_ns) + size_bytes * self._byte_ns
        self._channel_free_ns = sent_ns
        latency_ns = self._latency_ns * factor * (1 + self._contention * len(in_service))
        # Rounded here, or a caller that wakes at the rounded time may find itself still in service.
        done_ns = round(sent_ns + latency_ns)
        heappush(in_service, done_ns)
        self._latest = None if offset is None else (offset + size_bytes, start_ns, done_ns)
        return done_ns

    def _merge(self, size_bytes: int, end: int, start_ns: float, done_ns: int) -> int:
        """A write that continues a waiting one joins it, and adds only its transfer."""
        transfer_ns = size_bytes * self._byte_ns
        self._channel_free_ns += transfer_ns
        index = self._in_service_ns.index(done_ns)
        self._in_service_ns[index] = done_ns = round(done_ns + transfer_ns)
        heapify(self._in_service_ns)
        self._latest = (end + size_bytes, start_ns, done_ns)
        return done_ns


class _Cache:
    """A volatile write cache. One flush runs at a time, and covers the writes done before it."""

    def __init__(self, flush_ns: float, factor: Callable[[], float]) -> None:
        self._flush_ns = flush_ns
        self._factor = factor
        self._start_ns = self._done_ns = -1.0

    def flush(self, ready_ns: float) -> float:
        if not self._flush_ns:
            return ready_ns
        if ready_ns > self._start_ns:
            self._start_ns = max(ready_ns, self._done_ns)
            self._done_ns = self._start_ns + self._flush_ns * self._factor()
        return self._done_ns


class Block:
    """Each call takes the time now; calls must come in order of time.

    The file calls return two times: until the first the caller's core is busy, and until the second
    the caller sleeps. Profiles come from whole system calls, so they include the wake-up.
    """

    def __init__(self, profile: BlockProfile, seed: int) -> None:
        self.profile = profile
        self.open_ns = round(profile.open_ns)
        self._random_bits = Random(seed).getrandbits
        self._factors = latency_factors(profile.p99_ratio, profile.p999_ratio)
        self._writes = _Queue(
            profile.write_latency_ns,
            profile.write_bandwidth_bytes_per_s,
            profile.queue_depth,
            profile.contention,
        )
        self._reads = _Queue(
            profile.read_latency_ns,
            profile.read_bandwidth_bytes_per_s,
            profile.read_queue_depth,
            profile.read_contention,
        )
        if profile.shared_queue:
            self._reads.join(self._writes)
        self._cache = _Cache(profile.flush_latency_ns, self._factor)
        self.start_file()

    def start_file(self) -> None:
        """Begin with no dirty pages and nothing written."""
        #: Bytes sent to the device, in whole sectors. What its firmware adds is not modelled.
        self.media_bytes = 0
        self._dirty_bytes = self._dirty_start = self._dirty_end = 0
        self._written_back_ns = 0.0

    def another_file(self) -> "Block":
        """A file on the same disk: it shares the queues, and has its own dirty pages and count."""
        other = copy(self)
        other.start_file()
        return other

    def write(self, now_ns: int, offset: int, size_bytes: int) -> tuple[int, int]:
        """A buffered write: a copy into the page cache, which the next `sync` writes back."""
        profile = self.profile
        start, end = self._sectors(offset, size_bytes)
        if self._dirty_start <= start <= self._dirty_end:
            # Writing a dirty page again adds nothing to write back.
            self._dirty_bytes += max(0, end - self._dirty_end)
            self._dirty_end = max(end, self._dirty_end)
        else:
            self._dirty_bytes += end - start
            self._dirty_start, self._dirty_end = start, end
        copy_ns = size_bytes * 1e9 / profile.copy_bytes_per_s
        done_ns = now_ns + round(profile.write_call_ns + copy_ns)
        return done_ns, done_ns

    def sync(self, now_ns: int) -> tuple[int, int]:
        """An fdatasync: write back the dirty pages, then empty the device's cache."""
        busy_ns = now_ns + round(self.profile.sync_call_ns)
        if self._dirty_bytes:
            done_ns = self._send(busy_ns, self._dirty_bytes)
            self._written_back_ns = max(self._written_back_ns, done_ns)
            self._dirty_bytes = self._dirty_start = self._dirty_end = 0
        # Pages that another caller's sync is writing back are not durable yet either.
        return busy_ns, round(self._cache.flush(max(busy_ns, self._written_back_ns)))

    def write_direct(
        self, now_ns: int, offset: int, size_bytes: int, *, durable: bool = False
    ) -> tuple[int, int]:
        """An O_DIRECT write. It needs a later `sync`, unless it is `durable` (O_DSYNC)."""
        busy_ns = now_ns + round(self.profile.direct_call_ns)
        start, end = self._sectors(offset, size_bytes)
        done_ns = self._send(busy_ns, end - start, start)
        return busy_ns, round(self._cache.flush(done_ns) if durable else done_ns)

    def read(self, now_ns: int, size_bytes: int) -> int:
        """When a random read has its data. The system call's CPU time is the caller's to add."""
        return self._reads.submit(now_ns, size_bytes, self._factor())

    def _factor(self) -> float:
        return self._factors[self._random_bits(QUANTILE_BITS)]

    def _sectors(self, offset: int, size_bytes: int) -> tuple[int, int]:
        sector, end = self.profile.sector_bytes, offset + size_bytes
        return offset - offset % sector, end + -end % sector

    def _send(self, now_ns: float, size_bytes: int, offset: int | None = None) -> int:
        self.media_bytes += size_bytes
        return self._writes.submit(now_ns, size_bytes, self._factor(), offset)
