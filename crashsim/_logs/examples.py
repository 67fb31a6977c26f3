"""Two small, correct logs, and variants that each repeat a fault that a real system had.

They have the part of `Wal`'s interface that needs no ring. An LSN is an offset.
"""

from collections.abc import Iterator
from typing import Self

import crashsim
from crashsim._logs.oracle import Record
from rust_core import Corrupt, LogFull, Region, checksum

WORD_BYTES, LINE_BYTES, PAGE_BYTES = 8, 64, 128


def _word(value: int) -> bytes:
    return value.to_bytes(WORD_BYTES, "little")


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def footprint(data: bytes) -> int:
    """The bytes that a record takes in these logs, and in the real one."""
    return _round_up(len(data), WORD_BYTES) + 3 * WORD_BYTES


class Example:
    """What the two logs share."""

    start_lsn = 0

    def __init__(self, mem: Region) -> None:
        self.mem = mem
        self.end_lsn = self.durable_lsn = self.start_lsn
        self._records: list[Record] = []

    @classmethod
    def create(cls, mem: Region, policy: str = "") -> Self:
        return cls(mem)

    @classmethod
    def open(cls, mem: Region, policy: str = "") -> Self:
        log = cls(mem)
        log._recover()
        log.durable_lsn = log.end_lsn
        return log

    def records(self) -> Iterator[Record]:
        return (record for record in sorted(self._records) if record[0] < self.durable_lsn)

    def append_and_commit(self, data: bytes) -> int:
        lsn = self.append(data)
        self.commit(lsn)
        return lsn

    def _reserve(self, data: bytes) -> int:
        lsn = self.end_lsn
        if lsn + footprint(data) > len(self.mem):
            raise LogFull(f"no room for {len(data)} bytes")
        self.end_lsn += footprint(data)
        self._records.append((lsn, data))
        return lsn

    def _load_word(self, offset: int) -> int:
        return int.from_bytes(self.mem.load(offset, WORD_BYTES), "little")

    def append(self, data: bytes) -> int:
        raise NotImplementedError

    def commit(self, lsn: int) -> None:
        raise NotImplementedError

    def _recover(self) -> None:
        raise NotImplementedError


class ChecksumLog(Example):
    """A record is its address, its length, its payload and a checksum, in recycled space."""

    RECYCLED = b"\xa5"

    def __init__(self, mem: Region) -> None:
        super().__init__(mem)
        self._insertions: list[crashsim.Lock] = []

    @classmethod
    def create(cls, mem: Region, policy: str = "") -> Self:
        log = cls(mem)
        log._clear(0, len(mem))
        return log

    def append(self, data: bytes) -> int:
        # Writers copy side by side, each under a lock of its own that a commit can wait for.
        with (insertion := crashsim.Lock()):
            lsn = self._reserve(data)
            self._insertions.append(insertion)
            self.mem.store(lsn, _word(lsn) + _word(len(data)) + data)
            self.mem.store(lsn + footprint(data) - WORD_BYTES, _word(checksum(data, lsn)))
        return lsn

    def commit(self, lsn: int) -> None:
        end_lsn = self.end_lsn
        self._wait_for_writers()
        self.mem.persist(0, end_lsn)
        self.durable_lsn = max(self.durable_lsn, end_lsn)

    def _wait_for_writers(self) -> None:
        for insertion in list(self._insertions):
            with insertion:
                pass

    def _recover(self) -> None:
        mem = self.mem
        while (lsn := self.end_lsn) + footprint(b"") <= len(mem) and mem.equals(lsn, _word(lsn)):
            length = self._load_word(lsn + WORD_BYTES)
            last_word = lsn + 2 * WORD_BYTES + _round_up(length, WORD_BYTES)
            if not self._fits(last_word):
                break
            payload_sum = mem.checksum(lsn + 2 * WORD_BYTES, length, lsn)
            if not mem.equals(last_word, _word(payload_sum)):
                self._found_torn(last_word + WORD_BYTES)
                break
            self._reserve(mem.load(lsn + 2 * WORD_BYTES, length))
        self._clear_tail()
        # After a crash of the process alone, what was read may only be in the cache.
        mem.persist(0, self.end_lsn)

    def _fits(self, last_word: int) -> bool:
        return last_word < len(self.mem)

    def _found_torn(self, end_lsn: int) -> None:
        """A torn record is the normal end of the log."""

    def _clear_tail(self) -> None:
        # Without this a later append can make the records after a torn one reachable again.
        self._clear(self.end_lsn, len(self.mem))

    def _clear(self, start: int, end: int) -> None:
        self.mem.ntstore(start, self.RECYCLED * (end - start))
        self.mem.sfence()


class OldPageReplayed(ChecksumLog):
    """Recovery clears only the page in which the log ends (PostgreSQL)."""

    def _clear_tail(self) -> None:
        page_end = _round_up(self.end_lsn + 1, PAGE_BYTES)
        self._clear(self.end_lsn, min(page_end, len(self.mem)))


class SuccessorRevived(ChecksumLog):
    """Recovery leaves the records after a torn one in place (kura)."""

    def _clear_tail(self) -> None:
        pass


class AppendAfterTornTail(ChecksumLog):
    """The log reopens after a torn record, not before it (cqlite)."""

    def _found_torn(self, end_lsn: int) -> None:
        self.end_lsn = end_lsn


class TornTailRefused(ChecksumLog):
    """Recovery takes a torn last record for corruption (etcd)."""

    def _found_torn(self, end_lsn: int) -> None:
        raise Corrupt(f"bad checksum at LSN {self.end_lsn}")


class LengthTrusted(ChecksumLog):
    """Recovery uses a length before it has checked it (PostgreSQL)."""

    def _fits(self, last_word: int) -> bool:
        return True


class WriterLeavesHole(ChecksumLog):
    """A commit does not wait for earlier writers (avalanchego)."""

    def _wait_for_writers(self) -> None:
        pass


class TailLog(Example):
    """The word at 0 says where the log ends, and an append is durable at once.

    A record is a 4-byte length and its payload, so that both ends of the payload are unaligned.
    """

    start_lsn = LINE_BYTES
    LENGTH_BYTES = 4

    def __init__(self, mem: Region) -> None:
        super().__init__(mem)
        self._appending = crashsim.Lock()

    def append(self, data: bytes) -> int:
        with self._appending:
            lsn = self._reserve(data)
            self._write(lsn, data)
            self.durable_lsn = self.end_lsn
        return lsn

    def commit(self, lsn: int) -> None:
        pass

    def _write(self, lsn: int, data: bytes) -> None:
        self._store_length(lsn, len(data))
        self._copy(lsn, data)
        self._drain()
        self.mem.store(0, _word(self.end_lsn))
        self.mem.persist(0, WORD_BYTES)

    def _store_length(self, lsn: int, length: int) -> None:
        self.mem.store(lsn, length.to_bytes(self.LENGTH_BYTES, "little"))
        self.mem.clwb(lsn)

    def _copy(self, lsn: int, data: bytes) -> None:
        """Stream the payload's whole words, and store the odd bytes at each end."""
        start = lsn + self.LENGTH_BYTES
        head = min(len(data), -start % WORD_BYTES)
        tail = len(data) - (len(data) - head) % WORD_BYTES
        self._store_odd_bytes(start, data[:head])
        self.mem.ntstore(start + head, data[head:tail])
        self._store_odd_bytes(start + tail, data[tail:])

    def _store_odd_bytes(self, offset: int, data: bytes) -> None:
        self.mem.store(offset, data)
        self.mem.clwb(offset)

    def _drain(self) -> None:
        # Without this fence a crash can keep the new end and lose the record before it.
        self.mem.sfence()

    def _recover(self) -> None:
        # After a crash of the process alone, the end may only be in the cache.
        self.mem.persist(0, WORD_BYTES)
        end_lsn = self._load_word(0)
        while (lsn := self.end_lsn) < end_lsn:
            length = int.from_bytes(self.mem.load(lsn, self.LENGTH_BYTES), "little")
            self._reserve(self.mem.load(lsn + self.LENGTH_BYTES, length))


class StreamedWithoutFence(TailLog):
    """No fence follows a non-temporal copy (PMDK)."""

    def _drain(self) -> None:
        pass


class UnalignedEndsCached(TailLog):
    """The odd bytes at the ends of a non-temporal copy are not flushed (NOVA, PMDK)."""

    def _store_odd_bytes(self, offset: int, data: bytes) -> None:
        self.mem.store(offset, data)


class RedoLog(TailLog):
    """Sets a record's length and the log's end through a redo entry: the word at 64, or 0."""

    ENTRY = LINE_BYTES
    start_lsn = 2 * LINE_BYTES

    def _write(self, lsn: int, data: bytes) -> None:
        self._copy(lsn, data)
        self._drain()
        self.mem.store(self.ENTRY, _word(lsn << 32 | len(data)))
        self.mem.persist(self.ENTRY, WORD_BYTES)
        self._apply(lsn, len(data))

    def _apply(self, lsn: int, length: int) -> None:
        self._store_length(lsn, length)
        self.mem.store(0, _word(lsn + footprint(bytes(length))))
        self.mem.clwb(0)
        self._finish_applying()
        self.mem.store(self.ENTRY, _word(0))
        self.mem.persist(self.ENTRY, WORD_BYTES)

    def _finish_applying(self) -> None:
        # Without this fence a crash can retire the entry and lose half of what it did.
        self.mem.sfence()

    def _recover(self) -> None:
        # After a crash of the process alone, the entry may only be in the cache.
        self.mem.persist(self.ENTRY, WORD_BYTES)
        if entry := self._load_word(self.ENTRY):
            self._apply(*divmod(entry, 1 << 32))
        super()._recover()


class RetiredBeforeApplied(RedoLog):
    """A redo entry is retired with no fence after it was applied (PMDK, NOVA)."""

    def _finish_applying(self) -> None:
        pass
