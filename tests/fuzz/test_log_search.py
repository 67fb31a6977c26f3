"""The real log under the exhaustive search."""

from collections import Counter

import pytest

import crashsim
from crashsim._logs.catalog import FORMAT_SIZES, POLICIES
from crashsim._logs.driver import Driver, reopen
from crashsim._logs.workloads import search
from rust_core import NotALog, Region, Wal, _with_log_format_1

pytestmark = pytest.mark.parametrize("policy", POLICIES)
both_formats = pytest.mark.parametrize("size", FORMAT_SIZES.values(), ids=["v1", "v2"])


@both_formats
def test_an_interrupted_create_leaves_an_empty_log_or_none(policy, size):
    outcomes = set()

    def program(mem):
        Wal.create(mem, policy=policy)
        mem.ack("created")

    def recover(mem, acked):
        try:
            outcome = list(Wal.open(mem).records())
        except NotALog:
            outcome = "no log"
        outcomes.add((bool(acked), str(outcome)))

    assert crashsim.check(program, recover, size=size).exhaustive
    assert outcomes == {(False, "no log"), (False, "[]"), (True, "[]")}


@both_formats
def test_a_create_over_an_old_log_leaves_the_old_one_or_an_empty_one(policy, size):
    outcomes = set()

    def setup(mem):
        Wal.create(mem, policy=policy).append_and_commit(b"old")

    def program(mem):
        Wal.create(mem, policy=policy)
        mem.ack("created")

    def recover(mem, acked):
        outcomes.add((bool(acked), *(data for _, data in Wal.open(mem).records())))

    assert crashsim.check(program, recover, size=size, setup=setup).exhaustive
    assert outcomes == {(False, b"old"), (False,), (True,)}


@pytest.mark.parametrize(
    ("old_format", "old_size"), [(1, 8192), (1, 512), (2, 4160)], ids=["v1", "short v1", "short v2"]
)
@pytest.mark.parametrize("torn_copy", [None, 0, 1])
def test_a_create_that_moves_the_second_copy_leaves_the_old_log_or_an_empty_one(
    policy, old_format, old_size, torn_copy
):
    old = Region(old_size)
    wal = _with_log_format_1(lambda: Wal.create(old)) if old_format == 1 else Wal.create(old)
    while wal.free_bytes:  # to the last line, where the new second copy goes
        wal.append_and_commit(b"o" * min(wal.free_bytes, wal.max_record_bytes))
    kept, outcomes = len(list(wal.records())), set()
    if torn_copy is not None:
        old.store([0, 64 if old_format == 1 else old_size - 64][torn_copy] + 32, b"torn....")

    def setup(mem):
        mem.store(0, old.load(0, old_size))
        mem.persist(0, old_size)

    def program(mem):
        Wal.create(mem, policy=policy)
        mem.ack("created")

    def recover(mem, acked):
        outcomes.add((bool(acked), len(list(Wal.open(mem).records()))))

    assert crashsim.check(program, recover, size=8192, setup=setup).exhaustive
    assert outcomes == {(False, kept), (False, 0), (True, 0)}


@pytest.mark.parametrize("model", ["word", "line", "eadr"])
@both_formats
def test_truncate_and_close_may_be_interrupted_anywhere(policy, size, model):
    steps = ["append+commit 9", "batch 0 30", "truncate 1", "append 64", "truncate 1", "close"]
    assert search("wal", policy, steps, size=size, model=model).exhaustive


@pytest.mark.parametrize(("size", "length", "count"), [(512, 100, 7), (4160, 1500, 4)])
def test_a_ring_that_wraps_never_shows_an_earlier_lap(policy, size, length, count):
    steps = [f"append+commit {length}", "truncate 1"] * count
    assert search("wal", policy, steps, size=size).exhaustive


def test_a_log_of_whole_blocks_may_be_interrupted_anywhere(policy):
    def program(mem):
        driver = Driver(Wal.open(mem, policy), mem.ack)
        mem.ack(("recovered", []))
        batch = driver.append([b"one", b"two"], commit=True)
        driver.truncate(batch[1][0])
        driver.append([b"three"])

    def recover(mem, acked):
        reopen(Wal, mem, policy, acked, mem.ack)

    def setup(mem):
        Wal.create(mem, whole_blocks=True)

    report = crashsim.check(program, recover, 16384, setup=setup, crashes=2, process_crashes=True)
    assert report.exhaustive


@both_formats
def test_a_retry_of_the_same_payload_revives_nothing(policy, size):
    steps = ["append 8", "append 8", "commit"]
    assert search("wal", policy, steps, ["append+commit 8"], size=size, crashes=2).exhaustive


@both_formats
def test_what_recovery_found_in_the_cache_survives_a_later_power_cut(policy, size):
    steps = ["append+commit 8", "append 8", "truncate 1", "commit"]
    report = search("wal", policy, steps, size=size, crashes=2, process_crashes=True)
    assert report.exhaustive


@both_formats
def test_three_writers_lose_nothing(policy, size):
    report = search("wal", policy, ["writers 8 20 0"], size=size, schedules=30)
    assert report.all_states
    assert report.schedules > 1


def check_threads(policy, threads, schedules):
    def program(mem):
        wal = Wal.create(mem, policy=policy)
        mem.ack(("recovered", []))
        crashsim.run_threads(mem, *threads(mem, wal))

    def recover(mem, acked):
        reopen(Wal, mem, policy, acked, mem.ack)

    assert crashsim.check(program, recover, size=512, schedules=schedules).all_states


def test_a_commit_waits_for_a_writer_stalled_between_reserving_and_copying(policy):
    reached = Counter()

    def threads(mem, wal):
        first_lsn = wal.start_lsn

        def slow():
            mem.ack(("racing", b"slow"))
            mem.ack(("placed", (wal.append_and_commit(b"slow"), b"slow")))

        def quick():
            mem.ack(("racing", b"quick"))
            lsn = wal.append(b"quick")
            mem.ack(("placed", (lsn, b"quick")))
            reached["stall"] += lsn > first_lsn and mem.equals(first_lsn, bytes(8))
            wal.commit(lsn)
            mem.ack(("committed", lsn + 1))

        return slow, quick

    check_threads(policy, threads, schedules=300)
    assert reached["stall"] > 0


def test_one_thread_commits_the_records_of_another(policy):
    reached = Counter()

    def threads(mem, wal):
        def appender():
            for payload in (b"one", b"two"):
                mem.ack(("racing", payload))
                mem.ack(("placed", (wal.append(payload), payload)))

        def committer():
            end_lsn = wal.end_lsn
            reached["other's record"] += end_lsn > wal.durable_lsn
            wal.commit(end_lsn)
            mem.ack(("committed", end_lsn))

        return appender, committer

    check_threads(policy, threads, schedules=40)
    assert reached["other's record"] > 0


def test_a_truncation_beside_a_writer_loses_nothing(policy):
    def threads(mem, wal):
        driver = Driver(wal, mem.ack)
        driver.append([b"old"], commit=True)
        end_lsn = wal.end_lsn

        def writer():
            mem.ack(("racing", b"new"))
            lsn = wal.append_and_commit(b"new")
            mem.ack(("placed", (lsn, b"new")))
            mem.ack(("committed", lsn + 1))

        return writer, lambda: driver.truncate(end_lsn)

    check_threads(policy, threads, schedules=20)


LOG_BYTES, ROW_BYTES = 512, 64
UPDATES = [(0, b"apples.."), (1, b"pears..."), (0, b"plums...")]


def check_log_and_table(policy, *, truncate_early):
    """The owner of a log commits each update, applies it to its table, and truncates."""

    def parts(mem):
        return mem.slice(0, LOG_BYTES), mem.slice(LOG_BYTES, 2 * ROW_BYTES)

    def program(mem):
        log, table = parts(mem)
        wal = Wal.open(log, policy=policy)
        for row, value in UPDATES:
            wal.append_and_commit(bytes([row]) + value)
            mem.ack()
            table.store(row * ROW_BYTES, value)
            if truncate_early:
                wal.truncate(wal.end_lsn)
            table.persist(row * ROW_BYTES, len(value))
            wal.truncate(wal.end_lsn)

    def recover(mem, acked):
        log, table = parts(mem)
        for _, record in Wal.open(log, policy=policy).records():
            table.store(record[0] * ROW_BYTES, record[1:])
        rows = {row: value for row in (0, 1) if any(value := table.load(row * ROW_BYTES, 8))}
        assert rows in (dict(UPDATES[: len(acked)]), dict(UPDATES[: len(acked) + 1]))

    return crashsim.check(program, recover, size=1024, setup=lambda mem: Wal.create(parts(mem)[0]))


def test_a_log_and_its_table_in_one_region_stay_consistent(policy):
    assert check_log_and_table(policy, truncate_early=False).exhaustive


def test_a_truncation_before_the_table_is_durable_is_caught(policy):
    with pytest.raises(crashsim.CrashViolation) as caught:
        check_log_and_table(policy, truncate_early=True)
    assert [store.offset for store in caught.value.lost] == [LOG_BYTES]
