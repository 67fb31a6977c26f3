"""A log that grows by appending, and the file system's journal that records its growth."""

from models.devices import Block, Device

_BLOCK_BYTES = 4096


class Journal:
    """Each sync of a file that has grown also waits for a commit of the journal.

    One commit runs at a time, and covers all that were ready before it began. Times are pairs, as a
    device gives them: until when the caller's core is busy, and until when it sleeps.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._file_end: int | None = None
        self._grown = False
        self._start_ns = self._done_ns = -1

    def written(self, times: tuple[int, int], start: int, end: int) -> tuple[int, int]:
        """The times of a write of this range, with the allocation of its new blocks."""
        file_end = start if self._file_end is None else self._file_end
        if end <= file_end:
            return times
        self._file_end, self._grown = end, True
        if isinstance(self._device, Block):
            # A page cache delays the allocation until the sync.
            return times
        new_blocks = (end - 1) // _BLOCK_BYTES - (max(file_end, start) - 1) // _BLOCK_BYTES
        allocate_ns = round(new_blocks * self._device.profile.allocate_ns)
        return times[0] + allocate_ns, times[1] + allocate_ns

    def synced(self, times: tuple[int, int]) -> tuple[int, int]:
        """The times of a sync, with the commit. The data goes first, or a crash could leave the
        file's new length without its bytes.
        """
        busy_ns, ready_ns = times
        if self._grown and ready_ns > self._start_ns:
            self._start_ns = max(ready_ns, self._done_ns)
            self._done_ns = self._commit(self._start_ns)
        self._grown = False
        return busy_ns, max(ready_ns, self._done_ns)

    def _commit(self, now_ns: int) -> int:
        device = self._device
        now_ns += round(device.profile.journal_commit_ns)
        if isinstance(device, Block):
            # The journal is another file, so its block merges with no write of the log.
            return device.write_direct(now_ns, -2 * _BLOCK_BYTES, _BLOCK_BYTES, durable=True)[1]
        return now_ns
