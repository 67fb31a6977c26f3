"""Disks that lose or garble a whole 4 KiB block."""

import random

import pytest

import rust_core
from rust_core import Kv, Region, Wal

BLOCK = 4096


def garbled(region, blocks):
    image = bytearray(region.load(0, len(region)))
    for block in blocks:
        image[block * BLOCK : (block + 1) * BLOCK] = random.Random(block).randbytes(BLOCK)
    return Region.from_image(image)


def garbling_power_cuts_that_lose_a_commit(policy, *, whole_blocks):
    """How many of the moments of a run lose a commit, if every block being written is garbled."""
    region = Region(6 * BLOCK)
    wal = Wal.create(region, policy=policy, whole_blocks=whole_blocks)
    owed, losses = [], 0

    def survive(call, *arguments):
        nonlocal losses
        before = region.clock
        result = call(*arguments)
        for clock in range(before, region.clock, 1 + (region.clock - before) // 40):
            then = region.rewind(clock)
            blocks = {line // BLOCK for line in then.unflushed_lines()}
            try:
                losses += not set(owed) <= set(Wal.open(garbled(then, blocks)).records())
            except (rust_core.Corrupt, rust_core.NotALog):
                losses += 1
        return result

    for number, length in enumerate([100, 0, 4100, 30, 9, 4072, 200, 1]):
        batch = [bytes([number]) * length, b"second"][: 1 + number % 2]
        while wal.free_bytes < length + 64:
            del owed[0]  # one at a time, so the log may start inside a block
            survive(wal.truncate, owed[0][0] if owed else wal.end_lsn)
        lsns = survive(wal.append_batch, batch)
        survive(wal.commit, lsns[0])
        owed += zip(lsns, batch, strict=True)
        if number % 3 == 2:
            wal = survive(Wal.open, region, policy)
    survive(wal.close)
    assert not whole_blocks or owed[-1][0] > len(region), "the ring did not wrap"
    return losses


@pytest.mark.parametrize("policy", ["flush-per-insert", "flush-per-commit", "streaming"])
def test_whole_blocks_survive_a_disk_that_garbles_what_it_is_writing(policy):
    assert garbling_power_cuts_that_lose_a_commit(policy, whole_blocks=True) == 0


def test_an_ordinary_log_does_not_survive_such_a_disk():
    assert garbling_power_cuts_that_lose_a_commit("flush-per-commit", whole_blocks=False) > 0


def test_whole_blocks_are_stored_in_the_log(tmp_path):
    with Wal.create(tmp_path / "log", 5 * BLOCK, "streaming", whole_blocks=True) as wal:
        assert (wal.policy, wal.free_bytes) == ("flush-per-commit", 3 * BLOCK - 24)
        assert [wal.append(b"a"), *wal.append_batch([b"b", b"c"])] == [4096, 8192, 8224]
    with Wal.open(tmp_path / "log") as wal:
        assert wal.whole_blocks
        assert wal.append(b"d") == 12288
    assert not Wal.create(Region(5 * BLOCK)).whole_blocks
    with pytest.raises(rust_core.NotALog):
        Kv.open(tmp_path / "log")


def test_a_log_that_is_too_small_for_whole_blocks_is_refused(tmp_path):
    with pytest.raises(rust_core.InvalidArgument, match="whole blocks needs at least 16384"):
        Wal.create(tmp_path / "log", 16383, whole_blocks=True)
    assert not any(tmp_path.iterdir())


def test_a_salvage_that_starts_inside_a_lost_block_goes_on_in_the_next():
    region = Region(5 * BLOCK)
    with Wal.create(region, whole_blocks=True) as wal:
        wal.truncate(wal.append_batch([b"gone", b"lost"])[1])
    damaged = garbled(region, [1])
    lsn = Wal.salvage(damaged).append_and_commit(b"next")
    assert list(Wal.open(damaged).records()) == [(lsn, b"next")] == [(2 * BLOCK, b"next")]
