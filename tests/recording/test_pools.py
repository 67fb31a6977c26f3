"""What the recorder makes of stores, flushes and fences. The processor is the reference."""

import os
import subprocess
from itertools import groupby
from pathlib import Path

import pytest

import rust_core
from rust_core import CheckError, Wal

FLUSHES = ("clflush", "clflushopt", "clwb")


def summary(recording):
    def describe(event):
        if event.kind in FLUSHES:
            return f"{event.kind} {event.offset}"
        return f"{event.kind} {event.offset}+{event.size_bytes}" if event.data else event.kind

    return "; ".join(describe(event) for event in recording.events() if event.kind != "output")


def record_and_compare(program, pool, case):
    """Records a case, which must leave the same pool and registers as when it runs untraced."""
    native = pool.with_name("native")
    native.write_bytes(pool.read_bytes())
    output = subprocess.run([program, native, case], check=True, capture_output=True).stdout
    recording = rust_core._record_program([program, pool, case], pool=pool, timeout=120)
    replayed = bytearray(recording.files()[0].data)
    for event in recording.events():
        if event.kind in ("store", "ntstore"):
            replayed[event.offset : event.offset + event.size_bytes] = event.data
    assert replayed == native.read_bytes()
    assert recording.output() == output
    return recording


CASES = {
    "moves": "store 0+8; store 9+1; store 63+2; store 4092+8; store 120+4; ntstore 128+8",
    "sse": "store 1+16; store 32+8; ntstore 64+16; store 96+8; store 111+1",
    "avx2": "store 3+32; ntstore 64+32; store 128+16; store 196+4; store 204+4; store 256+32",
    "avx512bw": "ntstore 64+64; store 128+1; store 130+1",
    "masked": "ntstore 0+3",
    "arithmetic": "store 0+4; store 8+1; store 16+8; store 24+8; store 32+8; store 40+8",
    # The first compare-and-swap fails.
    "locked": "locked; store 0+8; locked; store 8+8; locked; store 16+8",
    "strings": "store 0+40; store 40+7; store 47+2; store 49+2; store 51+2; store 53+1; "
    "store 104+1; store 103+1",
    "clwb": "store 70+1; clwb 64; clflushopt 128; sfence; clflush 4096; mfence",
    "locked outside": "ntstore 0+4; ntstore 4+4; locked",
    "kernel": "store 64+10; store 4096+2; clwb 4096; sfence; clwb 64; sfence",
    "mappings": "store 8192+1; store 4097+1; sfence",
    "own fault": "store 4096+1",
}


@pytest.mark.parametrize("case", CASES)
def test_instructions_become_events(build, pool, case):
    program = build("instructions", "-mno-red-zone")
    if case in ("avx2", "avx512bw", "clwb") and case not in Path("/proc/cpuinfo").read_text():
        pytest.skip(f"this processor has no {case}")
    assert summary(record_and_compare(program, pool, case)) == CASES[case]


def test_atomics_stay_atomic_among_threads_and_signals(build, pool):
    recording = record_and_compare(build("instructions", "-mno-red-zone"), pool, "race")
    stores = [event for event in recording.events() if event.kind == "store"]
    values = [int.from_bytes(event.data, "little") for event in stores]
    assert values == list(range(values[0], values[0] + 600))
    assert {event.thread for event in stores} == {0, 1, 2}


@pytest.mark.parametrize("flags", [(), ("-static",)], ids=["dynamic", "static"])
def test_a_store_in_libc_has_its_callers_line(build, line_of, pool, flags):
    recording = record_and_compare(build("instructions", "-mno-red-zone", *flags), pool, "memcpy")
    stores = [event for event in recording.events() if event.data]
    place = line_of("instructions", "through libc")
    assert {event.where for event in stores} == {f"{place} in main"}


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("fxsave", "cannot record fxsave at {} in main: the recorder does not know"),
        ("readv", "cannot record readv at {} in main: the kernel would write to the pool"),
        ("grow", "cannot record ftruncate at {} in main: it changes the pool's size"),
    ],
)
def test_a_refusal_names_its_cause_and_line(build, line_of, pool, case, message):
    with pytest.raises(CheckError, match=message.format(line_of("instructions", f'"{case}"'))):
        rust_core._record_program([build("instructions", "-mno-red-zone"), pool, case], pool=pool)


def test_a_32_bit_call_is_refused(build, pool):
    command = [build("instructions", "-mno-red-zone"), pool, "int 0x80"]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("this kernel has no 32-bit calls")
    with pytest.raises(CheckError, match="32-bit call"):
        rust_core._record_program(command, pool=pool)


@pytest.mark.parametrize("flags", [("-lpmem",), ("-DPMEM2", "-lpmem2")], ids=["1", "2"])
def test_libpmem_flushes_and_its_events_have_the_users_lines(build, line_of, pool, flags):
    events = rust_core._record_program([build("copy", *flags), pool], pool=pool).events()
    steps = [("flush" if event.kind in FLUSHES else event.kind, event.where) for event in events]
    copy, store, persist = (
        f"{line_of('copy', text)} in main" for text in ("copy(pool", "= 42", "persist(pool")
    )
    assert [step for step, _ in groupby(steps)][:4] == [
        ("ntstore", copy),
        ("sfence", copy),
        ("store", store),
        ("flush", persist),
    ]
    assert sum(event.size_bytes for event in events if event.kind == "ntstore") == 1024


def test_a_library_that_is_loaded_later_gets_its_breakpoints(build, python, pool):
    build("copy", "-lpmem")
    code = """
        m = mmap.mmap(fd, 0); m[64] = 1
        ctypes.CDLL('libpmem.so.1').pmem_flush(ctypes.byref(ctypes.c_char.from_buffer(m, 64)), 1)
    """
    store, flush, *_ = python(pool, code).events()
    assert (store.kind, flush.kind in FLUSHES, flush.offset) == ("store", True, 64)


def test_threads_share_a_lock_in_a_libpmemobj_pool(build, line_of, tmp_path):
    program, pool = build("transactions", "-lpmemobj"), tmp_path / "pool"
    environment = os.environ | {"PMEM_IS_PMEM_FORCE": "1"}
    subprocess.run([program, pool, "0", "0"], check=True, capture_output=True, env=environment)
    recording = rust_core._record_program([program, pool, "20", "2"], pool=pool, timeout=120)
    assert recording.output() == b"-40 40\n"
    place = f"{line_of('transactions', 'right += 1')} in transfer"
    stores = [event for event in recording.events() if event.where == place]
    assert [event.data[0] for event in stores] == list(range(1, 41))
    assert len({event.thread for event in stores}) == 2


def test_our_log_takes_the_pool_for_dax_and_fences_each_commit(python, tmp_path):
    Wal.create(tmp_path / "log", 4096).close()
    code = f"""
        sys.path.append({str(Path(rust_core.__file__).parents[1])!r}); from rust_core import Wal
        wal = Wal.open('log'); print('open'); wal.append_and_commit(b'hello world'); print('ack')
    """
    events = python(tmp_path / "log", code).events()
    first, second = (index for index, event in enumerate(events) if event.kind == "output")
    commit = events[first + 1 : second]
    assert b"hello world" in b"".join(event.data for event in commit)
    assert "sfence" in {event.call for event in commit}
    assert "msync" not in {event.call for event in events}


def test_a_pool_that_was_replaced_gives_no_recording(python, pool):
    code = "mmap.mmap(fd, 0)[0] = 9; open('new', 'w').write('a'); os.rename('new', 'pool')"
    with pytest.raises(CheckError, match="has 1 bytes, and not 16384"):
        python(pool, code)
