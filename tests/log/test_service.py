"""What a service needs of the log: waiting, appending from parts, and refusing endless input."""

import itertools
import math
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import crashsim
import rust_core
from rust_core import Region, Wal


@pytest.fixture
def full(tmp_path):
    """A log with no room, in which nothing is committed yet."""
    with Wal.create(tmp_path / "log", 8192) as wal:
        while wal.free_bytes:
            wal.append(bytes(min(wal.free_bytes, wal.max_record_bytes)))
        yield wal


def blocked_waits(pool, wal):
    waits = [pool.submit(wal.wait_durable, wal.start_lsn), pool.submit(wal.wait_for_room, 100)]
    time.sleep(0.12)  # longer than one part of a wait
    assert not any(wait.done() for wait in waits)
    return waits


def test_waits_release_the_gil_and_end_with_the_commit_and_the_truncation(full):
    with ThreadPoolExecutor() as pool:
        durable, room = blocked_waits(pool, full)
        full.commit(full.end_lsn)
        assert durable.result(30) is True
        assert not room.done()
        full.truncate(full.end_lsn)
        assert room.result(30) is True


def test_closing_ends_the_waits(full):
    with ThreadPoolExecutor() as pool:
        waits = blocked_waits(pool, full)
        full.close()
        assert [type(wait.exception(30)) for wait in waits] == [rust_core.Closed] * 2


@pytest.mark.parametrize("timeout", [0, 0.07])
def test_a_wait_that_times_out_says_so_and_commits_nothing(full, timeout):
    started = time.monotonic()
    assert full.wait_durable(full.start_lsn, timeout) is False
    assert full.wait_for_room(0, timeout=timeout) is False
    assert time.monotonic() - started >= 2 * timeout
    assert full.durable_lsn == full.start_lsn


def test_a_signal_interrupts_a_wait(full):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            full.wait_for_room(0, math.inf)
    finally:
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((4097,), rust_core.TooLarge, "at most 4096"),
        ((-1,), rust_core.InvalidArgument, "0 or more bytes"),
        ((1, -1), rust_core.InvalidArgument, "not -1"),
        ((1, math.nan), rust_core.InvalidArgument, "not NaN"),
    ],
)
def test_a_wait_that_could_never_end_is_refused(full, arguments, error, words):
    with pytest.raises(error, match=words):
        full.wait_for_room(*arguments)


def test_what_wait_durable_reports_survives_every_crash_and_schedule():
    def program(mem):
        wal = Wal.create(mem)
        position = wal.end_lsn

        def follower():
            mem.ack(wal.wait_durable(position))

        crashsim.run_threads(mem, follower, lambda: wal.append_and_commit(b"news"))

    def recover(mem, acked):
        if acked:
            assert acked == [True]
            assert [data for _, data in Wal.open(mem).records()] == [b"news"]

    assert crashsim.check(program, recover, size=512, schedules=20).all_states


def test_under_the_scheduler_a_timeout_needs_no_clock():
    wal, outcomes = Wal.create(mem := Region(512)), []
    crashsim.run_threads(mem, lambda: outcomes.append(wal.wait_durable(wal.end_lsn, 3600)))
    assert outcomes == [False]


def test_several_buffers_make_one_record():
    wal = Wal.create(Region(512))
    lsns = [wal.append_vectored(iter([b"a", bytearray(b"bc"), b""])), wal.append_vectored([])]
    wal.commit(wal.end_lsn)
    assert list(wal.records()) == [(lsns[0], b"abc"), (lsns[1], b"")]


@pytest.mark.parametrize(
    ("call", "item", "size_bytes", "most_taken"),
    [
        (Wal.append_batch, b"", 4096, 4096),
        (Wal.append_batch, b"again", 4096, 4096),
        (Wal.append_vectored, b"again", 4096, 4096),
        (Wal.append_vectored, b"", 4096, 2**20 + 1),
        (Wal.append_vectored, b"a", 8 << 20, 2**20 + 1),
    ],
)
def test_an_endless_iterator_is_too_large(call, item, size_bytes, most_taken):
    wal = Wal.create(Region(size_bytes))
    items = itertools.repeat(item, 10**7)
    with pytest.raises(rust_core.TooLarge):
        call(wal, items)
    assert items.__length_hint__() >= 10**7 - most_taken
    assert wal.end_lsn == wal.start_lsn


@pytest.mark.parametrize(
    ("policy", "kept"), [("flush-per-insert", 2), ("flush-per-commit", 2), ("streaming", 1)]
)
def test_a_killed_process_loses_only_records_that_were_staged(tmp_path, policy, kept):
    program = """
import os, signal, sys, rust_core
wal = rust_core.Wal.create(sys.argv[1], 8192, sys.argv[2])
wal.append_and_commit(b"committed")
wal.append(b"appended")
os.kill(os.getpid(), signal.SIGKILL)
"""
    killed = subprocess.run([sys.executable, "-c", program, tmp_path / "log", policy], check=False)
    assert killed.returncode == -signal.SIGKILL
    found = [data for _, data in Wal.open(tmp_path / "log").records()]
    assert found == [b"committed", b"appended"][:kept]
