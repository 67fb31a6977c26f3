from itertools import pairwise
from pathlib import Path

import pytest

from models.designs import DESIGNS
from models.params import key_of
from models.server.result import pool
from models.server.transactions import Source
from models.settings.config import Workload
from models.simulate import _plan, settings_used, simulate
from sim.inputs import read_workload

#: The wrapped listing is there to be refused.
LISTINGS = sorted(
    path
    for path in (Path(__file__).parents[1] / "data").rglob("waldump-*.txt")
    if path.stem != "waldump-wrapped"
)


def test_there_are_listings_to_replay():
    assert LISTINGS


@pytest.mark.parametrize("path", LISTINGS, ids=lambda path: path.stem)
def test_a_trace_is_replayed_with_its_own_load_and_no_further_images(config, path):
    trace, _ = read_workload(path)
    totals = trace.totals
    workload = Workload(trace=trace, script="tpcb", table_size_bytes=1 << 30)
    settings = {"run__transactions": 2 * totals.commits, "run__from_checkpoint": True}
    result = simulate(config(workload=workload, clients=2, **settings), 1)
    assert (result.records, result.wal_bytes) == (2 * totals.records, 2 * totals.wal_bytes)


@pytest.mark.parametrize(
    ("workload", "records", "wal_bytes"), [("tpcb", 6, 389), ("insert-1k", 2, 1125)]
)
def test_built_in_workloads_log_what_postgres_does(config, workload, records, wal_bytes):
    row = pool([simulate(config(workload=workload, wal__full_page_writes=False), 1)])
    assert (row["records_per_txn"], row["wal_bytes_per_txn"]) == (records, wal_bytes)


def test_every_design_gets_the_same_work_from_a_seed(config):
    def work(design, seed):
        result = simulate(config(design, clients=1, run__transactions=100), seed)
        return result.parts_ns["cpu"]

    assert len({work(design, 1) for design in DESIGNS}) == 1
    assert work("stock", 1) != work("stock", 2)


def test_a_seed_replays_a_run(config):
    point = config(device="nvme", clients=32)
    assert simulate(point, 7) == simulate(point, 7) != simulate(point, 8)


@pytest.mark.parametrize("design", ["stock", "mapped-files", "aio"])
def test_a_record_larger_than_the_buffer_passes_through_it(config, design):
    point = config(
        design,
        workload=Workload(record_size_bytes=1 << 20),
        wal__buffer_size=65536,
        run__transactions=24,
        run__warmup=8,
    )
    assert pool([simulate(point, 1)])["media_bytes_per_txn"] == pytest.approx(1 << 20, rel=0.2)


def test_padding_lets_aio_overlap_writes_at_the_price_of_log_volume(config):
    def row(**settings):
        return pool([simulate(config("aio", "ebs-gp3", "insert-1k", 4, **settings), 1)])

    plain, padded = row(), row(aio__pad_partial=True)
    assert padded["tps"] > 1.5 * plain["tps"]
    assert padded["media_bytes_per_txn"] > 1.5 * plain["media_bytes_per_txn"]
    assert row(aio__pad_partial=True, aio__max_in_flight=1)["tps"] < 1.1 * plain["tps"]


@pytest.mark.parametrize("backend", ["io_uring", "worker", "posix"])
def test_buffered_aio_follows_a_long_commit_with_one_sync(config, backend):
    settings = {"aio__direct": False, "aio__backend": backend, "run__transactions": 4}
    result = pool([simulate(config("aio", "hdd", "bulk-load", 1, **settings), 1)])
    assert result["commits_per_sync"] == 1


def test_a_write_on_pmem_is_waited_for_after_it_has_left_the_queue(config):
    workload = Workload(record_size_bytes=100_000)
    settings = {"aio__max_in_flight": 2, "aio__merge_size": 8192, "run__transactions": 100}
    # The simulator raises if a commit returns early.
    assert simulate(config("aio", workload=workload, clients=20, **settings), 1).tps > 0


def test_aio_gains_nothing_on_pmem_where_a_write_is_a_copy(config):
    def tps(design):
        return simulate(config(design, clients=64, run__transactions=1500), 1).tps

    assert tps("aio") == pytest.approx(tps("stock"), rel=0.003)


def test_only_aio_depends_on_its_settings(config):
    assert "aio.submit" in settings_used(config("aio", aio__backend="worker"))
    assert not {key for key in settings_used(config()) if key.startswith("aio.")}
    assert {"host.wake", "workload.cpu_per_txn"} <= settings_used(config())


@pytest.mark.parametrize("workload", ["tpcb", "insert-1k"])
def test_a_setting_that_is_said_to_be_unused_changes_nothing(config, workload):
    base = {"workload": workload, "run__transactions": 50}
    point = config(**base)
    changed = {
        f"{name}__{key_of(field)}": 2 * value + 8192
        for name in ("workload", "aio", "standby", "replay")
        for field, value in vars(getattr(point, name)).items()
        if type(value) in (int, float) and f"{name}.{key_of(field)}" not in settings_used(point)
    }
    assert any(key.startswith("workload") for key in changed)
    assert simulate(config(**base, **changed), 1) == simulate(point, 1)


def test_spans_cover_clients_locks_and_the_device_and_change_nothing(config):
    spans, point = [], config(device="nvme", run__transactions=50)
    assert simulate(point, 1, lambda *span: spans.append(span)) == simulate(point, 1)
    assert {"client 0", "lock WALWriteLock", "device"} <= {track for track, *_ in spans}
    holds = sorted(span[2:] for span in spans if span[0] == "lock WALWriteLock")
    assert all(a[1] <= b[0] for a, b in pairwise(holds))


def test_very_long_transactions_get_a_short_default_run(config):
    point = config("no-wal", workload=Workload(records=20_000), clients=7, run__transactions=0)
    assert _plan(point, Source(point)).transactions == 4 * 7


def test_a_run_shorter_than_a_commit_group_is_lengthened(config):
    result = simulate(config("aio", "ebs-gp3", "insert-1k", 32, run__transactions=1), 1)
    assert result.transactions == 64
    assert result.tps < 32 / 0.001
