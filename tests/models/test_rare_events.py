"""Segment switches, checkpoints and spills count the same whether or not a run meets them."""

import math

import pytest

from models.devices import load_profile
from models.params import ConfigError
from models.server.result import pool
from models.settings.config import GIB, MIB, PAGE_BYTES
from models.simulate import simulate

#: A segment then lasts about 930 transactions of insert-1k.
SMALL = {"workload": "insert-1k", "wal__segment_size": MIB}


def row(config):
    return pool([simulate(config, 1)])


@pytest.mark.parametrize(
    ("design", "settings"),
    [
        ("mapped-files", {}),
        ("mapped-file-switch", {}),
        ("mapped-file-switch", {"device__map": 1e6}),
        ("stock", {"device": "nvme", "wal__recycle_segments": False}),
        ("flush-per-commit", {"wal__nv_buffer_size": 20 * GIB}),
    ],
)
def test_a_short_run_agrees_with_one_over_ten_segments(config, design, settings):
    short = row(config(design, **SMALL, **settings, run__transactions=512))
    long = row(config(design, **SMALL, **settings, run__transactions=9400))
    assert short["tps"] == pytest.approx(long["tps"], rel=0.02)
    assert short["map_us"] == pytest.approx(long["map_us"], rel=0.1)


def test_each_process_pays_each_remap_and_fault_once(config):
    point = config("mapped-file-switch", clients=4, run__transactions=2000)
    result, device = row(point), point.device
    segment_ns = device.unmap_ns + device.map_ns + 8 * (device.fault_2m_ns + device.unmap_page_ns)
    aligned_bytes = result["wal_bytes_per_txn"] + 19
    assert result["map_us"] == pytest.approx(
        4 * segment_ns / 1e3 * aligned_bytes / (16 * MIB), rel=0.03
    )


def test_new_segments_and_spills_cost_their_bytes(config):
    def media(design, **settings):
        return row(config(design, **SMALL, **settings))["media_bytes_per_txn"]

    created = media("mapped-file-switch", wal__recycle_segments=False) - media("mapped-file-switch")
    assert created == pytest.approx(1136, rel=0.05)
    # Half of each cycle spills, into a file that is first filled with zeroes.
    plain = {"wal__zero_pages": False, "wal__checkpoint_size": 2 * GIB}
    spilled = media("flush-per-commit", wal__nv_buffer_size=GIB, **plain)
    assert spilled - media("flush-per-commit", **plain) == pytest.approx(1136, rel=0.05)


def test_zeroing_the_ring_writes_every_byte_a_second_time(config):
    def media(zero):
        point = config("flush-per-commit", workload="insert-1k", wal__zero_pages=zero)
        return row(point)["media_bytes_per_txn"]

    assert media(True) == pytest.approx(2 * media(False), rel=0.06)


def test_a_checkpoint_starts_a_wave_of_page_images(config):
    point = config(workload__scale=1, run__from_checkpoint=True, run__warmup=1)
    first_changes = 1640 * (1 - math.exp(-600 / 1640))
    assert row(point)["wal_bytes_per_txn"] == pytest.approx(
        389 + first_changes * PAGE_BYTES / 600, rel=0.01
    )


def test_the_average_of_a_checkpoint_cycle_equals_whole_cycles(config):
    settings = {
        "workload": "insert-1k",
        "workload__table_size": 100 * PAGE_BYTES,
        "wal__checkpoint_size": 2 * MIB,
        "wal__nv_buffer_size": 4 * MIB,
    }
    short = row(config("flush-per-commit", **settings))
    long = row(config("flush-per-commit", **settings, run__transactions=11_400))
    assert long["wal_bytes_per_txn"] == pytest.approx(
        1125 * 2 * MIB / (2 * MIB - 819_200), rel=0.01
    )
    assert short["wal_bytes_per_txn"] == pytest.approx(long["wal_bytes_per_txn"], rel=0.01)
    assert short["media_bytes_per_txn"] == pytest.approx(long["media_bytes_per_txn"], rel=0.05)


@pytest.mark.parametrize(
    "cycle",
    [{}, {"wal__checkpoint_size": 4 * MIB, "wal__nv_buffer_size": 16 * MIB}],
    ids=["averaged", "met"],
)
def test_the_log_cannot_outrun_the_one_process_that_zeroes_its_ring(config, cycle):
    settings = {"run__transactions": 64, "run__warmup": 32}
    point = config("flush-per-insert", workload="bulk-load", clients=16, **settings, **cycle)
    result, device = row(point), point.device
    zeroing_bytes_per_s = 64e9 / (device.ntstore_issue_ns + device.ntstore_line_ns)
    assert result["tps"] * result["wal_bytes_per_txn"] == pytest.approx(
        zeroing_bytes_per_s, rel=0.08
    )
    assert result["media_bytes_per_txn"] == pytest.approx(2 * result["wal_bytes_per_txn"], rel=0.08)


def test_the_zeroing_after_a_checkpoint_shares_a_single_core(config):
    def tps(zero):
        settings = {"host__cores": 1, "run__from_checkpoint": True, "run__transactions": 200}
        return row(config("flush-per-commit", wal__zero_pages=zero, **settings))["tps"]

    # It is one of nine processes that want the core.
    assert tps(True) / tps(False) == pytest.approx(8 / 9, rel=0.08)


def test_zeroing_gigabytes_beside_idle_clients_takes_few_events(config):
    spans = []
    settings = {"workload__rate": 10, "run__from_checkpoint": True, "run__transactions": 20}
    point = config("flush-per-commit", clients=1, **settings)
    result = simulate(point, 1, lambda *span: spans.append(span))
    assert result.media_bytes > GIB
    assert len(spans) < 3000


def test_a_padded_log_meets_one_new_segment_for_each_that_it_fills(config):
    def media(recycle):
        settings = {"aio__pad_partial": True, "wal__recycle_segments": recycle}
        point = config("aio", "nvme", clients=1, **SMALL, **settings, run__transactions=150)
        return row(point)["media_bytes_per_txn"]

    assert (media(True), media(False)) == pytest.approx((PAGE_BYTES, 2 * PAGE_BYTES), rel=0.01)


def test_the_creator_of_a_mapped_segment_faults_in_each_page(config):
    def map_us(recycle):
        settings = {"device__page_size": 4096, "wal__recycle_segments": recycle}
        return row(config("mapped-files", clients=1, **SMALL, **settings))["map_us"]

    allocating_us = 1136 / 4096 * load_profile("optane-100").allocate_ns / 1e3
    assert map_us(False) == pytest.approx(2 * map_us(True) + allocating_us, rel=0.06)


def test_only_a_design_that_stalls_is_run_over_whole_segments(config):
    spilling = {"wal__nv_buffer_size": GIB, "wal__segment_size": GIB, "run__transactions": 50}
    assert row(config("stock", **spilling))["transactions"] == 50
    with pytest.raises(ConfigError, match=r"lower wal\.segment_size.*run\.transactions=2"):
        row(config("flush-per-commit", **spilling))
