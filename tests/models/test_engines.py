"""Logs that are not PostgreSQL's: other page sizes, and files that grow."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import sim
from models import accuracy
from models.devices import fixed_sync_profile, load_profile
from models.params import ConfigError
from models.server.result import pool
from models.settings.config import KIB, Run, Workload
from models.simulate import simulate
from sim.validation import engines

#: 144 bytes with its commit record, once both are aligned.
PUT = Workload(cpu_per_txn_ns=2000, statements=1, record_size_bytes=104)
US = 1000


def row(config):
    return pool([simulate(config, 1)])


@pytest.mark.parametrize("design", ["stock", "mapped-files", "aio"])
@pytest.mark.parametrize("page_bytes", [1, 512, 8 * KIB, 64 * KIB])
def test_a_commit_writes_the_pages_that_it_touches(config, design, page_bytes):
    result = row(config(design, "optane-100", PUT, 1, wal__page_size=page_bytes))
    expected = 144 if page_bytes == 1 else page_bytes + 144
    assert result["media_bytes_per_txn"] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("design", ["stock", "aio"])
def test_a_disk_still_writes_whole_sectors(config, design):
    result = row(config(design, "nvme", PUT, 1, wal__page_size=1))
    assert result["media_bytes_per_txn"] == pytest.approx(4096 + 144, rel=0.01)


def test_two_writes_of_one_sector_are_never_in_flight_together(config):
    result = row(config("aio", fixed_sync_profile(100 * US), PUT, 4, wal__page_size=1))
    assert result["tps"] / result["commits_per_sync"] < 1.2 * 10_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wal__page_size": 3000}, "power of two"),
        ({"wal__page_size": 64 * KIB, "wal__buffer_size": 72 * KIB}, "multiple of 64KiB"),
    ],
)
def test_pages_that_do_not_fit_are_refused(config, settings, message):
    with pytest.raises(ConfigError, match=message):
        simulate(config(**settings), 1)


def append_cost_ns(config, *point, **settings):
    with_it, without = (
        row(config(*point, PUT, 1, wal__append=append, **settings))["latency_mean_us"]
        for append in (True, False)
    )
    return (with_it - without) * US


@pytest.mark.parametrize("design", ["stock", "aio"])
def test_an_append_costs_a_journal_commit_and_its_share_of_a_block(config, design):
    dax = load_profile("optane-100")
    expected_ns = dax.journal_commit_ns + dax.allocate_ns * 144 / 4096
    cost_ns = append_cost_ns(config, design, dax, wal__page_size=1)
    assert cost_ns == pytest.approx(expected_ns, rel=0.02)


def test_on_a_disk_the_journal_is_a_second_write(config):
    disk = replace(fixed_sync_profile(500 * US), journal_commit_ns=20 * US)
    cost_ns = append_cost_ns(config, "stock", disk, wal__page_size=1)
    assert cost_ns == pytest.approx(520 * US, rel=0.01)


def test_writing_a_page_again_does_not_grow_the_file(config):
    disk = replace(fixed_sync_profile(500 * US), journal_commit_ns=0)
    assert append_cost_ns(config, "stock", disk) == pytest.approx(500 * US * 144 / 8192, rel=0.1)


def test_a_mapped_log_does_not_append(config):
    assert append_cost_ns(config, "mapped-files", "optane-100", wal__page_size=1) == 0


def test_a_file_that_grows_is_not_zeroed_first(config):
    point = {"workload": PUT, "wal__append": True}
    assert row(config(**point, wal__recycle_segments=False)) == row(config(**point))


@pytest.mark.parametrize("design", ["stock", "mapped-files", "aio"])
def test_designs_stay_safe_with_exact_appends(design):
    assert sim.check_design(design, settings={"wal.page_size": 1, "wal.append": True}, runs=4)


def test_the_validation_finds_what_the_docs_say(monkeypatch):
    monkeypatch.setattr(engines, "_RUN", Run(transactions=200, warmup=40))
    found = sim.validate("engines", jobs=1)
    assert found[found["status"] == "fitted"]["error"].abs().max() < 0.01
    errors = found[found["detail"]].groupby("item")["error"].agg(lambda each: each.abs().mean())
    assert errors.to_dict() == pytest.approx({"MariaDB": 0.285, "RocksDB": 0.152}, abs=0.02)


def test_the_miss_is_told_for_another_engine_under_load():
    def told(clients, page_size):
        return accuracy.known_misses("stock", "block", "", clients, {"wal.page_size": page_size})

    assert told(8, "512B") == [accuracy.ENGINES_MISS]
    assert told(1, "512B") == told(8, "8KiB") == []


def test_the_rocksdb_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "engines.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    for name, language in (("puts.csv", "csv"), ("rocksdb.toml", "toml")):
        Path(name).write_text(*re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL))
    settings = {"run.transactions": 200}
    found = sim.sweep("rocksdb.toml", clients=1, settings=settings, jobs=1, resume=False)
    tps = found.set_index(["design", "device", "wal.append"])["tps"]
    assert tps["stock", "optane-100", False] > 3 * tps["stock", "optane-100", True]
