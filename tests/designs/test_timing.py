"""Several logs, early lock release, a second device and a design's own settings, when timed."""

from dataclasses import replace
from pathlib import Path

import pytest

import sim
from models.designs import load_design
from models.devices import fixed_sync_profile, load_profile
from models.params import ConfigError
from models.server.result import pool
from models.settings.config import Config, Host, Run, Workload
from models.simulate import simulate

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples" / "designs"
ONE_ROW = Workload(cpu_per_txn_ns=10_000, hot_rows=1)
BULK = Workload(cpu_per_txn_ns=1000, records=4, record_size_bytes=16_384)


@pytest.fixture
def timed(tmp_path):
    """The row of an example, with at most one replacement in its text."""

    def run(name, workload, device="optane-100", clients=8, change=("", ""), **own):
        text = (EXAMPLES / f"{name}.py").read_text("utf-8")
        assert change[0] in text
        (path := tmp_path / "mine.py").write_text(text.replace(*change))
        profile = load_profile(device) if isinstance(device, str) else device
        config = Config(str(path), profile, workload, clients, Host(round_trip_ns=0))
        config = replace(config, run=Run(transactions=300), design_settings=tuple(own.items()))
        return pool([simulate(config, 1)])

    return run


def test_a_hot_row_allows_one_commit_for_each_sync_unless_it_is_released_early(timed):
    disk = fixed_sync_profile(1e6)
    held = timed("early_lock_release", ONE_ROW, disk, change=("ctx.release_rows()", "pass"))
    early = timed("early_lock_release", ONE_ROW, disk)
    assert held["tps"] == pytest.approx(1000, rel=0.05)
    # The next flush has begun when the served clients return, so each carries half of the 8.
    assert early["tps"] == pytest.approx(4000, rel=0.05)
    assert early["latency_mean_us"] > 1000


def test_a_setting_of_the_design_takes_effect(timed):
    row = timed("early_lock_release", ONE_ROW, fixed_sync_profile(1e6), gather_ns=1e6)
    assert row["commits_per_sync"] == pytest.approx(8, rel=0.05)
    assert row["tps"] == pytest.approx(4000, rel=0.05)


def test_separate_logs_share_no_cache_line(timed):
    workload = Workload(cpu_per_txn_ns=20_000)
    alone, many = (timed("log_per_worker", workload, clients=n) for n in (1, 8))
    assert many["tps"] == pytest.approx(8 * alone["tps"], rel=0.03)
    assert many["insert_us"] == pytest.approx(alone["insert_us"], rel=0.05)


def test_the_ledger_holds_each_log_to_its_own_commits(timed):
    change = "self.flush(ctx, position)", "self.flush(ctx, position) if ctx.client != 3 else ()"
    with pytest.raises(ConfigError, match="not all durable"):
        timed("log_per_worker", ONE_ROW, change=change)


def test_a_tail_commits_like_pmem_until_its_disk_limits_it(timed):
    assert timed("pmem_tail", ONE_ROW, clients=1, disk="hdd")["latency_p50_us"] < 20
    row = timed("pmem_tail", BULK, disk="sata-ssd")
    bandwidth = load_profile("sata-ssd").write_bandwidth_bytes_per_s
    assert 0.5 * bandwidth < row["tps"] * row["wal_bytes_per_txn"] < bandwidth


def test_a_sync_covers_only_its_own_device(timed):
    change = "ctx.sync()", "ctx.sync(device=self.log.add_device('nvme'))"
    with pytest.raises(ConfigError, match="not all durable"):
        timed("early_lock_release", ONE_ROW, change=change)


@pytest.mark.parametrize(
    ("name", "workload", "change", "message"),
    [
        (
            "log_per_worker",
            ONE_ROW,
            ("yield from ()", "yield from (); ctx.release_rows()"),
            "`commit`",
        ),
        ("pmem_tail", ONE_ROW, ("(self.disk)", "('ssd')"), "unknown device"),
        ("pmem_tail", ONE_ROW, ("ring(self.tail_bytes)", "ring(100)"), "a ring has 100 bytes"),
        ("pmem_tail", ONE_ROW, ('setting("nvme"', 'setting("ssd"'), "`choices`"),
        ("pmem_tail", ONE_ROW, ("1 << 20", "None"), "default is None"),
    ],
)
def test_a_misuse_is_named(timed, name, workload, change, message):
    with pytest.raises(ConfigError, match=message):
        timed(name, workload, change=change)


def test_settings_are_inherited_and_typed_by_their_units():
    class Mine(load_design(str(EXAMPLES / "early_lock_release.py"))):
        batch_bytes = sim.setting(4096)
        eager = sim.setting(True)

    types = {name: each.type for name, each in Mine.own_settings().items()}
    assert types == {"gather_ns": float, "batch_bytes": int, "eager": bool}
