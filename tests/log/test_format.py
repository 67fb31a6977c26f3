"""A reader written from docs/format.md alone agrees with the log, so the page is the format."""

import struct
from pathlib import Path

import pytest

from rust_core import Region, Wal, checksum

GOLDEN = sorted((Path(__file__).parents[2] / "rust_core/tests/data").glob("v*.wal"))


def read_by_the_page(image):
    magic, version, capacity, salt, epoch, lsn, committed, flags, total = struct.unpack_from(
        "<6sH7Q", image
    )
    assert (magic, total) == (b"PMWAL\0", checksum(image[:56], 0))
    last_line = capacity // 64 * 64 - 64
    second_copy, ring, ring_end, unit = {
        (1, 0): (64, 128, last_line + 64, 8),
        (2, 0): (last_line, 64, last_line, 8),
        (2, 2): (last_line, 4096, last_line // 4096 * 4096, 4096),
    }[version, flags & 2]
    assert image[second_copy : second_copy + 64] == image[:64]
    size = ring_end - ring
    twice = image[ring:ring_end] * 2
    records, batch = [], []
    while True:
        lap, at = divmod(lsn - ring, size)
        low, tag = struct.unpack_from("<II", twice, at)
        if lsn >= committed and tag != ((salt >> 32) + lap * 0x9E3779B1 + epoch) % 2**32:
            return records
        if low >> 31:
            assert low == checksum(struct.pack("<QQ", lsn, tag), salt) % 2**32 | 1 << 31
            lsn += 64 - lsn % 64
            continue
        length = low % 2**30
        start = (at + 16) % size
        payload = twice[start : start + length]
        digest = checksum(payload[: size - start], salt)
        if length > size - start:
            digest = checksum(payload[size - start :], digest)
        footprint = -(-length // 8) * 8 + 24
        checked = struct.pack("<Q", lsn) + twice[at : at + 16] + struct.pack("<Q", digest)
        if struct.unpack_from("<Q", twice, at + footprint - 8) != (checksum(checked, salt),):
            return records
        batch.append((lsn, payload))
        lsn += footprint
        if not low >> 30:
            records += batch
            batch = []
            lsn += -lsn % unit


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.name)
def test_the_page_describes_the_golden_files(path):
    image = path.read_bytes()
    found = list(Wal.open(Region.from_image(image)).records())
    assert len(found) == 6
    assert read_by_the_page(image) == found


@pytest.mark.parametrize(("size", "whole_blocks"), [(1024, False), (4199, False), (17000, True)])
def test_the_page_describes_what_is_written_today(size, whole_blocks):
    region = Region(size)
    wal = Wal.create(region, policy="streaming", whole_blocks=whole_blocks)
    for length in range(0, 400, 7):
        wal.truncate(wal.end_lsn)
        wal.append_batch([bytes(range(length % 256)), b"x"])
        wal.append_and_commit(b"y" * length)
        assert read_by_the_page(region.load(0, size)) == list(wal.records())
