"""The rules of `models.cost`, on a device whose times are round numbers."""

from dataclasses import replace

import pytest

from models.cost import Operation, price
from models.devices import PmemProfile, fixed_sync_profile, load_profile
from models.devices.probe import probe_ns_per_op

ROUND = PmemProfile(
    store_line_ns=10,
    clwb_latency_ns=100,
    clwb_line_ns=20,
    ntstore_issue_ns=5,
    ntstore_latency_ns=80,
    ntstore_line_ns=10,
    fence_ns=2,
    flush_evicts=True,
    evict_ns=0,
    rewrite_ns=600,
    rewrite_cached_ns=0,
    load_random_ns=300,
    load_sequential_ns=150,
    write_call_ns=2000,
    sync_call_ns=700,
    allocate_ns=5000,
    journal_commit_ns=30_000,
)


def op(kind, offset=0, amount=0, thread=0, file=0):
    return Operation(kind, thread, offset, amount, kind, file)


def persist(offset, amount):
    return [op("store", offset, amount), op("flush", offset, amount), op("sfence")]


def total(operations, profile=ROUND, **options):
    return price(operations, profile, **options).total()


@pytest.mark.parametrize("name", ["optane-100", "optane-200", "nvdimm"])
@pytest.mark.parametrize("size", [64, 256, 4096])
@pytest.mark.parametrize("how", ["clwb", "ntstore"])
def test_fenced_appends_cost_what_the_devices_probe_gives(name, size, how):
    def append(offset):
        streamed = [op("ntstore", offset, size), op("sfence")]
        return persist(offset, size) if how == "clwb" else streamed

    profile = load_profile(name)
    spent = total([step for n in range(200) for step in append(n * size)], profile)
    assert spent["time_ns"] / 200 == pytest.approx(probe_ns_per_op(profile, how, size, 1), rel=0.03)
    assert (spent["media_bytes"], spent["rewrites"]) == (200 * size, 0)


def test_a_range_costs_the_same_in_one_call_as_word_by_word():
    flushed, streamed = [], []
    for offset in range(0, 1024, 8):
        flushed += [op("store", offset, 8), *[op("flush", offset, 1)] * (offset % 64 == 56)]
        streamed.append(op("ntstore", offset, 8))
    assert total([*flushed, op("sfence")]) == total(persist(0, 1024))
    assert total([*streamed, op("sfence")]) == total([op("ntstore", 0, 1024), op("sfence")])
    assert total(persist(0, 1024))["time_ns"] == 16 * 10 + 15 * 20


def test_scattered_lines_share_one_fence_but_not_their_media_lines():
    scattered = [op(kind, n * 4096, 8) for n in range(16) for kind in ("store", "flush")]
    spent = total([*scattered, op("sfence")])
    assert (spent["time_ns"], spent["media_bytes"]) == (16 * 10 + 15 * 20 + 100, 16 * 256)


@pytest.mark.parametrize(("computing_ns", "wait_ns"), [(0, 600), (200, 400), (5000, 300)])
def test_a_rewrite_waits_out_the_window_or_else_for_one_read(computing_ns, wait_ns):
    spent = total([*persist(0, 8), op("compute", 0, computing_ns), *persist(8, 8)])
    assert (spent["rewrites"], spent["rewrite_wait_ns"]) == (1, wait_ns)
    assert spent["time_ns"] == 2 * 110 + computing_ns + wait_ns


def test_a_rewrite_is_seen_in_the_middle_of_a_range_and_before_the_fence():
    assert total([*persist(0, 512), op("store", 256, 8)])["rewrites"] == 1
    assert total([op("store", 0, 8), op("flush", 0, 8), op("store", 8, 8)])["rewrites"] == 1


@pytest.mark.parametrize("change", [{"flush_evicts": False}, {"eadr": True}])
def test_a_line_that_stays_cached_is_rewritten_and_loaded_for_nothing(change):
    spent = total([*persist(0, 8), op("load", 0, 8), *persist(0, 8)], replace(ROUND, **change))
    assert (spent["rewrites"], spent["loaded_lines"]) == (0, 0)


@pytest.mark.parametrize("flush", ["clflushopt", "clflush"])
def test_some_flushes_evict_on_any_processor(flush):
    steps = [op("store", 0, 8), op(flush, 0, 64), op("sfence"), op("store", 0, 8)]
    assert total(steps, replace(ROUND, flush_evicts=False))["rewrite_wait_ns"] >= 598


def test_clflush_overlaps_nothing():
    steps = [op("store", 0, 256), *(op("clflush", n * 64, 1) for n in range(4))]
    assert total(steps)["time_ns"] == 4 * (10 + 100)


def test_computing_before_the_fence_overlaps_the_flush():
    store, flush, fence = persist(0, 8)
    assert total([store, flush, op("compute", 0, 70), fence])["time_ns"] == 110
    assert total([store, flush, fence, op("compute", 0, 70)])["time_ns"] == 180


def test_the_parts_of_a_streamed_line_are_no_rewrite():
    steps = [op("ntstore", 0, 16), op("compute", 0, 5), op("ntstore", 16, 48), op("sfence")]
    assert total(steps)["rewrites"] == 0
    assert total([*steps, op("ntstore", 16, 8)])["rewrites"] == 1


def test_a_flush_is_useless_on_a_clean_line_unless_only_another_thread_flushed_it():
    assert total([*persist(0, 8), op("flush", 0, 256)])["useless_flushes"] == 4
    started = [op("store", 0, 8), op("flush", 0, 8)]
    assert total([*started, op("flush", 0, 8)])["useless_flushes"] == 1
    other = total([*started, op("flush", 0, 8, thread=1), op("sfence", thread=1)])
    assert (other["useless_flushes"], other["time_ns"], other["media_bytes"]) == (0, 110, 256)


def test_a_fence_waits_only_if_its_thread_has_flushed():
    started = [op("store", 0, 8), op("flush", 0, 8)]
    assert total([*started, op("sfence", thread=1)])["time_ns"] == 12
    assert total([*started, op("cas")])["time_ns"] == 110
    assert total([op("cas")]) == {}


def test_a_load_misses_once_until_its_line_is_flushed_or_pushed_out():
    load = op("load", 0, 8)
    assert total([load, load])["time_ns"] == 300
    assert total([load, op("load", 64, 8)])["time_ns"] == 450
    assert total([op("store", 0, 8), load])["loaded_lines"] == 0
    assert total([*persist(0, 8), load])["time_ns"] == 110 + 600
    assert total([load, op("load", 4096, 128), load], cache_bytes=128)["loaded_lines"] == 4


def test_a_huge_range_is_not_walked_line_by_line():
    steps = [op("store", 0, 8), op("flush", 0, 1 << 36), op("sfence"), op("load", 0, 1 << 36)]
    spent = total(steps, cache_bytes=4096)
    assert (spent["useless_flushes"], spent["loaded_lines"]) == ((1 << 30) - 1, 1 << 30)


def test_on_a_disk_each_fence_that_waits_is_a_sync_of_whole_pages():
    steps = [*persist(4090, 8), op("sfence"), op("load", 0, 64), *persist(0, 8)]
    spent = total(steps, fixed_sync_profile(1e6))
    assert (spent["time_ns"], spent["fences"], spent["media_bytes"]) == (2e6, 3, 3 * 4096)


def test_a_sync_writes_back_only_its_own_file():
    steps = [op("write", 0, 100, file=1), op("write", 0, 9000, file=2), op("fsync", file=1)]
    assert total(steps, fixed_sync_profile(1e6))["media_bytes"] == 4096


def test_on_dax_new_blocks_cost_more_than_overwrites():
    steps = [op("write", 0, 8192), op("fsync")]
    overwrite_ns = total(steps, file_bytes=[8192])["time_ns"]
    assert total(steps, file_bytes=[4096])["time_ns"] == overwrite_ns + 5000 + 30_000
    truncated = total([op("truncate"), *steps], file_bytes=[8192])
    assert truncated["time_ns"] == overwrite_ns + 2 * 5000 + 30_000
