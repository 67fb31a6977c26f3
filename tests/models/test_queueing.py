"""The simulator against results that queueing theory gives independently."""

import math

import pytest

from models.designs import DESIGNS
from models.devices import fixed_sync_profile
from models.machine.accounts import PARTS
from models.server.result import pool
from models.settings.config import Workload
from models.simulate import simulate

NO_OVERHEADS = {
    "host__wake": 0,
    "host__switch": 0,
    "host__atomic": 0,
    "host__record": 0,
    "host__round_trip": 0,
}
MS = 1_000_000


def row(config, seed=1):
    return pool([simulate(config, seed)])


def one_burst(**changes):
    return Workload(**{"cpu_per_txn_ns": MS, "statements": 1, "records": 0, **changes})


@pytest.mark.parametrize(("cores", "clients"), [(1, 4), (3, 12)])
def test_cores_match_the_exact_solution_of_the_machine_repair_queue(config, cores, clients):
    think_ms = 3
    weights = [1.0]
    for busy in range(1, clients + 1):
        weights.append(weights[-1] * (clients - busy + 1) / think_ms / min(busy, cores))
    exact_tps = 1000 * sum(w * min(n, cores) for n, w in enumerate(weights)) / sum(weights)

    settings = NO_OVERHEADS | {"host__round_trip": think_ms * MS, "host__cores": cores}
    workload = one_burst(cpu_variation=1)
    point = config("no-wal", "nvme", workload, clients, run__transactions=20_000, **settings)
    assert row(point)["tps"] == pytest.approx(exact_tps, rel=0.01)


@pytest.mark.parametrize("variation", [0, 1])
def test_open_loop_latency_matches_pollaczek_khinchine(config, variation):
    load = 0.6
    workload = one_burst(cpu_variation=variation, rate_per_s=1000 * load)
    result = row(config("no-wal", "nvme", workload, 1, run__transactions=40_000, **NO_OVERHEADS))
    waiting_ms = load * (1 + variation**2) / (2 * (1 - load))
    assert result["tps"] == pytest.approx(1000 * load, rel=0.02)
    assert result["latency_mean_us"] == pytest.approx(1000 * (1 + waiting_ms), rel=0.05)


def test_percentiles_match_the_exponential_distribution(config):
    workload = one_burst(cpu_variation=1)
    result = row(config("no-wal", "nvme", workload, 1, run__transactions=30_000, **NO_OVERHEADS))
    assert result["latency_p50_us"] == pytest.approx(1000 * math.log(2), rel=0.03)
    assert result["latency_p99_us"] == pytest.approx(1000 * math.log(100), rel=0.04)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(("workload", "clients"), [("tpcb", 32), ("insert-1k", 4)])
def test_littles_law_and_the_utilisation_law_hold(config, design, workload, clients):
    result = row(config(design, workload=workload, clients=clients))
    assert result["tps"] * result["latency_mean_us"] / 1e6 == pytest.approx(clients, rel=0.01)
    parts = [result[f"{part}_us"] for part in PARTS]
    assert min(parts) >= 0
    assert sum(parts) == pytest.approx(result["latency_mean_us"])
    computing_cores = result["tps"] * result["cpu_us"] / 1e6
    assert 0.98 * computing_cores <= 18 * result["cores_busy"] <= 1.35 * computing_cores


@pytest.mark.parametrize("design", DESIGNS)
def test_one_client_has_no_unexplained_time(config, design):
    result = row(config(design, clients=1, host__round_trip=10_000))
    assert result["other_us"] == pytest.approx(7 * 10)
    assert result["row_lock_us"] == result["write_lock_us"] == result["insert_lock_us"] == 0


def test_a_slow_sync_carries_half_of_the_clients(config):
    result = row(config("stock", fixed_sync_profile(8 * MS), "insert-1k", 16))
    assert result["commits_per_sync"] == pytest.approx(8, rel=0.02)
    assert result["tps"] == pytest.approx(8 / 0.008, rel=0.02)


def test_commit_delay_gathers_all_clients_only_if_there_are_enough_siblings(config):
    def commits_per_sync(siblings):
        settings = {"wal__commit_delay": MS, "wal__commit_siblings": siblings}
        point = config("stock", fixed_sync_profile(8 * MS), "insert-1k", 16, **settings)
        return row(point)["commits_per_sync"]

    assert commits_per_sync(0) == pytest.approx(16, rel=0.03)
    assert commits_per_sync(16) == pytest.approx(8, rel=0.03)


def test_a_row_stays_locked_through_the_flush(config):
    result = row(config("stock", fixed_sync_profile(8 * MS), clients=16, workload__scale=1))
    assert result["commits_per_sync"] == pytest.approx(1, abs=0.01)
    assert result["tps"] == pytest.approx(1 / 0.008, rel=0.02)
    assert result["row_lock_us"] > 0.9 * result["latency_mean_us"]


def test_a_client_that_is_back_before_a_waiter_wakes_does_not_starve_it(config):
    settings = {"workload__hot_rows": 1, "host__wake": 200_000}
    result = row(config(workload="insert-1k", clients=4, **settings))
    assert result["tps"] * result["latency_mean_us"] / 1e6 == pytest.approx(4, rel=0.03)


def test_a_sleep_makes_each_statement_slower_by_its_square_root(config):
    point = config("stock", fixed_sync_profile(4 * MS), clients=1, host__cold=10_000)
    assert row(point)["cpu_us"] == pytest.approx(180 + 7 * 10 * 2, rel=0.02)
