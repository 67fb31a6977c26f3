"""A log that grows by appending, and the file system's journal that records its growth."""

from models.devices import Block, Device
from models.machine.ledger import log_number

_BLOCK_BYTES = 4096

#: As a device gives them: until when the caller's core is busy, and until when it sleeps.
Times = tuple[int, int]


class Journal:
    """A sync of a file that has grown also waits for a commit of the journal.

    On each device one commit runs at a time, and covers all that were ready before it began.
    """

    def __init__(self) -> None:
        #: By device and log.
        self._file_ends: dict[tuple[Device, int], int] = {}
        self._grown: set[Device] = set()
        #: When each device's latest commit starts and ends.
        self._commits: dict[Device, tuple[int, int]] = {}

    def written(self, device: Device, times: Times, start: int, size_bytes: int) -> Times:
        """The times of a write, with the allocation of its new blocks."""
        file, end = (device, log_number(start)), start + size_bytes
        new_start = max(start, self._file_ends.get(file, start))
        # A design's metadata is overwritten in place.
        if start < 0 or end <= new_start:
            return times
        self._file_ends[file] = end
        self._grown.add(device)
        if isinstance(device, Block):
            # A page cache delays the allocation until the sync.
            return times
        new_blocks = (end - 1) // _BLOCK_BYTES - (new_start - 1) // _BLOCK_BYTES
        allocate_ns = round(new_blocks * device.profile.allocate_ns)
        return times[0] + allocate_ns, times[1] + allocate_ns

    def synced(self, device: Device, times: Times) -> Times:
        """The times of a sync, with the commit. The data goes first, or a crash could leave the
        file's new length without its bytes.
        """
        busy_ns, ready_ns = times
        start_ns, done_ns = self._commits.get(device, (-1, -1))
        if device in self._grown and ready_ns > start_ns:
            start_ns = max(ready_ns, done_ns)
            done_ns = _commit(device, start_ns)
            self._commits[device] = start_ns, done_ns
        self._grown.discard(device)
        return busy_ns, max(ready_ns, done_ns)


def _commit(device: Device, now_ns: int) -> int:
    now_ns += round(device.profile.journal_commit_ns)
    if isinstance(device, Block):
        # The journal lies apart from the log, so its block merges with none of the log's writes.
        return device.write_direct(now_ns, -2 * _BLOCK_BYTES, _BLOCK_BYTES, durable=True)[1]
    return now_ns
