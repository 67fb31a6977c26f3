"""From an observation to a config, without a server."""

from dataclasses import replace

import pytest

import sim
from sim.common.errors import InputError
from sim.studies.observe import remarks, views
from sim.studies.observe.describe import describe, loop_of
from sim.studies.observe.run import fit_to
from sim.studies.observe.views import IDLE, IN_TRANSACTION, ROW_LOCK, RUNNING, WAL
from sim.studies.observe.watch import Observation, rates_of

SETTINGS = {
    "checkpoint_completion_target": 0.9,
    "checkpoint_timeout": 300e9,
    "commit_delay": 0,
    "commit_siblings": 5,
    "fsync": True,
    "full_page_writes": False,
    "max_wal_size": 1 << 30,
    "track_wal_io_timing": True,
    "wal_buffers": 4 << 20,
    "wal_recycle": True,
    "wal_segment_size": 16 << 20,
    "wal_sync_method": "fdatasync",
    "wal_writer_delay": 200e6,
    "wal_writer_flush_after": 1 << 20,
}
# Worked out by hand. One client commits 1,000 transactions a second, of which 500 write and 400
# wait for a sync of 2 ms. The other 0.2 s go in equal parts to computing and to round trips.
ONE_CLIENT = Observation(
    version=15,
    settings=SETTINGS,
    seconds=10,
    samples=1000,
    rates={
        **{"commits": 1000, "rollbacks": 0, "xids": 500, "images": 0},
        **{"records": 2000, "wal_bytes": 500 * 334},
        **{"writes": 400, "write_ms": 2, "syncs": 400, "sync_ms": 800},
    },
    checkpoints=0,
    halves=(500, 500),
    clients={WAL: 0.8, RUNNING: 0.1, IDLE: 0.05, IN_TRANSACTION: 0.05},
    others={"sync": 0.8, "write": 0.002},
    cores=4,
    cores_used={"server": 0.1, "queued": 0, "watching": 0.02, "all": 0.12},
)


def changed(**changes):
    merged = {
        name: {**getattr(ONE_CLIENT, name), **value} if isinstance(value, dict) else value
        for name, value in changes.items()
    }
    return replace(ONE_CLIENT, **merged)


@pytest.fixture(scope="module", autouse=True)
def short_runs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sim.studies.observe.fit._RECORDS_PER_RUN", 2500)
        yield


@pytest.fixture(scope="module")
def fitted():
    return fit_to(ONE_CLIENT, "server")


def test_the_fit_finds_what_was_worked_out_by_hand(fitted):
    workload, host = fitted.parts["workload"].value, fitted.parts["host"].value
    assert (workload.records, workload.record_size_bytes, workload.statements) == (3, 100, 2)
    assert (workload.read_only_share, workload.hot_rows) == (0.5, 0)
    assert fitted.simulated.cpu_per_txn_us == pytest.approx(100, rel=0.03)
    assert workload.async_share == pytest.approx(0.2, abs=0.04)
    assert host.round_trip_ns == pytest.approx(50e3, rel=0.4)
    assert fitted.parts["device"].value.write_latency_ns == 2e6
    assert fitted.simulated.tps == pytest.approx(1000, rel=0.03)
    assert list(remarks.warnings(ONE_CLIENT, fitted)) == []


def test_cold_caches_are_a_part_of_the_measured_cpu_time():
    found = fit_to(changed(cold_ns=20e3), "server")
    # Four in ten transactions follow a sleep of 2 ms, and have two statements.
    assert found.parts["workload"].value.cpu_per_txn_ns < 100e3 - 0.4 * 2 * 20e3 * 2**0.5
    assert found.simulated.cpu_per_txn_us == pytest.approx(100, rel=0.05)


def test_waiting_for_a_core_is_no_round_trip():
    def round_trip_ns(**cores_used):
        parts = describe(changed(cores_used=cores_used), "closed", None, None)
        return parts["host"].value.round_trip_ns

    assert [round_trip_ns(), round_trip_ns(queued=0.04)] == [50e3, 30e3]
    # Unless other programs had the core.
    assert round_trip_ns(queued=0.04, all=2.12) == 40e3


def test_a_row_that_is_locked_later_is_held_for_less_time():
    def tps(lock_after):
        workload = {"records": 3, "statements": 4, "cpu_per_txn": "1ms", "hot_rows": 1}
        settings = {"workload.lock_after": lock_after, "run.transactions": 200}
        quick = {"design": "no-wal", "clients": 8, "replications": 1, "jobs": 1}
        return list(
            sim.sweep(workload={"name": "w", **workload}, settings=settings, **quick)["tps"]
        )

    # Of four statements of 250 us, three or one come after the lock, each with its round trip.
    assert tps([0, 0.7]) == pytest.approx([1e6 / (3 * 265), 1e6 / 265], rel=0.07)


def test_clients_that_commit_one_at_a_time_share_one_row():
    rates = {"commits": 450, "xids": 450, "syncs": 450, "writes": 450, "sync_ms": 900}
    seen = changed(rates=rates, clients={WAL: 0.9, ROW_LOCK: 6.9})
    found = fit_to(seen, "server")
    assert (found.clients, found.parts["workload"].value.hot_rows) == (8, 1)
    assert found.parts["workload"].value.async_share < 0.1


@pytest.mark.parametrize(
    "changes",
    [
        {"settings": {"track_wal_io_timing": False}, "rates": {"sync_ms": 0, "write_ms": 0}},
        {
            "settings": {"wal_sync_method": "open_datasync"},
            "rates": {"syncs": 0, "sync_ms": 0, "write_ms": 800},
        },
    ],
)
def test_the_sync_time_is_found_without_timed_syncs(changes):
    device = describe(changed(**changes), "closed", None, None)["device"].value
    assert device.write_latency_ns == 2e6


def test_only_local_clients_add_their_cpu_time():
    def cpu_ns(local, all_cores):
        seen = changed(others={"local": local}, cores_used={"all": all_cores})
        return describe(seen, "closed", None, None)["workload"].value.cpu_per_txn_ns

    assert [cpu_ns(0, 0.17), cpu_ns(1, 0.15), cpu_ns(1, 3)] == [100e3, 130e3, 150e3]


def test_a_pool_that_waits_for_work_has_a_fixed_rate():
    pool = changed(clients={IDLE: 40})
    assert (loop_of(ONE_CLIENT), loop_of(pool)) == ("closed", "open")
    parts = describe(pool, "open", None, None)
    assert parts["workload"].value.rate_per_s == 1000
    assert parts["host"].value.round_trip_ns < 50e3


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"halves": (300, 700)}, "not steady"),
        ({"rates": {"rollbacks": 200}}, "rolled back"),
        ({"rates": {"xids": 3000}}, "savepoints"),
        ({"clients": {"IO:DataFileRead": 0.3}}, "above all IO:DataFileRead"),
        ({"settings": {"fsync": False}}, "fsync off"),
        ({"cores_used": {"all": 3}}, "Other programs used 2.9"),
    ],
)
def test_each_reason_for_doubt_gets_its_warning(fitted, changes, words):
    (warning,) = remarks.warnings(changed(**changes), fitted)
    assert words in warning


def test_figures_that_no_server_could_give_are_a_poor_fit():
    seen = changed(cores_used={"server": 3, "all": 3})
    assert "fit to the server is poor" in next(remarks.warnings(seen, fit_to(seen, "server")))


def test_a_remote_server_says_what_is_missing(fitted):
    seen = changed(cores=None, cores_used=None)
    found = fitted._replace(parts=describe(seen, "closed", None, None))
    assert found.parts["workload"].value.cpu_per_txn_ns == 100e3
    assert "--cores" in next(remarks.warnings(seen, found))
    assert "Run this on its machine" in next(remarks.unseen(seen, found))
    given = fitted._replace(parts=describe(seen, "closed", 8, None))
    assert list(remarks.warnings(seen, given)) == []


@pytest.mark.parametrize("phase_s", [0.05, 0.35, 0.95])
def test_counts_that_come_once_a_second_give_the_true_rate(phase_s):
    def reading(time_s):
        count = 1000 * ((time_s + phase_s) // 1)
        return {"time_s": time_s, "records": count, "writes": count, "commits": count}

    readings = [reading(n / 8) for n in range(28)]
    assert rates_of(readings, 1)["commits"] == pytest.approx(1000)
    with pytest.raises(InputError, match="reset"):
        rates_of([*readings, {**reading(4), "records": 0}], 1)


def test_waits_are_known_in_the_spelling_of_every_version():
    for wait in ("IO:WALSync", "IO:WalSync", "LWLock:WALWrite", "LWLock:WALInsert"):
        assert views.activity("active", *wait.split(":")) == WAL
    assert views.activity("active", "Lock", "transactionid") == ROW_LOCK
    assert views.activity("active", "IPC", "SyncRep") == "IPC:SyncRep"
    assert views.activity("idle", "Client", "ClientRead") == IDLE
    assert views.activity("idle", None, None) == RUNNING
