"""`python -m sim observe` on a real PostgreSQL, in a temporary folder."""

import runpy
import sys
import time
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

import sim
from sim.common.command import run

ROOT = Path(__file__).parents[2]
PASSWORD = "tr0ub4dor"


@pytest.fixture(scope="module")
def script():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        names = runpy.run_path(str(ROOT / "benchmarks" / "observe.py"))
        if sys.platform != "linux" or not sys.modules["local_postgres"].find_programs():
            pytest.skip("needs PostgreSQL's server programs, on Linux")
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def cluster(script):
    with script.temporary_cluster() as made:
        script.prepare(made, scale=1)
        with made.running({}):
            made.sql(f"CREATE ROLE guarded LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_monitor")
            made.sql("CREATE ROLE plain LOGIN")
        rules = "local all guarded scram-sha-256\nlocal all all trust\n"
        (made.folder / "data" / "pg_hba.conf").write_text(rules)
        yield made


@pytest.fixture
def observe(capsys):
    def call(*arguments, code=0):
        with pytest.raises(SystemExit) as ended:
            run("sim.cli.app", "sim", ["observe", *map(str, arguments)])
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        assert PASSWORD not in out + err
        return " ".join((err if code else out).split())

    return call


def test_the_rate_is_reproduced_and_predicted_at_a_slower_sync(script, cluster, tmp_path):
    # At slow syncs the rate depends little on how busy this machine is.
    load = script.Load(16, 15_000, 1, "-bsimple-update", (5, 3, 2))
    seen, measured_tps = script.measure(cluster, load, 6, factors=(1, 4))
    errors = script.errors(load, seen, measured_tps, tmp_path / "server.toml")
    assert abs(errors[1]) <= 0.10
    assert abs(errors[4]) <= 0.15
    config = tomllib.loads((tmp_path / "server.toml").read_text())
    workload = config["workload"]
    assert config["clients"] == [16]
    assert workload["read_only_share"]["value"] == pytest.approx(0.3, abs=0.08)
    assert workload["async_share"]["value"] == pytest.approx(2 / 7, abs=0.12)


def test_a_watch_with_a_password_a_listing_and_no_timing(script, cluster, observe, tmp_path):
    listing = ROOT / "tests" / "data" / "inputs" / "waldump-pg15-tpcb.txt"
    out = tmp_path / "mine.toml"
    with cluster.running({"commit_delay": 30, "wal_buffers": "2MB"}, sync_sleep_us=10_000):
        pgbench = script.start_pgbench(cluster, script.Load(4, 0, 1, "-finsert.sql", (1, 1, 0)), 5)
        time.sleep(0.5)
        words = f"{cluster.conninfo('guarded')} password={PASSWORD}".split()
        printed = observe(*words, "--seconds=3", "--waldump", listing, "--out", out)
        pgbench.communicate()
    assert "ALTER SYSTEM SET track_wal_io_timing = on" in printed
    assert "Is it of the same load?" in printed
    assert PASSWORD not in out.read_text()
    config = tomllib.loads(out.read_text())
    assert config["workload"]["base"] == str(listing)
    assert config["wal"]["commit_delay"] == {"value": "30us", "measured": "pg_settings"}
    assert config["wal"]["buffer_size"]["value"] == "2MiB"
    quick = {"design": "stock", "replications": 1, "jobs": 1, "settings": {"run.transactions": 200}}
    rows = sim.sweep(out, device=["mine", "optane-100"], **quick)
    assert rows["tps"][1] > 2 * rows["tps"][0]
    assert "Is it of the same load?" in " ".join(sim.summary(rows).split())


def test_what_cannot_be_watched_is_refused_with_its_cure(cluster, observe, tmp_path):
    with cluster.running({}):
        assert "GRANT pg_monitor TO plain" in observe(cluster.conninfo("plain"), code=2)
        wrong = f"{cluster.conninfo('guarded')} password={PASSWORD}x"
        assert "password authentication failed" in observe(wrong, code=2)
        blind = f"{cluster.conninfo()} options=-ctrack_counts=off"
        assert "SET track_counts = on" in observe(blind, code=2)
        idle = (cluster.conninfo("watcher"), "--seconds=3", "--out", tmp_path / "idle.toml")
        assert "Watch the server under load" in observe(*idle, code=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("conninfo", "cause"),
    [
        ("host={folder} password={password}", "cannot connect"),
        ("host={folder} dbname=x {password}", "cannot be read"),
        ("host={folder} password='{password}", "cannot be read"),
        ("postgresql://me:{password}%zz@/x?host={folder}", "cannot be read"),
        ("postgresql://me:a/{password}@/x?host={folder}", "cannot be read"),
        ("postgresql://me:a@{password}@/x?host={folder}", "cannot"),
    ],
)
def test_no_error_repeats_a_password(observe, tmp_path, conninfo, cause):
    assert cause in observe(conninfo.format(folder=tmp_path, password=PASSWORD), code=2)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--seconds=1", "expected 3 to 3600"),
        ("--seconds=nan", "expected 3 to 3600"),
        ("--loop=ajar", "open, closed"),
        ("--out=server.csv", "must end in .toml"),
        ("--waldump=missing.txt", "missing.txt"),
        (f"--waldump={ROOT}/tests/data/inputs/pg_test_fsync-pg15.txt", "not the output of"),
    ],
)
def test_a_bad_flag_is_refused_before_connecting(observe, tmp_path, flag, cause):
    assert cause in observe(f"host={tmp_path}", flag, code=2)
