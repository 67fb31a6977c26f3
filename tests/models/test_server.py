"""Read-only transactions, asynchronous commit, the WAL writer and checkpoints by time."""

import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from models.designs import DESIGNS
from models.devices import fixed_sync_profile, load_profile
from models.machine.engine import DesignError
from models.server.result import pool
from models.settings.config import KIB, MIB, Workload
from models.simulate import simulate

MS = 1_000_000
DURABLE = [name for name, design in DESIGNS.items() if design.durable]
#: One statement of 1 ms, one record of 1,000 bytes.
SIMPLE = Workload(cpu_per_txn_ns=MS, statements=1, record_size_bytes=1000)
SMALL_BATCHES = {"workload__async_share": 1, "wal__writer_flush_after": 64 * KIB}

EXAMPLES = sorted((Path(__file__).parents[2] / "docs" / "examples" / "designs").glob("*.py"))
USER_DESIGN = """
import sim

class Mine(sim.Design):
    needs_pmem = True
    def insert(self, ctx, size_bytes):
        start, end = yield from self.log.begin_insert(ctx, size_bytes)
        ctx.{store}(start, end)
        self.log.end_insert(ctx)
        return end
    def commit(self, ctx, position):
        yield from self.log.wait_for_inserts(ctx, position)
        yield from ctx.fence()
"""


def row(config):
    return pool([simulate(config, 1)])


def writer_flushes(config):
    spans = []
    simulate(config, 1, lambda *span: spans.append(span))
    return [start for track, name, start, _ in spans if (track, name) == ("WAL writer", "commit")]


@pytest.mark.parametrize(("reads", "asyncs"), [(0.5, 0), (0, 0.75), (0.6, 0.5), (1, 0), (0, 1)])
def test_one_client_waits_only_for_its_synchronous_commits(config, reads, asyncs):
    workload = replace(SIMPLE, read_only_share=reads, async_share=asyncs, read_only_cpu_ns=MS / 2)
    point = config("stock", fixed_sync_profile(2 * MS), workload, 1, run__transactions=2560)
    result = row(point)
    expected_ms = reads * 0.5 + (1 - reads) * (1 + (1 - asyncs) * 2) + 0.015
    assert result["tps"] == pytest.approx(1000 / expected_ms, rel=0.02)
    assert result["wal_bytes_per_txn"] == pytest.approx((1 - reads) * 1034, rel=0.02)


def test_read_only_transactions_are_no_commits_of_a_sync(config):
    result = row(config(device="nvme", clients=1, workload__read_only_share=0.8))
    assert result["commits_per_sync"] == pytest.approx(1, abs=0.01)


def test_read_only_transactions_take_no_row_and_share_the_cores(config):
    workload = replace(SIMPLE, hot_rows=1, read_only_share=1)
    result = row(config(workload=workload, clients=16, host__cores=4, wal__recycle_segments=False))
    assert result["row_lock_us"] == result["media_bytes_per_txn"] == 0
    assert result["tps"] == pytest.approx(4000, rel=0.02)


def test_an_open_loop_counts_both_kinds_in_its_rate(config):
    workload = replace(SIMPLE, rate_per_s=500, read_only_share=0.7, async_share=0.5)
    result = row(config(workload=workload, run__transactions=4000))
    assert result["tps"] == pytest.approx(500, rel=0.05)


def test_an_asynchronous_commit_frees_its_row_before_the_flush(config):
    point = config(device=fixed_sync_profile(5 * MS), workload=replace(SIMPLE, hot_rows=1))
    assert row(point)["tps"] < 200
    assert row(replace(point, workload=replace(point.workload, async_share=1)))["tps"] > 1500


def test_the_writer_flushes_after_each_delay(config):
    point = config("stock", "nvme", replace(SIMPLE, async_share=1), 1, wal__writer_delay=50 * MS)
    gaps = [b - a for a, b in pairwise(writer_flushes(point))]
    assert len(gaps) > 50
    assert all(50 * MS < gap < 51 * MS for gap in gaps)
    # Commits come each millisecond, so half of a delay's worth are waiting on average.
    assert row(point)["commits_at_risk"] == pytest.approx(25, rel=0.06)


def test_a_hibernating_writer_is_woken_by_the_next_commit(config):
    workload = replace(SIMPLE, async_share=1, rate_per_s=0.01, record_size_bytes=20_000)
    result = row(config("stock", "nvme", workload, 1, run__transactions=200, host__cores=1))
    assert result["commits_per_sync"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("design", DURABLE)
def test_the_writer_makes_every_design_durable_batch_by_batch(config, design):
    result = row(config(design, workload="insert-1k", **SMALL_BATCHES))
    batch = 64 * KIB / 1136
    expected = 0 if design == "flush-per-insert" else batch / 2
    assert result["commits_at_risk"] == pytest.approx(expected, abs=0.2 * batch)
    assert result["media_bytes_per_txn"] > 1000


@pytest.mark.parametrize("design", ["stock", "aio"])
def test_asynchronous_commits_cannot_outrun_the_disk(config, design):
    disk = replace(load_profile("nvme"), write_bandwidth_bytes_per_s=20e6)
    sizes = {"wal__buffer_size": MIB, "wal__segment_size": MIB, "run__transactions": 100}
    result = row(config(design, disk, "insert-1k", **sizes, **SMALL_BATCHES))
    assert 17e6 < result["tps"] * result["wal_bytes_per_txn"] < 20.5e6


def test_a_design_without_a_buffer_cannot_outrun_its_device(config):
    slow = replace(load_profile("optane-100"), dimms=1, ntstore_dimm_bytes_per_s=20e6)
    sizes = {"wal__buffer_size": MIB, "wal__segment_size": MIB, "run__transactions": 100}
    result = row(config("streaming", slow, "insert-1k", **sizes, **SMALL_BATCHES))
    assert result["tps"] * result["wal_bytes_per_txn"] == pytest.approx(20e6, rel=0.15)


def test_the_writer_serves_a_users_design_and_checks_it(config, tmp_path):
    for store in ("ntstore", "store"):
        (tmp_path / f"{store}.py").write_text(USER_DESIGN.format(store=store))
    assert row(config(str(tmp_path / "ntstore.py"), clients=1, **SMALL_BATCHES))["tps"] > 0
    with pytest.raises(DesignError, match=r"WAL writer's commit returned .* not all durable"):
        row(config(str(tmp_path / "store.py"), clients=1, **SMALL_BATCHES))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.parametrize("share", [0.5, 1])
def test_the_writer_serves_each_example_design(config, example, share):
    settings = SMALL_BATCHES | {"workload__async_share": share, "workload__hot_rows": 2}
    result = row(config(str(example), workload="insert-1k", clients=4, **settings))
    assert result["commits_at_risk"] < 64 * KIB / 1136
    assert result["media_bytes_per_txn"] > 1000


def test_a_standby_refuses_a_design_with_several_logs(config):
    (example,) = [path for path in EXAMPLES if path.stem == "log_per_worker"]
    with pytest.raises(DesignError, match="several logs"):
        row(config(str(example), standby__wait="flush"))


def test_a_writer_that_always_runs_takes_work_off_a_long_transactions_commit(config):
    workload = Workload(cpu_per_txn_ns=2000 * MS, records=100, record_size_bytes=80_000)
    point = {"device": "ebs-gp3", "workload": workload, "clients": 1, "run__transactions": 4}
    assert (
        row(config(**point, wal__writer="on"))["flush_us"] < 0.25 * row(config(**point))["flush_us"]
    )


def test_asynchronous_commits_reach_a_standby_and_do_not_wait_for_it(config):
    far = {"standby__wait": "flush", "standby__network_delay": 2 * MS}
    result = row(config("stock", "nvme", "insert-1k", 1, **far, **SMALL_BATCHES))
    assert result["latency_mean_us"] < 200
    assert result["standby_lag_us"] > 2000


def test_checkpoints_by_time_give_the_page_images_of_that_time(config):
    point = config(device="hdd", wal__checkpoint_timeout=300e9)
    result = row(point)
    pages, cycle = 50 * 1640, result["tps"] * 300
    images = pages * -math.expm1(-cycle / pages) / cycle
    assert result["wal_bytes_per_txn"] == pytest.approx(389 + images * 8192, rel=0.03)
    assert result["checkpoint_interval_s"] == pytest.approx(300, rel=0.02)


def test_the_size_decides_where_it_comes_before_the_time(config):
    by_size = row(config(wal__checkpoint_size=540 * MIB))
    both = row(config(wal__checkpoint_size=540 * MIB, wal__checkpoint_timeout=300e9))
    assert both["tps"] == by_size["tps"]
    expected_s = 540 * MIB / both["wal_bytes_per_txn"] / both["tps"]
    assert both["checkpoint_interval_s"] == pytest.approx(expected_s, rel=0.01)
