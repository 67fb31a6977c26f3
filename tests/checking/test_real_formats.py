"""Logs with a checksum of their own: the tiers, and `load_checked`."""

import binascii
import random
import re
import runpy
import struct
import zlib
from pathlib import Path

import pytest

from crashsim import CheckError, CrashViolation, check
from rust_core import InvalidArgument, OutOfRange, Region

postgres = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/postgres_log.py"))["check"]
UNTIMED = {"max_seconds": None, "timeout": None}
PAYLOAD = random.Random(0).randbytes(200)


@pytest.mark.parametrize(
    ("fault", "error", "advice"),
    [
        ("old-page", "follows a newer one", "stale bytes came back"),
        ("no-zeroing", "follows a newer one", "stale bytes came back"),
        ("no-flush", "is lost", "missing flush"),
        ("no-fence", "is lost", "missing fence"),
    ],
)
def test_plain_loads_find_each_fault_of_the_postgres_log(fault, error, advice):
    with pytest.raises(CrashViolation, match=error) as caught:
        postgres([40], [37], fault, max_runs=40_000, **UNTIMED)
    assert caught.value.advice[0].startswith(advice)
    if fault == "old-page":
        assert [len(store.lost_words) for store in caught.value.lost] == [1]


def test_a_sampled_verdict_names_its_tier_and_no_share_of_the_states():
    report = postgres([2], [1], max_runs=3000, **UNTIMED)
    assert not report.exhaustive
    assert report.bound.startswith("every prefix of the pending stores; beside ")
    assert "1 store, line or word lost or surviving alone" in report.bound
    assert f"searched completely: {report.bound}" in str(report)
    assert "2^" not in str(report)


def test_a_budget_too_small_for_any_tier_says_so():
    assert postgres([40], [37], max_runs=20, **UNTIMED).bound.startswith("no tier")


def test_load_checked_makes_the_postgres_log_exhaustive():
    report = postgres([1] * 3, [1] * 2, reads="load_checked", **UNTIMED)
    assert (report.exhaustive, report.bound) == (True, "every state")
    (assumption,) = report.assumptions
    assert int(re.search(r"all of (\d+) trials", assumption)[1]) > 2**19


def test_load_checked_still_finds_a_revived_record():
    with pytest.raises(CrashViolation, match="follows a newer one"):
        postgres([2], [1], "no-zeroing", reads="load_checked", timeout=1)


def check_record(sum_of, is_right=lambda payload: payload == PAYLOAD, **options):
    """Checks a payload, with its sum in a word of another line."""

    def program(mem):
        mem.store(64, PAYLOAD)
        mem.store(0, struct.pack("<II", sum_of(PAYLOAD), 1))
        mem.persist(0, 264)
        mem.ack()

    def recover(mem, acked):
        def valid(data):
            return data[:8] == struct.pack("<II", sum_of(data[8:]), 1)

        record = mem.load_checked([(0, 8), (64, 200)], valid)
        assert is_right(record[8:]) if record else not acked

    return check(program, recover, **options)


@pytest.mark.parametrize("seed", range(3))
def test_a_16_bit_checksum_is_exposed(seed):
    with pytest.raises(CrashViolation):
        check_record(lambda data: binascii.crc_hqx(data, 0), seed=seed, **UNTIMED)


@pytest.mark.parametrize("model", ["word", "line"])
def test_a_sum_that_leaves_out_a_field_is_exposed(model):
    with pytest.raises(CrashViolation) as caught:
        check_record(lambda data: zlib.crc32(data[:-8]), model=model)
    assert [store.lost_words for store in caught.value.lost] == [[256]]


def test_a_valid_tear_that_recovery_accepts_leaves_the_verdict_sampled():
    report = check_record(lambda data: zlib.crc32(data[:-8]), lambda _: True, timeout=1)
    assert not report.exhaustive
    assert "in doubt" in report.assumptions[0]


def test_an_error_of_valid_on_a_tear_is_a_violation():
    def sum_of(data):
        return zlib.crc32(data) + 0 // (any(data[8:16]) or not any(data))

    with pytest.raises(CrashViolation, match="ZeroDivisionError"):
        check_record(sum_of)


def test_outside_a_check_it_joins_the_ranges_in_the_order_given():
    mem = Region.from_image(b"abcdefghijkl")
    assert mem.load_checked([(8, 2), [0, 3], (2, 2), (5, 0)], bool) == b"ijabccd"
    assert mem.load_checked([(0, 3)], lambda data: data == b"xyz") is None
    assert mem.load_checked([], lambda data: True) == b""


def test_bad_arguments_are_refused():
    mem = Region(64)
    with pytest.raises(InvalidArgument, match="pairs"):
        mem.load_checked((0, 8), bool)
    with pytest.raises(InvalidArgument, match="a function"):
        mem.load_checked([(0, 8)], 7)
    with pytest.raises(OutOfRange):
        mem.load_checked([(60, 8)], bool)
    with pytest.raises(InvalidArgument, match="only the bytes"):
        mem.load_checked([(0, 8)], lambda data: data == mem.load(8, 8))
    assert mem.load(0, 1) == b"\0"


def test_a_valid_that_keeps_state_is_refused():
    def recover(mem, acked):
        wanted = [PAYLOAD]
        mem.load_checked([(0, 200)], lambda data: data in wanted and wanted.pop())

    with pytest.raises(CheckError, match="not deterministic"):
        check(lambda mem: mem.store(0, PAYLOAD), recover, timeout=1)
