"""What a design can ask of the machine."""

from collections import defaultdict

from models.devices import Device, Pmem, Profile, start_device
from models.machine.accounts import PARTS
from models.machine.coherence import LogLines, SharedLine
from models.machine.engine import PAUSE, DesignError, Process, Scheduler, Steps
from models.machine.journal import Journal
from models.machine.ledger import LOG_BITS, Ledger, LogAccount
from models.machine.rows import Row, furthest
from models.settings.config import PAGE_BYTES

_WRITE, _MAP = PARTS.index("write"), PARTS.index("map")
#: Where zeroes and spare copies are written: addresses that the log never reaches.
_ELSEWHERE = 1 << 60


class Machine:
    """The host and the devices of one run."""

    def __init__(self, scheduler: Scheduler, device: Profile, seed: int, start: int) -> None:
        self.scheduler = scheduler
        self.device = start_device(device, seed)
        self.ledger = Ledger(start)
        #: The cache lines of each log.
        self.log_lines = [LogLines(scheduler.host, start)]
        self._seed = seed
        #: How the log's files are written: in pages of what size, and whether they grow.
        self.page_bytes = PAGE_BYTES
        self.journal: Journal | None = None
        #: The cache lines of a design's metadata, by their number.
        self.metadata_lines: dict[int, SharedLine] = defaultdict(SharedLine)
        #: Where the next `Context.fill` writes. Only contexts write this and the fields below.
        self.scratch = _ELSEWHERE
        #: The core that made the latest write call.
        self.file_writer = 0

    def new_process(self, name: str) -> "Context":
        """A client or a background process."""
        return Context(self, name)

    def add_log(self) -> int:
        """Open the positions of another log, and return its first."""
        number = len(self.log_lines)
        # Logs that began at the same offset would all write to the same module at first.
        start = (number << LOG_BITS) + number * PAGE_BYTES
        self.ledger.logs.append(LogAccount(start))
        self.log_lines.append(LogLines(self.scheduler.host, start))
        return start

    def add_device(self, profile: Profile) -> Device:
        """Another device, for files."""
        self._seed += 1
        return start_device(profile, self._seed)

    def declare_ring(self, start: int, size_bytes: int) -> None:
        """A log keeps only so many bytes on the first device. That takes no time."""


class Context(Process):
    """One process's view of the machine. Ranges are log positions, with the end excluded."""

    def __init__(self, machine: Machine, name: str) -> None:
        super().__init__(machine.scheduler, name)
        self._machine = machine
        self._device = device = machine.device
        self._ledger = machine.ledger
        self._copy_byte_ns = 1e9 / machine.scheduler.host.copy_bytes_per_s
        self._cached_byte_ns = 1e9 / machine.scheduler.host.cached_copy_bytes_per_s
        self._lines = machine.log_lines
        #: How far it has read each log's pages, and how many bytes it has reserved since then.
        self._read_ends, self.own_bytes = {0: machine.ledger.logs[0].end}, 0
        #: A client's number, from 0. A background process has -1.
        self.client = -1
        #: The rows that its transaction holds, and that one's position once it commits, or else 0.
        self.rows: list[Row] = []
        self.commit_position = 0
        #: With several logs: where its transaction's records end, by the log's number.
        self.record_ends: dict[int, int] = {}
        self._inherited: tuple[int, list[int]] = 0, []
        self._unfenced: list[tuple[int, int]] = []
        #: When the flushes and non-temporal stores issued so far will be durable.
        self.drained_ns = 0
        if isinstance(device, Pmem):
            self._pmem = device
            self._write_moved_ns = round(device.profile.write_moved_ns)
            self._clwb_ns = round(device.profile.clwb_latency_ns)
            self._ntstore_ns = round(device.profile.ntstore_latency_ns)
        else:
            self._pmem, self._write_moved_ns = _NOT_MAPPED, 0

    @property
    def depends_on(self) -> list[int]:
        """How far each log must be durable for the transactions whose rows this one took over."""
        position, inherited = self._inherited
        if position and position == self.commit_position:
            return list(inherited)
        return furthest(each for row in self.rows for each in row.inherited)

    def release_rows(self) -> None:
        """Free the transaction's rows now, and not only when its commit returns."""
        if self.client >= 0 and not self.commit_position:
            raise DesignError("release_rows() is for `commit`: the commit record must come first")
        depends_on = self.depends_on
        self._inherited = self.commit_position, depends_on
        for row in self.rows:
            row.inherited = self.commit_position, *self.record_ends.values(), *depends_on
            self.unlock(row)
        self.rows.clear()

    def copy(self, size_bytes: int) -> None:
        """Copy or zero DRAM."""
        self.now += round(size_bytes * self._copy_byte_ns)

    def stage(self, start: int, end: int) -> None:
        """Copy a record into zeroed pages of a shared DRAM buffer."""
        moved_ns = self._lines[start >> LOG_BITS].write_ns(self.core, start, end)
        self.now += int((end - start) * self._cached_byte_ns + moved_ns + 0.5)

    def zero(self, start: int, end: int, *, mapped: bool) -> None:
        """Zero the log's next pages with ordinary stores, in PMEM or in a DRAM buffer."""
        if mapped:
            self.now = self._pmem.store(self.now, start, end - start)
        else:
            Context.copy(self, end - start)
        self._lines[start >> LOG_BITS].zero(self.core, end)

    def fetch(self, start: int, end: int, *, whole_pages: bool = True) -> None:
        """Bring a range of the log in DRAM into this core's cache, to write it out."""
        number = end >> LOG_BITS
        new_bytes = end - self._read_ends.get(number, end if number < 0 else start)
        if new_bytes <= 0 or self.scheduler.host.cores == 1:
            return
        if self.own_bytes >= new_bytes:
            foreign_bytes, self.own_bytes = 0.0, self.own_bytes - new_bytes
        else:
            # Its own records are taken to lie evenly among the others'.
            before_bytes = start % self._machine.page_bytes if whole_pages else 0
            unread_bytes = min(new_bytes, end - start + before_bytes)
            foreign_bytes, self.own_bytes = unread_bytes * (1 - self.own_bytes / new_bytes), 0
        self._read_ends[number], lines = end, self._lines[number]
        if whole_pages:
            foreign_bytes += lines.share_page(self.core, end, self._machine.page_bytes)
        if foreign_bytes:
            self.now += int(lines.burst_ns(foreign_bytes / 64) + 0.5)

    def store(self, start: int, end: int, *, value: int | None = None) -> None:
        """Copy into PMEM with ordinary stores. They need a `flush` and a `fence`.

        `value` is what metadata then holds. Here and below, only a crash check looks at it.
        """
        lines = self._lines[start >> LOG_BITS]
        if start < 0:
            self.now = self._pmem.store(self.now, start, end - start, self.drained_ns)
            if not self._pmem.evicts:
                self.atomic(self._machine.metadata_lines[start >> 6])
        elif end <= lines.zeroed_end:
            self.now = self._pmem.store(self.now, start, end - start, cached=True)
            Context.stage(self, start, end)
        else:
            moved_ns = lines.write_ns(self.core, start, end)
            self.now = self._pmem.store(self.now, start, end - start) + int(moved_ns + 0.5)

    def flush(self, start: int, end: int) -> None:
        """Start to write back the cache lines of a range."""
        lines = self._lines[start >> LOG_BITS if start > 0 else 0]
        done_ns = self._write_back(start, end)
        if start < lines.flushed_end and done_ns < lines.flushed_ns:
            # Lines that another flush is still writing back are not written twice, but waited for.
            done_ns = lines.flushed_ns
        lines.flushed_end, lines.flushed_ns = end, done_ns
        self._issue("flush", start, end, done_ns, self._clwb_ns)

    def ntstore(self, start: int, end: int, *, value: int | None = None) -> None:
        """Copy into PMEM with non-temporal stores. They need only a `fence`."""
        since_ns = self.now
        done_ns = self._pmem.ntstore(since_ns, start, end - start)
        self._issue("ntstore", start, end, done_ns, self._ntstore_ns)
        self.charge(_WRITE, since_ns)

    def fence(self) -> Steps[None]:
        """Wait until this process's flushes and non-temporal stores are durable."""
        self.now += self._pmem.fence_ns
        if self._unfenced:
            if self.drained_ns > self.now:
                self.now = self.drained_ns
            for start, end in self._unfenced:
                self._ledger.add(start, end, self.now)
            self._unfenced.clear()
            self._ledger.syncs += 1
            if self.defer():
                yield PAUSE

    def persist(self, start: int, end: int) -> None:
        """Flush and fence this process's own record. Others must learn of it through a lock."""
        since_ns, ledger = self.now, self._ledger
        self.now = done_ns = self._write_back(start, end)
        ledger.flushed_lines += ((end - 1) >> 6) - (start >> 6) + 1
        ledger.syncs += 1
        ledger.add(start, ledger.reserved(end), done_ns)
        if self.scheduler.span:
            self.scheduler.span("device", "flush", since_ns, done_ns)

    def write(
        self, start: int, end: int, *, value: int | None = None, device: Device | None = None
    ) -> None:
        """Write the whole pages that hold a range to a file. They need a `sync`."""
        since_ns = self.now
        self.fetch(start, end)
        self.now = self.start_write(start, end, direct=False, device=device)[1]
        self.charge(_WRITE, since_ns)

    def sync(self, *, device: Device | None = None) -> Steps[None]:
        """An fdatasync: wait until everyone's earlier writes are durable."""
        self.now, done_ns = self.start_sync(device=device)
        yield from self.wait_for_io(done_ns)

    def start_write(
        self,
        start: int,
        end: int,
        *,
        direct: bool,
        at_ns: int | None = None,
        device: Device | None = None,
    ) -> tuple[int, int]:
        """Hand whole pages to the device, now or later, without moving this process's clock.

        Returns until when the issuing core is busy, and when the write is done. A direct write is
        then durable.
        """
        at_ns = self.now if at_ns is None else at_ns
        page_bytes, journal = self._machine.page_bytes, self._machine.journal
        first = start - start % page_bytes
        size_bytes = end + -end % page_bytes - first
        end, device = self._ledger.reserved(end), device or self._device
        if self._machine.file_writer != self.core:
            self._machine.file_writer = self.core
            at_ns += self._write_moved_ns
        if direct:
            times = device.write_direct(at_ns, first, size_bytes, durable=True)
            if journal:
                times = journal.synced(device, journal.written(device, times, first, size_bytes))
            self._ledger.add(start, end, times[1])
            self._ledger.syncs += 1
        else:
            times = device.write(at_ns, first, size_bytes)
            if journal:
                times = journal.written(device, times, first, size_bytes)
            self._ledger.unsynced[device].append((start, end))
        if self.scheduler.span:
            self.scheduler.span("device", "write", at_ns, times[1])
        return times

    def start_sync(
        self, *, at_ns: int | None = None, device: Device | None = None
    ) -> tuple[int, int]:
        """Like `start_write`, for an fdatasync."""
        at_ns = self.now if at_ns is None else at_ns
        device = device or self._device
        times = device.sync(at_ns)
        if journal := self._machine.journal:
            times = journal.synced(device, times)
        self._ledger.sync(device, times[1])
        if self.scheduler.span:
            self.scheduler.span("device", "sync", at_ns, times[1])
        return times

    def wait_for_io(self, done_ns: int) -> Steps[None]:
        """Sleep until a time that the device gave. Such times include the wake-up."""
        if done_ns > self.now:
            self._leave_core()
            self.wake(done_ns, free=True)
            yield PAUSE
        elif self.defer():
            yield PAUSE

    def map(self, time_ns: float) -> None:
        """Spend time in the kernel on opening, mapping or page faults."""
        since_ns = self.now
        self.now += round(time_ns)
        self.charge(_MAP, since_ns)

    def fill(
        self,
        size_bytes: int,
        *,
        mapped: bool,
        step_bytes: int = PAGE_BYTES,
        new: bool = False,
        start: int | None = None,
    ) -> Steps[None]:
        """Durably write, step by step, bytes that no commit waits for: zeroes, or a spare copy.

        `new`: the file has no blocks yet. Through a mapping, they are allocated by its faults.
        `start`: the log position that is zeroed, if any is. A crash check then sees what it wipes.
        """
        since_ns, machine = self.now, self._machine
        dax = self._device.profile if new and isinstance(self._device, Pmem) else None
        for done_bytes in range(0, size_bytes, step_bytes):
            part_bytes = min(step_bytes, size_bytes - done_bytes)
            if mapped:
                self.now = self._pmem.ntstore(self.now, machine.scratch, part_bytes)
            else:
                self.now = self._device.write(self.now, machine.scratch, part_bytes)[1]
                self.cpu(dax.allocate_ns * part_bytes / 4096 if dax else 0)
            machine.scratch += part_bytes + -part_bytes % PAGE_BYTES
            yield from self.catch_up()
        self.cpu(dax.journal_commit_ns if dax else 0)
        if not mapped:
            self.now, done_ns = self._device.sync(self.now)
            yield from self.wait_for_io(done_ns)
        self.charge(_WRITE, since_ns)
        if self.scheduler.span:
            self.scheduler.span("device", "fill", since_ns, self.now)

    def _write_back(self, start: int, end: int) -> int:
        pmem = self._pmem
        if 0 <= start < end and not pmem.profile.eadr:
            lines = self._lines[start >> LOG_BITS]
            self.now += int(lines.flush_ns(self.core, start) + 0.5)
            if pmem.evicts:
                lines.evict(end)
        return pmem.flush(self.now, start, end - start)

    def _issue(self, name: str, start: int, end: int, done_ns: int, latency_ns: int) -> None:
        if end <= start:
            return
        if self.scheduler.span:
            self.scheduler.span("device", name, self.now, done_ns)
        ledger = self._ledger
        ledger.flushed_lines += ((end - 1) >> 6) - (start >> 6) + 1
        self._unfenced.append((start, ledger.reserved(end)))
        if done_ns > self.drained_ns:
            self.drained_ns = done_ns
        # The core is busy issuing lines; only the last one's latency overlaps with later work.
        if done_ns - latency_ns > self.now:
            self.now = done_ns - latency_ns


class _NotMapped(Pmem):
    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> None:
        raise DesignError("the design uses PMEM on a block device; set `needs_pmem = True` in it")


_NOT_MAPPED: Pmem = _NotMapped()
