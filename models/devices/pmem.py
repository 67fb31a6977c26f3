"""Running persistent memory.

A write is done when the slower of two things is: the writer's own pipeline, and the modules that
it lands on. A module is a queue that takes bytes at its bandwidth, behind a small buffer.

These calls are on the simulator's hottest path, which is why they compare instead of calling `max`.
"""

from heapq import heappop, heappush

from models.devices.profile import PmemProfile

LINE_BYTES = 64
#: How many flushed cache lines are remembered, for the cost of storing into them again.
_RECENT_LINES = 256


class Pmem:
    """Each call takes the time now and returns when the work is done; the caller's core is busy
    until then. Calls must come in order of time. Offsets need not wrap: pass log positions.
    """

    def __init__(self, profile: PmemProfile) -> None:
        self.profile = profile
        #: Bytes written to the media, in whole media lines.
        self.media_bytes = 0
        self.fence_ns = round(profile.fence_ns)
        self.open_ns = round(profile.open_ns)
        self.map_ns = round(profile.map_ns)
        self.unmap_ns = round(profile.unmap_ns)
        small_share = 1.0 if profile.page_size_bytes == 4096 else profile.small_page_share
        #: For each page size: its bytes, its share of segment files, and a page's first touch.
        self.page_kinds = [
            kind
            for kind in (
                (4096, small_share, profile.fault_4k_ns),
                (2 << 20, 1 - small_share, profile.fault_2m_ns),
            )
            if kind[1]
        ]
        #: Whether a flush takes its lines out of every cache.
        self.evicts = profile.flush_evicts and not profile.eadr

        self._hop_ns = profile.remote_latency_ns if profile.remote else 0.0
        slowdown = profile.remote_slowdown if profile.remote else 1.0
        self._clwb_latency_ns = profile.clwb_latency_ns + self._hop_ns
        self._evict_ns = profile.evict_ns if self.evicts else 0.0
        self._clwb_line_ns = profile.clwb_line_ns * slowdown
        self._clwb_byte_ns = 1e9 * slowdown / profile.clwb_dimm_bytes_per_s
        self._ntstore_latency_ns = profile.ntstore_latency_ns + self._hop_ns
        self._ntstore_issue_ns = profile.ntstore_issue_ns * slowdown
        self._ntstore_line_ns = profile.ntstore_line_ns * slowdown
        self._ntstore_byte_ns = 1e9 * slowdown / profile.ntstore_dimm_bytes_per_s

        self._eadr = profile.eadr
        if profile.eadr:
            self._clwb_latency_ns, self._clwb_line_ns = profile.fence_ns, 0.0
            self._clwb_byte_ns = self._ntstore_byte_ns
        self._flush_amplification = profile.eviction_amplification if profile.eadr else 1.0
        self._store_line_ns = profile.store_line_ns
        self._window_ns = profile.rewrite_ns if self.evicts else profile.rewrite_cached_ns
        self._refetch_ns = min(self._window_ns, self.load_ns(1)) if self.evicts else 0.0
        self._media_line_bytes = profile.media_line_bytes
        self._calm_writers = profile.writers_per_dimm * profile.dimms

        self._dimm_free_ns = [0.0] * profile.dimms
        self._writers_done_ns: list[int] = []
        #: The first and last lines of recent flushes, oldest first, and when each was done.
        self._flushed_ns: dict[int, int] = {}
        self._latest_done_ns = 0
        self._clean_start = self._clean_end = 0
        #: Partly written media lines in the modules' buffers, oldest first, by their offset.
        self._open_media_lines: dict[int, None] = {}
        self._max_open = profile.dimms * max(1, profile.buffer_bytes // profile.media_line_bytes)
        self._newest_open = -profile.media_line_bytes

    def rewrite_wait_ns(self, since_flush_ns: float, *, after_fence: bool = False) -> int:
        """How long a store waits for a line whose flush was done that long ago.

        The line is busy for a window after its flush, and if it was evicted it must be read again.
        A store that directly follows a fence had its line read while the fence waited.
        """
        if self._eadr:
            return 0
        # A flush that is still under way holds up a store for its own latency at most.
        wait_ns = self._window_ns - max(since_flush_ns, -self._clwb_latency_ns)
        return round(max(wait_ns, 0.0 if after_fence else self._refetch_ns))

    def store(
        self,
        now_ns: int,
        offset: int,
        size_bytes: int,
        drained_ns: int = 0,
        *,
        cached: bool = False,
    ) -> int:
        """Copy with ordinary stores. Nothing reaches the media before `flush`.

        `drained_ns`: when the caller's own unfenced writes are done.
        `cached`: the new lines are in a cache already, so the copy's time is the caller's to add.
        """
        if size_bytes <= 0:
            return now_ns
        end = offset + size_bytes
        if offset < self._clean_end and end > self._clean_start:
            self._clean_end = offset
        first, last = offset >> 6, (end - 1) >> 6
        flushed = self._flushed_ns
        if first in flushed or last in flushed:
            since_ns = now_ns - max(flushed.pop(first, 0), flushed.pop(last, 0))
            after_fence = 0 <= now_ns - self._latest_done_ns <= self.fence_ns
            wait_ns = self.rewrite_wait_ns(since_ns, after_fence=after_fence)
            if drained_ns > now_ns:
                # The line's read overlaps those writes, whether or not a fence waits for them.
                window_ns = self.rewrite_wait_ns(since_ns, after_fence=True)
                wait_ns = min(wait_ns, max(window_ns, drained_ns - now_ns))
            now_ns += wait_ns
        return now_ns if cached else now_ns + int((last - first + 1) * self._store_line_ns + 0.5)

    def flush(self, now_ns: int, offset: int, size_bytes: int) -> int:
        """Write back a range with clwb. Returns when a fence issued right after it completes."""
        if size_bytes <= 0:
            return now_ns + self.fence_ns
        start, end = offset, offset + size_bytes
        if self._clean_start <= offset < self._clean_end:
            # Concurrent committers flush overlapping ranges; a clean line is not written again.
            if end <= self._clean_end:
                return now_ns + round(self._clwb_latency_ns)
            start = self._clean_end
        else:
            self._clean_start = offset
        self._clean_end = end
        first, last = start >> 6, (end - 1) >> 6
        own_ns = (last - first) * self._clwb_line_ns
        if own_ns < self._clwb_latency_ns:
            own_ns = self._clwb_latency_ns
        own_ns += self._evict_ns
        if self._newest_open < start and end < self._newest_open + self._media_line_bytes:
            # The common case for a log's small records, so it skips the general one.
            done_ns = now_ns + int(own_ns + 0.5)
        else:
            done_ns = self._reach_media(
                now_ns, own_ns, start, end, self._clwb_byte_ns, self._flush_amplification
            )
        self._flushed_ns[first] = self._flushed_ns[last] = self._latest_done_ns = done_ns
        return done_ns

    def ntstore(self, now_ns: int, offset: int, size_bytes: int) -> int:
        """Copy with non-temporal stores. Returns when a fence issued right after completes."""
        if size_bytes <= 0:
            return now_ns + self.fence_ns
        end = offset + size_bytes
        lines = ((end - 1) >> 6) - (offset >> 6) + 1
        own_ns = (lines - 1) * self._ntstore_line_ns
        if own_ns < self._ntstore_latency_ns:
            own_ns = self._ntstore_latency_ns
        own_ns += lines * self._ntstore_issue_ns
        flushed = self._flushed_ns
        if (offset | end) & 63 and offset >> 6 in flushed:
            # It waits out the window, but reads nothing.
            own_ns += self.rewrite_wait_ns(now_ns - flushed[offset >> 6], after_fence=True)
        done_ns = self._reach_media(now_ns, own_ns, offset, end, self._ntstore_byte_ns, 1.0)
        for edge in (offset, end):
            if edge & 63:
                flushed[edge >> 6] = done_ns
        self._latest_done_ns = done_ns
        return done_ns

    def mapping_ns(self, size_bytes: int, *, new: bool = False) -> float:
        """Mapping a file, touching each page and unmapping it. `new`: it has no blocks yet."""
        page_ns = self.profile.unmap_page_ns + (self.profile.allocate_ns if new else 0.0)
        return (self.map_ns + self.unmap_ns) + sum(
            share * -(-size_bytes // page_bytes) * (fault_ns + page_ns)
            for page_bytes, share, fault_ns in self.page_kinds
        )

    def load_ns(self, size_bytes: int, *, sequential: bool = False) -> int:
        """The time to read bytes that are in no cache: one miss, then a stream of lines."""
        if size_bytes <= 0:
            return 0
        profile = self.profile
        miss_ns = profile.load_sequential_ns if sequential else profile.load_random_ns
        # A cached store must fetch its line too, so it bounds the rate at which lines stream in.
        return round(miss_ns + self._hop_ns + (size_bytes - 1) // 64 * profile.store_line_ns)

    def write(self, now_ns: int, offset: int, size_bytes: int) -> tuple[int, int]:
        """A write system call. DAX has no page cache: the kernel copies non-temporally."""
        profile = self.profile
        more_pages = max(0, size_bytes - 1) // 4096 if profile.page_size_bytes == 4096 else 0
        call_ns = profile.write_call_ns + more_pages * profile.write_page_ns
        done_ns = self.ntstore(now_ns, offset, size_bytes) + round(call_ns)
        return done_ns, done_ns

    def write_direct(
        self, now_ns: int, offset: int, size_bytes: int, *, durable: bool = False
    ) -> tuple[int, int]:
        """The same as `write`, and with `durable` (O_DSYNC) the same as a `sync` after it."""
        done = self.write(now_ns, offset, size_bytes)
        return self.sync(done[1]) if durable else done

    def sync(self, now_ns: int) -> tuple[int, int]:
        """An fdatasync. The writes are on the media already."""
        done_ns = now_ns + round(self.profile.sync_call_ns)
        return done_ns, done_ns

    def read(self, now_ns: int, size_bytes: int) -> int:
        """When a random read has its data."""
        return now_ns + self.load_ns(size_bytes)

    def _reach_media(
        self, now_ns: int, own_ns: float, start: int, end: int, byte_ns: float, amplification: float
    ) -> int:
        if len(self._flushed_ns) > _RECENT_LINES:
            # A log never comes back to lines far behind its end.
            self._flushed_ns = dict(list(self._flushed_ns.items())[-_RECENT_LINES // 4 :])
        profile, unit, writers = self.profile, self._media_line_bytes, self._writers_done_ns
        while writers and writers[0] <= now_ns:
            heappop(writers)
        if (crowd := len(writers) + 1 - self._calm_writers) > 0:
            # At worst nothing merges in the buffer, and each cache line costs a media line.
            byte_ns *= min(unit / LINE_BYTES, 1 + crowd / profile.dimms * profile.writer_slowdown)

        if start % unit or end % unit:
            start, end = self._new_media_lines(start, end)
        self.media_bytes += int((end - start) * amplification)
        if end - start == unit:
            # The common case for a log's small records, so it skips the general one.
            free_ns, dimm = self._dimm_free_ns, start // profile.interleave_bytes % profile.dimms
            begun_ns = free_ns[dimm] if free_ns[dimm] > now_ns else now_ns
            drained_ns = free_ns[dimm] = begun_ns + unit * byte_ns * amplification
        else:
            drained_ns = self._enqueue(now_ns, start, end, byte_ns * amplification)
        # The buffer is inside the persistence domain: a write is done once it fits there.
        fits_ns = drained_ns - profile.buffer_bytes * byte_ns
        own_done_ns = now_ns + own_ns
        done_ns = int((own_done_ns if own_done_ns > fits_ns else fits_ns) + 0.5)
        heappush(writers, done_ns)
        return done_ns

    def _new_media_lines(self, start: int, end: int) -> tuple[int, int]:
        """Round a range out to media lines, less those that an earlier write already paid for.

        A partly written media line stays in the buffer, where its neighbours' bytes join it.
        """
        unit, open_lines = self._media_line_bytes, self._open_media_lines
        head, tail = start % unit, -end % unit
        start, end = start - head, end + tail
        last = end - unit
        if tail and last in open_lines:
            end = last
        if head:
            if start in open_lines:
                del open_lines[start]
                start += unit
            else:
                open_lines[start] = None
        self._newest_open = last if tail else -unit
        if tail:
            open_lines[last] = None
        while len(open_lines) > self._max_open:
            del open_lines[next(iter(open_lines))]
        return start, end if end > start else start

    def _enqueue(self, now_ns: int, start: int, end: int, byte_ns: float) -> float:
        """Hand a range to its modules, and return when the last of them has written its share."""
        free_ns, stripe = self._dimm_free_ns, self.profile.interleave_bytes
        dimms = len(free_ns)
        drained_ns = 0.0
        if end - start >= stripe * dimms:
            rounds = (end - start) // (stripe * dimms)
            free_ns[:] = [max(free, now_ns) + rounds * stripe * byte_ns for free in free_ns]
            drained_ns = max(free_ns)
            start += rounds * stripe * dimms
        while start < end:
            dimm = start // stripe % dimms
            share = stripe - start % stripe
            if share > end - start:
                share = end - start
            free = free_ns[dimm]
            free_ns[dimm] = free = (free if free > now_ns else now_ns) + share * byte_ns
            if free > drained_ns:
                drained_ns = free
            start += share
        return drained_ns
