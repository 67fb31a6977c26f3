"""Writes and syncs of files, and a program for memory that runs on a mapped file of a disk."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from models.cost.bill import Bill, Operation
from models.cost.lines import Lines, stretches
from models.devices import Block, Device, Pmem, PmemProfile, Profile
from models.devices.pmem import LINE_BYTES

_PAGE_BYTES = 4096
#: On memory, each file gets addresses of its own.
_FILE_SPACING_BYTES = 1 << 48


class FileCalls:
    """The program waits for each call, so a disk never has two at once."""

    def __init__(self, profile: Profile, bill: Bill, file_bytes: Sequence[int]) -> None:
        self._bill = bill
        #: By file: how many blocks it has, and whether it has got new ones since its last sync.
        self._blocks = Counter(dict(enumerate(map(_blocks_of, file_bytes))))
        self._grown: set[int] = set()
        # A disk takes its mean time, so that a price does not depend on a seed.
        self._device: Device = (
            Pmem(profile)
            if isinstance(profile, PmemProfile)
            else Block(replace(profile, p99_ratio=1.0), seed=0)
        )
        self._files: dict[int, Device] = {}

    def write(self, operation: Operation) -> None:
        file, offset = self._file(operation.file), operation.offset
        media_bytes = file.media_bytes
        offset += operation.file * _FILE_SPACING_BYTES
        self._bill.wait_until(file.write(self._bill.now_ns, offset, operation.amount)[1])
        self._bill.add("media_bytes", file.media_bytes - media_bytes)
        end = _blocks_of(operation.offset + operation.amount)
        if isinstance(file, Pmem) and end > self._blocks[operation.file]:
            new = end - max(self._blocks[operation.file], operation.offset // _PAGE_BYTES)
            self._bill.wait_until(self._bill.now_ns + new * file.profile.allocate_ns)
            self._blocks[operation.file] = end
            self._grown.add(operation.file)

    def truncate(self, operation: Operation) -> None:
        blocks = self._blocks
        blocks[operation.file] = min(blocks[operation.file], _blocks_of(operation.amount))

    def sync(self, operation: Operation) -> None:
        self._bill.add("fences", 1)
        self.write_back(operation.file)
        if isinstance(self._device, Pmem) and operation.file in self._grown:
            self._bill.wait_until(self._bill.now_ns + self._device.profile.journal_commit_ns)
            self._grown.remove(operation.file)

    def write_back(self, number: int) -> None:
        file = self._file(number)
        media_bytes = file.media_bytes
        self._bill.wait_until(file.sync(self._bill.now_ns)[1])
        self._bill.add("media_bytes", file.media_bytes - media_bytes)

    def _file(self, number: int) -> Device:
        if number not in self._files:
            device = self._device
            self._files[number] = device.another_file() if isinstance(device, Block) else device
        return self._files[number]


class MappedFile:
    """On a disk, stores and loads stay in the page cache. A fence that has anything to wait for
    writes those pages and syncs them, as the log's `msync` does."""

    def __init__(self, files: FileCalls, bill: Bill) -> None:
        self._files, self._bill, self._lines = files, bill, Lines(bill)

    def store(self, operation: Operation) -> None:
        self._lines.store(operation)

    def ntstore(self, operation: Operation) -> None:
        self._lines.stream(operation)

    def flush(self, operation: Operation) -> None:
        self._lines.flush(operation)

    clflushopt = flush

    def clflush(self, operation: Operation) -> None:
        self._lines.flush(operation)
        self._sync(operation)

    def fence(self, operation: Operation) -> None:
        if self._lines.fence(operation.thread):
            self._sync(operation)

    def locked(self, operation: Operation) -> None:
        if self._lines.has_unfenced(operation.thread):
            self.fence(operation)

    def load(self, operation: Operation) -> None:
        pass

    def compute(self, operation: Operation) -> None:
        self._bill.compute(operation.amount)

    def finish(self) -> None:
        pass

    def _sync(self, operation: Operation) -> None:
        page_lines = _PAGE_BYTES // LINE_BYTES
        pages = {
            page
            for run in self._lines.take_runs()
            for page in range(run.first // page_lines, -(-run.end // page_lines))
        }
        for stretch in stretches(pages):
            offset, size_bytes = stretch.start * _PAGE_BYTES, len(stretch) * _PAGE_BYTES
            self._files.write(operation._replace(offset=offset, amount=size_bytes))
        if pages:
            self._files.write_back(operation.file)


def _blocks_of(size_bytes: int) -> int:
    return -(-size_bytes // _PAGE_BYTES)
