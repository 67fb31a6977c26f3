from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.devices import Pmem, PmemProfile, load_profile
from models.devices.probe import probe_ns_per_op
from models.params import ConfigError
from sim.devicefit.pmem import expected_ns_per_op

OPTANE = load_profile("optane-100")


def persist(device, now_ns, offset, size):
    return device.flush(device.store(now_ns, offset, size), offset, size)


def gib_s(profile, op, size, threads):
    return threads * size * 1e9 / probe_ns_per_op(profile, op, size, threads) / 2**30


@pytest.mark.parametrize(("size", "ratio"), [(64, 0.246), (128, 0.489), (256, 0.981)])
def test_scattered_writes_have_the_write_ratio_that_fast_2020_measured(size, ratio):
    device = Pmem(OPTANE)
    for index in range(2000):
        device.ntstore(index * 1000, index * 7919 * 256, size)
    assert 2000 * size / device.media_bytes == pytest.approx(ratio, rel=0.03)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 3000), min_size=1, max_size=60), st.booleans())
def test_a_sequential_log_pays_for_each_media_line_once(sizes, cached):
    device, offset, now_ns = Pmem(OPTANE), 0, 0
    for size in sizes:
        now_ns = (
            persist(device, now_ns, offset, size)
            if cached
            else device.ntstore(now_ns, offset, size)
        )
        offset += size
    assert device.media_bytes == -(-offset // 256) * 256


@pytest.mark.parametrize(("region_kib", "amplification"), [(8, 1), (64, 2)])
def test_half_lines_merge_only_while_they_fit_in_the_buffer(region_kib, amplification):
    device = Pmem(replace(OPTANE, dimms=1))
    for half in (0, 128):
        for line in range(region_kib * 4):
            device.ntstore(0, line * 256 + half, 128)
    assert device.media_bytes == amplification * region_kib * 1024


def test_rewriting_a_whole_page_writes_it_again():
    device = Pmem(OPTANE)
    device.ntstore(device.ntstore(0, 0, 8192), 0, 8192)
    assert device.media_bytes == 2 * 8192


@pytest.mark.parametrize(
    ("changes", "waits_ns"),
    [
        ({}, [660, 560, 305]),
        ({"flush_evicts": False}, [130, 30, 0]),
        ({"rewrite_ns": 0}, [0, 0, 0]),
        ({"eadr": True}, [0, 0, 0]),
    ],
)
def test_a_store_into_a_flushed_line_waits_out_a_window_and_then_only_a_read(changes, waits_ns):
    def second_store_ns(first_size, gap_ns):
        device = Pmem(replace(OPTANE, **changes))
        now_ns = persist(device, 0, 0, first_size) + gap_ns
        return device.store(now_ns, first_size, 16) - now_ns

    gaps_ns = (0, 100, 5000)
    assert [second_store_ns(96, gap) - second_store_ns(128, gap) for gap in gaps_ns] == waits_ns


def test_a_long_log_keeps_paying_for_flushed_lines_in_bounded_memory():
    device = Pmem(OPTANE)
    for index in range(3000):
        now_ns, offset = index * 1000, 8 + index * 128
        cost_ns = device.store(now_ns, offset, 128) - now_ns
        device.flush(now_ns + cost_ns, offset, 128)
        assert (cost_ns > OPTANE.load_random_ns) == (index > 0)
    assert max(len(held) for held in vars(device).values() if hasattr(held, "__len__")) < 400


def test_flushing_clean_lines_again_writes_nothing_until_they_are_stored_to():
    device = Pmem(OPTANE)
    persist(device, 0, 0, 1024)
    device.flush(2000, 0, 1024)
    assert device.media_bytes == 1024
    persist(device, 4000, 0, 1024)
    assert device.media_bytes == 2048


@pytest.mark.parametrize("dimms", [1, 2, 4, 6])
@pytest.mark.parametrize(("op", "size", "threads"), [("ntstore", 1024, 16), ("clwb", 256, 3)])
def test_simulated_queues_agree_with_the_closed_form(dimms, op, size, threads):
    profile = replace(OPTANE, dimms=dimms)
    assert probe_ns_per_op(profile, op, size, threads) == pytest.approx(
        expected_ns_per_op(profile, op, size, threads), rel=0.08
    )


def test_bandwidth_falls_under_many_writers():
    one = replace(OPTANE, dimms=1)
    assert gib_s(one, "ntstore", 1024, 24) < 0.45 * gib_s(one, "ntstore", 1024, 3)


def test_writes_that_all_land_on_one_module_get_only_its_bandwidth():
    def burst_ns(stride):
        device = Pmem(replace(OPTANE, writer_slowdown=0))
        return max(device.ntstore(0, index * stride, 4096) for index in range(600))

    assert burst_ns(6 * 4096) == pytest.approx(6 * burst_ns(4096), rel=0.05)


def test_remote_memory_is_slower_by_the_measured_figures():
    remote = replace(OPTANE, remote=True)
    assert persist(Pmem(remote), 0, 0, 64) - persist(Pmem(OPTANE), 0, 0, 64) == 165
    ratio = gib_s(OPTANE, "ntstore", 4096, 20) / gib_s(remote, "ntstore", 4096, 20)
    assert ratio == pytest.approx(2.4, rel=0.05)


def test_eadr_needs_only_a_fence_but_loses_bandwidth_to_evictions():
    eadr = replace(load_profile("optane-100-perma"), eadr=True)
    device = Pmem(eadr)
    assert device.flush(0, 0, 100) == device.fence_ns
    assert device.store(0, 100, 8) < eadr.rewrite_ns
    # PerMA-Bench measured 3.9 GiB/s for eight threads that never flush.
    assert gib_s(eadr, "clwb", 1024, 8) == pytest.approx(3.9, rel=0.1)


def test_a_small_synced_write_on_dax_takes_what_fast_2020_measured():
    assert probe_ns_per_op(OPTANE, "fdatasync", 64, 1) == pytest.approx(3270, rel=0.05)


def test_a_mapping_has_small_or_huge_pages_and_no_others():
    def mapping_ns(**changes):
        return Pmem(replace(OPTANE, map_ns=0, unmap_ns=0, **changes)).mapping_ns(16 << 20)

    small_ns, huge_ns = mapping_ns(page_size_bytes=4096), mapping_ns()
    assert (small_ns, huge_ns) == (4096 * (2500 + 470), 8 * (8000 + 470))
    assert mapping_ns(small_page_share=0.25) == 0.25 * small_ns + 0.75 * huge_ns
    with pytest.raises(ConfigError, match="4KiB or 2MiB"):
        PmemProfile(page_size_bytes=8192)


def test_a_load_costs_one_miss_and_then_streams():
    device = Pmem(OPTANE)
    assert (device.load_ns(8), device.load_ns(8, sequential=True)) == (305, 169)
    assert 305 < device.load_ns(1024) < 2 * 305
