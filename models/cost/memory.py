"""Stores, flushes, fences and loads on persistent memory.

Flushes and non-temporal stores are gathered, and reach the device when something waits for them or
could overlap them. So their time shows at the fence, as it does in a profiler.
"""

from collections import OrderedDict
from dataclasses import replace

from models.cost.bill import Bill, Operation
from models.cost.lines import Lines, Run, stretches
from models.devices import Pmem, PmemProfile
from models.devices.pmem import LINE_BYTES

#: How many of the latest lines to reach the device count as just flushed.
_RECENT_LINES = 256


class Memory:
    def __init__(self, profile: PmemProfile, bill: Bill, cache_bytes: int) -> None:
        self._profile, self._bill, self._lines = profile, bill, Lines(bill)
        self._device = Pmem(profile)
        #: The same device, for the rewrite window after a flush that always evicts.
        self._evicting = Pmem(replace(profile, flush_evicts=True))
        self._cache_lines = cache_bytes // LINE_BYTES
        #: The least recently used first.
        self._cached: OrderedDict[int, None] = OrderedDict()
        self._after_last_miss = self._streamed_to = -1
        #: When each recent line was durable, and the device that knows its window. Oldest first.
        self._recent: OrderedDict[int, tuple[int, Pmem]] = OrderedDict()
        #: When all that the device has been given is durable.
        self._drained_ns = 0
        #: The threads that have flushed since their last fence, if only clean lines.
        self._has_flushed: set[int] = set()
        self._follows_fence = True
        #: The clock counts whole nanoseconds, and a line of stores may take less than one.
        self._owed_ns = 0.0

    def store(self, operation: Operation) -> None:
        if self._lines.is_queued(operation.lines):
            self._issue()
        self._wait_for_recent(operation.lines, reads=True)
        # The device only notes that the range is dirty. Its own charges assume a log's appends.
        self._device.store(self._bill.now_ns, *_bytes_of(operation.lines), cached=True)
        self._spend(self._lines.store(operation) * self._profile.store_line_ns)
        self._cache(operation.lines)

    def ntstore(self, operation: Operation) -> None:
        # A write that goes on where an unfenced one ended joins it in the processor's buffer.
        joins = operation.offset == self._streamed_to and self._lines.has_unfenced(operation.thread)
        if not joins:
            self._wait_for_recent(operation.lines, reads=False)
        self._streamed_to = operation.offset + operation.amount
        self._lines.stream(operation)

    def flush(self, operation: Operation, *, evicts: bool = False) -> None:
        self._lines.flush(operation, evicts=evicts)
        self._has_flushed.add(operation.thread)

    def clflushopt(self, operation: Operation) -> None:
        self.flush(operation, evicts=True)

    def clflush(self, operation: Operation) -> None:
        """It is ordered with later stores and flushes, so it waits as if it were fenced."""
        self._lines.flush(operation, evicts=True)
        self._issue()
        self._bill.wait_until(self._drained_ns)

    def fence(self, operation: Operation) -> None:
        done_ns = self._bill.now_ns + self._profile.fence_ns
        if self._lines.fence(operation.thread):
            self._issue()
            done_ns = max(done_ns, self._drained_ns)
        elif operation.thread in self._has_flushed and not self._profile.eadr:
            # A flush of a clean line writes nothing, but its answer must still come back.
            done_ns = self._bill.now_ns + self._profile.clwb_latency_ns
        self._has_flushed.discard(operation.thread)
        self._bill.wait_until(done_ns)
        self._follows_fence = True

    def locked(self, operation: Operation) -> None:
        """A locked instruction is a fence. With nothing to wait for, it is just computing."""
        if self._lines.has_unfenced(operation.thread):
            self.fence(operation)

    def load(self, operation: Operation) -> None:
        lines, bill = operation.lines, self._bill
        if self._lines.is_queued(lines):
            self._issue()
        loaded_ns = bill.now_ns
        if self._device.evicts:
            self._wait_for_recent(lines, reads=False)
        if len(lines) > self._cache_lines:
            missing = [lines]
        else:
            missing = list(stretches(line for line in lines if line not in self._cached))
        for stretch in missing:
            is_next = stretch.start == self._after_last_miss
            loaded_ns += self._device.load_ns(len(stretch) * LINE_BYTES, sequential=is_next)
            bill.add("loaded_lines", len(stretch))
            self._after_last_miss, self._follows_fence = stretch.stop, False
        # The wait for a just-flushed line includes its read.
        bill.wait_until(loaded_ns)
        self._cache(lines)

    def compute(self, operation: Operation) -> None:
        self._issue()
        self._bill.compute(operation.amount)
        self._follows_fence = False

    def finish(self) -> None:
        """What was never fenced reaches the media all the same, but nobody waits for it."""
        self._issue()

    def _spend(self, time_ns: float) -> None:
        whole_ns, self._owed_ns = divmod(self._owed_ns + time_ns, 1)
        self._bill.wait_until(self._bill.now_ns + whole_ns)

    def _cache(self, lines: range) -> None:
        cached = self._cached
        for line in lines[-self._cache_lines :]:
            cached[line] = None
            cached.move_to_end(line)
        while len(cached) > self._cache_lines:
            cached.popitem(last=False)

    def _wait_for_recent(self, lines: range, *, reads: bool) -> None:
        """Wait until just-flushed lines can be used again. `reads`: an evicted one is fetched."""
        bill, recent = self._bill, self._recent
        looked_at = lines if len(lines) <= len(recent) else list(recent)
        wait_ns = 0
        for line in looked_at:
            if line in recent and line in lines:
                done_ns, device = recent.pop(line)
                is_fetched = self._follows_fence or not reads
                own_ns = device.rewrite_wait_ns(bill.now_ns - done_ns, after_fence=is_fetched)
                wait_ns = max(wait_ns, own_ns)
        if wait_ns:
            bill.add("rewrites", 1)
            bill.add("rewrite_wait_ns", wait_ns)
            bill.wait_until(bill.now_ns + wait_ns)

    def _issue(self) -> None:
        """Give the gathered runs to the device, one after another."""
        profile, start_ns = self._profile, float(self._bill.now_ns)
        for run in self._lines.take_runs():
            if run.is_streamed:
                latency_ns = profile.ntstore_latency_ns
                line_ns = profile.ntstore_issue_ns + profile.ntstore_line_ns
            else:
                latency_ns = profile.clwb_latency_ns
                line_ns = 0.0 if profile.eadr else profile.clwb_line_ns
            done_ns = self._write(run, round(start_ns))
            self._drained_ns = max(self._drained_ns, done_ns)
            start_ns += (run.end - run.first) * line_ns
            # The core is busy issuing lines; only the last one's latency overlaps with later work.
            self._bill.wait_until(done_ns - latency_ns)

    def _write(self, run: Run, start_ns: int) -> int:
        """Returns when the run is durable."""
        device, lines = self._device, range(run.first, run.end)
        media_bytes = device.media_bytes
        done_ns = (device.ntstore if run.is_streamed else device.flush)(start_ns, *_bytes_of(lines))
        self._bill.add("media_bytes", device.media_bytes - media_bytes, run.source)
        if run.evicts and self._evicting.evicts and not device.evicts:
            device, done_ns = self._evicting, done_ns + round(self._profile.evict_ns)
        if run.is_streamed or device.evicts:
            for line in lines:
                self._cached.pop(line, None)
        for line in lines[-_RECENT_LINES:]:
            self._recent[line] = (done_ns, device)
        while len(self._recent) > _RECENT_LINES:
            self._recent.popitem(last=False)
        return done_ns


def _bytes_of(lines: range) -> tuple[int, int]:
    """Their offset and size."""
    return lines.start * LINE_BYTES, len(lines) * LINE_BYTES
