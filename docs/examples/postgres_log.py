"""A log in PostgreSQL's format on persistent memory, and how to check it.

Run it to check the sound log, or name one of `FAULTS` to see that fault found:

    python docs/examples/postgres_log.py old-page

Pages of 8 KiB start with a header. Records are aligned to 8 bytes, may cross pages, link back to
the record before, and carry a CRC-32 (PostgreSQL's is CRC-32C). As in NTT's patches, the log is
written in place, a commit flushes it, and recovery zeroes what lies after its end.
"""

import struct
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import crashsim
from rust_core import Region

PAGE_BYTES = 8192
MAGIC, CONTINUES = 0xD110, 1
# Magic, flags, timeline, the page's own address, and the bytes left of a record that it continues.
PAGE_HEADER = struct.Struct("<HHIQI4x")
# Total length, transaction, the address of the previous record, flags, resource manager. The CRC
# follows, and covers the payload and then these fields.
FIELDS = struct.Struct("<IIQBB2x")
HEADER_BYTES = FIELDS.size + 4

FAULTS = {
    "old-page": "recovery zeroes only the rest of the last page, as PostgreSQL's does",
    "no-zeroing": "recovery zeroes nothing",
    "no-flush": "a commit only fences",
    "no-fence": "a commit only flushes",
}


def crc(fields: bytes, payload: bytes) -> bytes:
    return zlib.crc32(fields, zlib.crc32(payload)).to_bytes(4, "little")


def is_intact(record: bytes) -> bool:
    return record[FIELDS.size : HEADER_BYTES] == crc(record[: FIELDS.size], record[HEADER_BYTES:])


def pieces(start: int, size: int) -> Iterator[tuple[int, int, bytes]]:
    """The offset and length of each piece of a record, and the page header before it, if any."""
    left = size
    while left:
        header = b""
        if start % PAGE_BYTES == 0:
            continued = left if left < size else 0
            header = PAGE_HEADER.pack(MAGIC, CONTINUES if continued else 0, 1, start, continued)
            start += len(header)
        length = min(left, -start % PAGE_BYTES)
        yield start, length, header
        start, left = start + length, left - length


class Log:
    """`reads` is "load", as an existing recovery would have it, or "load_checked"."""

    def __init__(self, mem: Region, fault: str | None = None, reads: str = "load") -> None:
        self.mem, self.fault, self.reads = mem, fault, reads
        self.payloads: list[bytes] = []
        self.end = self.flushed = self.previous = 0

    def append(self, payload: bytes) -> None:
        fields = FIELDS.pack(HEADER_BYTES + len(payload), 0, self.previous, 0, 0)
        rest = fields + crc(fields, payload) + payload
        ranges = []
        for offset, length, header in pieces(self.end, len(rest)):
            if header:
                self.mem.store(offset - len(header), header)
            self.mem.store(offset, rest[:length])
            rest = rest[length:]
            ranges.append((offset, length))
        self._advance(ranges, payload)

    def commit(self) -> None:
        if self.fault != "no-flush":
            for line in range(self.flushed - self.flushed % 64, self.end, 64):
                self.mem.clwb(line)
        if self.fault != "no-fence":
            self.mem.sfence()
        self.flushed = self.end

    def recover(self) -> None:
        while self._read_record():
            pass
        self.flushed = self.end
        # Without this, a new record of the same length revives the old one that followed it.
        stale = {"old-page": PAGE_BYTES - self.end % PAGE_BYTES, "no-zeroing": 0}
        size = stale.get(self.fault or "", len(self.mem) - self.end)
        self.mem.ntstore(self.end, bytes(size))
        self.mem.sfence()

    def _read_record(self) -> bool:
        if self.end + PAGE_HEADER.size + HEADER_BYTES > len(self.mem):
            return False
        start, _, _ = next(pieces(self.end, 4))
        size = int.from_bytes(self.mem.load(start, 4), "little")
        if not HEADER_BYTES <= size <= len(self.mem):
            return False
        ranges = []
        for offset, length, header in pieces(self.end, size):
            if offset + length > len(self.mem):
                return False
            if header and self.mem.load(offset - len(header), len(header)) != header:
                return False
            ranges.append((offset, length))
        if self.reads == "load_checked":
            record = self.mem.load_checked(ranges, is_intact)
        else:
            record = b"".join(self.mem.load(*piece) for piece in ranges)
            record = record if is_intact(record) else None
        if record is None or FIELDS.unpack_from(record)[2] != self.previous:
            return False
        self._advance(ranges, record[HEADER_BYTES:])
        return True

    def _advance(self, ranges: list[tuple[int, int]], payload: bytes) -> None:
        end = sum(ranges[-1])
        self.previous, self.end = ranges[0][0], end + -end % 8
        self.payloads.append(payload)


def check(
    before: list[int],
    after: list[int],
    fault: str | None = None,
    reads: str = "load",
    **options: Any,
) -> crashsim.Report:
    """Commits batches of 200-byte records, of the sizes in `before` and, after a crash, `after`."""

    def write(log: Log, life: int, batches: list[int]) -> None:
        for batch in batches:
            for _ in range(batch):
                log.append(bytes([life, len(log.payloads)]) * 100)
            log.commit()
            log.mem.ack(tuple(log.payloads))

    def recover(mem: Region, acked: list[tuple[bytes, ...]]) -> Log:
        log = Log(mem, fault, reads)
        log.recover()
        promised = list(acked[-1]) if acked else []
        assert log.payloads[: len(promised)] == promised, "a committed record is lost"
        lives = [payload[0] for payload in log.payloads]
        assert lives == sorted(lives), "a record from before the crash follows a newer one"
        return log

    return crashsim.check(
        lambda mem: write(Log(mem, fault), 1, before),
        recover,
        size=3 * PAGE_BYTES,
        resume=lambda mem, log: write(log, 2, after),
        **options,
    )


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(check([1] * 20, [1] * 20, reads="load_checked"))
    elif sys.argv[1] in FAULTS:
        try:
            # The 37th record crosses into the second page.
            print(check([40], [37], sys.argv[1]))
        except crashsim.CrashViolation as violation:
            sys.exit(str(violation))
    else:
        sys.exit("\n".join(["Name no fault, or one of:", *map(": ".join, FAULTS.items())]))
